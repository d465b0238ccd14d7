"""The six commands as Python functions."""
