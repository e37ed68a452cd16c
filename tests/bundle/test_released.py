"""Every release must open the bundles and registries of every earlier one, and keep their predictions."""

import shutil

import pytest

import mmr_dist
from mmr_dist.bundle.manifest import Provenance
from mmr_dist.bundle.registry import Registry
from mmr_dist.core import kinds
from mmr_dist.core.errors import InputError
from mmr_dist.logo.settings import LogoSettings
from tests.bundle.samples import KINDS, RELEASED, assert_same_objects, read_expected_objects

SAMPLES = sorted(path.parent for path in RELEASED.glob("*/*/bundle.zip"))


def test_every_kind_has_sample():
    assert {directory.name for directory in SAMPLES} == set(KINDS) == set(kinds.KINDS)


@pytest.mark.parametrize("directory", SAMPLES, ids=lambda directory: f"{directory.parent.name}-{directory.name}")
def test_released_bundle_keeps_its_predictions(directory):
    bundle = mmr_dist.load(directory / "bundle.zip")
    bundle.warm_up()
    for image_path, expected in read_expected_objects(directory).items():
        assert expected
        assert_same_objects([prediction.to_json() for prediction in bundle.predict(image_path)], expected)


def test_release_0_1_history_format_is_readable(tmp_path):
    name = tmp_path / "bundles/logo"
    for version in (1, 2):
        shutil.unpack_archive(RELEASED / "0.1.0/logo/bundle.zip", name / str(version))
    (name / "claims").mkdir()
    (name / "claims/3").write_text("2027-01-02T02:00:00.000001+00:00")
    (name / "history").mkdir()
    (name / "history/00000004.json").write_text(
        '{"action":"rollback","time":"2027-01-02T09:00:00.000001Z","who":"mmr@gate","why":"misses vans",'
        '"alias":"production","version":2,"previous":3,"removed":[],"figures":{},'
        '"state":{"holders":{"production":[1,2]},"rolled_back":[3],'
        '"rejected":{"53f6c55daffbaae87d3fbd59fdce5247":3},"removing":[]}}'
    )
    registry = Registry(tmp_path)

    assert (registry.resolve("logo", "production"), registry.read_state("logo").rolled_back) == (2, (3,))
    assert registry.rollback("logo").version == 1
    provenance = Provenance(settings={"costs": (1.0, 4.0), "copies": 1}, data_fingerprint="abc")
    retrained = registry.publish("logo", mmr_dist.load("logo", tmp_path).model, provenance).manifest
    block_reason = registry.get_block_reason(retrained, registry.read_state("logo"))
    assert block_reason.startswith("logo:4 was trained the same as version 3")
    assert [event.why for event in registry.read_history("logo")] == ["misses vans", ""]


def test_release_0_1_registry_opens_and_blocks_its_rolled_back_model(tmp_path):
    """Release 0.1.0 trained logo:1 and logo:2 on generated data, promoted both, and rolled back logo:2."""
    shutil.copytree(RELEASED / "0.1.0/registry", tmp_path, dirs_exist_ok=True)
    registry = Registry(tmp_path)
    for version in registry.list_versions("logo"):
        stored = registry.open("logo", version)
        assert all(stored.read(name) for name in stored.manifest.files)
    assert [event.action for event in registry.read_history("logo")] == ["promote", "promote", "rollback"]
    assert mmr_dist.load("logo", tmp_path).reference == "logo:1"
    rolled_back = mmr_dist.load("logo:2", tmp_path)

    def retrain(cost):
        """Publish with the settings that this release records for the same command line."""
        overrides = {"members": 3, "folds": 2, "views": 1, "copies": 1, "decoys": 0, "costs": [cost], "gammas": [2.0]}
        settings = LogoSettings.resolve(overrides=overrides | {"components": 6, "row_components": 8})
        fingerprint = rolled_back.manifest.data_fingerprint
        provenance = Provenance(settings=settings.model_dump(mode="json"), data_fingerprint=fingerprint)
        return registry.publish("logo", rolled_back.model, provenance).manifest.version

    for version in (2, retrain(8.0)):
        with pytest.raises(InputError, match="rolled back"):
            registry.promote("logo", version, expected_state=registry.read_state("logo"))
    assert registry.promote("logo", retrain(2.0), expected_state=registry.read_state("logo")).previous == 1
