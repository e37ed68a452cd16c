"""The CPU time of every command and Python call, on data sets of several sizes and on 12-megapixel photos.

    python -m benchmarks.commands BUNDLE DATA [--counts 1 300 3000] [--large 30]

DATA is a directory whose boxes.csv has a label and a make for each photo.
"""

import argparse
import csv
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cv2

import mmr_dist
from benchmarks.measure import run_mmr

LARGE_PIXEL_COUNT = 12e6


def write_dataset(source: Path, directory: Path, count: int, is_large: bool) -> Path:
    """Write `count` images with boxes.csv and claims.csv, repeating `source` with a small shift if needed."""
    with (source / "boxes.csv").open() as file:
        rows = list(csv.DictReader(file))
    (directory / "photos").mkdir(parents=True)
    boxes, claims = ["image,x,y,width,height,label,make"], ["image,expect"]
    for index in range(count):
        shift, row = index // len(rows), rows[index % len(rows)]
        image = cv2.imread(str(source / row["image"]))[shift:]
        scale = (LARGE_PIXEL_COUNT / image[..., 0].size) ** 0.5 if is_large else 1
        cv2.imwrite(str(directory / f"photos/{index}.jpg"), cv2.resize(image, None, fx=scale, fy=scale))
        box = [float(row["x"]), float(row["y"]) - shift, float(row["width"]), float(row["height"])]
        boxes.append(
            ",".join([f"{index}.jpg", *(str(scale * coordinate) for coordinate in box), row["label"], row["make"]])
        )
        claims.append(f"photos/{index}.jpg,{row['label']}")
    (directory / "photos/boxes.csv").write_text("\n".join(boxes))
    (directory / "claims.csv").write_text("\n".join(claims))
    return directory


def time_command(*arguments: object) -> str:
    usage = run_mmr(*arguments)
    return f"{usage.cpu_seconds:.1f} s, {usage.peak_bytes / 1e9:.1f} GB"


def time_call(function: Callable[[], object]) -> str:
    started = time.process_time()
    function()
    return f"{time.process_time() - started:.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle")
    parser.add_argument("data", type=Path)
    parser.add_argument("--counts", type=int, nargs="+", default=[1, 300, 3000], help="the sizes of the data sets")
    parser.add_argument("--large", type=int, default=30, help="the number of 12-megapixel photos")
    options = parser.parse_args()
    bundle, model = options.bundle, mmr_dist.load(options.bundle)
    model.warm_up()

    def time_calls(directory: Path) -> dict[str, str]:
        photos, report = directory / "photos", directory / "report.html"
        paths = sorted(photos.glob("*.jpg"))
        commands = {
            "check": ["check", photos],
            "predict": ["predict", bundle, photos, "--json"],
            "predict --draw": ["predict", bundle, photos, "--json", "--draw", directory / "drawn"],
            "verify --batch --report": ["verify", bundle, "--batch", directory / "claims.csv", "--report", report],
            "review --report": ["review", bundle, photos, "--report", report],
            "evaluate --report": ["evaluate", bundle, photos, "--report", report],
        }
        if model.kind != "vehicle":
            del commands["verify --batch --report"]
        return {title: time_command(*arguments) for title, arguments in commands.items()} | {
            "model.predict": time_call(lambda: list(map(model.predict, paths))),
            "model.predict_batch": time_call(lambda: model.predict_batch(paths)),
            "model.evaluate": time_call(lambda: model.evaluate(photos)),
        }

    with tempfile.TemporaryDirectory() as root:
        sizes = {f"{count:,}": (count, False) for count in options.counts}
        sizes[f"{options.large} of 12 MP"] = options.large, True
        columns = [time_calls(write_dataset(options.data, Path(root, title), *size)) for title, size in sizes.items()]
        print(f"| | {' | '.join(sizes)} |")
        for title in columns[0]:
            print(f"| `{title}` | {' | '.join(column[title] for column in columns)} |")
        print("mmr_dist.load:", time_call(lambda: mmr_dist.load(bundle)))
        print("bundles show:", time_command("bundles", "show", bundle))
        for name in ("zip", "mlflow", "onnx"):
            print(f"export {name}:", time_command("export", bundle, "--format", name, "--out", Path(root, f"a.{name}")))


if __name__ == "__main__":
    main()
