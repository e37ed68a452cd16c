"""Batch prediction and verification of image files."""
