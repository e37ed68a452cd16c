"""The Dask client, the task runner and sharded boosting."""
