"""Blocks of rows, the triangle that they reduce to, and least squares on that triangle."""
