"""The test of a model against a larger one that contains it."""

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.triangle import Triangle
from hatmatrix.arrays import Floats
from hatmatrix.errors import DataError, check_choice, listing
from hatmatrix.inference.hypothesis import Hypothesis
from hatmatrix.inference.results import HypothesisTest, chi_square_test, f_test
from hatmatrix.models.fit import check_fit
from hatmatrix.models.likelihood import LikelihoodFit
from hatmatrix.models.linear import LinearFit
from hatmatrix.models.linear.absorbed import AbsorbedFit
from hatmatrix.models.mixed import MixedFit
from hatmatrix.models.mixed.comparison import likelihood_ratio, random_parameters, term_not_within
from hatmatrix.models.wald import WaldFit

_TOLERANCE = 1e-8


def compare(
    first: WaldFit, second: WaldFit, /, *, test: Literal["F", "LR"] | None = None
) -> HypothesisTest:
    """Test a fit against a larger one that contains it. They may come in either order.

    Parameters
    ----------
    first, second : fits
        Two fits of one kind to the same rows. Whether one contains the other is checked on
        the data, so ``y ~ x`` is within ``y ~ poly(x, 3)``. Least squares is within a mixed model.
    test : {"F", "LR"}, optional
        The default is F for linear fits and for an estimated dispersion, and otherwise the
        likelihood ratio. Where the larger fit has a robust covariance, it is Wald's test.
        Mixed fits get the likelihood ratio, by ML unless both are by REML with the same fixed
        effects; if their random terms are the same, "F" gives Satterthwaite's test.

    Examples
    --------
    >>> cement = hm.datasets.load("cement")
    >>> test = hm.compare(hm.ols("y ~ x1 + x2", cement), hm.ols("y ~ .", cement))
    >>> round(test.statistic, 4), test.df, round(test.p, 4)
    (0.8391, (2, 8), 0.4668)
    """
    for fit in (first, second):
        check_fit(fit, WaldFit, "compare")
        if isinstance(fit, LikelihoodFit):
            fit.check_unpenalised("compare")
    if first.family.name != second.family.name:
        raise DataError(
            "compare takes two fits of one kind, such as two linear or two logit fits, not "
            f"{type(first).__name__} and {type(second).__name__}. If they are of one response, "
            "compare their aic or bic"
        )
    if first.estimates_dispersion != second.estimates_dispersion:
        raise DataError("only one of the fits has dispersion='estimate'; fit both with the same")
    tests: tuple[str, ...] = ("F",) if first.estimates_dispersion else ("LR",)
    tests = ("F", "LR") if first.family.is_least_squares else tests
    check_choice("test", test, (None, *tests))
    small, large = sorted((first, second), key=_size)
    if small.n != large.n:
        raise DataError(
            f"the fits used different rows ({first.n:,} and {second.n:,}); fit both to the rows "
            "that are complete for the larger model"
        )
    hypothesis = _hypothesis_by_name(small, large)
    if hypothesis is None:
        _check_nested(small, large)
    if term := term_not_within(small, large):
        raise DataError(
            f"the models are not nested: {_label(large)} does not contain {term}. Compare their "
            "aic or bic instead"
        )
    q = large.rank - small.rank
    if _size(small) == _size(large):
        raise DataError("the two fits are the same model, so there is nothing to test")
    title = f"Test of {_label(small)} within {_label(large)}"
    if isinstance(large, MixedFit):
        return _mixed_test(small, large, hypothesis, test, title)
    if (first.covariance, second.covariance) != ("classical", "classical"):
        return _robust_test(small, large, hypothesis, test, title)
    note = " ".join(dict.fromkeys([*small.notes, *large.notes]))
    if isinstance(small, LinearFit) and isinstance(large, LinearFit) and test != "LR":
        if large.estimates.untestable:
            return f_test(title, math.nan, q, large.df_resid, large.estimates.untestable)
        ratio = small.residual_norm / large.residual_norm
        statistic = max(ratio * ratio - 1, 0) * large.df_resid / q
        return f_test(title, statistic, q, large.df_resid, note)
    if (
        isinstance(small, LikelihoodFit)
        and isinstance(large, LikelihoodFit)
        and large.estimates_dispersion
    ):
        return large.deviance_test(title, small.deviance - large.deviance, q, note)
    statistic = float(np.maximum(2 * (large.loglik - small.loglik), 0))
    note = large.estimates.untestable if math.isnan(statistic) else note
    return chi_square_test(title, statistic, q, note)


def _size(fit: WaldFit) -> tuple[int, int]:
    """How many fixed and how many random parameters it has."""
    return fit.rank, sum(random_parameters(fit))


def _label(fit: WaldFit) -> str:
    restrictions = fit.estimates.restrictions
    model = fit.formula or f"[{listing(fit.estimates.names)}]"
    if isinstance(fit, AbsorbedFit):
        model += f" absorbing {listing(fit.absorbed)}"
    return f"{model} with {restrictions}" if restrictions else model


