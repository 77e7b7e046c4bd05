"""What logit and probit share: an event, trials, and the note on overdispersion."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import Any

from hatmatrix.design import Design
from hatmatrix.errors import DataError
from hatmatrix.lazy import pd
from hatmatrix.models.families import Family
from hatmatrix.models.likelihood.fit import (
    Dispersion,
    LikelihoodFit,
    fitted_fields,
)
from hatmatrix.models.likelihood.groups import overdispersion_note
from hatmatrix.models.likelihood.model import LikelihoodModel
from hatmatrix.models.likelihood.problem import Problem
from hatmatrix.models.likelihood.response import tally
from hatmatrix.models.model import Deferred
from hatmatrix.printing import printable


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BinomialModel(LikelihoodModel):
    """A model of an event's probability, without its rows."""

    _MEAN_SCALE = "probability"

    grouped: bool  # whether some row had both events and failures
    overdispersion: Deferred[str]  # what the report says of it, if anything

    @property
    def event(self) -> object:
        """The value of the response whose probability is modelled."""
        return (self.schema.response_levels or (0, 1))[-1]

    @property
    def event_label(self) -> str:
        """The event in words, as in ``status = case``; for counts, the name of the events."""
        name = self.schema.responses[0]
        return name if self.grouped and self.event == 1 else f"{name} = {self.event}"

    @property
    def n_trials(self) -> float:
        """The number of trials, whether they came one to a row or as counts."""
        return self.n_observations

    @property
    def response_note(self) -> str:
        return f"The event is {self.event_label}."

    def labelled(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table with the event as the name of its columns, which pandas prints above it."""
        table.columns = table.columns.rename(printable(f"event: {self.event_label}"))
        return table


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BinomialFit(LikelihoodFit, BinomialModel):
    """A `BinomialModel` with its rows."""

    made_by = "hm.logit or hm.probit"

    grouped: bool = field(init=False)
    overdispersion: Deferred[str] = field(init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        note = partial(overdispersion_note, self.problem, self.unit_estimates, self.covariance)
        vars(self).update(
            grouped=self.problem.tally.grouped_rows > 0,
            overdispersion=Deferred.known("") if self.estimates_dispersion else Deferred(note),
        )


def binomial_fields(
    design: Design,
    family: Family,
    covariance: str,
    dispersion: Dispersion,
    kind: type[Problem] = Problem,
) -> dict[str, Any]:
    """The fields of a `LikelihoodFit`, for a design from `prepare_binomial`."""
    with design:
        sums = tally(design)
        if dispersion == "estimate" and not sums.grouped_rows:
            raise DataError(
                "dispersion='estimate' needs grouped data, but no row has both events and "
                "failures; for single trials that are related, use cluster="
            )
        problem = kind.of(design, family, sums)
        return fitted_fields(problem, problem.start, covariance, dispersion == "estimate")
