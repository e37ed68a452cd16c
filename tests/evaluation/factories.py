"""Factories for small samples and predictions with easily computed metrics."""

import re
from html import unescape
from itertools import count

from mmr_dist.bundle.format import encode_bundle
from mmr_dist.bundle.manifest import Manifest, Provenance
from mmr_dist.core.results import Prediction, RankedLabel, Rect
from mmr_dist.data.dataset import Box, Sample
from mmr_dist.data.files import stat_file
from tests.bundle.brightness import Brightness

_sample_ids = count()


def make_sample(path=None, **fields):
    """Return a sample for the file at `path`, or for a nonexistent file."""
    if path:
        file = stat_file(str(path))
        return Sample(file.uri, path.name, file.version, file.size, **fields)
    name = f"{next(_sample_ids)}.jpg"
    return Sample(f"/nowhere/{name}", name, "", 0, **fields)


def make_box(x, label="car", *, size=10, **fields):
    return Box(Rect(x, 0, size, size), label, **fields)


def make_detection(x, score, *, size=10):
    return Prediction(Rect(x, 0, size, size), score, "car")


def make_classification(label, score=0.9, *, known=True, x=0):
    return Prediction(Rect(x, 0, 10, 10), score, label if known else None, (RankedLabel(label, score),))


def make_predictions(*pairs):
    """Return predictions from (true label, predicted label) pairs."""
    return [(make_sample(label=truth), [make_classification(predicted)]) for truth, predicted in pairs]


def make_manifest(version=1, labels=("dark", "light"), **provenance):
    files = encode_bundle(Brightness(labels, range(len(labels))), "gate", version, Provenance(**provenance))
    return Manifest.from_bytes(files["manifest.json"])


def extract_text(html):
    """Return the visible text of `html`, approximately."""
    body = html.decode().partition("<body>")[2]
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", body)).split())
