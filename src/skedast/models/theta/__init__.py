"""The Theta method."""
