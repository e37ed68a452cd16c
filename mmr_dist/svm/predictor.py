"""A fitted ensemble: every estimator and class shares one set of support vectors and one matrix product."""

import functools
from dataclasses import dataclass
from typing import Self

import numpy as np

from mmr_dist.core.errors import InputError
from mmr_dist.core.model import Arrays, require_array
from mmr_dist.svm.kernel import compute_rbf, compute_squared_distances, compute_squared_norms

VALUE_RANGE = (-1e8, 1e8)  # keeps the products finite in float32
_MAX_ESTIMATORS = 64


@dataclass(frozen=True)
class DualSolution:
    support_indices: np.ndarray  # sorted indices of the samples that are a support vector of any SVM
    coefficients: np.ndarray  # float32 (support vectors, estimators, classes)
    biases: np.ndarray  # float32 (estimators, classes)


@dataclass(frozen=True)
class SvmEnsemble:
    gamma: float
    support: np.ndarray  # float32 (support vectors, features), without duplicates
    coefficients: np.ndarray  # float32 (support vectors, estimators, classes)
    biases: np.ndarray  # float32 (estimators, classes)

    @classmethod
    def from_solution(cls, features: np.ndarray, solution: DualSolution, gamma: float) -> Self:
        return cls(gamma, features[solution.support_indices], solution.coefficients, solution.biases)

    @classmethod
    def from_arrays(cls, arrays: Arrays, gamma: float, feature_count: int, class_count: int) -> Self:
        """Validate and load the output of `to_arrays`."""
        support = require_array(arrays, "support", np.float32, (None, feature_count), VALUE_RANGE)
        biases = require_array(arrays, "biases", np.float32, (None, class_count), VALUE_RANGE)
        coefficients = require_array(arrays, "coefficients", np.float32, (len(support), *biases.shape), VALUE_RANGE)
        if not 1 <= len(biases) <= _MAX_ESTIMATORS:
            raise InputError(f"the array 'biases' has {len(biases)} entries, not 1 to {_MAX_ESTIMATORS}")
        return cls(gamma, support, coefficients, biases)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {"support": self.support, "coefficients": self.coefficients, "biases": self.biases}

    def compute_decision_values(self, features: np.ndarray) -> np.ndarray:
        """Return (n, estimators, classes) for float32 (n, features)."""
        distances = compute_squared_distances(self.support, features, self._support_norms)
        coefficients = self.coefficients.reshape(len(self.support), self.biases.size)
        values = compute_rbf(distances, self.gamma, out=distances).T @ coefficients
        return values.reshape(len(features), *self.biases.shape) + self.biases

    @functools.cached_property
    def _support_norms(self) -> np.ndarray:
        return compute_squared_norms(self.support)
