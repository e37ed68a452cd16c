"""Alias polling. A new version is loaded and warmed up in the background before it replaces the current one."""

import logging
import math
import threading
import time

from mmr_dist.bundle.manifest import Manifest
from mmr_dist.bundle.references import Home, resolve_bundle
from mmr_dist.serve.shared_bundle import SharedBundle

RETRY_SECONDS = 10.0  # delay before a version that failed to load is read again

log = logging.getLogger("mmr_dist.serve")


class ModelReloader:
    """A request reads `bundle` once and keeps it, so a reload never affects a request in flight."""

    def __init__(self, reference: str, home: Home = None) -> None:
        self.reference, self._home = reference, home
        self.bundle = SharedBundle.from_bundle(resolve_bundle(reference, home).load())
        self.ready = False
        self.error_message: str | None = None  # why the requested version could not be loaded
        self._attempted_manifest: Manifest | None = None
        self._attempted_at = -math.inf

    def poll_alias(self, stop_event: threading.Event, interval: float) -> None:
        while not stop_event.wait(interval):
            self.refresh()

    def refresh(self) -> None:
        try:
            stored = resolve_bundle(self.reference, self._home)
            is_current = stored.manifest == self.bundle.manifest
            if not (is_current and self.ready):
                if (
                    self.error_message
                    and stored.manifest == self._attempted_manifest
                    and time.monotonic() < self._attempted_at + RETRY_SECONDS
                ):
                    return
                self._attempted_manifest, self._attempted_at = stored.manifest, time.monotonic()
                self._activate_bundle(self.bundle if is_current else SharedBundle.from_bundle(stored.load()))
            self.error_message = None
        except Exception as error:  # on any load or storage error, keep the current version
            error_message = str(error) or repr(error)
            if error_message != self.error_message:
                log.warning("Reload failed; still serving %s. %s", self.bundle.reference, error_message)
            self.error_message = error_message

    def _activate_bundle(self, bundle: SharedBundle) -> None:
        bundle.warm_up()
        self.bundle, self.ready = bundle, True
        log.info("Ready with %s (%s).", bundle.reference, bundle.kind)
