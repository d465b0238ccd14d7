"""Linear effects of known covariates, with another model fitted to the remainder."""
