"""Side-by-side runs that print the figures in docs/."""
