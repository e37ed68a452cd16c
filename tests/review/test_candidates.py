from dataclasses import replace

import numpy as np

import mmr_dist
from mmr_dist.data.images import read_image
from mmr_dist.embedding.checkpoint import convert_tensors
from mmr_dist.embedding.head import SVM_GAMMA, DiscriminantProjection, EmbeddingHead
from mmr_dist.embedding.runtime import embed_image
from mmr_dist.inference.batch import FilePredictor
from mmr_dist.inference.passes import create_row
from mmr_dist.make_model import embedding_classifier
from mmr_dist.make_model.embedding_classifier import EmbeddingClassifier, InputFrame
from mmr_dist.review.candidates import CandidateExtractor
from mmr_dist.svm.predictor import SvmEnsemble
from tests.bundle.samples import get_latest_sample
from tests.embedding.factories import HEAD_COUNT, create_tensors


def test_backbone_runs_once_per_reviewed_image(monkeypatch):
    directory, identity, calls = get_latest_sample("make-model"), np.eye(64, dtype=np.float32), []
    svms = SvmEnsemble(SVM_GAMMA, identity[:3], np.zeros((3, 1, 3), np.float32), np.zeros((1, 3), np.float32))
    head = EmbeddingHead(DiscriminantProjection(0 * identity[0], identity, identity[:3]), svms)
    classifier = EmbeddingClassifier(InputFrame(size=(32, 32)), convert_tensors(create_tensors(), HEAD_COUNT), head)
    bundle = mmr_dist.load(directory / "bundle.zip")
    extractor = CandidateExtractor(FilePredictor(replace(bundle, model=replace(bundle.model, classifier=classifier))))
    monkeypatch.setattr(embedding_classifier, "embed_image", lambda *args: calls.append(args) or embed_image(*args))

    candidate = extractor.extract_candidate(create_row(str(directory / "0.jpg")))
    assert len(calls) == 1
    expected = classifier.describe_region(read_image(directory / "0.jpg"), candidate.prediction.box)
    assert len(calls) == 2  # nothing stays cached
    np.testing.assert_allclose(candidate.appearance, expected, atol=1e-3)
