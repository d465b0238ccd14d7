"""Stage 4: the network that maps the combined forecast to quantiles."""
