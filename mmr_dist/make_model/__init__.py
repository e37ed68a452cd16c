"""Keypoints, their selection by boosting, and matching."""
