"""The Zarr feature store and its leases."""
