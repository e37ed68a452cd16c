"""Exported graphs against `predict`: in ONNX's reference evaluator, and in ONNX Runtime under Node.js."""

import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from typer.testing import CliRunner

import mmr_dist
from benchmarks.onnx_export import compare_detections
from benchmarks.onnx_runtime.runner import install_runtime, run_graph
from mmr_dist.bundle.onnx_export import channels
from mmr_dist.bundle.onnx_export import images as image_graph
from mmr_dist.bundle.onnx_export.builder import GraphBuilder
from mmr_dist.bundle.onnx_export.descriptors import compute_dense_descriptors
from mmr_dist.bundle.registry import Registry
from mmr_dist.cli.main import app
from mmr_dist.core.crops import crop_and_resize, resize_image
from mmr_dist.core.errors import InputError
from mmr_dist.core.results import Rect
from mmr_dist.data.images import convert_to_grey, read_image
from mmr_dist.detector.channels import compute_channels
from mmr_dist.detector.model import Detector
from mmr_dist.embedding.checkpoint import convert_tensors
from mmr_dist.embedding.head import SVM_GAMMA, DiscriminantProjection, EmbeddingHead, normalize_rows
from mmr_dist.embedding.runtime import embed_image
from mmr_dist.make_model.alignment import create_rotation, warp_about_center
from mmr_dist.make_model.calibration import ScoreCalibration
from mmr_dist.make_model.embedding_classifier import EmbeddingClassifier, InputFrame
from mmr_dist.make_model.matching import KeypointSets
from mmr_dist.svm.predictor import SvmEnsemble
from mmr_dist.vehicle.model import _scale_box
from tests.bundle.samples import get_latest_sample, read_expected_objects
from tests.embedding.factories import HEAD_COUNT, create_tensors
from tests.make_model.synthetic import FRAME_SIZE, draw_rgb_front, get_classifier, get_extractor


def export_onnx(bundle, out, *flags):
    arguments = ["export", str(bundle), "--format", "onnx", "--out", str(out), *flags]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    return out


def export_model(model, directory):
    return export_onnx(Registry(directory).publish("model", model).uri, directory / "model.onnx")


def load_sample_model(kind):
    return mmr_dist.load(get_latest_sample(kind) / "bundle.zip").model


def assert_same_classification(outputs, prediction, labels):
    expected_scores = {entry.label: entry.score for entry in prediction.ranking}
    assert dict(zip(labels, outputs["scores"], strict=True)) == pytest.approx(expected_scores, abs=0.02)
    assert (None if outputs["unknown"][0] else labels[outputs["label_index"][0]]) == prediction.label


def create_variants(directory):
    """The sample images, then one of them at other sizes, upside down, and blank."""
    images = [read_image(path) for path in sorted(directory.glob("*.jpg"))]
    images += [cv2.resize(images[0], size) for size in [(1, 1), (23, 31), (333, 40), (1201, 900)]]
    return [*images, images[0][::-1].copy(), np.full((60, 80, 3), 90, np.uint8)]


@pytest.fixture(scope="module")
def runtime_script(tmp_path_factory):
    if not shutil.which("npm"):
        pytest.skip("ONNX Runtime runs under Node.js, which is not installed")
    return install_runtime(tmp_path_factory.mktemp("onnx-runtime"))


def test_logo_graph_is_standard_and_matches_predict(tmp_path):
    directory = get_latest_sample("logo")
    model = mmr_dist.load(directory / "bundle.zip")
    graph = onnx.load(export_onnx(directory / "bundle.zip", tmp_path / "logo.onnx"))
    metadata = {entry.key: entry.value for entry in graph.metadata_props}
    assert (metadata["bundle"], tuple(json.loads(metadata["labels"]))) == ("logo:1", model.labels)
    assert {node.domain for node in graph.graph.node} == {""}

    evaluator, rgb = ReferenceEvaluator(graph), read_image(directory / "0.jpg")
    outputs = dict(zip(evaluator.output_names, evaluator.run(None, {"image": rgb}), strict=True))
    assert_same_classification(outputs, model.predict(rgb)[0], model.labels)


