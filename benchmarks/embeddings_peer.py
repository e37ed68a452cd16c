"""The peer of benchmarks/embeddings.py: SigLIP base in PyTorch.

It runs in an environment of its own. Each line of stdin is a JSON request, and each line of stdout is the response.
"""

import json
import sys

import numpy as np
import torch
from PIL import Image
from transformers import SiglipVisionModel

BATCH_SIZE = 16


def embed_crops(model: SiglipVisionModel, crops: list) -> np.ndarray:
    """`crops` holds (path, [x, y, width, height]) pairs. Returns unit vectors."""
    embeddings = []
    for start in range(0, len(crops), BATCH_SIZE):
        images = [
            Image.open(path).convert("RGB").crop((x, y, x + width, y + height)).resize((224, 224), Image.BICUBIC)
            for path, (x, y, width, height) in crops[start : start + BATCH_SIZE]
        ]
        pixels = torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 127.5 - 1
        with torch.inference_mode():
            embeddings.append(torch.nn.functional.normalize(model(pixel_values=pixels).pooler_output).numpy())
    return np.concatenate(embeddings)


def main() -> None:
    model = SiglipVisionModel.from_pretrained(sys.argv[1]).eval()
    print("{}", flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        torch.set_num_threads(request["threads"])
        print(json.dumps(embed_crops(model, request["crops"]).tolist()), flush=True)


if __name__ == "__main__":
    main()
