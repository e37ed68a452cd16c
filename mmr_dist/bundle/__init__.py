"""The bundle format, the registry and exports."""
