"""The pinned weights in our runtime, against `transformers` in the environment that `make test-full` creates."""

import functools
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from mmr_dist.core.crops import resize_image
from mmr_dist.embedding.checkpoint import compute_checksum, load_checkpoint, read_vision_tensors
from mmr_dist.embedding.download import DEFAULT_MODEL, open_url_range
from mmr_dist.embedding.head import normalize_rows
from mmr_dist.embedding.runtime import embed_image
from tests.embedding.factories import encode_checkpoint
from tests.make_model.synthetic import draw_rgb_front


@pytest.mark.slow
@pytest.mark.skipif("REFERENCE_PYTHON" not in os.environ, reason="REFERENCE_PYTHON is not set: run `make test-full`")
def test_pinned_model_matches_transformers(tmp_path: Path) -> None:
    tensors = read_vision_tensors(functools.partial(open_url_range, DEFAULT_MODEL.url))
    assert compute_checksum(tensors) == DEFAULT_MODEL.checksum
    (tmp_path / "model.safetensors").write_bytes(encode_checkpoint(tensors))
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "siglip_vision_model"}))
    images = np.stack([resize_image(draw_rgb_front(number, 0), (224, 224)) for number in range(3)])
    np.save(tmp_path / "images.npy", images)
    script = Path(__file__).with_name("transformers_reference.py")
    subprocess.run([os.environ["REFERENCE_PYTHON"], "-P", script, tmp_path], check=True)

    backbone = load_checkpoint(tmp_path)
    outputs = [embed_image(backbone, image) for image in images]

    expected = np.load(tmp_path / "expected.npz")
    pooled, tokens = np.concatenate([output.pooled for output in outputs]), np.stack([o.tokens for o in outputs])
    assert (normalize_rows(pooled) * normalize_rows(expected["pooled"])).sum(axis=-1).min() > 0.998
    assert (normalize_rows(tokens) * normalize_rows(expected["tokens"])).sum(axis=-1).mean() > 0.99
