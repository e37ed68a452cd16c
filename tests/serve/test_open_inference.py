"""The Open Inference Protocol, through Triton's stock HTTP client and as plain JSON."""

import base64
import json
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import tritonclient.http as triton
import yaml
from tritonclient.utils import InferenceServerException

import mmr_dist
from mmr_dist.bundle.registry import Registry
from tests.bundle.brightness import Brightness, brightness_kind  # noqa: F401
from tests.bundle.samples import KINDS, assert_same_objects, get_latest_sample, read_expected_objects
from tests.serve.helpers import encode_png, run_server

INFER_PATH = "/v2/models/gate/infer"


def connect_triton(client):
    return closing(triton.InferenceServerClient(client.base_url.netloc.decode(), network_timeout=300))


def create_input(name, values, datatype="BYTES", binary_data=True):
    array = np.array(values, object if datatype == "BYTES" else np.float32)
    return triton.InferInput(name, list(array.shape), datatype).set_data_from_numpy(array, binary_data)


def create_json_input(*images, **overrides):
    data = [base64.b64encode(image).decode() for image in images]
    return {"name": "image", "datatype": "BYTES", "shape": [len(images)], "data": data, **overrides}


@pytest.fixture
def bundle(tmp_path):
    return Registry(tmp_path).publish("gate", Brightness(["dark", "Škoda"])).uri


@pytest.mark.parametrize("kind", KINDS)
def test_triton_client_gets_expected_objects_for_batch(kind):
    expected = read_expected_objects(get_latest_sample(kind))
    with run_server(str(get_latest_sample(kind) / "bundle.zip")) as client, connect_triton(client) as stock:
        assert stock.is_server_live() and stock.is_server_ready() and stock.is_model_ready(kind, "1")
        assert not stock.is_model_ready("other") and not stock.is_model_ready(kind, "2")
        assert stock.get_server_metadata()["extensions"] == ["binary_tensor_data"]
        metadata = stock.get_model_metadata(kind)
        result = stock.infer(kind, [create_input("image", [path.read_bytes() for path in expected])], request_id="7")

    assert [tensor["name"] for tensor in metadata["inputs"]] == ["image", "plate", "expect"][
        : 3 if kind == "vehicle" else 1
    ]
    assert [result.get_response()[key] for key in ("model_name", "model_version", "id")] == [kind, "1", "7"]
    for index, objects in enumerate(expected.values()):
        assert_same_objects(json.loads(result.as_numpy("objects")[index]), objects)
        assert result.as_numpy("label")[index].decode() == (objects[0]["label"] or "")
        assert result.as_numpy("score")[index] == pytest.approx(objects[0]["score"], abs=0.02)
        assert result.as_numpy("box")[index] == pytest.approx(objects[0]["box"], abs=1)


def test_plates_and_claims_give_same_verdicts_as_python():
    directory = get_latest_sample("vehicle")
    path, (car, *_) = next(iter(read_expected_objects(directory).items()))
    x, y, width, height = car["box"]
    plate = np.float32([x + width * 0.32, y + height * 0.55, width * 0.36, height * 0.2]).tolist()
    claims, plates = [car["label"], car["label"], "no such car"], [None, plate, None]
    model = mmr_dist.load(directory / "bundle.zip")
    expected = [model.verify(path, claim, plate=box) for claim, box in zip(claims, plates, strict=True)]
    token = {"Authorization": "Bearer sesame"}

    with run_server(str(directory / "bundle.zip"), token="sesame") as client, connect_triton(client) as stock:
        for is_binary in (True, False):
            inputs = [
                create_input("plate", [box or [0] * 4 for box in plates], "FP32", is_binary),
                create_input("image", [path.read_bytes()] * 3),
                create_input("expect", claims, binary_data=is_binary),
            ]
            outputs = [
                triton.InferRequestedOutput("verdict", False),
                *map(triton.InferRequestedOutput, ("reason", "box")),
            ]
            result = stock.infer("vehicle", inputs, outputs=outputs, headers=token)

            assert result.get_output("verdict")["data"] == [verification.verdict for verification in expected]
            assert result.as_numpy("reason").tolist() == [verification.reason.encode() for verification in expected]
            assert result.as_numpy("box")[1] == pytest.approx(expected[1].to_json()["object"]["box"], abs=0.01)
        strict = stock.infer("vehicle", inputs, headers=token, parameters={"min_score": 1})
        assert (strict.as_numpy("label")[0], strict.as_numpy("verdict")[0]) == (b"", b"match")
        with pytest.raises(InferenceServerException, match="Authorization"):
            stock.infer("vehicle", inputs)
    assert (expected[0].verdict, expected[2].verdict) == ("match", "unsure")


