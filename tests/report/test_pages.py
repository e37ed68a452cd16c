"""The reports of real training runs."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from mmr_dist.cli.main import app
from mmr_dist.data.images import read_image
from mmr_dist.pipelines import training
from tests.browser import page  # noqa: F401
from tests.evaluation.factories import extract_text
from tests.helpers import SETTINGS, write_data
from tests.pipelines.helpers import prepare_logo_run, train_logo

FILTERS = ["The chosen filters", "Where the detector looks"]
KEYPOINTS = ["Keypoints of", "Dropped:", "A query's matches"]


@pytest.mark.slow
def test_second_version_report_shows_changes_when_images_are_deleted(run, tmp_path):
    data, test = write_data("logo", tmp_path / "photos"), write_data("logo", tmp_path / "test", seed=1, each=2)
    train_logo(run, data, tmp_path / "home", test=test)
    (next(data.iterdir()) / "empty.jpg").touch()
    first, second, _ = sorted(test.iterdir())
    next(first.iterdir()).rename(second / "misfiled.jpg")
    run, inputs = prepare_logo_run(run, data, tmp_path / "home", test=test, seed=1)
    fit_result, ingested = training.fit_model.fn(run, inputs, training.ingest_images.fn(run, inputs))
    test_result = training.evaluate_model.fn(run, inputs, ingested, fit_result.model)
    shutil.rmtree(test)

    html = training.publish_bundle.fn(run, inputs, ingested, fit_result, test_result).read("report.html")
    for expected in ("points from model:1", "seed 0 1", "gone or changed", "misfiled.jpg", "empty.jpg is an empty"):
        assert expected in extract_text(html)
    assert tmp_path.name.encode() not in html


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "shown"),
    [
        ("detector", [*FILTERS, "Precision and recall"]),
        ("make-model", [*KEYPOINTS, "Confusion matrix"]),
        ("logo", ["The grid search", "Confusion matrix"]),
        ("vehicle", [*FILTERS, *KEYPOINTS, "The grid search", "The badge", "True claims of a model"]),
    ],
)
def test_both_reports_show_what_each_kind_learned(kind, shown, run, tmp_path):
    data, test = write_data(kind, tmp_path / "photos"), write_data(kind, tmp_path / "test", seed=1, each=2)
    result = train_logo(run, data, tmp_path / "home", kind=kind, settings=SETTINGS[kind])
    command = CliRunner().invoke(app, ["evaluate", result.path, str(test), "--json", "--home", str(tmp_path / "home")])
    metrics = json.loads(command.stdout)

    assert ("verification" in metrics) == (kind == "vehicle")
    for report in (result.report, metrics["report"]):
        text = extract_text(Path(report).read_bytes())
        assert [expected for expected in [*shown, "95% interval", "Time for each stage"] if expected not in text] == []


@pytest.mark.slow
def test_vehicle_report_shows_its_detector_and_label_errors_first_in_chromium(page, run, tmp_path):  # noqa: F811
    data = write_data("vehicle", tmp_path / "photos", each=10)
    with (data / "boxes.csv").open() as file:
        rows = list(csv.DictReader(file))
    other = next(row for row in rows if row["make"] != rows[0]["make"])
    rows[0] |= {"label": other["label"], "make": other["make"]}
    with (data / "boxes.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(other))
        writer.writeheader()
        writer.writerows(rows)
    result = train_logo(run, data, tmp_path / "home", kind="vehicle", settings=SETTINGS["vehicle"])
    page.goto(Path(result.report).as_uri())

    held_out, detector = page.locator("article .headline").all_inner_texts()
    assert held_out.split()[1:6:2] == ["right", "wrong", "unknown"]
    assert detector.split()[1] == "AP"
    assert page.locator("section").first.get_attribute("id") == "label-errors"
    figure = page.locator("#label-errors figure", has_text=Path(rows[0]["image"]).name)
    assert f"Labelled {other['label']}" in figure.inner_text()
    assert read_image(figure.locator("svg").screenshot()).std() > 10
    per_class = result.metrics["held_out"]["per_class"]
    shown_label = page.locator("h3", has_text="Keypoints of").inner_text().removeprefix("Keypoints of ")
    assert per_class[shown_label]["strict_accuracy"] == min(item["strict_accuracy"] for item in per_class.values())
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
