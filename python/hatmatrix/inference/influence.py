"""The former name of `RobustDf`."""

from hatmatrix.inference.robust_df import RobustDf as Influence

__all__ = ["Influence"]
