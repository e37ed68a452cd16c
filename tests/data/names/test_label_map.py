import csv
import json

import pytest
from typer.testing import CliRunner

from mmr_dist.cli.main import app
from mmr_dist.core.errors import InputError
from mmr_dist.data.demo.datasets import write_backgrounds
from mmr_dist.data.names.label_map import align_labels, normalize_labels, read_label_map
from mmr_dist.data.reading import read_dataset
from mmr_dist.pipelines.inputs import prepare_inputs
from mmr_dist.pipelines.job import Job

NAMES = [("VW", "Polo"), ("VOLKSWAGEN", "POLO 1.2 SE"), ("VW", "Golf GTI"), ("VW", "Golf"), ("=Arvo", "Lynx")]


@pytest.fixture
def log(tmp_path):
    write_backgrounds(tmp_path / "images", len(NAMES))
    images = sorted(tmp_path.glob("images/*"))
    rows = [
        f"images/{image.name},10,10,100,40,{make},{model}" for image, (make, model) in zip(images, NAMES, strict=True)
    ]
    (tmp_path / "log.csv").write_text("\n".join(["image,x,y,width,height,make,model", *rows]))
    return tmp_path / "log.csv"


def get_classes(dataset):
    return [(box.label, box.make) for sample in dataset.samples for box in sample.boxes]


def export_label_map(log, path):
    arguments = ["check", str(log), "--json", "--export-label-map", str(path)]
    return json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)


def test_exported_map_reproduces_the_automatic_decision(log):
    report = export_label_map(log, path := log.with_name("map.csv"))

    assert sorted(report["training"]["labels"]) == ["=Arvo_Lynx", "VW_Golf", "VW_Polo"]
    assert list(csv.reader(path.read_text("utf-8-sig").splitlines()))[1][0] == "'=Arvo_Lynx"
    dataset = read_dataset(log)
    assert get_classes(normalize_labels(dataset, read_label_map(path))) == get_classes(normalize_labels(dataset))


def test_export_does_not_overwrite_other_content(log):
    with pytest.raises(InputError, match="exists"):
        export_label_map(log, log)


def test_label_map_setting_overrides_the_decision(log):
    (path := log.with_name("map.csv")).write_text("name,label\nvw_golf gti,gti\nVW_Golf,golf\nVW_Polo,polo\n")
    job = Job.build(
        {"kind": "make-model", "name": "a", "data": log, "home": log.parent / "home", "settings": {"label_map": path}}
    )

    labels = [label for label, _ in get_classes(prepare_inputs(job).data)]

    assert labels == ["polo", "polo", "gti", "golf", "=Arvo_Lynx"]


def test_contradictory_label_map_names_the_line(tmp_path):
    (tmp_path / "map.csv").write_text("name,label\na,b\nA,c\n")
    with pytest.raises(InputError, match="line 3"):
        read_label_map(tmp_path / "map.csv")


def test_test_labels_are_aligned_with_a_model(log):
    classes = get_classes(align_labels(read_dataset(log), ["vw_polo", "vw_golf3", "vw"]))
    assert classes[:4] == [("vw_polo", "vw"), ("vw_polo", "vw"), ("VW_Golf", "vw"), ("VW_Golf", "vw")]


def test_spellings_of_an_untrained_label_are_merged(log):
    classes = get_classes(align_labels(read_dataset(log), ["ford_ka"]))
    assert {label for label, _ in classes} == {"=Arvo_Lynx", "VW_Golf", "VW_Polo"}
