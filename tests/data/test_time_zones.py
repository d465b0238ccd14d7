from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import polars as pl
import pytest

from skedast.data.time_zones import format_instants, from_local_clock, parse_zone, to_local_clock

# Each zone with a day of an unusual transition: half an hour, Ramadan, a skipped midnight, a skipped day,
# a week of daylight saving time, and an offset with seconds.
TRANSITION_DAYS = {
    "Australia/Lord_Howe": "2023-10-01",
    "Africa/Casablanca": "2023-03-19",
    "America/Sao_Paulo": "2017-10-15",
    "Pacific/Apia": "2011-12-30",
    "America/Boa_Vista": "2000-10-15",
    "Africa/Monrovia": "1972-01-07",
    "America/Vancouver": "2026-11-01",
}
ZONES = [*TRANSITION_DAYS, *np.random.default_rng(0).choice(sorted(available_timezones()), 25).tolist()]


def sample_times(zone):
    """Return naive times: random ones from 1960 to 2045, and two at each half hour of 4 days."""
    random_seconds = np.random.default_rng(1).integers(-10 * 365 * 86_400, 75 * 365 * 86_400, 500)
    start = datetime.fromisoformat(TRANSITION_DAYS.get(zone, "2024-03-31")) - timedelta(days=2)
    return [datetime(1970, 1, 1) + timedelta(seconds=seconds) for seconds in random_seconds.tolist()] + [
        start + timedelta(minutes=30 * step, microseconds=shift) for step in range(192) for shift in (-1, 0)
    ]


@pytest.mark.parametrize("zone", ZONES)
def test_format_instants_matches_astimezone(zone):
    instants = [time.replace(tzinfo=UTC) for time in sample_times(zone)]
    actual = [datetime.fromisoformat(text) for text in format_instants(pl.Series(instants), zone)]
    expected = [time.astimezone(ZoneInfo(zone)) for time in instants]
    assert [time.isoformat() for time in actual] == [time.isoformat() for time in expected]


@pytest.mark.parametrize("fold", [0, 1])
@pytest.mark.parametrize("zone", ZONES)
def test_from_local_clock_matches_astimezone(zone, fold):
    times = sample_times(zone)
    actual = from_local_clock(pl.Series(times), zone, fold).to_physical().cast(pl.Datetime("us", "UTC"))
    assert actual.to_list() == [time.replace(tzinfo=ZoneInfo(zone), fold=fold).astimezone(UTC) for time in times]


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_to_local_clock_keeps_unit_and_nulls(unit):
    times = pl.Series("time", [datetime(2024, 7, 1, tzinfo=UTC), None]).dt.cast_time_unit(unit)
    expected = pl.Series("time", [datetime(2024, 7, 1, 2), None]).dt.cast_time_unit(unit)
    assert to_local_clock(times, "Europe/Berlin").equals(expected, check_dtypes=True, check_names=True)


def test_to_local_clock_with_times_millennia_apart_matches_astimezone():
    instants = [datetime(year, month, 1, tzinfo=UTC) for year in (202, 2024, 9024) for month in (1, 7)]
    expected = [time.astimezone(ZoneInfo("Europe/Berlin")).replace(tzinfo=None) for time in instants]
    assert to_local_clock(pl.Series(instants), "Europe/Berlin").to_list() == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("+08:00", "+08:00"),
        ("GMT+8", "+08:00"),
        ("UTC+05:30", "+05:30"),
        ("UT-0330", "-03:30"),
        ("+530", "+05:30"),
        ("-00:30", "-00:30"),
        ("+01:02:03", "+01:02:03"),
        ("Z", "UTC"),
        ("-00:00", "UTC"),
        (" europe/berlin", "Europe/Berlin"),
        ("Etc/GMT+8", "Etc/GMT+8"),
        ("+25:00", None),
        ("Mars/Olympus", None),
    ],
)
def test_parse_zone_returns_canonical_form(text, expected):
    assert parse_zone(text) == expected
