"""A directory on disk or on S3, with the two atomic operations that stores and registries are built on."""

import os
import shutil
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

lazy import s3fs

from mmr_dist.core.errors import InputError
from mmr_dist.core.storage_errors import StorageError

S3 = "s3://"
DEFAULT_HOME = "mmr-home"
# Other processes write here too, so a cached listing would be wrong. With concurrency, each GET follows a HEAD.
S3_OPTIONS = {"use_listings_cache": False, "max_concurrency": 1}
_MAX_DELETES_PER_REQUEST = 1000

_probed_buckets: set[str] = set()  # those whose server was seen to honour If-None-Match


def is_s3(location: str | os.PathLike[str]) -> bool:
    """Whether `location` is an s3:// URI. Other schemes, and URIs that contain credentials, raise InputError."""
    scheme, separator, rest = os.fspath(location).partition("://")
    if not separator or not scheme.isalnum():
        return False
    if scheme != "s3":
        raise InputError(f"{scheme}:// addresses are not supported. Give a local path or an s3:// address.")
    if "@" in rest.partition("/")[0] or ":" in rest.partition("/")[0]:
        raise InputError(
            "An s3:// address holds a bucket and a path alone. Put keys in AWS_ACCESS_KEY_ID and "
            "AWS_SECRET_ACCESS_KEY, and the server in AWS_ENDPOINT_URL."
        )
    return True


def get_s3_filesystem() -> Any:
    s3fs.core.set_custom_error_handler(_is_write_conflict)
    return s3fs.S3FileSystem(**S3_OPTIONS)


def _is_write_conflict(error: Exception) -> bool:
    """AWS answers concurrent conditional writes with a 409 that must be retried."""
    code = getattr(error, "response", None) and error.response.get("Error", {}).get("Code")  # type: ignore[attr-defined]
    return code in ("ConditionalRequestConflict", "OperationAborted")


def get_home_directory(home: str | os.PathLike[str] | None = None) -> Directory:
    """Return the root of stores and bundles: `home`, else MMR_HOME, else ./mmr-home."""
    return Directory.from_location(home or os.environ.get("MMR_HOME") or DEFAULT_HOME)


@dataclass(frozen=True)
class Directory:
    """File names are relative and may contain slashes. Writing a file creates its parent directories."""

    url: str

    @staticmethod
    def from_location(location: str | os.PathLike[str]) -> Directory:
        if is_s3(location):
            return _S3Directory(os.fspath(location).rstrip("/"))
        return Directory(str(Path(location).expanduser().absolute()))

    def __truediv__(self, name: str) -> Directory:
        return type(self)(self.get_uri(name))

    def __str__(self) -> str:
        return self.url

    @property
    def is_local(self) -> bool:
        return not self.url.startswith(S3)

    def get_uri(self, name: str) -> str:
        return f"{self.url}/{name}" if name else self.url

    def read(self, name: str) -> bytes:
        """Raises FileNotFoundError."""
        path = Path(self.url, name)
        try:
            return path.read_bytes()
        except FileNotFoundError:
            _revalidate_parents(path)
            return path.read_bytes()

    def write(self, name: str, content: bytes) -> None:
        """Write a file atomically: readers see either the old content or the new."""
        with self._stage_file(name, content) as (staged, target):
            staged.replace(target)

    def create(self, name: str, content: bytes) -> bool:
        """Write a file atomically unless it exists. Exactly one of any concurrent callers gets True."""
        with self._stage_file(name, content) as (staged, target):
            try:
                os.link(staged, target)
            except FileExistsError:
                return False
        return True

    def exists(self, name: str = "") -> bool:
        path = Path(self.url, name)
        if not path.exists():
            _revalidate_parents(path)
        return path.exists()

    def retains_deleted_files(self) -> bool:
        """Whether `remove` frees no space, as on an S3 bucket with versioning."""
        return False

    def list_names(self) -> list[str]:
        """List the direct children, sorted. A missing directory has none. Hidden files are omitted."""
        _revalidate_parents(Path(self.url))
        try:
            return sorted(name for name in os.listdir(self.url) if not name.startswith("."))
        except FileNotFoundError:
            return []

    def compute_size(self) -> int:
        """Sum the sizes in bytes of all files, recursively."""
        total = 0
        for parent, _, files in os.walk(self.url):
            for name in files:
                with suppress(FileNotFoundError):
                    total += os.path.getsize(os.path.join(parent, name))
        return total

    def remove(self, name: str = "") -> None:
        """Delete a file, or a directory recursively, if it exists."""
        target = Path(self.url, name)
        if target.is_dir():
            shutil.rmtree(target, ignore_errors=True)
        else:
            target.unlink(missing_ok=True)

    def remove_children(self, names: Collection[str]) -> None:
        """Like `remove` for each of the direct children `names`. On S3, it takes one listing for all of them."""
        for name in names:
            self.remove(name)

    @contextmanager
    def _stage_file(self, name: str, content: bytes) -> Iterator[tuple[Path, Path]]:
        target = Path(self.url, name)
        target.parent.mkdir(parents=True, exist_ok=True)
        staged = target.with_name(f".{uuid.uuid4().hex}.partial")
        try:
            with staged.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            yield staged, target
        finally:
            staged.unlink(missing_ok=True)


