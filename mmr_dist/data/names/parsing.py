"""Parsing of a vehicle name into make, model, body and generation, without trim, engine and door suffixes."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from mmr_dist.data.names import lexicon

_TOKEN = re.compile(r"(?<![\d.])\d\.\d{1,2}(?![\d.])[^\W_]*|[^\W_]+|\+")
_YEAR = re.compile(r"(?:19[3-9]|20[0-4])\d")
_MAX_MAKE_TOKENS = 3
# The number after the series letter or digit is the engine: BMW 320d, Mercedes C 220, Lexus IS 250.
_SERIES_PATTERNS = {
    "bmw": re.compile(r"([1-8])(?:\d\d[a-z]{0,3}|er|series)"),
    "mercedes": re.compile(r"([a-z]{1,3}?)(?:\d{2,3}[a-z]{0,3}|class|klasse)"),
    "lexus": re.compile(r"([a-z]{2})\d{3}[a-z]?"),
}


class VehicleName(NamedTuple):
    make: str  # empty if the name has no recognized make
    model_tokens: tuple[str, ...]
    body: str = ""
    generation: str = ""
    suffix_count: int = 0  # the number of trim, engine and door tokens that were removed

    @property
    def model(self) -> str:
        return "".join(self.model_tokens)

    @property
    def make_family(self) -> str:
        return lexicon.TWIN_MAKES.get(self.make, self.make)

    @property
    def key(self) -> tuple[str, str, str, str]:
        """Equal for two names of one class."""
        return self.make_family if self.model else self.make, self.model, self.body, self.generation


def split_tokens(text: str) -> list[str]:
    """Split `text` into lower-case words without accents. A displacement such as 1.6 or 1,6 is one token."""
    decomposed = unicodedata.normalize("NFKD", text).casefold()
    # Only Latin accents are removed: in other scripts, combining marks distinguish words.
    plain = unicodedata.normalize("NFC", re.sub(r"(?<=[a-z])[\u0300-\u036f]+|[\u200b\ufeff'\u2019]", "", decomposed))
    plain = re.sub(r"(?<=\d),(?=\d)", ".", plain)
    plain = re.sub(r"(?<=[a-z]{2})(?=\d\.\d)", " ", plain)
    return [lexicon.ABBREVIATIONS.get(token, token) for token in _TOKEN.findall(plain)]


def get_make_key(make: str) -> str:
    """Return a key that is equal for a make's spellings and synonyms."""
    compact = "".join(split_tokens(make)) or make
    return "landrover" if compact == "rangerover" else lexicon.MAKES.get(compact, compact)


@functools.lru_cache(maxsize=65_536)
def parse_vehicle_name(text: str, make: str | None = None, other_makes: frozenset[str] = frozenset()) -> VehicleName:
    """Parse `text`, which may start with its make. `other_makes` holds keys of makes that the lexicon lacks."""
    make_key = get_make_key(make) if make else ""
    tokens = split_tokens(text)
    leading_year = tokens[:1] if len(tokens) > 2 and _YEAR.fullmatch(tokens[0]) else []
    leading_make, tokens = _remove_make(tokens[len(leading_year) :], make_key, other_makes)
    make_key = make_key or leading_make
    tokens = _remove_make(tokens, make_key, other_makes)[1] if make_key else tokens  # MAZDA MAZDA3
    if "".join(tokens).startswith("rangerover"):
        make_key = "landrover"
    elif make_key == "landrover" and tokens[:1] in (["evoque"], ["velar"], ["sport"]):
        tokens = ["range", "rover", *tokens]
    if not make_key:  # it may not be a vehicle at all, so no word can be taken for a suffix
        return VehicleName("", (" ".join(unicodedata.normalize("NFKC", text).casefold().split()),))
    return _parse_model(make_key, _normalize_series(make_key, tokens) + leading_year)


def _remove_make(tokens: list[str], expected: str, other_makes: frozenset[str]) -> tuple[str, list[str]]:
    """Return the key of the make that `tokens` start with, and the rest. Only `expected` counts, if it is given."""
    for count in range(min(_MAX_MAKE_TOKENS, len(tokens)), 0, -1):
        joined = "".join(tokens[:count])
        letters, digits = re.split(r"(?=\d)|$", joined, maxsplit=1)
        for candidate, remainder in ((joined, []), (letters, [digits] if count == 1 else None)):  # peugeot306
            key = lexicon.MAKES.get(candidate, candidate)
            is_make = key == expected if expected else candidate in lexicon.MAKES or key in other_makes
            if is_make and remainder is not None:
                return key, [*remainder, *tokens[count:]]
    return "", tokens


