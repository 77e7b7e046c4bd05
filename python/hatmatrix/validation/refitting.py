"""The one mechanism: make the fit again without each fold, and predict that fold's rows."""

from __future__ import annotations

import operator
import re
import warnings
from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.algebra.triangle import Triangle
from hatmatrix.arrays import Floats
from hatmatrix.design import Design
from hatmatrix.design.absorbing import AbsorbedDesign
from hatmatrix.design.absorption import absorb_options
from hatmatrix.design.arrays import column_values
from hatmatrix.design.subset import raw_rows, subset
from hatmatrix.errors import DataError, HatmatrixWarning, NotEstimableError, listing, warn
from hatmatrix.formulas.matrices import X
from hatmatrix.formulas.terms import OFFSET
from hatmatrix.lazy import special
from hatmatrix.models import folds as folding
from hatmatrix.models.biased.components import ComponentModel
from hatmatrix.models.by_fold import training_triangles
from hatmatrix.models.fit import Fit
from hatmatrix.models.folds import Folds
from hatmatrix.models.mixed import MixedFit
from hatmatrix.models.model import Deferred
from hatmatrix.models.recipe import Recipe
from hatmatrix.sources.protocol import Batch, key_name
from hatmatrix.validation.predictions import Predictions, as_numbers
from hatmatrix.validation.result import HeldOut

# From this many rows for each column of each fold, merging triangles beats copying rows.
_TALL = 20

# The warnings of each fit that gave any.
_Cautions = list[list[str]]


def hold_out(fit: Fit, recipe: Recipe, dealt: Folds, progress: bool | None) -> HeldOut:
    """Each row's prediction from the other folds. Warns of rows that have none."""
    notes = [f"Chosen again within each fold: {recipe.chooses}."] if recipe.chooses else []
    with recipe.design as design:
        predicted, cautions = _by_shortcut(recipe, dealt) or _by_refitting(
            recipe, dealt, progress, _predict
        )
        if cautions:
            notes.append(_note_on_warnings(cautions, dealt.count))
        observed, weights = observed_rows(design)
        if isinstance(fit, MixedFit):
            notes += _new_groups(fit, dealt)
    if getattr(fit, "sampled_by_outcome", False):
        notes.append("The risks are those of the case-control sample, and not of the population.")
    rows = Predictions.of(fit, observed, predicted, weights, design.index)
    if (lost := ~rows.usable).any():
        why = "the other folds do not determine them, as when they lack a row's level or group"
        if lost.all():
            if fit.schema.absorbed and dealt.groups is not None:
                why += ". An absorbed group that is held out has no effect; leave groups= out"
            raise DataError(f"no row can be predicted: {why}")
        notes.append(
            f"{lost.sum():,} of {len(lost):,} rows have no prediction, and are left out of the "
            f"figures: {why}. Rows: {listing(rows.index[lost], 5)}."
        )
        warn(notes[-1])
    if lacking := _classes_in_one_fold(rows, dealt):
        notes.append(
            f"All the rows of {listing(lacking)} are in one fold, so the fit that predicts them "
            "has never seen their class. Deal the folds at random, or with StratifiedKFold."
        )
        warn(notes[-1])
    by_components = None
    if isinstance(fit, ComponentModel):
        by_components = Deferred(partial(_by_components, recipe, dealt, len(fit.shares)))
    return HeldOut(rows, tuple(notes), by_components)


def _note_on_warnings(cautions: _Cautions, folds: int) -> str:
    """The first, and what the others add, lest a common one hide a search's time limit, say."""
    first, *others = chain.from_iterable(cautions)
    said = _sentences(first)
    added: dict[str, str] = {}
    for message in others:
        added |= {key: text for key, text in _sentences(message).items() if key not in said | added}
    note = f"{len(cautions)} of the {folds} fits warned. The first: {first}"
    return f"{note} Also: {' '.join(added.values())}" if added else note


def _sentences(message: str) -> dict[str, str]:
    """By their first words, which are the same whatever the numbers and names that follow."""
    sentences = re.split(r"(?<=\.) (?=[A-Z])", message)
    return {" ".join(re.findall("[A-Za-z]+", text)[:3]): text for text in sentences}


def _classes_in_one_fold(rows: Predictions, dealt: Folds) -> list[object]:
    return [
        label
        for place, label in enumerate(rows.classes if rows.kind == "classes" else ())
        if len(np.unique(dealt.codes[rows.observed[:, 0] == place])) == 1
    ]


