"""Column names and factor levels are escaped in every summary format."""

import csv
import io
import pickle
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import splinenet as sn

LEVELS = ["!", "Austin, TX", 'a "b"', "two\nlines", "cr\rlf", "<script>", "50%_a&b", "$x$\\"]


@pytest.fixture(scope="module")
def res():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.random((400, 6)), columns=["x", "z", "=1+1", "-2+3", "@a", "+b"])
    data["g"] = rng.choice(LEVELS, 400)
    data["=y"] = rng.normal(np.sin(6 * data.x) - 3 * data["=1+1"], 0.1 + data.z**2)
    return sn.gam("`=y` ~ te(x, z, k=4) + `=1+1` + `-2+3` + `@a` + `+b` + g", data).fit()


def parse_csv(text, **options):
    return list(csv.reader(io.StringIO(text, newline=""), strict=True, **options))


def parse_html(text):
    """Return the set of tags and the concatenated text."""
    parser, tags, parts = HTMLParser(), set(), []
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), parts.append
    parser.feed(text)
    return tags, "".join(parts)


def test_csv_has_each_number_under_its_header(res):
    summary = res.summary()
    rows = parse_csv(summary.as_csv())
    assert {len(row) for row in rows} == {7}
    by_name = {row[0]: row for row in rows}
    for name in [f"g[T.{level}]" for level in LEVELS[1:]]:
        assert float(by_name[name][1]) == pytest.approx(res.params[name], rel=1e-3)
    assert float(by_name["te(x, z)"][1]) == round(res.term_table().edf["te(x, z)"], 2)
    assert rows[-1][0].split() == summary.extra_txt[summary.extra_txt.rindex("Note:") :].split()


def test_csv_quotes_spreadsheet_formulas_but_not_negative_numbers(res):
    rows = {row[0]: row for row in parse_csv(res.summary().as_csv())}
    assert {"'=1+1", "'-2+3", "'@a", "'+b"} <= rows.keys()
    assert rows["Dep. Variable:"][1] == "'=y"
    assert float(rows["'=1+1"][1]) == pytest.approx(-3, abs=0.5)
    for field in [field for row in rows.values() for field in row]:
        assert not field.startswith(tuple("=+-@")) or float(field) < 0


def test_table_csv_equals_its_part_of_the_summary(res):
    summary = res.summary()
    table_rows = parse_csv(summary.tables[1].as_csv())
    start = len(summary.tables[0])
    assert table_rows == parse_csv(summary.as_csv())[start : start + len(summary.tables[1])]
    assert parse_csv(summary.tables[1].as_csv(colsep=";"), delimiter=";") == table_rows


def test_html_contains_levels_as_text(res):
    summary = res.summary()
    for text in summary.as_html(), summary.tables[1].as_html(), summary.tables[1]._repr_html_():
        tags, content = parse_html(text)
        assert "script" not in tags
        assert "$x$" not in text
        assert all(f"g[T.{level}]" in content for level in LEVELS[1:])


def test_latex_escapes_each_level_once(res):
    summary = res.summary()
    table = summary.tables[1]
    for text in summary.as_latex(), table.as_latex_tabular(), table._repr_latex_():
        assert r"50\%\_a\&b" in text
        assert r"\textless{}script\textgreater{}" in text
        assert r"\$x\$\textbackslash{}" in text
        assert "two lines" in text


def test_plain_text_has_one_line_per_row(res):
    for text in res.summary().as_text(), str(res.summary().tables[1]):
        assert r"g[T.two\nlines]" in text
        assert r"g[T.cr\rlf]" in text


def test_table_data_stays_raw_after_rendering_and_pickling(res):
    table = res.summary().tables[1]
    expected = table.as_html()
    restored = pickle.loads(pickle.dumps(table))
    assert "g[T.<script>]" in [row[0] for row in restored.data]
    assert restored.as_html() == expected


def test_extra_text_appears_in_every_format(res):
    summary = res.summary()
    summary.add_extra_txt(["Source: survey"])
    for text in summary.as_text(), summary.as_html(), summary.as_latex(), summary.as_csv():
        assert "Source: survey" in text
