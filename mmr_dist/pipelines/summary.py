"""The plain-text summary of a run, for the terminal and Prefect's log."""

from mmr_dist.evaluation.formatting import format_manifest_metrics, format_pruning
from mmr_dist.pipelines.result import TrainingResult


def format_summary(result: TrainingResult) -> list[str]:
    if result.published:
        lines = [f"Published {result.bundle}, a {result.kind} model trained on {result.images:,} images."]
    else:
        lines = [f"Nothing has changed since {result.bundle}, so nothing new was published."]
    lines += format_manifest_metrics(result.metrics)
    lines += result.notes
    if result.promotion:
        lines.append(_format_promotion(result.bundle, result.promotion))
    if result.pruned:
        lines.append(format_pruning(**result.pruned))
    return lines


def _format_promotion(bundle: str, decision: dict) -> str:
    if decision["production"] == bundle and not decision["promoted"]:
        return decision["reason"]
    line = f"{'Promoted to production' if decision['promoted'] else 'Not promoted'}. {decision['reason']}"
    left_out = decision["figures"].get("left_out")
    return f"{line} Test images left out as seen in training: {left_out:,}." if left_out else line
