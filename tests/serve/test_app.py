import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.parser import text_string_to_metric_families

import mmr_dist
from mmr_dist.bundle.registry import Registry
from mmr_dist.data import images
from tests.bundle.brightness import (
    Brightness,
    brightness_kind,  # noqa: F401
)
from tests.serve.helpers import encode_png, run_server, wait_for_workers, wait_until


@pytest.fixture
def bundle(tmp_path):
    return Registry(tmp_path).publish("gate", Brightness()).uri


def read_metrics(client):
    families = text_string_to_metric_families(client.get("/metrics").text)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def send_raw_request(client, head):
    connection = socket.create_connection((client.base_url.host, client.base_url.port), timeout=60)
    connection.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\n" + head + b"\r\n\r\n")
    return connection


def test_body_and_form_uploads_match_python_predictions(bundle):
    objects = [prediction.to_json() for prediction in mmr_dist.load(bundle).predict(encode_png(200))]
    with run_server(bundle) as client:
        assert client.post("/predict", content=encode_png(200)).json() == {"bundle": "gate:1", "objects": objects}
        assert client.post("/predict", files={"image": encode_png(200)}).json()["objects"] == objects
        assert client.post("/predict?min_score=0.99", content=encode_png(200)).json()["objects"][0]["label"] is None
        assert client.get("/bundle").json()["labels"] == ["dark", "light"]
        samples = read_metrics(client)

    assert samples["mmr_requests_total", "/predict", "200"] == samples["mmr_request_seconds_count", "/predict"] == 3
    assert (samples["mmr_objects_total", "false"], samples["mmr_bundle_info", "gate:1", "brightness"]) == (1, 1)


def test_error_responses_name_cause_and_version(bundle, tmp_path):
    image_path = tmp_path / "photo.png"
    image_path.write_bytes(encode_png(0))
    cases = [
        ("/predict", {}, 400, "holds no image"),
        ("/predict", {"files": {"a": encode_png(0), "b": encode_png(0)}}, 400, "one image file"),
        ("/predict", {"files": {"image": encode_png(0)}, "data": {"min_score": "1"}}, 400, "query string"),
        ("/predict", {"content": b"--", "headers": {"content-type": "multipart/form-data"}}, 400, "boundary"),
        ("/predict", {"content": encode_png(0)[:45]}, 422, "truncated"),
        ("/predict", {"content": str(image_path).encode()}, 422, "not a readable"),
        (f"/predict?image={image_path}", {"content": encode_png(0)}, 422, "'image' is wrong"),
        ("/predict?min_score=nan", {"content": encode_png(0)}, 422, "'min_score' is wrong"),
        ("/predict?plate=1,2", {"content": encode_png(0)}, 422, "X,Y,W,H"),
        ("/verify", {"content": encode_png(0)}, 422, "'expect' is wrong"),
        ("/verify?expect=vw", {"content": encode_png(0)}, 422, "needs a vehicle bundle"),
        ("/elsewhere", {}, 404, "Not Found"),
    ]
    with run_server(bundle) as client:
        for path, request, status, reason in cases:
            response = client.post(path, **request)
            assert (response.status_code, response.json()["bundle"]) == (status, "gate:1"), path
            assert reason in response.json()["error"]
        assert read_metrics(client)["mmr_requests_in_hand",] == 0


def test_concurrent_request_runs_in_worker_process(bundle, monkeypatch):
    expected = [prediction.to_json() for prediction in mmr_dist.load(bundle).predict(encode_png(200))]
    entered, release = threading.Event(), threading.Event()
    with run_server(bundle, workers=2, max_pixels=100) as client, ThreadPoolExecutor(1) as pool:
        wait_for_workers(client, 1)
        monkeypatch.setattr(Brightness, "predict", lambda *_, **__: entered.set() or (release.wait(60) and []))
        pool.submit(client.post, "/predict", content=encode_png(0))
        entered.wait(60)
        responses = [
            client.post("/predict", content=body)
            for body in (encode_png(200), encode_png(0)[:45], encode_png(0, (101, 1)))
        ]
        release.set()

    assert [response.status_code for response in responses] == [200, 422, 413]
    assert responses[0].json()["objects"] == expected


def test_oversized_uploads_are_rejected_before_decoding(bundle, monkeypatch):
    monkeypatch.setattr(images, "_decode_pixels", None)
    with run_server(bundle, max_bytes=1000, max_pixels=100) as client:
        with send_raw_request(client, b"Content-Length: 1001") as unsent:
            assert unsent.recv(12) == b"HTTP/1.1 413"
        assert client.post("/predict", content=iter([bytes(600)] * 2)).status_code == 413
        assert client.post("/predict", files={"image": bytes(3_000_000)}).status_code == 413
        too_wide = client.post("/predict", content=encode_png(0, (101, 1)))
        assert (too_wide.status_code, "101 x 1 pixels" in too_wide.text) == (413, True)


