"""The model contract: Model, Estimate, Fit, the model registry and the wrappers."""
