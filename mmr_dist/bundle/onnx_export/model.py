"""The inputs, outputs and metadata of an exported graph."""

import json

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from mmr_dist import __version__
from mmr_dist.bundle.loaded import Bundle
from mmr_dist.bundle.onnx_export.builder import PRODUCER_NAME, Classification, GraphBuilder
from mmr_dist.bundle.onnx_export.detector import detect_objects
from mmr_dist.bundle.onnx_export.logo import classify_logo
from mmr_dist.bundle.onnx_export.make_model import classify_crop
from mmr_dist.bundle.onnx_export.vehicle import classify_vehicle
from mmr_dist.core.errors import InputError
from mmr_dist.core.model import Model
from mmr_dist.detector.model import Detector
from mmr_dist.logo.model import LogoClassifier
from mmr_dist.make_model.keypoint_classifier import KeypointClassifier
from mmr_dist.make_model.model import MakeModelRecogniser
from mmr_dist.vehicle.model import VehicleRecogniser

_ALTERNATIVES = "use --format mlflow, or run `mmr serve`, which speaks KServe's Open Inference Protocol."


def serialize_onnx(bundle: Bundle, *, detector: bool = False) -> bytes:
    """`detector` selects a vehicle bundle's detector. Raise InputError if the model has no ONNX graph."""
    graph, model, manifest = GraphBuilder(), _get_detector(bundle) if detector else bundle.model, bundle.manifest
    _check_exportable(model, bundle.reference)
    metadata = {"bundle": bundle.reference, "kind": model.kind, "version": str(manifest.version)}
    metadata["labels"] = json.dumps(model.labels)
    rgb = graph.add_input("image", np.uint8, ["height", "width", 3])
    match model:
        case Detector():
            boxes, scores = detect_objects(model, rgb)
            graph.add_output("boxes", boxes, np.float32, ["objects", 4])
            graph.add_output("scores", scores, np.float32, ["objects"])
        case LogoClassifier():
            _add_outputs(classify_logo(model, rgb), len(model.labels))
        case MakeModelRecogniser():
            _add_outputs(classify_crop(model, rgb), len(model.labels))
        case VehicleRecogniser():
            classification, make_index = classify_vehicle(model, rgb, graph.add_input("box", np.float32, [4]))
            _add_outputs(classification, len(model.labels))
            graph.add_output("make_index", make_index.reshape(1), np.int64, [1])
            metadata["makes"] = json.dumps(model.makes)
        case _:
            raise InputError(f"A {bundle.kind} bundle has no ONNX export. For {bundle.reference}, {_ALTERNATIVES}")
    return graph.serialize(manifest.name, __version__, manifest.version, metadata)


def _get_detector(bundle: Bundle) -> Detector:
    detector = bundle.model.detector if isinstance(bundle.model, VehicleRecogniser) else bundle.model
    if not isinstance(detector, Detector):
        raise InputError(f"{bundle.reference} has no detector. Leave out --detector.")
    return detector


def _check_exportable(model: Model, reference: str) -> None:
    match model.make_model if isinstance(model, VehicleRecogniser) else model:
        case MakeModelRecogniser(classifier=KeypointClassifier(matcher="nearest")):
            setting, default = "matcher=nearest", "matcher=posed-area"
        case Detector(parameters=parameters) if parameters.window.channels == "derivatives":
            setting, default = "channels=derivatives", "channels=gradients"
        case _:
            return
    raise InputError(
        f"{reference} was trained with {setting}, which has no ONNX export. Train it with {default}, or {_ALTERNATIVES}"
    )


def _add_outputs(classification: Classification, label_count: int) -> None:
    scores, is_known = classification
    scores.graph.add_output("scores", scores, np.float32, [label_count])
    scores.graph.add_output("label_index", scores.argmax().reshape(1), np.int64, [1])
    scores.graph.add_output("unknown", (~is_known).reshape(1), np.bool_, [1])


def is_onnx_export(content: bytes) -> bool:
    try:
        return onnx.load_model_from_string(content).producer_name == PRODUCER_NAME
    except DecodeError:
        return False
