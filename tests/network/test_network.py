import numpy as np
import pandas as pd
import pytest

import splinenet as sn
from tests.network.support import get_data, get_fit, measure_max_error, predict_linear


def test_inputs_are_raw_values_and_coded_columns():
    net = get_fit("y ~ g + s(np.log(z), k=5, by=g) + s(hour, k=5, period=24) + x:g").to_network()
    data = get_data()
    actual = pd.DataFrame(net.encode(data), columns=net.inputs)
    start = data.hour.min()
    expected = {
        "g[T.south]": data.g == "south",
        "g[T.west]": data.g == "west",
        "g[north]": data.g == "north",
        **{f"x:g[{level}]": data.x * (data.g == level) for level in ("north", "south", "west")},
        "np.log(z)": np.log(data.z),
        "hour": start + (data.hour - start) % 24,
    }
    pd.testing.assert_frame_equal(actual, pd.DataFrame(expected, dtype=float), check_like=True)


def test_a_column_that_is_both_wrapped_and_raw_has_two_inputs():
    net = get_fit("y ~ s(hour, k=6, period=24) + s(hour, k=5)").to_network()
    assert net.inputs == ["hour mod 24", "hour"]


def test_column_named_offset_does_not_collide():
    data = get_data().assign(offset=get_data().x)
    res = sn.gam("y ~ s(offset, k=5)", data, offset="w").fit()
    net = res.to_network()
    assert net.inputs == list(net.domain) == ["offset", "offset'"]
    assert measure_max_error(net, res, data) <= net.error_bound


def test_depth_width_and_weight_count_match_the_layers():
    net = get_fit("y ~ te(x, w, k=6)").to_network(tol=1e-3)
    dense = [weight.toarray() for weight, _ in net.layers]
    assert net.depth == len(dense) - 1
    assert net.width == max(len(weight) for weight in dense)
    assert net.n_weights == sum(map(np.count_nonzero, dense))
    assert f"depth {net.depth}" in repr(net)


def test_predictions_keep_the_index_and_give_nan_for_incomplete_rows():
    res = get_fit("y ~ s(x, k=8) + g")
    net = res.to_network(tol=1e-6)
    new = pd.DataFrame({"x": [0.2, np.nan, 0.4, 0.9], "g": ["west", "west", None, "north"]})
    new.index = ["b", "a", "a", "c"]
    pd.testing.assert_series_equal(net.predict(new), res.predict(new), atol=1e-6, rtol=0)
    assert np.isnan(net.encode(new)).all(axis=1).tolist() == [False, True, True, False]
    assert net.predict(new[:0]).empty


def test_long_tables_are_predicted_in_chunks(monkeypatch):
    net = get_fit("y ~ s(x, k=8) + g").to_network()
    expected = net.predict(get_data())
    monkeypatch.setattr("splinenet.network.network.CHUNK_VALUES", 1)
    pd.testing.assert_series_equal(net.predict(get_data()), expected)


def test_unseen_levels_behave_as_in_the_fit():
    res = get_fit("y ~ s(x, k=8) + g + re(site)")
    net, new = res.to_network(), get_data().assign(site=-5)
    assert measure_max_error(net, res, new) <= net.error_bound
    with pytest.raises(sn.SplineNetError, match="'g' has the level 'east'"):
        net.predict(get_data().assign(g="east"))


def test_array_offset_is_required_at_prediction():
    offset = np.log(get_data().exposure.to_numpy())
    res = sn.gam("count ~ s(x, k=8)", get_data(), family="poisson", offset=offset).fit()
    net = res.to_network(tol=1e-6)
    actual = net.predict(get_data(), offset=offset + 1)
    np.testing.assert_allclose(actual, res.predict(get_data(), offset=offset + 1), rtol=1e-6)
    with pytest.raises(sn.SplineNetError, match="offset="):
        net.predict(get_data())


def test_the_default_domain_is_the_training_box_widened_by_a_quarter():
    low, high = get_data().w.min(), get_data().w.max()
    margin = (high - low) / 4
    domain = get_fit("y ~ te(x, w, k=6)").to_network().domain
    assert domain["w"] == pytest.approx((low - margin, high + margin))


@pytest.mark.filterwarnings("ignore:The standard error exceeds")
@pytest.mark.parametrize("formula", ["y ~ te(x, w, k=6)", "y ~ s(x, k=7, by=w)", "y ~ s(w, by=g)"])
def test_a_row_outside_the_domain_warns_until_the_domain_is_widened(formula):
    res, new = get_fit(formula), get_data()[:3].assign(w=[0.0, 40.0, -35.0])
    with pytest.warns(sn.SplineNetWarning, match="'w' is outside .* 2 of 3 rows, first at row 1"):
        res.to_network().predict(new)
    net = res.to_network(domain={"w": (-40, 40)})
    assert abs(net.predict(new) - predict_linear(res, new)).max() <= net.error_bound


def test_a_domain_can_be_given_in_dates():
    res = get_fit("y ~ te(day, x, k=5)")
    ends = pd.to_datetime(["2023-11-10", "2023-11-20"])
    new = get_data()[:2].assign(day=ends)
    with pytest.warns(sn.SplineNetWarning, match="2023-11-10"):
        res.to_network().predict(new)
    net = res.to_network(domain={"day": ends})
    assert abs(net.predict(new) - predict_linear(res, new)).max() <= net.error_bound
