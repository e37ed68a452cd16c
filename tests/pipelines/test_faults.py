"""Fault injection: whichever process is killed, the arrays equal the baseline's and few tasks are repeated."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from distributed.security import Security

from mmr_dist.core.kinds import KINDS
from tests.helpers import (
    MMR,
    assert_same_arrays,
    build_train_arguments,
    run_mmr,
    run_mmr_json,
    upload_directory,
    write_data,
)
from tests.pipelines import fault_injection
from tests.separate_cluster import SeparateCluster

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("prefect_api")]


def start_mmr(arguments, **options):
    command = [MMR, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def wait_for_line(driver, text):
    assert any(text in line for line in driver.stderr), f"the run ended before '{text}'"


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def assert_processes_exit(processes):
    wait_until(
        lambda: all(not process.is_running() or process.status() == psutil.STATUS_ZOMBIE for process in processes)
    )


@pytest.fixture(scope="module")
def scenes(tmp_path_factory, prefect_api):
    """A detector's training data, and the bundle from a run without faults."""
    root = tmp_path_factory.mktemp("scenes")
    data = write_data("detector", root / "data", each=12)
    return data, run_mmr_json(*build_train_arguments("detector", data, root / "home"))["path"]


@pytest.mark.parametrize("kind", KINDS)
def test_each_killed_worker_repeats_one_task(kind, tmp_path):
    data = write_data(kind, tmp_path / "data")
    baseline, faulted = (
        run_mmr_json(
            *build_train_arguments(kind, data, tmp_path / f"home {name}", "--workers", 2),
            env=os.environ | fault_injection.create_environment(tmp_path / name, kill=name == "hurt"),
        )
        for name in ("calm", "hurt")
    )
    assert_same_arrays(baseline["path"], faulted["path"])
    expected_tasks, started_tasks = (
        fault_injection.list_started_tasks(tmp_path / "calm"),
        fault_injection.list_started_tasks(tmp_path / "hurt"),
    )
    task_names = {line.split()[0] for line in expected_tasks}
    assert fault_injection.list_killed_task_names(tmp_path / "hurt") - {"boosting"} == task_names
    assert len(started_tasks) == len(expected_tasks) + len(task_names)


def test_killed_driver_leaves_no_process_and_resumes_from_checkpoint(tmp_path):
    data = write_data("detector", tmp_path / "data", each=12)
    # Sharded rounds are slow enough for a checkpoint to fall due.
    slow_options = ["--set", "rounds=1000", "--set", "mining_passes=0", "--set", "shards=2", "--workers", 2]
    baseline = run_mmr_json(
        *build_train_arguments("detector", data, tmp_path / "calm", *slow_options, "--set", "shards=1")
    )
    arguments = build_train_arguments("detector", data, tmp_path / "home", *slow_options)
    environment = os.environ | fault_injection.create_environment(tmp_path / "task-log")
    with start_mmr(arguments, env=environment) as driver:
        wait_until(lambda: any(tmp_path.glob("home/stores/model/boosting.checkpoints/*.json")) or driver.poll())
        descendants = psutil.Process(driver.pid).children(recursive=True)
        driver.kill()
    assert_processes_exit(descendants)
    resumed = run_mmr_json(*arguments, env=environment)
    assert_same_arrays(baseline["path"], resumed["path"])
    started_tasks = fault_injection.list_started_tasks(tmp_path / "task-log")
    assert len(started_tasks) == len(set(started_tasks))
    assert resumed["images_read"] == 0
    assert any(0 < stage["reused"] < stage["steps"] == 1000 for stage in resumed["stages"])


