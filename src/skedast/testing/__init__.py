"""Checks of the model contract, for custom models. See docs/guides/custom-models.md."""

from skedast.testing.model_checks import MODEL_CHECKS, check_model

__all__ = ["MODEL_CHECKS", "check_model"]
