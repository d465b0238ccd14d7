"""Parse dates and clock times from text."""

import re
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from skedast.data.grids import DAY, MINUTE, SECOND
from skedast.data.time_zones import parse_offset
from skedast.io.parsing.column_keywords import MONTH_NAMES, MONTH_NUMBERS, US_WEEK_KEYWORDS, tokenize_name
from skedast.io.parsing.id_inference import is_evenly_spaced
from skedast.io.parsing.number_parsing import sample_column

# CST and IST are omitted: each is the name of several zones.
ZONE_ABBREVIATIONS = {
    name: offset
    for offset, names in {
        "-10": "HST", "-09": "AKST", "-08": "PST AKDT", "-07": "MST PDT", "-06": "MDT", "-05": "EST CDT", "-04": "EDT",
        "+00": "Z UTC GMT WET", "+01": "CET BST WEST", "+02": "EET CEST SAST", "+03": "EEST", "+08": "HKT SGT AWST",
        "+09": "JST KST", "+10": "AEST", "+11": "AEDT", "+12": "NZST", "+13": "NZDT",
    }.items()
    for name in names.split()
}  # fmt: skip
OFFSET_PATTERN = r"Z|UTC|GMT|(?:UTC|GMT)?[-+]\d\d(?::?\d\d)?|(?:UTC|GMT)[-+]\d(?::\d\d)?|(?-i:[A-Z]{2,4}T)"
TIME_SUFFIX_PATTERN = (
    r"(?i)[T\s]\s*(\d{1,2}(?::\d{2}(?::\d{2}(?:[.,]\d+)?)?(?:\s?[AP]M)?|\s?[AP]M))(?: Uhr)?"
    rf"\s*({OFFSET_PATTERN})?(?: UTC)?$"
)
TIME_FIELDS_PATTERN = r"(?i)^\s*(\d\d?)(?::([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?)?\s?(?:([AP])M)?\s*$"
ISO_DATETIME_PATTERN = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:[0-5]\d$"
DATE_RANGE_PATTERN = r"^(.{8,}?\d)\s+(?:-|\u2013|to|bis)\s+\S*\d.*$|^(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d$"
YEAR_FIRST, YEAR_LAST = r"\d{4}-\d{1,2}-\d{1,2}", r"\d{1,2}-\d{1,2}-\d{4}"
# Date patterns, with "-" for every separator, and their candidate formats.
DATE_FORMATS = {
    YEAR_FIRST: ("%Y-%m-%d",),
    YEAR_LAST: ("%d-%m-%Y", "%m-%d-%Y"),
    r"\d{1,2}-\d{1,2}-\d{2}": ("%d-%m-%y", "%m-%d-%y", "%y-%m-%d"),
    r"\d{4}-\d{1,2}": ("%Y-%m",),
    r"\d{1,2}-\d{4}": ("%m-%Y",),
    r"\d{4}-M\d{1,2}": ("%Y-M%m",),
    r"\d{4}-W\d{1,2}": ("%G-W%V",),
    r"\d{4}-Q[1-4]": ("%Y-Q",),
    r"\d{2}-Q[1-4]": ("%y-Q",),
    r"\d{4}-H[12]": ("%Y-Q",),
    r"\d{2}-H[12]": ("%y-Q",),
    r"[12]\d{7}": ("%Y%m%d",),
    r"[12]\d{5}": ("%Y%m",),
    r"[A-Z]{3,9}-\d{4}": ("%B-%Y",),
    r"[A-Z]{3,9}-\d{2}": ("%B-%y",),
    r"\d{4}-[A-Z]{3,9}": ("%Y-%B",),
    r"\d{4}-[A-Z]{3,9}-\d{1,2}": ("%Y-%B-%d",),
    r"\d{1,2}-[A-Z]{3,9}-\d{4}": ("%d-%B-%Y",),
    r"\d{1,2}-[A-Z]{3,9}-\d{2}": ("%d-%B-%y",),
    r"[A-Z]{3,9}-\d{1,2}-\d{4}": ("%B-%d-%Y",),
    r"[A-Z]{3,9}-\d{1,2}-\d{2}": ("%B-%d-%y",),
}
ENGLISH_MONTHS = [names[:3].upper() for names in MONTH_NAMES]
MONTH_TRANSLATIONS = {name.upper(): ENGLISH_MONTHS[number - 1] for name, number in MONTH_NUMBERS.items()}
# Substitutions, applied in order, that normalize a date to one of those patterns.
DATE_REWRITES = (
    (r"\p{M}|^FY[ ']?", ""),
    (r"FY", " "),
    (r"^(?:WEEK (?:OF|ENDING|COMMENCING|BEGINNING|STARTING)|W/[CE]):?\s+", ""),
    (r"(\d)(?:ST|ND|RD|TH|ER)\b", "$1"),
    (r"\s(?:DE|OF)\s|[-/.,_'\s年月日]+", "-"),
    (r"^(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*-|^(?:MO|DI|MI|DO|FR|SA|SO)-|-$", ""),
    (r"(\d)([A-Z])", "$1-$2"),
    (r"(?:WEEK|WK|KW)-?", "W"),
    (r"QTR-?|\bT([1-4])\b", "Q$1"),
    (r"([A-Z]{3})(\d)", "$1-$2"),
    (r"^([1-4])-Q(?:UARTAL|UARTER)?-?(\d{4}|\d\d)$", "$2-Q$1"),
    (r"^([12])-[HS]-?(\d{4}|\d\d)$", "$2-H$1"),
    (r"^(\d{4})-[HS]0?([12])$", "$1-H$2"),
    (r"^S([12])-(\d{4})$", "$2-H$1"),
    (r"^(Q[1-4]|H[12]|[MW]\d\d?)-(\d{4}|\d\d)$", "$2-$1"),
    (r"^(\d{4})-Q0", "$1-Q"),
)
MAX_TWO_DIGIT_YEAR = 2049  # the latest year that two digits can denote
FORMAT_HINT = 'Write times as 2024-01-31, or give their format, such as `time_format="%d/%m/%Y"`.'


