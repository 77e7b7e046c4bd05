"""Choosing terms: the exact search, stepwise paths, and conclusions that allow for the choice."""
