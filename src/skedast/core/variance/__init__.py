"""Models of the variance of one-step errors."""
