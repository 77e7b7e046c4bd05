"""On a real cluster of worker processes."""

import os
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Client
from numpy.testing import assert_allclose

import hatmatrix as hm
from tests.support.analyses import ALL, example
from tests.support.cluster import local_cluster

# Sorted, so that each partition has its own categories and one level comes only in the last.
DATA = example(3, 300).sort_values("g", ascending=False, ignore_index=True)
CUTS = [(0, 0), (0, 1), (1, 90), (90, 90), (90, 190), (190, 300)]


@pytest.fixture(scope="module")
def client():
    with local_cluster() as cluster, Client(cluster) as client:
        yield client


def frame(change=lambda part, cut: part):
    def partition(cut):
        return change(DATA[slice(*cut)].astype({"g": "category"}), cut)

    meta = dd.utils.clear_known_categories(DATA[:0].astype({"g": "category"}))
    return dd.from_map(partition, CUTS, meta=meta, enforce_metadata=False)


@pytest.mark.parametrize("name", ALL)
def test_every_model_agrees_with_memory(client, name):
    assert_allclose(ALL[name](frame(), weights="w"), ALL[name](DATA, weights="w"), 1e-10, 1e-10)


def test_learned_terms_and_missing_rows(client):
    formula, data = (
        "y ~ poly(x, 2) + bs(z, df=4) + scale(w)",
        DATA.assign(y=DATA.y.where(DATA.index != 200)),
    )
    fit = hm.ols(formula, dd.from_pandas(data, npartitions=4), missing="drop")
    assert_allclose(fit.table(), hm.ols(formula, data, missing="drop").table(), 1e-10)
    assert fit.dropped.tolist() == [200]


def test_arrays(client):
    x, y = DATA[["x", "z", "w"]].to_numpy(), DATA.y.to_numpy()
    fit = hm.ols(da.from_array(x, chunks=(70, 2)), da.from_array(y, chunks=110))
    assert_allclose(fit.table(), hm.ols(x, y).table(), 1e-10)


def test_a_worker_may_be_lost(client, tmp_path):
    marker, own = tmp_path / "lost", os.getpid()

    def die_once(part, cut):
        if cut == CUTS[-1] and os.getpid() != own and not marker.exists():
            marker.touch()
            os._exit(1)
        return part

    assert_allclose(
        hm.ols("y ~ x + z", frame(die_once)).coef, hm.ols("y ~ x + z", DATA).coef, 1e-10
    )
    assert marker.exists()


def test_rows_stay_on_the_workers(client, monkeypatch):
    sizes, compute = [], client.get

    def measured(*arguments, **options):
        sizes.append(len(pickle.dumps(result := compute(*arguments, **options))))
        return result

    monkeypatch.setattr(client, "get", measured)
    values = da.random.default_rng(0).normal(size=(400_000, 4), chunks=(50_000, 4))
    assert np.abs(hm.ols(values[:, 1:], values[:, 0]).coef).max() < 0.01
    assert 0 < sum(sizes) < values.nbytes / 100