class TimeHints(NamedTuple):
    """Prior information for parsing a time column."""

    format: str | None = None
    # Whether a UTC offset fixes the instant, or is dropped to leave the local clock.
    offsets: Literal["infer", "apply", "drop"] = "infer"
    expected_dates: pl.Series | None = None  # dates that determine whether the day or the month comes first
    is_resampled: bool = False  # if so, the times may be irregular
    has_us_weeks: bool | None = None  # US (MMWR) or ISO week numbers; None infers which
    is_measurement: bool = False  # `how` is not "sum", so the rows are measurements rather than transactions

    def with_week_numbering(self, column_name: str) -> TimeHints:
        """Return the hints with US weeks, if the numbering is unknown and `column_name` implies them."""
        is_us = self.has_us_weeks is None and not US_WEEK_KEYWORDS.isdisjoint(tokenize_name(column_name))
        return self._replace(has_us_weeks=True) if is_us else self


class TimeParseError(Exception):
    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index


def parse_times(text: pl.Series, hints: TimeHints) -> pl.Series:
    """Parse the distinct strings in `text` as dates or datetimes."""
    time_format = hints.format
    if time_format is None and (iso_times := _try_parse_iso_times(text)) is not None:
        return iso_times
    text = text if time_format else text.str.replace(DATE_RANGE_PATTERN, "$1$2")
    candidates = (
        [_parse_with_format(text, time_format)] if time_format else parse_date_candidates(text, hints.has_us_weeks)
    )
    if not candidates:
        raise TimeParseError(0, f"is not a date. {FORMAT_HINT}")
    valid = [dates for dates in candidates if not dates.has_nulls()]
    if not valid:
        index = min(candidates, key=pl.Series.null_count).is_null().arg_true()[0]
        problem = f"in the format {time_format}" if time_format else "like the others"
        raise TimeParseError(index, f"is not a date {problem}. Correct or remove that row. {FORMAT_HINT}")
    if time_format:
        return valid[0]
    if hints.expected_dates is not None:
        match_counts = [dates.is_in(hints.expected_dates.implode()).sum() for dates in valid]
        valid = [dates for dates, count in zip(valid, match_counts, strict=True) if count == max(match_counts)]
    dates = _select_most_regular(valid)
    _reject_ambiguous_months(text, dates)
    return _add_time_of_day(dates, text, hints)


