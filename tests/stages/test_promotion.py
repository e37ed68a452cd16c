import shutil

import pytest
from typer.testing import CliRunner

import mmr_dist
from mmr_dist.bundle.registry import Registry
from mmr_dist.cli.main import app
from mmr_dist.core.errors import InputError
from mmr_dist.data.reading import read_dataset
from mmr_dist.evaluation.evaluator import Evaluator, LocalExecutor
from mmr_dist.evaluation.promotion_rule import PromotionRule
from mmr_dist.stages.promotion import decide_promotion
from tests.bundle.brightness import Brightness, brightness_kind  # noqa: F401
from tests.helpers import write_data
from tests.pipelines.helpers import train_logo
from tests.serve.helpers import encode_png

RULE = {"floor": 0.7, "min_objects": 10}


@pytest.fixture(scope="module")
def data_directories(tmp_path_factory):
    root = tmp_path_factory.mktemp("gate")
    good, test = write_data("logo", root / "good", each=8), write_data("logo", root / "test", seed=1)
    swapped = shutil.copytree(good, root / "swapped")
    first, second, _ = sorted(swapped.iterdir())
    first.rename(swapped / "aside")
    second.rename(first)
    (swapped / "aside").rename(second)
    return good, swapped, test


def test_a_worse_version_is_published_but_not_promoted(run, data_directories, tmp_path):
    good, swapped, test = data_directories
    first = train_logo(run, good, tmp_path, test=test, promote=RULE)
    second = train_logo(run, swapped, tmp_path, test=test, promote=RULE | {"floor": 0})
    third = train_logo(run, swapped, tmp_path, test=test, promote=RULE)
    assert (first.promotion["promoted"], second.promotion["promoted"]) == (True, False)
    assert (second.bundle, second.promotion["production"]) == ("model:2", "model:1")
    assert "for model:1" in second.promotion["reason"]
    assert "below the floor" in third.promotion["reason"]
    promotion, rejection, _ = Registry(tmp_path).read_history("model")
    assert (promotion.action, rejection.action) == ("promote", "refuse")
    assert rejection.figures["candidate"] < 0.5 < rejection.figures["current"] == promotion.figures["candidate"]


def test_the_gate_runs_when_training_is_skipped_and_honours_a_rollback(run, data_directories, tmp_path):
    good, swapped, test = data_directories
    registry = Registry(tmp_path)
    train_logo(run, swapped, tmp_path)
    registry.promote("model", 1)
    train_logo(run, good, tmp_path)  # as a run that died just after publishing
    resumed = train_logo(run, good, tmp_path, test=test, promote=RULE)
    assert (resumed.published, resumed.promotion["production"]) == (False, "model:2")

    registry.rollback("model")
    assert "rolled back" in train_logo(run, good, tmp_path, test=test, promote=RULE).promotion["reason"]
    train_logo(run, swapped, tmp_path)
    retrained = train_logo(run, good, tmp_path, test=test, promote=RULE)
    assert (retrained.bundle, retrained.promotion["production"]) == ("model:4", "model:1")
    assert "same as version 2" in retrained.promotion["reason"]


def test_images_leaked_into_either_version_are_excluded(run, data_directories, tmp_path):
    good, _, test = data_directories
    tests = sorted(test.glob("*/*"))
    for version, leaked in enumerate((tests[:2], tests[-3:]), 1):
        data = shutil.copytree(good, tmp_path / f"data {version}")
        for path in leaked:
            shutil.copy(path, data / path.parent.name / f"leaked {path.name}")
        result = train_logo(run, data, tmp_path, test=test, promote=RULE)
    assert result.metrics["test"]["left_out"] == 3
    assert (result.promotion["figures"]["left_out"], result.promotion["figures"]["objects"]) == (5, len(tests) - 5)


def test_too_little_test_data_is_an_error(run, data_directories, tmp_path):
    good, _, _ = data_directories
    with pytest.raises(InputError, match=r"model:1 is published, but 0 test objects .*24 test images were left out"):
        train_logo(run, good, tmp_path, test=good, promote=RULE)
    assert Registry(tmp_path).read_state("model").aliases == {}


class BrightnessGate:
    """Publishes two-level models and gates them on grey images: 20 dark ones at 0, 5, ..., 95 and 20 light ones."""

    def __init__(self, root):
        for label, levels in {"dark": range(0, 100, 5), "light": range(160, 256, 5)}.items():
            (root / "test" / label).mkdir(parents=True)
            for level in levels:
                (root / "test" / label / f"{level}.png").write_bytes(encode_png(level))
        self.registry, self._test = Registry(root), read_dataset(str(root / "test"))

    def submit(self, error_count=0, labels=("dark", "light"), **rule):
        """Gate a model that calls the `error_count` brightest dark images light."""
        boundary = 97.5 - 5 * error_count
        model = Brightness(labels, (max(0, boundary - 10), boundary + min(10, boundary)))
        evaluator = Evaluator(LocalExecutor(), self._test)
        candidate = self.registry.publish("gate", model)
        return decide_promotion(
            evaluator, self.registry, candidate, PromotionRule(**rule), evaluator.predict(model, "")
        )


@pytest.mark.parametrize("rule", [{}, {"tolerance": 0.08}])
def test_small_drops_do_not_accumulate_even_with_pruning(rule, tmp_path):
    gate = BrightnessGate(tmp_path)
    decisions = []
    for error_count in range(6):
        decisions.append(gate.submit(error_count, **rule))
        gate.registry.remove("gate", gate.registry.list_removable_versions("gate"))

    assert [decision.promoted for decision in decisions[:4]] == [True] * 4
    assert not decisions[5].promoted
    assert "for the baseline gate:1" in decisions[5].reason
    gate.registry.promote("gate", 6)  # a manual promotion accepts the drop
    assert gate.submit(5, **rule).promoted


def test_removed_label_is_rejected_unless_the_job_allows_it(tmp_path):
    gate = BrightnessGate(tmp_path)
    gate.submit()
    assert "It lacks labels of gate:1: light." in gate.submit(labels=("dark", "pale")).reason
    assert gate.submit(labels=("dark", "pale"), allow_removed=["Light"]).promoted
    assert "lacks" not in gate.submit(labels=("vw_golf", "vw_polo"), allow_removed=["dark", "pale"]).reason
    gate.registry.promote("gate", 4)
    assert "lacks" not in gate.submit(labels=("VOLKSWAGEN GOLF", "VOLKSWAGEN POLO")).reason


def test_bare_name_never_resolves_to_a_rejected_version(tmp_path):
    gate = BrightnessGate(tmp_path)
    assert not gate.submit(labels=("light", "dark")).promoted
    with pytest.raises(InputError, match="rejected every version of gate"):
        mmr_dist.load("gate", tmp_path)
    assert mmr_dist.load("gate@latest", tmp_path).reference == "gate:1"
    assert CliRunner().invoke(app, ["bundles", "list", "gate", "--home", str(tmp_path)]).exit_code == 0

    gate.registry.publish("gate", Brightness())
    gate.submit(labels=("light", "dark"))
    assert mmr_dist.load("gate", tmp_path).reference == "gate:2"


def test_misspelled_slice_column_fails_before_training(run, data_directories, tmp_path):
    good, _, test = data_directories
    with pytest.raises(InputError, match="no column to slice by"):
        train_logo(run, good, tmp_path, test=test, promote={"by": ["camera"]})
    assert not Registry(tmp_path).list_names()
