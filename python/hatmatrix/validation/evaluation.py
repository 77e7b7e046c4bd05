"""`evaluate`: how well a model predicts new rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats
from hatmatrix.design import PerRow
from hatmatrix.design.new_responses import new_responses, new_weights
from hatmatrix.errors import DataError, NeedsRowsError, check_flag, listing, warn
from hatmatrix.labels import shared_index
from hatmatrix.lazy import pd
from hatmatrix.models.biased.components import ComponentModel
from hatmatrix.models.fit import Fit
from hatmatrix.models.likelihood.binomial import BinomialModel
from hatmatrix.models.likelihood.count_response import Counts
from hatmatrix.models.likelihood.response import shares_of_events
from hatmatrix.models.model import Model, Unseen
from hatmatrix.models.recipe import Recipe
from hatmatrix.printing import inert
from hatmatrix.selection.stepwise import Stepwise
from hatmatrix.validation.predictions import Predictions, as_numbers, figures_by_components
from hatmatrix.validation.refitting import observed_rows
from hatmatrix.validation.result import CrossValidation


def evaluate(
    model: Model | Stepwise,
    new: object,
    y: object = None,
    /,
    *,
    weights: PerRow | None = None,
    trials: PerRow | None = None,
    offset: object = None,
    absorb: object = None,
    unseen: Unseen = "raise",
    by_components: bool = False,
) -> Any:
    """Measure how well a model predicts new data.

    A row that lacks its response or cannot be predicted is left out of `n`, with a warning.

    Parameters
    ----------
    model
        Any fit, or a model from `hm.load`.
    new, y
        A table, file or Dask frame that holds the response too; or X and y.
    weights, trials : str, number or array, optional
        The weights or trials of the new rows, as in the model's own function.
    offset, absorb, unseen
        As in the model's `predict`.
    by_components : bool
        For PCR and PLS: a table with a row for each number of components, up to the model's own.

    Returns
    -------
    Series, or a table with a column for each of several responses
        `n`, `rmse`, `mae`, `bias`, `sep`, `r2`, `slope` and `rpd`, and for counts `mean_deviance`
        too. For events: `n`, `auc`, `brier`, `log_loss`, `slope` and `intercept`. For classes: `n`
        and `accuracy`.

    Examples
    --------
    >>> cars = hm.datasets.load("mtcars")
    >>> hm.evaluate(hm.ols("mpg ~ wt", cars[:24]), cars[24:])[["n", "rmse"]].round(2).tolist()
    [8.0, 2.57]
    """
    check_flag("by_components", by_components)
    if new is None:
        raise DataError("evaluate needs new rows; for the model's own, use hm.cross_validate")
    model = _model_of(model)
    if by_components and not isinstance(model, ComponentModel):
        raise DataError("by_components= is for a model from hm.pcr or hm.pls")
    found = predictions_of(
        model, new, y, weights=weights, trials=trials, offset=offset, absorb=absorb, unseen=unseen
    )
    if not isinstance(model, ComponentModel) or not by_components:
        return found.figures()
    each = []
    for count in range(len(model.shares) + 1):
        predicted = model.predict(new, components=count, offset=offset, unseen=unseen)
        each.append(replace(found, predicted=as_numbers(model, predicted)))
    return figures_by_components(each)


def confusion(
    model: Model | CrossValidation,
    new: object = None,
    y: object = None,
    /,
    *,
    weights: PerRow | None = None,
    unseen: Unseen = "raise",
) -> pd.DataFrame:
    """For a model of classes: how many rows of each observed class were put in each class.

    Give a model and new rows as to `evaluate`, or what `cross_validate` returned.
    """
    return predictions_of(model, new, y, weights=weights, unseen=unseen).confusion()


def predictions_of(
    result: object,
    new: object = None,
    y: object = None,
    *,
    weights: PerRow | None = None,
    trials: PerRow | None = None,
    offset: object = None,
    absorb: object = None,
    unseen: Unseen = "raise",
) -> Predictions:
    """Those of a model for new rows; or without any, of a fit or a cross-validation for its own."""
    if isinstance(result, CrossValidation):
        if new is not None:
            raise DataError("a cross-validation has its own rows; for new ones, give the model")
        return result.held_out.value.rows
    model = _model_of(result)
    if new is None:
        return _of_own_rows(model)
    if isinstance(y, str):
        raise DataError(f"y is the text {y!r}; leave it out, and the formula finds the response")
    index = shared_index({"the new rows": new, "y": y, "weights": weights, "trials": trials})
    given = {"offset": offset, "absorb": absorb}
    options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if absorb is not None and not model.schema.absorbed:
        raise DataError("absorb= is only for a model that was given its groups as values")
    if offset is not None and not model.schema.offsets:
        raise DataError("offset= is only for a model that was given its offset as an array")
    predicted = as_numbers(model, model.predict(new, unseen=unseen, **options))
    observed, row_weights = _observed(model, new, y, len(predicted), weights, trials)
    index = pd.RangeIndex(len(predicted)) if index is None else inert(index)
    found = Predictions.of(model, observed, predicted, row_weights, index)
    _announce_left_out(found)
    if model.weighted and weights is None and trials is None and (row_weights == 1).all():
        warn("the model had weights, but each new row counts once; give weights=, or weights=1")
    return found


def _observed(
    model: Model, new: object, y: object, rows: int, weights: PerRow | None, trials: PerRow | None
) -> tuple[Floats, Floats]:
    """The responses of so many new rows, checked as the model's own were, and their weights."""
    if trials is not None and (weights is not None or not isinstance(model, BinomialModel)):
        raise DataError("trials= is for a logit or probit model, and in the place of weights=")
    option, given = ("weights", weights) if trials is None else ("trials", trials)
    row_weights = new_weights(option, given, new, rows)
    values = new_responses(model.schema, new, y, rows)
    if isinstance(model, BinomialModel) and values.shape[1] == 2:
        row_weights[~values.any(axis=1)] = 0  # no trials
    keep = (row_weights > 0) & ~np.isnan(values).any(axis=1)
    if not keep.any():
        raise DataError("none of the new rows has both a response and a weight")
    block = Block((), tuple(values[keep].T), row_weights[keep])
    if isinstance(model, BinomialModel):
        if model.grouped and values.shape[1] == 1 and given is None:
            raise DataError(
                "the model was fitted to grouped rows, so give the new rows' trials=, or their "
                "weights= if the response is a share; for single trials, trials=1"
            )
        block = shares_of_events(
            model.schema, block, weighted=given is not None, of_trials=trials is not None
        )
    elif model.family.is_of_counts:
        Counts(block, model.schema.responses[0])  # which refuses anything else
    observed = np.full((rows, len(block.y)), np.nan)
    observed[keep], row_weights[keep] = block.y_matrix(), block.row_weights()
    return observed, row_weights


