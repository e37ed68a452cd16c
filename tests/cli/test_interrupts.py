import subprocess
import sys

SCRIPT = """
import time
from mmr_dist.cli.interrupts import repeat_lost_interrupts

class Finalised:
    def __del__(self):
        raise {error}

repeat_lost_interrupts()
try:
    Finalised()
    time.sleep({seconds})
except KeyboardInterrupt:
    print("stopped")
"""


def run_script(**values):
    return subprocess.run([sys.executable, "-c", SCRIPT.format(**values)], capture_output=True, text=True)


def test_ctrl_c_in_a_finaliser_still_stops_the_command():
    process = run_script(error="KeyboardInterrupt", seconds=30)
    assert (process.stdout, process.stderr) == ("stopped\n", "")


def test_other_finaliser_errors_are_printed_and_ignored():
    process = run_script(error="ValueError", seconds=0.2)
    assert not process.stdout and "ValueError" in process.stderr
