"""Each kind's training steps, joined to Dask and Zarr."""
