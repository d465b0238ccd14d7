"""Calibration of a local model's intervals on the one-step errors of each series."""
