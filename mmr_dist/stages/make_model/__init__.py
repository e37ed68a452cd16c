"""Training a make-and-model recogniser on the cluster."""
