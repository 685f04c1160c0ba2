import io

import numpy as np
import pandas as pd
import pytest

from splinenet.errors import DataError, SplineNetError, SplineNetWarning
from tests.formula.helpers import assert_same_batch, make_sample, prepare_sample

FORMULA = "y ~ s(x) + z + g"
DATA = make_sample()[["y", "x", "z", "g"]].round(3)
TEXT = DATA.to_csv(index=False)
HEADER, BODY = TEXT.split("\n", 1)


def parse_csv(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


def replace_cell(name, value):
    data = DATA.astype(object)
    data.loc[5, name] = value
    return data.to_csv(index=False)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (DATA.to_csv(index=False, sep=";"), "sep=';'"),
        (DATA.to_csv(index=False, sep="\t"), r"sep='\\t'"),
        (DATA.to_csv(index=False, sep="|"), r"sep='\|'"),
        (DATA.to_csv(index=False, sep=" "), "sep="),
        (DATA.to_csv(index=False, sep=";", decimal=","), "sep=';'"),
        (DATA.to_csv(index=False, decimal=","), "decimal=','"),
        (TEXT.replace(",", ", "), "skipinitialspace"),
        ("Survey 2021,,,\n" + TEXT, "skiprows"),
        ("Survey 2021\n" + TEXT, "skiprows"),
        ("Values,Values,Keys,Keys\n" + TEXT, "skiprows"),
        (TEXT.replace("x,", "x ,", 1), r"surrounding spaces.*columns\.str\.strip\(\)\.$"),
        (replace_cell("z", "1.5-"), "'z' holds numbers as text, such as '1.5-'"),
        (HEADER + "\nkg,m,s,\n" + BODY, "because of the value 'm'"),
        (TEXT + TEXT, "because of the value 'x'"),
        (TEXT + "Total,,,\n", "'y' holds numbers as text because of the value 'Total'"),
        (replace_cell("z", "?"), r"'z' holds numbers as text because of the value '\?'"),
        (replace_cell("z", " "), "'z' holds numbers as text because of the value ' '"),
        (replace_cell("z", "<0.1"), "'<0.1'"),
        (replace_cell("z", "1,204.5"), "'z' holds numbers as text, such as '1,204.5'"),
        (replace_cell("g", " "), "'g' has the blank value"),
        (replace_cell("g", "lo "), "'g' has both 'lo ' and 'lo'"),
    ],
    ids=lambda value: value[:20],
)
def test_misread_csv_error_names_the_cause(text, cause):
    with pytest.raises(SplineNetError, match=cause):
        prepare_sample(FORMULA, parse_csv(text))


@pytest.mark.parametrize(
    "text",
    [TEXT, DATA.to_csv(), "\ufeff" + TEXT, TEXT + ",,,\n\n", TEXT.replace("\n", ",\r\n")],
    ids=["plain", "index", "byte order mark", "empty rows", "empty column"],
)
def test_equivalent_csv_variants_give_the_same_batch(text):
    assert_same_batch(
        prepare_sample(FORMULA, parse_csv(text)).batch, prepare_sample(FORMULA, DATA).batch
    )


@pytest.mark.parametrize("name", DATA)
@pytest.mark.parametrize("cell", ["", "NA", "n/a"])
def test_empty_cells_drop_their_row(name, cell):
    actual = prepare_sample(FORMULA, parse_csv(replace_cell(name, cell)))
    assert_same_batch(actual.batch, prepare_sample(FORMULA, DATA.drop(5)).batch)


def test_mistyped_column_error_precedes_the_level_limit():
    data = {"y": np.arange(12_000), "z": [f"{row},5" for row in range(12_000)]}
    with pytest.raises(DataError, match="decimal=','"):
        prepare_sample("y ~ z", data)


def test_dropped_footer_row_is_reported_as_the_cause_of_a_text_column():
    with pytest.raises(DataError, match="'Total'"):
        prepare_sample("y ~ z", parse_csv("z,y\n1,2\n2,4\n3,5\nTotal,\n"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("y,x,z,w\n3,1,2,5,\n1,2,4,6,\n4,4,4,4,\n", "index_col=False"),
        ("id,y,x,z,w\na,3,1,2,5,\nb,1,2,4,6,\nc,4,4,4,4,\n", "index_col=False"),
        (TEXT.replace(".", ","), "both decimals and fields"),
        ("id,y,x\n1,0,5,1,2\n2,0,7,3,1\n3,1,5,2,8\n", "both decimals and fields"),
    ],
    ids=["integer index", "text index", "decimal commas", "decimal commas after an id"],
)
def test_shifted_columns_warn_and_never_raise(text, cause):
    data = parse_csv(text)
    with pytest.warns(SplineNetWarning, match=cause) as caught:
        assert prepare_sample("y ~ x", data).batch.size == len(data)
    assert [warning.filename for warning in caught] == [prepare_sample.__code__.co_filename]


