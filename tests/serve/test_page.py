"""The front page, in Chromium."""

import io

import pytest
from PIL import Image

from mmr_dist.bundle.registry import Registry
from tests.browser import page  # noqa: F401
from tests.bundle.brightness import (
    Brightness,
    brightness_kind,  # noqa: F401
)
from tests.bundle.samples import get_latest_sample, read_expected_objects
from tests.serve.helpers import encode_png, run_server

pytestmark = pytest.mark.slow
playwright = pytest.importorskip("playwright.sync_api")

DROP = """([bytes, name]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
    document.getElementById("drop").dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""
PIXEL = """([x, y]) => {
    const canvas = document.getElementById("photo");
    return [...canvas.getContext("2d").getImageData(x * canvas.width, y * canvas.height, 1, 1).data];
}"""


def test_dropped_image_shows_box_ranking_and_verdict(page, tmp_path):  # noqa: F811
    image_path, (car, *_) = next(iter(read_expected_objects(get_latest_sample("vehicle")).items()))
    with run_server(str(image_path.with_name("bundle.zip"))) as client:
        page.goto(str(client.base_url))
        page.evaluate(DROP, [list(image_path.read_bytes()), image_path.name])
        playwright.expect(page.locator("#status")).to_contain_text("vehicle:1 found 1 object", timeout=60_000)

        assert page.locator(".ranked span:first-child").all_inner_texts() == [
            entry["label"] for entry in car["ranking"]
        ]
        x, y, width, height = car["box"]
        assert page.evaluate(PIXEL, [(x + width / 2) / 320, (y + height) / 240]) == [0x40, 0xC4, 0xFF, 255]

        page.fill("#expect", car["label"])
        page.click("button")
        playwright.expect(page.locator("#verdict strong")).to_have_text("match", timeout=60_000)
        page.screenshot(path=tmp_path / "page.png")


def test_page_requests_token_shows_errors_and_escapes_labels(page, tmp_path):  # noqa: F811
    label = "<img src=x onerror=document.body.remove()>"
    bundle = Registry(tmp_path).publish("gate", Brightness([label, "light"])).uri
    status = playwright.expect(page.locator("#status"))
    with run_server(bundle, token="sesame") as client:
        page.goto(str(client.base_url))
        status.to_have_text("This server needs its token.", timeout=60_000)
        page.fill("#token", "sesame")
        page.set_input_files("#file", {"name": "notes.png", "mimeType": "image/png", "buffer": b"no image"})
        status.to_contain_text("not a readable", timeout=60_000)
        page.set_input_files("#file", {"name": "dark.png", "mimeType": "image/png", "buffer": encode_png(0)})
        playwright.expect(page.locator("h2")).to_have_text(f"{label} 1.00", timeout=60_000)
        assert page.locator("img").count() == 0


@pytest.fixture
def vehicle_page(page):  # noqa: F811
    """The page of a vehicle bundle with a sample image loaded, and that image's path and expected car."""
    image_path, (car, *_) = next(iter(read_expected_objects(get_latest_sample("vehicle")).items()))
    with run_server(str(image_path.with_name("bundle.zip"))) as client:
        page.goto(str(client.base_url))
        page.set_input_files("#file", image_path)
        wait_for_status(page, "found 1 object")
        yield page, image_path, car


def wait_for_status(tab, text):
    playwright.expect(tab.locator("#status")).to_contain_text(text, timeout=60_000)


def submit_claim(tab, claim):
    tab.fill("#expect", claim)
    tab.press("#expect", "Enter")
    wait_for_status(tab, "found 1 object")


def select_image(tab, name, content):
    tab.set_input_files("#file", {"name": name, "mimeType": "application/octet-stream", "buffer": content})


