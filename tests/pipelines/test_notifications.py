import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from prefect.blocks.notifications import CustomWebhookNotificationBlock

from mmr_dist import pipelines
from mmr_dist.core.errors import InputError
from tests.helpers import LOGO, run_mmr, write_data

pytestmark = pytest.mark.usefixtures("prefect_api", "client")

BLOCK = "custom-webhook/alerts"


@pytest.fixture
def messages():
    """The messages that a loopback webhook has received through the block `BLOCK`."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))) | {"path": self.path})
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        CustomWebhookNotificationBlock(
            name="alerts",
            url=f"http://127.0.0.1:{server.server_port}/{{{{token}}}}",
            json_data={"subject": "{{subject}}", "body": "{{body}}"},
            secrets={"token": "hunter2"},
        ).save("alerts", overwrite=True)
        yield received
        server.shutdown()


def test_failed_run_sends_its_cause(messages, tmp_path):
    with pytest.raises(InputError, match="nowhere") as raised:
        pipelines.train_logo(tmp_path / "nowhere", "gate", home=tmp_path, notify=[BLOCK])
    assert messages == [{"subject": "Training of gate failed", "body": str(raised.value), "path": "/hunter2"}]


def test_unknown_block_fails_before_training(tmp_path):
    with pytest.raises(InputError, match="no block 'slack-webhook/missing'"):
        pipelines.train_logo(tmp_path, "gate", home=tmp_path, notify=["slack-webhook/missing"])


@pytest.mark.slow
def test_command_notifies_of_missing_data(messages, tmp_path, scheduler):
    (tmp_path / "job.toml").write_text(f'kind = "logo"\nname = "gate"\ndata = "nowhere"\nnotify = ["{BLOCK}"]\n')
    assert run_mmr("train", "--config", "job.toml", "--scheduler", scheduler, cwd=tmp_path).returncode == 2
    assert [message["subject"] for message in messages] == ["Training of gate failed"]


@pytest.mark.slow
def test_only_a_rejected_promotion_is_notified(messages, tmp_path, scheduler):
    data, test = write_data("logo", tmp_path / "train"), write_data("logo", tmp_path / "test", seed=1)
    options = {"test": test, "settings": LOGO, "home": tmp_path, "scheduler": scheduler, "notify": [BLOCK]}
    options["promote"] = {"min_objects": 10, "floor": 0.6}
    assert pipelines.train_logo(data, "gate", **options).promotion["promoted"]
    assert not messages

    first, second, _ = sorted(data.iterdir())
    for source, target in ((first, data / "swap"), (second, first), (data / "swap", second)):
        source.rename(target)
    reason = pipelines.train_logo(data, "gate", **options).promotion["reason"]
    (message,) = messages
    assert message["subject"] == "gate:2 was not promoted"
    assert reason in message["body"]
