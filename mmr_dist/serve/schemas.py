"""Request and response schemas of the OpenAPI description."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from mmr_dist.bundle.loaded import MAX_COORDINATE

MAX_CLAIM_LENGTH = 200


class _QueryOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")  # a misspelled option must not silently use the default

    plate: str | None = Field(
        None, max_length=100, description="The car's number plate as X,Y,W,H in pixels (vehicle bundles)."
    )


class _Thresholds(BaseModel):
    min_score: float | None = Field(None, ge=0, le=1, description="Replaces the bundle's own threshold.")
    min_size: int | None = Field(None, ge=1, le=MAX_COORDINATE, description="The smallest object to find, in pixels.")


class PredictOptions(_QueryOptions, _Thresholds):
    pass


class InferenceParameters(_Thresholds):
    """The `parameters` of an Open Inference Protocol request."""

    model_config = ConfigDict(extra="forbid")

    binary_data_output: bool = False
    priority: Any = None  # Triton's client sends these scheduling hints on request; they are ignored
    timeout: Any = None


class VerifyOptions(_QueryOptions):
    expect: str = Field(
        min_length=1, max_length=MAX_CLAIM_LENGTH, description="The model or make that the car should be."
    )


class BundleResponse(BaseModel):
    bundle: str = Field(description="The version that handled the request.", examples=["gate:3"])


class RankedLabelSchema(BaseModel):
    label: str
    score: float = Field(ge=0, le=1)


class ObjectSchema(BaseModel):
    box: list[float] = Field(min_length=4, max_length=4, description="x, y, width and height in the upright image.")
    score: float = Field(ge=0, le=1)
    label: str | None = Field(description="Null when the class is unknown.")
    make: str | None = Field(None, description="From vehicle bundles only.")
    ranking: list[RankedLabelSchema] | None = Field(None, description="Best first. A detector has none.")


class PredictResponse(BundleResponse):
    objects: list[ObjectSchema] = Field(description="Sorted by descending score.")


class VerifyResponse(BundleResponse):
    verdict: Literal["match", "mismatch", "unsure"]
    reason: str
    expect: str
    score: float | None = Field(description="The probability that the car is the expected model or make.")
    object: ObjectSchema | None = Field(description="The car that was verified.")


class BundleInfoResponse(BundleResponse):
    kind: str
    labels: list[str]
    created: datetime
    max_bytes: int
    max_pixels: int


class HealthResponse(BundleResponse):
    status: Literal["ok"]


class ErrorResponse(BundleResponse):
    error: str


def describe_errors(reasons: dict[int, str]) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": ErrorResponse, "description": reason} for status, reason in reasons.items()}


PLAIN_TEXT: dict[int | str, dict[str, Any]] = {200: {"content": {"text/plain": {"schema": {"type": "string"}}}}}
AUTHENTICATION_ERRORS = describe_errors({401: "The token is missing or wrong."})
ORIGIN_ERRORS = describe_errors({403: "The Host or Origin header is not allowed."})
UPLOAD_ERRORS = describe_errors(
    {
        400: "The request does not hold exactly one file.",
        408: "The upload was too slow.",
        413: "The upload has too many bytes or pixels.",
        422: "The image is unreadable, or an option is wrong.",
        503: "The server is busy.",
    }
)

_FILE = {"type": "string", "format": "binary"}
UPLOAD_BODY = {
    "requestBody": {
        "required": True,
        "content": {
            "multipart/form-data": {
                "schema": {"type": "object", "properties": {"image": _FILE}, "required": ["image"]}
            },
            "application/octet-stream": {"schema": _FILE},
        },
    }
}
