"""Numbered, immutable versions under HOME/bundles, and the aliases that point at them.

NAME/3/            a version; it exists once its manifest does
NAME/claims/3      reserves the number 3 permanently
NAME/history/      the log that holds the aliases
"""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from mmr_dist.bundle.containers import MANIFEST
from mmr_dist.bundle.format import SideFiles, StoredBundle, encode_bundle
from mmr_dist.bundle.history import LATEST, PRODUCTION, AliasHistory, AliasState, HistoryEvent
from mmr_dist.bundle.manifest import NAME_PATTERN, Manifest, Provenance
from mmr_dist.core.errors import InputError, MmrError
from mmr_dist.core.kinds import get_settings_class
from mmr_dist.core.model import Model
from mmr_dist.core.settings import flatten_mapping, suggest_choice
from mmr_dist.core.storage import Directory, get_home_directory

ABANDONED_AFTER = timedelta(days=1)  # publishing takes seconds, so by then its process is dead


class AliasMovedError(MmrError):
    """Someone else moved the alias while a promotion was being decided. Decide again."""


def check_name(name: str, noun: str = "name") -> str:
    if not re.fullmatch(NAME_PATTERN, name) or name.lower().endswith((".zip", ".")):
        raise InputError(
            f"The {noun} {name!r} is not allowed. Use up to 64 of A-Z, a-z, 0-9, '-', '_' and '.', starting with a "
            "letter or digit and not ending in '.' or '.zip', such as gate-north."
        )
    return name


