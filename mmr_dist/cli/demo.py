"""`mmr demo`."""

import itertools
import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Annotated, Any
lazy from io import BytesIO

import typer
lazy from PIL import Image

from mmr_dist.cli.common import HomeOption, print_diagnostic, print_output, print_table
from mmr_dist.cli.train import WorkersOption, run_jobs
from mmr_dist.core.errors import InputError
lazy from mmr_dist.bundle.loaded import Bundle
lazy from mmr_dist.bundle.references import resolve_bundle
lazy from mmr_dist.core.hashing import create_rng
lazy from mmr_dist.data.demo.classes import CarModel
lazy from mmr_dist.data.demo.datasets import write_fronts, write_logos, write_scenes
lazy from mmr_dist.data.demo.scenes import draw_scene
lazy from mmr_dist.data.images import read_image
lazy from mmr_dist.evaluation.formatting import format_manifest_metrics
lazy from mmr_dist.inference.drawing import draw_objects, format_caption
lazy from mmr_dist.pipelines.job import Job
lazy from mmr_dist.pipelines.result import TrainingResult

_MARKER = ".mmr-demo"
_MODELS = (0, 1, 3, 4, 6, 7)  # two of each of three makes
_DISPLAYED_MODELS = (0, 4, 8)  # the last is left out of training, but its make is not
_IMAGE_SIZE = (480, 360)

_DETECTOR = {"negatives": 2000, "positives": 800, "filters": 600, "rounds": 64, "mining_passes": 1}
# A detector this small cannot also learn other cameras, which the vehicle kind adds by default.
_ONE_CAMERA = {"max_roll": 0, "max_perspective": 0, "degraded_fraction": 0, "min_search_size": None}
_MAKE_MODEL = {"features": "keypoints", "folds": 3, "pooled_images": 4}
_LOGO = {"copies": 3, "members": 4, "grid_folds": 3, "folds": 3}
_JOBS: dict[str, tuple[str, dict[str, Any]]] = {
    "detector": ("scenes", _DETECTOR),
    "make-model": ("fronts", _MAKE_MODEL),
    "logo": ("badges", _LOGO),
    # Sixty cars are too few to show the default rate of false mismatches, so `verify` would stay unsure.
    "vehicle": (
        "scenes",
        {"false_mismatch": 0.05, "detector": _DETECTOR | _ONE_CAMERA, "make_model": _MAKE_MODEL, "logo": _LOGO},
    ),
}


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the images and the result.")] = Path("mmr-demo"),
    workers: WorkersOption = None,
    home: HomeOption = None,
) -> None:
    """Draw a small set of invented cars, train every kind of model on it, and try the result."""
    images = out / "images"
    shared = {"workers": workers, "home": home}
    jobs = [
        Job.build({"kind": kind, "name": f"demo-{kind}", "data": images / directory, "settings": settings, **shared})
        for kind, (directory, settings) in _JOBS.items()
    ]
    _prepare_output_directory(out)
    if not images.exists():
        print_diagnostic(f"Drawing invented cars and badges in {images}")
        _draw_images(images)
    results = run_jobs(jobs)
    print_output("Trained on drawings, so these figures are no evidence about real cars:")
    print_table([("", result.bundle, " ".join(format_manifest_metrics(result.metrics))) for result in results])
    bundle = resolve_bundle(results[-1].bundle, home).load()
    annotated_image = _run_examples(bundle, out)
    _print_next_steps(results[-1], out, annotated_image, home)


def _prepare_output_directory(output_directory: Path) -> None:
    if (output_directory / _MARKER).exists():
        return
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise InputError(
            f"{output_directory} exists, and the demo did not make it. Give a new or empty directory with --out."
        )
    output_directory.mkdir(parents=True, exist_ok=True)
    (output_directory / _MARKER).touch()


def _draw_images(images: Path) -> None:
    """Write to a temporary directory and rename it, so that an interrupted run leaves no partial data set."""
    with tempfile.TemporaryDirectory(dir=images.parent, prefix=".drawing-") as scratch:
        staged = Path(scratch, images.name)
        write_scenes(staged / "scenes", _MODELS, 10, size=_IMAGE_SIZE)
        write_scenes(staged / "test", _MODELS, 3, size=_IMAGE_SIZE, seed=1)
        write_fronts(staged / "fronts", _MODELS, 6)
        write_logos(staged / "badges", 3, 10)
        for name, numbers, size in (
            ("street", _DISPLAYED_MODELS, (1260, 420)),
            ("car", _DISPLAYED_MODELS[:1], _IMAGE_SIZE),
        ):
            scene = draw_scene([CarModel(number) for number in numbers], create_rng(0, name), size)
            Image.fromarray(scene.rgb).save(staged / f"{name}.jpg", quality=92)
        staged.rename(images)


def _run_examples(bundle: Bundle, output_directory: Path) -> Path:
    """Predict and verify on images outside the training set. Return the path of the annotated image."""
    car, street = output_directory / "images" / "car.jpg", output_directory / "images" / "street.jpg"
    print_output("")
    print_output(f"A true and a false claim about {car}:")
    for expect in (CarModel(number).label for number in _DISPLAYED_MODELS[:2]):
        verification = bundle.verify(car, expect)
        print_output(f"  {expect}: {verification.verdict}. {verification.reason}")

    rgb = read_image(street)
    cars = bundle.predict(rgb)
    print_output("")
    print_output(f"{street}, from left to right. The last model was left out of training:")
    for prediction in sorted(cars, key=lambda prediction: prediction.box.x):
        print_output(f"  {format_caption(prediction)}")
    annotated_image = BytesIO()
    draw_objects(rgb, cars).save(annotated_image, "JPEG", quality=85)
    return _save_without_replacing(output_directory, annotated_image.getvalue())


def _save_without_replacing(output_directory: Path, content: bytes) -> Path:
    names = itertools.chain(["result.jpg"], (f"result-{number}.jpg" for number in itertools.count(2)))
    path = next(
        path for name in names if not (path := output_directory / name).exists() or path.read_bytes() == content
    )
    path.write_bytes(content)
    return path


def _print_next_steps(result: TrainingResult, output_directory: Path, annotated_image: Path, home: str | None) -> None:
    print_output("")
    paths = {
        "Picture:": annotated_image,
        "Images:": output_directory / "images",
        "Bundle:": result.path,
        "Report:": result.report,
    }
    print_table([(title, path) for title, path in paths.items() if path])
    print_output("")
    print_output("Try next:")
    home = home or os.environ.get("MMR_HOME")
    program = ["mmr" if shutil.which("mmr") else sys.argv[0], *(["--home", home] if home else [])]
    for command in (
        ["predict", "demo-vehicle", output_directory / "images/test", "--draw", output_directory / "drawn"],
        [
            "verify",
            "demo-vehicle",
            output_directory / "images/car.jpg",
            "--expect",
            CarModel(_DISPLAYED_MODELS[0]).make.name,
        ],
        ["evaluate", "demo-vehicle", output_directory / "images/test"],
        ["serve", "demo-vehicle"],
        ["train", "vehicle", "YOUR_PHOTOS", "--name", "gate"],
    ):
        print_output("  " + shlex.join(map(str, [*program, *command])))
