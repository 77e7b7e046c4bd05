"""Threads, forks, odd arrays, huge ones, missing extras and the end of memory."""

import mmap
import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

import hatmatrix as hm
from hatmatrix.algebra.block import Block
from hatmatrix.algebra.rows import multiply
from hatmatrix.threads import thread_count

linux = pytest.mark.skipif(sys.platform != "linux", reason="relies on Linux's fork and memory")


def problem(rows=30_000, columns=30):
    random = np.random.default_rng(0)
    x = random.standard_normal((rows, columns))
    return x, 1.0 * (x[:, 0] + random.standard_normal(rows) > 0)


def every_kernel(x, y):
    results = [hm.linalg.lstsq(x, y).x, hm.best_subsets(x, y, max_size=3).columns_and_losses[1]]
    results += [hm.ridge(x, y, penalty=1).loo, hm.pls(x, y, components=3).coef]
    if len(x) > x.shape[1]:
        results += [hm.logit(x, y).coef, hm.influence(hm.ols(x, y)).cook]
    return np.hstack(results)


@pytest.mark.kernel
def test_calls_from_several_threads():
    x, y = problem()
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(every_kernel, [x] * 4, [y] * 4))
    assert_array_equal(answers, [every_kernel(x, y)] * 4)


@linux
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_calls_after_a_fork():
    expected = every_kernel(*problem())
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(every_kernel, problem()).get(120), expected)


def unaligned(values, _):
    copy = np.empty(values.nbytes + 1, np.uint8)[1:].view(float).reshape(values.shape)
    copy[...] = values
    return copy


def mapped(values, path):
    np.save(path, values)
    return np.load(path, mmap_mode="r")


FORMS = {
    "read-only": lambda values, _: np.broadcast_to(values, values.shape),
    "unaligned": unaligned,
    "reversed": lambda values, _: np.flip(np.flip(values).copy()),
    "strided": lambda values, _: np.repeat(values, 2, axis=-1)[..., ::2],
    "big-endian": lambda values, _: values.astype(">f8"),
    "mapped": mapped,
}


@pytest.mark.kernel
@pytest.mark.parametrize("shape", [(20_000, 30), (30, 90)])
@pytest.mark.parametrize("form", FORMS)
def test_arrays_in_any_form(form, shape, tmp_path):
    x, y = problem(*shape)
    odd = FORMS[form](x, tmp_path / "x.npy"), FORMS[form](y, tmp_path / "y.npy")
    assert_allclose(every_kernel(*odd), every_kernel(x, y), 1e-7, 1e-12)


@linux
@pytest.mark.kernel
@pytest.mark.parametrize("axis", [0, 1])
def test_positions_past_two_to_the_31(axis, tmp_path):
    """A sparse file holds a few values that lie more than 2^31 elements apart."""
    x, y = problem(40, 3) if axis else problem(12, 20)
    strides = np.array([8, 8])
    strides[axis] = 8 * (2**32 // x.shape[axis])
    no_reserve = 0x4000  # Linux's MAP_NORESERVE, without which QEMU asks for all 32 GB
    with open(tmp_path / "sparse", "w+b") as file:
        file.truncate(8 * 2**32)
        memory = np.frombuffer(mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED | no_reserve))
    spread = np.lib.stride_tricks.as_strided(memory, x.shape, strides)
    spread[...] = x
    assert_allclose(hm.linalg.lstsq(spread, y).x, np.linalg.lstsq(x, y)[0])
    assert_allclose(hm.pls(spread, y, components=2).coef, hm.pls(x, y, components=2).coef)
    slopes = np.ones((x.shape[1], 1))
    assert_allclose(multiply(Block((spread,)), slopes, 0 * x[0], intercept=False), x @ slopes)


def test_more_than_two_to_the_31_elements():
    line = (np.arange(2**28 + 17, dtype=np.uint32) % 251).astype(np.uint8) ** 2
    windows = np.lib.stride_tricks.sliding_window_view(line, 9)
    r = hm.linalg.qr(windows, mode="r")
    assert windows.size > 2**31
    assert r[0, 0] ** 2 == pytest.approx(
        np.bincount(line[:251]) @ np.arange(line[:251].max() + 1.0) ** 2 * len(windows) / 251, 1e-5
    )


def python(code):
    return subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout


@linux
def test_running_out_of_memory_raises():
    code = """
import resource, numpy as np, hatmatrix as hm
x = np.random.default_rng(0).standard_normal((50, 5900))
hm.best_subsets(x[:, :5], x[:, 6]), hm.linalg.qr(x)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**27, resource.RLIM_INFINITY))
square = np.broadcast_to(1.0, (9000, 9000))
for work in (lambda: hm.linalg.qr(square), lambda: hm.best_subsets(x, np.arange(50), max_size=3)):
    try:
        work()
    except MemoryError:
        print("refused")
print(hm.ols([1, 2, 3], [1, 2, 4]).rank)
"""
    assert python(code).split() == ["refused", "refused", "2"]


def test_a_missing_extra_is_named():
    code = """
import sys
sys.modules.update(matplotlib=None, sklearn=None, dask=None)
from hatmatrix import *
print(best_subsets("y ~ .", datasets.load("cement")).proven)
for name, package in (("plot", "matplotlib"), ("sklearn", "scikit-learn")):
    try:
        __import__(f"hatmatrix.{name}")
    except ImportError as error:
        print(f"`{name}` extra" in str(error) and f"pip install {package}" in str(error))
"""
    assert python(code).split() == ["True"] * 3


def test_threadpoolctl_and_the_environment_cap_the_threads(monkeypatch):
    with threadpool_limits(1):
        assert (thread_count(None), thread_count(3)) == (1, 3)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert thread_count(None) == 1
