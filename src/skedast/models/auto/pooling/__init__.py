"""Forecasts of short and new series by partial pooling: a hierarchical model whose prior is fitted to other series."""
