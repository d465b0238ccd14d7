"""Stage 5: members that learn each step directly from the long history, and their blend with the quantiles."""
