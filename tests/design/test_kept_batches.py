"""A file of modest size is read once in a call, and a larger one at each pass, to one effect."""

import pickle
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm
from hatmatrix.design import design as designs
from hatmatrix.design import passes, prepare
from hatmatrix.sources import streams
from hatmatrix.sources.csv import records

RNG = np.random.default_rng(5)
N = 3000
DATA = pd.DataFrame({"x": RNG.normal(size=N), "g": np.sort(RNG.choice(list("abc"), N))[::-1]})
DATA = DATA.assign(y=DATA.x + RNG.normal(size=N), w=RNG.integers(0, 4, N), id=np.arange(N) % 40)
DATA = DATA.assign(event=(DATA.y > 0).astype(int), x=DATA.x.mask(RNG.random(N) < 0.05))

FITS = {
    "factor": lambda data: hm.ols("y ~ x * g", data, weights="w", missing="drop"),
    "spline": lambda data: hm.ols("y ~ bs(x, df=5)", data, covariance="HC3", missing="drop"),
    "logit": lambda data: hm.logit("event ~ x + g", data, cluster="id", missing="drop"),
    "counts": lambda data: hm.poisson("w ~ y", data),
    "absorbed": lambda data: hm.ols("y ~ x", data, absorb=DATA.id.to_numpy(), missing="drop"),
}


@pytest.fixture(params=["csv", "parquet"])
def path(request, tmp_path, monkeypatch):
    """A file of several batches, with too many rows to be kept as one block."""
    monkeypatch.setattr(records, "BLOCK_BYTES", 1 << 15)
    monkeypatch.setattr(streams, "CELLS_PER_BATCH", 1)
    monkeypatch.setattr(designs, "rows_per_block", lambda columns: 400)
    path = tmp_path / f"data.{request.param}"
    getattr(DATA, f"to_{request.param}")(path, index=False)
    return path


@pytest.fixture
def readings(monkeypatch):
    made, reduce = [], streams.StreamedSource.reduce
    monkeypatch.setattr(streams.StreamedSource, "reduce", lambda *a: made.append(1) or reduce(*a))
    return made


@pytest.mark.parametrize("fits_in_memory", [True, False])
@pytest.mark.parametrize("name", FITS)
def test_a_fit_is_that_of_the_table(name, fits_in_memory, path, readings, monkeypatch):
    if not fits_in_memory:
        monkeypatch.setattr(passes, "MOST_BYTES_KEPT", 30_000)  # room for some of the batches
    fit, expected = FITS[name](path), FITS[name](DATA)
    assert (len(readings) == 1) == fits_in_memory
    assert_allclose(fit.table(), expected.table(), rtol=1e-7, atol=1e-12)
    assert_allclose(fit.fitted, expected.fitted, atol=1e-9)


def test_kept_rows_know_their_places(path):
    with prepare("y ~ x + g", path, missing="drop") as design:
        y = DATA.dropna().y.to_numpy()
        paired = design.with_extra("y", y)
        assert_allclose(paired.collect(lambda b: b.extras["y"] - b.y[0]), 0, atol=1e-12)


def test_the_rows_are_let_go_after_the_call_and_are_never_pickled(path, readings):
    with prepare("y ~ x + g", path, missing="drop") as design:
        assert len(pickle.dumps(design)) < 8 * N
        design.reduce(len, int.__add__)
        assert len(readings) == 1
    for count in (2, 3):
        design.reduce(len, int.__add__)
        assert len(readings) == count


def test_an_edit_is_noticed_though_the_rows_are_kept(path):
    with prepare("y ~ x + g", path, missing="drop") as design:
        path.write_bytes(path.read_bytes() + b"\n")
        with pytest.raises(hm.DataError, match="have changed"):
            design.triangle()


def test_a_pass_outlives_the_call_of_another_thread_that_kept_the_rows(path, monkeypatch):
    design, start = prepare("y ~ x + g", path, missing="drop"), passes.map_in_threads
    with ExitStack() as other_call:
        other_call.enter_context(design)
        monkeypatch.setattr(passes, "map_in_threads", lambda *a: other_call.close() or start(*a))
        assert design.reduce(len, int.__add__) == len(DATA.dropna())
