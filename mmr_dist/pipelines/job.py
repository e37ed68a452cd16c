"""The configuration of a training job, from a job file, command-line flags or flow parameters."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self, TypeGuard

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError, field_validator

from mmr_dist.bundle.registry import check_name
from mmr_dist.core.errors import InputError
from mmr_dist.core.kinds import get_kind, get_settings_class
from mmr_dist.core.settings import Settings, flatten_mapping, format_validation_error, suggest_choice
from mmr_dist.core.storage import get_home_directory, is_s3
from mmr_dist.data import files
from mmr_dist.data.names.label_map import LabelMapRow, read_label_map
from mmr_dist.evaluation.promotion_rule import PromotionRule

_PATH_KEYS = ("data", "test", "backgrounds", "home")
_PATH_SETTINGS = ("registrations", "label_map")


class _JobTable(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class RetentionConfig(_JobTable):
    keep: int = Field(5, ge=1, description="The number of newest versions to keep, besides those that aliases need.")


_TABLES: dict[str, type[BaseModel]] = {"promote": PromotionRule, "prune": RetentionConfig}


class Job(_JobTable):
    kind: Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)]
    name: str
    data: str
    test: str | None = None
    backgrounds: str | None = None
    label: str | None = None
    columns: dict[str, str] = {}
    recipe: str = "default"
    settings: dict[str, Any] = {}
    seed: int = Field(0, ge=0, lt=2**63)
    home: str | None = None
    workers: int | None = Field(None, ge=1, le=512)
    scheduler: str | None = None
    wait: float = Field(300.0, gt=0)  # timeout in seconds while the cluster has no worker
    dashboard: bool = False
    promote: PromotionRule | None = None
    prune: RetentionConfig | None = None
    notify: list[str] = []  # Prefect notification blocks, as TYPE/NAME

    @field_validator("notify", mode="before")
    @classmethod
    def _wrap_single_block(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @classmethod
    def build(cls, flags: Mapping[str, Any], file: str | os.PathLike[str] | None = None) -> Self:
        """Return a validated job with absolute paths. Values in `flags` that are not None override `file`."""
        values = _read_job_file(Path(file)) if file else {}
        overrides = _resolve_paths({key: value for key, value in flags.items() if value is not None}, None)
        if overrides.keys() & {"workers", "scheduler"}:
            values = {key: value for key, value in values.items() if key not in ("workers", "scheduler")}
        for table in ("settings", "columns"):
            if isinstance(values.get(table), dict):
                overrides[table] = flatten_mapping(values[table]) | flatten_mapping(overrides.get(table, {}))
        values |= overrides
        values.setdefault("home", get_home_directory().url)
        try:
            job = cls.model_validate(values)
        except ValidationError as error:
            raise InputError(
                f"{file}: {_format_validation_error(error)}" if file else _format_validation_error(error)
            ) from None
        job._validate_options()
        return job

    def resolve_settings(self) -> Settings:
        label = {} if self.label is None else {"label": self.label}
        overrides = {name: value for name, value in self.settings.items() if name != "label_map"}
        settings = get_settings_class(self.kind).resolve(self.recipe, overrides | label)
        return settings.model_copy(update=label)  # `resolve` parses "none" as unset, but here it is a label

    def read_label_map(self) -> tuple[LabelMapRow, ...]:
        """Read the `label_map` setting's file. It changes the data, so it is not among the kind's settings."""
        path = self.settings.get("label_map")
        return () if path in (None, "none") else read_label_map(str(path))

    def _validate_options(self) -> None:
        check_name(self.name)
        if self.workers and self.scheduler:
            raise InputError("Workers are started only when there is no scheduler. Give --workers or --scheduler.")
        if not all(re.fullmatch(r"[a-z0-9-]+/[a-z0-9-]+", name) for name in self.notify):
            # The value is not repeated, as it may be a webhook's secret URL.
            raise InputError('notify takes Prefect block names, not URLs. Write notify = ["slack-webhook/alerts"].')
        if self.dashboard and self.scheduler:
            raise InputError("--dashboard applies to a local cluster. The scheduler that you gave serves its own.")
        if self.label is not None and not get_kind(self.kind).is_detection:
            raise InputError(f"--label picks the boxes that a detector learns. Leave it out for a {self.kind} model.")
        self.resolve_settings()


def _read_job_file(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the job file {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise InputError(f"The job file {path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"The job file {path} is not valid TOML: {error}. Put text in quotes, and write paths with forward slashes."
        ) from None
    for key in _PATH_KEYS:
        if isinstance(text := values.get(key), str):
            if re.search("[\b\t\n\f\r]", text):  # TOML read the \t of "photos\train" as a tab
                raise InputError(f"{path}: '{key}' reads as {text!r}. Write paths with forward slashes.")
            values[key] = text.replace("\\", "/")
    return _resolve_paths(values, str(path.absolute().parent))


def _resolve_paths(values: dict[str, Any], base: str | None) -> dict[str, Any]:
    def resolve_path(path: str | os.PathLike[str]) -> str:
        return files.resolve_uri(path if is_s3(path) else os.path.expanduser(path), base)

    def is_path(value: Any) -> TypeGuard[str | os.PathLike[str]]:
        return isinstance(value, str | os.PathLike)

    settings = values.get("settings")
    if isinstance(settings, dict):
        tables = {
            key: resolve_path(path) for key in _PATH_SETTINGS if is_path(path := settings.get(key)) and path != "none"
        }
        values = values | {"settings": settings | tables}
    return values | {key: resolve_path(values[key]) for key in _PATH_KEYS if is_path(values.get(key))}


def _format_validation_error(error: ValidationError) -> str:
    for detail in error.errors():
        if detail["type"] == "extra_forbidden":
            *table, key = map(str, detail["loc"])
            table_class = _TABLES[table[0]] if table else Job
            return f"There is no key '{'.'.join([*table, key])}'. {suggest_choice(key, list(table_class.model_fields))}"
    return format_validation_error(error, "value")
