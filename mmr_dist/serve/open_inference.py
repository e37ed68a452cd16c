"""The routes of the Open Inference Protocol (KServe's v2 REST protocol)."""

import base64
import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from pydantic import ValidationError

from mmr_dist import __version__
from mmr_dist.bundle.loaded import Bundle
from mmr_dist.core.errors import InputError
from mmr_dist.core.kinds import get_kind
from mmr_dist.data.images import ImageTooLargeError
from mmr_dist.serve import schemas, tasks, tensors
from mmr_dist.serve.admission import read_body
from mmr_dist.serve.service import InferenceService
from mmr_dist.serve.shared_bundle import SharedBundle

MAX_BATCH_SIZE = 256

_MODEL_PATHS = ("/v2/models/{name}", "/v2/models/{name}/versions/{version}")


class _TensorSpec(NamedTuple):
    datatype: str
    row_shape: tuple[int, ...] = ()
    is_vehicle_only: bool = False


_INPUTS = {
    "image": _TensorSpec("BYTES"),
    "plate": _TensorSpec("FP32", (4,), is_vehicle_only=True),
    "expect": _TensorSpec("BYTES", is_vehicle_only=True),
}
_PREDICTION_OUTPUTS = {
    "label": _TensorSpec("BYTES"),
    "score": _TensorSpec("FP32"),
    "box": _TensorSpec("FP32", (4,)),
    "objects": _TensorSpec("BYTES"),
}
_VERIFICATION_OUTPUTS = dict.fromkeys(("verdict", "reason"), _TensorSpec("BYTES", is_vehicle_only=True))
_OUTPUTS = _PREDICTION_OUTPUTS | _VERIFICATION_OUTPUTS


class OpenInferenceRoutes:
    def __init__(self, service: InferenceService) -> None:
        self._service = service

    def add_routes(self, public: APIRouter, protected: APIRouter) -> None:
        """The protocol has its own specification, so the OpenAPI description omits these routes."""
        public.get("/v2/health/live", include_in_schema=False)(self.get_liveness)
        public.get("/v2/health/ready", include_in_schema=False)(self.get_readiness)
        protected.get("/v2", include_in_schema=False)(self.get_server_metadata)
        for path in _MODEL_PATHS:
            public.get(f"{path}/ready", include_in_schema=False)(self.get_model_readiness)
            protected.get(path, include_in_schema=False)(self.get_model_metadata)
            protected.post(f"{path}/infer", include_in_schema=False)(self.run_inference)

    async def get_liveness(self) -> Response:
        return JSONResponse({"live": True})

    async def get_readiness(self) -> Response:
        return self._create_readiness_response({"live": True})

    async def get_model_readiness(self, request: Request) -> Response:
        return self._create_readiness_response({"name": self._get_bundle(request).manifest.name})

    async def get_server_metadata(self) -> Response:
        return JSONResponse({"name": "mmr-dist", "version": __version__, "extensions": ["binary_tensor_data"]})

    async def get_model_metadata(self, request: Request) -> Response:
        bundle = self._get_bundle(request)
        metadata: dict[str, Any] = {"name": bundle.manifest.name, "versions": [str(bundle.manifest.version)]}
        for key, specs in (("inputs", _INPUTS), ("outputs", _OUTPUTS)):
            metadata[key] = [
                {"name": name, "datatype": spec.datatype, "shape": [-1, *spec.row_shape]}
                for name, spec in _select_specs(specs, bundle).items()
            ]
        return JSONResponse({**metadata, "platform": "mmr_dist"})

    async def run_inference(self, request: Request) -> Response:
        service = self._service
        with service.limiter.acquire():
            body = await read_body(request, service.limits)
            bundle = self._get_bundle(request)
            try:
                inference, binary_data = tensors.split_request(body, request.headers.get(tensors.JSON_LENGTH_HEADER))
                inputs = _decode_inputs(inference.inputs, binary_data, bundle)
                outputs = _select_outputs(inference, bundle, has_claims="expect" in inputs)
                batch = _create_tasks(inputs, inference.parameters, outputs, service.limits.max_pixels)
                results = await service.dispatcher.run_tasks(request, bundle, batch)
            except InputError as error:
                raise HTTPException(413 if isinstance(error, ImageTooLargeError) else 400, str(error)) from None
        for result in results:
            service.metrics.count_result(result)
        return _create_inference_response(bundle, inference.id, outputs, results)

    def _get_bundle(self, request: Request) -> SharedBundle:
        bundle = self._service.reloader.bundle
        name, version = bundle.manifest.name, str(bundle.manifest.version)
        if (request.path_params["name"], request.path_params.get("version", version)) != (name, version):
            raise HTTPException(404, f"This server has only the model '{name}', version {version}.")
        return bundle

    def _create_readiness_response(self, fields: Mapping[str, Any]) -> Response:
        is_ready = self._service.reloader.ready
        return JSONResponse({**fields, "ready": is_ready}, 200 if is_ready else 503)


def _select_specs(specs: Mapping[str, _TensorSpec], bundle: Bundle) -> dict[str, _TensorSpec]:
    return {name: spec for name, spec in specs.items() if get_kind(bundle.kind).verifies or not spec.is_vehicle_only}


