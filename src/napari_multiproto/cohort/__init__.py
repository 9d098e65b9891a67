"""Running a model over many slides, in this process or on a dask cluster."""
