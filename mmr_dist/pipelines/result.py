"""The return value of the flows: URIs and metrics, never arrays."""

from typing import Any

from pydantic import BaseModel


class TrainingResult(BaseModel):
    bundle: str  # such as "gate:3"
    path: str  # the bundle's directory
    kind: str
    published: bool  # False when nothing had changed, and `bundle` is the existing version
    metrics: dict[str, Any]  # "held_out" and "test", where there are any
    facts: dict[str, Any]
    notes: list[str]
    listings: dict[str, list[str]]  # by title: skipped files, ignored boxes, probable label errors
    report: str | None
    images: int
    images_read: int  # images that were not cached
    stages: list[dict[str, Any]]
    promotion: dict[str, Any] | None = None
    pruned: dict[str, Any] | None = None
