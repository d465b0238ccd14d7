"""Align a table's typed rows to a calendar, and build a `Panel` with its future and static covariates."""
