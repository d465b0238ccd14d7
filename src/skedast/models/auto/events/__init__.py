"""Intermittent demand and spikes, whose occurrence and size are modelled separately."""
