"""What is done to each spectrum before a model sees it: SNV, MSC and Savitzky-Golay filters.

A model keeps its steps and applies them to every row that it is given. Only MSC learns from the
rows, so only with it must a fold be preprocessed anew.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple, TypeAlias, TypeGuard, TypeVar

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Booleans, Floats, Integers, added
from hatmatrix.design import Design
from hatmatrix.design.new_rows import NewRows
from hatmatrix.errors import DataError, check_count, listing, warn
from hatmatrix.formulas.schema import FormulaSchema, Schema
from hatmatrix.models.biased.wavelengths import wavelengths
from hatmatrix.models.fit import Fit
from hatmatrix.models.recipe import Recipe

AnyFit = TypeVar("AnyFit", bound=Fit)

# A spread under this share of a spectrum's size is rounding error.
_ROUNDING = 1e-12
_TEACHES = "teaches"
# Why a step can do nothing with a spectrum.
_FAULTS = (
    "",
    "is flat, so {} has no spread to divide it by",
    "has nothing of the mean spectrum in it, so {} cannot match the two",
)


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    """One step of `preprocess=`."""

    method: Literal["snv", "msc", "savgol"]
    window: int = 0
    order: int = 0
    derivative: int = 0
    reference: Floats | None = None  # MSC's mean spectrum, once it is learnt

    def __repr__(self) -> str:
        if self.method != "savgol":
            return self.method
        derivative = f", derivative={self.derivative}" if self.derivative else ""
        return f"savgol({self.window}, {self.order}{derivative})"


Steps: TypeAlias = tuple[Step, ...]
Preprocess: TypeAlias = str | Step | Sequence[str | Step] | None


def savgol(window: int, order: int, *, derivative: int = 0) -> Step:
    """A Savitzky-Golay filter, for the `preprocess=` of `pls`, `pcr` and `ridge`.

    It is SciPy's ``savgol_filter``: the columns are taken as evenly spaced, and none is lost at
    the ends, where the polynomial of the first or last window is used.

    Parameters
    ----------
    window : int
        How many neighbouring columns each polynomial is fitted to; an odd number.
    order : int
        The degree of the polynomial.
    derivative : int
        0 smooths; 1 and 2 give the slope and the curvature, for a step of one column.

    Examples
    --------
    >>> steps = ["snv", hm.savgol(15, 2, derivative=1)]
    >>> hm.pls("octane ~ .", hm.datasets.load("gasoline"), preprocess=steps).preprocessing
    (snv, savgol(15, 2, derivative=1))
    """
    window, order = check_count("window", window, 3), check_count("order", order, 0)
    derivative = check_count("derivative", derivative, 0)
    if window % 2 == 0:
        raise DataError(f"savgol needs an odd window, which has a middle column, not {window}")
    if order >= window:
        raise DataError(f"savgol needs an order below its window of {window}, not {order}")
    if derivative > order:
        raise DataError(f"derivative {derivative} of a polynomial of order {order} is always 0")
    return Step("savgol", window, order, derivative)


def steps_of(preprocess: Preprocess) -> Steps:
    """The steps that a user asks for."""
    if preprocess is None:
        return ()
    given = preprocess if isinstance(preprocess, list | tuple) else [preprocess]
    return tuple(map(_step_of, given))


def _step_of(given: object) -> Step:
    if isinstance(given, Step):
        return given
    if isinstance(given, str) and given in ("snv", "msc"):
        return Step("snv" if given == "snv" else "msc")
    raise DataError(
        f"preprocess= takes 'snv', 'msc', hm.savgol(window, order) or a list of them, not {given!r}"
    )


def _check_spectrum(schema: Schema, steps: Steps) -> None:
    others = [name for name, kind in schema.kinds.items() if kind.unit and name in schema.variables]
    if isinstance(schema, FormulaSchema):
        for term in schema.terms:
            if len(term.factors) > 1 or len(term.columns) > 1 or term.factors[0].factor:
                others.append(term.name)
    if others:
        raise DataError(
            "preprocess= takes all the regressors as one spectrum, so it cannot have a factor, a "
            f"date or a compound term among them; leave out {listing(others)}"
        )
    for step in steps:
        if schema.width < (least := max(step.window, 3)):
            raise DataError(
                f"{step} needs a spectrum of at least {least} columns, but it has {schema.width}"
            )


def _warn_of_stray_columns(names: Sequence[str], steps: Steps) -> None:
    """Where the labels are numbered, they show what belongs to the spectrum, and in what order."""
    patterns = [re.sub(r"[\d.]+", "#", str(name).strip("`")) for name in names]
    usual, count = Counter(patterns).most_common(1)[0]
    strays = [name for name, pattern in zip(names, patterns, strict=True) if pattern != usual]
    if strays and count > 0.8 * len(names):
        warn(
            "preprocess= takes all the regressors as one spectrum, and with them "
            f"{listing(strays)}. If those are no part of it, leave them out, as in 'y ~ . - id'"
        )
    elif any(step.method == "savgol" for step in steps) and (numbered := wavelengths(names)):
        rises = np.diff(numbered[0]) > 0
        if rises.any() and not rises.all():
            warn(
                "savgol takes neighbouring columns for neighbouring wavelengths, but the columns "
                f"run {listing(names, 4)}; put them in order"
            )


class _UnusableError(DataError):
    """The last of these `steps` can do nothing with some spectrum."""

    steps: Steps


class _Changed(NamedTuple):
    spectra: Floats
    sizes: Floats  # for each, the size of the values whose rounding it carries
    faults: Integers  # for each, a place in _FAULTS
    first_failed: int  # how many steps lead up to the first fault; 0 if there is none


def apply(steps: Steps, block: Block) -> Block:
    """The block with its spectra preprocessed."""
    if not steps or not len(block):
        return block
    return replace(block, x=(_checked(steps, block).spectra,))


def apply_to_new(steps: Steps, rows: NewRows) -> None:
    """Preprocesses the rows in place. A spectrum that a step cannot use counts as incomplete."""
    if not steps or not len(rows.block):
        return
    changed = _changed(steps, rows.block)
    rows.block = replace(rows.block, x=(changed.spectra,))
    if changed.first_failed:
        usable, complete = changed.faults == 0, rows.complete.copy()
        complete[rows.complete] = usable
        rows.block, rows.complete = rows.block.take(usable), complete


def _changed(steps: Steps, block: Block) -> _Changed:
    spectra = block.x_matrix()
    sizes, faults, first_failed = np.abs(spectra).max(axis=1), np.zeros(len(block), np.intp), 0
    for count, step in enumerate(steps, 1):
        if step.method == "savgol":
            from scipy.signal import savgol_filter

            spectra = savgol_filter(spectra, step.window, step.order, deriv=step.derivative, axis=1)
            continue
        # Dividing first keeps the squares in range, whatever the units.
        centred = spectra / np.where(sizes > 0, sizes, 1)[:, np.newaxis]
        centred -= centred.mean(axis=1, keepdims=True)
        level, divisors, own_faults = _level_and_divisors(step, centred)
        if own_faults.any():
            faults, first_failed = np.maximum(faults, own_faults), first_failed or count
        gains = 1 / np.where(own_faults, np.inf, divisors)
        spectra, sizes = level + centred * gains[:, np.newaxis], abs(level) + np.abs(gains)
    return _Changed(spectra, sizes, faults, first_failed)


def _level_and_divisors(step: Step, centred: Floats) -> tuple[float, Floats, Integers]:
    """SNV and MSC divide each centred spectrum by a number of its own, and add a level.

    The last result has each spectrum's place in _FAULTS.
    """
    spreads = centred.std(axis=1, ddof=1)
    is_flat = spreads <= _ROUNDING
    if step.method == "snv":
        return 0, spreads, np.where(is_flat, 1, 0)
    assert step.reference is not None
    level, size = step.reference.mean(), np.abs(step.reference).max()
    shape = (step.reference - level) / (size or 1)
    if shape.std() <= _ROUNDING:
        raise DataError("the mean spectrum is flat, so msc has nothing to match the spectra to")
    slopes = centred @ shape / (shape @ shape)
    is_unlike = np.abs(slopes) * shape.std() <= _ROUNDING
    return level, slopes / size, np.select([is_flat, is_unlike], [1, 2])


def _checked(steps: Steps, block: Block) -> _Changed:
    changed = _changed(steps, block)
    if changed.first_failed:
        error = _UnusableError(_refusal(steps[: changed.first_failed], block))
        error.steps = steps[: changed.first_failed]
        raise error
    return changed


def _refusal(steps: Steps, block: Block) -> str:
    faults = _changed(steps, block).faults
    first = np.flatnonzero(faults)[:1]
    start = ", ".join(f"{value:g}" for value in block.take(first).x_matrix()[0, :3])
    return f"the spectrum that begins {start} {_FAULTS[faults[first[0]]].format(steps[-1])}"


def _faults(steps: Steps, block: Block) -> Integers:
    return _changed(steps, block).faults


def _learn(raw: Design, steps: Steps, kept: Booleans | None = None) -> Steps:
    """The steps with each MSC's reference: the weighted mean of the rows, or of those `kept`."""
    rows = raw if kept is None else raw.with_extra(_TEACHES, kept)
    learnt: Steps = ()
    for step in steps:
        reference = None
        if step.method == "msc":
            sums = rows.reduce(partial(_weighted_sums, learnt), added)
            reference = sums[1:] / sums[0]
        learnt += (replace(step, reference=reference),)
    return learnt


