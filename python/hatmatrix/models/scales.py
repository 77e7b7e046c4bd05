"""The scale on which an analysis gives its results."""

from typing import Literal, TypeAlias, get_args

from hatmatrix.errors import check_choice
from hatmatrix.models.families import GAUSSIAN, Family

Scale: TypeAlias = Literal["link", "response"]


def family_on(scale: Scale, family: Family) -> Family:
    """The family whose `mean` takes the linear predictor to this scale."""
    check_choice("scale", scale, get_args(Scale))
    return family if scale == "response" else GAUSSIAN
