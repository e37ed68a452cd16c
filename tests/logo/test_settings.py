import pytest

from mmr_dist.core.errors import InputError
from mmr_dist.logo.settings import LogoSettings


def test_the_paper_recipe_is_bagging_and_its_grid_holds_the_studys_values():
    paper = LogoSettings.resolve("paper")
    assert (paper.ensemble, paper.bag_share, paper.grid_folds, paper.folds) == ("bagging", 0.8, 10, 5)
    assert {2, 4} <= set(paper.costs) and 0.03125 in paper.gammas


@pytest.mark.parametrize("given", ["4,2", "[2, 4]", "2,4,4", [4, 2]])
def test_grid_accepts_list_syntaxes(given):
    assert LogoSettings.resolve(overrides={"costs": given}).costs == (2, 4)


@pytest.mark.parametrize("given", ["", "0", "1,many", -1])
def test_invalid_grid_error_names_setting(given):
    with pytest.raises(InputError, match="gammas"):
        LogoSettings.resolve(overrides={"gammas": given})
