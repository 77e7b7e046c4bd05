"""Ridge's errors of prediction along a grid of penalties, and the penalty with the least."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from hatmatrix.arrays import Floats
from hatmatrix.design import Design
from hatmatrix.errors import DataError
from hatmatrix.models.biased import penalties
from hatmatrix.models.biased.fold_path import FoldPath
from hatmatrix.models.biased.preprocessing import has_learnt
from hatmatrix.models.biased.sample import Convention
from hatmatrix.models.biased.spectrum import Spectrum
from hatmatrix.models.biased.validation import Resampling
from hatmatrix.models.folds import GROUPS

# No formula leaves a row out of MSC's reference, so the error then comes from refits.
_FOLDS_FOR_MSC = 20


@dataclass(frozen=True, eq=False)
class RidgePath:
    design: Design
    convention: Convention
    spectrum: Spectrum
    grid: Floats
    _errors: dict[str, Floats] = field(default_factory=dict)

    @classmethod
    def of(
        cls, design: Design, convention: Convention, spectrum: Spectrum, grid: Floats | None
    ) -> RidgePath:
        """On the grid given, or else on one that is taken from the data."""
        if not 1e-140 < spectrum.values[-1] <= spectrum.values[0] < 1e140:
            raise DataError("the squares of the regressors are out of range; use scale=True")
        points = penalties.default_grid(spectrum) if grid is None else grid
        return cls(design, convention, spectrum, points)

    def resampling(self, folds: int) -> Resampling:
        return Resampling(self.design, self.convention, folds, 0, False, quiet=True)

    @cached_property
    def _folds(self) -> list[FoldPath]:
        return self.resampling(_FOLDS_FOR_MSC).map(FoldPath.of)

    def _errors_of_folds(self, points: Floats) -> Floats:
        squares = np.sum([fold.squares(points) for fold in self._folds], axis=0)
        return np.asarray(squares.mean(axis=1) / self.spectrum.scaling.total_weight)

    def errors_at(self, rule: str, points: Floats) -> Floats:
        if rule == "loo" and has_learnt(self.design):
            return self._errors_of_folds(points)
        removed = points / (self.spectrum.values[:, np.newaxis] ** 2 + points)
        if rule == "loo":
            return penalties.leave_one_out_errors(self.design, self.spectrum, removed)
        return penalties.generalised_errors(self.spectrum, removed, self.design.threads)

    def errors(self, rule: str) -> Floats:
        """On the grid."""
        if rule not in self._errors:
            self._errors[rule] = self.errors_at(rule, self.grid)
        return self._errors[rule]

    def error_at(self, rule: str, penalty: float) -> float:
        """Looked up, if it is among those that have been found."""
        if rule in self._errors and penalty in self.grid:
            return float(self._errors[rule][self.grid == penalty][0])
        return float(self.errors_at(rule, np.array([penalty]))[0])

    def choose(self, rule: str, *, refine: bool) -> Choice:
        """The penalty with the least error: a point of the grid, or with `refine` any."""
        path = self._extended(rule) if refine else self
        return path._minimum(rule, refine)

    def _extended(self, rule: str) -> RidgePath:
        """With smaller penalties too, if the least error could lie among them."""
        lower = penalties.lower_grid(self.grid, self.errors(rule))
        if lower is None:
            return self
        errors = np.append(self.errors_at(rule, lower), self.errors(rule))
        return replace(self, grid=np.append(lower, self.grid), _errors={rule: errors})

    def _minimum(self, rule: str, refine: bool) -> Choice:
        errors = np.where(np.isnan(self.errors(rule)), np.inf, self.errors(rule))
        left_out = "leave-one-group-out" if self.design.has_extra(GROUPS) else "leave-one-out"
        best, name = int(errors.argmin()), left_out if rule == "loo" else "GCV"
        if rule == "loo" and has_learnt(self.design):
            name = f"{_FOLDS_FOR_MSC}-fold cross-validated"
        if not np.isfinite(errors[best]):
            raise DataError(f"the {name} error is not finite at any penalty tried")
        note, chosen = f"Chosen for the least {name} error.", float(self.grid[best])
        if refine:
            found = penalties.refined_minimum(self.grid, errors, partial(self.errors_at, rule))
            if found is not None:
                return Choice(self, found, note)
            best = 0 if errors[0] <= errors[-1] else len(errors) - 1
            chosen = float(self.grid[best])
        if len(errors) == 1 or 0 < best < len(errors) - 1:
            return Choice(self, chosen, note)
        meaning = "the regressors do not predict" if best else "shrinking does not help"
        caution = (
            f"The {name} error is least at the {'largest' if best else 'smallest'} penalty "
            f"tried, {chosen:.3g}: {meaning if refine else 'widen grid='}."
        )
        return Choice(self, chosen, note, (caution,))


class Choice(NamedTuple):
    path: RidgePath  # with all the penalties that were tried
    penalty: float
    note: str
    cautions: tuple[str, ...] = ()  # to be warned of
