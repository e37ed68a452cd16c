"""Ctrl-C always stops a command. Python alone drops one that lands in a finaliser or a library's callback."""

import os
import signal
import sys
import threading

_DELAY_SECONDS = 0.05  # for the callback to end


def repeat_lost_interrupts() -> None:
    sys.unraisablehook = _handle_unraisable


def _handle_unraisable(unraisable: sys.UnraisableHookArgs) -> None:
    if unraisable.exc_type is KeyboardInterrupt:
        timer = threading.Timer(_DELAY_SECONDS, os.kill, (os.getpid(), signal.SIGINT))
        timer.daemon = True
        timer.start()
    else:
        sys.__unraisablehook__(unraisable)
