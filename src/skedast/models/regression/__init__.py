"""Forecasting by regression on trend, seasonality and covariates."""
