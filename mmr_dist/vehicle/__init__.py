"""The vehicle pipeline: detection, make and model classification, and verification."""
