"""`Calendar`: the mapping between integer positions and timestamps."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from skedast.data.grids import DAY, FIRST_MONDAY, SECOND, WEEK, FixedFrequency, Frequency, MonthlyFrequency
from skedast.data.time_zones import compute_utc_offsets, format_instants, from_local_clock, get_zone, to_local_clock
from skedast.errors import InputError
from skedast.numerics.arrays import BoolArray, IntArray, concatenate_ranges

MAX_YEAR, MAX_NANOSECOND_YEAR = 9999, 2261


@dataclass(frozen=True)
class Calendar:
    """The mapping between the integer positions of a panel and timestamps. See `Panel.calendar`.

    Parameters
    ----------
    frequency : Frequency
        The rule that maps positions to ticks: microseconds since 1970, or the values of integer times.
    dtype : polars.DataType
        The type of the times: an integer type, Date or Datetime.
    on_local_clock : bool, default True
        Whether steps are counted on the local clock (midnight stays midnight) or in elapsed time.
    zone : str, optional
        An IANA name or a fixed offset. By default, the time zone of `dtype`.

    Examples
    --------
    >>> import skedast as sk
    >>> import polars as pl
    >>> panel = sk.read(pl.DataFrame({"month": ["2024-01", "2024-02", "2024-03"], "sales": [5.0, 7.0, 6.0]}))
    >>> panel.calendar.seasons
    (12,)
    >>> panel.calendar.times(panel.ends).to_list()
    [datetime.date(2024, 4, 1)]
    """

    frequency: Frequency
    dtype: pl.DataType
    on_local_clock: bool = True
    zone: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "zone", self.zone or get_zone(self.dtype))

    @property
    def seasons(self) -> tuple[float, ...]:
        """Seasonal periods in steps, shortest first."""
        return self.frequency.seasons

    @property
    def has_us_weeks(self) -> bool:
        """Whether the steps are weeks that start on Sunday, so that week numbers are US and not ISO ones."""
        frequency = self.frequency
        is_weekly = isinstance(frequency, FixedFrequency) and frequency.step == WEEK
        return is_weekly and (frequency.origin - FIRST_MONDAY) // DAY % 7 == 6

    def times(self, positions: IntArray) -> pl.Series:
        """Return the times at `positions`.

        Parameters
        ----------
        positions : ndarray of int
            Positions on the calendar, such as `panel.starts`.

        Returns
        -------
        polars.Series
            The times, of type `dtype`.
        """
        if len(positions) and (span := int(np.ptp(positions)) + 1) < len(positions):
            start = positions.min()
            return self.times(start + np.arange(span)).gather(positions - start)
        ticks = pl.Series(self.frequency.to_ticks(positions))
        if self.dtype.is_integer():
            return ticks.cast(self.dtype)
        times = ticks.cast(pl.Datetime("us"))
        if self.zone and self.on_local_clock:
            times = from_local_clock(times, self.zone)
        return times.cast(self.dtype)

    def get_clock_times(self, positions: IntArray) -> pl.Series:
        """Return the times at `positions` on the local clock.

        Parameters
        ----------
        positions : ndarray of int

        Returns
        -------
        polars.Series
            The times, with no time zone.
        """
        return to_local_clock(self.times(positions), self.zone)

    def get_time_ranges(self, starts: IntArray, lengths: IntArray) -> pl.Series:
        """Return the times of several ranges of positions, concatenated.

        Parameters
        ----------
        starts, lengths : ndarray of int
            The first position and the length of each range.

        Returns
        -------
        polars.Series
        """
        start, end = int(starts.min()), int((starts + lengths).max())
        if end - start >= lengths.sum():
            return self.times(concatenate_ranges(starts, lengths))
        ticks = self.times(np.arange(start, end)).to_physical().to_numpy()
        is_aligned = (lengths == len(ticks)).all()
        ticks = np.tile(ticks, len(starts)) if is_aligned else ticks.take(concatenate_ranges(starts - start, lengths))
        return pl.Series(ticks).cast(self.dtype)

    def to_ticks(self, times: pl.Series) -> IntArray:
        """Convert `times` to the ticks of `frequency`, on the local clock or in elapsed time.

        Parameters
        ----------
        times : polars.Series

        Returns
        -------
        ndarray of int
        """
        return to_epoch_ticks(times, self.on_local_clock, self.zone)

    def locate(self, times: pl.Series) -> tuple[IntArray, BoolArray]:
        """Convert `times` to positions.

        Parameters
        ----------
        times : polars.Series

        Returns
        -------
        positions : ndarray of int
            The position of each time, rounded if the time is not on the calendar.
        is_exact : ndarray of bool
            Whether each time is on the calendar.
        """
        ticks = self.to_ticks(times)
        positions = self.frequency.to_positions(ticks)
        is_exact = self.frequency.to_ticks(positions) == ticks
        if self.zone and self.on_local_clock and get_zone(times.dtype) and not is_exact.all():
            ticks = np.where(is_exact, ticks, get_skipped_ticks(times, self.zone))
            positions = self.frequency.to_positions(ticks)
            is_exact = self.frequency.to_ticks(positions) == ticks
            positions = np.where(is_exact, positions, self.frequency.to_positions(self.to_ticks(times)))
        return positions, is_exact

    @property
    def can_shift_clock(self) -> bool:
        """Whether the steps are shorter than a day and in elapsed time, so that a clock change shifts the seasons."""
        return not self.on_local_clock and isinstance(self.frequency, FixedFrequency) and self.frequency.step < DAY

    def compute_clock_shifts(self, start: int, count: int) -> IntArray:
        """Return the change in the UTC offset since position `start`, in steps.

        Parameters
        ----------
        start, count : int
            The first position and the number of positions.

        Returns
        -------
        ndarray of int
            One shift per position; empty if all are 0.
        """
        if not self.can_shift_clock:
            return np.zeros(0, np.int64)
        times = self.times(start + np.arange(count))
        utc_offsets = to_epoch_ticks(times, True, self.zone) - to_epoch_ticks(times, on_local_clock=False)
        shifts = np.rint((utc_offsets - utc_offsets[0]) / self.frequency.step).astype(np.int64)
        return shifts if shifts.any() else shifts[:0]

    def validate_position(self, position: int) -> None:
        """Raise InputError if `dtype` cannot represent the time at `position`.

        Parameters
        ----------
        position : int
        """
        if self.dtype.is_integer():
            ticks = self.frequency.to_ticks(np.array([position]))
            if pl.Series(ticks).cast(self.dtype, strict=False).has_nulls():
                raise InputError(f"The horizon extends past the maximum of {self.dtype} times. Use Int64.")
            return
        is_nanosecond = isinstance(self.dtype, pl.Datetime) and self.dtype.time_unit == "ns"
        year = MAX_NANOSECOND_YEAR if is_nanosecond else MAX_YEAR
        end = np.array([f"{year}-12-31"], "M8[us]").astype(np.int64)
        if position > self.frequency.to_positions(end)[0]:
            raise InputError(f"The horizon extends past the year {year}. Reduce `horizon`.")

    def format_position(self, position: int) -> str:
        """Return the time at `position` in ISO 8601.

        Parameters
        ----------
        position : int

        Returns
        -------
        str
        """
        return format_timestamps(self.times(np.array([position])), self.zone)[0]

    def __str__(self) -> str:
        shows_zone = self.zone and not isinstance(self.frequency, MonthlyFrequency)
        return f"{self.frequency}" + (f" in {self.zone}" if shows_zone else "")


def to_epoch_ticks(times: pl.Series, on_local_clock: bool, zone: str | None = None) -> IntArray:
    """Return microseconds since 1970. The local clock is that of `zone`, by default the column's own."""
    if times.dtype.is_integer():
        return times.cast(pl.Int64).to_numpy()
    dtype = times.dtype
    if on_local_clock:
        times = to_local_clock(times, zone)
    # NumPy avoids the overhead of a Polars expression, which dominates for a short series.
    ticks = times.cast(pl.Int64).to_numpy()
    unit = dtype.time_unit if isinstance(dtype, pl.Datetime) else "D"
    return ticks // 1000 if unit == "ns" else ticks * {"D": DAY, "ms": 1000, "us": 1}[unit]


def get_skipped_ticks(times: pl.Series, zone: str) -> IntArray:
    """Return the local ticks of `times`, except that those just after a clock change keep the earlier offset.

    Where clocks jump from 00:00 to 01:00, the day's midnight is stamped 01:00; this returns it as 00:00.
    """
    ticks = to_epoch_ticks(times, True, zone)
    instants = to_epoch_ticks(times, on_local_clock=False)
    skipped = instants + compute_utc_offsets((instants - DAY) // SECOND, zone) * SECOND
    is_skipped = skipped - compute_utc_offsets(skipped // SECOND, zone, fold=0) * SECOND == instants
    return np.where(is_skipped, skipped, ticks)


def format_timestamps(times: pl.Series, zone: str | None = None) -> pl.Series:
    """Return `times` as ISO 8601 text; as dates if all are naive midnights. See `get_zone` for `zone`."""
    if not isinstance(times.dtype, pl.Datetime):
        return times.cast(pl.String)
    if zone := get_zone(times.dtype, zone):
        return format_instants(times, zone)
    is_midnight = (times.dt.truncate("1d") == times).all()
    return times.dt.strftime("%Y-%m-%d" if is_midnight else "%Y-%m-%dT%H:%M:%S%.f")
