import pytest

from mmr_dist.core.errors import InputError
from mmr_dist.pipelines.job import Job

JOB = """kind = "detector"
name = "gate"
data = "photos/train"
workers = 3

[settings]
negatives = 5000
rounds = 64

[promote]
floor = 0.95
"""


def build_job(tmp_path, text, **flags):
    (tmp_path / "job.toml").write_bytes(text.encode())
    return Job.build(flags, tmp_path / "job.toml")


def test_paths_are_relative_to_job_file_and_flags_override(tmp_path, monkeypatch):
    monkeypatch.chdir("/")
    job = build_job(
        tmp_path, JOB, test="elsewhere", seed=None, scheduler="tcp://127.0.0.1:1", settings={"rounds": "32"}
    )
    assert (job.data, job.test, job.workers) == (f"{tmp_path}/photos/train", "/elsewhere", None)
    assert (job.resolve_settings().negatives, job.resolve_settings().rounds, job.promote.floor) == (5000, 32, 0.95)


def test_windows_encoding_and_separators_are_accepted(tmp_path):
    windows = "\ufeff" + JOB.replace('"photos/train"', "'photos\\train'").replace("\n", "\r\n")
    assert build_job(tmp_path, windows) == build_job(tmp_path, JOB)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("workers", "wrkers", "no key 'wrkers'. Did you mean 'workers'?"),
        ("floor", "flor", "no key 'promote.flor'. Did you mean 'floor'?"),
        ("0.95", "95", "'promote.floor' cannot be 95"),
        ("negatives", "negativs", "Did you mean 'negatives'?"),
        ('"detector"', '"detecter"', "Did you mean 'detector'?"),
        ('"gate"', '"../gate"', "is not allowed"),
        ('"gate"', "gate", "not valid TOML"),
        ("workers = 3", 'notify = "https://127.0.0.1/hook"', "block names, not URLs"),
        ('name = "gate"', "", "'name' is missing"),
        ("photos/train", "photos\\train", "forward slashes"),
        ("photos/train", "s3://key:secret@bucket/photos", "AWS_ACCESS_KEY_ID"),
    ],
)
def test_invalid_job_error_names_the_cause(tmp_path, old, new, message):
    with pytest.raises(InputError) as raised:
        build_job(tmp_path, JOB.replace(old, new))
    assert message in str(raised.value)
