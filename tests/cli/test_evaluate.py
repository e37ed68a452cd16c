import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

import mmr_dist
from mmr_dist.bundle.format import TRAINING, encode_arrays
from mmr_dist.bundle.manifest import Provenance
from mmr_dist.bundle.registry import Registry
from mmr_dist.cli.main import app
from mmr_dist.core.errors import InputError
from mmr_dist.data.demo import datasets
from mmr_dist.data.demo.classes import CarModel
from mmr_dist.data.files import read_bytes
from mmr_dist.data.reading import read_dataset
from mmr_dist.evaluation.predictions import PredictionSet, predict_sample
from tests.bundle.brightness import (
    Brightness,
    brightness_kind,  # noqa: F401
)
from tests.bundle.samples import get_latest_sample
from tests.evaluation.factories import extract_text
from tests.helpers import upload_directory
from tests.serve.helpers import encode_png

DETECTOR = str(get_latest_sample("detector") / "bundle.zip")
LEVELS = {"a": 10, "b": 40, "c": 200, "d": 230, "e": 250, "f": 100}
ROWS = """image,label,Camera,group
a.png,dark,north,1
b.png,Dark,North,2
c.png,dark,south,3
d.png,light,south,4
e.png,light,,5
"""


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    """The bundle gets c.png wrong. It was trained on f.png, which shows the vehicle of e.png."""
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    for name, level in LEVELS.items():
        Path(f"data/{name}.png").write_bytes(encode_png(level))
    Path("data/labels.csv").write_text(ROWS)
    Path("train.csv").write_text("image,label,group\ndata/f.png,dark,5\n")
    predictions = [predict_sample(Brightness(), sample) for sample in read_dataset("train.csv").samples]
    fingerprints = encode_arrays(PredictionSet("logo", None, predictions, []).get_fingerprints().to_arrays())
    Registry().publish("gate", Brightness(), None, lambda _: {TRAINING: fingerprints})