def test_only_onnx_export_is_overwritten_and_only_on_request(tmp_path):
    bundle, out = get_latest_sample("logo") / "bundle.zip", tmp_path / "logo.onnx"
    original = export_onnx(bundle, export_onnx(bundle, out)).read_bytes()
    out.write_bytes(original.replace(b"logo:1", b"logo:2"))
    with pytest.raises(InputError, match="--overwrite"):
        export_onnx(bundle, out)
    assert export_onnx(bundle, out, "--overwrite").read_bytes() == original
    out.write_text("notes")
    with pytest.raises(InputError, match="does not replace it"):
        export_onnx(bundle, out, "--overwrite")


@pytest.mark.parametrize("setting", ["matcher=nearest", "channels=derivatives"])
def test_unsupported_model_names_alternative(setting, tmp_path):
    if setting == "matcher=nearest":
        model = load_sample_model("make-model")
        keypoints = model.classifier.keypoints
        keypoints = replace(keypoints, descriptors=np.zeros((len(keypoints.positions), 128), np.float32))
        model = replace(model, classifier=replace(model.classifier, matcher="nearest", keypoints=keypoints))
    else:
        model = load_sample_model("detector")
        window = model.parameters.window.model_copy(update={"channels": "derivatives", "cell": 1, "colour": True})
        model = Detector(model.parameters.model_copy(update={"window": window}), model.cascade)
    with pytest.raises(InputError, match=f"{setting}.*Train it with.*mlflow.*mmr serve"):
        export_model(model, tmp_path)
    assert not (tmp_path / "model.onnx").exists()


def test_detector_flag_exports_detector_of_vehicle_bundle(tmp_path):
    graph = onnx.load(export_onnx(get_latest_sample("vehicle") / "bundle.zip", tmp_path / "a.onnx", "--detector")).graph
    assert [tensor.name for tensor in (*graph.input, *graph.output)] == ["image", "boxes", "scores"]
    with pytest.raises(InputError, match="has no detector"):
        export_onnx(get_latest_sample("logo") / "bundle.zip", tmp_path / "b.onnx", "--detector")


def evaluate_graph(build_output, rgb):
    graph = GraphBuilder()
    output = build_output(graph.add_input("image", np.uint8, ["height", "width", 3]))
    graph.add_output("values", output.reshape(-1), np.float32, ["count"])
    return ReferenceEvaluator(graph.serialize("test", "0", 1, {})).run(None, {"image": rgb})[0]


@pytest.mark.parametrize(
    ("shape", "size"), [((37, 91), (120, 50)), ((37, 91), (50, 60)), ((40, 90), (45, 20)), ((801, 903), (101, 47))]
)
def test_resize_reproduces_opencv_rounding(shape, size):
    rgb = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    actual = evaluate_graph(
        lambda image: image_graph.resize_image(
            image_graph.convert_to_grey(image), *map(image.graph.add_constant, np.float32(size))
        ),
        rgb,
    )
    assert np.mean(actual != resize_image(convert_to_grey(rgb), size).ravel()) < 0.002


def test_descriptor_graph_matches_extractor():
    extractor, rgb = get_extractor(), cv2.resize(draw_rgb_front(0, 0), FRAME_SIZE)
    actual = evaluate_graph(lambda image: compute_dense_descriptors(extractor, image_graph.convert_to_grey(image)), rgb)
    np.testing.assert_allclose(actual, extractor.compute_dense_descriptors(convert_to_grey(rgb)).ravel(), atol=1e-3)


