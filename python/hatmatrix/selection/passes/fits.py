"""Many models of one design, fitted by Newton's method in passes that they all share."""

import math
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias

import numpy as np

from hatmatrix._native import shared_passes as native
from hatmatrix.algebra.block import Block
from hatmatrix.algebra.rank import echelon
from hatmatrix.algebra.triangle import Triangle, check_range, r_factor
from hatmatrix.arrays import Floats, Integers
from hatmatrix.models.likelihood.newton import (
    Likelihood,
    Peak,
    Sums,
    inverse_root,
    inverse_triangle,
    merge_sums,
)
from hatmatrix.models.likelihood.problem import Problem
from hatmatrix.models.likelihood.separation import find_separation
from hatmatrix.selection.candidates import Structure
from hatmatrix.selection.passes.board import TIE, Terms

# A pass does the work of so many of the largest model, so that a time limit is soon noticed; more
# where the rows must be read again. A model costs its columns squared, and a fixed part.
_MODELS_A_PASS = {"arithmetic": 8, "coding": 8, "reading": 32}
_FIXED_COST = 150
_MOST_STEPS = 40


class Fitted(NamedTuple):
    """A converged fit. Its `sums` were taken on its own columns at `coef`, before the last step."""

    deviance: float
    coef: Floats  # like `step`, for all the design's columns
    step: Floats
    sums: Sums
    is_finite: bool  # True proves that the maximum exists; False leaves it open


# Yields coefficients, and is sent their sums. It returns None for a model that cannot win.
_Steps: TypeAlias = Generator[Floats, Sums, Fitted | None]


