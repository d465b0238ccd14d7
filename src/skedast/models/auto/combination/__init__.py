"""Stage 3: weight the members by their backtest errors."""
