"""Estimators that accept a bias for less variance: ridge, PCR, latent roots and PLS."""
