"""Validate or infer the separator of a text file."""

import csv
import re
import sys
from collections import Counter
from typing import Any

from skedast.errors import InputError, format_names

SEPARATORS = "\t;|,"  # in order of preference: a comma is the most likely to occur inside a value
SEPARATOR_NAMES = {"tab": "\t", r"\t": "\t", "space": " "}
QUOTED_FIELD = re.compile(r'"(?<![^\s;|,]")(?:[^"]|"")*+"')
COLUMN_GAP = re.compile(r"\S {2,}\S")
SNIFFED_LINES, SNIFFED_CHARACTERS = 30, 8_000


def parse_separator(separator: str) -> str:
    separator = SEPARATOR_NAMES.get(separator, separator)
    if len(str(separator).encode()) != 1 or separator in '"\r\n':
        raise InputError(f"`separator` must be one character, tab or space, got {separator!r}.")
    return separator


def infer_separator(name: str, head: str) -> str:
    """Return the separator of the file `name`, whose first lines are `head`."""
    if "\0" in head:
        raise InputError(f"{name} contains NUL bytes, so it is not plain text. Give its `encoding`, or remove them.")
    lines = [line for line in QUOTED_FIELD.sub("x", head).splitlines() if line.strip()]
    # Titles and comments mislead a sniffer, so it gets the data lines: those with the most common separators.
    separators = {
        index: "".join(filter(line.__contains__, SEPARATORS))
        for index, line in enumerate(lines)
        if re.search(r"\d", line) and not line.startswith("# ")
    }
    if not separators:
        return next(filter(head.__contains__, SEPARATORS), ",")
    counts = Counter(reversed(separators.values()))
    candidates = max(counts, key=lambda key: (counts[key], bool(key)))
    indices = [index for index in separators if separators[index] == candidates]
    if not candidates:
        return " " if 2 * sum(bool(COLUMN_GAP.search(lines[index])) for index in indices) > len(indices) else ","
    # The header has no decimal commas, so it is the best evidence.
    if indices[0] and set(lines[indices[0] - 1]) & set(candidates):
        indices.insert(0, indices[0] - 1)
    sample = [lines[index] for index in indices[:SNIFFED_LINES]]
    separator = candidates if len(candidates) == 1 else _sniff_separator(sample, candidates)
    if not separator:
        raise InputError(
            f"Cannot tell which of {format_names(candidates)} separates the columns of {name}. Give `separator`."
        )
    return separator


def _sniff_separator(lines: list[str], candidates: str) -> str | None:
    if sys.version_info < (3, 15):
        from clevercsv import Sniffer
    else:  # clevercsv has no wheel
        from csv import Sniffer

    sniffer: Any = Sniffer()
    sniffer.preferred = list(SEPARATORS)  # how csv.Sniffer breaks ties
    line_count = max(SNIFFED_CHARACTERS // len(lines[-1]), 2)
    try:
        dialect = sniffer.sniff("\n".join(lines[:line_count]), delimiters=candidates)
    except csv.Error:
        return None
    return dialect.delimiter if dialect else None
