import numpy as np
import torch
from splinenet_torch.modules import SparseLinear

from splinenet.testing import check_backend
from tests.network.support import evaluate_layers, get_data, get_fit
from tests.plugins.support import run_without_splinenet


def make_paper_network():
    return get_fit("count ~ s(x, k=12, degree=2) + g", "poisson").to_network(
        "torch", construction="paper", m=3
    )


def test_backend_satisfies_the_contract():
    check_backend("torch")


def test_a_compact_network_is_linear_layers_and_relus():
    state = torch.random.get_rng_state()
    net = get_fit("y ~ te(x, w, k=6)").to_network("torch", tol=1e-3)
    module_types = [type(module) for module in net.native]
    assert module_types == [torch.nn.Linear, torch.nn.ReLU] * net.depth + [torch.nn.Linear]
    assert torch.equal(torch.random.get_rng_state(), state)


def test_a_large_network_stays_sparse():
    net = get_fit("y ~ te(x, w)").to_network("torch", construction="paper", m=4)
    assert sum(parameter.numel() for parameter in net.native.parameters()) < 4 * net.n_weights


def test_the_saved_file_runs_without_splinenet(tmp_path):
    net = make_paper_network()
    assert any(isinstance(module, SparseLinear) for module in net.native)
    code = (
        "import torch; module = torch.export.load(open(path, 'rb')).module()\n"
        "mean = module(torch.tensor(inputs)).detach().numpy()"
    )
    np.testing.assert_allclose(
        run_without_splinenet(net, get_data(), tmp_path, code), net.predict(get_data())
    )


def test_every_tensor_follows_the_module_to_another_device():
    module = make_paper_network().native.to("meta")
    assert module(torch.empty(5, 3, dtype=torch.float64, device="meta")).shape == (5, 1)
    assert {tensor.device.type for tensor in module.state_dict().values()} == {"meta"}


def test_predict_follows_the_module_to_another_dtype_and_device():
    """The device is a GPU if there is one. Widening float32 weights to float64 is exact."""
    res = get_fit("count ~ s(x, k=12, degree=2) + g", "poisson")
    net = res.to_network("torch", construction="paper", m=3, dtype="float32")
    layers = [(weight.astype(float), bias.astype(float)) for weight, bias in net.layers]
    expected = np.exp(evaluate_layers(layers, net.encode(get_data()).astype(float))[:, 0])
    net.native.to("cuda" if torch.cuda.is_available() else "cpu", torch.float64)
    np.testing.assert_allclose(net.predict(get_data()), expected, rtol=1e-11)


def test_sparse_and_dense_layers_have_the_same_gradients():
    layer = make_paper_network().layers[4]
    module, inputs = SparseLinear(layer), torch.rand(7, layer.weight.shape[1], dtype=torch.float64)
    dense = torch.tensor(layer.weight.toarray(), requires_grad=True)
    module(inputs).square().sum().backward()
    (inputs @ dense.T + torch.tensor(layer.bias)).square().sum().backward()
    torch.testing.assert_close(module.weight.grad, dense.grad[module.rows, module.columns])


def test_training_changes_predictions_but_not_layers():
    res = get_fit("y ~ s(x, k=8) + g")
    net = res.to_network("torch", tol=1e-2)
    bias = net.layers[-1].bias.copy()
    target = res.fittedvalues + get_data().x
    inputs, expected = torch.tensor(net.encode(get_data())), torch.tensor(target.to_numpy())
    before = ((net.predict(get_data()) - target) ** 2).mean()
    optimizer = torch.optim.Adam(net.native.parameters(), lr=3e-3)
    for _ in range(60):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(net.native(inputs)[:, 0], expected).backward()
        optimizer.step()
    assert ((net.predict(get_data()) - target) ** 2).mean() < before / 10
    np.testing.assert_array_equal(net.layers[-1].bias, bias)
