"""However the rows are cut up, the design is the same."""

import operator
from fractions import Fraction

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import hatmatrix as hm
from hatmatrix import DataError, HatmatrixWarning
from hatmatrix.algebra.block import Block
from hatmatrix.design import cells, learning, prepare
from hatmatrix.formulas import surveys
from hatmatrix.sources.parquet import ParquetSource

N = 3000
FORMULAS = [
    "y ~ x + z",
    "y ~ g*h",
    "y ~ 0 + g:h",
    "y + z ~ x + C(k, Sum) + g + offset(w)",
    "y ~ poly(x, 3)*g + scale(z)",
    "y ~ bs(x, df=5) + cr(z, df=4, constraints='center')",
]


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(1)
    frame = pd.DataFrame({name: random.normal(5, size=N) for name in "yxz"})
    frame["g"] = random.choice(list("bcdef"), N)
    frame.loc[N - 20 :, "g"] = "a"
    frame["h"] = random.choice(list("pqr"), N)
    frame["k"] = random.integers(0, 20, N)
    frame["w"] = random.integers(0, 4, N) / 2
    frame.loc[[3, 900, 2000], "y"] = np.nan
    return frame


@pytest.fixture
def small_blocks(monkeypatch):
    def shrink():
        monkeypatch.setattr("hatmatrix.design.blocks.BLOCK_VALUES", 2000)
        monkeypatch.setattr(cells, "_ROWS_AT_ONCE", 100)
        monkeypatch.setattr(cells, "_SETTING_UP", -1e12)
        monkeypatch.setattr(learning, "_ROWS_AT_ONCE", 170)

    return shrink


@pytest.fixture
def files(data, tmp_path):
    for number, rows in enumerate(np.split(np.arange(N), [1, 700, 2990])):
        pq.write_table(pa.Table.from_pandas(data.iloc[rows]), tmp_path / f"{number}.parquet")
    return str(tmp_path / "*.parquet")


def cross_products(triangle):
    r = triangle.r + np.outer(triangle.r[:, 0], triangle.shift)
    return r.T @ r


def expected_products(block, intercept):
    y = block.y_matrix() - (0 if block.offset is None else block.offset[:, None])
    z = np.hstack([np.ones((len(block), int(intercept))), block.x_matrix(), y])
    return z.T @ (z if block.weights is None else z * block.weights[:, None])


@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("weights", [None, "w"])
def test_blocks_and_files_agree_with_one_block(data, files, small_blocks, formula, weights):
    whole = prepare(formula, data, weights=weights, missing="drop")
    block = whole.block()
    small_blocks()
    for source in (data, files):
        cut = prepare(formula, source, weights=weights, missing="drop")
        expected = expected_products(block, whole.schema.intercept)
        assert_allclose(cross_products(cut.triangle()), expected, rtol=1e-11, atol=1e-9)
        assert_array_equal(cut.triangle().r, np.triu(cut.triangle().r))
        assert cut.triangle().n == cut.n == len(block)
        assert cut.triangle().log_weight == pytest.approx(
            np.log(block.weights).sum() if weights else 0
        )
        assert cut.schema.names == whole.schema.names
        assert list(cut.index) == list(whole.index)
        assert list(cut.dropped) == list(whole.dropped)
        assert len(cut.reduce(lambda block: [len(block)], operator.add)) > 1
        assert_allclose(cut.collect(Block.x_matrix), block.x_matrix(), atol=1e-12)


def test_a_numeric_formula_reads_a_file_once(files, monkeypatch):
    passes = []
    reduce = ParquetSource.reduce
    monkeypatch.setattr(
        ParquetSource, "reduce", lambda *a, **k: passes.append(a[1]) or reduce(*a, **k)
    )
    found = prepare("y ~ x + log(z)", files)
    with pytest.warns(HatmatrixWarning, match="dropped 3 of 3,000"):
        found.triangle()
    assert (found.n, list(found.dropped)) == (N - 3, [3, 900, 2000])
    assert passes == [["y", "x", "z"]]


def test_a_changed_file_is_noticed(data, files):
    found = prepare("x ~ z", files)
    found.triangle()
    data.head(5).to_parquet(files.replace("*", "0"))
    with pytest.raises(DataError, match="changed"):
        found.collect(Block.y_matrix)


def test_values_given_by_row_follow_their_rows(data, files, small_blocks):
    small_blocks()
    used = data[(data.w > 0) & data.y.notna()]
    for source in (data, files):
        found = prepare(
            "y ~ x", source, weights=data.w.to_numpy(), extras={"firm": "g"}, missing="drop"
        )
        assert_array_equal(found.collect(lambda block: block.weights), used.w)
        codes = found.collect(lambda block: block.extras["firm"])
        assert_array_equal(np.array(found.extra_levels("firm"))[codes], used.g)
        numbered = found.with_extra("place", np.arange(found.n))
        assert_array_equal(numbered.collect(lambda block: block.extras["place"]), range(found.n))
        assert_array_equal(found.data.variables(["h", "z"]).astype(object), used[["h", "z"]])


