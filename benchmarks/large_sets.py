"""Time and memory of whole commands on growing sets of generated images, each in an empty home.

    python -m benchmarks.large_sets DIRECTORY check 100000 1000000    32 x 32 logos of 40 makes
    python -m benchmarks.large_sets DIRECTORY logo 100000 1000000     the same images
    python -m benchmarks.large_sets DIRECTORY make-model 250 1000     so many classes of 8 fronts

DIRECTORY keeps the images for later runs.
"""

import argparse
import json
import tempfile
from pathlib import Path

import cv2
import numpy as np

from benchmarks.measure import run_mmr
from mmr_dist.core.hashing import create_rng
from mmr_dist.data.demo.classes import Make
from mmr_dist.data.demo.datasets import write_fronts
from mmr_dist.data.demo.logos import draw_logo
from mmr_dist.data.images import convert_to_grey

MAKE_COUNT, ORIGINALS_PER_MAKE, LOGO_SIZE = 40, 50, 32
FRONTS_PER_CLASS = 8


def write_small_logos(directory: Path, count: int) -> None:
    """Drawing is slow, so each image is one of a few drawn logos, warped and blended with a random texture."""
    for make in map(Make, range(MAKE_COUNT)):
        rng = create_rng(0, "small logos", make)
        originals = [convert_to_grey(draw_logo(make, rng, LOGO_SIZE)) for _ in range(ORIGINALS_PER_MAKE)]
        (directory / make.name).mkdir(parents=True)
        for index in range(count // MAKE_COUNT):
            original = originals[index % ORIGINALS_PER_MAKE]
            matrix = np.eye(2, 3) + rng.normal(0, (0.03, 0.03, 0.7), (2, 3))
            warped = cv2.warpAffine(original, matrix, original.shape, borderMode=cv2.BORDER_REPLICATE)
            texture = cv2.resize(rng.integers(256, size=(8, 8), dtype=np.uint8), original.shape)
            cv2.imwrite(f"{directory}/{make.name}/{index}.png", cv2.addWeighted(warped, 0.7, texture, 0.3, 0))


def provide_images(root: Path, command: str, size: int) -> Path:
    directory = root / f"{'fronts' if command == 'make-model' else 'logos'}-{size}"
    if not directory.exists():
        partial = Path(tempfile.mkdtemp(dir=root))
        if command == "make-model":
            write_fronts(partial, size, FRONTS_PER_CLASS)
        else:
            write_small_logos(partial, size)
        partial.rename(directory)
    return directory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("command", choices=["check", "logo", "make-model"])
    parser.add_argument("sizes", type=int, nargs="+")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    options.directory.mkdir(parents=True, exist_ok=True)
    for size in options.sizes:
        data = provide_images(options.directory, options.command, size)
        with tempfile.TemporaryDirectory() as home:
            if options.command == "check":
                usage = run_mmr("check", data, "--json")
                outcome = f"{json.loads(usage.stdout)['training']['groups']:,} groups"
            else:
                arguments = ["--name", "large", "--workers", options.workers, "--home", home, "--json"]
                arguments += ["--set", "features=keypoints"] * (options.command == "make-model")
                usage = run_mmr("train", options.command, data, *arguments)
                outcome = f"held-out top-1 {json.loads(usage.stdout)['metrics']['held_out']['accuracy']:.1%}"
        print(f"{size:,}: {usage}, of which the driver {usage.driver_peak_bytes / 1e9:.2f} GB; {outcome}", flush=True)


if __name__ == "__main__":
    main()
