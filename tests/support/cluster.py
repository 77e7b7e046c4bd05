"""A stand-in for a Dask cluster."""

from concurrent.futures import ThreadPoolExecutor


class Threads:
    """As much of a Dask client as a search uses. It counts the pieces."""

    def __init__(self):
        self.pieces, self.pool = 0, ThreadPoolExecutor(2)

    def nthreads(self):
        return {"one": 2, "other": 1}

    def get_executor(self, pure):
        return self

    def submit(self, work, *arguments, pure=None):
        if pure is not None:
            return work(*arguments)
        self.pieces += 1
        return self.pool.submit(work, *arguments)
