"""Export a bundle as a zip, an MLflow model or an ONNX graph. Files that show users' images are opt-in."""

import io
import os
import zipfile
from collections.abc import Callable

from mmr_dist.bundle.containers import MANIFEST, read_file
from mmr_dist.bundle.format import ARRAYS, MAX_FILE_BYTES, MAX_MANIFEST_BYTES, REPORT, StoredBundle, add_manifest
from mmr_dist.bundle.mlflow_format import BUNDLE_DIRECTORY, build_mlflow_files
from mmr_dist.core.errors import InputError
from mmr_dist.core.storage import Directory, is_s3
lazy from mmr_dist.bundle.onnx_export.model import is_onnx_export, serialize_onnx
lazy from mmr_dist.data.files import read_bytes


def export_zip(stored: StoredBundle, out: str, *, with_report: bool = False, overwrite: bool = False) -> None:
    """The same version always gives the same bytes."""
    _check_file_path(stored, out, "zip")
    if is_s3(out) and not out.lower().endswith(".zip"):
        raise InputError(f"{out} must end in .zip, or it would be treated as a directory when it is loaded.")
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in _collect_export_files(stored, with_report).items():
            member = zipfile.ZipInfo(name, stored.manifest.created.timetuple()[:6])
            member.external_attr = 0o100644 << 16
            # Arrays compress poorly and load faster uncompressed.
            archive.writestr(member, content, zipfile.ZIP_STORED if name == ARRAYS else zipfile.ZIP_DEFLATED)
    _write_file(out, buffer.getvalue(), overwrite, _is_bundle_zip)


def export_onnx(stored: StoredBundle, out: str, *, overwrite: bool = False, detector: bool = False) -> None:
    """The same version always gives the same bytes."""
    _check_file_path(stored, out, "onnx")
    content = serialize_onnx(stored.load(), detector=detector)
    _write_file(out, content, overwrite, lambda uri: is_onnx_export(read_bytes(uri, MAX_FILE_BYTES)))


def export_mlflow(stored: StoredBundle, out: str, *, with_report: bool = False) -> None:
    destination = Directory.from_location(out)
    if destination.exists() and not (os.path.isdir(destination.url) and not os.listdir(destination.url)):
        raise InputError(f"{out} exists already. An MLflow model needs a new or empty directory.")
    files = {
        f"{BUNDLE_DIRECTORY}/{name}": content for name, content in _collect_export_files(stored, with_report).items()
    }
    files |= build_mlflow_files(stored.manifest)
    existed = destination.exists()
    try:
        for name, content in files.items():  # MLmodel is last, so a partial export never loads
            destination.write(name, content)
    except BaseException:
        for name in {name.partition("/")[0] for name in files} if existed else [""]:
            destination.remove(name)
        raise


def _check_file_path(stored: StoredBundle, out: str, extension: str) -> None:
    destination = Directory.from_location(out)
    if out.endswith("/") or (destination.is_local and os.path.isdir(destination.url)):
        example = f"{out.rstrip('/')}/{stored.manifest.name}-{stored.manifest.version}.{extension}"
        raise InputError(f"{out} is a directory. Name the file to write, such as {example}.")


def _write_file(out: str, content: bytes, overwrite: bool, is_export: Callable[[str], bool]) -> None:
    """`overwrite` replaces a file only if `is_export` accepts its URI."""
    destination = Directory.from_location(out)
    parent, _, name = destination.url.rpartition("/")
    directory = Directory.from_location(parent or "/")
    if overwrite:
        if destination.exists() and not is_export(destination.url):
            raise InputError(
                f"{out} is not an export in this format, so --overwrite does not replace it. Choose another --out."
            )
        directory.write(name, content)
    elif not directory.create(name, content) and directory.read(name) != content:
        raise InputError(f"{out} exists already. Choose another --out, or add --overwrite.")


def _is_bundle_zip(uri: str) -> bool:
    try:
        read_file(uri, MANIFEST, MAX_MANIFEST_BYTES)
    except InputError:
        return False
    return True


def _collect_export_files(stored: StoredBundle, with_report: bool) -> dict[str, bytes]:
    stored.load()  # never export a bundle that would fail to load
    if with_report and REPORT not in stored.manifest.files:
        raise InputError(f"{stored.reference} has no report. Leave out --with-report.")
    names = [ARRAYS, REPORT] if with_report else [ARRAYS]
    return add_manifest(stored.manifest, {name: stored.read(name) for name in names})
