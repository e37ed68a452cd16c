import csv
import json
import runpy
from dataclasses import replace
from datetime import date
from pathlib import Path

import pytest
from PIL import Image
from typer.testing import CliRunner

from mmr_dist.bundle.registry import Registry
from mmr_dist.cli.main import app
from mmr_dist.core.errors import InputError
from mmr_dist.data.reading import read_dataset
from tests.bundle.brightness import (
    Brightness,
    brightness_kind,  # noqa: F401
)
from tests.vehicle.factories import (
    ALDORA,
    DUNE,
    WREN,
    draw_test_scene,
    fitted,  # noqa: F401
)


@pytest.fixture(autouse=True)
def plates(fitted, tmp_path, monkeypatch):  # noqa: F811
    """Publishes `gate`, saves some photos, and gives the plates of the one with two cars."""
    monkeypatch.chdir(tmp_path)
    Registry().publish("gate", fitted.model)
    Path("in").mkdir()
    two_car_scene = draw_test_scene(0, 3)
    for name, scene in {"wren": draw_test_scene(0), "empty": draw_test_scene(), "both": two_car_scene}.items():
        Image.fromarray(scene.rgb).save(f"in/{name}.bmp")
    Path("in/broken.jpg").write_bytes(b"not an image")
    return [
        ",".join(str(round(coordinate)) for coordinate in rendered_car.plate) for rendered_car in two_car_scene.cars
    ]


def run_verify(*arguments, bundle="gate"):
    return CliRunner().invoke(app, ["verify", bundle, "--workers", "1", *arguments], catch_exceptions=False)


def run_batch(text, *arguments, encoding="utf-8", bundle="gate"):
    Path("in/claims.csv").write_text(text, encoding=encoding)
    result = run_verify("--batch", "in/claims.csv", "--json", *arguments, bundle=bundle)
    assert result.exit_code == 0
    return [json.loads(line) for line in result.stdout.splitlines()]


def get_verdicts(lines):
    return [line["verdict"] for line in lines]


@pytest.mark.parametrize(
    ("image", "expect", "verdict", "exit_code"),
    [
        ("wren.bmp", WREN.upper().replace("_", " "), "match", 0),
        ("wren.bmp", DUNE, "mismatch", 3),
        ("wren.bmp", "no such car", "unsure", 4),
        ("empty.bmp", WREN, "unsure", 4),
        ("broken.jpg", WREN, "unsure", 4),
        ("missing.jpg", WREN, "unsure", 4),
    ],
)
def test_exit_code_matches_the_verdict(image, expect, verdict, exit_code):
    result = run_verify(f"in/{image}", "--expect", expect, "--json")

    line = json.loads(result.stdout)
    assert (result.exit_code, line["verdict"]) == (exit_code, verdict)
    assert (line["image"], line["bundle"], line["expect"]) == (f"in/{image}", "gate:1", expect) and line["reason"]


def test_plate_box_selects_the_car(plates):
    results = [run_verify("in/both.bmp", "--expect", ALDORA, "--plate", plate) for plate in plates]

    assert [result.exit_code for result in results] == [0, 3]
    assert results[0].stdout == f"in/both.bmp: match for '{ALDORA}'. The car's model is {WREN}.\n"


def test_batch_keeps_row_order_and_resolves_relative_paths(plates):
    rows = [f"wren.bmp,{WREN},", "gone.jpg,x,", f'both.bmp,{WREN},"{plates[1]}"', "wren.bmp,,", 'wren.bmp,x,"1,2"']

    lines = run_batch("\n".join(["image,expect,plate_box", *rows]))

    assert get_verdicts(lines) == ["match", "unsure", "mismatch", "unsure", "unsure"]
    assert lines[1]["image"] == "gone.jpg" and "Line 3" in lines[1]["reason"] and "X,Y,W,H" in lines[4]["reason"]


def test_batch_reads_spreadsheet_csv_dialects():
    text = "Photo;Plate;Make;Model\r\n.\\wren.bmp;AB12 CDE;Aldora;Wren\r\nwren.bmp;AB12 CDE;Brevik;\r\n"

    assert get_verdicts(run_batch(text, encoding="utf-8-sig")) == ["match", "mismatch"]
    assert get_verdicts(run_batch("file,car\nwren.bmp,Aldora Bird\n", "--column", "expect=car")) == ["match"]


def test_plate_trained_bundle_requires_plate_boxes(fitted, plates):  # noqa: F811
    Registry().publish("plates", replace(fitted.model, detector=None))
    rows = f"image,x,y,width,height,label\nboth.bmp,{plates[1]},{DUNE}\nboth.bmp,,,,,{DUNE}\n"

    assert get_verdicts(run_batch(rows, bundle="plates")) == ["match", "unsure"]
    with pytest.raises(InputError, match="--plate"):
        run_verify("in/wren.bmp", "--expect", WREN, bundle="plates")


def test_usage_errors_include_a_hint():
    Registry().publish("other", Brightness(["dark", "light"]))
    with pytest.raises(InputError, match="mmr train vehicle"):
        run_verify("in/wren.bmp", "--expect", WREN, bundle="other")
    with pytest.raises(InputError, match="--expect LABEL"):
        run_verify("in/wren.bmp")
    with pytest.raises(InputError, match="--column expect=NAME"):
        run_batch("image,car\nwren.bmp,x\n")
    with pytest.raises(InputError, match="plate_y"):
        run_batch("image,expect,plate_x\nwren.bmp,x,3\n")


