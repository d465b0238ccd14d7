"""Stage 6: positivity, count bias correction and error correlation."""
