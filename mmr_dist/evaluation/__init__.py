"""The evaluator: predictions on labelled data, matching, metrics, confidence intervals and slices."""