class Registry:
    def __init__(self, home: Directory | str | os.PathLike[str] | None = None) -> None:
        self.home = home if isinstance(home, Directory) else get_home_directory(home)
        self._root = self.home / "bundles"

    def list_names(self) -> list[str]:
        return [
            name
            for name in self._root.list_names()
            if re.fullmatch(NAME_PATTERN, name) and self.get_latest_version(name)
        ]

    def list_versions(self, name: str) -> list[int]:
        """Oldest first."""
        pending_deletion = self.read_state(name).removing
        return [
            version
            for version in _list_version_numbers(self._get_directory(name))
            if version not in pending_deletion and self._is_complete(name, version)
        ]

    def get_latest_version(self, name: str) -> int | None:
        newest_first = reversed(_list_version_numbers(self._get_directory(name)))
        return next((version for version in newest_first if self._is_complete(name, version)), None)

    def read_state(self, name: str) -> AliasState:
        """The aliases, their rollback targets, and the versions that were rolled back."""
        return self._get_history(name).read_state()

    def read_history(self, name: str) -> list[HistoryEvent]:
        return self._get_history(name).read_events()

    def get_uri(self, name: str, version: int) -> str:
        return self._get_directory(name).get_uri(str(version))

    def resolve(self, name: str, alias: str | None = None) -> int:
        """The version that an alias names now. None means production, else the newest that the gate did not reject."""
        aliases = self.read_state(name).aliases
        if (aliased_version := aliases.get(alias or PRODUCTION)) is not None:
            return aliased_version
        latest = self.get_latest_version(name)
        if latest is None:
            raise self._create_unknown_name_error(name)
        if alias not in (None, LATEST):
            raise InputError(
                f"{name} has no alias '{alias}'. Use {name}@latest, or set the alias with `mmr bundles promote`."
            )
        return latest if alias else self._find_newest_unrejected(name)

    def open(self, name: str, version: int) -> StoredBundle:
        self._require_version(name, version)
        return StoredBundle.open(self.get_uri(name, version))

    def publish(
        self, name: str, model: Model, provenance: Provenance | None = None, side_files: SideFiles | None = None
    ) -> StoredBundle:
        """Store the next version of `name` atomically."""
        directory = self._get_directory(name)
        version = self._reserve_version(name)
        files = encode_bundle(model, name, version, provenance or Provenance(), side_files)
        # On disk, a rename commits the version. S3 has no rename, so the manifest, written last, is the commit marker.
        target = directory / (_get_staging_name(version) if directory.is_local else str(version))
        try:
            for file_name, content in files.items():
                target.write(file_name, content)
            if directory.is_local:
                os.rename(target.url, self.get_uri(name, version))
        except BaseException:
            with suppress(OSError):
                if not self._is_complete(name, version):
                    target.remove()
            raise
        return self.open(name, version)

    def promote(
        self,
        name: str,
        version: int,
        *,
        alias: str = PRODUCTION,
        why: str = "",
        metrics: Mapping[str, Any] | None = None,
        expected_state: AliasState | None = None,
        baseline: int | None = None,
    ) -> HistoryEvent | None:
        """Point `alias` at `version`; None if it points there already.

        The promotion gate passes `expected_state`, the state that it evaluated. The call then raises AliasMovedError
        if the alias has moved since, and InputError if the version is blocked. Manually promoting an older version
        to production counts as a rollback of the current one. Any move of production replaces the gate's `baseline`.
        """
        if check_name(alias, "alias") == LATEST:
            raise InputError(f"The alias '{LATEST}' always names the newest version. Choose another, such as staging.")
        manifest = self.open(name, version).load().manifest  # an alias never moves to a version that does not open

        def create_event(state: AliasState) -> HistoryEvent | None:
            current = state.aliases.get(alias)
            if current == version:
                return None
            if expected_state is not None and current != expected_state.aliases.get(alias):
                raise AliasMovedError(f"{name}@{alias} was moved to version {current} meanwhile. Run this again.")
            if expected_state is not None and (block_reason := self.get_block_reason(manifest, state)):
                raise InputError(block_reason)
            if version in state.removing:
                raise InputError(f"{name}:{version} has been pruned. See `mmr bundles list` for what is left.")
            self._require_version(name, version)
            earlier = tuple(
                aliased_version for aliased_version in state.holders.get(alias, ()) if aliased_version != version
            )
            new_state = state.model_copy(update={"holders": {**state.holders, alias: (*earlier, version)}})
            if alias == PRODUCTION:
                new_state = new_state.model_copy(update={"baseline": baseline})
            if expected_state is None and alias == PRODUCTION and current is not None and version < current:
                new_state = self._mark_rolled_back(new_state, name, current)
            details = {"alias": alias, "version": version, "previous": current, "why": why, "figures": metrics or {}}
            return HistoryEvent.model_validate({"action": "promote", "state": new_state, **details})

        return self._get_history(name).append(create_event)

    def get_block_reason(self, manifest: Manifest, state: AliasState) -> str | None:
        """Why automatic promotion is blocked: this version, or one with the same training inputs, was rolled back."""
        suffix = "was rolled back, so only `mmr bundles promote` can promote it."
        if manifest.version in state.rolled_back:
            return f"{manifest.reference} {suffix}"
        blocked_version = state.rejected.get(manifest.training_config_hash or "")
        for version in state.rolled_back:
            with suppress(InputError):  # it was pruned, or is corrupt
                if _is_rerun_after_upgrade(manifest, self.open(manifest.name, version).manifest):
                    blocked_version = version
        if blocked_version is None:
            return None
        return f"{manifest.reference} was trained the same as version {blocked_version}, which {suffix}"

    def record_rejection(
        self, name: str, version: int, *, why: str, alias: str = PRODUCTION, metrics: Mapping[str, Any] | None = None
    ) -> HistoryEvent:
        """Record that the promotion gate rejected `version`."""
        details = {"action": "refuse", "alias": alias, "version": version, "why": why, "figures": metrics or {}}
        event = self._get_history(name).append(
            lambda state: HistoryEvent.model_validate({**details, "previous": state.aliases.get(alias), "state": state})
        )
        assert event is not None
        return event

    def rollback(self, name: str, *, alias: str = PRODUCTION, why: str = "") -> HistoryEvent:
        """Move `alias` to its previous version, and mark the current one as rolled back."""
        current = self.resolve(name, alias)

        def create_event(state: AliasState) -> HistoryEvent:
            target = state.get_rollback_target(alias)
            if state.aliases.get(alias, current) != current:  # concurrent rollbacks must move one step only
                raise AliasMovedError(f"{name}@{alias} was moved to version {state.aliases[alias]} meanwhile.")
            if target is None:
                raise InputError(
                    f"{name}@{alias} has no earlier version to go back to. Choose one with `mmr bundles promote`."
                )
            self.open(name, target).load()
            alias_history = {**state.holders, alias: state.holders[alias][:-1]}
            update = {"holders": alias_history, "baseline": None if alias == PRODUCTION else state.baseline}
            new_state = self._mark_rolled_back(state.model_copy(update=update), name, current)
            return HistoryEvent(
                action="rollback", alias=alias, version=target, previous=current, why=why, state=new_state
            )

        event = self._get_history(name).append(create_event)
        assert event is not None
        return event

    def list_removable_versions(self, name: str, keep: int = 1) -> list[int]:
        """All versions but the newest `keep` (at least one), the aliased ones and the rollback targets."""
        protected = self.read_state(name).protected_versions
        return [version for version in self.list_versions(name)[: -max(keep, 1)] if version not in protected]

    def remove(self, name: str, versions: Iterable[int], *, why: str = "") -> list[int]:
        """Delete the removable `versions` and the leftovers of killed runs. Return the deleted versions.

        The deletion is recorded in the history first, so a concurrent promotion either protects its version or fails.
        """
        requested = set(versions) & set(self.list_removable_versions(name))
        directory = self._get_directory(name)

        def create_event(state: AliasState) -> HistoryEvent | None:
            present = set(_list_version_numbers(directory))
            to_delete = (requested & present) - state.protected_versions - set(state.removing)
            if not to_delete:
                return None
            alias_history = {
                alias: tuple(v for v in aliased_version if v not in to_delete)
                for alias, aliased_version in state.holders.items()
            }
            pending_deletion = tuple(sorted(to_delete | (present & set(state.removing))))
            new_state = state.model_copy(update={"holders": alias_history, "removing": pending_deletion})
            return HistoryEvent(action="remove", removed=tuple(sorted(to_delete)), why=why, state=new_state)

        event = self._get_history(name).append(create_event)
        for version in self.read_state(name).removing:
            directory.remove(f"{version}/{MANIFEST}")
            directory.remove(str(version))
        self._remove_abandoned(name)
        return list(event.removed) if event else []

    def _find_newest_unrejected(self, name: str) -> int:
        rejections = {event.version: event.why for event in self.read_history(name) if event.action == "refuse"}
        versions = self.list_versions(name)
        if accepted := [version for version in versions if version not in rejections]:
            return accepted[-1]
        raise InputError(
            f"The promotion gate rejected every version of {name}. To use one anyway, name it ({name}:{versions[-1]}) "
            f"or run `mmr bundles promote`. The last reason: {rejections[versions[-1]]}"
        )

    def _mark_rolled_back(self, state: AliasState, name: str, version: int) -> AliasState:
        rejected = dict(state.rejected)
        with suppress(InputError):  # a corrupt manifest may be the reason for the rollback
            if key := self.open(name, version).manifest.training_config_hash:
                rejected[key] = version
        rolled_back = tuple(sorted({*state.rolled_back, version}))
        return state.model_copy(update={"rolled_back": rolled_back, "rejected": rejected})

    def _remove_abandoned(self, name: str) -> None:
        directory = self._get_directory(name)
        present = set(_list_version_numbers(directory))
        for version in _list_version_numbers(directory / "claims"):
            if directory.is_local and directory.exists(_get_staging_name(version)):
                leftover = _get_staging_name(version)
            elif not directory.is_local and version in present and not self._is_complete(name, version):
                leftover = str(version)
            else:
                continue
            claimed = datetime.fromisoformat(directory.read(f"claims/{version}").decode())
            if datetime.now(UTC) - claimed > ABANDONED_AFTER:
                directory.remove(leftover)

    def _reserve_version(self, name: str) -> int:
        directory = self._get_directory(name)
        version = max([*_list_version_numbers(directory / "claims"), *_list_version_numbers(directory)], default=0) + 1
        while not directory.create(f"claims/{version}", datetime.now(UTC).isoformat().encode()):
            version += 1
        return version

    def _get_directory(self, name: str) -> Directory:
        return self._root / check_name(name)

    def _get_history(self, name: str) -> AliasHistory:
        return AliasHistory(self._get_directory(name) / "history")

    def _is_complete(self, name: str, version: int) -> bool:
        return self._get_directory(name).exists(f"{version}/{MANIFEST}")

    def _require_version(self, name: str, version: int) -> None:
        if not self._is_complete(name, version):
            versions = self.list_versions(name)
            if not versions:
                raise self._create_unknown_name_error(name)
            raise InputError(f"{name} has no version {version}. Its newest are {', '.join(map(str, versions[-10:]))}.")

    def _create_unknown_name_error(self, name: str) -> InputError:
        names = self.list_names()
        hint = suggest_choice(name, names) if names else "Train one, or set --home or MMR_HOME to where yours are."
        return InputError(f"There is no bundle '{name}' in {self.home}. {hint}")


def _is_rerun_after_upgrade(candidate: Manifest, earlier: Manifest) -> bool:
    """Whether another release trained `earlier` on the same data, and `candidate` overrides no setting differently.

    A release may add settings and change defaults, so the same job does not give the same `training_config_hash`.
    """
    if candidate.libraries.get("mmr-dist") == earlier.libraries.get("mmr-dist") or not candidate.data_fingerprint:
        return False
    if any(getattr(candidate, key) != getattr(earlier, key) for key in ("kind", "recipe", "seed", "data_fingerprint")):
        return False
    defaults = flatten_mapping(get_settings_class(candidate.kind).resolve(candidate.recipe).model_dump(mode="json"))
    earlier_settings = defaults | flatten_mapping(earlier.settings)
    settings = flatten_mapping(candidate.settings)
    return all(value in (defaults.get(key), earlier_settings.get(key)) for key, value in settings.items())


def _list_version_numbers(directory: Directory) -> list[int]:
    return sorted(int(name) for name in directory.list_names() if name.isdecimal())


def _get_staging_name(version: int) -> str:
    return f".{version}.partial"
