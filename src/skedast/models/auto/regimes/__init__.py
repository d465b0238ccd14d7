"""Launches, level shifts, outages and outliers, as probabilities over regimes."""
