"""The forms that a binomial response comes in, all turned into a share of events and a weight."""

import operator
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from hatmatrix.algebra.block import Block
from hatmatrix.arrays import Booleans, Floats, added
from hatmatrix.design import Data, Design, PerRow, Regressors, prepare
from hatmatrix.errors import DataError, listing
from hatmatrix.formulas.schema import Schema
from hatmatrix.lazy import special
from hatmatrix.models.families import LOGIT, response_of
from hatmatrix.models.likelihood.problem import Tally

# Each row's number of trials, where it is not the row's weight.
_TRIALS = "trials"


def prepare_binomial(
    x: Regressors,
    y: Data,
    *,
    trials: PerRow | None = None,
    event: Hashable | None = None,
    weights: PerRow | None = None,
    **options: Any,
) -> Design:
    """A design whose response is the share of events. Its last `response_levels` is the event."""
    if trials is not None and weights is not None:
        raise DataError(
            "trials= cannot be combined with weights=; give events and failures as two responses, "
            "as in 'yes + no ~ x'"
        )
    design = prepare(x, y, weights=weights if trials is None else trials, labels=True, **options)
    schema, levels = design.schema, design.schema.response_levels
    name = schema.responses[0]
    if len(schema.responses) > 1 or trials is not None:
        labelled = levels is not None or any(part.levels for part in schema.response_parts)
        if labelled or event is not None or len(schema.responses) + (trials is not None) > 2:
            raise DataError(
                "grouped data take the counts of events and of failures as two responses, or the "
                f"events with trials=, and no event=; the responses are {listing(schema.responses)}"
            )
        if trials is None and design.reduce(_has_empty_rows, operator.or_):
            # They must give no level and no knot, so the design is made again without them.
            empty = design.data.for_all_rows(design.collect(_is_empty).astype(float))
            options["missing"] = "drop"  # any warning has been given
            design = prepare(x, y, weights=weights, left_out=empty, labels=True, **options)
            schema = design.schema
        change = _from_two_counts if trials is None else _from_trials
        return design.map(partial(change, name), schema=schema.response(0, keep_formula=True))
    levels = levels or (0, 1)
    if len(levels) != 2:
        raise DataError(f"the response must have two levels, but {name} has {listing(levels)}")
    if isinstance(event, str) and event not in levels:  # the command line has only text
        typed = [level for level in levels if not isinstance(level, str)]
        spelled = {str(level).lower().removesuffix(".0"): level for level in typed}
        event = spelled.get(event.lower(), event)
    if event is None or event == levels[1]:
        return design
    if event != levels[0]:
        raise DataError(f"event={event!r} is not a value of {name}, which has {listing(levels)}")
    return design.map(_complement, schema=replace(schema, response_levels=levels[::-1]))


def shares_of_events(schema: Schema, block: Block, *, weighted: bool, of_trials: bool) -> Block:
    """New rows of a model of this schema, turned and checked as its own rows were."""
    name, part = schema.responses[0], schema.response_parts[0]
    if len(block.y) == 2:
        if of_trials:
            raise DataError("the model's two responses give the trials; leave out trials=")
        return _from_two_counts(name, block)
    if of_trials:
        block = _from_trials(name, block)
    _tally(name, block if weighted else replace(block, weights=None))
    reversed_levels = (schema.response_levels or (0, 1))[0] != (part.levels or (0, 1))[0]
    return _complement(block) if reversed_levels else block


def trials_of(block: Block) -> Floats:
    return block.extras[_TRIALS] if _TRIALS in block.extras else block.row_weights()


def _complement(block: Block) -> Block:
    return replace(block, y=(1 - response_of(block),))


def _check_counts(name: str, events: Floats, trials: Floats) -> None:
    bad = (events < 0) | (events > trials) | (events != events.round()) | (trials != trials.round())
    if bad.any():
        raise DataError(
            f"{name} has {events[bad][0]:g} events in {trials[bad][0]:g} trials; both must be "
            "whole, with no more events than trials (for shares, give the trials as weights=)"
        )


def _from_trials(name: str, block: Block) -> Block:
    _check_counts(name, response_of(block), block.row_weights())
    return replace(block, y=(response_of(block) / block.row_weights(),))


def _is_empty(block: Block) -> Booleans:
    """Whether each row has neither events nor failures."""
    return np.asarray(~block.y_matrix().any(axis=1))


def _has_empty_rows(block: Block) -> bool:
    return bool(_is_empty(block).any())


def _from_two_counts(name: str, block: Block) -> Block:
    events, failures = block.y_matrix().T
    trials = events + failures
    _check_counts(name, events, trials)
    share, extras = events / trials, {**block.extras, _TRIALS: trials}
    return replace(block, y=(share,), weights=trials * block.row_weights(), extras=extras)


def tally(design: Design) -> Tally:
    """The sums of a binomial response, or an error if it is not one."""
    return Tally(*design.reduce(partial(_tally, design.schema.responses[0]), added).tolist())


def _tally(name: str, block: Block) -> Floats:
    y, weights = response_of(block), block.weights
    mixed = np.flatnonzero((y != 0) & (y != 1))
    sums = np.zeros(len(Tally._fields))
    if weights is None:
        sums[:3] = len(y), y.sum(), len(y)
    else:
        sums[:3] = len(y), np.sum(weights * y), weights.sum()
    if not len(mixed):
        return sums
    y = y[mixed]
    bad = y if weights is None else y[(y < 0) | (y > 1)]
    if weights is None or len(bad):
        raise DataError(
            f"{name} holds {bad[0]:g}, but logit takes 0 and 1, counts with trials=, shares with "
            f"their trials as weights=, or two other codes if written C({name}); so does probit"
        )
    weights = weights[mixed]
    trials = trials_of(block)[mixed]
    orderings = (
        special.gammaln(trials + 1)
        - special.gammaln(trials * y + 1)
        - special.gammaln(trials * (1 - y) + 1)
    )
    sums[3:] = len(y), np.sum(weights * LOGIT.least_loss(y)), np.sum(weights / trials * orderings)
    return sums
