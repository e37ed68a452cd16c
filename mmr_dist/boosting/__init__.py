"""AdaBoost of shallow trees on a uint8 matrix."""
