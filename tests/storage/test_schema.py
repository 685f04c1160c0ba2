"""The file's format is a promise: these tests fail when the code drifts from it."""

import dataclasses
import json
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib.figure import Figure

import splinenet as sn
from splinenet.design.design import Design
from splinenet.design.reparameterization import Reparameterization
from splinenet.families import FAMILIES, resolve_family
from splinenet.fitting.fit import Fit
from splinenet.formula import ModelSpec, state
from splinenet.formula.expressions import Expression
from splinenet.posterior.posterior import Posterior
from splinenet.serialization import Record
from splinenet.storage import schema
from tests.storage import make_format_2
from tests.storage.make_version_1 import FOLDER, FORMULAS, answers, bend

MANUAL = (Path(__file__).parents[2] / "docs" / "saving.md").read_text(encoding="utf-8")
SPEC = state.make_spec_record({})
RECORDS = [
    each
    for namespace in (vars(schema), vars(state), schema.FAMILIES, state.TERMS, {"": SPEC})
    for each in namespace.values()
    if isinstance(each, Record)
]


def get_field_names(cls):
    return set(getattr(cls, "_fields", ()) or (each.name for each in dataclasses.fields(cls)))


@pytest.mark.parametrize(
    ("record", "cls", "rebuilt"),
    [
        *((each, each.constructor, set()) for each in RECORDS if each.constructor is not dict),
        (schema.FIT, Fit, {"encoding"}),
        (schema.POSTERIOR, Posterior, {"design", "reparameterization", "joint"}),
        (schema.PREDICTOR, Design, {"terms", "predictor"}),
        (schema.COORDINATES, Reparameterization, {"columns", "layout", "correlated_slots"}),
        (state.EXPRESSION, Expression, set()),
        (SPEC, ModelSpec, {"parametric_terms", "random_effects", "smooths"}),
    ],
)
def test_every_field_is_stored_or_rebuilt(record, cls, rebuilt):
    assert get_field_names(cls) - set(record.keywords) == rebuilt


def test_every_built_in_family_has_a_tag():
    named = [resolve_family(each) for each in [*FAMILIES, sm.families.Tweedie(var_power=1.5)]]
    extended = [each.add_formulas(each.formula_names) for each in named]
    assert {each.constructor for each in schema.FAMILIES.values()} == {*map(type, named + extended)}


def test_the_manual_lists_every_member_and_tag():
    names = {name for record in RECORDS for name in record.members}
    names.update(state._VALUE_TYPES, state.TERMS, schema.FAMILIES)
    assert names - set(re.findall(r"`(\w+)`", MANUAL)) == set()


@pytest.mark.parametrize("name", make_format_2.MODELS)
@pytest.mark.usefixtures("uncorrected_covariance")
def test_a_format_2_file_gives_its_stored_numbers(name):
    directory = make_format_2.OUTPUT_DIRECTORY
    results = sn.load(directory / f"{name}.splinenet", functions={"bend": bend})
    actual = answers(results, make_format_2.read_new_rows())
    for key, expected in json.loads((directory / "expected.json").read_text())[name].items():
        assert actual[key] == pytest.approx(expected, rel=1e-8, abs=1e-14), key
    assert make_format_2.MODELS[name][0] in " ".join(results.summary().as_text().split())
    results.plot(scale="response", ax=(axes := Figure().subplots(6)))
    assert axes[0].has_data()
    assert results.to_network(tol=0.1).error_bound <= 0.1


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.usefixtures("uncorrected_covariance")
def test_a_version_1_file_still_opens(name):
    res = sn.load(FOLDER / f"{name}.splinenet", functions={"bend": bend})
    new = pd.read_csv(FOLDER / "new.csv")
    found = answers(res, new.assign(date=pd.to_datetime(new.date, utc=True)))
    for key, expected in json.loads((FOLDER / "expected.json").read_text())[name].items():
        assert found[key] == pytest.approx(expected, rel=1e-8, abs=1e-14)
    assert FORMULAS[name] in " ".join(res.summary().as_text().split())
    figure = Figure()
    res.plot(scale="response", ax=figure.subplots(5))
    assert all(ax.has_data() for ax in figure.axes[:4])
    assert res.to_network(tol=0.1).error_bound <= 0.1


def test_the_manual_is_enough_to_read_an_array():
    path = make_format_2.OUTPUT_DIRECTORY / "counts.splinenet"
    with zipfile.ZipFile(path) as archive:
        member, start, _, size = json.loads(archive.read("model.json"))["posterior"]["edf"]["npy"]
        edf = np.load(archive.open(member), allow_pickle=False)[start : start + size]
    expected = json.loads(path.with_name("expected.json").read_text())["counts"]["measures"][1]
    assert edf.sum() == pytest.approx(expected)
