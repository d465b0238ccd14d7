"""Wrappers that forecast a bounded series through a nonnegative one: its increments, or its distance to a ceiling."""
