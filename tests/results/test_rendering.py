"""What `factflow sql` prints."""

import csv
import json
import math
from decimal import Decimal

import pytest

from factflow.common.errors import FactflowError
from factflow.results.rendering import FORMATS

COLUMNS = ["the_target", "n"]


def lay_out(name, *rows):
    return FORMATS[name](COLUMNS, rows)


def test_a_table_prints_text_as_text():
    assert lay_out("table", ("007", 1.5), ("\x1b[2J\n", None)).split()[-3:] == ["007", "1.5", "\\x1b[2J\\n"]


def test_csv_keeps_every_digit_and_runs_no_formula():
    text = lay_out("csv", ('a, "b"\nc', -1 / 3), ("=1+1", None), ("\t@x", 2))
    expected = [COLUMNS, ['a, "b"\nc', str(-1 / 3)], ["'=1+1", ""], ["'\t@x", "2"]]
    assert list(csv.reader(text.splitlines(keepends=True))) == expected


def test_json_is_exact_and_valid():
    text = lay_out("json", ("=1+1 Zürich", Decimal("1.5")), (None, math.inf))
    assert json.loads(text) == [{"the_target": "=1+1 Zürich", "n": 1.5}, {"the_target": None, "n": "Infinity"}]
    with pytest.raises(FactflowError, match="two columns are named 'n'"):
        FORMATS["json"](["n", "n"], [(1, 2)])


def test_markdown_escapes_its_marks():
    header, rule, row = lay_out("markdown", ("a|<b>*c*\n", 1)).splitlines()
    assert header.split() == ["|", r"the\_target", "|", "n", "|"]
    assert rule.endswith(":|")
    assert row.split()[1] == r"a\|\<b\>\*c\*\\n"


def test_latex_escapes_its_marks():
    assert lay_out("latex", (r"[50% & \x]", 0.25)).splitlines() == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"the\_target & n \\",
        r"\midrule",
        r"{[}50\% \& \textbackslash{}x] & 0.25 \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


@pytest.mark.parametrize("name", FORMATS)
def test_an_answer_with_no_rows(name):
    assert lay_out(name) == "[]" if name == "json" else "target" in lay_out(name)
