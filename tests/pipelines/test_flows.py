import errno
import json
import os
import time

import httpx
import pytest

import mmr_dist
from mmr_dist import pipelines
from mmr_dist.bundle.references import resolve_bundle
from mmr_dist.core.errors import InputError
from mmr_dist.core.kinds import KINDS
from mmr_dist.pipelines import training
from tests.helpers import SETTINGS, assert_same_arrays, upload_directory, write_data

pytestmark = pytest.mark.usefixtures("prefect_api", "client")


def post_query(api, resource, query):
    auth = tuple(os.environ["PREFECT_API_AUTH_STRING"].split(":"))
    return httpx.post(f"{api}/{resource}/filter", json=query, auth=auth).json()


def fetch_records(api, resource, run, min_count):
    """Poll for a flow run's records, some of which arrive after the run has ended."""
    by_run = {"flow_runs": {"id": {"any_": [run["id"]]}}}
    query = {"logs": {"flow_run_id": {"any_": [run["id"]]}}} if resource == "logs" else by_run
    for _ in range(300):
        records = post_query(api, resource, query)
        if len(records) >= min_count:
            break
        time.sleep(0.1)
    return records


def fetch_last_flow_run(api):
    return post_query(api, "flow_runs", {"sort": "START_TIME_DESC", "limit": 1})[0]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_each_flow_publishes_a_bundle_that_predicts(kind, tmp_path, scheduler):
    data, test = write_data(kind, tmp_path / "data", each=8), write_data(kind, tmp_path / "test", seed=1, each=3)
    train = getattr(pipelines, f"train_{kind.replace('-', '_')}")
    result = train(data, "model", test=test, settings=SETTINGS[kind], home=tmp_path, scheduler=scheduler)
    metrics = result.metrics["test"]
    assert metrics[metrics["measure"]] >= 0.75
    bundle = mmr_dist.load(result.bundle, home=tmp_path)
    assert bundle.kind == kind
    assert bundle.predict(min(path for path in test.glob("*/*")), min_score=0)
    assert str(tmp_path) not in bundle.manifest.to_bytes().decode()


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_one_worker_and_two_give_the_same_arrays(kind, tmp_path, scheduler):
    data = write_data(kind, tmp_path / "data")
    train = getattr(pipelines, f"train_{kind.replace('-', '_')}")
    sharded = {"shards": 2} if kind == "detector" else {}
    one = train(data, "model", settings=SETTINGS[kind], home=tmp_path / "one", workers=1)
    two = train(data, "model", settings=SETTINGS[kind] | sharded, home=tmp_path / "two", scheduler=scheduler)
    assert_same_arrays(one.path, two.path)


@pytest.mark.slow
def test_prefect_records_of_s3_job_contain_no_credentials_or_images(tmp_path, scheduler, s3, prefect_api):
    for split, seed in (("train", 0), ("test", 1)):
        upload_directory(write_data("logo", tmp_path / split, seed), f"{s3}/{split}")
    (tmp_path / "job.toml").write_text(
        f'kind = "logo"\nname = "model"\ndata = "{s3}/train"\ntest = "{s3}/test"\nhome = "{s3}/home"\n'
        "[promote]\nmin_objects = 10\n[prune]\nkeep = 1\n"
    )
    result = pipelines.retrain(tmp_path / "job.toml", scheduler=scheduler)
    assert mmr_dist.load("model@production", home=f"{s3}/home").reference == result.bundle == "model:1"
    assert result.pruned["versions"] == []

    run = fetch_last_flow_run(prefect_api)
    tasks, logs = fetch_records(prefect_api, "task_runs", run, 8), fetch_records(prefect_api, "logs", run, 12)
    artifacts = fetch_records(prefect_api, "artifacts", run, 2)
    assert {task["name"] for task in tasks} == {
        "list files",
        "ingest",
        "fit",
        "test",
        "publish",
        "gate",
        "clean store",
        "prune",
    }
    assert run["name"] == "model"
    tasks_by_name = {task["name"]: task for task in tasks}
    assert [link["id"] for link in tasks_by_name["fit"]["task_inputs"]["ingested"]] == [tasks_by_name["ingest"]["id"]]
    assert {"mmr-metrics", "mmr-stages"} <= {artifact["key"] for artifact in artifacts}
    assert any("Reading 18 images" in log["message"] for log in logs)
    recorded_text = json.dumps([run, tasks, logs, artifacts])
    assert len(recorded_text) < 100_000
    stored = resolve_bundle("model", f"{s3}/home")
    recorded_text += stored.manifest.to_bytes().decode() + stored.read("report.html").decode()
    assert os.environ["AWS_SECRET_ACCESS_KEY"] not in recorded_text
    assert os.environ["AWS_ACCESS_KEY_ID"] not in recorded_text


def test_transient_storage_error_is_retried_and_input_error_is_not(tmp_path, scheduler, prefect_api, monkeypatch):
    faults = [InputError("These photos are no good."), OSError(errno.EIO, "Input/output error", "a.jpg")]
    calls = []

    def raise_next_fault(*_):
        calls.append(1)
        raise faults.pop()

    monkeypatch.setattr(training, "ingest_dataset", raise_next_fault)
    monkeypatch.setattr(training.ingest_images, "retry_delay_seconds", 0.01)
    with pytest.raises(InputError, match="no good"):
        pipelines.train_logo(write_data("logo", tmp_path / "data"), "model", home=tmp_path, scheduler=scheduler)
    state = fetch_last_flow_run(prefect_api)["state"]
    assert (len(calls), state["type"]) == (2, "FAILED")
    assert "These photos are no good." in state["message"]
