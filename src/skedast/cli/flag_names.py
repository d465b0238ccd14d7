"""Rewrite the Python keywords in a message as command-line flags."""

import re

from skedast.cli.options import OPTIONS

KEYWORD_PATTERN = re.compile(r'`([a-z_]+)(?:=(?:"([^`"]*)"|([^`"]+)))?`')


def translate_keywords(message: str) -> str:
    """Replace `time_format` by --time-format, and `duplicates="sum"` by --duplicates sum."""

    def format_flag(match: re.Match[str]) -> str:
        keyword, text, literal = match.groups()
        if keyword not in {*OPTIONS, "horizon", "models", "aggregate", "history", "forecast_sheet"}:
            return match[0]
        flag = "--" + keyword.replace("_", "-")
        if text is not None:
            return f'{flag} "{text}"' if re.search(r"[\s()|;*]|^$", text) else f"{flag} {text}"
        return flag if literal in (None, "True") else f"{flag} {literal}"

    return KEYWORD_PATTERN.sub(format_flag, message)