def test_verdicts_are_distinct_announced_and_never_stale(vehicle_page):
    tab, _, car = vehicle_page
    # The sample bundle had too few training images to ever return a mismatch.
    other_label = car["ranking"][-1]["label"]
    tab.route(
        f"**/verify?expect={other_label}",
        lambda route: route.fulfill(json=route.fetch().json() | {"verdict": "mismatch"}),
    )
    x, y, width, height = car["box"]
    colors = set()
    for claim, verdict in [(car["label"], "match"), (other_label, "mismatch"), ("tractor", "unsure")]:
        tab.fill("#expect", claim)
        assert not tab.is_visible("#verdict")
        submit_claim(tab, claim)
        assert tab.text_content("[aria-live] #verdict strong") == verdict
        assert f"Expected {claim}." in tab.text_content("#verdict")
        assert "The verified car." in tab.text_content("article")
        box_color = tab.evaluate(PIXEL, [(x + width / 2) / 320, (y + height) / 240])[:3]
        playwright.expect(tab.locator("#verdict")).to_have_css("background-color", f"rgb{tuple(box_color)}")
        colors.add(tuple(box_color))
    assert len(colors) == 3
    assert tab.locator("#verdict button").count() == 0


def test_misspelled_claim_gets_suggestion(vehicle_page):
    tab, _, car = vehicle_page
    submit_claim(tab, car["label"][:-2] + car["label"][-1])
    tab.get_by_role("button", name=f"Did you mean {car['label']}?").click()
    playwright.expect(tab.locator("#verdict strong")).to_have_text("match", timeout=60_000)


def test_minimum_score_cannot_contradict_verdict(vehicle_page):
    tab, _, car = vehicle_page
    tab.fill("#min-score", "1")
    submit_claim(tab, "")
    assert "unknown" in tab.text_content("h2")
    submit_claim(tab, car["label"])
    assert tab.is_disabled("#min-score")
    assert (tab.text_content("#verdict strong"), tab.text_content("h2").split()[0]) == ("match", car["label"])


def test_plate_box_is_drawn_and_dropped_with_its_image(vehicle_page):
    tab, _, _ = vehicle_page
    tab.fill("#plate", "100,150,80,20")
    tab.press("#plate", "Enter")
    wait_for_status(tab, "around the plate box")
    assert min(tab.evaluate(PIXEL, [170 / 320, 150 / 240])) == 255
    select_image(tab, "room.png", encode_png(128, (320, 240)))
    wait_for_status(tab, "found no objects")
    assert tab.input_value("#plate") == ""


def test_network_failures_say_what_to_do(vehicle_page):
    tab, _, _ = vehicle_page
    tab.clock.install()
    for handler, message in [
        (lambda route: route.abort("connectionrefused"), "Check that mmr serve is running"),
        (lambda route: route.fulfill(status=502, body="<html>Bad Gateway</html>"), "(HTTP 502). Check the proxy"),
        (lambda route: route.fulfill(status=413, body="<html>Too large</html>"), "Choose a smaller photo"),
    ]:
        tab.route("**/predict*", handler)
        tab.click("form button")
        wait_for_status(tab, message)
    tab.route("**/predict*", lambda route: None)
    with tab.expect_request("**/predict*"):
        tab.click("form button")
    tab.clock.fast_forward(46_000)
    wait_for_status(tab, "did not respond within 45 seconds")


def test_webp_is_drawn_upright(vehicle_page):
    tab, _, _ = vehicle_page
    stored, exif, file = Image.new("RGB", (400, 200), "black"), Image.Exif(), io.BytesIO()
    stored.paste("white", (0, 0, 200, 200))
    exif[0x0112] = 6  # the stored left half is the upright top half
    stored.save(file, "WEBP", exif=exif)
    select_image(tab, "rotated.webp", file.getvalue())
    wait_for_status(tab, "in rotated.webp")
    assert tab.evaluate("[photo.width, photo.height]") == [200, 400]
    assert tab.evaluate(PIXEL, [0.75, 0.25])[0] > 240 > 15 > tab.evaluate(PIXEL, [0.25, 0.75])[0]


def test_result_fits_phone_screen(vehicle_page):
    tab, image_path, car = vehicle_page
    tab.set_viewport_size({"width": 390, "height": 664})
    tab.fill("#expect", car["label"])
    select_image(tab, f"{'x' * 100}.jpg", image_path.read_bytes())
    wait_for_status(tab, "xxx.jpg")
    tab.evaluate("scrollTo(0, 0)")
    assert tab.evaluate("document.documentElement.scrollWidth") == 390
    for selector in ("#verdict", "#photo"):
        playwright.expect(tab.locator(selector)).to_be_in_viewport(ratio=0.9)