def test_killed_scheduler_is_reported_and_run_resumes_on_s3(scenes, tmp_path, s3):
    data, baseline = scenes
    with SeparateCluster(environment=fault_injection.create_environment(tmp_path / "task-log")) as cluster:
        arguments = build_train_arguments(
            "detector", upload_directory(data, f"{s3}/data"), f"{s3}/home", "--scheduler", cluster.address
        )
        with start_mmr(arguments) as driver:
            wait_for_line(driver, "Filter responses")
            cluster.restart()
            stderr = driver.communicate()[1]
        assert driver.returncode == 1
        assert "connection to the Dask scheduler was lost" in stderr
        assert "Traceback" not in stderr
        assert_same_arrays(baseline, run_mmr_json(*arguments)["path"])
    started_tasks = fault_injection.list_started_tasks(tmp_path / "task-log")
    assert len(started_tasks) - len(set(started_tasks)) <= 2  # one job on each worker


def test_workers_join_and_leave_tls_cluster(scenes, tmp_path):
    data, baseline = scenes
    keys = Security.temporary()
    (tmp_path / "cert.pem").write_text(keys.tls_ca_file)
    (tmp_path / "key.pem").write_text(keys.tls_client_key)
    tls = {"DASK_DISTRIBUTED__COMM__TLS__CA_FILE": str(tmp_path / "cert.pem")} | {
        f"DASK_DISTRIBUTED__COMM__TLS__{role}__{part.upper()}": str(tmp_path / f"{part}.pem")
        for role in ("SCHEDULER", "WORKER", "CLIENT")
        for part in ("cert", "key")
    }
    with SeparateCluster(1, tls, "tls") as cluster:
        arguments = build_train_arguments("detector", data, tmp_path / "home", "--scheduler", cluster.address)
        with start_mmr(arguments, env=os.environ | tls) as driver:
            wait_for_line(driver, "Reading")
            cluster.kill_worker()
            cluster.add_worker()
            cluster.add_worker()
            output, stderr = driver.communicate()
        assert driver.returncode == 0, stderr
        without_keys = run_mmr(*arguments, "--wait", 3)
    assert_same_arrays(baseline, json.loads(output)["path"])
    assert without_keys.returncode in (1, 2)
    assert "certificates" in without_keys.stderr


def test_run_without_workers_times_out(scenes, tmp_path):
    with SeparateCluster(1) as cluster:
        arguments = build_train_arguments("detector", scenes[0], tmp_path, "--scheduler", cluster.address, "--wait", 20)
        with start_mmr(arguments) as driver:
            wait_for_line(driver, "Reading")
            cluster.kill_worker()
            stderr = driver.communicate()[1]
    assert driver.returncode == 1
    assert "has had no worker for 20 s" in stderr


def test_ctrl_c_stops_the_embedded_server_and_the_cluster(scenes, tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"}
    with start_mmr(
        build_train_arguments("detector", scenes[0], tmp_path), env=environment, start_new_session=True
    ) as driver:
        wait_for_line(driver, "Reading")
        descendants = psutil.Process(driver.pid).children(recursive=True)
        addresses = {c.laddr.ip for process in descendants for c in process.net_connections() if c.status == "LISTEN"}
        os.killpg(driver.pid, signal.SIGINT)
        stderr = driver.communicate()[1]
    assert (driver.returncode, addresses) == (130, {"127.0.0.1"})
    assert "Traceback" not in stderr
    assert not any(process.is_running() for process in descendants)
    assert not list(tmp_path.glob("stores/model/leases/*"))


def test_full_disk_is_reported_and_preserves_versions(scenes, tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("only root can mount a small disk")
    try:
        subprocess.run(["cp", "-r", Path(scenes[1]).parents[1], tmp_path], check=True)
        full = run_mmr(*build_train_arguments("detector", scenes[0], tmp_path, "--seed", 1))
        assert (full.returncode, full.stderr.splitlines()[-1][:23]) == (1, "Error: The disk is full")
        assert [row["bundle"] for row in run_mmr_json("bundles", "list", "--home", tmp_path, "--json")] == ["model:1"]
        assert_same_arrays(scenes[1], tmp_path / "bundles/model/1")
    finally:
        subprocess.run(["umount", tmp_path], check=True)
