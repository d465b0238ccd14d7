"""Range and choice checks on parameters. Each raises InputError."""

from collections.abc import Hashable, Iterable
from numbers import Integral, Real

from skedast.errors import InputError, format_keyword, make_unknown_name_error


def validate_integer(name: str, value: object, minimum: int, maximum: int) -> int:
    """Return `value` as an int. It must be an integer in [minimum, maximum], and not a bool."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        raise InputError(f"{format_keyword(name)} must be an integer from {minimum} to {maximum:,}, got {value!r}.")
    return int(value)


def validate_range(name: str, value: object, minimum: float, maximum: float) -> None:
    """Check that `value` is None or a number in [minimum, maximum]."""
    if value is not None and not (isinstance(value, Real) and minimum <= float(value) <= maximum):
        raise InputError(f"{format_keyword(name)} must be a number from {minimum:g} to {maximum:g}, got {value!r}.")


def validate_boolean(name: str, value: object) -> None:
    if not isinstance(value, Hashable) or value not in {True, False}:
        raise InputError(f"{format_keyword(name)} must be true or false, got {value!r}.")


def validate_choice(keyword: str, name: object, choices: Iterable[str], kind: str | None = None) -> str:
    """Return `name` in lower case, which must be one of `choices`. `kind` says what a choice is."""
    if str(name).lower() not in choices:
        raise make_unknown_name_error(kind, name, choices, keyword)
    return str(name).lower()
