"""Backtests: rolling origins, metrics and model comparison."""