def _weighted_sums(before: Steps, block: Block) -> Floats:
    weights = block.row_weights() * block.extras.get(_TEACHES, 1)
    return np.append(weights.sum(), weights @ apply(before, block).x_matrix())


class Preprocessed(Design):
    """A design of preprocessed spectra, which remembers the raw ones. Those `kept` teach MSC."""

    def __init__(self, raw: Design, steps: Steps, kept: Booleans | None = None) -> None:
        self.raw, self.steps = raw, _learn(raw, steps, kept)
        changed = raw.map(partial(apply, self.steps))
        super().__init__(changed._rows, changed._encoder, changed.schema)


def steps_in(design: Design) -> Steps:
    return design.steps if isinstance(design, Preprocessed) else ()


def rounding_in(design: Design) -> float:
    """A bound on the error that preprocessing leaves in a value, which takes a pass to find.

    The steps make some columns depend on the others, and only this error is left in their place.
    It is that of the raw values, which may be far larger than their derivatives.
    """
    if not isinstance(design, Preprocessed):
        return 0
    total = design.raw.reduce(partial(_total_size, design.steps), float.__add__)
    return _ROUNDING * total / design.n


def _total_size(steps: Steps, block: Block) -> float:
    return float(_checked(steps, block).sizes.sum())


def has_learnt(design: Design) -> TypeGuard[Preprocessed]:
    """Whether each row's columns depend on the other rows."""
    return any(step.method == "msc" for step in steps_in(design))


