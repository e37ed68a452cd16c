import errno
import os
from contextlib import nullcontext

import pytest
from s3fs import S3FileSystem

from mmr_dist.core.errors import InputError
from mmr_dist.core.storage import Directory
from mmr_dist.data import files
from mmr_dist.data.reading import read_dataset
from tests.data import writers
from tests.data.writers import write_images

SPECIAL_NAMES = ["a[1].jpg", "b*?.jpg", "c#d.jpg", "e%20f.jpg", "g::h.jpg", "Škoda Octavia/车 1.JPG"]
IGNORED_NAMES = [".DS_Store", "._a.jpg", "Thumbs.db", "__MACOSX/a.jpg", ".git/a.jpg"]


@pytest.fixture(params=["disk", "s3"])
def directory(request, tmp_path):
    return Directory.from_location(request.getfixturevalue("s3") if request.param == "s3" else tmp_path) / "set [1]"


def test_names_are_literal_and_system_files_are_ignored(directory):
    for name in SPECIAL_NAMES + IGNORED_NAMES:
        directory.write(name, name.encode())
    uris = files.find_images(directory.url)
    assert [files.read_bytes(uri).decode() for uri in uris] == SPECIAL_NAMES
    assert files.find_images(uris[0]) == uris[:1]
    with pytest.raises(InputError, match="absent"):
        files.read_bytes(directory.get_uri("absent.jpg"))


def test_file_version_changes_with_content(directory):
    directory.write("a.jpg", b"one")
    (before,) = files.list_files(directory.url)
    assert files.stat_file(before.uri) == before
    directory.write("a.jpg", b"two")
    assert files.list_files(directory.url)[0].version != before.version


@pytest.mark.parametrize("write", [writers.write_csv, writers.write_yolo, writers.write_voc, writers.write_coco])
def test_s3_dataset_equals_local_dataset(s3, tmp_path, write):
    write(writers.write_box_images(tmp_path))
    for file in files.list_files(str(tmp_path)):
        Directory.from_location(s3).write(files.get_relative_path(file.uri, str(tmp_path)), files.read_bytes(file.uri))
    assert writers.get_boxes(read_dataset(s3 + "/")) == writers.BOXES


@pytest.mark.parametrize("failure_count", [2, 99])
def test_transient_s3_error_is_retried_and_never_skips_an_image(s3, tmp_path, monkeypatch, failure_count):
    Directory.from_location(s3).write("a.jpg", writers.write_image(tmp_path / "a.jpg").read_bytes())
    Directory.from_location(s3).write("a.txt", b"0 .5 .5 .5 .5")
    read_object, failures = S3FileSystem._call_s3, [OSError(errno.EBUSY, "SlowDown")] * failure_count

    async def read_with_failures(filesystem, method, *arguments, **options):
        if method == "get_object" and options["Key"].endswith(".jpg") and failures:
            raise failures.pop()
        return await read_object(filesystem, method, *arguments, **options)

    monkeypatch.setattr(S3FileSystem, "_call_s3", read_with_failures)
    monkeypatch.setattr(files, "_S3_RETRY_DELAYS", (0, 0))
    with pytest.raises(OSError, match="SlowDown") if failure_count > 2 else nullcontext():
        assert writers.get_boxes(read_dataset(s3)) == {"a.jpg": [(30, 20, 60, 40, "0")]}


def test_find_images_preserves_path_prefix(tmp_path, monkeypatch):
    monkeypatch.chdir(write_images(tmp_path, "set/deep/a.jpg"))
    assert files.find_images("./set/") == ["./set/deep/a.jpg"]


def test_symlinks_are_followed_without_cycles(tmp_path):
    write_images(tmp_path, "elsewhere/a.jpg", "set/b.jpg")
    (tmp_path / "set/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "set/loop").symlink_to(tmp_path / "set")
    assert [os.path.basename(uri) for uri in files.find_images(tmp_path / "set")] == ["b.jpg", "a.jpg"]


@pytest.mark.parametrize("uri", ["http://127.0.0.1/a.jpg", "file:///a.jpg", "zip::s3://bucket/a.zip"])
def test_unsupported_uri_schemes_are_rejected(uri, tmp_path):
    with pytest.raises(InputError, match="not supported"):
        files.read_bytes(uri)
    with pytest.raises(InputError, match=r"labels\.csv.*not supported"):
        read_dataset(writers.write_text(tmp_path / "labels.csv", f"image,label\n{uri},audi\n"))


def test_fifo_and_oversized_file_are_rejected(tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    with pytest.raises(InputError, match="not a file"):
        files.read_bytes(tmp_path / "pipe.jpg")
    with pytest.raises(InputError, match="limit is 3"):
        files.read_bytes(writers.write_text(tmp_path / "long.jpg", "four"), limit=3)
