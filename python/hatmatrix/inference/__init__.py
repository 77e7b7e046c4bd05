"""Tests and intervals from estimates and their covariance. Arrays in; it knows no model."""