def read_rows(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def test_register_style_claims_need_no_table():
    rows = ["ALDORA,WREN 1.6 TDI SE 5DR", "Brevik,Dune GLX", "BREVIK,UNTRAINED", "ALDORA,UNTRAINED"]

    lines = run_batch("\n".join(["image,make,model", *(f"wren.bmp,{row}" for row in rows)]))

    assert get_verdicts(lines) == ["match", "mismatch", "mismatch", "unsure"]


def test_registrations_apply_at_verification_time():
    Path("table.csv").write_text(f"registration,label\nType 188,{WREN}\n")
    log = "image,expect\nwren.bmp,TYPE 188\n"

    assert get_verdicts(run_batch(log) + run_batch(log, "--registrations", "table.csv")) == ["unsure", "match"]


def test_fuse_gives_one_result_for_each_pass():
    rows = [f"empty.bmp,1,{DUNE}", f"wren.bmp,2,{WREN}", "wren.bmp,1,", f"wren.bmp,1,{DUNE}", f"wren.bmp,2,{DUNE}"]
    log = "\n".join(["image,pass,expect", *rows, f"wren.bmp,,{WREN}", f"gone.bmp,,{WREN}"])

    lines = run_batch(log, "--fuse", "Pass", "--csv", "out.csv")

    assert get_verdicts(lines) == ["mismatch", "unsure", "match", "unsure"]
    assert (lines[0]["image"], lines[0]["images"]) == ("wren.bmp", ["empty.bmp", "wren.bmp", "wren.bmp"])
    assert get_verdicts(read_rows("out.csv"))[:5] == ["mismatch", "unsure", "mismatch", "mismatch", "unsure"]


def test_outputs_keep_the_columns_and_escape_the_text():
    rows = [f"wren.bmp,=1+1,{WREN}", f"wren.bmp,<script>x</script>,{DUNE}", "gone.bmp,a,x", "wren.bmp,a,Nobody Knows"]

    run_batch("\n".join(["image,reason,expect", *rows]), "--csv", "out.csv", "--report", "out.html")

    first, second, *_ = read_rows("out.csv")
    assert list(first)[:5] == ["image", "reason", "expect", "verdict", "mmr_reason"]
    assert (first["reason"], second["verdict"], second["seen_label"]) == ("'=1+1", "mismatch", WREN)
    page = Path("out.html").read_text()
    assert "<script>" not in page and page.count("data:image/jpeg") == 2
    assert page.index("&lt;script&gt;") < page.index("Nobody Knows") < page.index("could not be read")


@pytest.mark.parametrize("option", ["--csv", "--report"])
@pytest.mark.parametrize("path", ["in/claims.csv", "in/broken.jpg"])
def test_outputs_never_replace_other_files(option, path):
    with pytest.raises(InputError, match="another"):
        run_batch(f"image,expect\nwren.bmp,{WREN}\n", option, path)


def test_predict_reads_plates_and_passes_from_a_log(plates):
    rows = [f'both.bmp,"{plates[1]}",a', f'both.bmp,"{plates[0]}",b', "empty.bmp,,b", "wren.bmp,,b"]
    Path("in/log.csv").write_text("\n".join(["image,plate_box,pass", *rows]))
    arguments = ["predict", "gate", "in/log.csv", "--workers", "1", "--csv", "out.csv", "--draw", "drawn"]

    CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert [row["predicted_label"] for row in read_rows("out.csv")] == [DUNE, WREN, "", WREN]
    CliRunner().invoke(app, [*arguments, "--fuse", "pass"], catch_exceptions=False)
    assert [row["predicted_label"] for row in read_rows("out.csv")] == [DUNE, WREN, WREN, WREN]


def test_filled_in_review_file_is_training_data():
    result = CliRunner().invoke(
        app, ["review", "gate", "in", "--workers", "1", "--csv", "out/next.csv", "--report", "next.html", "--json"]
    )
    assert len(json.loads(result.stdout)["skipped"]) == 2
    assert Path("next.html").read_text().count("data:image/") == 2

    sheet = Path("out/next.csv")
    sheet.write_text(sheet.read_text("utf-8-sig").replace('wren.bmp","",""', f'wren.bmp","{WREN}","{ALDORA}"'))
    (sample,) = [sample for sample in read_dataset(sheet).samples if sample.labelled_regions]
    assert (sample.uri, sample.boxes[0].label) == (str(Path("in/wren.bmp").absolute()), WREN)
    with pytest.raises(InputError, match="your data"):
        CliRunner().invoke(app, ["review", "gate", "in", "--csv", str(sheet)], catch_exceptions=False)


@pytest.mark.slow
def test_daily_flow_verifies_log_of_given_day(prefect_api):
    verify_daily = runpy.run_path(str(Path(__file__).parents[2] / "flows/verify_daily.py"))["verify_daily"]
    Path("in/2027-01-04.csv").write_text(f"image,expect\nwren.bmp,{WREN}\nbroken.jpg,{WREN}\n")
    assert verify_daily("in", date(2027, 1, 4), "gate") == {"match": 1, "mismatch": 0, "unsure": 1}
    assert [row["verdict"] for row in read_rows("in/results/2027-01-04.csv")] == ["match", "unsure"]
    assert "could not be read" in Path("in/results/2027-01-04.html").read_text()
