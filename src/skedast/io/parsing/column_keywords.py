"""Keywords for times and totals in column names and cells, in English and common European languages."""

import re
import unicodedata

TIME_NAMES = ("ds", "date", "datetime", "timestamp", "time", "ts", "t", "period", "step")
DATE_KEYWORDS = {"date", "datetime", "timestamp", "datum", "fecha", "dato", "tarih"}
TIME_PART_KEYWORDS = {
    "year": "year yr yyyy jahr ano anno annee jaar epiyear mmwryear",
    "quarter": "quarter qtr quartal trimestre kwartaal",
    "month": "month mo monat mes mese mois maand",
    "week": "week wk woche kw semana semaine settimana epiweek mmwrweek",
    "day": "day dy tag dia jour giorno dag",
    "yearday": "doy yday dayofyear",
    "hour": "hour hr hh stunde hora heure ora uur",
    "minute": "minute minuto",
}
TIME_PART_BY_KEYWORD = {word: part for part, words in TIME_PART_KEYWORDS.items() for word in words.split()}
US_WEEK_KEYWORDS = {"mmwr", "cdc", "epi", "epiweek", "mmwrweek"}
TIME_PART_QUALIFIERS = {"no", "nr", "num", "number", "name", "iso", "mmwr", "cdc", "epi"}
START_KEYWORDS = {"start", "begin", "beginning", "from", "von", "debut", "inicio", "desde", "van"}
TOTAL_PATTERN = (
    r"(?i)^(?:(?:grand |sub-?)?totals?|totale|totaal|sum|summe|gesamt\w*|insgesamt|average|mean|toplam)"
    r"(?: (?:general|général|for .*))?:?$"
)
SUBTOTAL_PATTERN = TOTAL_PATTERN + r"|^total\b|\btotal$"
MONTH_NAMES = (
    "january januar janner janvier enero gennaio janeiro januari",
    "february februar fevrier febrero febbraio fevereiro februari",
    "march marz maerz mrz mars marzo marco maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet julio luglio julho",
    "august aout agosto augustus",
    "september septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember decembre diciembre dicembre dezembro",
)
# Each name, and its first three or four letters; "jui" could be June or July.
MONTH_NUMBERS = {
    name[:length]: number
    for number, names in enumerate(MONTH_NAMES, start=1)
    for name in names.split()
    for length in (3, 4, None)
    if name[:length] != "jui"
} | {"juill": 7}


def tokenize_name(name: str) -> list[str]:
    """Split `name` into lowercase words without accents: "OrderDate" gives ["order", "date"]."""
    if not name.isascii():
        name = "".join(c for c in unicodedata.normalize("NFD", name) if not unicodedata.combining(c))
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def parse_time_part(name: str) -> str | None:
    """Return the time part that the column `name` denotes, such as "year" or "hour", or None."""
    words = [word for word in tokenize_name(name) if word not in TIME_PART_QUALIFIERS]
    words = words[:1] if words[1:] in (["ending"], ["of", "day"], ["of", "month"], ["of", "year"]) else words
    return TIME_PART_BY_KEYWORD.get(words[0]) if len(words) == 1 else None


def is_date_name(name: str) -> bool:
    words = tokenize_name(name)
    return words in (["ds"], ["ts"], ["time"], ["zeit"]) or bool(DATE_KEYWORDS & {*words[:1], *words[-1:]})


def is_time_name(name: str) -> bool:
    parts = [TIME_PART_BY_KEYWORD.get(word) for word in tokenize_name(name)]
    is_period = len(parts) == 2 and "year" in parts and all(parts)  # year_week
    return name.lower() in TIME_NAMES or is_date_name(name) or parse_time_part(name) is not None or is_period
