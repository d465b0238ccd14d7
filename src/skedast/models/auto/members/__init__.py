"""Stage 2: the ensemble members, which forecast from every origin."""
