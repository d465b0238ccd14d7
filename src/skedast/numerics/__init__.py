"""Kernel compilation, SIMD lanes, threading over series, and the optimizer."""
