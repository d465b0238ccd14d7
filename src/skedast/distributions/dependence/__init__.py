"""The dependence between the sample paths of different series: a factor copula of their shocks."""
