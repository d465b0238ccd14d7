import pytest

from skedast.cli.flag_names import translate_keywords


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Set `time_format`.", "Set --time-format."),
        ('Set `duplicates="sum"` or `id`.', "Set --duplicates sum or --id."),
        ('Set `resample="15 minutes"`.', 'Set --resample "15 minutes".'),
        ("Set `season=1` and `total=True`.", "Set --season 1 and --total."),
        ("Run `skedast update`, or set `alpha`.", "Run `skedast update`, or set `alpha`."),
    ],
)
def test_keywords_become_flags(message, expected):
    assert translate_keywords(message) == expected
