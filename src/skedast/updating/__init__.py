"""Incremental updates of a fit with new rows."""
