import errno
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest

from mmr_dist.bundle import registry as registry_module
from mmr_dist.bundle.format import ARRAYS, REPORT
from mmr_dist.bundle.history import AliasHistory
from mmr_dist.bundle.manifest import Provenance
from mmr_dist.bundle.registry import AliasMovedError, Registry
from mmr_dist.core.errors import InputError, MmrError
from mmr_dist.core.storage import Directory
from tests.bundle.brightness import (
    Brightness,
    brightness_kind,  # noqa: F401
)


@pytest.fixture(params=["disk", "s3"])
def registry(request, tmp_path):
    if request.param == "disk":
        return Registry(tmp_path)
    return Registry(request.getfixturevalue("s3"))


def publish_versions(registry, count=1):
    return [registry.publish("gate", Brightness()).manifest.version for _ in range(count)]


def test_version_stores_model_provenance_and_side_files(registry):
    publish_versions(registry)
    provenance = Provenance(seed=7, metrics={"accuracy": np.float32(0.5), "ap": float("nan")})
    registry.publish(
        "gate", Brightness(levels=(3, 4)), provenance, lambda manifest: {REPORT: manifest.reference.encode()}
    )

    stored = registry.open("gate", 2)

    assert stored.read(REPORT) == b"gate:2"
    assert (stored.manifest.seed, stored.manifest.metrics) == (7, {"accuracy": 0.5, "ap": None})
    assert stored.load().model.levels.tolist() == [3, 4]
    assert registry.list_names() == ["gate"]


def test_concurrent_publishes_get_distinct_complete_versions(registry):
    def run(level):
        return registry.publish("gate", Brightness(levels=(level, 255))).manifest.version

    with ThreadPoolExecutor(6) as pool:
        versions = list(pool.map(run, range(6)))

    assert sorted(versions) == registry.list_versions("gate") == [1, 2, 3, 4, 5, 6]
    assert [registry.open("gate", version).load().model.levels[0] for version in versions] == list(range(6))


@pytest.mark.parametrize("failing", [ARRAYS, "manifest.json"])
def test_full_disk_leaves_no_files_and_consumes_version_number(registry, monkeypatch, failing):
    publish_versions(registry)
    write = type(registry.home).write

    def write_until_full(directory, name, content):
        if name == failing:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(directory, name, content)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(type(registry.home), "write", write_until_full)
        publish_versions(registry)

    assert not any(registry.home.exists(f"bundles/gate/{directory}/{ARRAYS}") for directory in ("2", ".2.partial"))
    assert publish_versions(registry) == [3]


