import numpy as np
import pytest

import skedast as sk


@pytest.fixture
def read(csv):
    def read_values(cells, separator=",", **options):
        rows = [f'2024-01-{day + 1:02}{separator}"{cell}"\n' for day, cell in enumerate(cells)]
        return sk.read(csv(f"date{separator}sales\n" + "".join(rows)), **options).values

    return read_values


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1e3", " -2.5 ", "+.5"], [1000, -2.5, 0.5]),
        (["1,234.5", "12", "1,000,000"], [1234.5, 12, 1e6]),
        (["1.234,5", "12", "0,25"], [1234.5, 12, 0.25]),
        (["1\N{NO-BREAK SPACE}234,5", "1 000", "7"], [1234.5, 1000, 7]),
        (["1'234.5", "\N{MINUS SIGN}3"], [1234.5, -3]),
        (["$1,200.50", "($30.00)", "$-", "-$4"], [1200.5, -30, np.nan, -4]),
        (["12,5 %", "3%", "1,25-"], [12.5, 3, -1.25]),
        (["1,23,456", "12.5 p", "#DIV/0!", ":", "3*", "<1"], [123456, 12.5, np.nan, np.nan, 3, 0.5]),
        (["1.5 b", "2.5 bp", ": c", "3 u", "4 ep"], [1.5, 2.5, np.nan, 3, 4]),
        (["1.125", "2.375"], [1.125, 2.375]),
        (["1", "", "NA", "#N/A", ".", "-", "NaN", "inf", "2"], [1, *[np.nan] * 7, 2]),
    ],
)
def test_read_formatted_numbers_are_parsed(read, cells, expected):
    np.testing.assert_array_equal(read(cells), expected)


@pytest.mark.parametrize(
    ("cells", "separator", "message"),
    [
        (["987", "1,204"], ",", "line 3: '1,204' could be read with a decimal mark or a thousands mark"),
        (["987", "1.350"], ",", "line 3: '1.350' could be read"),
        (["1.204", "2.351"], ";", "line 2: '1.204' could be read"),
        (["1", "2", "many", "3"], ",", "line 4: 'many' is not a number"),
        (["1,5", "2,5", "ca. 3"], ";", "line 4: 'ca. 3' is not a number"),
        (["$1.50", "€2.50"], ",", r"line 3: some values are in \$, and this one in €"),
        (["1.5", "2,5", "3,5"], ";", "line 2: '1.5' is not a number like the others"),
    ],
)
def test_read_invalid_or_ambiguous_number_error_names_line(read, cells, separator, message):
    with pytest.raises(sk.InputError, match=f"sales.csv, column 'sales', {message}"):
        read(cells, separator)


@pytest.mark.parametrize(
    ("cell", "decimal", "expected"),
    [("1,943", "point", 1943), ("1,943", "comma", 1.943), ("1.350", "comma", 1350), ("1.350", "point", 1.35)],
)
def test_read_decimal_option_resolves_ambiguous_mark(read, cell, decimal, expected):
    assert read(["987", cell], decimal=decimal).tolist() == [987, expected]


def test_read_number_conflicting_with_decimal_option_is_error(read):
    with pytest.raises(sk.InputError, match=r"line 3: '1\.5' is not a number with the decimal mark ','"):
        read(["2", "1.5"], decimal="comma")


