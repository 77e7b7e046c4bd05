"""The former home of these names."""

from hatmatrix.threads import map_in_threads as map_ahead
from hatmatrix.threads import read_ahead

__all__ = ["map_ahead", "read_ahead"]
