"""Where rows come from: tables in memory, files, lazy frames and Dask, behind one protocol."""
