"""Generating processes with random parameters and a known forecast distribution."""

from processes import continuous, counts, regimes  # noqa: F401  (each module registers its processes)
from processes.simulator import CALENDARS, PROCESSES, Simulator

__all__ = ["CALENDARS", "PROCESSES", "Simulator"]
