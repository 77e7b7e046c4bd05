"""The former home of these names."""

from hatmatrix.sources.arrow_notes import data_names, described, restored

__all__ = ["data_names", "described", "restored"]
