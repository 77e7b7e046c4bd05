"""Designed experiments: their layouts, their analysis of variance, and comparisons of means."""

from hatmatrix.experiments import designs

__all__ = ["designs"]
