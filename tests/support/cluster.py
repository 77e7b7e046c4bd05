"""A Dask cluster on this machine, and a stand-in for one."""

from concurrent.futures import ThreadPoolExecutor

from distributed import LocalCluster


def local_cluster(**options):
    """Two workers of one thread each. Any free port will do, since Dask's own may be in use."""
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=50,
        **options,
    )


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
