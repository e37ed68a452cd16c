"""The base of every kind's settings. A recipe is a named set of values; no other code knows its name."""

import difflib
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from mmr_dist.core.errors import InputError


class Settings(BaseModel):
    """Each field has a default and a description. A field that is itself Settings is set as `outer.inner`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    recipes: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    @classmethod
    def list_settings(cls) -> list[tuple[str, str, str, str]]:
        """Each setting's name, default, value in the paper recipe and description, as text."""
        default, paper = (
            flatten_mapping(cls.resolve(recipe).model_dump(mode="json")) for recipe in ("default", "paper")
        )
        return [
            (name, _format_value(default[name]), _format_value(paper[name]), cls._get_description(name))
            for name in default
        ]

    @classmethod
    def _get_description(cls, name: str) -> str:
        outer, _, inner = name.partition(".")
        return getattr(cls(), outer)._get_description(inner) if inner else cls.model_fields[outer].description or ""

    @classmethod
    def resolve(cls, recipe: str = "default", overrides: Mapping[str, Any] | None = None) -> Self:
        """The defaults, then the recipe, then `overrides`, whose values may be text from the command line."""
        recipes = {"default": {}, **cls.recipes}
        if recipe not in recipes:
            raise InputError(f"There is no recipe '{recipe}'. {suggest_choice(recipe, list(recipes))}")
        defaults = flatten_mapping(cls().model_dump())
        overridden = {**flatten_mapping(recipes[recipe]), **flatten_mapping(overrides or {})}
        for name in overridden:
            if name not in defaults:
                raise InputError(f"There is no setting '{name}'. {suggest_choice(name, list(defaults))}")
        overridden = {name: _parse_value(value, defaults[name]) for name, value in overridden.items()}
        try:
            return cls.model_validate(_nest_mapping({**defaults, **overridden}))
        except ValidationError as error:
            raise InputError(format_validation_error(error, "setting")) from None


def suggest_choice(invalid_value: str, choices: list[str]) -> str:
    close_matches = [choice for choice in choices if choice.endswith(f".{invalid_value}")] or difflib.get_close_matches(
        invalid_value.lower(), choices, n=1
    )
    return f"Did you mean '{close_matches[0]}'?" if close_matches else f"Choose from: {', '.join(choices)}."


def format_validation_error(error: ValidationError, noun: str) -> str:
    """Format pydantic's first validation error as one sentence."""
    first_error = error.errors()[0]
    rule = first_error["msg"].removeprefix("Value error, ").rstrip(".")
    name = ".".join(map(str, first_error["loc"]))
    if not name:
        return f"{rule}."
    if first_error["type"] == "missing":
        return f"The {noun} '{name}' is missing."
    return f"The {noun} '{name}' cannot be {first_error['input']!r}: {rule[0].lower()}{rule[1:]}."


def _format_value(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_format_value, value))
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _parse_value(value: Any, default: Any) -> Any:
    """Invert `_format_value` for the types that pydantic does not parse from text."""
    if isinstance(value, str) and isinstance(default, list | tuple):
        return [item.strip() for item in value.strip("[]()").split(",") if item.strip()]
    return None if value == "none" and not isinstance(default, str) else value


def flatten_mapping(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in values.items():
        flat |= flatten_mapping(value, f"{prefix}{name}.") if isinstance(value, Mapping) else {prefix + name: value}
    return flat


def _nest_mapping(flat: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for name, value in flat.items():
        *outer, inner = name.split(".")
        level = nested
        for part in outer:
            level = level.setdefault(part, {})
        level[inner] = value
    return nested
