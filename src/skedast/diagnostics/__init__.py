"""Diagnostics of stationarity, seasonality and heteroskedasticity, with recommended remedies."""
