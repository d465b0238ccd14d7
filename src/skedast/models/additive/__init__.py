"""Bayesian models with a predictor for the mean and another for the dispersion: splines and BART."""