def _check_names(role: str, names: Sequence[str], specs: Mapping[str, _TensorSpec]) -> None:
    for name in names:
        if name not in specs:
            raise InputError(f"This model has no {role} '{name}'. Its {role}s are: {', '.join(specs)}.")
        if names.count(name) > 1:
            raise InputError(f"The {role} '{name}' is listed twice.")


def _decode_inputs(
    inputs: Sequence[tensors.InputTensor], binary_data: Mapping[str, memoryview], bundle: Bundle
) -> dict[str, list[Any]]:
    """Return one value per image for each input: the file's bytes, the plate box or None, and the claim."""
    _check_names("input", [tensor.name for tensor in inputs], _select_specs(_INPUTS, bundle))
    batch_size = next((tensor.shape[0] for tensor in inputs if tensor.name == "image"), 0)
    if not 1 <= batch_size <= MAX_BATCH_SIZE:
        raise InputError(f"The input 'image' must hold 1 to {MAX_BATCH_SIZE} encoded images, not {batch_size}.")
    values: dict[str, list[Any]] = {}
    for tensor in inputs:
        name, shape = tensor.name, [batch_size, *_INPUTS[tensor.name].row_shape]
        if tensor.shape not in (shape, [*shape, 1]):
            raise InputError(f"The input '{name}' must have shape {shape}, not {tensor.shape}.")
        if name == "plate":
            boxes = tensors.decode_numbers(tensor, binary_data.get(name)).tolist()
            values[name] = [box if any(box) else None for box in boxes]
        else:
            decode = _decode_image if name == "image" else _decode_claim
            values[name] = [decode(element) for element in tensors.decode_strings(tensor, binary_data.get(name))]
    return values


def _decode_image(element: bytes | str) -> bytes:
    try:
        return base64.b64decode("".join(element.split()), validate=True) if isinstance(element, str) else element
    except ValueError:
        raise InputError("In JSON, each element of the input 'image' must be an image file in base64.") from None


def _decode_claim(element: bytes | str) -> str:
    try:
        claim = element if isinstance(element, str) else element.decode()
    except UnicodeDecodeError:
        raise InputError("Each element of the input 'expect' must be UTF-8 text.") from None
    if len(claim) > schemas.MAX_CLAIM_LENGTH:
        raise InputError(f"An element of the input 'expect' is longer than {schemas.MAX_CLAIM_LENGTH} characters.")
    return claim


def _select_outputs(inference: tensors.InferenceRequest, bundle: Bundle, *, has_claims: bool) -> dict[str, bool]:
    """Return the names of the outputs to compute, each with whether to send it as binary data."""
    default_names = _OUTPUTS if has_claims else _PREDICTION_OUTPUTS
    requested = inference.outputs or [tensors.RequestedOutput(name=name) for name in default_names]
    _check_names("output", [output.name for output in requested], _select_specs(_OUTPUTS, bundle))
    is_binary = inference.parameters.get("binary_data_output") is True
    return {
        output.name: is_binary if output.parameters.binary_data is None else output.parameters.binary_data
        for output in requested
    }


def _create_tasks(
    inputs: Mapping[str, list[Any]], parameters: Mapping[str, Any], outputs: Mapping[str, bool], max_pixels: int
) -> list[Callable[[Bundle], dict[str, Any]]]:
    try:
        options = schemas.InferenceParameters.model_validate(parameters).model_dump(include={"min_score", "min_size"})
    except ValidationError as error:
        raise InputError(f"A parameter is invalid ({tensors.format_first_error(error)}).") from None
    images = inputs["image"]
    needs_objects, needs_verdict = (
        bool(outputs.keys() & specs) for specs in (_PREDICTION_OUTPUTS, _VERIFICATION_OUTPUTS)
    )
    claims = inputs.get("expect", [""] * len(images)) if needs_verdict else [None] * len(images)
    plates = inputs.get("plate", [None] * len(images))
    infer = partial(tasks.infer_batch_element, max_pixels=max_pixels, options=options if needs_objects else None)
    return [
        partial(infer, index=index, content=content, plate=plate, expect=claim)
        for index, (content, plate, claim) in enumerate(zip(images, plates, claims, strict=True))
    ]


def _create_inference_response(
    bundle: Bundle, request_id: str | None, outputs: Mapping[str, bool], results: Sequence[Mapping[str, Any]]
) -> Response:
    output_tensors = []
    for name, is_binary in outputs.items():
        spec, rows = _OUTPUTS[name], [_get_output_row(name, result) for result in results]
        output_tensors.append(tensors.OutputTensor(name, spec.datatype, [len(rows), *spec.row_shape], rows, is_binary))
    fields = {"model_name": bundle.manifest.name, "model_version": str(bundle.manifest.version), "id": request_id or ""}
    body, json_length = tensors.encode_response(fields, output_tensors)
    if json_length is None:
        return Response(body, media_type="application/json")
    return Response(body, media_type="application/octet-stream", headers={tensors.JSON_LENGTH_HEADER: str(json_length)})


def _get_output_row(name: str, result: Mapping[str, Any]) -> Any:
    if name in _VERIFICATION_OUTPUTS:
        return result[name]
    if name == "objects":
        return json.dumps(result["objects"])
    best = result["objects"][0] if result["objects"] else {}
    return best.get(name) or {"label": "", "score": 0.0, "box": [0.0] * 4}[name]
