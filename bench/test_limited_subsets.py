"""The subset search under a time limit, and cut into pieces."""

import time
import warnings
from dataclasses import replace

import pytest

import hatmatrix as hm
from bench import problems
from bench.conftest import timed
from hatmatrix.selection import pieces
from tests.support.cluster import Threads

HARD = {
    "tecator 52": (lambda: problems.tecator(52), None),
    "half true 88": (lambda: problems.half_true(88, 6), None),
    "crime 90, BIC": (lambda: problems.crime(90, 10), "bic"),
}


@pytest.mark.parametrize("name", HARD)
def test_a_limit_of_13_tenths_suffices(figure, name):
    make, criterion = HARD[name]
    x, y = make()
    _, needed = timed(lambda: hm.best_subsets(x, y, criterion=criterion, time_limit=None))
    found, taken = timed(
        lambda: hm.best_subsets(x, y, criterion=criterion, time_limit=1.3 * needed)
    )
    figure("seconds without and with a limit", f"{needed:.2f}, {taken:.2f}")
    figure("proven", found.proven)


@pytest.mark.parametrize(("rows", "columns"), [(1000, 150), (100, 20_000), (5000, 5000)])
def test_the_limit_is_used_and_kept(figure, rows, columns):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", hm.HatmatrixWarning)
        found = hm.best_subsets(*problems.regression(rows, columns), time_limit=0)
    (subsets, _), taken = timed(lambda: replace(found.search, time_limit=1).run(found.measures))
    figure("seconds at a limit of 1, and models", f"{taken:.2f}, {len(subsets)}")


@pytest.mark.parametrize("name", HARD)
def test_the_work_of_64_pieces(figure, monkeypatch, name):
    make, criterion = HARD[name]
    x, y = make()
    start = time.process_time()
    found = hm.best_subsets(x, y, criterion=criterion, time_limit=None, threads=1)
    whole = time.process_time() - start
    for constant in ("SHORTEST_SLICE", "LONGEST_SLICE"):
        monkeypatch.setattr(pieces, constant, whole / 64)
    client, start = Threads(), time.process_time()
    subsets, _ = replace(found.search, client=client).run(found.measures)
    growth = (time.process_time() - start) / whole - 1
    assert tuple(subsets) == found.subsets
    figure("pieces, and growth of CPU time", f"{client.pieces}, {growth:+.0%}")