def test_concatenated_integer_frames_are_valid():
    part = pd.DataFrame({"y": [3, 1, 4], "x": [1, 2, 4]})
    batch = prepare_sample("y ~ x", pd.concat({"train": part, "test": part + 1})).batch
    assert batch.response.tolist() == [3, 1, 4, 4, 2, 5]


@pytest.mark.parametrize(
    ("dates", "remedy"),
    [
        (["01/02/2024", "31/01/2024"], r"the day comes first, .*dayfirst=True"),
        (["01.02.2024", "13.02.2024"], r"the day comes first, .*dayfirst=True"),
        (["01/02/2024", "03/02/2024"], "dayfirst=True if the day comes first"),
        (["1/2/2024", "1/31/2024"], r"pd.to_datetime\.$"),
        (["2 Jan 2024", "Jan 31, 2024"], r"pd.to_datetime\.$"),
    ],
)
def test_text_dates_report_the_field_order(dates, remedy):
    with pytest.raises(DataError, match=f"'t' holds dates as text.*{remedy}"):
        prepare_sample("y ~ s(t)", {"y": [1, 2], "t": dates})


@pytest.mark.parametrize(
    ("written", "stored", "form"),
    [("gr\u00f6sse", "gro\u0308sse", "NFC"), ("gro\u0308sse", "gr\u00f6sse", "NFD")],
)
def test_a_name_in_another_normal_form_is_explained(written, stored, form):
    data = DATA.rename(columns={"x": stored})
    with pytest.raises(SplineNetError, match=rf"accent.*columns.str.normalize\('{form}'\)"):
        prepare_sample(f"y ~ s({written})", data)
    data.columns = data.columns.str.normalize(form)
    assert prepare_sample(f"y ~ s({written})", data).encoding.columns == (written,)


def test_labels_in_two_normal_forms_are_explained():
    with pytest.raises(DataError, match=r"u\\u0308d.*accent.*\.str\.normalize"):
        prepare_sample("y ~ g", {"y": [1, 2], "g": ["S\u00fcd", "Su\u0308d"]})


@pytest.mark.parametrize("invalid_cell", ["?", "#DIV/0!", "Total", "v", "2.5"])
def test_invalid_cell_among_integer_codes_raises(invalid_cell):
    with pytest.raises(DataError, match="'v' holds numbers as text"):
        prepare_sample("y ~ v", {"v": ["0", "1", "2", invalid_cell], "y": range(4)})


@pytest.mark.parametrize(
    "values",
    [
        ["1,5", "2,5", "3"],
        [" 2.0", "1.5", "3.5"],
        ["1", "2", "n/a"],
        ["5%", "10%", "15%"],
        ["$1,200", "$30", "$5"],
        [1.5, 2.5, "none"],
        ["2020-01-01", "2020-01-02", "2020-01-03"],
        [str(age) for age in range(20, 60)],
        [f"{weight} kg" for weight in range(20, 60)],
    ],
)
def test_numbers_as_text_are_rejected_in_every_role(values):
    data = pd.DataFrame({"v": values, "y": np.arange(len(values)), "x": 1.0})
    for formula in "y ~ s(v)", "y ~ v", "y ~ x:v", "y ~ s(x, by=v)", "v ~ x", "y ~ offset(v)":
        with pytest.raises(DataError, match=r"'v' holds (numbers|dates)"):
            prepare_sample(formula, data)
    assert len(prepare_sample("y ~ C(v)", data).encoding.levels["C(v)"]) == len(values)
    assert len(prepare_sample("y ~ re(v)", data).encoding.levels["v"]) == len(values)


@pytest.mark.parametrize(
    "values",
    [
        ["1", "2", "3"],
        ["<18", "18-65", ">65"],
        ["5mg", "10mg", "20mg"],
        ["A1", "B2", "-"],
        ["K", "1", "2", "3"],
        ["PK", "K", *map(str, range(1, 13))],
        ["0", "1", "2", "3+"],
        ["2", "3", "4", "5 or more"],
    ],
)
def test_valid_text_labels_are_factors(values):
    prepared = prepare_sample("y ~ v", {"v": values, "y": range(len(values))})
    assert prepared.encoding.levels["v"] == tuple(sorted(values))
