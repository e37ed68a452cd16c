"""Ensembles of one-vs-rest RBF SVMs: solver, sampling, grid search and predictor."""