@pytest.mark.parametrize(
    ("price", "footer", "expected"), [("2.5", "", 1943), ("2,5", "", 1.943), ("2", "Total;1,001,943;", 1943)]
)
def test_read_ambiguous_mark_is_inferred_from_other_cells(csv, price, footer, expected):
    path = csv(f"date;y;price\n2024-01-01;1,943;{price}\n2024-01-02;2,000;1\n{footer}")
    assert sk.read(path).values[0] == expected


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 60))])
def test_read_random_number_format_is_exact_or_error(read, seed):
    rng = np.random.default_rng(seed)
    thousands, decimal = [(",", "."), (".", ","), ("", "."), ("", ","), (" ", ","), ("'", ".")][seed % 6]
    digit_count, size = rng.integers(5), rng.integers(2, 25)
    values = (rng.choice([-1, 1, 1], size) * 10 ** rng.uniform(0, rng.integers(1, 9), size)).round(digit_count)
    unit = str(rng.choice(["{}", "{}", "${}", "{} €", "{}%", "CHF {}"]))
    minus = str(rng.choice(["-{}", "\N{MINUS SIGN}{}", "({})"]))
    marks = str.maketrans({",": thousands, ".": decimal})
    cells = [unit.format(f"{abs(value):,.{digit_count}f}".translate(marks)) for value in values]
    cells = [minus.format(cell) if value < 0 else cell for cell, value in zip(cells, values, strict=True)]
    np.testing.assert_array_equal(read(cells, ";", decimal=decimal), values)
    try:
        np.testing.assert_array_equal(read(cells, ";"), values)
    except sk.InputError as error:
        assert "`decimal=" in str(error)
        assert digit_count in (0, 3)
        assert np.abs(values).max() < 1e6


@pytest.mark.parametrize(
    ("other", "expected"), [("-1,72%", 119408), ("5,60M", 119408), ("1,234.5", 119.408), ("7", 119.408)]
)
def test_read_three_digits_after_point_follow_other_columns(csv, other, expected):
    path = csv(f'date,y,other\n2024-01-01,119.408,"{other}"\n2024-01-02,118.614,"{other}"\n')
    assert sk.read(path).values[0] == expected


def test_read_comma_in_id_is_not_evidence_of_decimal_comma(csv):
    assert sk.read(csv('series,t,value\n"1,2",1,1.125\n"1,2",2,2.375\n')).values.tolist() == [1.125, 2.375]


def test_read_dashes_are_reported_as_missing(csv):
    notes = sk.read(csv("t,y\n1,5\n2,-\n3,\N{EN DASH}\n4,-7\n")).notes
    assert 'Took 2 values written as a dash as missing. If a dash means 0, give `dash="zero"`.' in notes


@pytest.mark.parametrize(("dash", "expected"), [("zero", 0), ("missing", np.nan)])
def test_read_dash_option_sets_value(read, dash, expected):
    actual = read(["$5", "-", "$ -", "\N{EM DASH}", "NA", "-$7"], dash=dash)
    np.testing.assert_array_equal(actual, [5, expected, expected, expected, np.nan, -7])


def test_update_uses_dash_option_of_fit(csv):
    fit = sk.Naive().fit(sk.read(csv("t,y\n1,5\n2,-\n3,4\n"), dash="zero"))
    assert fit.update(csv("t,y\n4,-\n5,2\n")).panel.values.tolist() == [5, 0, 4, 0, 2]


def test_read_dash_option_applies_to_future(csv):
    history, future = csv("t,y,x\n1,5,2\n2,6,-\n3,4,1\n"), csv("t,x\n4,-\n5,3\n", "future.csv")
    assert sk.tidy(history, future=future, dash="zero")["x"].to_list() == [2, 0, 1, 0, 3]


def make_rate_rows(other_cells):
    return "t,y,other\n" + "".join(f'{index},1.107,"{cell}"\n' for index, cell in enumerate(other_cells))


def test_read_few_commas_in_other_column_keep_decimal_point(csv):
    assert sk.read(csv(make_rate_rows(["3", "3,4", "3", "5"]))).values.tolist() == [1.107] * 4


def test_read_other_column_of_lists_or_decimals_is_error(csv):
    with pytest.raises(sk.InputError, match="`decimal="):
        sk.read(csv(make_rate_rows(["1,2", "3,4", "3", "2,5"])))


def test_read_inferred_thousands_point_is_reported(csv):
    notes = sk.read(csv(make_rate_rows(["0,25", "-1,5", "3"]))).notes
    assert "point in '1.107' as a thousands separator" in notes[0]
