"""The `mmr` command."""