def _normalize_series(make: str, tokens: list[str]) -> list[str]:
    """Reduce `3 Series`, `Serie 3` and `320d` to the series. An engine number becomes a suffix token."""
    tokens = [token for token in tokens if token not in lexicon.SERIES_WORDS] or tokens
    if make not in _SERIES_PATTERNS or not tokens:
        return tokens
    if tokens[0] == "amg" and tokens[1:2] not in ([], ["gt"]):
        tokens = tokens[1:]
    for count in (1, 2):
        if (count == 1 or tokens[0].isalpha()) and (match := _SERIES_PATTERNS[make].fullmatch("".join(tokens[:count]))):
            return [match[1], *(["i"] if match[0][len(match[1])].isdigit() else []), *tokens[count:]]
    if make == "bmw" and tokens[0].isdigit():  # 3 Series 320d
        return [tokens[0], *("i" if _SERIES_PATTERNS[make].fullmatch(token) else token for token in tokens[1:])]
    return tokens


def _parse_model(make: str, tokens: Sequence[str]) -> VehicleName:
    if not tokens:
        return VehicleName(make, ())
    model, body, generations, suffix_count = [], "", [], 0
    if len(tokens) > 1 and lexicon.GENERATIONS.get(tokens[0]) == "new":
        generations, tokens = ["new"], tokens[1:]
    if (match := re.fullmatch(r"([a-z]{4,})([1-9])", tokens[0])) and match[1] not in lexicon.MODEL_PREFIXES:  # golf3
        tokens = [*match.groups(), *tokens[1:]]
    model.append(tokens[0])
    for previous, (token, following) in zip(tokens, itertools.pairwise([*tokens[1:], ""]), strict=False):
        compact = "".join(model)
        if not suffix_count and (compact in lexicon.MODEL_PREFIXES or compact + token in lexicon.COMPOUND_MODELS):
            if token == "s" and following in ("line", "tronic"):
                suffix_count += 1
            else:
                model.append(token)
        elif token == "hybrid" and following in lexicon.BODIES and not suffix_count:  # a catalogue lists it as a model
            model.append(token)
        elif token in lexicon.BODIES:
            body = " ".join(dict.fromkeys([*body.split(), lexicon.BODIES[token]]))
        elif token in lexicon.GENERATION_PREFIXES:
            continue
        elif _starts_suffix(token, following):
            suffix_count += 1
        elif generation := _parse_generation(token, previous, compact, suffix_count > 0):
            generations.append(generation)
        elif token in lexicon.MODEL_SUFFIXES and (not suffix_count or token not in lexicon.AMBIGUOUS_MODEL_SUFFIXES):
            model.append(token)
        elif suffix_count or _is_suffix(token) or (token == "m" and following == "sport"):
            suffix_count += 1
        else:
            model.append(token)
    return VehicleName(make, tuple(model), body, " ".join(generations), suffix_count)


def _parse_generation(token: str, previous: str, model: str, follows_suffix: bool) -> str | None:
    if match := re.fullmatch(r"(?:mk|gen)(\d|[iv]+)", token):
        return lexicon.GENERATIONS.get(match[1], "1")
    if _YEAR.fullmatch(token):
        return token
    generation = lexicon.GENERATIONS.get(token)
    if previous in lexicon.GENERATION_PREFIXES:
        return generation or ("1" if token == "i" else token)
    if generation and generation.isdigit():  # a generation in Golf 4, but part of the model in RS 4 or CX 5
        return generation if model.isalpha() and len(model) >= 4 and not follows_suffix else None
    return generation


def _starts_suffix(token: str, following: str) -> bool:
    """Whether `token` is the number or letter of a suffix of two tokens, as in 5 door, S line or 35 TFSI."""
    is_engine_number = token.isdigit() and len(token) in (2, 3) and following in lexicon.POWERTRAIN_WORDS
    return is_engine_number or (len(token) == 1 and following in lexicon.SUFFIX_ENDINGS)


def _is_suffix(token: str) -> bool:
    return (
        token in lexicon.TRIM_WORDS or token in lexicon.POWERTRAIN_WORDS or bool(lexicon.SPECIFICATION.fullmatch(token))
    )
