"""Clean Python environments, and servers that run as real commands."""

import os
import signal
import subprocess
import sys
import venv
from contextlib import contextmanager, suppress

import httpx

from tests.serve.helpers import wait_until


def create_virtual_environment(directory, *installs):
    """A new environment's bin directory, after one `pip install` for each list of arguments."""
    venv.create(directory, symlinks=True)
    for arguments in installs:
        pip = [sys.executable, "-m", "pip", "--python", directory / "bin/python"]
        subprocess.run([*pip, "install", "--quiet", "--no-compile", *arguments], check=True)
    return directory / "bin"


@contextmanager
def run_server_command(command, port, probe, **options):
    """Gives a client once `probe` answers 200."""
    process = subprocess.Popen([*map(str, command), "--port", str(port)], start_new_session=True, **options)

    def is_responding():
        assert process.poll() is None, "the server has stopped"
        with suppress(httpx.TransportError):
            return client.get(probe).is_success

    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False) as client:
            wait_until(is_responding, 300)
            yield client
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
        process.wait(60)
