"""Exception and warning types, and helpers that format their messages."""

import re
from collections.abc import Generator, Iterable
from contextlib import contextmanager
from difflib import get_close_matches

MAX_LISTED_NAMES = 12
ENGINE_UNSUPPORTED_MESSAGE = "Only forecasts run on an engine: the other results need every series on one machine."


class InputError(ValueError):
    """Raised for invalid data or options. The message names the cause and the remedy.

    Examples
    --------
    >>> import skedast as sk
    >>> try:
    ...     sk.read([[1.0, 2.0], [3.0, 4.0]])
    ... except sk.InputError as error:
    ...     print(error)
    An array must be 1-D, got shape (2, 2). For several series, pass a frame.
    """


class EmptyTableError(InputError):
    """Raised for a table that has a header but no rows. An update treats it as an empty batch."""


class SeriesWarning(UserWarning):
    """Issued when some, but not all, series of a panel fail. The result's notes name them.

    Examples
    --------
    Turn the warning into an error:

    >>> import warnings
    >>> import skedast as sk
    >>> with warnings.catch_warnings(action="error", category=sk.SeriesWarning):
    ...     result = sk.forecast([1.0, 3.0, 2.0, 4.0], horizon=2, model="naive")
    """


def format_names(names: Iterable[object], max_count: int = MAX_LISTED_NAMES) -> str:
    """Return the first `max_count` names, quoted and comma-separated, followed by a count of the others."""
    quoted = [repr(str(name)) for name in names]
    suffix = f" and {len(quoted) - max_count:,} more" if len(quoted) > max_count else ""
    return ", ".join(quoted[:max_count]) + suffix


def format_keyword(name: str) -> str:
    """Return a keyword in backticks, which the command line shows as a flag. Other labels are unchanged."""
    return f"`{name}`" if name.isidentifier() else name


@contextmanager
def rename_keywords(**new_names: str | None) -> Generator[None]:
    """Rename the keywords in an InputError from the block to those that the caller typed.

    None removes the backticks, for a model's own setting, which is not a flag even if a flag has its name.
    """

    def rename_keyword(match: re.Match[str]) -> str:
        name = new_names.get(match[1], match[1])
        return match[1] + match[2] if name is None else f"`{name}{match[2]}`"

    try:
        yield
    except InputError as error:
        error.args = (re.sub(r"`(\w+)((?:=[^`]*)?)`", rename_keyword, str(error)),)
        raise


def make_unknown_name_error(
    kind: str | None,
    name: object,
    choices: Iterable[str],
    keyword: str | None = None,
    *,
    max_count: int | None = None,
    advice: str | None = None,
) -> InputError:
    """Return the error "Unknown <kind> '<name>' for `<keyword>`", with the closest match and the valid values.

    `max_count` limits a list of `choices` that comes from the data. `advice` replaces the list.
    """
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(str(name).lower(), by_lower_case, n=1)
    subject = f"{kind} {name!r}" + (f" for `{keyword}`" if keyword else "") if kind else f"`{keyword}` {name!r}"
    hint = f" Did you mean {by_lower_case[matches[0]]!r}?" if matches else ""
    if advice is None and by_lower_case:
        advice = f"Valid values: {format_names(by_lower_case.values(), max_count or len(by_lower_case))}."
    return InputError(f"Unknown {subject}.{hint} {advice or ''}".rstrip())


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, pluralized unless `count` is 1."""
    return f"{count:,} {noun}" + ("" if count == 1 or noun.endswith("series") else "s")
