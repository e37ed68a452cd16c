"""Detector training as cached Dask tasks: window extraction, mining, filter responses and boosting."""
