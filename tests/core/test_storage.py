import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from aiobotocore.client import AioBaseClient
from botocore.exceptions import ClientError

from mmr_dist.core import storage
from mmr_dist.core.errors import InputError
from mmr_dist.core.storage import Directory
from mmr_dist.core.storage_errors import StorageError


@pytest.fixture(params=["disk", "s3"])
def directory(request, tmp_path):
    return Directory.from_location(request.getfixturevalue("s3") if request.param == "s3" else tmp_path / "new")


def test_directory_round_trips_files(directory):
    assert directory.list_names() == []
    directory.write("a/b/one", b"1")
    directory.write("ab", b"22")
    directory.write("ab", b"333")
    assert (directory.list_names(), (directory / "a").list_names(), directory.compute_size()) == (["a", "ab"], ["b"], 4)
    directory.remove("a")
    directory.remove("never there")
    assert not directory.exists("a/b/one")
    assert (directory.compute_size(), directory.read("ab")) == (3, b"333")
    with pytest.raises(FileNotFoundError):
        directory.read("a/b/one")


def test_concurrent_create_has_one_winner(directory):
    with ThreadPoolExecutor(8) as pool:
        won = list(pool.map(lambda racer: directory.create("claim", bytes([racer])), range(8)))
    assert won.count(True) == 1
    assert directory.read("claim") == bytes([won.index(True)])


def test_credentials_in_uri_are_rejected_and_not_echoed():
    with pytest.raises(InputError, match="AWS_ACCESS_KEY_ID") as raised:
        Directory.from_location("s3://me:hunter2@bucket/home")
    assert "hunter2" not in str(raised.value)


def test_other_schemes_are_rejected():
    with pytest.raises(InputError, match="not supported"):
        Directory.from_location("ftp://127.0.0.1/home")


def intercept_puts(monkeypatch, intercept):
    """Call `intercept(parameters)` before each PutObject request."""
    make_api_call = AioBaseClient._make_api_call

    async def make_intercepted_call(self, operation, parameters):
        if operation == "PutObject":
            intercept(parameters)
        return await make_api_call(self, operation, parameters)

    monkeypatch.setattr(AioBaseClient, "_make_api_call", make_intercepted_call)


def test_server_that_ignores_if_none_match_is_rejected(s3, monkeypatch):
    monkeypatch.setattr(storage, "_probed_buckets", set())
    intercept_puts(monkeypatch, lambda parameters: parameters.pop("IfNoneMatch", None))
    directory = Directory.from_location(s3)
    with pytest.raises(StorageError, match="ignores If-None-Match"):
        directory.create("claim", b"1")
    assert not storage.get_s3_filesystem().find(s3)


def test_conflict_response_is_retried(s3, monkeypatch):
    conflicts = [ClientError({"Error": {"Code": "ConditionalRequestConflict"}}, "PutObject")]

    def raise_conflict_once(parameters):
        if conflicts and parameters["Key"].endswith("claim"):
            raise conflicts.pop()

    intercept_puts(monkeypatch, raise_conflict_once)
    assert Directory.from_location(s3).create("claim", b"1")
    assert not conflicts


def test_versioned_bucket_is_detected(s3):
    bucket, filesystem = f"versioned-{uuid.uuid4().hex}", storage.get_s3_filesystem()
    filesystem.mkdir(bucket)
    filesystem.call_s3("put_bucket_versioning", Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    assert Directory.from_location(f"s3://{bucket}/home").retains_deleted_files()
    assert not Directory.from_location(s3).retains_deleted_files()


@pytest.mark.parametrize("method", [Directory.read, Directory.exists])
def test_cached_negative_lookup_is_revalidated(method, tmp_path, monkeypatch):
    """Simulates an NFS client, which sees another host's new file only after it opens the parent directory."""
    open_descriptor = os.open

    def open_and_refresh(path, *arguments, **keywords):
        if Path(path) == tmp_path:
            (tmp_path / "marker").write_bytes(b"1")
        return open_descriptor(path, *arguments, **keywords)

    monkeypatch.setattr(os, "open", open_and_refresh)
    assert method(Directory.from_location(tmp_path), "marker")
