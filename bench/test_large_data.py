"""Files larger than memory: the whole command against merely reading them, and its peak memory.

The files take 9 GB. They are kept in the folder that HATMATRIX_BENCH_DATA names, so that they are
written once; without it only the smaller ones are made, in a temporary folder.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import hatmatrix as hm
from bench.agreement import close

KEPT = os.environ.get("HATMATRIX_BENCH_DATA")
GROUP_ROWS = 1_000_000
SIGNALS = ["x1", "x2", "x3", "x4", "x5"]

# The quickest settings found. Mapping the file is quicker still, but holds all of it in memory.
READ_ONLY = """
import sys, pyarrow.parquet as pq
file = pq.ParquetFile(sys.argv[1], buffer_size=4096, pre_buffer=False)
print(sum(batch.num_rows for batch in file.iter_batches(131072)))
"""
# A child inherits its parent's peak in getrusage, but not in /proc.
REPORT_PEAK = """
import atexit, re, sys
def report():
    print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], file=sys.stderr)
atexit.register(report)
"""
COMMAND = "from hatmatrix.cli import main; sys.exit(main())"


def random_table(rows, columns, seed):
    values = np.random.default_rng(seed).standard_normal((columns, rows))
    values[0] += values[1 : len(SIGNALS) + 1].sum(axis=0)
    return pa.table(list(values), names=["y", *(f"x{j}" for j in range(1, columns))])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = Path(KEPT) if KEPT else tmp_path_factory.mktemp("large")
    path.mkdir(parents=True, exist_ok=True)
    return path


def parquet_file(folder, rows):
    path, unfinished = folder / f"{rows}x50.parquet", folder / "unfinished"
    if not path.exists():
        with pq.ParquetWriter(unfinished, random_table(1, 50, 0).schema) as writer:
            for group in range(rows // GROUP_ROWS):
                writer.write_table(random_table(GROUP_ROWS, 50, group))
        unfinished.rename(path)
    return str(path)


def text_file(folder, factor):
    path, unfinished = folder / f"1000000x20{'-factor' * factor}.csv", folder / "unfinished"
    if not path.exists():
        table = random_table(1_000_000, 20, 0)
        table = pa.table({name: table[name].to_numpy().round(6) for name in table.column_names})
        if factor:
            zones = np.random.default_rng(1).choice([f"zone {c}" for c in "ABCDEFGH"], len(table))
            table = table.append_column("zone", pa.array(zones))
        pyarrow.csv.write_csv(table, unfinished)
        unfinished.rename(path)
    return str(path)


def run(code, *arguments):
    """What a fresh process prints, its peak memory in MB and its seconds, start-up included."""
    start = time.perf_counter()
    command = [sys.executable, "-c", REPORT_PEAK + code, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return (
        json.loads(done.stdout),
        int(done.stderr.split()[-1]) * 1024 / 1e6,
        time.perf_counter() - start,
    )


def select(path):
    answer, peak, seconds = run(COMMAND, "select", path, "y ~ .", "--format", "json")
    assert answer["proven"]
    assert answer["table"][len(SIGNALS)]["terms"] == SIGNALS
    return answer, peak, seconds


@pytest.mark.skipif(not KEPT, reason="set HATMATRIX_BENCH_DATA to a folder with 9 GB to spare")
def test_select_on_20_million_rows_of_parquet(race, figure, folder):
    rows = 20_000_000
    large, small = parquet_file(folder, rows), parquet_file(folder, rows // 10)
    _, peak, _ = race.ours(lambda: select(large))

    def agree(ours, theirs):
        assert ours[0]["n"] == theirs[0] == rows

    race.against("only reading it", lambda: run(READ_ONLY, large), agree=agree, target=0.67)
    _, small_peak, small_seconds = min((select(small) for _ in range(2)), key=lambda r: r[2])
    figure("peak memory at 2 and 20 million rows (target 600)", f"{small_peak:.0f}, {peak:.0f} MB")
    figure("time at 2 and 20 million rows", f"{small_seconds:.2f}, {race.seconds:.2f} s")


@pytest.mark.skipif(not KEPT, reason="set HATMATRIX_BENCH_DATA to a folder with 9 GB to spare")
def test_the_same_when_the_file_is_not_in_memory(race, folder):
    path = parquet_file(folder, 20_000_000)

    def from_disk(work):
        with open(path) as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return work()

    race.ours(lambda: from_disk(lambda: select(path))[0]["n"])
    race.against(
        "only reading it",
        lambda: from_disk(lambda: run(READ_ONLY, path))[0],
        agree=close(0),
        target=0.67,
    )


@pytest.mark.parametrize("factor", [False, True], ids=["numbers", "with a factor"])
def test_csv_of_a_million_rows_to_fit(race, folder, factor):
    import statsmodels.api as sm

    path = text_file(folder, factor)

    def peer():
        table = pd.read_csv(path)
        x = table.drop(columns="y")
        x = pd.get_dummies(x, drop_first=True, dtype=float) if factor else x
        return sm.OLS(table["y"], sm.add_constant(x)).fit().params

    def agree(ours, theirs):
        np.testing.assert_allclose(ours, theirs, atol=1e-10)

    race.ours(lambda: hm.ols("y ~ .", path).coef)
    race.against("pandas.read_csv + statsmodels", peer, agree=agree, target=5)


def visits(rows, shops):
    """A factor, 12 numbers, and an outcome of each kind."""
    rng = np.random.default_rng(2)
    table = random_table(rows, 13, 2).to_pandas().round(5)
    shop = pd.Series(rng.integers(shops, size=rows)).map("shop {}".format)
    return table.assign(shop=shop, bought=(table["y"] > rng.logistic(size=rows)).astype(int))


NUMBERS = " + ".join(f"x{j}" for j in range(1, 13))
# The estimator, the formula, the rows, the levels, the files, and their suffix.
OTHER_FILES = {
    "logit": ("logit", f"bought ~ shop + {NUMBERS}", 400_000, 6, 1, "csv"),
    "a spline": ("ols", "y ~ bs(x1, df=6) + x2", 600_000, 6, 1, "csv"),
    "300 levels": ("ols", f"y ~ shop + {NUMBERS}", 100_000, 300, 1, "csv"),
    "gzip": ("ols", f"y ~ shop + {NUMBERS}", 150_000, 6, 1, "csv.gz"),
    "200 files": ("ols", f"y ~ shop + {NUMBERS}", 200_000, 6, 200, "csv"),
    "Parquet with a factor": ("ols", f"y ~ shop + {NUMBERS}", 900_000, 6, 1, "parquet"),
}


@pytest.mark.parametrize("case", OTHER_FILES)
def test_other_files_to_fit(race, tmp_path, case):
    import statsmodels.formula.api as smf

    estimator, formula, rows, shops, files, suffix = OTHER_FILES[case]
    table, paths = visits(rows, shops), [tmp_path / f"{n}.{suffix}" for n in range(files)]
    kind = suffix.removesuffix(".gz")
    for path, some in zip(paths, np.array_split(np.arange(rows), files), strict=True):
        getattr(table.iloc[some], f"to_{kind}")(path, index=False)

    def peer():
        whole = pd.concat(map(getattr(pd, f"read_{kind}"), paths), ignore_index=True)
        return getattr(smf, estimator)(formula, whole).fit(disp=False).params

    race.ours(lambda: getattr(hm, estimator)(formula, paths).coef)
    race.against(
        "pandas + statsmodels",
        peer,
        agree=lambda ours, theirs: close(1e-6)(np.sort(ours), np.sort(theirs)),
    )
