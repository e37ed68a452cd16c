import numpy as np

from mmr_dist.embedding.head import EmbeddingHead, normalize_rows
from mmr_dist.embedding.head_training import HeadSamples, fit_head, fit_projection
from mmr_dist.svm.settings import SvmSettings

CHANNEL_COUNT = 32


def draw_embeddings(targets, seed):
    """Class k lies along channel k. The last channel is a large common offset."""
    embeddings = np.random.default_rng(seed).normal(0, 0.1, (len(targets), CHANNEL_COUNT))
    embeddings[np.arange(len(targets)), targets] += 1
    embeddings[:, -1] += 5
    return embeddings.astype(np.float32)


def test_known_classes_are_ranked_first_and_unknown_ones_score_lower():
    targets = np.repeat([0, 1, 2, 3, 5], 12)  # class 4 has no sample
    samples = HeadSamples(draw_embeddings(targets, 0), targets, np.zeros((0, CHANNEL_COUNT), np.float32))
    head = EmbeddingHead.from_arrays(fit_head(samples, 6, SvmSettings(members=2), 0).to_arrays(), CHANNEL_COUNT, 6)

    class_scores, known_scores = head.score_embeddings(draw_embeddings(targets, 1))
    _, unknown_scores = head.score_embeddings(draw_embeddings(np.arange(6, 20), 2))

    np.testing.assert_array_equal(class_scores.argmax(axis=1), targets)
    np.testing.assert_array_equal(class_scores.argmin(axis=1), 4)
    assert unknown_scores.max() < known_scores.min()


def test_background_shifts_suppress_a_class_specific_background():
    targets = np.repeat([0, 1], 20)
    backgrounds = 1.5 * np.eye(CHANNEL_COUNT, dtype=np.float32)[[10, 11]]
    training = draw_embeddings(targets, 0) + backgrounds[targets]
    test = draw_embeddings(targets, 1) + backgrounds[1 - targets]
    shifts = normalize_rows(training - backgrounds[targets]) - normalize_rows(training)

    def measure_accuracy(nuisance_shifts):
        projection = fit_projection(HeadSamples(training, targets, nuisance_shifts), 2)
        return (projection.compute_similarities(projection.transform(test)).argmax(axis=1) == targets).mean()

    assert measure_accuracy(shifts[:0]) < 0.1
    assert measure_accuracy(shifts) > 0.8
