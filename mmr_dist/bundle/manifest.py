"""manifest.json: what a bundle is, where it came from, and the checksums of its other files."""

import hashlib
import json
from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from mmr_dist.core.errors import InputError

FORMAT_VERSION = 2
# Names become paths, headers and metric labels, so they are kept to what is safe in all three.
NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"

Name = Annotated[str, StringConstraints(pattern=f"^{NAME_PATTERN}$")]


class Provenance(BaseModel):
    """How a model was trained and how well it did. Nothing here affects a prediction."""

    model_config = ConfigDict(frozen=True)

    recipe: str = "default"
    settings: dict[str, Any] = {}
    seed: int = 0
    data_fingerprint: str = ""
    run_key: str = ""  # a digest of the data, settings, seed and code: equal keys mean that nothing changed
    metrics: dict[str, Any] = {}
    facts: dict[str, Any] = {}


class Checksum(BaseModel):
    model_config = ConfigDict(frozen=True)

    size: int = Field(ge=0)
    sha256: str

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(size=len(content), sha256=hashlib.sha256(content).hexdigest())


class Manifest(Provenance):
    """Unknown fields are ignored, so a later release may add some without a new format version."""

    format_version: int = Field(ge=1)
    kind: str
    name: Name
    version: int = Field(ge=1)
    created: datetime
    labels: tuple[str, ...]
    parameters: dict[str, Any]
    libraries: dict[str, str]
    files: dict[Name, Checksum] = {}

    @property
    def reference(self) -> str:
        return f"{self.name}:{self.version}"

    @property
    def training_config_hash(self) -> str | None:
        """Equal for equal training inputs, in any release. Registries store it, so it must never change."""
        training = json.dumps([self.kind, self.settings, self.seed, self.data_fingerprint], sort_keys=True)
        return hashlib.sha256(training.encode()).hexdigest()[:32] if self.data_fingerprint else None

    def to_bytes(self) -> bytes:
        fields = self.model_dump(mode="json", fallback=lambda value: value.tolist())  # NumPy values
        leading_fields = dict.fromkeys(["format_version", "kind", "name", "version", "created", "labels"])
        return json.dumps(leading_fields | fields, indent=1).encode() + b"\n"

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        # The version comes first, as a newer format may differ in every other field.
        format_version = _FormatHeader.model_validate_json(content).format_version
        if format_version > FORMAT_VERSION:
            raise InputError(
                f"it has format version {format_version}, but this release reads up to {FORMAT_VERSION}. "
                "Upgrade mmr-dist"
            )
        return cls.model_validate_json(content)


class _FormatHeader(BaseModel):
    format_version: int


def format_validation_error(error: ValidationError) -> str:
    """Format the first error as a clause, omitting the input value, which may be very large."""
    first_error = error.errors()[0]
    field_path = ".".join(map(str, first_error["loc"]))
    rule = first_error["msg"].removeprefix("Value error, ").rstrip(".")
    return f"its manifest is not valid ({field_path}: {rule})" if field_path else f"its manifest is not valid ({rule})"