class Fitter:
    """Columns are numbered with the intercept. `between_passes` may raise, to stop the work."""

    def __init__(
        self, problem: Problem, structure: Structure, between_passes: Callable[[], None]
    ) -> None:
        self.problem, self.structure, self.between_passes = problem, structure, between_passes
        self.intercept = problem.likelihood.intercept
        self.width, rank = problem.start.root.shape
        self.has_aliases = rank < self.width

    @cached_property
    def plain(self) -> Triangle:
        """A triangle with the dependences of the design, at the likelihood's shift."""
        shift = np.append(self.problem.likelihood.shift[: self.width], 0)
        r = np.zeros((self.width + 1, self.width + 1), order="F")
        if self.has_aliases:
            whole = self.problem.design.triangle()
            r[: len(whole.r), :-1] = whole.r[:, :-1]
            r[0, :-1] += r[0, 0] * (whole.shift - shift)[:-1]
        else:
            r[:-1, :-1] = r_factor(np.asarray(np.linalg.inv(self.problem.start.root), float))
        return Triangle(r, shift, self.intercept, 1, int(self.problem.tally.rows))

    def columns(self, terms: Sequence[int]) -> Integers:
        own = [column + self.intercept for column in self.structure.columns_of(terms)]
        return np.array([0] * self.intercept + own, np.intp)

    def independent(self, terms: Sequence[int]) -> Integers:
        """The places among the model's columns of those that earlier ones do not explain."""
        own = self.structure.columns_of(terms)
        if not self.has_aliases:
            return np.arange(self.intercept + len(own))
        return echelon(self.plain.select(own)).kept

    def fit(
        self, starts: Mapping[Terms, Floats], to_beat: Callable[[Terms], float]
    ) -> Iterator[tuple[Terms, Fitted | None]]:
        """Each model as it converges, or with None once its deviance is known to pass `to_beat`."""
        waiting = list(starts)[::-1]
        running: dict[Terms, tuple[_Steps, Integers, Floats]] = {}
        budget = _MODELS_A_PASS[self.problem.design.pass_cost] * (self.width**2 + _FIXED_COST)
        while waiting or running:
            room = budget - sum(len(own) ** 2 + _FIXED_COST for _, own, _ in running.values())
            while waiting and room > 0:
                terms = waiting.pop()
                steps = self._newton(terms, starts[terms], partial(to_beat, terms))
                running[terms] = steps, self.columns(terms), next(steps)
                room -= len(running[terms][1]) ** 2 + _FIXED_COST
            self.between_passes()
            columns = [own.tolist() for _, own, _ in running.values()]
            coefs = [coef[own].tolist() for _, own, coef in running.values()]
            of_block = partial(_block_sums, self.problem.likelihood, columns, coefs)
            all_sums = self.problem.design.reduce(of_block, _merge_each, in_place=True)
            for (terms, (steps, own, _)), sums in zip(list(running.items()), all_sums, strict=True):
                check_range(sums.r)
                try:
                    running[terms] = steps, own, steps.send(sums)
                except StopIteration as end:
                    del running[terms]
                    yield terms, end.value

    def _newton(self, terms: Terms, warm: Floats, to_beat: Callable[[], float]) -> _Steps:
        """Plain steps from `warm`, or failing that from afar, or else the careful fit alone."""
        problem = self.problem
        if ended := (yield from self._plain_steps(terms, warm, to_beat)):
            return ended[0]
        space = self._space(terms)
        rows = self.plain.r[:, :-1]
        cold = space @ ((rows @ space).T @ (rows @ problem.start.shifted_coef))
        if ended := (yield from self._plain_steps(terms, cold, to_beat)):
            return ended[0]
        peak = problem.likelihood.maximise(problem.design, cold, space, problem.tolerance)
        sums = yield peak.coef
        return Fitted(self._deviance(peak.loss), peak.coef, peak.step, sums, peak.is_finite)

    def _plain_steps(
        self, terms: Terms, coef: Floats, to_beat: Callable[[], float]
    ) -> Generator[Floats, Sums, tuple[Fitted | None] | None]:
        """What `_newton` returns, in a tuple; or nothing if the steps make no headway."""
        columns = self.columns(terms)
        within = np.eye(len(columns))[:, self.independent(terms)]
        sums, last = (yield coef), math.inf
        for _ in range(_MOST_STEPS):
            root = within @ inverse_triangle(sums.r, within)
            effects, step = sums.gradient @ root, np.zeros(self.width)
            step[columns], length = root @ effects, math.hypot(*effects)
            if not (gain := length * length) < 1e100:
                break
            deviance = self._deviance(sums.loss - gain / 2)
            # No row's eta moves by more than this. Below 1 the step gives a point of the dual
            # problem, which puts the least deviance within `gain * move` of that estimate.
            move = length / math.sqrt(max(sums.least_information, 1e-300))
            is_near = move < 0.5 and gain * move <= deviance * TIE / 100
            if is_near or gain <= self.problem.tolerance or last <= gain <= 1e-12 * sums.loss:
                return (Fitted(deviance, coef, step, sums, move < 0.5),)
            if move < 1 and deviance - gain * move > to_beat() * (1 + TIE):
                return (None,)
            for share in (1, 1 / 2, 1 / 8):
                moved = yield coef + share * step
                if moved.loss <= sums.loss * (1 + 1e-12):
                    break
            else:
                break
            coef, sums, last = coef + share * step, moved, gain
        return None

    def _deviance(self, loss: float) -> float:
        """One that is too small for the steps to tell from 0 is 0."""
        deviance = self.problem.deviance(loss)
        return deviance if deviance > 10 * self.problem.tolerance else 0.0

    def _space(self, terms: Terms) -> Floats:
        """The span of the model's coefficients, with X times it about orthonormal."""
        kept = self.columns(terms)[self.independent(terms)]
        return inverse_root(self.plain.r, np.eye(self.width)[:, kept])

    def is_separated(self, terms: Terms, fitted: Fitted) -> bool:
        problem = self.problem
        if fitted.is_finite or problem.piloted:
            return False
        space = self._space(terms)
        peak = Peak(fitted.coef, space, fitted.sums.loss, fitted.step, False)
        return find_separation(problem.design, problem.likelihood, peak, space)[0] > 0


def _block_sums(
    likelihood: Likelihood, columns: list[list[int]], coefs: list[list[float]], block: Block
) -> list[Sums]:
    if likelihood.well_conditioned and [*map(len, columns)] == [len(likelihood.shift)]:
        # The model of every column has a quicker pass of its own, by cross products.
        return [likelihood.block_sums(np.array(coefs[0]), True, block)]
    each = native.evaluate_each(likelihood.native_rows(block), columns, coefs, likelihood.threads)
    return [Sums(loss, least, gradient, r_factor(stack)) for loss, least, gradient, stack in each]


def _merge_each(a: list[Sums], b: list[Sums]) -> list[Sums]:
    return list(map(merge_sums, a, b))
