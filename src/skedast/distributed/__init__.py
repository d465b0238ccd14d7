"""Forecasts in blocks of series: on one machine, on Ray and on Spark."""
