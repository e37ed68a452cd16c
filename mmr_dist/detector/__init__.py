"""Boosted filters on image channels: training windows, mining and scanning."""
