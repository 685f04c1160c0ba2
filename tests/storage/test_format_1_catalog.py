"""Every kind of model that the first release could save opens with its stored numbers."""

import json
import re

import numpy as np
import pytest
from matplotlib.figure import Figure

import splinenet as sn
from tests.storage.make_format_1_catalog import (
    CATALOG_DIRECTORY,
    MODELS,
    compute_outputs,
    read_new_rows,
)

pytestmark = pytest.mark.parametrize("name", [*MODELS, "selected"])


def load_model(name):
    return sn.load(CATALOG_DIRECTORY / f"{name}.splinenet")


def read_expected(name):
    return json.loads((CATALOG_DIRECTORY / f"{name}.json").read_text())


def extract_table_cells(summary):
    """Return the overview's values by label, and the words of the other tables."""
    _, overview, *tables = re.split(r"={9,}", summary.split("Note:")[0])
    pairs = re.findall(r"(\w[\w .()-]*): +(\S+(?: \S+)*)", overview)
    return dict(pairs), re.sub(r"-{9,}", "", " ".join(tables)).split()


@pytest.mark.usefixtures("uncorrected_covariance")
def test_outputs_equal_the_stored_ones(name):
    results, expected = load_model(name), read_expected(name)
    assert results.params.index.tolist() == expected["names"]
    assert results.cov_type == expected["cov_type"]
    outputs = compute_outputs(results, read_new_rows())
    for key, values in expected["outputs"].items():
        found = outputs[key]
        if key == "check":  # the first release measured concurvity about zero, not about the mean
            found = np.reshape(found, (-1, 15))[:, :9]  # it had only the first nine columns
            found, values = (np.delete(np.reshape(x, (-1, 9)), [4, 5], 1) for x in (found, values))
        if re.match(r"effect of (s|te|ti|re)\(", key):  # stored with a former widening rule
            found, values = found[::4], values[::4]
        assert found == pytest.approx(values, rel=1e-7, abs=1e-10), key


def test_summary_tables_equal_the_stored_ones(name):
    summary = load_model(name).summary().as_text().replace(" aliased", " 0 0 0 1.000 0 0")
    overview, cells = extract_table_cells(summary)
    stored, expected = extract_table_cells(read_expected(name)["summary"])
    if "Minimax Df" in stored:  # its three lines have become one
        assert f"df={stored.pop('Minimax Df')}," in (line := overview["Minimax Test"])
        assert line.startswith(stored.pop("Minimax Statistic"))
        assert line.endswith(stored.pop("Prob (Minimax)"))
    assert len(stored) > 10 and stored.items() <= overview.items()
    if name == "random":  # the standard deviations have moved from a column to a table
        expected = expected[: expected.index("p-value") + 1]
        cells = cells[: len(expected)]
    assert cells == expected


def test_plot_draws_every_term(name):
    results, figure = load_model(name), Figure()
    results.plot(scale="response", ax=figure.subplots(6))
    titles = " ".join(ax.get_title() for ax in figure.axes if ax.has_data()).replace("\n", " ")
    assert [label for label in results.term_table().index if label[:4] not in titles] == []


def test_network_matches_the_stored_predictions(name):
    network = load_model(name).to_network(tol=1e-2)
    means = read_expected(name)["outputs"]["prediction"][::6]
    assert network.predict(read_new_rows()).tolist() == pytest.approx(means, rel=0.05, abs=1e-2)


def test_saving_again_keeps_the_outputs(name, tmp_path):
    results, new_rows = load_model(name), read_new_rows()
    results.save(tmp_path / "model")
    outputs = compute_outputs(sn.load(tmp_path / "model"), new_rows)
    for key, values in compute_outputs(results, new_rows).items():
        assert outputs[key] == pytest.approx(values, rel=1e-9, abs=1e-12, nan_ok=key == "check"), (
            key
        )