@pytest.mark.parametrize("cell", [2, 3, 4])
def test_channel_graph_matches_detector_in_colour(cell):
    window = load_sample_model("detector").parameters.window.model_copy(update={"cell": cell, "colour": True})
    rgb = cv2.resize(draw_rgb_front(0, 0), (36, 24))
    actual = evaluate_graph(lambda image: channels.compute_channels(image_graph.convert_to_planes(image), window), rgb)
    assert np.mean(actual != compute_channels(rgb, window).ravel()) < 0.005


@pytest.fixture(scope="module")
def embedding_vehicle():
    """The sample vehicle model, with a random backbone whose centroids are the sample cars, and those cars."""
    directory, rng = get_latest_sample("vehicle"), np.random.default_rng(0)
    model = mmr_dist.load(directory / "bundle.zip").model
    cars = [(read_image(path), Rect(*objects[0]["box"])) for path, objects in read_expected_objects(directory).items()]
    frame = InputFrame(size=(96, 64), masked_area=(30, 35, 66, 50))
    backbone = convert_tensors(create_tensors(), HEAD_COUNT)
    embeddings = normalize_rows(
        np.concatenate([embed_image(backbone, frame.extract_input(*car)).pooled for car in cars])
    )
    mean, matrix = embeddings.mean(axis=0), rng.normal(size=(64, 64)).astype(np.float32)
    centroids = normalize_rows((embeddings - mean) @ matrix)
    svms = SvmEnsemble(
        SVM_GAMMA, centroids, *(rng.normal(0, 0.3, shape).astype(np.float32) for shape in [(3, 2, 3), (2, 3)])
    )
    make_model = replace(
        model.make_model,
        classifier=EmbeddingClassifier(
            frame, backbone, EmbeddingHead(DiscriminantProjection(mean, matrix, centroids), svms)
        ),
        calibration=ScoreCalibration(sharpness=5, slope=5, midpoint=0.5, threshold=0.3, min_score=0.7),
    )
    return replace(model, make_model=make_model, retry_scales=()), cars


def assert_same_vehicle(outputs, model, rgb, box):
    (prediction,) = model.decision_rule(model._score_best_scale(rgb, box), [box])
    assert_same_classification(outputs, prediction, model.labels)
    assert (*model.makes, None)[outputs["make_index"][0]] == prediction.make


def test_vehicle_graph_matches_classifier(embedding_vehicle, tmp_path):
    model, cars = embedding_vehicle
    evaluator = ReferenceEvaluator(str(export_model(model, tmp_path)))
    rgb, box = cars[0]
    outputs = evaluator.run(None, {"image": rgb, "box": np.float32(box)})
    assert_same_vehicle(dict(zip(evaluator.output_names, outputs, strict=True)), model, rgb, box)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["logo", "make-model"])
def test_onnx_runtime_matches_predict_at_any_image_size(kind, embedding_vehicle, runtime_script, tmp_path):
    vehicle, cars = embedding_vehicle
    bundle, images = get_latest_sample(kind) / "bundle.zip", create_variants(get_latest_sample(kind))
    if kind == "make-model":
        bundle = Registry(tmp_path).publish("fronts", vehicle.make_model).uri
        images += [crop_and_resize(rgb, box, (150, 60)).pixels for rgb, box in cars]
    model, results = mmr_dist.load(bundle), run_graph(runtime_script, export_onnx(bundle, tmp_path / "a.onnx"), images)
    for rgb, outputs in zip(images, results, strict=True):
        assert_same_classification(outputs, model.predict(rgb)[0], model.labels)
    assert {outputs["unknown"][0] for outputs in results} == {0, 1}


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["with logo", "without logo", "without makes", "make only", "0.1.0"])
def test_onnx_runtime_matches_vehicle_classifier(variant, embedding_vehicle, runtime_script, tmp_path):
    model, cars = embedding_vehicle
    if variant == "0.1.0":  # keypoints, with retry_scales, which boxes that are too large need
        model = load_sample_model("vehicle")
        cars = [(rgb, _scale_box(box, factor)) for rgb, box in cars for factor in np.arange(1, 1.5, 0.05)]
    rule = model.decision_rule
    if variant.startswith("without"):
        model = replace(model, logo=None, logo_area=None)
    if variant == "without makes":
        rule = replace(rule, taxonomy=replace(rule.taxonomy, make_by_model=dict.fromkeys(model.labels)))
    if variant == "make only":
        rule = replace(rule, thresholds=rule.thresholds.model_copy(update={"model": 1.0, "make": 0.1}))
    model = replace(model, decision_rule=rule)
    enlarged = [(cv2.resize(rgb, None, fx=4, fy=4), Rect(*(4 * value for value in box))) for rgb, box in cars]
    background = [(cars[0][0], box) for box in (Rect(-30, -20, 150, 70), Rect(250, 200, 120, 50), Rect(5, 5, 1, 1))]
    images, boxes = zip(*cars, *enlarged, *background, strict=True)
    path = export_model(model, tmp_path)
    for outputs, rgb, box in zip(run_graph(runtime_script, path, images, boxes), images, boxes, strict=True):
        assert_same_vehicle(outputs, model, rgb, box)