def run_evaluate(*options, bundle="gate", data="data/labels.csv"):
    result = CliRunner().invoke(app, ["evaluate", bundle, str(data), *options], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if "--json" in options else result


def add_rows(text):
    Path("data/labels.csv").write_text(ROWS + text)


def test_output_has_metrics_classes_and_report_path(tmp_path):
    result = run_evaluate()
    lines = result.stdout.splitlines()

    assert lines[0] == (
        "gate:1: 80.0% right (95% interval 37.6% to 96.4%), 20.0% wrong, 0.0% unknown on 5 images; "
        "top-1 accuracy 80.0%; calibration error 22.0%."
    )
    assert ["dark", "3", "66.7%", "33.3%", "0.0%", "66.7%", "100.0%", "light"] in [line.split() for line in lines]
    assert "Testing gate:1" in result.stderr
    report = Path(lines[-1].removeprefix("Report: "))
    assert report.parent == tmp_path / "mmr-home/reports/gate"
    assert "dark Taken for light, with 0.78 c.png" in extract_text(report.read_bytes())
    assert str(tmp_path) not in report.read_text()
    assert run_evaluate("--json")["report"] == str(report)


def test_any_number_of_workers_gives_the_same_result():
    assert run_evaluate("--json", "--workers", "1") == run_evaluate("--json", "--workers", "3")


def test_leakage_is_counted_and_leakage_free_metrics_are_given():
    metrics = run_evaluate("--json")
    assert (metrics["accuracy"], metrics["seen_in_training"], metrics["unseen"]["accuracy"]) == (0.8, 1, 0.75)
    assert metrics["listings"]["Images that occur in training"] == ["e.png"]


def test_skipped_files_and_labels_that_the_model_lacks_are_listed():
    Path("data/empty.png").touch()
    add_rows("f.png,grey,,6\nempty.png,dark,,7\n")
    metrics = run_evaluate("--json")

    assert (metrics["accuracy"], metrics["unknown_labels"]) == (4 / 6, {"grey": 1})
    assert metrics["listings"]["Skipped files"] == ["empty.png is an empty file"]
    assert any("Right among the others: 80.0%" in note for note in metrics["notes"])


def test_slices_are_in_the_json_the_text_and_the_page():
    metrics = run_evaluate("--by", "camera", "--json")
    slices = {value: (values["images"], values["accuracy"]) for value, values in metrics["by"]["Camera"].items()}

    assert slices == {"north": (2, 1), "south": (2, 0.5), "(blank)": (1, 1)}
    assert "south 2 2 50.0%" in extract_text(Path(metrics["report"]).read_bytes())
    assert "south 2 2 50.0%" in " ".join(run_evaluate("--by", "Camera").stdout.split())


def test_unknown_column_error_lists_available_columns():
    with pytest.raises(InputError, match=r"no column 'night'.*Camera, group"):
        run_evaluate("--by", "night")


def test_the_page_shows_the_recorded_change_or_the_one_measured_now():
    Registry().publish("gate", Brightness(levels=(180, 255)), Provenance(metrics={"test": {"accuracy": 0.5}}))
    assert "Change from gate:1" in extract_text(Path(run_evaluate("--json")["report"]).read_bytes())

    metrics = run_evaluate("--against", "gate:1", "--json")
    assert (metrics["accuracy"], metrics["against"]["accuracy"]) == (1, 0.8)
    page = extract_text(Path(metrics["report"]).read_bytes())
    assert "+20.0 points from gate:1" in page
    assert "dark 3 100.0% +33.3" in page


def test_report_path_and_no_report_options(tmp_path):
    for _ in range(2):
        assert run_evaluate("--report", "out/page.html", "--json")["report"] == str(tmp_path / "out/page.html")
    assert Path(run_evaluate("--report", "out", "--json")["report"]).parent == tmp_path / "out"
    assert run_evaluate("--no-report", "--json")["report"] is None
    assert not Path("mmr-home/reports").exists()


@pytest.mark.parametrize("path", ["data/labels.csv", "data/a.png", "mmr-home/bundles/gate/1/report.html"])
def test_report_never_overwrites_data_or_a_bundle(path):
    before = {file: file.read_bytes() for file in Path().rglob("*.*")}
    with pytest.raises(InputError, match="Choose another --report"):
        run_evaluate("--report", path)
    assert {file: file.read_bytes() for file in Path().rglob("*.*")} == before


@pytest.mark.parametrize("inside", ["data", "mmr-home/bundles/gate/1"])
def test_run_from_inside_the_data_or_a_bundle_it_writes_nothing_there(inside, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.chdir(inside)
    before = sorted(Path().iterdir())
    metrics = run_evaluate(
        "--json", bundle=str(tmp_path / "mmr-home/bundles/gate/1"), data=tmp_path / "data/labels.csv"
    )

    assert Path(metrics["report"]).is_file()
    assert sorted(Path().iterdir()) == before


def test_data_home_and_report_may_be_on_s3(s3):
    data = upload_directory("data", f"{s3}/data")
    Registry(s3).publish("gate", Brightness())
    report = run_evaluate("--home", s3, "--json", data=data)["report"]
    assert report.startswith(f"{s3}/reports/gate/")

    assert run_evaluate("--report", report, "--json", data=data)["report"] == report
    html = read_bytes(report)
    assert b'aria-label="Photo"' in html
    assert b"s3://" not in html
    with pytest.raises(InputError, match="is not a report"):
        run_evaluate("--report", f"{data}/labels.csv")


def test_metrics_are_printed_even_if_the_report_cannot_be_written():
    Path("mmr-home/reports").touch()
    result = CliRunner().invoke(app, ["evaluate", "gate", "data/labels.csv"])
    assert "80.0% right" in result.stdout
    assert isinstance(result.exception, OSError)


@pytest.mark.parametrize(
    ("bundle", "rows", "message"),
    [
        (DETECTOR, "image,label\na.png,dark\n", "Give photos with boxes"),
        (DETECTOR, "image,x,y,width,height,ignore\na.png,1,1,4,4,1\n", "no labelled object"),
        (DETECTOR, "image,x,y,width,height\nlabels.csv,1,1,4,4\na.png,,,,\n", "labelled object was skipped"),
    ],
)
def test_data_that_cannot_be_measured_gets_a_clear_error(bundle, rows, message):
    Path("data/labels.csv").write_text(rows)
    with pytest.raises(InputError, match=message):
        run_evaluate(bundle=bundle)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["make-model", "vehicle"])
def test_plate_boxes_are_not_treated_as_fronts(kind, tmp_path):
    bundle = str(get_latest_sample(kind) / "bundle.zip")
    models = [index for index in range(9) if CarModel(index).label in mmr_dist.load(bundle).labels]
    plates = datasets.get_plate_csv_path(datasets.write_scenes(tmp_path / "scenes", models, 3, seed=1, size=(320, 240)))

    with pytest.raises(InputError, match="look like number plates"):
        run_evaluate(bundle=bundle, data=plates)
    assert run_evaluate("--boxes", "plates", "--json", bundle=bundle, data=plates)["accuracy"] > 0.8


@pytest.mark.parametrize("option", [("--boxes", "plates"), ("--min-size", "50")])
def test_inapplicable_option_is_rejected(option):
    with pytest.raises(InputError, match=option[0]):
        run_evaluate(*option)


def test_unlabelled_images_are_rejected():
    Path("data/labels.csv").unlink()
    with pytest.raises(InputError, match="a folder for each class"):
        run_evaluate(data="data")


def test_detector_is_evaluated_on_scenes_and_on_crops_below_min_size(tmp_path):
    scenes = datasets.write_scenes(tmp_path / "scenes", range(2, 5), 3, seed=1, size=(320, 240))
    scene_metrics = run_evaluate("--json", bundle=DETECTOR, data=scenes)
    crop_metrics = run_evaluate(
        "--json", bundle=DETECTOR, data=datasets.write_crops(tmp_path / "crops", 12, 12, width=60)
    )

    assert scene_metrics["ap"] > 0.8
    assert scene_metrics["recall"] > 0.5
    assert scene_metrics["seen_in_training"] is None
    assert (crop_metrics["images"], crop_metrics["objects"]) == (24, 12)
    assert crop_metrics["ap"] > 0.7


def test_python_evaluate_returns_the_json_of_the_command():
    expected = run_evaluate("--by", "camera", "--json", "--no-report")
    assert mmr_dist.load("gate").evaluate(Path("data/labels.csv"), by="camera") | {"report": None} == expected
    with pytest.raises(InputError, match="'fronts' or 'plates'"):
        mmr_dist.load("gate").evaluate("data/labels.csv", boxes="wheels")


def test_copies_of_test_images_do_not_narrow_the_interval():
    expected = run_evaluate("--json", "--no-report")["strict_interval"]
    for name, label in zip("abcde", ["dark"] * 3 + ["light"] * 2, strict=True):
        Path(f"data/{name}2.png").write_bytes(Path(f"data/{name}.png").read_bytes())
        Path("data/labels.csv").write_text(Path("data/labels.csv").read_text() + f"{name}2.png,{label},,\n")
    metrics = run_evaluate("--json", "--no-report")
    assert (metrics["images"], metrics["strict_interval"]) == (10, pytest.approx(expected))


def test_fuse_scores_one_answer_for_each_pass():
    Path("data/labels.csv").write_text(
        "image,label,pass\na.png,dark,P 1\nb.png,dark,p1\nf.png,dark,p1\nc.png,dark,p1\nd.png,light,\ne.png,light,\n"
    )
    metrics = run_evaluate("--fuse", "Pass", "--json")

    assert run_evaluate("--json")["strict_accuracy"] == 5 / 6
    assert [metrics[key] for key in ("strict_accuracy", "objects", "images", "fuse")] == [1, 3, 6, "pass"]
    assert (metrics["seen_in_training"], metrics["unseen"]["objects"]) == (1, 2)  # f.png excludes its whole pass
    assert mmr_dist.load("gate").evaluate("data/labels.csv", fuse="pass")["objects"] == 3
    with pytest.raises(InputError, match="no column 'lane' to fuse by"):
        run_evaluate("--fuse", "lane")
    Path("data/labels.csv").write_text("image,x,y,width,height,pass\na.png,1,1,4,4,1\n")
    with pytest.raises(InputError, match="is a detector"):
        run_evaluate("--fuse", "pass", bundle=DETECTOR)


@pytest.mark.slow
def test_plate_columns_imply_plate_boxes(tmp_path):
    plates = datasets.get_plate_csv_path(datasets.write_scenes(tmp_path / "scenes", 2, 1, seed=5))
    log = plates.with_name("log.csv")
    log.write_text(plates.read_text().replace("x,y,width,height", "plate_x,plate_y,plate_width,plate_height"))
    bundle = mmr_dist.load(get_latest_sample("make-model") / "bundle.zip")
    assert bundle.evaluate(log)["accuracy"] == bundle.evaluate(plates, boxes="plates")["accuracy"] == 1
