"""What a search among logit or Poisson models needs: their rows, and their criteria.

Such a search ranks models by deviance + penalty(size). `Deviances` is to it what `Measures` is to
least squares, and answers the same questions.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Floats
from hatmatrix.design import Design, prepare
from hatmatrix.models.families import Family, response_of
from hatmatrix.models.likelihood import Estimator, LikelihoodFit
from hatmatrix.models.likelihood.problem import Tally
from hatmatrix.selection.candidates import Structure
from hatmatrix.selection.chance import (
    chance_deviances,
    is_crowded,
    log_choices,
    log_ways_of,
    most_deviances_for_ebic,
    surcharges,
)
from hatmatrix.selection.criteria import Criterion, Measures


@dataclass(frozen=True, eq=False)
class Deviances:
    """For models of a design's response, given as arrays of their sizes and their deviances.

    The terms are those of `structure`. The design of a resample has only their coded columns.
    """

    loss_name: ClassVar[str] = "deviance"
    ridge: ClassVar[float] = 0.0
    perfect: ClassVar[float] = 0.0

    design: Design
    structure: Structure
    estimator: Estimator
    tally: Tally
    # For resampled rows: whether the rows that they came from were crowded.
    from_crowded: bool | None = None
    distinct_share: float = 1.0  # of the rows, which a bootstrap repeats
    estimates_dispersion: bool = False

    @classmethod
    def of(cls, design: Design, structure: Structure, estimator: Estimator) -> Self:
        """For a design from the estimator's `prepare`; or an error if its response is unfit."""
        return cls(design, structure, estimator, estimator.tally(design))

    def on(self, rows: Block, distinct: int | None = None) -> Self:
        """The same models on other rows, which are coded as the design's are; `distinct` differ."""
        design = prepare(
            rows.x_matrix(),
            response_of(rows),
            intercept=self.intercept,
            weights=rows.weights,
            offset=rows.offset,
            threads=self.design.threads,
            progress=False,
        )
        tally, share = self.estimator.tally(design), (distinct or len(rows)) / len(rows)
        return replace(
            self, design=design, tally=tally, from_crowded=self.crowded, distinct_share=share
        )

    @property
    def family(self) -> Family:
        return self.estimator.family

    @property
    def base_rank(self) -> int:
        return int(self.intercept)

    @property
    def intercept(self) -> bool:
        return self.design.schema.intercept

    @property
    def rows(self) -> int:
        return int(self.tally.rows)

    @property
    def observations(self) -> float:
        """The n of the criteria. It counts trials, so that grouping the rows changes no choice."""
        return max(self.tally.weight, self.tally.rows)

    @property
    def extent(self) -> str:
        """The size of the data, in words."""
        return f"{self.observations:,.0f} observations"

    @property
    def saturated_loglik(self) -> float:
        """The log-likelihood at a deviance of 0."""
        return self.tally.log_constant - self.tally.least_loss

    def design_of(self, terms: Sequence[int]) -> Design:
        """The design of the model of these terms."""
        by_column = self.design.schema.formula is None
        return self.design.select(self.structure.columns_of(terms) if by_column else terms)

    def fit(self, terms: Sequence[int], **options: Any) -> LikelihoodFit:
        return self.estimator.fit(self.design_of(terms), **options)

    @cached_property
    def _least_squares(self) -> Measures:
        return Measures(self.design.triangle(), self.structure)

    def rank_of(self, terms: Sequence[int]) -> int:
        """How many of the columns of these terms are independent, without the intercept."""
        return self._least_squares.rank_of(terms) if terms else 0

    @cached_property
    def _least_size(self) -> int:
        return self.rank_of(self.structure.include)

    @cached_property
    def smallest(self) -> tuple[int, float]:
        """The size and the deviance of the model with only the included terms."""
        design = self.design_of(self.structure.include)
        return self._least_size, self.estimator.least_deviance(design)[1]

    @cached_property
    def capacity(self) -> float:
        """About how many more columns than those included would separate random outcomes.

        A plane separates two for each coefficient (Cover 1965). A count is so many outcomes,
        unless its variance too has to be estimated from the rows.
        """
        outcomes = self.observations
        if not (self.estimates_dispersion or self.estimator.has_theta):
            outcomes = max(outcomes, self.tally.response)
        outcomes *= self.distinct_share
        return outcomes / 2 - len(self.structure.columns_of(self.structure.include))

    @cached_property
    def crowded(self) -> bool:
        """Whether there are so many candidates for the outcomes that criteria break down."""
        candidates = sum(self.structure.candidate_widths)
        if self.from_crowded is not None:
            # A resample keeps to the rule of the whole, unless it comes near to separation itself.
            return self.from_crowded or is_crowded(candidates, 1.1 * self.capacity)
        return is_crowded(candidates, self.capacity) or candidates > self.observations

    def barred(self, criterion: Criterion) -> bool:
        """Whether a model must also beat noise. A penalty given as a number stands as it is."""
        return isinstance(criterion, str) and criterion != "ebic" and self.crowded

    @cached_property
    def ebic_limit(self) -> float:
        """The largest size at which EBIC is defined. Further on it falls towards separation."""
        if not self.crowded:
            return math.inf
        candidates = sum(self.structure.candidate_widths)
        most = most_deviances_for_ebic(candidates, self.capacity, self.observations)
        return self._least_size + most

    def own_penalties(self, criterion: Criterion, sizes: Floats) -> Floats:
        """What to add to minus twice the log-likelihood; infinite where that is undefined."""
        n, p = self.observations, sizes + self.intercept + self.estimator.has_theta
        if criterion == "aicc":
            return np.where(p < n - 1, 2 * p * n / np.maximum(n - p - 1, 1e-9), np.inf)
        if criterion == "ebic":
            ways = log_choices(sum(self.structure.candidate_widths), sizes - self._least_size)
            return np.where(sizes <= self.ebic_limit, math.log(n) * p + 2 * ways, np.inf)
        if isinstance(criterion, str):
            return (2 if criterion == "aic" else math.log(n)) * p
        return criterion * p

    def penalties(self, criterion: Criterion, sizes: Floats) -> tuple[Floats, bool]:
        """What ranks models when added to the deviance, and False: no logarithm is taken.

        It is the criterion's own penalty, or among many candidates what noise would gain if more.
        """
        own = self.own_penalties(criterion, sizes)
        if not self.barred(criterion):
            return own, False
        widths, least = self.structure.candidate_widths, self._least_size
        most = max(min(sum(widths), self.rows - self.intercept - least), 0)
        chance = chance_deviances(log_ways_of(widths, most), self.capacity)
        usual = self.own_penalties(criterion, least + np.arange(most + 1.0))
        return own + surcharges(chance, usual, sizes - least), False

    def scores(self, criterion: Criterion, sizes: Floats, deviances: Floats) -> Floats:
        """Lower is better, on the scale of AIC."""
        return deviances + self.penalties(criterion, sizes)[0]

    def table(self, sizes: Floats, deviances: Floats) -> dict[str, Floats]:
        """The criteria, as the fits of the models quote them."""
        misfit = deviances - 2 * self.saturated_loglik
        names: tuple[Criterion, ...] = ("aic", "aicc", "bic", "ebic")
        table = {str(name): misfit + self.own_penalties(name, sizes) for name in names}
        return {name: np.where(np.isinf(values), np.nan, values) for name, values in table.items()}

    def gaps(self, _: Criterion, sizes: Floats, deviances: Floats, bounds: Floats) -> Floats:
        """By how much any criterion would improve if each deviance fell to its bound."""
        return deviances - bounds