def create_camera_variants(rgb):
    """Return grey versions of a front that between them take every branch of the view search."""
    grey = convert_to_grey(rgb)
    keystone = np.array([[1, 0, 0], [0.05, 0.9, 0], [0.2, 0, 1]])
    warped = [warp_about_center(grey, matrix, grey.shape[::-1], 160) for matrix in (create_rotation(0.2), keystone)]
    blurred = cv2.blur(grey, (21, 1))
    variants = [grey, *warped, grey // 12, blurred, blurred // 6, cv2.resize(grey, (2500, 1100))]
    return [np.dstack([variant] * 3) for variant in variants]


@pytest.mark.slow
@pytest.mark.parametrize("matcher", ["posed-area", "area"])
def test_onnx_runtime_matches_keypoint_classifier(matcher, runtime_script, tmp_path):
    classifier = get_classifier()
    keypoints = classifier.keypoints
    classifier = replace(
        classifier,
        # Templates 0 and 3 belong to the first class, and template 2 has no keypoints.
        keypoints=KeypointSets(keypoints.descriptors, keypoints.positions, keypoints.starts[[0, 1, 2, 2, 3]]),
        offsets=np.full(4, 0.4, np.float32),
        variant_classes=np.array([0]),
        matcher=matcher,
        align=matcher == "posed-area",
    )
    calibration = ScoreCalibration(sharpness=20, slope=15, midpoint=0.15, threshold=0.15)
    model = replace(load_sample_model("make-model"), classifier=classifier, calibration=calibration)
    images = [variant for index in (0, 3, 6, 7) for variant in create_camera_variants(draw_rgb_front(index, 1))]
    images += create_variants(get_latest_sample("make-model"))
    results = run_graph(runtime_script, export_model(model, tmp_path), images)
    for rgb, outputs in zip(images, results, strict=True):
        assert_same_classification(outputs, model.predict(rgb)[0], model.labels)
    assert {outputs["unknown"][0] for outputs in results} == {0, 1}


@pytest.mark.slow
@pytest.mark.parametrize("update", [{}, {"clip": True, "threshold": 0.0, "size_penalty": 1.5, "median_width": 120}])
def test_onnx_runtime_matches_detector(update, runtime_script, tmp_path):
    model, images = load_sample_model("detector"), create_variants(get_latest_sample("detector"))
    if update:
        model = Detector(model.parameters.model_copy(update=update), model.cascade)  # and no box regression
    images += [np.hstack(images[:2]), images[0][:, 90:].copy()]
    results = run_graph(runtime_script, export_model(model, tmp_path), images)
    for rgb, outputs in zip(images, results, strict=True):
        has_same_boxes, score_difference = compare_detections(model.predict(rgb), outputs)
        assert has_same_boxes and score_difference < 0.02
    assert {min(len(outputs["scores"]), 2) for outputs in results} == {0, 1, 2}
