"""Pretrained image embeddings: weights, network graph, runtime and classification head."""
