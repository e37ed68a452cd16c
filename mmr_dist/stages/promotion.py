"""The promotion gate: evaluates a candidate beside the versions that it would replace, and records the decision."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from mmr_dist.bundle.format import StoredBundle
from mmr_dist.bundle.history import PRODUCTION, AliasState
from mmr_dist.bundle.registry import AliasMovedError, Registry
from mmr_dist.core.errors import InputError
from mmr_dist.data.labels import get_label_key
from mmr_dist.data.names.merging import merge_labels
from mmr_dist.evaluation.evaluator import Evaluator
from mmr_dist.evaluation.formatting import format_labels
from mmr_dist.evaluation.predictions import PredictionSet, find_leaked_images
from mmr_dist.evaluation.promotion_rule import PromotionRule
from mmr_dist.evaluation.regressions import VersionOutcomes

_MAX_CAUSES_IN_REASON = 4


@dataclass(frozen=True)
class PromotionDecision:
    promoted: bool  # False for a version that was already in production
    reason: str
    production: str | None  # the production version after the decision
    figures: dict[str, Any] = field(default_factory=dict)


def decide_promotion(
    evaluator: Evaluator,
    registry: Registry,
    candidate: StoredBundle,
    rule: PromotionRule,
    predictions: PredictionSet,
    leaked_indices: Sequence[int] = (),
) -> PromotionDecision:
    """Promote or reject `candidate`, and record the decision.

    `predictions` are the candidate's on the evaluator's data, and `leaked_indices` those of its training images.
    """
    name, version = candidate.manifest.name, candidate.manifest.version
    while True:
        state = registry.read_state(name)
        if state.aliases.get(PRODUCTION) == version:
            return PromotionDecision(False, f"{candidate.reference} is in production already.", candidate.reference)
        references = _open_references(registry, name, state)
        production = references[0].reference if references else None
        if block_reason := registry.get_block_reason(candidate.manifest, state):
            registry.record_rejection(name, version, why=block_reason)
            return PromotionDecision(False, block_reason, production)

        outcomes, *reference_outcomes = _evaluate_versions(
            evaluator, candidate, predictions, leaked_indices, references, rule
        )
        causes = [
            *(_check_removed_labels(candidate, references[0], rule) if references else ()),
            *rule.find_violations(outcomes, reference_outcomes, rule.get_slice_columns(evaluator.dataset)),
        ]
        figures = _serialize_comparison(outcomes, reference_outcomes, rule, len(predictions.images), causes)
        if causes:
            reason = _format_causes(causes)
            registry.record_rejection(name, version, why=reason, metrics=figures)
            return PromotionDecision(False, reason, production, figures)

        reason = f"It scores {figures['candidate']:.1%}"
        reason += f" against {figures['current']:.1%} for {production}." if production else "."
        keeps_baseline = references and not rule.replaces_baseline(outcomes, reference_outcomes[-1])
        baseline = references[-1].manifest.version if keeps_baseline else None
        with suppress(AliasMovedError):
            registry.promote(name, version, why=reason, metrics=figures, expected_state=state, baseline=baseline)
            return PromotionDecision(True, reason, candidate.reference, figures)


def _open_references(registry: Registry, name: str, state: AliasState) -> list[StoredBundle]:
    """Return the production version, then the baseline if that is another version."""
    if PRODUCTION not in state.aliases:
        return []
    references = [registry.open(name, state.aliases[PRODUCTION])]
    if state.baseline:
        with suppress(InputError):  # a corrupt version that is not being served must not stop every promotion
            baseline = registry.open(name, state.baseline)
            baseline.load()
            references.append(baseline)
    return references


def _evaluate_versions(
    evaluator: Evaluator,
    candidate: StoredBundle,
    predictions: PredictionSet,
    leaked_indices: Sequence[int],
    references: Sequence[StoredBundle],
    rule: PromotionRule,
) -> list[VersionOutcomes]:
    """Return the outcomes of `candidate` and of each reference, on the images that none of them was trained on."""
    bundles = [candidate, *references]
    models = [bundle.load().model for bundle in bundles]
    prediction_sets = [predictions] + [
        evaluator.predict(model, f"Testing {bundle.reference}")
        for bundle, model in zip(references, models[1:], strict=True)
    ]
    # A file may have changed between the passes.
    eligible = set.intersection(
        *({(image.sample.uri, image.content_hash) for image in item.images} for item in prediction_sets)
    )
    leaked_into_references = [index for bundle in references for index in find_leaked_images(bundle, predictions)]
    leaked = [predictions.images[index] for index in (*leaked_indices, *leaked_into_references)]
    eligible -= {(image.sample.uri, image.content_hash) for image in leaked}
    prediction_sets = [
        item.select([(image.sample.uri, image.content_hash) in eligible for image in item.images])
        for item in prediction_sets
    ]
    object_count = metrics.object_count if (metrics := prediction_sets[0].compute_metrics()) else 0
    if object_count < rule.min_objects:
        excluded_count = len(predictions.images) - len(prediction_sets[0].images)
        raise InputError(
            f"{candidate.reference} is published, but {object_count} test objects are too few to promote it on "
            f"({excluded_count} test images were left out, as they or their groups occur in training data). "
            f"Add test images up to at least {rule.min_objects} objects, or lower min_objects under [promote]."
        )
    names = [bundle.reference for bundle in bundles]
    names[2:] = [f"the baseline {name}" for name in names[2:]]
    return list(map(VersionOutcomes.from_predictions, names, models, prediction_sets, strict=True))


def _check_removed_labels(candidate: StoredBundle, production: StoredBundle, rule: PromotionRule) -> list[str]:
    """A label that was respelled, or renamed by the `label_map` setting, is not removed."""
    kept_labels = [*candidate.manifest.labels, *candidate.manifest.facts.get("label_map", {}), *rule.allow_removed]
    classes = merge_labels(dict.fromkeys([*kept_labels, *production.manifest.labels], 1), {})
    kept_classes = {get_label_key(classes[label]) for label in kept_labels}
    removed = [label for label in production.manifest.labels if get_label_key(classes[label]) not in kept_classes]
    if not removed:
        return []
    return [
        f"It lacks labels of {production.reference}: {format_labels(removed)}. "
        "If that is intended, list them in `allow_removed` under [promote]."
    ]


def _serialize_comparison(
    candidate: VersionOutcomes,
    references: Sequence[VersionOutcomes],
    rule: PromotionRule,
    test_image_count: int,
    causes: list[str],
) -> dict[str, Any]:
    metrics = candidate.metrics
    versions = zip(("candidate", "current", "baseline"), [candidate, *references], strict=False)
    return {
        "measure": metrics.headline_name,
        **{role: version.metrics.headline_value for role, version in versions},
        "floor": rule.floor,
        "tolerance": rule.tolerance,
        "images": metrics.image_count,
        "objects": metrics.object_count,
        "left_out": test_image_count - metrics.image_count,
        "causes": causes,
    }


def _format_causes(causes: Sequence[str]) -> str:
    remaining_count = len(causes) - _MAX_CAUSES_IN_REASON
    suffix = f" `mmr bundles show --json` lists {remaining_count:,} more." if remaining_count > 0 else ""
    return " ".join(causes[:_MAX_CAUSES_IN_REASON]) + suffix
