"""Forecasts of weighted sums of series."""
