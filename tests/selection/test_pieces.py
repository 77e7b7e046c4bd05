"""One search cut into pieces, here and on a cluster of worker processes."""

import os
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from distributed import Client

import hatmatrix as hm
from hatmatrix.selection import pieces
from tests.support.cluster import Threads, local_cluster


@pytest.fixture(autouse=True)
def short_slices(monkeypatch):
    monkeypatch.setattr(pieces, "SHORTEST_SLICE", 1e-5)
    monkeypatch.setattr(pieces, "LONGEST_SLICE", 1e-5)


def spectra(columns):
    table = hm.datasets.load("tecator")
    return table.iloc[:, 3:].to_numpy()[:, np.arange(columns) * 100 // columns], table.fat


def with_factors():
    x, y = spectra(30)
    data = pd.DataFrame(x).add_prefix("x").assign(y=y, twin=x[:, 0], g=np.resize([*"abcd"], 215))
    return "y ~ . + g:x1 + g:x2", data


PROBLEMS = {
    "every size": lambda: hm.best_subsets(*spectra(38), threads=1),
    "criterion": lambda: hm.best_subsets(*spectra(44), criterion="aic", n_best=5, threads=1),
    "terms and ties": lambda: hm.best_subsets(*with_factors(), include="x5", n_best=2, threads=1),
}


@pytest.mark.kernel
@pytest.mark.parametrize("name", PROBLEMS)
def test_pieces_give_the_answer_of_one_thread(name):
    found, client = PROBLEMS[name](), Threads()
    subsets, complete = replace(found.search, client=client, time_limit=None).run(found.measures)
    assert complete
    assert client.pieces > 3
    assert tuple(subsets) == found.subsets


def test_bounds_hold_when_the_cluster_runs_out_of_time():
    found = hm.best_subsets(*spectra(46))
    subsets, _ = replace(found.search, client=Threads(), time_limit=0.05).run(found.measures)
    for subset in subsets:
        least = found.subsets[subset.size].loss
        assert subset.bound <= least * (1 + 1e-9)
        assert not subset.proven or subset.loss == pytest.approx(least, rel=1e-9)


def test_a_lost_worker_loses_nothing(monkeypatch, tmp_path):
    work, marker = pieces._work, tmp_path / "died"

    def dying_once(*arguments):
        if not marker.exists():
            marker.touch()
            os._exit(1)
        return work(*arguments)

    monkeypatch.setattr(pieces, "_work", dying_once)
    monkeypatch.setattr(pieces, "LONGEST_SLICE", 0.02)
    found = PROBLEMS["every size"]()
    with local_cluster() as cluster, Client(cluster) as client:
        subsets, complete = replace(found.search, client=client, time_limit=None).run(
            found.measures
        )
    assert marker.exists()
    assert complete
    assert tuple(subsets) == found.subsets
