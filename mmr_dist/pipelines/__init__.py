"""The Prefect flows: `train_detector`, `train_make_model`, `train_logo`, `train_vehicle` and `retrain`."""

import os

lazy from mmr_dist.pipelines.flows import retrain, train_detector, train_logo, train_make_model, train_vehicle
lazy from mmr_dist.pipelines.verification_flow import verify_log

__all__ = ["retrain", "train_detector", "train_logo", "train_make_model", "train_vehicle", "verify_log"]

# Prefect reads these when it is imported. By default it sends analytics, and gives its server only 20 s to start.
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "180")
