import pytest

from mmr_dist.core.errors import InputError
from mmr_dist.core.hashing import compute_digest
from mmr_dist.pipelines.job import Job
from mmr_dist.vehicle.settings import VehicleSettings


def resolve_with_table(path, text, encoding="utf-8"):
    path.write_text(text, encoding=encoding)
    return VehicleSettings.resolve("default", {"registrations": str(path)})


def test_setting_aliases_need_no_prefix():
    overrides = {
        "negatives": "50000",
        "filters": 900,
        "rounds": 64,
        "keep": 0.1,
        "make-model.rounds": 7,
        "boxes": "plates",
    }
    settings = VehicleSettings.resolve("default", overrides)

    assert (settings.detector.negatives, settings.detector.filters, settings.detector.rounds) == (50_000, 900, 64)
    assert (settings.make_model.keep, settings.make_model.rounds, settings.takes_plates) == (0.1, 7, True)


def test_paper_recipe_applies_to_every_component():
    settings = VehicleSettings.resolve("paper")

    assert all(
        component == type(component).resolve("paper")
        for component in (settings.detector, settings.make_model, settings.logo)
    )


def test_the_detector_cannot_be_limited_to_one_label():
    with pytest.raises(InputError, match="learns every box"):
        VehicleSettings.resolve("default", {"detector.label": "vw_polo"})


def test_the_content_of_the_table_counts_and_not_its_path_order_or_dialect(tmp_path):
    plain = resolve_with_table(tmp_path / "a.csv", "registration,label\nŠkoda Fabia,fabia\nPunto,punto\n")
    saved = resolve_with_table(
        tmp_path / "b.csv", "Label;Registration\r\npunto;Punto\r\n\r\nfabia;Škoda Fabia", "utf-8-sig"
    )
    edited = resolve_with_table(tmp_path / "a.csv", "registration,label\nŠkoda Fabia,fabia\nPunto,punto_new\n")

    assert compute_digest(plain) == compute_digest(saved) != compute_digest(edited)
    assert str(tmp_path) not in plain.model_dump_json()


@pytest.mark.parametrize(
    ("text", "message"),
    [("Punto,punto\n", "`registration` and `label`"), ("registration,label\nPunto,\n", "line 2 needs both")],
)
def test_invalid_table_error_names_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        resolve_with_table(tmp_path / "table.csv", text)


def test_a_job_files_table_is_relative_to_that_file(tmp_path):
    (tmp_path / "table.csv").write_text("registration,label\nPunto,punto\n")
    job = tmp_path / "job.toml"
    job.write_text('kind = "vehicle"\nname = "gate"\ndata = "photos"\n[settings]\nregistrations = "table.csv"\n')

    assert Job.build({}, job).resolve_settings().registrations == (("Punto", "punto"),)
