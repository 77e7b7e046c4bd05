"""How a fit was asked for, so that it can be made again on some of its rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hatmatrix.arrays import Floats
from hatmatrix.design import Design
from hatmatrix.models.folds import Folds


@dataclass(frozen=True, eq=False)
class Recipe:
    """The options as they were typed, and not what they chose. Its functions must pickle."""

    # The rows and columns as they were before any choice.
    design: Design
    # The fit of such a design, which may have fewer rows.
    make: Callable[[Design], Any]
    # What `make` chooses by looking at the response, in words, such as "the penalty".
    chooses: str = ""
    # Quicker than `make` for each fold: every row's prediction from the other folds, with its
    # offset, in a column for each response. It may give None, and leave the work to `make`.
    shortcut: Callable[[Folds], Floats | None] | None = None
    # Those predictions for 0, 1, ... components: components by rows by responses.
    by_components: Callable[[Folds], Floats] | None = None
    # Whether `make` needs little of many rows but their triangle.
    from_triangle: bool = False


def after_restriction(recipe: Recipe | str | None) -> str | None:
    """The recipe of a fit that is made by restricting one with this recipe."""
    if isinstance(recipe, Recipe):
        return (
            f"it was restricted after {recipe.chooses} had been chosen, and each fold would choose "
            "its own; validate the fit as it was before the restriction"
        )
    return recipe
