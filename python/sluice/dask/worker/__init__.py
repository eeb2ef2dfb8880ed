"""The part of the adapter that runs in each Dask worker, and in its nanny."""
