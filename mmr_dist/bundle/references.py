"""Bundle references: NAME, NAME:3, NAME@alias, or the path of a directory or zip."""

import os
import re
import zipfile
from dataclasses import dataclass

from mmr_dist.bundle.containers import MANIFEST, is_zip
from mmr_dist.bundle.format import StoredBundle
from mmr_dist.bundle.manifest import NAME_PATTERN
from mmr_dist.bundle.registry import Registry
from mmr_dist.core.errors import InputError
from mmr_dist.core.storage import Directory

Home = Directory | str | os.PathLike[str] | None

_REFERENCE = re.compile(rf"({NAME_PATTERN})(?::([0-9]{{1,9}})|@({NAME_PATTERN}))?")


@dataclass(frozen=True)
class BundleReference:
    name: str
    version: int | None = None
    alias: str | None = None

    @classmethod
    def parse(cls, text: str) -> BundleReference:
        match = _REFERENCE.fullmatch(text)
        if not match:
            raise InputError(f"{text!r} does not name a bundle. Write NAME, NAME:3, NAME@production or NAME@latest.")
        name, version, alias = match.groups()
        return cls(name, None if version is None else int(version), alias)

    def open(self, registry: Registry) -> StoredBundle:
        version = registry.resolve(self.name, self.alias) if self.version is None else self.version
        return registry.open(self.name, version)


def resolve_bundle(bundle: str | os.PathLike[str], home: Home = None) -> StoredBundle:
    """Return the bundle that the reference or path `bundle` currently resolves to."""
    text = os.fspath(bundle)
    if isinstance(bundle, os.PathLike) or "/" in text or os.sep in text or text.lower().endswith(".zip"):
        return _open_path(text)
    # An image directory often has its model's name, so a bare name is a path only if it is a real bundle.
    registry = Registry(home)
    if os.path.isfile(os.path.join(text, MANIFEST)) or (os.path.isfile(text) and zipfile.is_zipfile(text)):
        if re.fullmatch(NAME_PATTERN, text) and registry.get_latest_version(text):
            raise InputError(
                f"'{text}' is both a bundle in this directory and a name in {registry.home}. "
                f"Write ./{text} for the first, or {text}@production or {text}@latest for the second."
            )
        return _open_path(text)
    return BundleReference.parse(text).open(registry)


def _open_path(path: str) -> StoredBundle:
    location = Directory.from_location(path)
    if not location.exists():
        raise InputError(f"There is no bundle at {path}. Check the path, or give a name such as gate@production.")
    if not is_zip(location.url) and not location.exists(MANIFEST):
        raise InputError(f"{path} is not a bundle: it has no {MANIFEST}. Give a version's directory, a zip or a name.")
    return StoredBundle.open(location.url)
