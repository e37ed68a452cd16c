"""Runs in the reference environment: embeds DIRECTORY/images.npy with the checkpoint in DIRECTORY."""

import sys
from pathlib import Path

import numpy as np
import torch
from transformers import SiglipVisionModel

directory = Path(sys.argv[1])
model = SiglipVisionModel.from_pretrained(directory).eval()
pixels = torch.from_numpy(np.load(directory / "images.npy")).permute(0, 3, 1, 2) / 127.5 - 1
with torch.inference_mode():
    output = model(pixel_values=pixels)
np.savez(directory / "expected.npz", pooled=output.pooler_output.numpy(), tokens=output.last_hidden_state.numpy())
