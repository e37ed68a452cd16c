import multiprocessing
import os

import pytest

import mmr_dist
from mmr_dist.bundle.registry import Registry
from mmr_dist.core.errors import MmrError
from mmr_dist.inference import process_pool
from mmr_dist.inference.batch import FilePredictor, list_path_tasks
from mmr_dist.inference.process_pool import map_in_processes
from tests.bundle.brightness import (
    Brightness,
    brightness_kind,  # noqa: F401
)
from tests.serve.helpers import encode_png

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@pytest.fixture
def predictor(tmp_path, monkeypatch):
    monkeypatch.setattr(process_pool, "_MIN_PARALLEL_SECONDS", 0)
    monkeypatch.setattr(process_pool, "_MAX_CHUNK_SIZE", 2)
    monkeypatch.setattr(process_pool, "limit_library_threads", lambda: None)
    return FilePredictor(mmr_dist.load(Registry(tmp_path).publish("gate", Brightness()).uri))


@pytest.fixture
def tasks(tmp_path):
    for level in range(50):
        (tmp_path / f"{level:02}.png").write_bytes(encode_png(level) if level != 30 else b"broken")
    return list_path_tasks([str(tmp_path)], None, None)


@pytest.mark.parametrize("start_method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_parallel_results_match_serial_results_in_order(predictor, tasks, monkeypatch, start_method):
    monkeypatch.setattr(process_pool, "_START_METHOD", start_method)
    results = list(map_in_processes(predictor.predict_task, tasks, workers=2))

    assert results == [predictor.predict_task(task) for task in tasks]
    assert [index for index, result in enumerate(results) if "error" in result] == [30]


def test_closing_generator_terminates_workers(predictor, tasks):
    before = set(multiprocessing.active_children())
    results = map_in_processes(predictor.predict_task, tasks, workers=2)
    for _ in range(5):
        next(results)
    assert len(set(multiprocessing.active_children()) - before) == 2
    results.close()
    assert set(multiprocessing.active_children()) == before


def test_worker_crash_raises_error(predictor, tasks, monkeypatch):
    parent = os.getpid()
    monkeypatch.setattr(Brightness, "predict", lambda *_, **__: [] if os.getpid() == parent else os._exit(1))
    with pytest.raises(MmrError, match="worker process died"):
        list(map_in_processes(predictor.predict_task, tasks, workers=2))
