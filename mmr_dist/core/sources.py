"""Hashes of the source code that a module can run, for use in cache keys."""

import functools
import hashlib
import re
from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# The package uses absolute imports only. A pattern is used because parsing every module would slow each start.
_IMPORT = re.compile(
    rb"^ *(?:lazy )?(?:from (mmr_dist[\w.]*) import (\([^)]*|.*)|import (mmr_dist[\w.]*))", re.MULTILINE
)


@functools.cache
def hash_module_sources(*module_names: str) -> str:
    """Hash the source of `module_names` and of every mmr_dist module that they import, directly or indirectly."""
    source_hashes: dict[str, str] = {}
    pending = list(module_names)
    while pending:
        module_name = pending.pop()
        if module_name not in source_hashes and (scan := _scan_module(module_name)):
            source_hashes[module_name], imported_names = scan
            pending.extend(imported_names)
    return hashlib.sha256(repr(sorted(source_hashes.items())).encode()).hexdigest()[:32]


@functools.cache
def _scan_module(module_name: str) -> tuple[str, list[str]] | None:
    """Return the module's hash and the dotted names that it imports, or None if it is not a module of the package."""
    path = _list_modules().get(module_name)
    if path is None:
        return None
    source = path.read_bytes()
    imported_names = []
    for parent, members, module in _IMPORT.findall(source):
        imported_names.append((parent or module).decode())
        imported_names.extend(f"{parent.decode()}.{member}" for member in re.findall(r"\w+", members.decode()))
    return hashlib.sha256(source).hexdigest(), imported_names


@functools.cache
def _list_modules() -> dict[str, Path]:
    return {
        ".".join(("mmr_dist", *path.relative_to(_PACKAGE_DIRECTORY).with_suffix("").parts)).removesuffix(
            ".__init__"
        ): path
        for path in _PACKAGE_DIRECTORY.rglob("*.py")
    }
