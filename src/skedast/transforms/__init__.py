"""Invertible transforms: power transforms, differencing and volatility scaling."""
