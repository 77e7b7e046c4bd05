"""A schema that has been through JSON codes rows as the first one does."""

import datetime
import enum
import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from hatmatrix import labels
from hatmatrix.design.new_rows import NewRows
from hatmatrix.design.preparation import prepare
from hatmatrix.errors import DataError
from hatmatrix.formulas.powers import ShiftedPower
from hatmatrix.formulas.schema import Schema

RANDOM = np.random.default_rng(5)
D = pd.DataFrame(
    {
        **{name: RANDOM.uniform(1, 9, 60) for name in ("y", "v", "x", "z", "a b", "T", 900)},
        "g": list("abc") * 20,
        "h": list("uuvv") * 15,
        "one": "only",
        "k": [4, 6, 8, 8, 4] * 12,
        "ok": [True, False, False, True, True, False] * 10,
        "day": pd.date_range("2024-01-01", periods=3).repeat(20),
        "wait": pd.to_timedelta(RANDOM.integers(1, 99, 60), "h"),
    }
)
POWER = ShiftedPower(0.1, 3.0, -1 / 3)


def through_json(value):
    return json.loads(json.dumps(value, allow_nan=False))


def check(schema, new=D, **options):
    saved = schema.to_json()
    loaded = Schema.from_json(through_json(saved))
    assert loaded.to_json() == saved
    for name in ("formula", "variables", "response_levels", "margins", "skipped", "width"):
        assert repr(getattr(loaded, name)) == repr(getattr(schema, name))
    for name in ("names", "responses", "variables"):
        assert labels.as_given(getattr(loaded, name)) == labels.as_given(getattr(schema, name))
    assert loaded.select([]).formula == schema.select([]).formula
    before, after = (NewRows(each, new, **options).block for each in (schema, loaded))
    assert after.x_matrix().tobytes() == before.x_matrix().tobytes()
    np.testing.assert_array_equal(after.offset, before.offset)
    return loaded


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 1",
        "y ~ . - one",
        "y + v ~ 0 + g*h*x",
        "cbind(y, log(v)) ~ g/h + `a b`:ok + `900`",
        "center(y) ~ scale(x) + standardize(z, ddof=1) + scale(v, FALSE) + scale(T, 2, 3)",
        "ok ~ poly(x, 3):g + poly(z, 2, raw=TRUE) + poly(center(log(v)), 2)",
        "1/y ~ I(center(x) * scale(z)) + {x + T} + (x > 3) + I(2 < center(z) + 4 < 6)",
        "y ~ bs(x, df=5) + bs(z, knots=c(3, 5), degree=2, include_intercept=True):g",
        "y ~ ns(x, 3) + cr(z, df=4, constraints='center') + cc(v, df=4) + cs(T, knots=[4])",
        "y ~ cc(x, df=3, constraints='center') + bs(z, 4, lower_bound=0, extrapolation='clip')",
        "y ~ cut(x, 3) + cut(z, c(-Inf, 4, Inf), labels=c('lo', 'hi')) + cut(v, 2, labels=FALSE)",
        "y ~ C(g, Sum)*C(k, Helmert) + C(h, Treatment('v')) + C(day) + ordered(cut(x, 3))",
        "y ~ C(g, contr.poly) + C(k, [[1, 0], [0, 2], [-1, -1]]) + C(h, {'d': [1, -1]})",
        "y ~ relevel(factor(k), 6) + factor(g, levels=c('c', 'a', 'b'), labels=c('p', 'q', 'p'))",
        "y ~ interaction(g, relevel(h, 'v'), cut(x, 2), sep='_') + as.character(k)",
        "y ~ day + wait + I(day > '2024-01-02') + ifelse(g == 'a', 'yes', h) + x.clip(2, 5)",
        "y ~ Q('a b') + I(g %in% c('a', 'b')) + offset(log(z)) + offset(v) + offset(center(x))",
    ],
)
def test_the_formula_language(formula):
    schema = prepare(formula, D).schema
    check(schema)
    check(schema.select(range(len(schema.terms))[::-2]))
    check(schema.response(-1))
    check(schema.response(0, keep_formula=True))


def test_options_and_powers():
    check(prepare("g ~ x + one", D, labels=True, skip_constant=True, offset="z").schema)
    check(prepare("y ~ x", D, offset=D.z, intercept=False).schema, offset=D.v)
    schema = prepare("y ~ g + {scale(x) + 5}", D).schema.transformed(1, "first", POWER)
    check(schema.transformed(1, "second", POWER).with_response_name("changed", POWER))