def fit_preprocessed(raw: Design, *, steps: Steps, make: Callable[[Design], AnyFit]) -> AnyFit:
    """What `make` gives for the preprocessed spectra, with a recipe that starts from raw ones."""
    if not steps:
        return make(raw)
    _check_spectrum(raw.schema, steps)
    _warn_of_stray_columns(raw.schema.names[raw.schema.intercept :], steps)
    return _fit_preprocessed(raw, steps=steps, make=make)


def _fit_preprocessed(raw: Design, *, steps: Steps, make: Callable[[Design], AnyFit]) -> AnyFit:
    with raw:
        try:
            fit = make(Preprocessed(raw, steps))
        except _UnusableError as error:  # a block does not know which rows it holds
            rows = raw.index[raw.collect(partial(_faults, error.steps)) > 0]
            which = "row" if len(rows) == 1 else "rows"
            raise DataError(f"{error}; leave out {which} {listing(rows, 5)}") from None
    assert isinstance(fit.recipe, Recipe)
    again = partial(_fit_preprocessed, steps=steps, make=make)
    recipe = replace(fit.recipe, design=raw, make=again, from_triangle=False)
    if has_learnt(fit.design):
        recipe = replace(recipe, shortcut=None, by_components=None)
    return replace(fit, recipe=recipe)