def test_stalled_upload_times_out_and_releases_capacity(bundle):
    with run_server(bundle, workers=1, queue=0, upload_seconds=0.2) as client:
        with send_raw_request(client, b"Content-Length: 10") as stalled:
            assert stalled.recv(12) == b"HTTP/1.1 408"
        assert client.post("/predict", content=encode_png(0)).is_success


def test_overload_returns_503_while_in_flight_requests_finish(bundle, monkeypatch):
    release = threading.Event()
    with run_server(bundle, workers=1, queue=1) as client, ThreadPoolExecutor(2) as pool:
        monkeypatch.setattr(Brightness, "predict", lambda *_, **__: release.wait(60) and [])
        in_flight = [pool.submit(client.post, "/predict", content=encode_png(0)) for _ in range(2)]
        wait_until(lambda: read_metrics(client)["mmr_requests_in_hand",] == 2)

        rejected = client.post("/predict", content=encode_png(0))
        alive = client.get("/health")
        release.set()

        assert (rejected.status_code, rejected.headers["retry-after"], alive.status_code) == (503, "1", 200)
        assert [future.result().status_code for future in in_flight] == [200, 200]


def test_liveness_succeeds_before_readiness(bundle, monkeypatch):
    compiled = threading.Event()
    monkeypatch.setattr(Brightness, "predict", lambda *_, **__: compiled.wait(60) and [])
    with run_server(bundle, wait=False) as client:
        assert (client.get("/health").status_code, client.get("/ready").status_code) == (200, 503)
        assert [client.get(f"/v2/health/{probe}").status_code for probe in ("live", "ready")] == [200, 503]
        compiled.set()
        wait_until(lambda: client.get("/ready").is_success)


def test_token_protects_model_routes(bundle):
    protected_routes = [("POST", "/predict"), ("POST", "/verify?expect=a"), ("GET", "/bundle"), ("GET", "/metrics")]
    protected_routes += [("POST", "/preview"), ("GET", "/v2"), ("GET", "/v2/models/gate")]
    protected_routes += [("POST", "/v2/models/gate/infer"), ("POST", "/v2/models/gate/versions/1/infer")]
    with run_server(bundle, token="sesame") as client:
        for header in (b"", b"Bearer", b"Bearer sesam", b"Basic sesame", b"Bearer \xff"):
            for method, path in protected_routes:
                assert client.request(method, path, headers={"authorization": header}).status_code == 401
        assert client.post("/predict", content=encode_png(0), headers={"authorization": "Bearer sesame"}).is_success
        assert client.get("/health", headers={"host": "gate-server"}).is_success
        assert all(client.get(path).is_success for path in ("/", "/health", "/ready", "/openapi.json"))
        assert all(
            client.get(f"/v2/{path}").is_success for path in ("health/live", "health/ready", "models/gate/ready")
        )


def test_queued_requests_of_disconnected_clients_never_run(bundle, monkeypatch):
    release, levels = threading.Event(), []
    with run_server(bundle) as client, ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(
            Brightness, "predict", lambda _, rgb, **__: levels.append(rgb.max()) or (release.wait(60) and [])
        )
        running = pool.submit(client.post, "/predict", content=encode_png(1))
        wait_until(lambda: levels)
        body = encode_png(2) + bytes(200_000)  # above the size at which Uvicorn pauses reading
        for _ in range(5):
            with send_raw_request(client, b"Content-Length: %d" % len(body)) as connection:
                connection.sendall(body)
                wait_until(lambda: read_metrics(client)["mmr_requests_in_hand",] == 2)
            wait_until(lambda: read_metrics(client)["mmr_requests_in_hand",] == 1)
        release.set()

        assert running.result().is_success
        assert client.post("/predict", content=encode_png(3)).is_success
        assert read_metrics(client)["mmr_requests_total", "/predict", "499"] == 5
    assert levels == [1, 3]


def test_foreign_host_and_origin_are_rejected_without_token(bundle):
    with run_server(bundle, allowed_hosts=["Cars.example"]) as client:
        port = client.base_url.port
        cases = [
            ({"host": f"localhost:{port}", "origin": f"http://localhost:{port}"}, 200),
            ({"host": f"[::1]:{port}"}, 200),
            ({"host": "cars.example"}, 200),
            ({"origin": "https://cars.example"}, 200),
            ({"host": "other.example"}, 403),
            ({"host": "other.example", "origin": "http://other.example"}, 403),
            ({"origin": "https://other.example"}, 403),
            ({"origin": "http://127.0.0.1:1"}, 403),
            ({"origin": "null"}, 403),
        ]
        for headers, status in cases:
            assert client.post("/predict", content=encode_png(0), headers=headers).status_code == status, headers
        assert "--allow-host" in client.get("/v2", headers={"host": "other.example"}).json()["error"]
