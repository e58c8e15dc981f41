"""Work outside this process: on an Executor, on a Dask cluster or in a subprocess."""
