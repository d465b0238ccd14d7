"""Read Parquet files whose Arrow schema has a time zone that makes Polars panic, such as +05:30."""

import re
from base64 import b64decode, b64encode
from pathlib import Path

import polars as pl

from skedast.data.time_zones import get_polars_label, parse_zone

# A FlatBuffers string in the form of a zone: its 32-bit length, its text and a terminator.
ZONE_STRING = re.compile(rb"(?s)(.)\0\0\0([-+]\d\d:?\d\d|[A-Z][A-Za-z]+/[\w/+-]+)(?=\0)")
PLACEHOLDER_ZONE = "Zulu"  # an alias of UTC that fits in the space of any other zone


def replace_unsupported_zones(file: Path | bytes) -> tuple[Path | bytes, str | None]:
    """Return the file with PLACEHOLDER_ZONE for each zone that Polars rejects, and the zone it stands for.

    Parquet stores instants, so no value changes. A file with such a zone is read into memory; if it has
    several, the placeholder stands for UTC.
    """
    encoded_schema = pl.read_parquet_metadata(file).get("ARROW:schema", "").encode()
    schema = b64decode(encoded_schema)
    zones = {
        match[0]: zone
        for match in ZONE_STRING.finditer(schema)
        if ord(match[1]) == len(match[2])
        and get_polars_label(match[2].decode()) == "UTC"
        and (zone := parse_zone(match[2].decode())) not in (None, "UTC")
    }
    if not zones:
        return file, None
    content = file.read_bytes() if isinstance(file, Path) else file
    footer = content[-8 - int.from_bytes(content[-8:-4], "little") :]
    placeholder = len(PLACEHOLDER_ZONE).to_bytes(4, "little") + PLACEHOLDER_ZONE.encode()
    # Thrift also stores each column name, with a one-byte length.
    zones = {string: zone for string, zone in zones.items() if string[:1] + string[4:] not in footer}
    for string in zones:
        schema = schema.replace(string, placeholder.ljust(len(string), b"\0"))
    return content.replace(encoded_schema, b64encode(schema)), zones.popitem()[1] if len(zones) == 1 else "UTC"
