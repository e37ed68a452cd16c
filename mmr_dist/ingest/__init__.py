"""Image ingestion: immutable batches of crops, their index, and references to them."""
