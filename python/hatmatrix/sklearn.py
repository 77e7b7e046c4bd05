"""Estimators for scikit-learn's pipelines and searches. They keep coefficients, and no rows."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from hatmatrix.extras import require

require("sklearn", "sklearn")

from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    ClassNamePrefixFeaturesOutMixin,
    MultiOutputMixin,
    RegressorMixin,
    TransformerMixin,
)
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.rows import multiply
from hatmatrix.arrays import Booleans, Floats
from hatmatrix.errors import DataError, HatmatrixWarning, check_flag, listing, warn
from hatmatrix.labels import shared_index
from hatmatrix.linalg import lstsq
from hatmatrix.models.biased.components import ComponentFit
from hatmatrix.models.biased.pcr import pcr
from hatmatrix.models.biased.pls import pls
from hatmatrix.models.biased.pls_model import PlsDaFit
from hatmatrix.models.biased.ridge import ridge
from hatmatrix.models.families import LOGIT
from hatmatrix.models.linear import LinearFit, ols
from hatmatrix.selection.subsets import best_subsets
from hatmatrix.threads import thread_count

__all__ = ["PCR", "PLS", "BestSubset", "BestSubsetClassifier", "LinearRegression", "RidgeCV"]


@contextmanager
def _without_warnings_about_tests() -> Iterator[None]:
    """These warnings speak of tests and intervals, which are not offered here."""
    with warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "Some columns depend|.*eparation:|.*nothing can be tested", HatmatrixWarning
        )
        yield


def _is_floats(values: object, dimensions: int, least_rows: int = 1) -> TypeGuard[Floats]:
    """Whether `check_array` would hand them back as they are, after longer than a small fit."""
    if type(values) is not np.ndarray or values.dtype != np.float64 or values.ndim != dimensions:
        return False
    return len(values) >= least_rows and values.size > 0


def _by_position(groups: ArrayLike | None) -> Any:
    """Without their index, since X and y have lost theirs."""
    return None if groups is None else np.asarray(groups)


class _Estimator(BaseEstimator):  # type: ignore[misc]
    fit_intercept: bool
    threads: int | None
    coef_: Floats
    intercept_: Any
    _least_rows = 2

    def _read(
        self, X: ArrayLike, y: ArrayLike, weights: object = None, groups: object = None
    ) -> tuple[Any, Any]:
        shared_index({"X": X, "y": y, "sample_weight": weights, "groups": groups})
        check_flag("fit_intercept", self.fit_intercept)
        # Our own first pass finds what is not finite.
        checks = {"ensure_all_finite": False, "ensure_min_samples": self._least_rows}
        several = isinstance(self, MultiOutputMixin)
        numeric = isinstance(self, RegressorMixin)
        valid = _is_floats(X, 2, self._least_rows) and _is_floats(y, 1) and len(X) == len(y)
        valid = valid and bool(np.isfinite(y).all())
        X, y = validate_data(
            self, X, y, skip_check_array=valid, y_numeric=numeric, multi_output=several, **checks
        )
        return X, y

    @property
    def _options(self) -> dict[str, Any]:
        return {"intercept": bool(self.fit_intercept), "missing": "raise", "threads": self.threads}

    def _keep(self, coef: Floats, y: Any) -> Self:
        """From coefficients with a column for each response, or those of the only one."""
        coef = coef.reshape(len(coef), -1)
        intercept = coef[0] if self.fit_intercept else np.zeros(coef.shape[1])
        slopes = coef[int(self.fit_intercept) :].T
        self.coef_, self.intercept_ = (
            (slopes[0], intercept[0]) if y.ndim == 1 else (slopes, intercept)
        )
        return self

    def _times(self, X: ArrayLike, right: Floats, centre: Floats | None = None) -> Floats:
        rows: Any = X
        # Where there is nothing to convert or to warn of, the check takes longer than the product.
        as_fitted = _is_floats(X, 2) and rows.shape[1] == getattr(self, "n_features_in_", None)
        if not as_fitted or hasattr(self, "feature_names_in_"):
            rows = validate_data(self, X, reset=False, ensure_all_finite=False)
        shift = np.zeros(len(right)) if centre is None else centre
        values = multiply(
            Block((rows,)), right, shift, intercept=False, threads=thread_count(self.threads)
        )
        if not np.isfinite(values).all():
            validate_data(self, X, reset=False)
        return values


class _Linear(RegressorMixin, _Estimator):  # type: ignore[misc]
    def predict(self, X: ArrayLike) -> Floats:
        """``intercept_ + X @ coef_.T``."""
        check_is_fitted(self)
        values = self._times(X, np.atleast_2d(self.coef_).T) + self.intercept_
        return np.asarray(values[:, 0] if self.coef_.ndim == 1 else values)


class LinearRegression(MultiOutputMixin, _Linear):  # type: ignore[misc]
    """`hatmatrix.ols`. With collinear columns, the slopes are the minimum-norm solution.

    `rank_` is that of X, centred if there is an intercept, as in scikit-learn.

    Examples
    --------
    >>> from hatmatrix.sklearn import LinearRegression
    >>> LinearRegression().fit([[0], [1], [2]], [1, 3, 5]).coef_
    array([2.])
    """

    _least_rows = 1

    def __init__(self, *, fit_intercept: bool = True, threads: int | None = None) -> None:
        self.fit_intercept, self.threads = fit_intercept, threads

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        X, y = self._read(X, y, sample_weight)
        weights = None if sample_weight is None else np.asarray(sample_weight)
        if weights is not None and weights.ndim == 0:
            weights = np.full(len(y), weights)
        if weights is None and 1 < len(X) <= X.shape[1] and (X[0] != X[1]).any():
            fit = ridge(X, y, penalty=0, scale=False, **self._options)
            self.rank_ = round(fit.df)
            return self._keep(fit.estimates.coef, y)
        with _without_warnings_about_tests():
            result = ols(X, y, weights=weights, **self._options)
        fits = [result] if isinstance(result, LinearFit) else result.fits
        coef = np.column_stack([fit.unit_estimates.coef for fit in fits])
        self.rank_ = result.rank - int(self.fit_intercept)
        if result.aliased:
            # Any b with relations @ b = coef[kept] gives the same fit. Take the shortest slopes.
            coordinates, first = fits[0].unit_estimates.coordinates, int(self.fit_intercept)
            relations = coordinates.unit_forms(coordinates.kept)
            relations[:, coordinates.aliased] = coordinates.user_links
            if result.rank > first:
                targets = coef[coordinates.kept][first:]
                coef[first:] = lstsq(relations[first:, first:], targets, threads=self.threads).x
                coef[:first] -= relations[:first, first:] @ coef[first:]
        return self._keep(coef, y)


class _Selector(SelectorMixin, _Estimator):  # type: ignore[misc]
    criterion: Any
    size: int | None
    max_size: int | None
    include: str | int | Iterable[str | int] | None
    time_limit: float | None

    def _select(self, X: Any, y: Any, options: dict[str, Any]) -> tuple[Any, Floats]:
        """The fit of the chosen model, and its coefficients with zeros for the other features."""
        wanted = {"criterion": self.criterion, "max_size": self.max_size}
        wanted = wanted if self.size is None else {"max_size": self.size}
        wanted |= {"include": self._included(), "time_limit": self.time_limit}
        found = best_subsets(X, y, **wanted, **options, **self._options)
        with _without_warnings_about_tests():
            fit = found.best(size=self.size)
        self.support_ = np.isin(found.terms, [term.name for term in fit.schema.terms])
        self.proven_, self.gap_ = found.proven, found.gap
        used = np.append(True, self.support_) if self.fit_intercept else self.support_
        coef = np.zeros(len(used))
        coef[used] = (fit.unit_estimates if isinstance(fit, LinearFit) else fit.estimates).coef
        return fit, coef

    def _included(self) -> list[str]:
        """The features of `include`, as the search names the columns of an array."""
        numbered = [f"x{place}" for place in range(self.n_features_in_)]
        names = list(getattr(self, "feature_names_in_", numbered))
        known: dict[object, str] = dict(zip(names, numbered, strict=True))
        known.update(enumerate(numbered))
        given: Any = () if self.include is None else self.include
        features = [given] if isinstance(given, str) or not np.iterable(given) else list(given)
        if unknown := [f for f in features if isinstance(f, bool | np.bool_) or f not in known]:
            raise DataError(
                f"include= takes positions or names of features, not {listing(unknown)}; the "
                f"features are {listing(names)}"
            )
        return [known[feature] for feature in features]

    def _get_support_mask(self) -> Booleans:
        check_is_fitted(self)
        return self.support_


class BestSubset(_Selector, _Linear):
    """`hatmatrix.best_subsets`, as a regressor and as a selector of features.

    It takes the best model by `criterion`, or else the best with `size` columns if that is given.
    Every model holds the features in `include`, given by name or position.
    With `ridge`, the search and the coefficients are penalised, on columns of unit variance.
    `support_` marks the columns, `proven_` says whether the search finished, and `gap_` is how far
    the criterion may be from its optimum if not.
    """

    def __init__(
        self,
        *,
        criterion: Any = "bic",
        size: int | None = None,
        max_size: int | None = None,
        include: str | int | Iterable[str | int] | None = None,
        ridge: float = 0.0,
        time_limit: float | None = 60,
        fit_intercept: bool = True,
        threads: int | None = None,
    ) -> None:
        self.criterion, self.size, self.max_size = criterion, size, max_size
        self.include, self.ridge = include, ridge
        self.time_limit, self.fit_intercept, self.threads = time_limit, fit_intercept, threads

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        X, y = self._read(X, y)
        return self._keep(self._select(X, y, {"ridge": self.ridge})[1], y)


class BestSubsetClassifier(ClassifierMixin, _Selector):  # type: ignore[misc]
    """`hatmatrix.best_subsets` for logit, as a classifier of two classes and as a selector.

    The options and the attributes are those of `BestSubset`, without `ridge`. The log odds are
    those of ``classes_[1]``. If the chosen features separate the classes, there is a warning and
    `separated_` is set: `coef_` is then a point far along a direction that separates them.
    """

    def __init__(
        self,
        *,
        criterion: Any = "bic",
        size: int | None = None,
        max_size: int | None = None,
        include: str | int | Iterable[str | int] | None = None,
        time_limit: float | None = 60,
        fit_intercept: bool = True,
        threads: int | None = None,
    ) -> None:
        self.criterion, self.size, self.max_size = criterion, size, max_size
        self.include = include
        self.time_limit, self.fit_intercept, self.threads = time_limit, fit_intercept, threads

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        X, y = self._read(X, y)
        check_classification_targets(y)
        self.classes_, events = np.unique(y, return_inverse=True)
        if (count := len(self.classes_)) != 2:
            # scikit-learn's checks look for this first sentence.
            raise DataError(
                f"Only binary classification is supported. y has {count} "
                f"{'class' if count == 1 else 'classes'}: {listing(self.classes_.tolist())}"
            )
        fit, coef = self._select(X, events, {"model": "logit"})
        self.separated_ = fit.separated_rows > 0
        if self.separated_:
            warn(
                "the chosen features separate the classes, so coef_ has no finite best value, and "
                "predict_proba is too certain"
            )
        return self._keep(coef, events[:, np.newaxis])

    def decision_function(self, X: ArrayLike) -> Floats:
        """The log odds of ``classes_[1]``."""
        check_is_fitted(self)
        return np.asarray(self._times(X, self.coef_.T)[:, 0] + self.intercept_)

    def predict_proba(self, X: ArrayLike) -> Floats:
        """The probability of each class, in the order of `classes_`."""
        return LOGIT.mean(np.outer(self.decision_function(X), [-1.0, 1.0]))

    def predict(self, X: ArrayLike) -> Any:
        """The more likely class."""
        is_event = self.decision_function(X) > 0
        return self.classes_[is_event.astype(int)]


class RidgeCV(MultiOutputMixin, _Linear):  # type: ignore[misc]
    """`hatmatrix.ridge`, with the penalty `alpha_` that has the least "loo" or "gcv" error.

    Without `alphas` it is found continuously. As in scikit-learn, columns are not scaled unless
    `scale` is set. `best_score_` is minus the mean squared error.
    """

    def __init__(
        self,
        alphas: ArrayLike | None = None,
        *,
        criterion: Any = "loo",
        scale: bool = False,
        fit_intercept: bool = True,
        threads: int | None = None,
    ) -> None:
        self.alphas, self.criterion, self.scale = alphas, criterion, scale
        self.fit_intercept, self.threads = fit_intercept, threads

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """With `groups`, a label for each row, a whole group is left out at a time."""
        X, y = self._read(X, y, groups=groups)
        choice = {"penalty": self.criterion, "grid": self.alphas, "groups": _by_position(groups)}
        fit = ridge(X, y, scale=self.scale, **choice, **self._options)
        self.alpha_ = fit.penalty
        self.best_score_ = -fit.gcv if self.criterion == "gcv" else -fit.loo
        return self._keep(fit.estimates.coef, y)


class _Components(ClassNamePrefixFeaturesOutMixin, TransformerMixin, MultiOutputMixin, _Linear):  # type: ignore[misc]
    _model: Any

    def __init__(
        self,
        n_components: Any = "cv",
        *,
        scale: bool = True,
        folds: Any = 10,
        seed: int = 0,
        fit_intercept: bool = True,
        threads: int | None = None,
    ) -> None:
        self.n_components, self.scale, self.folds, self.seed = n_components, scale, folds, seed
        self.fit_intercept, self.threads = fit_intercept, threads

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """With `groups`, a label for each row, the rows of a group stay in one fold."""
        X, y = self._read(X, y, groups=groups)
        choice = {"components": self.n_components, "folds": self.folds, "seed": self.seed}
        choice["groups"] = _by_position(groups)
        fit: ComponentFit = self._model(X, y, scale=self.scale, **choice, **self._options)
        if isinstance(fit, PlsDaFit):
            raise DataError("PLS is a regressor, but y holds text; for classes use hm.pls")
        self.x_rotations_ = fit.rotation * fit.column_factors[:, np.newaxis]
        self.x_mean_ = fit.estimates.coordinates.shift[int(self.fit_intercept) :]
        self.n_components_ = self._n_features_out = self.x_rotations_.shape[1]
        return self._keep(fit.estimates.coef, y)

    def transform(self, X: ArrayLike) -> Floats:
        """The scores, ``(X - x_mean_) @ x_rotations_``."""
        check_is_fitted(self)
        return self._times(X, self.x_rotations_, self.x_mean_)


class PCR(_Components):
    """`hatmatrix.pcr`, as a regressor and a transformer. `n_components_` is the number used."""

    _model = staticmethod(pcr)


class PLS(_Components):
    """`hatmatrix.pls`, as a regressor and a transformer. `n_components_` is the number used."""

    _model = staticmethod(pls)
