"""The part of the adapter that runs in Dask's scheduler, and hosts the core."""
