import shutil
import subprocess
import sys
from pathlib import Path

import mmr_dist

KERNEL_SOURCE = """
from mmr_dist.core.accelerate import kernel
from mmr_dist.relay import FACTOR

@kernel
def scale_value(value):
    return value * FACTOR
"""
PROGRAM = "from mmr_dist.scaling import scale_value as f; print(f(10), sum(f.stats.cache_hits.values()))"


def test_kernel_cache_is_invalidated_only_by_imported_source(tmp_path):
    package = tmp_path / "mmr_dist"
    shutil.copytree(Path(mmr_dist.__file__).with_name("core"), package / "core")
    (package / "__init__.py").touch()
    (package / "scaling.py").write_text(KERNEL_SOURCE)
    (package / "relay.py").write_text("from mmr_dist.constants import (\n    FACTOR,\n)\n")

    def run_kernel():
        """Return the kernel's result and its cache hit count, from a new process."""
        output = subprocess.check_output([sys.executable, "-B", "-c", PROGRAM], cwd=tmp_path)
        return tuple(map(int, output.split()))

    (package / "constants.py").write_text("FACTOR = 2\n")
    assert run_kernel() == (20, 0)
    (package / "unrelated.py").write_text("VALUE = 1\n")
    assert run_kernel() == (20, 1)
    (package / "constants.py").write_text("FACTOR = 3\n")
    assert run_kernel() == (30, 0)
