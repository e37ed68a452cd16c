import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import httpx
import pytest

from mmr_dist.core.errors import MmrError
from mmr_dist.pipelines import services


def test_embedded_server_rejects_requests_without_its_password(prefect_api):
    for path, body in (("flows/", {"name": "uninvited"}), ("flow_runs/filter", {})):
        assert httpx.post(f"{prefect_api}/{path}", json=body).status_code == 401


def test_password_file_is_private(prefect_api):
    path = services.save_auth_string(4200)
    assert path.stat().st_mode & 0o777 == 0o600
    assert httpx.post(f"{prefect_api}/flows/filter", auth=tuple(path.read_text().split(":"))).status_code == 200


def test_embedded_server_error_names_a_full_disk(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    response = httpx.Response(500, request=httpx.Request("POST", "http://127.0.0.1:1/api/flows/"))
    with pytest.raises(MmrError, match=r"database .* is full") as raised, services._translate_prefect_errors(object()):
        response.raise_for_status()
    assert "API_KEY" not in str(raised.value)


@pytest.mark.slow
def test_temporary_server_of_a_python_flow_requires_a_password():
    code = """
import httpx
from mmr_dist.pipelines import train_logo
from prefect import flow, get_client

@flow
def post_without_password():
    return httpx.post(f"{get_client(sync_client=True).api_url}flows/filter").status_code

print(post_without_password())
"""
    environment = {name: value for name, value in os.environ.items() if not ("PREFECT_" in name and "API_" in name)}
    completed = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert completed.stdout.strip() == "401", completed.stderr
