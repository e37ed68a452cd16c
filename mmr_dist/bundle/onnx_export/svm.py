"""The graph of an RBF SVM ensemble."""

from mmr_dist.bundle.onnx_export.builder import Tensor
from mmr_dist.svm.kernel import compute_squared_norms
from mmr_dist.svm.predictor import SvmEnsemble

_MIN_EXPONENT = -60.0  # avoids slow subnormal numbers


def compute_decision_values(ensemble: SvmEnsemble, features: Tensor) -> Tensor:
    """Map (n, features) to (n, estimators, classes)."""
    norms = features.reduce("SumSquare", 1, keepdims=True) + compute_squared_norms(ensemble.support)
    distances = norms - 2.0 * (features @ ensemble.support.T)
    kernel = (distances * -float(ensemble.gamma)).clip(_MIN_EXPONENT, 0.0).apply("Exp")
    values = kernel @ ensemble.coefficients.reshape(len(ensemble.support), ensemble.biases.size)
    return values.reshape(-1, *ensemble.biases.shape) + ensemble.biases
