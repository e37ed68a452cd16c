import pytest

from mmr_dist.core.errors import InputError
from mmr_dist.pipelines.inputs import prepare_inputs
from mmr_dist.pipelines.job import Job
from tests.data.writers import write_image, write_text


@pytest.fixture
def flags(tmp_path):
    rows = [f"{number}.jpg,{'ab'[number % 2]},{'xy'[number % 2]},30 30 40 9" for number in range(12)]
    for number in range(12):
        write_image(tmp_path / f"{number}.jpg")
    log = write_text(tmp_path / "log.csv", "\n".join(["image,make,model,plate_box", *rows]))
    return {"name": "gate", "data": log, "home": tmp_path / "home"}


def test_plate_columns_imply_the_plates_setting(flags):
    assert prepare_inputs(Job.build(flags | {"kind": "vehicle"})).settings.takes_plates
    assert prepare_inputs(Job.build(flags | {"kind": "make-model"})).settings.boxes == "plates"


@pytest.mark.parametrize("options", [{"kind": "logo"}, {"kind": "vehicle", "settings": {"boxes": "fronts"}}])
def test_plate_columns_are_not_used_as_other_boxes(flags, options):
    with pytest.raises(InputError, match="plate"):
        prepare_inputs(Job.build(flags | options))


def test_label_none_is_a_label_and_kind_ignores_case(flags):
    with pytest.raises(InputError, match="none"):
        prepare_inputs(Job.build(flags | {"kind": "Detector", "label": "none"}))
