import csv
import pickle

import pytest
from statsmodels.stats.contrast import ContrastResults

import splinenet as sn


@pytest.fixture
def contrasts(frame):
    return pickle.loads(pickle.dumps(sn.gam("y ~ x + z", frame).fit().t_test("x = 0, -x = z")))


def test_text_is_that_of_statsmodels(contrasts):
    assert str(contrasts) == str(ContrastResults.summary(contrasts))


def test_names_and_title_are_escaped(contrasts):
    table = contrasts.summary(xname=["<script>", "=1+1, a_b"], title="<b>5%</b>")
    assert "<script>" not in table.as_html() and "&lt;b&gt;" in table._repr_html_()
    assert r"a\_b" in table.as_latex_tabular()
    header, *rows = csv.reader(table.as_csv().splitlines())
    assert [row[0] for row in rows] == ["<script>", "'=1+1, a_b"]
    effects = [float(row[header.index("coef")]) for row in rows]
    assert effects == pytest.approx(contrasts.effect, abs=1e-4)
