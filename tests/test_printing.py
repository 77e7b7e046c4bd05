"""Control characters in users' names and levels stay text in all that is printed."""

import numpy as np
import pandas as pd
import pytest

import hatmatrix as hm
from hatmatrix.printing import inert, printable

CODE = "\x1b[2J\x9b\u202e"
X, G, Y = (name + CODE for name in "xgy")
RANDOM = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        Y: RANDOM.normal(size=36),
        X: RANDOM.normal(size=36),
        G: ["a" + CODE, "b" + CODE, "c"] * 12,
        "h": ["u" + CODE] * 18 + ["v"] * 18,
        "event": RANDOM.choice(["no", "yes" + CODE], 36),
    },
    index=pd.Index([f"{row}{CODE}" for row in range(36)], name="row" + CODE),
)
RIGHT = f"`{X}` + `{G}` + h"
FORMULA = f"`{Y}` ~ {RIGHT}"


def is_text(shown):
    return not {"\x1b", "\x9b", "\u202e"} & set(shown)


def prints_as_text(result):
    shown = [
        str(result),
        getattr(result, "to_string", str)(),
        getattr(result, "_repr_html_", str)(),
    ]
    return is_text("".join(shown))


ANALYSES = {
    "anova": hm.anova,
    "means": lambda fit: hm.means(fit, G, by="h"),
    "pairwise": lambda fit: hm.pairwise(fit, G),
    "control": lambda fit: hm.pairwise(fit, G, adjust=None, control="a" + CODE),
    "letters": lambda fit: hm.letters(fit, [G, "h"]),
    "contrasts": lambda fit: hm.contrasts(fit, G, {CODE: [1, -1, 0]}),
    "effects": lambda fit: hm.effects(fit, G),
    "influence": hm.influence,
    "dfbetas": hm.dfbetas,
    "blus": hm.blus,
    "outlier": hm.outlier_test,
    "partial": lambda fit: hm.partial_residuals(fit, G),
    "directions": lambda fit: hm.collinearity(fit).directions,
    "misspecification": lambda fit: hm.misspecification(fit, omit="h").table(),
    "random": lambda _: hm.anova(hm.ols(f"`{Y}` ~ `{G}` * h", DATA), random=G),
    "layout": lambda _: hm.designs.factorial({G: [CODE, "b"]}),
    "predict": lambda fit: fit.predict(DATA),
    "ellipse": lambda fit: fit.ellipse(pd.DataFrame(np.eye(2), [X, G], ["Intercept", X])),
    "inclusion": lambda _: hm.assess(hm.best_subsets(FORMULA, DATA)),
}


@pytest.mark.parametrize("name", ANALYSES)
def test_analyses_print_as_text(name):
    assert prints_as_text(ANALYSES[name](hm.ols(FORMULA, DATA)))


MODELS = {
    "ols": lambda: hm.ols(FORMULA, DATA),
    "responses": lambda: hm.ols(f"`{Y}` + `{X}` ~ h", DATA),
    "logit": lambda: hm.logit(f"event ~ {RIGHT}", DATA),
    "ridge": lambda: hm.ridge(FORMULA, DATA, penalty=1),
    "pcr": lambda: hm.pcr(FORMULA, DATA, components=2),
    "pls": lambda: hm.pls(FORMULA, DATA, components=2),
    "subsets": lambda: hm.best_subsets(FORMULA, DATA),
    "stepwise": lambda: hm.stepwise(FORMULA, DATA, direction="backward"),
}


@pytest.mark.parametrize("name", MODELS)
def test_every_table_of_a_result_prints_as_text(name):
    result = MODELS[name]()
    assert prints_as_text(result)
    tables = {}
    for attribute in (a for a in dir(result) if not a.startswith("_")):
        try:
            value = getattr(result, attribute)
            tables[attribute] = value() if callable(value) else value
        except (TypeError, hm.DataError):  # it needs arguments, or does not apply
            continue
    tables = {k: v for k, v in tables.items() if isinstance(v, pd.DataFrame | pd.Series)}
    assert tables
    assert [attribute for attribute, table in tables.items() if not prints_as_text(table)] == []


def test_errors_and_warnings_are_text():
    with pytest.raises(hm.DataError) as error:
        hm.means(hm.ols(FORMULA, DATA), "absent")
    with pytest.warns(hm.HatmatrixWarning) as caught:
        hm.ols(f"{FORMULA} + I(2 * `{X}`)", DATA)
    for message in (str(error.value), str(caught[0].message)):
        assert is_text(message)
        assert "\\x1b" in message


def test_labels_still_equal_the_users_own():
    fit = hm.ols(FORMULA, DATA)
    assert hm.means(fit, G).loc["a" + CODE, "df"] == fit.df_resid
    assert fit.coef[X] == fit.table().loc[X, "estimate"]
    assert np.array_equal(DATA.assign(residual=fit.residuals)["residual"], fit.residuals)


def test_ordinary_labels_are_untouched():
    words = ["naïve", "10\u00a0mg", "Auf\u200clage", "a\\b", "$x$"]
    index = pd.Index([*words, "two\nlines"])
    assert inert(index) is index
    assert [*map(printable, words)] == words
