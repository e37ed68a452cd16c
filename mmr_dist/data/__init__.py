"""Images, annotation formats, splits, checks and the demo generator."""
