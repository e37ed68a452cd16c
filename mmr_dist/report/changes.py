"""The differences between the manifests of a bundle and its previous version."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from textwrap import shorten
from typing import Any

from mmr_dist.bundle.manifest import Manifest
from mmr_dist.bundle.registry import Registry
from mmr_dist.core.errors import InputError
from mmr_dist.evaluation.formatting import SPLIT_TITLES, add_error_rate, format_labels, format_points
from mmr_dist.report.elements import ReportSection, ReportTable
from mmr_dist.report.tables import COLUMN_TITLES, format_cell

_COMPARED_METRICS = ("ap", "strict_accuracy", "error_rate", "unknown", "accuracy")
_MAX_SETTING_LENGTH = 40


def find_previous_version(registry: Registry, manifest: Manifest) -> Manifest | None:
    """Return the manifest of the newest readable version before `manifest`."""
    with suppress(InputError):
        earlier = [version for version in registry.list_versions(manifest.name) if version < manifest.version]
        for version in reversed(earlier):
            with suppress(InputError):
                return registry.open(manifest.name, version).manifest
    return None


def build_change_section(manifest: Manifest, previous: Manifest) -> ReportSection:
    rows = [*_iter_metric_rows(previous.metrics, manifest.metrics), *_iter_config_rows(previous, manifest)]
    added, removed = set(manifest.labels) - set(previous.labels), set(previous.labels) - set(manifest.labels)
    sentences = [
        f"{verb} {format_labels(sorted(labels))}." for verb, labels in (("Adds", added), ("Drops", removed)) if labels
    ]
    same_data = manifest.data_fingerprint == previous.data_fingerprint
    sentences.append(
        f"The training data {'is the same' if same_data else 'has changed'}. These are the figures that each version "
        f"recorded when it was trained. To compare the two on the same images, run: "
        f"mmr evaluate {manifest.reference} DATA --against {previous.reference}"
    )
    table = ReportTable(header=["", previous.reference, manifest.reference, "change"], rows=rows)
    return ReportSection(title=f"Change from {previous.reference}", text=" ".join(sentences), table=table)


def flatten_settings(values: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """Return nested settings as text, keyed by the dotted names that --set takes."""
    flat: dict[str, str] = {}
    for name, value in values.items():
        if isinstance(value, Mapping) and value:
            flat |= flatten_settings(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return flat


def _iter_metric_rows(before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[list[str]]:
    for split, title in reversed(SPLIT_TITLES.items()):
        for metric_name in _COMPARED_METRICS:
            old, new = (add_error_rate(metrics.get(split, {})).get(metric_name) for metrics in (before, after))
            if old is not None or new is not None:
                change = "" if old is None or new is None else f"{format_points(new - old)} points"
                yield [f"{title} {COLUMN_TITLES[metric_name]}", format_cell(old), format_cell(new), change]


def _iter_config_rows(before: Manifest, after: Manifest) -> Iterator[list[str]]:
    counts = {
        "Training images": (before.facts.get("images"), after.facts.get("images")),
        "Labels": (len(before.labels), len(after.labels)),
    }
    for title, (old, new) in counts.items():
        if old and new:
            yield [title, format_cell(old), format_cell(new), f"{new - old:+,}" if new != old else ""]
    settings = [
        flatten_settings({"recipe": item.recipe, "seed": item.seed, **item.settings}) for item in (before, after)
    ]
    for name in sorted(settings[0].keys() & settings[1].keys()):
        if settings[0][name] != settings[1][name]:
            yield [name, *(shorten(item[name], _MAX_SETTING_LENGTH, placeholder=" …") for item in settings), ""]
