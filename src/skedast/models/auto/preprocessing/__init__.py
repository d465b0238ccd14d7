"""Stage 1: remove covariate effects, anomalies and missing values from each window."""