def test_json_batch_keeps_its_order_across_workers(bundle):
    levels = [255, 0, 0, 255, 128] * 4
    request = {"inputs": [create_json_input(*map(encode_png, levels))], "parameters": {"min_score": 0.9}}
    with run_server(bundle, workers=2) as client:
        outputs = {output["name"]: output for output in client.post(INFER_PATH, json=request).json()["outputs"]}
    assert outputs["label"]["data"] == ["Škoda", "dark", "dark", "Škoda", ""] * 4
    assert (outputs["box"]["shape"], outputs["box"]["data"]) == ([20, 4], [0, 0, 8, 6] * 20)


def test_invalid_requests_get_status_and_cause(bundle):
    image = create_json_input(encode_png(0))

    def create_binary_request(data, declared_size):
        header = json.dumps({"inputs": [image | {"data": None, "parameters": {"binary_data_size": declared_size}}]})
        return {"content": header.encode() + data, "headers": {"Inference-Header-Content-Length": str(len(header))}}

    json_cases = [
        ({}, 400, "inputs: Field required"),
        ({"inputs": [image | {"name": "photo"}]}, 400, "no input 'photo'. Its inputs are: image"),
        ({"inputs": [image, image]}, 400, "listed twice"),
        ({"inputs": [image | {"datatype": "UINT8"}]}, 400, "datatype BYTES"),
        ({"inputs": [image | {"shape": [2]}]}, 400, "not BYTES of shape [2]"),
        ({"inputs": [image | {"shape": [1, 10**12]}]}, 400, "must have shape [1]"),
        ({"inputs": [image | {"shape": [257]}]}, 400, "1 to 256"),
        ({"inputs": [image | {"data": ["photo.png"]}]}, 400, "base64"),
        ({"inputs": [image], "outputs": [{"name": "verdict"}]}, 400, "no output 'verdict'"),
        ({"inputs": [image], "parameters": {"min_scor": 1}}, 400, "min_scor"),
        ({"inputs": [create_json_input(encode_png(0), b"text")]}, 400, "Batch element 1: The image is not a readable"),
        ({"inputs": [create_json_input(encode_png(0, (101, 1)))]}, 413, "Batch element 0 has 101 x 1 pixels"),
        ({"inputs": [create_json_input(bytes(2000))]}, 413, "limit of 2,000 bytes"),
    ]
    cases = [
        *(({"json": body}, status, cause) for body, status, cause in json_cases),
        (create_binary_request(b"abc", 9), 400, "add up to"),
        (create_binary_request(b"\x09\0\0\0abc", 7), 400, "not BYTES of shape [1]"),
        ({"content": b"{}", "headers": {"Inference-Header-Content-Length": "-1"}}, 400, "number of bytes"),
        ({"content": b"{}", "headers": {"Content-Encoding": "gzip"}}, 400, "compressed"),
    ]
    with run_server(bundle, max_bytes=2000, max_pixels=100) as client:
        for request, status, cause in cases:
            response = client.post(INFER_PATH, **request)
            assert (response.status_code, cause in response.json()["error"]) == (status, True), response.text
        assert client.post("/v2/models/other/infer", json={"inputs": [image]}).status_code == 404


def test_kserve_manifest_matches_server(bundle):
    manifest = yaml.safe_load((Path(__file__).parents[2] / "deploy/kserve/inference-service.yaml").read_text())
    (container,) = manifest["spec"]["predictor"]["containers"]
    assert container["image"] == f"mmr-serve:{mmr_dist.__version__}"
    assert "MMR_TOKEN" in {variable["name"] for variable in container["env"]}
    with run_server(bundle, token="sesame") as client:
        assert client.get(f"/v2/models/{manifest['metadata']['name']}/ready").is_success
        for probe in (container[name]["httpGet"] for name in ("readinessProbe", "livenessProbe")):
            assert client.get(probe["path"]).is_success
            assert str(probe["port"]) == container["command"][-1]
