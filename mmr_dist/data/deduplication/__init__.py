"""Near-duplicate detection, image grouping and train/test leakage."""