@pytest.mark.parametrize(
    "x",
    [
        D[["x", "z"]].to_numpy(),
        pd.DataFrame(D[["x", "z"]].to_numpy()),
        D[["x", 900]],
        D[["x", "day", "ok"]],
        D[["x", "z"]].set_axis(pd.MultiIndex.from_tuples([("a", 1), ("a", 2)]), axis=1),
    ],
)
def test_matrices(x):
    schema = prepare(x, D[["y", 900]]).schema
    check(schema, x)
    check(schema.transformed(0, "power", POWER).select([1, 0]), x)
    check(prepare(x, D.g, labels=True, offset=D.z).schema.select([1]), x, offset=1)


LEVELS = [
    ["é", "1", ""],
    [2**63 + 1, 2**63 + 2, 1],
    [0.1, 1e-300, 2.0],
    [Decimal("0.10000000000000000001"), Decimal("0.1"), Decimal(3)],
    [("a", 1), ("a", 2.5), ("b", None)],
    [b"a", b"\xff", b""],
    [datetime.date(2024, 1, day) for day in (1, 2, 3)],
    [datetime.time(hour) for hour in (1, 2, 3)],
    [datetime.datetime(2024, 1, day, 5) for day in (1, 2, 3)],
    [datetime.timedelta(days, 1, 2) for days in (-1, 2, 3)],
    pd.date_range("2024-03-30 00:00:00.000000001", periods=3, tz="Europe/Paris").tolist(),
    pd.to_timedelta([-1, 10**9 + 1, 10**15]).tolist(),
    pd.period_range("2024-01", periods=3, freq="Q").tolist(),
    pd.IntervalIndex.from_breaks([-np.inf, 0.1, 2, np.inf], closed="left").tolist(),
    pd.interval_range(pd.Timestamp("2024-01-01"), periods=3).tolist(),
]


@pytest.mark.parametrize("levels", LEVELS, ids=lambda levels: type(levels[0]).__name__)
def test_every_kind_of_level(levels):
    loaded = [labels.from_json(through_json(labels.to_json(level))) for level in levels]
    assert (loaded, repr(loaded)) == (levels, repr(levels))
    categories = pd.Index(levels, dtype=object, tupleize_cols=False)
    data = D.assign(g=pd.Categorical.from_codes([0, 1, 2] * 20, categories))
    schema = prepare("y ~ C(g)", data).schema
    messages = set()
    for each in (schema, check(schema, data)):
        with pytest.raises(DataError, match="has not seen") as error:
            NewRows(each, {"g": "other"})
        messages.add(str(error.value))
    assert len(messages) == 1


def test_a_level_that_json_cannot_hold_is_refused():
    with pytest.raises(DataError, match="convert such labels to text"):
        labels.to_json(enum.Enum("Colour", "red").red)


def test_format_1_is_still_read():
    saved = json.loads("""{
      "kind": "formula", "intercept": true, "responses": ["y"], "response_parts": [{"column": "y"}],
      "response_levels": null, "left_side": null, "offsets": [], "holds": {"g": "labels"},
      "formula": "y ~ g:scale(x)", "skipped": [],
      "parts": [{"column": "g", "factor": {"levels": ["a", "b"]}},
                {"code": "scale(x)", "columns": ["x"], "learned": [{"center": 1.0, "scale": 2.0}]}],
      "terms": [{"name": "g:scale(x)", "parts": [0, 1], "leans_on": [],
                 "codings": [[{"part": 0, "reduced": false}, {"part": 1, "reduced": false}]]}]}""")
    schema = Schema.from_json(saved)
    assert schema.columns == ("g[a]:scale(x)", "g[b]:scale(x)")
    assert NewRows(schema, {"g": "b", "x": 7}).block.x_matrix().tolist() == [[0, 3]]
    assert schema.to_json() == saved


@pytest.mark.parametrize(
    "damage",
    [
        {"code": "print(x)"},
        {"code": "bs(x, df=100000)"},
        {"columns": ["z"]},
        {"learned": []},
        {"learned": [{"knots": [1.0, 2.0]}]},
        {"learned": [{"knots": [1.0, "2", 3.0]}]},
        {"factor": {"levels": ["a", "a"]}},
    ],
)
def test_a_damaged_part_is_refused(damage):
    saved = prepare("y ~ bs(x, df=4)", D).schema.to_json()
    saved["parts"][0] |= damage
    with pytest.raises(DataError, match="schema cannot be read"):
        Schema.from_json(saved)
