"""Cross-validation against making each model again by hand, on each fold's training rows."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import hatmatrix as hm
from hatmatrix.models.folds import Folds
from hatmatrix.validation.near_the_fit import from_the_whole_fit


def table(n=120, seed=1):
    random = np.random.default_rng(seed)
    d = pd.DataFrame(random.normal(size=(n, 4)), [f"r{i}" for i in range(n)], list("abce"))
    d["g"], d["h"] = random.choice(list("pqr"), n), np.arange(n) // 3 % 8
    d["w"], d["o"], d["size"] = random.uniform(0.5, 2, n), random.normal(size=n) / 4, 6
    d["pos"] = random.uniform(1, 9, n)
    eta = 0.8 * d.a + 0.25 * d.b + 0.15 * d.c
    d["y"] = eta + d.h / 3 + random.normal(size=n)
    d["z"] = d.b + random.normal(size=n)
    d["bent"] = (3 + d.pos**0.5 + random.normal(size=n) / 5) ** 2
    d["sick"] = np.where(eta + random.logistic(size=n) > 0, "yes", "no")
    d["hits"] = random.binomial(6, 1 / (1 + np.exp(-eta)))
    d["misses"] = 6 - d.hits
    d["count"] = random.poisson(np.exp(1 + eta / 2) * random.gamma(3, 1 / 3, n))
    return d


D = table()
CODES = np.arange(len(D)) % 4
ALL = "a + b + c + e + g"
MAKERS = {
    "ols": lambda d: hm.ols("y ~ a * g + b", d, weights="w", offset="o"),
    "no intercept": lambda d: hm.ols("y ~ 0 + a + b", d),
    "several": lambda d: hm.ols("y + z ~ a + b", d, weights="w").restrict("a + b = 1"),
    "restricted": lambda d: hm.ols("y ~ a + b + c", d).restrict("a = 2 * b"),
    "absorbed": lambda d: hm.ols("y ~ a + b", d, absorb=["g", "h"], weights="w", cluster="h"),
    "latent root": lambda d: hm.latent_root("y ~ a + b + c", d, eigenvalue=1.1, loading=0.3),
    "ridge": lambda d: hm.ridge("y ~ a * g + b", d, penalty=2, weights="w", offset="o"),
    "pcr": lambda d: hm.pcr("y + z ~ a + b + c", d, components=2),
    "pls": lambda d: hm.pls("y ~ a + b + c", d, components=2, offset="o"),
    "logit": lambda d: hm.logit("sick ~ a + g", d, event="no", offset="o"),
    "firth": lambda d: hm.logit("sick ~ a + g", d, firth=True),
    "restricted logit": lambda d: hm.logit("sick ~ a + b + c", d).restrict("b = c"),
    "trials": lambda d: hm.probit("hits ~ a + b", d, trials="size"),
    "two counts": lambda d: hm.logit("hits + misses ~ a + b", d),
    "poisson": lambda d: hm.poisson("count ~ a + offset(o)", d, weights="w"),
    "negative binomial": lambda d: hm.negative_binomial("count ~ a + b", d),
    "mixed": lambda d: hm.mixed("y ~ a + (1 | h) + (1 | h:g)", d),
    "box-cox": lambda d: hm.box_cox("bent ~ pos", d),
    "given power": lambda d: hm.box_cox("bent ~ pos", d).with_power(0.5),
    "box-tidwell": lambda d: hm.box_tidwell("bent ~ pos + a", d, transform="pos"),
    "bic": lambda d: hm.best_subsets(f"y ~ {ALL}", d).best(),
    "aic": lambda d: hm.best_subsets(f"y ~ {ALL}", d, criterion="aic").best(),
    "second": lambda d: hm.best_subsets(f"y ~ {ALL}", d, n_best=2).best(size=2, rank=2),
    "ridge search": lambda d: hm.best_subsets("y ~ a + b + c + e", d, ridge=5.0).best(size=2),
    "absorbed search": lambda d: hm.best_subsets(f"y ~ {ALL}", d, absorb="h").best("aic"),
    "logit search": lambda d: hm.best_subsets(f"sick ~ {ALL}", d, model="logit").best("aic"),
    "stepwise": lambda d: hm.stepwise(f"y ~ {ALL}", d, enter=2).fit,
    "stepwise counts": lambda d: hm.stepwise(f"count ~ {ALL}", d, model="negative_binomial").fit,
}


def by_hand(make, d, codes):
    parts = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", hm.HatmatrixWarning)
        for fold in np.unique(codes):
            held = d[codes == fold]
            predicted = make(d[codes != fold]).predict(held, unseen="nan")
            parts.append(pd.DataFrame(predicted, held.index))
    return pd.concat(parts).loc[d.index].squeeze(axis=1)


@pytest.mark.parametrize("kind", MAKERS)
def test_predictions_are_those_of_refitting_by_hand(kind):
    fit = pickle.loads(pickle.dumps(MAKERS[kind](D)))
    cv = hm.cross_validate(fit, folds=CODES)
    assert cv.predictions.index.equals(D.index)
    assert_allclose(cv.predictions, by_hand(MAKERS[kind], D, CODES), rtol=1e-5, atol=1e-6)
    assert "cross-validation" in str(pickle.loads(pickle.dumps(cv)))


@pytest.mark.parametrize("kind", ["ols", "several", "restricted", "absorbed", "trials"])
def test_leaving_one_out(kind):
    d = D[:48]
    cv = hm.cross_validate(MAKERS[kind](d), folds="loo")
    assert_allclose(cv.predictions, by_hand(MAKERS[kind], d, np.arange(48)), rtol=1e-5)


@pytest.mark.parametrize("kind", ["bic", "stepwise", "latent root"])
def test_tall_data_choose_from_merged_triangles(kind):
    d = table(700, seed=3)
    codes = np.arange(700) % 4
    cv = hm.cross_validate(MAKERS[kind](d), folds=codes)
    assert_allclose(cv.predictions, by_hand(MAKERS[kind], d, codes), rtol=1e-8)


@pytest.mark.parametrize("kind", ["ols", "absorbed", "logit", "mixed", "box-cox", "stepwise"])
@pytest.mark.parametrize("source", ["file", "dask"])
def test_streams_with_incomplete_rows_give_what_a_table_gives(kind, source, tmp_path):
    import dask.dataframe as dd

    d = D.reset_index(drop=True)
    d.loc[[3, 50], ["a", "pos"]] = np.nan
    d.to_parquet(tmp_path / "d.parquet")
    data = tmp_path / "d.parquet" if source == "file" else dd.from_pandas(d, npartitions=2)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "dropped 2")
        fit = MAKERS[kind](data)
    cv, used = hm.cross_validate(fit, folds=2), d.dropna()
    assert cv.predictions.index.tolist() == used.index.tolist()
    assert_allclose(cv.predictions, by_hand(MAKERS[kind], used, cv.folds.to_numpy()), rtol=1e-5)


@pytest.mark.parametrize("kind", ["logit", "restricted logit", "trials", "poisson", "far origin"])
def test_likelihood_folds_share_their_passes(kind):
    make = MAKERS.get(kind, lambda d: hm.poisson("count ~ 0 + g + I(a + 1e5)", d))
    d, codes = table(2000), np.arange(2000) % 3
    predicted = from_the_whole_fit(make(d), Folds(codes, 3, ""))
    assert_allclose(predicted, by_hand(make, d, codes), rtol=1e-4)


def test_a_fold_that_is_separated_does_not_borrow_from_the_whole_fit():
    d = D.assign(rare=np.arange(120) < 4, sick=["no", "yes", "yes", "yes", *D.sick[4:]])
    cv = hm.cross_validate(hm.logit("sick ~ a + rare", d), folds=CODES)
    assert cv.predictions.iloc[0] == 1
    assert cv.figures["log_loss"] == np.inf
    assert "1 of the 4 fits warned" in str(cv)


def test_one_warning_of_the_folds_does_not_hide_another():
    d = D.assign(rare=np.arange(120) < 4, sick=["yes", "no", "yes", "yes", *D.sick[4:]], zero=0.0)
    with pytest.warns(hm.HatmatrixWarning, match=r"zero = 0\. They get NaN coefficients\.$"):
        fit = hm.logit("sick ~ a + rare + zero", d)
    report = " ".join(str(hm.cross_validate(fit, folds=CODES)).split())
    assert report.count("Some columns depend") == 1
    assert "eparation" in report.partition("Also:")[2]


def test_arrays_with_an_offset_and_groups_as_values():
    x, y, o, h = D[list("abce")].to_numpy(), D.y.to_numpy(), D.o.to_numpy(), D.h.to_numpy()
    from_arrays = hm.cross_validate(hm.stepwise(x, y, offset=o, absorb=h))
    named = hm.cross_validate(hm.stepwise("y ~ a + b + c + e", D, offset="o", absorb="h"))
    assert_allclose(from_arrays.predictions, named.predictions)


@pytest.mark.parametrize("kind", ["ols", "logit", "absorbed"])
@pytest.mark.parametrize("folds", [4, "loo"])
def test_a_level_that_the_other_folds_lack_is_said(kind, folds):
    d = D[:60].assign(g=["rare", *D.g[1:60]])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", hm.HatmatrixWarning)
        fit = MAKERS[kind](d)
    with pytest.warns(hm.HatmatrixWarning, match="1 of 60 rows have no prediction.*r0"):
        cv = hm.cross_validate(fit, folds=folds)
    assert cv.predictions.isna().tolist() == [True] + [False] * 59
    assert cv.figures["n"] == 59


def test_whole_groups_are_new_to_a_mixed_model_and_unknown_to_an_absorbed_one():
    cv = hm.cross_validate(MAKERS["mixed"](D), groups="h", folds=4)
    assert (cv.folds.groupby(D.h).nunique() == 1).all()
    assert_allclose(cv.predictions, by_hand(MAKERS["mixed"], D, cv.folds.to_numpy()), rtol=1e-5)
    assert "120 rows are predicted as of a new h," in str(cv)
    with pytest.raises(hm.DataError, match="no row can be predicted"):
        hm.cross_validate(MAKERS["absorbed"](D), groups="h", folds=4)


def test_a_case_control_fit_is_judged_on_its_sample():
    cv = hm.cross_validate(hm.logit("sick ~ a", D, prevalence=0.01, firth=True), folds=3)
    plain = hm.cross_validate(hm.logit("sick ~ a", D, firth=True), folds=3)
    assert_allclose(cv.predictions, plain.predictions, rtol=1e-6)


def test_the_size_of_a_search_is_chosen_within_each_fold():
    d = D.assign(fold=CODES)

    def make(rows):
        return hm.cross_validate(hm.best_subsets(f"y ~ {ALL}", rows), folds="fold").fit

    cv = hm.cross_validate(hm.best_subsets(f"y ~ {ALL}", d), folds="fold")
    assert_allclose(cv.predictions, by_hand(make, d, CODES))
    assert_allclose(hm.cross_validate(cv.fit, folds="fold").predictions, cv.predictions)
    both = hm.cross_validate(hm.best_subsets(f"y + z ~ {ALL}", d), folds="fold")
    assert_allclose(both.figures["y"], cv.figures)
    assert hm.cross_validate(hm.best_subsets(f"y ~ {ALL}", d), folds=2).figures["n"] == 120


CHOICES = {
    "size": lambda x, y: hm.best_subsets(x, y, max_size=3).best(size=3),
    "aic": lambda x, y: hm.best_subsets(x, y, criterion="aic", max_size=4),
    "size by folds": lambda x, y: hm.best_subsets(x, y, max_size=2),
    "stepwise": lambda x, y: hm.stepwise(x, y, enter=3),
    "penalty": hm.ridge,
    "components": hm.pls,
    "principal components": hm.pcr,
    "roots": lambda x, y: hm.latent_root(x, y, eigenvalue=1, loading=0.1),
    "power": lambda x, y: hm.box_cox(x[:, :3], np.exp(y / 3)),
}


@pytest.mark.parametrize("choice", CHOICES)
def test_noise_is_not_predicted_after_any_choice(choice):
    """With the choice held fixed, the first of these has an R2 of about 0.15."""
    random, r2 = np.random.default_rng(0), []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", hm.HatmatrixWarning)
        for _ in range(6):
            result = CHOICES[choice](random.normal(size=(50, 25)), random.normal(size=50))
            r2.append(hm.cross_validate(result, folds=4).figures["r2"])
    assert np.mean(r2) < 0


def test_noise_gives_a_chosen_risk_score_no_auc():
    random, own, held_out = np.random.default_rng(0), [], []
    for _ in range(5):
        x, y = random.normal(size=(100, 15)), random.integers(2, size=100)
        score = hm.best_subsets(x, y, model="logit", max_size=2).best(size=2)
        own.append(hm.evaluate(score, x, y)["auc"])
        held_out.append(hm.cross_validate(score, folds=4).figures["auc"])
    assert np.mean(held_out) < 0.55 < 0.62 < np.mean(own)


def test_what_cannot_be_made_again_is_refused():
    for result, cause in [
        (MAKERS["stepwise"](D).restrict("a = 1"), "restricted after the terms"),
        (MAKERS["logit search"](D).restrict("a = 1"), "restricted after the terms"),
        (MAKERS["box-cox"](D).fit, "what hm.box_cox returned"),
        (MAKERS["ols"](D).model, "needs the rows"),
        (D, "takes a fit"),
    ]:
        with pytest.raises(hm.DataError, match=cause):
            hm.cross_validate(result)
    with pytest.raises(hm.DataError, match="rule="):
        hm.cross_validate(MAKERS["ols"](D), rule="one-se")


def test_a_restriction_holds_in_folds_that_are_fitted_afresh():
    def make(d):
        return hm.negative_binomial("count ~ a + b + c", d).restrict("b = c")

    predictions = hm.cross_validate(make(D), folds=CODES).predictions
    held = CODES == 0
    assert_allclose(predictions[held], make(D[~held]).predict(D[held]), rtol=1e-6)
