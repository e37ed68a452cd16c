import pytest

from mmr_dist.data.images import read_image
from mmr_dist.evaluation.metrics import compute_metrics
from mmr_dist.report.rendering import ReportPage, SplitResult, render_page
from tests.browser import page  # noqa: F401
from tests.bundle.brightness import brightness_kind  # noqa: F401
from tests.evaluation.factories import extract_text, make_classification, make_manifest, make_predictions, make_sample
from tests.serve.helpers import encode_png


def test_bundle_without_metrics_is_marked_not_measured():
    assert "Not measured" in extract_text(render_page(ReportPage("Training report", make_manifest(), [])))


def test_change_section_lists_metrics_labels_and_settings():
    before = make_manifest(
        1, ("a", "b"), metrics={"test": {"accuracy": 0.9}}, settings={"plate": {"side": 1}, "keep": 2}
    )
    after = make_manifest(
        2, ("a", "c"), metrics={"test": {"accuracy": 0.875}}, settings={"plate": {"side": 3}, "keep": 2}
    )
    change = (
        extract_text(render_page(ReportPage("", after, [], before)))
        .partition("Change from gate:1")[2]
        .partition("Details")[0]
    )

    for expected in ("Adds c. Drops b.", "Test top-1 90.0% 87.5% -2.5 points", "plate.side 1 3"):
        assert expected in change
    assert "keep" not in change


def test_stages_with_the_same_title_are_summed():
    stages = [{"title": "Mining", "seconds": 1.5, "steps": 4, "reused": 1}] * 2
    assert "Mining 3.0 8 2" in extract_text(render_page(ReportPage("", make_manifest(), [], stages=stages)))


def test_page_size_and_image_count_are_bounded(tmp_path):
    (tmp_path / "a.png").write_bytes(encode_png(0))
    errors = [
        (make_sample(tmp_path / "a.png", label=f"model {n % 250}"), [make_classification(f"model {n % 241}")])
        for n in range(2000)
    ]
    result = SplitResult("Test", "", compute_metrics("logo", errors))
    html = render_page(
        ReportPage("", make_manifest(), [result, result], listings={"Skipped files": ["a.jpg is empty"] * 50_000})
    )

    assert html.count(b'aria-label="Photo"') == 12
    assert len(html) < 300_000


def test_absolute_paths_are_redacted(tmp_path):
    result = SplitResult("Test", "", compute_metrics("logo", make_predictions("ab")))
    content = ReportPage(
        "",
        make_manifest(settings={"table": f"{tmp_path}/table.csv"}),
        [result],
        notes=[f"Read {tmp_path}/boxes.csv."],
        listings={"Skipped files": [f"{tmp_path}/a.jpg is an empty file"]},
    )
    html = render_page(content).decode()
    assert "a.jpg is an empty file" in html
    assert tmp_path.name not in html
    assert "/nowhere" not in html


@pytest.mark.slow
def test_user_text_is_escaped_and_no_request_is_made_in_chromium(page, tmp_path):  # noqa: F811
    label = """"'><script>document.title="ran"</script><img src=a.png>{{7*7}}"""
    image_path = tmp_path / "<b>a.png"
    image_path.write_bytes(encode_png(200))
    others = make_predictions(*((f"model {index}",) * 2 for index in range(40)))
    metrics = compute_metrics(
        "logo", [(make_sample(image_path, label=label), [make_classification("model 1")]), *others]
    )
    result = SplitResult("Test", label, metrics, slices={label: {label: metrics.to_json()}})
    current = make_manifest(2, (label, "b"), settings={"label": label})
    (tmp_path / "report.html").write_bytes(
        render_page(ReportPage(label, current, [result], make_manifest(), notes=[label], listings={label: [label]}))
    )

    requests, messages = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: messages.append(message.text))  # what the page's own policy blocked
    page.goto((tmp_path / "report.html").as_uri(), wait_until="networkidle")

    assert [url for url in requests if not url.startswith("data:")] == [(tmp_path / "report.html").as_uri()]
    assert not messages
    assert page.title() == f"gate:2: {label}"
    assert page.locator("script, img, b").count() == 0
    assert page.locator(".mistakes figcaption strong").inner_text() == label
    assert page.locator(".grid tbody th").first.get_attribute("title") == label
    screenshot = read_image(page.locator(".mistakes svg").screenshot())
    assert screenshot[len(screenshot) // 2, screenshot.shape[1] // 2].tolist() == [200, 200, 200]
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 400
