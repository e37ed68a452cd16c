"""The wire format of the Open Inference Protocol: JSON tensors and the binary tensor data extension."""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from mmr_dist.core.errors import InputError

JSON_LENGTH_HEADER = "Inference-Header-Content-Length"

_NUMERIC_DTYPES = {"FP32": "<f4", "FP64": "<f8", "INT32": "<i4", "INT64": "<i8"}
_LENGTH_PREFIX_BYTES = 4


class _InputParameters(BaseModel):
    binary_data_size: NonNegativeInt | None = None


class InputTensor(BaseModel):
    name: str = Field(max_length=100)
    shape: list[NonNegativeInt] = Field(min_length=1, max_length=2)
    datatype: str = Field(max_length=100)
    parameters: _InputParameters = _InputParameters()
    data: list[Any] | None = None


class _OutputParameters(BaseModel):
    binary_data: bool | None = None


class RequestedOutput(BaseModel):
    name: str = Field(max_length=100)
    parameters: _OutputParameters = _OutputParameters()


class InferenceRequest(BaseModel):
    id: str | None = None
    parameters: dict[str, Any] = {}
    inputs: list[InputTensor] = Field(max_length=16)
    outputs: list[RequestedOutput] | None = Field(None, max_length=16)


class OutputTensor(NamedTuple):
    name: str
    datatype: str  # BYTES or FP32
    shape: list[int]
    rows: Sequence[Any]  # strings, numbers or lists of numbers
    is_binary: bool


def split_request(body: bytes, json_length: str | None) -> tuple[InferenceRequest, dict[str, memoryview]]:
    """Return the request's JSON object, and the binary data of each input that has some."""
    if json_length is not None and not (json_length.isdecimal() and len(json_length) < 20):
        raise InputError(f"{JSON_LENGTH_HEADER} must be a number of bytes, not {json_length[:50]!r}.")
    offset = len(body) if json_length is None else int(json_length)
    try:
        request = InferenceRequest.model_validate_json(body[:offset])
    except ValidationError as error:
        raise InputError(f"The inference request is invalid ({format_first_error(error)}).") from None
    binary_data = {}
    for tensor in request.inputs:
        if (size := tensor.parameters.binary_data_size) is not None:
            binary_data[tensor.name] = memoryview(body)[offset : offset + size]
            offset += size
    if offset != len(body):
        raise InputError(
            f"The body has {len(body):,} bytes, but {JSON_LENGTH_HEADER} and binary_data_size add up to {offset:,}."
        )
    return request, binary_data


def format_first_error(error: ValidationError) -> str:
    first_error = error.errors()[0]
    return f"{'.'.join(map(str, first_error['loc'])) or 'body'}: {first_error['msg']}"


def decode_strings(tensor: InputTensor, binary_data: memoryview | None) -> list[bytes] | list[str]:
    """The elements of a BYTES tensor: bytes if it is binary, and str if it is JSON."""
    if tensor.datatype != "BYTES":
        raise InputError(f"The input '{tensor.name}' must have datatype BYTES, not {tensor.datatype}.")
    count = math.prod(tensor.shape)
    if binary_data is None:
        strings = _flatten(tensor.data or [])
        if len(strings) != count or not all(isinstance(string, str) for string in strings):
            raise _create_shape_error(tensor)
        return strings
    elements, offset = [], 0
    for _ in range(count):
        start = offset + _LENGTH_PREFIX_BYTES
        offset = start + int.from_bytes(binary_data[offset:start], "little")
        elements.append(bytes(binary_data[start:offset]))
    if offset != len(binary_data):
        raise _create_shape_error(tensor)
    return elements


def decode_numbers(tensor: InputTensor, binary_data: memoryview | None) -> np.ndarray:
    if tensor.datatype not in _NUMERIC_DTYPES:
        datatypes = ", ".join(_NUMERIC_DTYPES)
        raise InputError(
            f"The input '{tensor.name}' must have one of the datatypes {datatypes}, not {tensor.datatype}."
        )
    try:
        if binary_data is None:
            return np.array(tensor.data, np.float64).reshape(tensor.shape)
        return np.frombuffer(binary_data, _NUMERIC_DTYPES[tensor.datatype]).reshape(tensor.shape)
    except ValueError, TypeError, OverflowError:
        raise _create_shape_error(tensor) from None


def encode_response(fields: Mapping[str, Any], outputs: Sequence[OutputTensor]) -> tuple[bytes, int | None]:
    """Return the response body, and the length of its JSON object if binary data follows it."""
    descriptions, chunks = [], []
    for output in outputs:
        description: dict[str, Any] = {"name": output.name, "datatype": output.datatype, "shape": output.shape}
        if output.is_binary:
            chunks.append(_encode_binary(output))
            description["parameters"] = {"binary_data_size": len(chunks[-1])}
        else:
            description["data"] = _flatten(output.rows)
        descriptions.append(description)
    header = json.dumps({**fields, "outputs": descriptions}).encode()
    return b"".join([header, *chunks]), len(header) if chunks else None


def _encode_binary(output: OutputTensor) -> bytes:
    if output.datatype != "BYTES":
        return np.array(output.rows, _NUMERIC_DTYPES[output.datatype]).tobytes()
    elements = [row.encode() for row in output.rows]
    return b"".join(len(element).to_bytes(_LENGTH_PREFIX_BYTES, "little") + element for element in elements)


def _flatten(rows: Sequence[Any]) -> list[Any]:
    return [element for row in rows for element in (row if isinstance(row, list) else [row])]


def _create_shape_error(tensor: InputTensor) -> InputError:
    return InputError(f"The data of the input '{tensor.name}' is not {tensor.datatype} of shape {tensor.shape}.")
