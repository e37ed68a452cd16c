"""Training from and verifying a plate reader's log, simulated from labelled boxes, and the value of `mmr review`.

python -m benchmarks.logs DATA verify|review|fuse --home DIRECTORY

DATA holds `scenes` and `logos-gate`. `--home` keeps the stores, so that a second run reuses their features.
"""

import argparse
import csv
import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np

type Row = dict[str, str]

_MAKE_SPELLINGS = {"vw": ["VW", "VOLKSWAGEN"], "citroen": ["CITROEN", "Citroën"]}
_SUFFIXES = ["", "", " 1.4", " 1.6 16V", " GLX", " 1.9 TDI SE", " 5DR", " LS 3 DOOR", " SPORT AUTO"]
_LEFT_OUT_COUNT = 5


def run_mmr(home: Path, *arguments: object) -> list[dict]:
    command = [sys.executable, "-m", "mmr_dist", *map(str, arguments), "--home", str(home), "--json"]
    return [
        json.loads(line) for line in subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    ]


def read_boxes(directory: Path) -> list[Row]:
    with (directory / "boxes.csv").open() as file:
        return [row | {"image": str((directory / row["image"]).absolute())} for row in csv.DictReader(file)]


def write_rows(path: Path, rows: list[Row]) -> Path:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def format_register_row(row: Row, rng: np.random.Generator, keep_generation: bool) -> Row:
    model = row["label"].removeprefix(row["make"]).strip("_")
    model = model if keep_generation else re.sub(r"_new$|_coupe$|(?<=golf)3", "", model)
    model = re.sub(r"^(\d)(?!\d)", r"\1 series", model) if row["make"] == "bmw" else model
    return {
        "make": rng.choice(_MAKE_SPELLINGS.get(row["make"], [row["make"].upper()])),
        "model": model.replace("_", " ").upper() + rng.choice(_SUFFIXES),
    }


def measure_verification(data: Path, home: Path, workers: int) -> None:
    """Train on register-style names of which 10% are another car's, then verify honest claims and clones."""
    rng = np.random.default_rng(0)
    train, test = read_boxes(data / "scenes/train"), read_boxes(data / "scenes/test")
    for title, wrong_fraction, is_register_style in (
        ("10% wrong", 0.1, True),
        ("register", 0, True),
        ("clean", 0, False),
    ):
        sources = list(train)
        for index in rng.permutation(len(train))[: round(wrong_fraction * len(train))]:
            sources[index] = rng.choice([row for row in train if row["label"] != train[index]["label"]])
        rows = [
            {name: row[name] for name in ("image", "x", "y", "width", "height")}
            | format_register_row(source, rng, True)
            for row, source in zip(train, sources, strict=True)
        ]
        log = write_rows(home / "train.csv", rows if is_register_style else train)
        (result,) = run_mmr(home, "train", "vehicle", log, "--name", "log", "--workers", workers)
        (metrics,) = run_mmr(home, "evaluate", result["bundle"], data / "scenes/test")
        print(f"{title}: right {metrics['strict_accuracy']:.1%}, wrong {metrics['error_rate']:.1%}")
        clones = [rng.choice([other for other in test if other["make"] != row["make"]]) for row in test]
        for name, claimed in (("honest", test), ("other-make clones", clones)):
            claims = [
                {"image": row["image"], **format_register_row(claim, rng, False)}
                for row, claim in zip(test, claimed, strict=True)
            ]
            lines = run_mmr(home, "verify", result["bundle"], "--batch", write_rows(home / "claims.csv", claims))
            print(f"  {name}: {dict(Counter(line['verdict'] for line in lines))}", flush=True)


def measure_review(data: Path, home: Path, workers: int) -> None:
    """Train without five models, review the test photos, and compare chosen with random labels on the rest.

    The pool is the test split, so each model's accuracy is measured on training photos that it has not seen.
    """
    rng = np.random.default_rng(0)
    train, pool = read_boxes(data / "scenes/train"), read_boxes(data / "scenes/test")
    models = sorted({row["label"] for row in train})
    left_out = set(
        rng.choice(
            sorted(label for label, count in Counter(row["label"] for row in pool).items() if count >= 8),
            _LEFT_OUT_COUNT,
            replace=False,
        )
    )
    by_model = [[row for row in train if row["label"] == model] for model in models]
    initial = [row for rows in by_model for row in rows[:4] if row["label"] not in left_out]
    held_out = write_rows(home / "held-out.csv", [row for rows in by_model for row in rows[4:]])
    row_by_image = {row["image"]: row for row in pool}

    def train_and_evaluate(title: str, kind: str, rows: list[Row]) -> str:
        rows = [row | {"split": "train"} for row in rows]  # or the images under test/ would be kept out
        (result,) = run_mmr(
            home, "train", kind, write_rows(home / "train.csv", rows), "--name", f"review-{kind}", "--workers", workers
        )
        (metrics,) = run_mmr(home, "evaluate", result["bundle"], held_out)
        print(f"{title}: right {metrics['strict_accuracy']:.1%}, wrong {metrics['error_rate']:.1%}", flush=True)
        return result["bundle"]

    bundle = train_and_evaluate("initial vehicle model", "vehicle", initial)
    (review,) = run_mmr(home, "review", bundle, (data / "scenes/test/images").absolute(), "--count", 100)
    for cluster in review["clusters"][:_LEFT_OUT_COUNT]:
        ((label, count),) = Counter(row_by_image[image]["label"] for image in cluster["images"]).most_common(1)
        print(f"  {count} of {len(cluster['images'])} are {label}, left out: {label in left_out}")
    train_and_evaluate(
        "100 chosen", "make-model", initial + [row_by_image[item["image"]] for item in review["selected"]]
    )
    for count in (100, 200):
        train_and_evaluate(
            f"{count} random", "make-model", initial + [pool[index] for index in rng.permutation(len(pool))[:count]]
        )


def measure_fusion(data: Path, home: Path, workers: int) -> None:
    (result,) = run_mmr(home, "train", "logo", data / "logos-gate/train", "--name", "fuse", "--workers", workers)
    images = sorted((data / "logos-gate/test").absolute().glob("*/*"))
    log = write_rows(
        home / "passes.csv",
        [{"image": str(path), "pass": f"{path.parent.name} {path.name.partition('_')[0]}"} for path in images],
    )
    pass_sizes = Counter((path.parent, path.name.partition("_")[0]) for path in images)
    for title, options in (("one frame", []), ("fused", ["--fuse", "pass"])):
        outcome_counts: dict[str, float] = dict.fromkeys(("right", "unknown", "wrong"), 0)
        for line in run_mmr(home, "predict", result["bundle"], log, *options):
            path, label = Path(line["image"]), line["objects"][0]["label"]
            weight = 1 if options else 1 / pass_sizes[path.parent, path.name.partition("_")[0]]
            outcome_counts["unknown" if label is None else "right" if label == path.parent.name else "wrong"] += weight
        print(
            f"{title}, {len(pass_sizes)} passes:",
            {name: f"{outcome_count / len(pass_sizes):.1%}" for name, outcome_count in outcome_counts.items()},
        )


if __name__ == "__main__":
    studies = {"verify": measure_verification, "review": measure_review, "fuse": measure_fusion}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--home", type=Path, required=True)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    arguments.home.mkdir(parents=True, exist_ok=True)
    studies[arguments.study](arguments.data, arguments.home, arguments.workers)
