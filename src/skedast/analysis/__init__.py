"""Regression, covariate effects, decomposition, smoothing, imputation, resampling, lags and simulation."""