def test_select_and_map(data):
    full = prepare("y ~ x + g + z", data, missing="drop")
    doubled = full.map(lambda block: Block(block.x, (2 * block.y_matrix(),)))
    for parent, scale in ((full, 1), (doubled, 2)):
        chosen = parent.select([2, 1])
        direct = prepare(f"I({scale} * y) ~ z + g", data, missing="drop")
        assert chosen.schema.columns == direct.schema.columns
        assert_array_equal(chosen.block().x_matrix(), direct.block().x_matrix())
        assert_allclose(chosen.triangle().centred, direct.triangle().centred, atol=1e-10)


@pytest.mark.kernel
@pytest.mark.parametrize("intercept", ["1", "0"])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_any_factors_may_make_the_cells(data, small_blocks, monkeypatch, intercept, count):
    def layout(schema, rows):
        return cells.CellPlan(schema, tuple(p for p in schema.parts if p.categorical)[:count])

    found = prepare(
        f"y + z ~ {intercept} + g*h + x*h + C(k) + offset(x)", data, weights="w", missing="drop"
    )
    expected = expected_products(found.block(), found.schema.intercept)
    small_blocks()
    monkeypatch.setattr(cells.CellPlan, "of", layout)
    assert_allclose(cross_products(found.triangle()), expected, rtol=1e-11, atol=1e-9)


def test_a_factor_of_many_levels_makes_the_cells_beside_any_other_terms():
    rows = np.arange(6000)
    table = {"y": rows, "x": rows, "a": rows % 1000, "b": rows % 300, "c": rows % 7}
    schema = prepare("y ~ C(c)*x + C(a) + C(b)", table).schema
    assert [part.name for part in cells.CellPlan.of(schema, 10**6).factors] == ["C(a)"]


@pytest.mark.kernel
def test_cells_keep_their_digits_far_from_the_origin(small_blocks):
    small_blocks()
    g = np.random.default_rng(2).integers(0, 5, 2000)
    y = 1e12 + 0.1 * (g % 2) + np.resize([0.3, 0.5, 0.4], 2000)
    r = prepare("y ~ C(g)", {"y": y, "g": g}).triangle().centred

    def squares(values):
        exact = [*map(Fraction, values)]
        return sum(value**2 for value in exact) - sum(exact) ** 2 / len(exact)

    within = sum(squares(y[g == level]) for level in range(5))
    assert r[-1, -1] ** 2 == pytest.approx(float(within), rel=1e-14)
    assert r[:-1, -1] @ r[:-1, -1] == pytest.approx(float(squares(y) - within), rel=1e-14)


@pytest.mark.parametrize("most_distinct", [10, 10_000])
def test_quantiles_are_exact_without_holding_the_values(monkeypatch, most_distinct):
    monkeypatch.setattr(surveys, "MOST_DISTINCT", most_distinct)
    values = np.random.default_rng(3).standard_cauchy(1000).round(1)
    fractions = np.linspace(0, 1, 8)
    learner, answer = surveys.quantiles(fractions, (-50, np.inf)), None
    try:
        while True:
            survey = learner.send(answer)
            answer = survey.merge(survey.summarise(values[:300]), survey.summarise(values[300:]))
    except StopIteration as finished:
        found = finished.value
    assert_allclose(found, np.quantile(values[values >= -50], fractions), rtol=1e-14)


def test_progress_is_shown_only_when_wanted(data, small_blocks, capsys):
    small_blocks()
    prepare("x ~ z*g", data).triangle()
    assert not capsys.readouterr().err
    prepare("x ~ z*g", data, progress=True).triangle()
    assert "Reading" in capsys.readouterr().err


def test_a_fit_of_factors_alone_is_refined_on_its_cells():
    rows = 2**17
    group = np.arange(rows) % 64
    # Every value is exact. The effects are so small beside the noise that a triangle loses them.
    noise = np.where(np.arange(rows) // 64 % 2, 1.0, -1.0) * 2**20
    fit = hm.ols("y ~ C(g)", {"g": group, "y": (1 + group) / 2**10 + noise})
    assert fit.design.fewest_rows is not fit.design
    assert_allclose(fit.coef * 2**10, [1, *range(1, 64)], rtol=1e-12)
    assert fit.rss == pytest.approx(rows * 2**40, rel=1e-12)