def _mixed_test(
    small: WaldFit, large: MixedFit, hypothesis: Hypothesis | None, test: str | None, title: str
) -> HypothesisTest:
    small.check_classical("the likelihood ratio")
    q = large.rank - small.rank
    if test != "F":
        same = hypothesis is not None and q == 0 and set(small.aliased) == set(large.aliased)
        return likelihood_ratio(small, large, title, same_fixed_columns=same)
    if random_parameters(small) != random_parameters(large):
        raise DataError("test='F' is for fits with the same random terms; leave test= out")
    if hypothesis is None or len(hypothesis) != q:
        raise DataError(
            "for test='F' the smaller model must be the larger with columns left out; or state "
            "the hypothesis in the larger fit's test method"
        )
    return large.estimates.wald(hypothesis, title)


def _robust_test(
    small: WaldFit, large: WaldFit, hypothesis: Hypothesis | None, test: str | None, title: str
) -> HypothesisTest:
    if test == "LR":
        raise DataError("the likelihood ratio cannot honour a robust covariance; leave test= out")
    if large.covariance == "classical":
        raise DataError(
            f"only the smaller fit has covariance {small.covariance!r}, but the test uses that of "
            "the larger; fit both with the same"
        )
    if hypothesis is not None:
        hypothesis = hypothesis.independent(large.estimates.restrictions)
    if hypothesis is None or len(hypothesis) != large.rank - small.rank:
        raise DataError(
            "with a robust covariance the smaller model must be the larger with columns left out "
            "or restricted; or state the hypothesis in the larger fit's test method. To test an "
            "absorbed factor, put it in the formula"
        )
    return large.estimates.wald(hypothesis, title)


def _hypothesis_by_name(small: WaldFit, large: WaldFit) -> Hypothesis | None:
    """What turns `large` into `small`, if names and triangles show it without a pass over rows."""
    names, intercept = large.estimates.names, large.schema.intercept
    places = {name: position for position, name in enumerate(names)}
    if small.schema.intercept != intercept or not places.keys() >= set(small.estimates.names):
        return None
    shared = [places[name] for name in small.estimates.names]
    cut = large.design.triangle().select(position - intercept for position in shared[intercept:])
    if not _same_moments(cut, small.design.triangle()):
        return None
    extra = sorted(set(range(len(names))) - {*shared, *large.estimates.coordinates.aliased})
    hypothesis = Hypothesis.zeros(extra, names)
    if own := small.estimates.restrictions:
        matrix = np.zeros((len(own), len(names)))
        matrix[:, shared] = own.matrix
        hypothesis += replace(own, matrix=matrix)
    try:
        held = large.estimates.restrictions
        return None if held and held.independent(hypothesis) else hypothesis
    except DataError:  # the two contradict each other
        return None


def _same_moments(a: Triangle, b: Triangle) -> bool:
    sizes = np.abs(a.r).max(axis=0, initial=1e-300)
    moved = b.r.copy()
    moved[0] += b.r[0, 0] * (b.shift - a.shift)
    with np.errstate(over="ignore", invalid="ignore"):
        first, second = (r.T @ r for r in (a.r / sizes, moved / sizes))
    same_weights = math.isclose(a.log_weight, b.log_weight, abs_tol=_TOLERANCE)
    return same_weights and np.allclose(first, second, rtol=0, atol=1e-11)


def _outcome(block: Block) -> Floats:
    return np.column_stack([block.y_matrix(), block.row_weights()])


def _check_nested(small: WaldFit, large: WaldFit) -> None:
    """A point taken at random in the smaller model lies in the larger only if all of them do."""
    outcomes = [fit.design.collect(_outcome) for fit in (small, large)]
    if outcomes[0].shape != outcomes[1].shape or not np.allclose(
        outcomes[0], outcomes[1], rtol=1e-12, atol=0
    ):
        raise DataError(
            "the fits differ in their rows, response or weights, so they cannot be compared"
        )
    fitted = large.design.collect(large.predictor.fitted)
    weights = np.sqrt(outcomes[0][:, -1])
    size = (np.abs(fitted * weights).max() or 1.0) * math.sqrt(small.n)
    root = small.unit_estimates.root
    step = root @ np.random.default_rng(0).normal(0, size, root.shape[1])
    point = replace(small.unit_estimates, shifted_coef=small.unit_estimates.shifted_coef + step)
    gap = small.design.collect(replace(small.predictor, estimates=point).fitted) - fitted
    triangle = large.design.with_responses(gap / size).triangle()
    target = triangle.r[:, -1].copy()
    target[0] += triangle.r[0, 0] * triangle.shift[-1]
    reach = np.linalg.qr(triangle.r[:, :-1] @ large.unit_estimates.root).Q
    if np.linalg.norm(target - reach @ (reach.T @ target)) > _TOLERANCE * math.hypot(1, *target):
        raise DataError(
            f"the models are not nested: {_label(large)} does not contain {_label(small)}. "
            "Compare their aic or bic instead"
        )
