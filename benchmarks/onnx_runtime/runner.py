"""Runs an ONNX file in onnxruntime-node."""

import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np


def install_runtime(directory: Path) -> Path:
    """Install ONNX Runtime in `directory`, and return the script that uses it."""
    for name in ("package.json", "run.js"):
        shutil.copy(Path(__file__).with_name(name), directory)
    # The package holds the CPU runtime. Its install script would only download the CUDA one.
    subprocess.run(["npm", "install", "--silent", "--ignore-scripts", "--no-audit"], cwd=directory, check=True)
    return directory / "run.js"


def run_graph(
    script: Path, model_path: Path, images: Sequence[np.ndarray], boxes: Sequence[Sequence[float]] = ()
) -> list[dict[str, Any]]:
    """Return the outputs by name, and `cpu_seconds`, for each of the uint8 RGB `images`."""
    with tempfile.TemporaryDirectory() as directory:
        inputs = []
        for index, rgb in enumerate(images):
            rgb.tofile(path := f"{directory}/{index}.rgb")
            box = list(map(float, boxes[index])) if boxes else None
            inputs.append({"path": path, "height": rgb.shape[0], "width": rgb.shape[1], "box": box})
        Path(directory, "inputs.json").write_text(json.dumps(inputs))
        command = ["node", script, model_path, f"{directory}/inputs.json"]
        output = subprocess.check_output(command, env=os.environ | {"ORT_DISABLE_TELEMETRY": "1"})
    return [json.loads(line) for line in output.splitlines()]
