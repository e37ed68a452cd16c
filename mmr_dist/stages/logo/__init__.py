"""Training the logo classifier on Dask and Zarr."""
