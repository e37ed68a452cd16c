"""The OpenAPI description against the real server, with a vehicle bundle."""

import subprocess
import sys
from pathlib import Path

import pytest

import mmr_dist
from mmr_dist.serve import schemas
from tests.bundle.samples import assert_same_objects, get_latest_sample, read_expected_objects
from tests.serve.helpers import run_server


def test_responses_match_openapi_schemas():
    directory = get_latest_sample("vehicle")
    image_path, objects = next(iter(read_expected_objects(directory).items()))
    x, y, width, height = objects[0]["box"]
    plate = (x + width * 0.32, y + height * 0.55, width * 0.36, height * 0.2)
    bundle = mmr_dist.load(directory / "bundle.zip")
    claims = [{"expect": label} for label in (*bundle.labels, "no such car")]
    claims.append({"expect": bundle.labels[0], "plate": ",".join(map(str, plate))})

    with run_server(str(directory / "bundle.zip")) as client:
        prediction = client.post("/predict", content=image_path.read_bytes()).json()
        verdicts = [client.post("/verify", params=claim, content=image_path.read_bytes()).json() for claim in claims]

    assert schemas.PredictResponse.model_validate(prediction).model_dump(exclude_unset=True) == prediction
    assert_same_objects(prediction["objects"], objects)
    for claim, verdict in zip(claims, verdicts, strict=True):
        assert verdict == {"bundle": "vehicle:1", **bundle.verify(image_path, **claim).to_json()}
    assert {"match", "unsure"} <= {schemas.VerifyResponse.model_validate(verdict).verdict for verdict in verdicts}


@pytest.mark.slow
def test_schemathesis_reports_no_failures(tmp_path):
    # Random bytes fit the schema of an upload and are still no image, so valid requests may be rejected.
    checks = ["--checks", "all", "--exclude-checks", "positive_data_acceptance"]
    with run_server(str(get_latest_sample("vehicle") / "bundle.zip"), token="sesame") as client:
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{client.base_url}/openapi.json", *checks]
        command += ["--header", "Authorization: Bearer sesame", "--seed", "0", "--max-examples", "50"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
