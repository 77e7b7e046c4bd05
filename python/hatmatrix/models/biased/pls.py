"""Partial least squares: `pls`, and its choice of components.

Each component is the combination of the standardised columns that covaries most with the responses,
once the earlier ones are removed. The fit is least squares on the first few.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from typing import Literal

import numpy as np

from hatmatrix.algebra.rows import product
from hatmatrix.arrays import Floats
from hatmatrix.design import Data, Design, Missing, PerRow, Regressors, prepare
from hatmatrix.errors import check_choice, check_count, check_flag, warn
from hatmatrix.models.biased.classes import has_classes, held_out_confusion, with_indicators
from hatmatrix.models.biased.components import (
    component_fields,
    stopped_note,
)
from hatmatrix.models.biased.cross_products import CrossProductRoute
from hatmatrix.models.biased.extraction import Extraction, Extractor, nipals, undeflated
from hatmatrix.models.biased.pls_model import (
    OnScaledResponses,
    PlsDaFit,
    PlsFit,
    deflates,
    why_no_more,
)
from hatmatrix.models.biased.preprocessing import (
    Preprocess,
    fit_preprocessed,
    rounding_in,
    steps_of,
)
from hatmatrix.models.biased.refits import Refits
from hatmatrix.models.biased.sample import (
    Convention,
    Sample,
    Scaling,
    is_wide,
)
from hatmatrix.models.biased.shortcuts import Cautioned, held_out_predictions
from hatmatrix.models.biased.validation import Resampling, Split, Validation
from hatmatrix.models.folds import RULES, FoldsGiven, Rule, carried
from hatmatrix.models.model import Deferred
from hatmatrix.models.recipe import Recipe

_FIRST_TRIED = 20


def _held_out(extract: Extractor, split: Split, count: int) -> tuple[Floats, Floats]:
    components = extract(split.training, count)
    return product(split.held_z, components.basis), components.y_effects.T


def _slopes(extract: Extractor, count: int, sample: Sample) -> Cautioned:
    return extract(sample, count).slopes(np.ones(count)), ()


def _quick_route(resampling: Resampling, extract: Extractor) -> CrossProductRoute:
    return CrossProductRoute(resampling, usable=deflates(extract))


def _validated(
    resampling: Resampling,
    extract: Extractor,
    most: int | None,
    quick: CrossProductRoute | None = None,
) -> Validation:
    """Without a limit, twice as many are tried for as long as the best is among the last few."""
    possible, count = resampling.most_components, most or _FIRST_TRIED
    quick, predictor = quick or _quick_route(resampling, extract), partial(_held_out, extract)
    while True:
        tried = min(count, possible)
        validation = quick.validate(tried) or resampling.validate(predictor, tried)
        if most or count >= possible or validation.choose("cv") < 0.9 * count:
            return validation
        count *= 2


def _extracted(
    design: Design, convention: Convention, extract: Extractor, count: int, wanted: int
) -> tuple[Scaling, Extraction]:
    sample = Sample.checked(design, convention, "pls", count)
    found = extract(sample, count)
    if found.number < wanted and not sample.triangular and not is_wide(design):
        # Only a triangle shows that the columns are independent, which lets NIPALS go further.
        sample = Sample.of(design, convention)
        found = extract(sample, count)
    return sample.scaling, found


def pls(
    x: Regressors,
    y: Data,
    /,
    *,
    components: int | Rule = "cv",
    max_components: int | None = None,
    method: Literal["nipals", "svd"] = "nipals",
    preprocess: Preprocess = None,
    scale: bool = True,
    scale_responses: bool = False,
    folds: FoldsGiven = 10,
    groups: PerRow | None = None,
    seed: int = 0,
    intercept: bool | None = None,
    weights: PerRow | None = None,
    offset: PerRow | None = None,
    missing: Missing = "warn",
    threads: int | None = None,
    progress: bool | None = None,
) -> PlsFit:
    """Regress one or several responses on the combinations of columns that covary most with them.

    Parameters
    ----------
    x, y
        A formula and its data, or X and Y, as in `ols`. A factor as the response gives a
        `PlsDaFit`, which predicts classes.
    components : int, "cv" or "one-se"
        How many; or the number with the least cross-validated error; or the fewest within a
        standard error of that. Each fold is centred and scaled on its own.
    max_components : int, optional
        The most that cross-validation tries. The default is 20, and more while the error falls.
    method : {"nipals", "svd"}
        "svd" takes all the weights from X'Y without deflating, so at most one for each response.
    preprocess : "snv", "msc", `savgol` or a list of them
        What is done to each row of regressors, taken as a spectrum, in this order. The model does
        the same to every new row, and learns MSC's reference anew in each fold.
    scale, scale_responses : bool
        Whether the regressors, and the responses, are divided by their standard deviations. Scaled
        responses count alike in the components and in their choice; results stay in their units.
    folds : int, "loo", str, array or splitter
        How many; or a column, or a label for each row; or a scikit-learn splitter like ``KFold``.
    groups : str or array, optional
        Rows of one group stay in one fold.
    seed : int
        For dealing the rows into folds.
    intercept, weights, offset, missing, threads, progress
        As in `ols`.

    Examples
    --------
    >>> hm.pls("y ~ .", hm.datasets.load("cement"), components=2).coef.round(3).tolist()
    [85.402, 1.272, 0.282, -0.132, -0.383]
    """
    if isinstance(components, str):
        check_choice("components", components, RULES)
    else:
        check_count("components", components)
    most = None if max_components is None else check_count("max_components", max_components)
    check_choice("method", method, ("nipals", "svd"))
    check_flag("scale", scale)
    check_flag("scale_responses", scale_responses)
    steps = steps_of(preprocess)
    folds, extras = carried(folds, groups, seed)
    with prepare(
        x,
        y,
        intercept=intercept,
        weights=weights,
        offset=offset,
        extras=extras,
        missing=missing,
        threads=threads,
        progress=progress,
        labels=True,
    ) as design:
        make = partial(
            pls_of_design,
            components=components,
            most=most,
            method=method,
            convention=Convention(scale, 1, scale_responses),
            folds=folds,
            seed=seed,
            progress=progress,
        )
        make = partial(fit_preprocessed, steps=steps, make=make)
        return _of_classes(design, make=make) if has_classes(design.schema) else make(design)


def _of_classes(design: Design, *, make: Callable[[Design], PlsFit]) -> PlsFit:
    with design:
        fit = make(with_indicators(design))
    assert isinstance(fit.recipe, Recipe)
    parts = {part.name: getattr(fit, part.name) for part in fields(fit) if part.init}
    parts["recipe"] = replace(fit.recipe, design=design, make=partial(_of_classes, make=make))
    return PlsDaFit(**parts, confusion_counts=Deferred(partial(held_out_confusion, fit._refits)))


def pls_of_design(
    design: Design,
    *,
    components: int | Rule,
    most: int | None,
    method: str,
    convention: Convention,
    folds: FoldsGiven,
    seed: int,
    progress: bool | None,
) -> PlsFit:
    """`pls`, for a design and options that have been checked."""
    again = partial(
        pls_of_design,
        components=components,
        most=most,
        method=method,
        convention=convention,
        folds=folds,
        seed=seed,
        progress=False,
    )
    extract: Extractor = nipals if method == "nipals" else undeflated
    if convention.scale_responses:
        extract = OnScaledResponses(extract)
    with design:
        convention = convention._replace(rounding=rounding_in(design))
        resampling = Resampling(design, convention, folds, seed, progress)
        quick, validation, notes = _quick_route(resampling, extract), None, []
        if isinstance(components, str) and design.schema.width and design.n > 1:
            validation = replace(_validated(resampling, extract, most, quick), rule=components)
        if validation is None:
            # A rule gets here only with data that `Sample.checked` refuses.
            wanted = tried = 1 if isinstance(components, str) else int(components)
        else:
            wanted, tried = validation.choose(str(components)), validation.most_components
        passes = max(tried, most or 0)
        scaling, found = quick.fit(passes) or _extracted(
            design, convention, extract, passes, wanted
        )
        if validation is not None:
            possible = resampling.most_components
            if not deflates(extract):
                possible = min(possible, len(design.schema.responses))
            more_exist = tried == most and tried < min(possible, scaling.rank_bound)
            notes = validation.notes(more_exist)
    count = min(wanted, found.number)
    shares = np.ones(count)
    if count < wanted:
        notes.append(stopped_note(count, why_no_more(extract, scaling, count)))
        warn(notes[-1])
    slopes = found.slopes(shares)
    refits = Refits(resampling, scaling, slopes, shares, validation, found.first, extract)
    validate = partial(_validated, resampling, extract, max(found.number, 1))
    shortcut = None
    if validation is None:
        slopes_of = partial(_slopes, extract, wanted)
        shortcut = partial(held_out_predictions, design, convention, slopes_of, rotate=False)
    return PlsFit(
        **component_fields(refits, found.rss_with(count), validate),
        extracted=Deferred.known(found),
        scaled_responses=convention.scale_responses,
        recipe=Recipe(design, again, "the number of components" if validation else "", shortcut),
        notes=tuple(notes),
    )
