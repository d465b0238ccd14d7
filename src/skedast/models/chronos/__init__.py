"""Chronos-2, a pretrained model, through the chronos-forecasting package."""