def _model_of(result: object) -> Model:
    model = result.fit if isinstance(result, Stepwise) else result
    if not isinstance(model, Model):
        advice = "; choose one by its best()" if hasattr(model, "proven") else ""
        raise DataError(f"this takes a fit or a saved model, not a {type(model).__name__}{advice}")
    return model


def _of_own_rows(model: Model) -> Predictions:
    if not isinstance(model, Fit):
        raise NeedsRowsError.to_give("an answer without new rows")
    # A Box-Cox fit's own design has the response transformed.
    design = model.recipe.design if isinstance(model.recipe, Recipe) else model.design
    by_outcome = getattr(model, "sampled_by_outcome", False)
    predicted = as_numbers(model, model.fitted_values if by_outcome else model.predict())
    observed, weights = observed_rows(design)
    return Predictions.of(model, observed, predicted, weights, design.index)


def _announce_left_out(found: Predictions) -> None:
    lost = ~found.usable & (found.weights != 0)
    if not lost.any():
        return
    unobserved = np.count_nonzero(lost & np.isnan(found.observed).any(axis=1))
    causes = {
        "without a response or a weight": unobserved,
        "incomplete, or beyond what the model can estimate": lost.sum() - unobserved,
    }
    why = "; ".join(f"{count:,} {cause}" for cause, count in causes.items() if count)
    if not found.usable.any():
        raise DataError(f"none of the new rows can be used ({why})")
    labels = listing(found.index[lost][:5]) + (", ..." if lost.sum() > 5 else "")
    warn(f"left out {lost.sum():,} of {len(lost):,} new rows ({why}): {labels}")