def _try_parse_iso_times(text: pl.Series) -> pl.Series | None:
    """Parse `text` if it is all ISO 8601 datetimes, which need no inference and parse much faster."""
    if text.is_empty() or text.has_nulls() or not text.str.contains(ISO_DATETIME_PATTERN).all():
        return None
    times = text.str.to_datetime(f"%Y-%m-%d{text[0][10]}%H:%M:%S", time_unit="us", strict=False)
    return None if times.has_nulls() else times


def _reject_ambiguous_months(text: pl.Series, dates: pl.Series) -> None:
    """Raise if `text` parses as months, but more likely denotes quarters or days."""
    if len(text) < 2:
        return
    years, months = dates.dt.year(), dates.dt.month()
    is_year_and_number = text.str.contains(r"^\d{4}\D?\d\d?$").all()
    if is_year_and_number and years.n_unique() > 1 and set(months.unique()) == {1, 2, 3, 4}:
        raise TimeParseError(
            0,
            "could be a quarter or a month. Name the column 'quarter', or give a month format, "
            'such as `time_format="%Y-%m"`.',
        )
    if text.str.contains(r"^[A-Za-z]+\W+(?:[0-2]\d|3[01])$").all() and _is_day_sequence(years, months):
        raise TimeParseError(
            0,
            "could be a month and a day, or a month and a year. Write days with their year, as 2024-01-31; "
            'or give a month format, such as `time_format="%b-%y"`.',
        )


def _is_day_sequence(years: pl.Series, months: pl.Series) -> bool:
    """Return whether consecutive values mostly have the same month, as the days Jan 01, Jan 02, ... do."""
    same_month_count, same_year_count = ((part.diff() == 0).sum() for part in (months, years))
    steps = (12 * years + months).unique().sort().diff()
    is_contiguous = steps.max() == 1  # months in another order, such as alphabetical
    return same_month_count > same_year_count and not is_contiguous and (years % 100 != 0).all()


def _parse_with_format(text: pl.Series, time_format: str) -> pl.Series:
    has_clock = any(code in time_format for code in ("%H", "%I", "%T", "%R", "%s"))
    if "%H" in time_format and "%M" not in time_format:  # Polars requires both
        text, time_format = text + " 00", time_format + " %M"
    try:
        return text.str.to_datetime(time_format, strict=False) if has_clock else _parse_dates(text, time_format)
    except pl.exceptions.PolarsError as error:
        raise TimeParseError(0, f"cannot be read with the format {time_format}: {error}.") from None


def _normalize_date_text(text: pl.Series) -> pl.Series:
    """Return the date part of `text` in uppercase, with "-" between its fields and English month names."""
    dates = pl.first().str.replace(DATE_RANGE_PATTERN, "$1$2").str.replace(TIME_SUFFIX_PATTERN, "").str.strip_chars()
    if (plain := text.to_frame().select(dates).to_series()).str.contains(r"^[\d-]+\d$").all():
        return plain
    dates = pl.first().str.normalize("NFKD").str.to_uppercase()
    for pattern, replacement in DATE_REWRITES:
        dates = dates.str.replace_all(pattern, replacement)
    normalized = plain.to_frame().select(dates).to_series()
    before, word, after = normalized.str.extract_groups(r"^([\d-]*)([A-Z]{3,})([\d-]*)$").struct.unnest()
    month = word.replace_strict(MONTH_TRANSLATIONS, default="?", return_dtype=pl.String)
    return (before + month + after).fill_null(normalized)


def parse_month_names(text: pl.Series) -> pl.Series:
    names = text.str.normalize("NFKD").str.replace_all(r"[\p{M}.\s]", "").str.to_lowercase()
    return names.replace_strict(MONTH_NUMBERS, default=None, return_dtype=pl.Int64)


def match_date_like(text: pl.Series) -> pl.Series:
    """Return a mask of the strings that match a date pattern. Plain numbers such as 1.250 do not match."""
    is_candidate = text.str.contains(r"\d\d") & text.cast(pl.Float64, strict=False).is_null()
    is_candidate = (is_candidate & ~text.str.contains(r"^\W?\d+[.,]\d+\W*$")).fill_null(False)
    matches = _normalize_date_text(text.filter(is_candidate)).str.contains(f"^(?:{'|'.join(DATE_FORMATS)})$")
    return is_candidate.clone().scatter(is_candidate.arg_true(), matches) if len(matches) else is_candidate


