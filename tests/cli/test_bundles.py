import json

import pytest
from typer.testing import CliRunner

from mmr_dist.bundle.manifest import Provenance
from mmr_dist.bundle.registry import Registry
from mmr_dist.cli.common import escape_control_characters
from mmr_dist.cli.main import app
from mmr_dist.core.errors import InputError
from tests.bundle.brightness import (
    Brightness,
    brightness_kind,  # noqa: F401
)

RATES = {"accuracy": 0.9, "strict_accuracy": 0.8, "unknown": 0.16, "missed": 0}  # as release 0.1.0 recorded them
METRICS = {"held_out": {"measure": "accuracy", **RATES, "interval": [0.8, 0.95], "images": 50, "method": "Folds."}}


@pytest.fixture
def bundles(tmp_path):
    for _ in range(4):
        Registry(tmp_path).publish("gate", Brightness(), Provenance(metrics=METRICS))

    def command(*arguments):
        return CliRunner().invoke(app, ["bundles", *arguments, "--home", str(tmp_path)], catch_exceptions=False).stdout

    return command


def test_promote_rollback_and_prune(bundles):
    assert bundles("promote", "gate:2") == "gate@production is now gate:2.\n"
    assert bundles("promote", "gate", "--why", "looks good") == "gate@production is now gate:4. It was gate:2.\n"
    assert bundles("rollback", "gate").startswith("gate@production is gate:2 again.")
    assert bundles("prune", "--keep", "1", "--dry-run").startswith("gate: would remove versions 1, 3 and free")
    assert bundles("prune", "--keep", "1").startswith("gate: removed versions 1, 3 and freed")
    rows = json.loads(bundles("list", "--json"))
    assert [(row["bundle"], row["aliases"], row["rolled_back"]) for row in rows] == [
        ("gate:2", ["production"], False),
        ("gate:4", [], True),
    ]
    assert "80.0% right, 4.0% wrong, 16.0% unknown" in bundles("list")
    shown = bundles("show", "gate")
    assert shown.startswith("gate:2: ")
    assert "Held-out: 80.0% right, 4.0% wrong, 16.0% unknown on 50 images; top-1 accuracy 90.0%." in shown
    assert "looks good" in shown


@pytest.mark.parametrize("command", ["list", "show", "promote", "rollback", "prune"])
def test_misspelled_name_gets_suggestion(bundles, command):
    with pytest.raises(InputError, match="Did you mean 'gate'"):
        bundles(command, "gaet")


def test_terminal_escape_codes_are_escaped():
    assert escape_control_characters("Škoda \x1b[2J\udcff") == "Škoda \\x1b[2J\\udcff"
