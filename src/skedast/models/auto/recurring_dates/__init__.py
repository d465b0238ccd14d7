"""Effects of recurring dates, such as 24 December or the first of each month, found in the history itself."""
