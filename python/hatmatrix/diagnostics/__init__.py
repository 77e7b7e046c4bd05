"""Checks of a fit: its rows, its columns, its errors and its specification."""
