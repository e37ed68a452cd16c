"""Training of the vehicle pipeline: its three components and their fusion."""
