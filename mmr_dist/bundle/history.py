"""A name's history: an append-only log of promotions, rejections, rollbacks and removals.

Each entry holds the whole state after it, so the last entry is all that a reader needs. Entry N + 1 is made from
entry N and created only if absent. That one compare-and-swap orders every change, on a disk and on S3 alike.
"""

import getpass
import socket
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from mmr_dist.core.errors import MmrError
from mmr_dist.core.storage import Directory

PRODUCTION = "production"
LATEST = "latest"


class AliasState(BaseModel):
    model_config = ConfigDict(frozen=True)

    holders: dict[str, tuple[int, ...]] = {}  # for each alias, its rollback stack; the current version is last
    rolled_back: tuple[int, ...] = ()
    rejected: dict[str, int] = {}  # the same versions by training_config_hash, which survives pruning
    removing: tuple[int, ...] = ()  # pending deletion; their files may still exist
    baseline: int | None = None  # an earlier production version that the gate also compares with

    @property
    def aliases(self) -> dict[str, int]:
        return {alias: versions[-1] for alias, versions in self.holders.items()}

    def get_rollback_target(self, alias: str = PRODUCTION) -> int | None:
        versions = self.holders.get(alias, ())
        return versions[-2] if len(versions) > 1 else None

    @property
    def protected_versions(self) -> set[int]:
        """Each alias's version and its rollback target, and the gate's baseline."""
        aliased = {version for versions in self.holders.values() for version in versions[-2:]}
        return aliased | {self.baseline} if self.baseline else aliased


def get_current_user() -> str:
    try:
        user = getpass.getuser()
    except KeyError, OSError:  # a container's user may have no name
        user = "unknown"
    return f"{user}@{socket.gethostname()}"


class HistoryEvent(BaseModel):
    model_config = ConfigDict(frozen=True)

    action: Literal["promote", "refuse", "rollback", "remove"]
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    who: str = Field(default_factory=get_current_user)
    why: str = ""
    alias: str | None = None
    version: int | None = None  # the version that was promoted or rejected
    previous: int | None = None  # the alias's version before this event
    removed: tuple[int, ...] = ()
    figures: dict[str, Any] = {}
    state: AliasState


class AliasHistory:
    def __init__(self, directory: Directory) -> None:
        self._directory = directory

    def read_events(self) -> list[HistoryEvent]:
        return [self._read_event(number) for number in self._list_event_numbers()]

    def read_state(self) -> AliasState:
        return self._read_head()[1]

    def append(self, create_event: Callable[[AliasState], HistoryEvent | None]) -> HistoryEvent | None:
        """Append the event that `create_event` derives from the current state, retrying on a write conflict."""
        while True:
            number, state = self._read_head()
            event = create_event(state)
            if event is None:
                return None
            content = event.model_dump_json(fallback=lambda value: value.tolist()).encode()
            name = _format_file_name(number + 1)
            # The S3 client retries a PUT whose response was lost, which then conflicts with its own first attempt.
            if self._directory.create(name, content) or self._directory.read(name) == content:
                return event

    def _read_head(self) -> tuple[int, AliasState]:
        numbers = self._list_event_numbers()
        return (numbers[-1], self._read_event(numbers[-1]).state) if numbers else (0, AliasState())

    def _list_event_numbers(self) -> list[int]:
        stems = (name.removesuffix(".json") for name in self._directory.list_names() if name.endswith(".json"))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def _read_event(self, number: int) -> HistoryEvent:
        try:
            return HistoryEvent.model_validate_json(self._directory.read(_format_file_name(number)))
        except ValidationError:
            raise MmrError(
                f"{self._directory.get_uri(_format_file_name(number))} is corrupt, or was written by a newer release. "
                "Restore it from a backup, or upgrade mmr-dist."
            ) from None


def _format_file_name(number: int) -> str:
    return f"{number:08}.json"