def _revalidate_parents(path: Path) -> None:
    """NFS clients cache failed lookups. Opening a directory refreshes its attributes, which discards those."""
    with suppress(FileNotFoundError, NotADirectoryError):
        for parent in reversed(path.parents):
            with suppress(PermissionError):
                os.close(os.open(parent, os.O_RDONLY))


class _S3Directory(Directory):
    def read(self, name: str) -> bytes:
        return get_s3_filesystem().cat_file(self.get_uri(name))

    def write(self, name: str, content: bytes) -> None:
        get_s3_filesystem().pipe_file(self.get_uri(name), content)

    def create(self, name: str, content: bytes) -> bool:
        if (bucket := self._bucket) not in _probed_buckets:
            self._check_conditional_writes()
            _probed_buckets.add(bucket)
        return self._put_if_absent(name, content)

    def retains_deleted_files(self) -> bool:
        try:
            return get_s3_filesystem().call_s3("get_bucket_versioning", Bucket=self._bucket).get("Status") == "Enabled"
        except OSError:  # the keys may not read the bucket's configuration
            return False

    @property
    def _bucket(self) -> str:
        return self.url.removeprefix(S3).partition("/")[0]

    def _check_conditional_writes(self) -> None:
        name = f".{uuid.uuid4().hex}.probe"
        self.write(name, b"")
        try:
            is_overwritten = self._put_if_absent(name, b"")
        finally:
            self.remove(name)
        if is_overwritten:
            raise StorageError(
                f"The S3 server of the bucket {self._bucket} ignores If-None-Match, so two runs could overwrite each "
                "other's versions. Use a server that supports conditional writes, such as AWS S3 or SeaweedFS."
            )

    def _put_if_absent(self, name: str, content: bytes) -> bool:
        try:
            get_s3_filesystem().pipe_file(self.get_uri(name), content, mode="create")
        except OSError:
            # s3fs reports a failed conditional put as a plain OSError.
            if self.exists(name):
                return False
            raise
        return True

    def exists(self, name: str = "") -> bool:
        return get_s3_filesystem().exists(self.get_uri(name))

    def list_names(self) -> list[str]:
        try:
            paths = get_s3_filesystem().ls(self.url, detail=False)
        except FileNotFoundError:
            return []
        own_path = self.url.removeprefix(S3)
        names = {path.rstrip("/").rpartition("/")[2] for path in paths if path.rstrip("/") != own_path}
        return sorted(name for name in names if not name.startswith("."))

    def compute_size(self) -> int:
        return sum(entry["size"] for entry in get_s3_filesystem().find(self.url, detail=True).values())

    def remove(self, name: str = "") -> None:
        self._delete_objects(get_s3_filesystem().find(self.get_uri(name)))

    def remove_children(self, names: Collection[str]) -> None:
        prefix_length = len(self.url.removeprefix(S3)) + 1
        paths = get_s3_filesystem().find(self.url) if names else []
        self._delete_objects([path for path in paths if path[prefix_length:].partition("/")[0] in names])

    def _delete_objects(self, paths: Sequence[str]) -> None:
        filesystem = get_s3_filesystem()
        # Not `rm`, which would read a name as a pattern.
        for start in range(0, len(paths), _MAX_DELETES_PER_REQUEST):
            bucket = paths[0].partition("/")[0]
            keys = [{"Key": path.partition("/")[2]} for path in paths[start : start + _MAX_DELETES_PER_REQUEST]]
            response = filesystem.call_s3("delete_objects", Bucket=bucket, Delete={"Objects": keys, "Quiet": True})
            if errors := response.get("Errors"):
                raise PermissionError(f"cannot delete {S3}{bucket}/{errors[0]['Key']}: {errors[0].get('Code')}")