def classify_periods(text: pl.Series) -> pl.Series:
    """Return "year", "half", "quarter", "month" or null for the period that each string denotes."""
    dates = _normalize_date_text(text)
    patterns = {
        "year": r"^\d{4}$",
        "half": r"^\d{4}-H[12]$",
        "quarter": r"^\d{4}-Q[1-4]$",
        "month": r"^(?:\d{4}-(?:M?\d\d|[A-Z]{3})|[A-Z]{3}-\d{4})$",
    }
    branches = (pl.when(dates.str.contains(pattern)).then(pl.lit(kind)) for kind, pattern in patterns.items())
    return pl.select(pl.coalesce(branches)).to_series()


def parse_date_candidates(text: pl.Series, has_us_weeks: bool | None = None) -> list[pl.Series]:
    """Parse the date part of `text` with each format of its most frequent pattern."""
    dates = _normalize_date_text(text)
    sample = sample_column(dates).to_list()
    match_counts = {pattern: sum(map(bool, map(re.compile(pattern).fullmatch, sample))) for pattern in DATE_FORMATS}
    pattern = max(match_counts, key=lambda pattern: match_counts[pattern])
    if not match_counts[pattern]:
        return []
    if pattern in (YEAR_FIRST, YEAR_LAST) and all(dates.str.contains(f"^{p}$").any() for p in (YEAR_FIRST, YEAR_LAST)):
        # Excel converts the text that is a date in its own locale, possibly swapping day and month, and keeps the rest.
        swapped = (dates.str.replace(r"^(\d{4})-(\d+)-(\d+)$", order) for order in ("$3-$2-$1", "$2-$3-$1"))
        variants = (variant.set(~variant.str.contains(f"^{YEAR_LAST}$"), None) for variant in swapped)
        return [_parse_dates(variant, date_format) for variant in variants for date_format in DATE_FORMATS[YEAR_LAST]]
    dates = dates.set(~dates.str.contains(f"^{pattern}$"), None)
    if "W" in pattern:
        years, weeks = dates.str.split_exact("-W", 1).struct.unnest().cast(pl.Int64)
        return [compute_week_starts(years, weeks, has_us_weeks)]
    if "Q" in pattern or "H" in pattern:
        dates = dates.str.replace_many({"Q1": "1", "Q2": "4", "Q3": "7", "Q4": "10", "H1": "1", "H2": "7"})
    return [_parse_dates(dates, date_format.replace("Q", "%m")) for date_format in DATE_FORMATS[pattern]]


def compute_week_starts(years: pl.Series, weeks: pl.Series, has_us_weeks: bool | None) -> pl.Series:
    """Return the first day of each numbered week, or null if its year has no such week.

    Week 1 contains 4 January. ISO weeks start on Monday, and US (MMWR) weeks on Sunday. If `has_us_weeks` is
    None, weeks are ISO weeks unless more of them exist as US weeks.
    """

    def compute_starts(days_before_monday: int) -> pl.Series:
        fourth = pl.date(pl.lit(years), 1, 4)
        days = 7 * (pl.lit(weeks) - 1) - (fourth.dt.weekday() - 1 + days_before_monday) % 7
        starts = fourth + pl.duration(days=days)
        return pl.select(pl.when((starts + pl.duration(days=3)).dt.year() == pl.lit(years)).then(starts)).to_series()

    iso, us = compute_starts(0), compute_starts(1)
    return us if has_us_weeks or (has_us_weeks is None and us.null_count() < iso.null_count()) else iso


def _parse_dates(text: pl.Series, date_format: str) -> pl.Series:
    """Parse `text` with `date_format`. A month gives its first day, and an ISO week its Monday."""
    if not any(code in date_format for code in ("%d", "%e", "%j", "%F", "%D", "%u")):
        text, date_format = text + " 1", date_format + (" %u" if "%V" in date_format else " %d")
    dates = text.str.to_date(date_format, strict=False)
    return _resolve_centuries(dates) if "%y" in date_format and dates.count() else dates


