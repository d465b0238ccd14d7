"""One module or package per forecasting method."""
