"""Bayesian additive regression trees, on top of the spline model."""
