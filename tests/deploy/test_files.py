"""What the deployment files must never do. Outside validators are named in docs/deployment.md."""

import re
from pathlib import Path

import pytest
import yaml

from mmr_dist import __version__
from mmr_dist.pipelines.job import Job

ROOT = Path(__file__).parents[2]
COMPOSE = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())


@pytest.mark.parametrize("file", sorted((ROOT / "flows/jobs").glob("*.toml")), ids=lambda file: file.name)
def test_example_jobs_are_valid(file):
    assert Job.build({}, file).promote


def test_every_image_ends_as_a_user_who_is_not_root():
    _, _, *targets = re.split(r"^FROM ", (ROOT / "deploy/Dockerfile").read_text(), flags=re.MULTILINE)
    assert [re.findall(r"^USER (.*)", target, re.MULTILINE) for target in targets] == [["10001"], ["10001"]]


def test_compose_publishes_no_dask_port_and_the_rest_on_loopback():
    published = {name: service["ports"] for name, service in COMPOSE["services"].items() if "ports" in service}
    assert published.keys() == {"s3", "prefect", "serve"}
    assert all(port.startswith("127.0.0.1:") for ports in published.values() for port in ports)
    assert COMPOSE["services"]["scheduler"]["networks"] == ["dask"]
    assert COMPOSE["networks"]["dask"]["internal"]


def test_compose_has_no_default_secret():
    values = [pair for service in COMPOSE["services"].values() for pair in service.get("environment", {}).items()]
    secrets = [value for name, value in values if re.search("KEY|AUTH|TOKEN", name)]
    assert secrets
    assert all(re.fullmatch(r"(admin:)?\$\{\w+:\?.*\}", value) for value in secrets)


def test_kubernetes_exposes_no_service_outside_the_cluster():
    files = (ROOT / "deploy/kubernetes").glob("*.yaml")
    services = [item for file in files for item in yaml.safe_load_all(file.read_text()) if item["kind"] == "Service"]
    assert [service["spec"].get("type", "ClusterIP") for service in services] == ["ClusterIP"] * 3


def test_image_tags_follow_the_package_version():
    images = {service["image"] for name, service in COMPOSE["services"].items() if name != "s3"}
    assert images == {f"mmr-train:{__version__}", f"mmr-serve:{__version__}"}


def test_every_worker_has_an_explicit_memory_limit():
    assert "--memory-limit 4GB" in COMPOSE["services"]["worker"]["command"]
    documents = yaml.safe_load_all((ROOT / "deploy/kubernetes/dask.yaml").read_text())
    (deployment,) = (item for item in documents if item["metadata"]["name"] == "worker")
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    command = container["command"]
    assert command[command.index("--memory-limit") + 1] == container["resources"]["limits"]["memory"] + "B"