def observed_rows(design: Design) -> tuple[Floats, Floats]:
    """The responses of the rows used, and their weights."""
    design = design.raw if isinstance(design, AbsorbedDesign) else design
    parts = design.reduce(_outcomes, operator.add, ordered=True, in_place=True)
    responses, weights = zip(*parts, strict=True)
    return np.concatenate(responses), np.concatenate(weights)


def _outcomes(block: Block) -> list[tuple[Floats, Floats]]:
    return [(block.y_matrix(), block.row_weights())]


def _by_components(recipe: Recipe, dealt: Folds, most: int) -> Floats:
    """Components by rows by responses. It stops where some fold has no more."""
    if recipe.by_components:
        return recipe.by_components(dealt)

    def predict_each(fit: Any, rows: Batch) -> Floats:
        counts = range(min(most, fit.extracted.value.number) + 1)
        found = np.stack([_predict(fit, rows, count) for count in counts], axis=1)
        lacking = (0, most + 1 - len(counts))
        return np.pad(found, ((0, 0), lacking, (0, 0)), constant_values=np.nan)

    predicted = _by_refitting(recipe, dealt, False, predict_each)[0].swapaxes(0, 1)
    return np.asarray(predicted[~np.isnan(predicted).any(axis=(1, 2))])


def _by_shortcut(recipe: Recipe, dealt: Folds) -> tuple[Floats, _Cautions] | None:
    """As `_by_refitting`, or None if there is no quicker way."""
    if not recipe.shortcut:
        return None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", HatmatrixWarning)
        predicted = recipe.shortcut(dealt)
    return None if predicted is None else (predicted, [[str(each.message)] for each in caught])


def _by_refitting(
    recipe: Recipe, dealt: Folds, progress: bool | None, predict: Callable[[Any, Batch], Floats]
) -> tuple[Floats, _Cautions]:
    """The predictions, and the warnings of the folds' fits."""
    design, triangles = recipe.design, _training_triangles(recipe, dealt)
    cautions: _Cautions = []

    def of_fold(fold: int) -> Floats:
        held = dealt.codes == fold
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", HatmatrixWarning)
            try:
                with subset(design, ~held, triangles[fold]) as training:
                    predicted = predict(recipe.make(training), raw_rows(design, held))
            except (DataError, NotEstimableError) as error:
                raise DataError(f"the model cannot be made without fold {fold}: {error}") from None
        if caught:
            cautions.append([str(each.message) for each in caught])
        return predicted

    by_fold = np.concatenate(folding.each_fold(of_fold, dealt.count, 1, progress))
    predicted = np.empty_like(by_fold)
    predicted[np.argsort(dealt.codes, kind="stable")] = by_fold
    return predicted, cautions


def _training_triangles(recipe: Recipe, dealt: Folds) -> list[Triangle] | list[None]:
    design = recipe.design
    tall = design.n >= _TALL * dealt.count * (design.schema.width + 1)
    if not (recipe.from_triangle and tall) or design.schema.absorbed:
        return [None] * dealt.count
    return training_triangles(design, dealt)


def _predict(fit: Any, rows: Batch, components: int | None = None) -> Floats:
    """By the fit's own `predict`, which is given what was passed beside the data, too."""
    columns = rows.columns
    options: dict[str, Any] = {} if components is None else {"components": components}
    if OFFSET in columns:
        options["offset"] = columns[OFFSET].values
    if fit.schema.absorbed:
        # A name stands for each factor that is a column of the data.
        named = absorb_options([part.name for part in fit.schema.absorbed])
        given = {key_name(key): column for key, column in columns.items() if key != key_name(key)}
        options["absorb"] = [column_values(given[o]) if o in given else named[o] for o in named]
    new = columns[X].values if X in columns else rows
    if sampling := getattr(fit, "sampling_offset", 0):
        eta = fit.predict(new, scale="link", unseen="nan", **options)
        return as_numbers(fit, special.expit(eta + sampling))
    return as_numbers(fit, fit.predict(new, unseen="nan", **options))


def _new_groups(fit: MixedFit, dealt: Folds) -> list[str]:
    """For each grouping: how many rows are of a group that lies wholly in their own fold."""
    notes, rows = [], fit.groups.design(fit.design)
    for name in fit.groups.factors:
        groups = folding.extra_codes(rows, name)
        one_fold = np.empty(groups.max() + 1, int)
        one_fold[groups] = dealt.codes
        spread = np.bincount(groups, dealt.codes != one_fold[groups]) > 0
        if count := np.count_nonzero(~spread[groups]):
            notes.append(f"{count:,} rows are predicted as of a new {name}, whose effects are 0.")
    return notes