@pytest.mark.slow
def test_killed_publish_is_invisible_and_removed_when_old(registry, monkeypatch):
    publish_versions(registry)
    script = f"""
import os
from mmr_dist.core.kinds import KINDS
from mmr_dist.bundle.registry import Registry
from tests.bundle.brightness import Brightness
from tests.bundle.brightness import BRIGHTNESS_KIND
KINDS["brightness"] = BRIGHTNESS_KIND
registry = Registry({str(registry.home)!r})
home_type, write = type(registry.home), type(registry.home).write
home_type.write = lambda self, name, content: os._exit(9) if name == "manifest.json" else write(self, name, content)
registry.publish("gate", Brightness())
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2]).returncode == 9
    leftover = registry.home / "bundles/gate" / (".2.partial" if registry.home.is_local else "2")

    assert (registry.list_versions("gate"), registry.resolve("gate")) == ([1], 1)
    registry.remove("gate", [])
    assert leftover.exists(ARRAYS)  # it might still be publishing
    monkeypatch.setattr(registry_module, "ABANDONED_AFTER", timedelta(0))
    registry.remove("gate", [])
    assert not leftover.exists(ARRAYS)
    assert publish_versions(registry) == [3]


def test_unloadable_model_is_not_published(tmp_path):
    with pytest.raises(MmrError, match=r"would not open.*outside 0 to 255"):
        Registry(tmp_path).publish("gate", Brightness(levels=(0, 300)))
    assert Registry(tmp_path).list_names() == []


@pytest.mark.parametrize("name", ["", "..", "../up", "a/b", "a:1", "a@b", "-a", "a b", "a\n", "a.zip", "é", "a" * 65])
def test_invalid_names_are_rejected(tmp_path, name):
    with pytest.raises(InputError, match="not allowed"):
        Registry(tmp_path).publish(name, Brightness())
    assert not list(tmp_path.iterdir())


def test_rollback_moves_one_step_and_records_history(registry):
    for version in publish_versions(registry, 3):
        registry.promote("gate", version, why="better", metrics={"accuracy": version / 4})
    assert registry.promote("gate", 3) is None
    registry.record_rejection("gate", *publish_versions(registry), why="worse")

    assert [registry.rollback("gate").version for _ in range(2)] == [2, 1]
    with pytest.raises(InputError, match="no earlier version"):
        registry.rollback("gate")

    assert (registry.resolve("gate"), registry.resolve("gate", "latest")) == (1, 4)
    assert registry.read_state("gate").rolled_back == (2, 3)
    events = registry.read_history("gate")
    assert [(event.action, event.previous, event.version) for event in events] == [
        *(("promote", None, 1), ("promote", 1, 2), ("promote", 2, 3)),
        *(("refuse", 3, 4), ("rollback", 3, 2), ("rollback", 2, 1)),
    ]
    assert (events[1].why, events[1].figures) == ("better", {"accuracy": 0.5})
    assert "@" in events[1].who


def test_only_one_concurrent_promotion_succeeds(registry):
    versions = publish_versions(registry, 4)
    observed_state = registry.read_state("gate")

    def promote_automatically(version):
        try:
            return registry.promote("gate", version, expected_state=observed_state).version
        except AliasMovedError:
            return None

    with ThreadPoolExecutor(4) as pool:
        winners = [version for version in pool.map(promote_automatically, versions) if version]

    assert winners == [registry.resolve("gate", "production")]


def test_rolled_back_version_requires_manual_promotion(tmp_path):
    registry = Registry(tmp_path)
    publish_versions(registry, 2)
    registry.promote("gate", 1)
    observed_state = registry.read_state("gate")
    registry.promote("gate", 2)
    registry.rollback("gate")

    with pytest.raises(InputError, match="rolled back"):
        registry.promote("gate", 2, expected_state=observed_state)
    assert registry.promote("gate", 2).version == 2


@pytest.mark.parametrize("go_back", [lambda registry: registry.rollback("gate"), lambda r: r.promote("gate", 1)])
def test_rollback_blocks_same_training_inputs_after_pruning(tmp_path, go_back):
    registry = Registry(tmp_path)

    def train(data, code):
        return registry.publish("gate", Brightness(), Provenance(data_fingerprint=data, run_key=code)).manifest

    def promote_automatically(manifest):
        return registry.promote("gate", manifest.version, expected_state=registry.read_state("gate"))

    for data in ("monday", "tuesday"):
        promote_automatically(train(data, "0.1"))
    go_back(registry)
    assert (registry.resolve("gate"), registry.read_state("gate").rolled_back) == (1, (2,))

    promote_automatically(train("wednesday", "0.1"))
    assert registry.remove("gate", [2]) == [2]
    with pytest.raises(InputError, match="same as version 2, which was rolled back"):
        promote_automatically(train("tuesday", "0.2"))


def test_forward_promotion_and_other_aliases_block_nothing(tmp_path):
    registry = Registry(tmp_path)
    publish_versions(registry, 2)
    for alias, version in [("production", 1), ("production", 2), ("staging", 2), ("staging", 1)]:
        registry.promote("gate", version, alias=alias)
    assert registry.read_state("gate").rolled_back == ()


def test_version_with_corrupt_manifest_can_be_rolled_back(tmp_path):
    registry = Registry(tmp_path)
    for version in publish_versions(registry, 2):
        registry.promote("gate", version)
    Path(registry.get_uri("gate", 2), "manifest.json").write_bytes(b"")
    assert registry.rollback("gate").state.rolled_back == (2,)


def test_alias_never_moves_to_corrupt_version(tmp_path):
    registry = Registry(tmp_path)
    publish_versions(registry)
    Path(registry.get_uri("gate", 1), ARRAYS).write_bytes(b"")

    with pytest.raises(InputError, match="checksum"):
        registry.promote("gate", 1)
    assert registry.read_state("gate").aliases == {}


def test_removal_keeps_aliased_rollback_target_and_newest_versions(registry):
    publish_versions(registry, 6)
    for version in (1, 2, 3):
        registry.promote("gate", version)
    registry.promote("gate", 4, alias="staging")

    assert (registry.list_removable_versions("gate"), registry.list_removable_versions("gate", keep=2)) == ([1, 5], [1])
    assert registry.remove("gate", range(1, 7)) == [1, 5]

    assert registry.list_versions("gate") == [2, 3, 4, 6]
    assert not registry.home.exists(f"bundles/gate/5/{ARRAYS}")
    assert registry.rollback("gate").version == 2
    assert registry.read_state("gate").get_rollback_target() is None
    assert publish_versions(registry) == [7]


@pytest.mark.parametrize("winner", ["promotion", "removal"])
def test_removal_racing_promotion_leaves_no_dangling_alias(registry, monkeypatch, winner):
    publish_versions(registry, 2)
    append = AliasHistory.append
    actions = {"promotion": lambda: registry.promote("gate", 1), "removal": lambda: registry.remove("gate", [1])}

    def append_with_race(history, create_event):
        monkeypatch.setattr(AliasHistory, "append", append)
        racing_actions = [actions[winner]]

        def create_event_then_race(state):
            event = create_event(state)
            while racing_actions:
                racing_actions.pop()()
            return event

        return append(history, create_event_then_race)

    monkeypatch.setattr(AliasHistory, "append", append_with_race)
    if winner == "promotion":
        assert actions["removal"]() == []
        assert registry.open("gate", registry.resolve("gate", "production")).load().reference == "gate:1"
    else:
        with pytest.raises(InputError, match="pruned"):
            actions["promotion"]()
        assert (registry.read_state("gate").aliases, registry.list_versions("gate")) == ({}, [2])


def test_interrupted_removal_is_completed_by_next_removal(tmp_path, monkeypatch):
    registry = Registry(tmp_path)
    publish_versions(registry, 2)
    with monkeypatch.context() as patch:
        patch.setattr(Directory, "remove", lambda *_: None)
        registry.remove("gate", [1])

    assert registry.list_versions("gate") == [2]
    with pytest.raises(InputError, match="pruned"):
        registry.promote("gate", 1)
    registry.remove("gate", [])
    assert not (tmp_path / "bundles/gate/1").exists()
