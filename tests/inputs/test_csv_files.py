"""A CSV variant read with default options gives the same fit, or an error that names the cause."""

import io

import pandas as pd
import pytest

import splinenet as sn
from tests.oracles import simulate_sample

FORMULA = "y ~ s(x) + z + g"
DATA = (
    simulate_sample(60)
    .assign(z=lambda d: 3000 * (d.z - 0.5), g=lambda d: d.g.map({"a": "Old Town", "b": "Süd"}))
    .fillna({"g": "Harbour"})[["y", "x", "z", "g"]]
    .round(2)
    .rename_axis("id")
    .reset_index()
)
TEXT = DATA.to_csv(index=False)


def parse_csv(text):
    return pd.read_csv(io.StringIO(text))


def summarize_fits(text):
    fits = (
        sn.gam(FORMULA, parse_csv(text)).fit(),
        sn.select("y ~ s(x) + z + .", parse_csv(text)).fit(),
    )
    return [(res.nobs, res.params.to_dict()) for res in fits]


def format_csv(pattern):
    return DATA.assign(z=DATA.z.map(pattern)).to_csv(index=False)


def append_totals(group):
    return TEXT + f"Total,{DATA.y.sum():.2f},{DATA.x.sum():.2f},{DATA.z.sum():.2f},{group}\n"


EQUIVALENT_FILES = {
    "windows": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "quoted": DATA.to_csv(index=False, quoting=1),
    "empty rows": TEXT + ",,,,\n\n,,,,\n",
    "exponents": format_csv("{:.8E}".format),
    "row with an empty cell": TEXT + "60,1.5,,2.5,Harbour\n",
}
MISREAD_FILES = {
    "semicolons": (DATA.to_csv(index=False, sep=";", decimal=","), "sep=';'"),
    "tabs": (DATA.to_csv(index=False, sep="\t"), r"sep='\\t'"),
    "decimal commas": (DATA.to_csv(index=False, decimal=","), "decimal=','"),
    "title rows": ("Sales,,,,\n,,,,\n" + TEXT, "skiprows="),
    "thousands": (format_csv("{:,}".format), "thousands=','"),
    "minus signs": (format_csv(lambda z: str(z).replace("-", "\u2212")), "'z' .*'\u2212"),
    "brackets": (format_csv(lambda z: f"({-z})" if z < 0 else z), r"'z' .*'\("),
    "trailing minus": (format_csv(lambda z: f"{-z}-" if z < 0 else z), r"'z' .*'[\d.]+-'"),
    "two header rows": ("Keys,Values,Values,Values,Keys\n" + TEXT, "skiprows="),
    "spaces after names": (TEXT.replace(",", " ,", 4), r"columns.str.strip\(\)"),
    "error cell": (TEXT + "60,#DIV/0!,0.5,2.5,Harbour\n", "'y' .*'#DIV/0!'"),
    "totals": (append_totals("All"), "row 60, the sum of the rows above"),
    "line break": (TEXT.replace("Old Town", '"Old\nTown"', 1), r"'Old\\nTown'"),
    "hard space": (TEXT.replace("Old Town", "Old\xa0Town", 1), r"'Old\\xa0Town'"),
    "zero width": (TEXT.replace("Harbour", "Harbour\u200b", 1), r"'Harbour\\u200b'"),
    "split accent": (TEXT.replace("ü", "u\u0308", 1), "encode an accent differently"),
}


@pytest.mark.parametrize("name", EQUIVALENT_FILES)
def test_the_same_content_gives_the_same_fit(name):
    assert summarize_fits(EQUIVALENT_FILES[name]) == summarize_fits(TEXT)


@pytest.mark.parametrize("name", MISREAD_FILES)
def test_misread_csv_error_names_the_cause(name):
    text, cause = MISREAD_FILES[name]
    for build, formula in (sn.gam, FORMULA), (sn.select, "y ~ s(x) + ."):
        with pytest.raises(sn.SplineNetError, match=cause):
            build(formula, parse_csv(text))


def test_doubling_series_is_not_a_totals_row():
    data = {"x": range(12), "y": [1, *(2**power for power in range(11))]}
    assert sn.gam("y ~ s(x)", data).fit().nobs == 12
