"""Designed experiments: their layouts, their analysis of variance, and comparisons of means."""
