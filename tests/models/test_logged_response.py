"""A model of log(y) predicts y itself."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm
from hatmatrix.models.smearing import Smearing, Summary
from tests.support.kinds import table

DATA, NEW = table(0, 90), table(1, 6)
WAYS_BACK = {
    "log(y)": np.exp,
    "log10(y)": lambda z: 10**z,
    "log2(y)": np.exp2,
    "log1p(y)": np.expm1,
    "log(y + 3)": lambda z: np.exp(z) - 3,
}


@pytest.mark.parametrize("response", WAYS_BACK)
@pytest.mark.parametrize("options", [{}, {"absorb": "firm"}, {"weights": "w"}])
def test_the_mean_is_the_average_over_the_residuals(response, options, tmp_path):
    fit, back = hm.ols(f"{response} ~ z + offset(x / 9)", DATA, **options), WAYS_BACK[response]
    fit.save(tmp_path / "model.json")
    weights = {"weights": "w"} if fit.weighted else {}
    errors = np.tile(fit.residuals, (len(NEW), 1))
    if fit.weighted:
        errors *= np.sqrt(DATA.w.to_numpy() / NEW[["w"]].to_numpy())
    centres, ends = fit.predict(NEW), ["lower", "upper"]
    means = back(centres[:, None] + errors).mean(axis=1)
    for model in (fit, hm.load(tmp_path / "model.json")):
        assert_allclose(model.predict(NEW, kind="median"), back(centres))
        assert_allclose(model.predict(NEW, kind="mean", **weights), means)
        found = model.predict(NEW, kind="mean", interval="prediction", **weights)
        assert_allclose(found.estimate, means)
        assert_allclose(found[ends], back(fit.predict(NEW, interval="prediction", **weights)[ends]))
        found = model.predict(NEW, kind="median", interval="mean")
        assert_allclose(found[ends], back(fit.predict(NEW, interval="mean")[ends]))


def test_each_of_several_responses_is_taken_back():
    both = hm.ols("log(y) + log10(w) ~ x", DATA).predict(NEW, kind="mean")
    each = [hm.ols(f"{y} ~ x", DATA).predict(NEW, kind="mean") for y in ("log(y)", "log10(w)")]
    assert_allclose(both.T, each)


def test_blocks_of_residuals_merge_without_loss():
    errors = np.random.default_rng(0).standard_t(5, 9000)
    first, second = (Summary.of(part).condensed() for part in np.split(errors, [8500]))
    found = Smearing.of_summary(first.merged(second))
    assert_allclose(found.shares @ np.exp(found.points), np.exp(errors).mean(), rtol=1e-8)


def test_a_fit_whose_file_is_gone_can_still_be_saved(tmp_path):
    DATA.to_csv(tmp_path / "rows.csv")
    fit = hm.ols("log(y) ~ x", tmp_path / "rows.csv")
    (tmp_path / "rows.csv").unlink()
    fit.save(tmp_path / "model.json")
    assert_allclose(hm.load(tmp_path / "model.json").predict(NEW), fit.predict(NEW))


@pytest.mark.parametrize(
    ("response", "options", "cause"),
    [
        ("sqrt(y)", {"kind": "mean"}, "is a logarithm"),
        ("log(y)", {"kind": "mode"}, "kind"),
        ("log(y)", {"kind": "mean", "interval": "mean"}, "goes back to the median"),
        ("log(y)", {"kind": "median", "weights": "w"}, "weights= needs"),
    ],
)
def test_refusals(response, options, cause):
    with pytest.raises(hm.DataError, match=cause):
        hm.ols(f"{response} ~ x", DATA).predict(NEW, **options)
