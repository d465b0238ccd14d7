import sys

import pytest

import skedast as sk
from skedast.io.files.separators import infer_separator

ALIGNED = "  2024-01-01    1.5   10\n  2024-01-02   12.5    2\n  2024-01-03    4    300  \n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("date;sales\n" + "2024-01-01;1,5\n" * 3, ";"),
        ("2024-01-01;1,5;2,5\n" * 3, ";"),
        ("Sales, by day, 2024\n\ndate;a;b\n" + "2024-01-01;1,5;2\n" * 3 + "1) see a, b\n", ";"),
        ("date\tsales\n" + "Jan 1, 2024\t1,200\n" * 3, "\t"),
        ("unit,geo\t2019\t2020\n" + "EUR,BE\t1.5\t2\n" * 3, "\t"),
        ("id,date,y\n" + "a|b,2024-01-01,1.5\n" * 3, ","),
        ("id,date,y\n" + '"a;b;c",2024-01-01,1.5\n' * 3, ","),
        ("date,y\n2024-01-01,1\n2024-01-02,2\nSource: a; b; 2024\n", ","),
        ("y\n1 200\n1 300\n", ","),
    ],
)
def test_infer_separator_ignores_titles_and_marks_in_values(text, expected):
    assert infer_separator("a.csv", text) == expected


@pytest.mark.parametrize("separator", [None, "space"])
@pytest.mark.parametrize(
    "header", ["date a b\n", "# Means, by day\n#  date   a   b\n", "Daily means of 2024 at Oslo\n\n date  a b\n"]
)
def test_read_aligned_columns_splits_on_runs_of_spaces(csv, header, separator):
    panel = sk.read(csv(header + ALIGNED), separator=separator)
    assert (panel.layout.target, panel.values.tolist()) == (("a", "b"), [1.5, 12.5, 4, 10, 2, 300])


def test_read_aligned_columns_with_empty_cell_is_error(csv):
    with pytest.raises(sk.InputError, match="line 3: there are 2 fields"):
        sk.read(csv("date a b\n" + ALIGNED.replace("12.5", "    ")))


def test_read_single_spaces_keep_empty_cells(csv):
    actual = sk.tidy(csv("t a b\n1 5 6\n2  7\n3 8 9\n"), separator="space")
    assert actual["value"].to_list() == [5, None, 8, 6, 7, 9]


@pytest.mark.parametrize(
    "text", ["date y\n2024-01-01 1.5\n2024-01-02 2.5\n", "id t y\na 1 1.5\na 2 2.5\n", "t y\n1 15\n2 25\n3 17\n"]
)
def test_read_single_spaces_without_option_names_separator(csv, text):
    with pytest.raises(sk.InputError, match="`separator"):
        sk.read(csv(text))


@pytest.mark.skipif(sys.version_info < (3, 15), reason="clevercsv always chooses a separator")
def test_infer_separator_inconsistent_lines_is_error():
    with pytest.raises(sk.InputError, match="Give `separator`"):
        infer_separator("a.csv", "1;2,3\n1;;2,,3\n1;;;2,,,3\n")
