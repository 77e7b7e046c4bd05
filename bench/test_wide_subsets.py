"""The exact search on thousands of columns, beside OKRidge and beside the reduction of the rows.

HATMATRIX_BENCH_OKRIDGE names a Python interpreter that has OKRidge, and
HATMATRIX_BENCH_OKRIDGE_SECONDS is how long it gets for each size (60).
"""

import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import hatmatrix as hm
from bench import problems
from bench.peers import SelfTimed

SIZES = range(1, 11)
SHAPES = [(10_000, 1000), (10_000, 2000), (20_000, 3000)]


def wide(rows, columns, correlation):
    """Autoregressive columns, ten evenly spaced slopes of 1, and a signal-to-noise ratio of 5."""
    random = np.random.default_rng(rows + columns)
    x = random.standard_normal((columns, rows)).T
    for j in range(1, columns):
        x[:, j] = correlation * x[:, j - 1] + np.sqrt(1 - correlation**2) * x[:, j]
    signal = x[:, np.linspace(0, columns - 1, 10).astype(int)].sum(axis=1)
    return x, signal + signal.std() / np.sqrt(5) * random.standard_normal(rows)


def proved(x, y, **options):
    found = hm.best_subsets(x, y, **options)
    assert found.proven
    return found


def okridge(x, y, folder):
    """For each size its RSS and whether it was proved. A size counts for at most the limit."""
    python = os.environ["HATMATRIX_BENCH_OKRIDGE"]
    limit = float(os.environ.get("HATMATRIX_BENCH_OKRIDGE_SECONDS", "60"))
    data, output = folder / "data.npy", folder / "answer.json"
    np.save(data, np.column_stack([x - x.mean(axis=0), y - y.mean()]))
    script = Path(__file__).with_name("okridge_peer.py")
    answers, seconds = [], 0
    for size in SIZES:
        command = [python, script, data, str(size), str(limit), output]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        answer = json.loads(output.read_text())
        answers.append((hm.ols(x[:, answer["columns"]], y).rss, answer["proven"]))
        seconds += min(answer["seconds"], limit)
    return SelfTimed(answers, seconds)


@pytest.mark.skipif(
    not os.environ.get("HATMATRIX_BENCH_OKRIDGE"), reason="set HATMATRIX_BENCH_OKRIDGE; it is slow"
)
@pytest.mark.parametrize(("rows", "columns"), SHAPES)
def test_sizes_to_10(race, figure, tmp_path, rows, columns):
    x, y = wide(rows, columns, 0.5)

    def agree(found, answers):
        for size, (rss, proven) in zip(SIZES, answers, strict=True):
            assert found.subsets[size].loss <= rss * (1 + 1e-9)
            # Its gap is a share of the explained sum of squares.
            assert not proven or rss - found.subsets[size].loss <= 1e-4 * found.subsets[0].loss
        figure("sizes that OKRidge proved", sum(proven for _, proven in answers))

    race.ours(lambda: proved(x, y, max_size=10))
    race.against("OKRidge, stopped", lambda: okridge(x, y, tmp_path), agree=agree, target=100)


@pytest.mark.parametrize(
    ("rows", "columns", "correlation", "options"),
    [
        *((*shape, 0.5, {"max_size": 10}) for shape in SHAPES),
        (10_000, 1000, 0.8, {"max_size": 10}),
        (10_000, 2000, 0.5, {"criterion": "ebic"}),
    ],
    ids=str,
)
def test_search_beside_reduction(figure, seconds, rows, columns, correlation, options):
    x, y = wide(rows, columns, correlation)
    found = proved(x, y, **options)
    search = seconds(lambda: found.search.run(found.measures))
    whole = seconds(lambda: proved(x, y, **options))
    figure("the search, and all else", f"{search:.2f} s, {whole - search:.2f} s")


def test_ridge_on_50000_columns(figure):
    x, y = wide(1000, 50_000, 0.3)
    start = time.perf_counter()
    proved(x, y, max_size=10, ridge=100.0)
    figure("sizes to 10 proved in", f"{time.perf_counter() - start:.1f} s")


def spectra(name, response):
    table = hm.datasets.load(name)
    return table.drop(columns=response).to_numpy(), table[response].to_numpy()


REAL = {
    "riboflavin": (problems.riboflavin, 0),
    "riboflavin, ridge n / 10": (problems.riboflavin, 0.1),
    "riboflavin, ridge n": (problems.riboflavin, 1),
    "gasoline": (lambda: spectra("gasoline", "octane"), 0),
    "gasoline, ridge n / 10": (lambda: spectra("gasoline", "octane"), 0.1),
    "tecator": (lambda: problems.tecator(100), 0),
}


@pytest.mark.skipif(
    not os.environ.get("HATMATRIX_BENCH_FRONTIER"),
    reason="set HATMATRIX_BENCH_FRONTIER; it is slow",
)
@pytest.mark.filterwarnings("ignore:The search stopped")
@pytest.mark.parametrize("name", REAL)
def test_frontier_of_real_data(figure, name):
    make, share = REAL[name]
    x, y = make()
    table = hm.best_subsets(x, y, max_size=10, ridge=share * len(y)).table()[1:]
    gap = 1 - table.rss_bound.iloc[-1] / table.rss.iloc[-1]
    figure("sizes to 10 proved in a minute", table["size"][table.proven].tolist())
    figure("gap at size 10", f"{gap:.1%}")
