"""Statistical routines on ragged arrays: correlations, decompositions, regressions and hypothesis tests."""