def _resolve_centuries(dates: pl.Series) -> pl.Series:
    """Assign centuries so that two-digit years are contiguous; a fixed pivot would put 69 after 70."""
    years = dates.dt.year()
    two_digit_years = np.unique(years.drop_nulls().to_numpy() % 100)
    last = int(two_digit_years[np.argmax(np.diff(two_digit_years, append=two_digit_years[0] + 100))])
    last = MAX_TWO_DIGIT_YEAR - (MAX_TWO_DIGIT_YEAR - last) % 100
    full_years = last - (last - years) % 100
    return dates.dt.offset_by((full_years - years).cast(pl.String) + "y")


def _select_most_regular(candidates: list[pl.Series]) -> pl.Series:
    """Return the candidate that is most evenly spaced, or the only sorted one. Raise if that is ambiguous."""

    def compute_irregularity(dates: pl.Series) -> float:
        steps = np.diff(np.unique(dates.to_physical().to_numpy()))
        return float(steps.mean() / steps.min()) if len(steps) else 1.0

    def is_ordered(dates: pl.Series) -> bool:
        return dates.is_sorted() or dates.is_sorted(descending=True)

    best, *others = sorted(candidates, key=compute_irregularity)
    for other in others:
        is_worse = compute_irregularity(other) >= 2 * compute_irregularity(best) or (
            is_ordered(best) and not is_ordered(other)
        )
        if (other != best).any() and not is_worse:
            index = (other != best).arg_true()[0]
            raise TimeParseError(index, f"could be {best[index]} or {other[index]}. {FORMAT_HINT}")
    return best


def parse_time_of_day(text: pl.Series) -> pl.Series:
    """Return microseconds since midnight, or null for invalid text. 24:00 is the end of the day."""
    hour, minute, second, meridiem = text.str.extract_groups(TIME_FIELDS_PATTERN).struct.unnest()
    hours = hour.cast(pl.Int64)
    is_valid = meridiem.is_null() | hours.is_between(1, 12)
    hours = hours.zip_with(meridiem.is_null(), hours % 12 + 12 * meridiem.is_in(["p", "P"]).cast(pl.Int64))
    seconds = second.str.replace(",", ".").cast(pl.Float64).fill_null(0)
    micros = (60 * hours + minute.cast(pl.Int64).fill_null(0)) * MINUTE + (seconds * SECOND).round().cast(pl.Int64)
    return micros.set(~(is_valid & (micros <= DAY)).fill_null(False), None)


def _add_time_of_day(dates: pl.Series, text: pl.Series, hints: TimeHints) -> pl.Series:
    clock, offset = text.str.extract_groups(TIME_SUFFIX_PATTERN).struct.unnest().get_columns()
    if clock.is_null().all():
        return dates
    times = parse_time_of_day(clock.fill_null("00:00"))
    if times.has_nulls():
        raise TimeParseError(times.is_null().arg_true()[0], "has no valid time of day. Correct that row.")
    local = dates.cast(pl.Datetime("us")) + times.cast(pl.Duration("us"))
    if offset.is_null().all() or hints.offsets == "drop":
        return local
    if offset.has_nulls():
        raise TimeParseError(offset.is_null().arg_true()[0], "has no UTC offset, but others do. Give all or none.")
    seconds_by_text = {name: parse_offset(ZONE_ABBREVIATIONS.get(name.upper(), name)) for name in offset.unique()}
    offset_seconds = offset.replace_strict(seconds_by_text, return_dtype=pl.Int64)
    if offset_seconds.has_nulls():
        problem = "has an unknown or ambiguous time zone. Write a UTC offset such as -06:00, or only the clock time."
        raise TimeParseError(offset_seconds.is_null().arg_true()[0], problem)
    utc = (local - (offset_seconds * SECOND).cast(pl.Duration("us"))).dt.replace_time_zone("UTC")
    if hints.offsets == "apply" or offset_seconds.n_unique() == 1:
        return utc
    # Varying offsets do not identify a zone. Daily timestamps and opening hours are regular only on the local clock.
    is_daily = times.n_unique() == 1
    keeps_local_hours = times.n_unique() < utc.dt.time().n_unique() and not local.is_duplicated().any()
    # The days of an event log are local days.
    is_event_log = hints.is_resampled and not is_evenly_spaced(utc)
    return local if is_daily or keeps_local_hours or is_event_log else utc
