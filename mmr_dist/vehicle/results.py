"""The vehicle pipeline's prediction type."""

from dataclasses import dataclass

from mmr_dist.core.results import RankedLabel, VehiclePrediction


@dataclass(frozen=True, slots=True)
class ClassifiedVehicle(VehiclePrediction):
    make_ranking: tuple[RankedLabel, ...] = ()  # best first; a make's score counts its unknown models too
    is_background: bool = False  # found without a plate, and much smaller in its image than the training vehicles

    @property
    def make_score(self) -> float:
        """The score of `make`, or 0 without one."""
        return next((ranked.score for ranked in self.make_ranking if ranked.label == self.make), 0.0)
