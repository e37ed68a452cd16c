"""Small synthetic data sets, settings that train on them in seconds, and helpers to run `mmr` and compare bundles."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from mmr_dist.bundle.format import ARRAYS, decode_arrays
from mmr_dist.data.demo.datasets import write_fronts, write_logos, write_scenes

MMR = str(Path(sys.executable).with_name("mmr"))

DETECTOR = {"negatives": 600, "positives": 200, "filters": 300, "rounds": 32, "mining_passes": 1}
LOGO = {"gammas": "2", "costs": "4", "copies": 2, "members": 3, "folds": 2, "views": 1}
SETTINGS = {
    "detector": DETECTOR,
    "make-model": {},
    "logo": LOGO,
    "vehicle": {f"detector.{name}": value for name, value in DETECTOR.items()},
}


def write_data(kind, directory, seed=0, each=6):
    if kind == "logo":
        return write_logos(directory, 3, each, seed=seed)
    if kind == "make-model":
        return write_fronts(directory, 3, each, seed=seed)
    return write_scenes(directory, [0, 1, 3], each, seed=seed, size=(320, 240))


def build_train_arguments(kind, data, home, *extra_arguments):
    settings = [part for name, value in SETTINGS[kind].items() for part in ("--set", f"{name}={value}")]
    return ["train", kind, data, "--name", "model", "--home", home, "--json", *settings, *extra_arguments]


def run_mmr(*arguments, **options):
    return subprocess.run([MMR, *map(str, arguments)], capture_output=True, text=True, **options)


def run_mmr_json(*arguments, **options):
    process = run_mmr(*arguments, **options)
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


def assert_same_arrays(first, second):
    """Of two bundle directories, on disk or on S3."""
    from mmr_dist.core.storage import Directory

    first, second = (decode_arrays(Directory.from_location(path).read(ARRAYS)) for path in (first, second))
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], err_msg=name, strict=True)


def upload_directory(directory, uri):
    from mmr_dist.core.storage import Directory

    for path in Path(directory).rglob("*"):
        if path.is_file():
            Directory.from_location(uri).write(path.relative_to(directory).as_posix(), path.read_bytes())
    return uri
