"""Verification of claims about image files, alone or as the frames of one pass."""

from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self, cast

from mmr_dist.bundle.loaded import Bundle
from mmr_dist.core.errors import InputError
from mmr_dist.core.kinds import get_kind
from mmr_dist.data.images import read_image
from mmr_dist.data.log import LogRow
from mmr_dist.inference.frame_fusion import fuse_predictions
from mmr_dist.inference.passes import FrameGroup
from mmr_dist.vehicle.model import VehicleRecogniser
from mmr_dist.vehicle.registrations import read_registrations
from mmr_dist.vehicle.verification import Verification

type UnsureCause = Literal["bad_row", "unknown_claim", "no_car", "unrecognized", "ambiguous"]

RESULT_COLUMNS = ("verdict", "reason", "claim_score", "seen_label", "seen_make", "seen_score", "bundle")


class ClaimResult(NamedTuple):
    group: FrameGroup
    row: LogRow  # the frame that shows the verified car best
    verification: Verification
    cause: UnsureCause | None

    def to_json(self, reference: str) -> dict[str, Any]:
        """Return the line that `verify --json` prints."""
        return {"image": self.row.image, "bundle": reference, **self.group.to_json(), **self.verification.to_json()}

    def to_cells(self, reference: str) -> tuple[object, ...]:
        """Return the values of RESULT_COLUMNS."""
        verification, car = self.verification, self.verification.car
        claim_score = None if verification.score is None else f"{verification.score:.4f}"
        seen = (car.label, car.make, f"{car.score:.4f}") if car else (None, None, None)
        return verification.verdict, verification.reason, claim_score, *seen, reference

    def drop_rankings(self) -> ClaimResult:
        """Return a copy that is small enough to keep for every row of a large log."""
        car = self.verification.car and replace(self.verification.car, ranking=(), make_ranking=())
        return self._replace(verification=replace(self.verification, car=car))


@dataclass(frozen=True)
class ClaimVerifier:
    bundle: Bundle  # of a kind that supports claim verification

    @classmethod
    def from_bundle(cls, bundle: Bundle, registrations_path: str | None = None) -> Self:
        """The table at `registrations_path` adds to the one that `bundle` was trained with."""
        if not get_kind(bundle.kind).verifies:
            raise InputError(
                f"{bundle.reference} is a {bundle.kind} bundle. Verifying needs one from `mmr train vehicle`."
            )
        if registrations_path is None:
            return cls(bundle)
        try:
            registrations = read_registrations(registrations_path)
        except InputError as error:
            raise InputError(
                f"--registrations {registrations_path} cannot be used: {str(error).rstrip('.')}."
            ) from None
        model = cls(bundle).model
        rule = replace(model.decision_rule, taxonomy=model.taxonomy.add_registrations(registrations))
        return cls(replace(bundle, model=replace(model, decision_rule=rule)))

    @property
    def model(self) -> VehicleRecogniser:
        return cast(VehicleRecogniser, self.bundle.model)

    def verify_group(self, group: FrameGroup) -> ClaimResult:
        claim = next((row.claim for row in group.rows if row.claim), "")
        results = [self._verify_row(group, row, claim) for row in group.rows]
        if len({self.model.taxonomy.resolve_claim(row.claim) for row in group.rows if row.claim}) > 1:
            reason = f"The rows of '{group.name}' claim different models. Correct them, or fuse by another column."
            return ClaimResult(group, group.rows[0], Verification("unsure", reason, claim), "bad_row")
        with_car = [result for result in results if result.verification.car]
        if len(with_car) <= 1:
            return (with_car or [min(results, key=lambda result: result.cause == "bad_row")])[0]
        index, car = fuse_predictions([car for result in with_car if (car := result.verification.car)])
        verification = self.model.verifier.verify_claim([car], claim)
        # Only a single frame's verdict considers the other cars in view.
        frame_verdicts = {result.verification.verdict for result in with_car}
        if verification.verdict == "mismatch" and ("match" in frame_verdicts or "mismatch" not in frame_verdicts):
            reason = f"{verification.reason} But the frames do not agree that this contradicts the claim."
            verification = replace(verification, verdict="unsure", reason=reason)
        return ClaimResult(group, with_car[index].row, verification, self._find_cause(verification))

    def _verify_row(self, group: FrameGroup, row: LogRow, claim: str) -> ClaimResult:
        try:
            if row.error or row.uri is None:
                raise InputError(row.error)
            verification = self.model.verify(read_image(row.uri), claim, plate=row.plate)
        except (InputError, OSError) as error:
            return ClaimResult(group, row, Verification("unsure", str(error), claim), "bad_row")
        return ClaimResult(group, row, verification, self._find_cause(verification))

    def _find_cause(self, verification: Verification) -> UnsureCause | None:
        if verification.verdict != "unsure":
            return None
        claim = self.model.taxonomy.resolve_claim(verification.expect)
        if claim.has_untrained_model or not (claim.models or claim.makes):
            return "unknown_claim"
        if verification.car is None:
            return "no_car"
        return "ambiguous" if verification.car.label else "unrecognized"
