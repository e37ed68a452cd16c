from typing import ClassVar

import pytest
from pydantic import Field

from mmr_dist.core.errors import InputError
from mmr_dist.core.kinds import KINDS, get_settings_class
from mmr_dist.core.settings import Settings


class Inner(Settings):
    rounds: int = Field(10, ge=1)


class Outer(Settings):
    keep: float = 0.5
    sizes: tuple[int, ...] = (1, 2)
    inner: Inner = Inner()
    recipes: ClassVar = {"paper": {"keep": 0.25, "inner": {"rounds": 20}}}


def test_overrides_win_over_the_recipe_and_may_be_text():
    settings = Outer.resolve("paper", {"inner.rounds": "30", "sizes": "4, 8"})
    assert settings == Outer(keep=0.25, sizes=(4, 8), inner=Inner(rounds=30))


@pytest.mark.parametrize(
    ("recipe", "overrides", "message"),
    [
        ("default", {"kepe": 1}, "no setting 'kepe'. Did you mean 'keep'?"),
        ("default", {"rounds": 1}, "Did you mean 'inner.rounds'?"),
        ("default", {"inner.rounds": "0"}, "'inner.rounds' cannot be '0': input should be greater than or equal to 1."),
        ("default", {"keep": "nan"}, "'keep' cannot be 'nan'"),
        ("papre", {}, "no recipe 'papre'. Did you mean 'paper'?"),
    ],
)
def test_invalid_setting_is_named(recipe, overrides, message):
    with pytest.raises(InputError) as raised:
        Outer.resolve(recipe, overrides)
    assert message in str(raised.value)


@pytest.mark.parametrize("kind", KINDS)
def test_listed_values_round_trip(kind):
    settings = get_settings_class(kind)
    table = settings.list_settings()
    assert all(description for *_, description in table)
    assert settings.resolve("paper", {name: default for name, default, _, _ in table}) == settings.resolve()
    assert settings.resolve("default", {name: paper for name, _, paper, _ in table}) == settings.resolve("paper")
