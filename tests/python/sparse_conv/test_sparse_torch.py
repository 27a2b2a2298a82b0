"""Models of spconv's modules: what `export` writes must give what spconv itself computes on the CPU."""

import numpy as np
import pytest
from sparse_cases import sites
from sparse_engines import FALLBACK

import opgraft
from tests.support.small_models import graft_nodes

torch = pytest.importorskip("torch")
spconv = pytest.importorskip("spconv.pytorch")

GRID = [9, 12, 10]


class Net(torch.nn.Module):
    """Every kind of layer."""

    def __init__(self):
        super().__init__()
        norm = torch.nn.BatchNorm1d(6)
        norm.running_mean.normal_()
        norm.running_var.uniform_(0.5, 2)
        self.stem = spconv.SparseSequential(spconv.SubMConv3d(4, 6, (3, 1, 3), dilation=2), norm, torch.nn.ReLU())
        self.down = spconv.SparseConv3d(6, 8, 3, 2, (0, 1, 1), bias=False, indice_key="down")
        self.point = spconv.SubMConv3d(8, 8, 1)
        self.up = spconv.SparseInverseConv3d(8, 3, 3, "down")
        self.pool = spconv.SparseMaxPool3d(2, 2)
        self.finer = spconv.SparseConvTranspose3d(8, 5, (2, 3, 2), 2, (0, 1, 0))

    def forward(self, x):
        fine = self.stem(x)
        coarse = self.down(fine)
        coarse = coarse + self.point(coarse)
        joined = fine.replace_feature(torch.cat([self.up(coarse).features, fine.features], dim=1))
        return self.pool(joined).dense(), self.finer(coarse)


class Flat(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = spconv.SparseSequential(spconv.SparseConv2d(4, 3, 3, 2, 1), spconv.SubMConv2d(3, 5, 3))

    def forward(self, features, coordinates):
        return self.layers(spconv.SparseConvTensor(features, coordinates, GRID[1:], 2)).dense(channels_first=False)


def example(rows, grid=GRID):
    coordinates = sites(rows, grid, np.random.default_rng(rows))
    return spconv.SparseConvTensor(torch.randn(rows, 4), torch.from_numpy(coordinates), grid, 2)


@pytest.fixture
def by_spconv(monkeypatch):
    """Its CPU build adds a bias only in training mode, asks for a CUDA stream, and races when it has two threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    monkeypatch.setattr(spconv.ops, "get_current_stream", lambda: 0)

    def run(net, *inputs):
        for layer in net.modules():
            layer.training = isinstance(layer, spconv.conv.SparseConvolution)
        with torch.no_grad():
            return net(*inputs)

    yield run
    torch.set_num_threads(threads)


def test_every_kind_of_layer(by_spconv):
    torch.manual_seed(0)
    net = Net().eval()
    grafted = opgraft.export(net, example(5), arch=[], output_names=["dense", "y", "sites"])
    assert len(grafted.graph.node) == len(graft_nodes(grafted)) == 1

    x = example(80)
    dense, sparse = by_spconv(net, x)
    order = np.lexsort(sparse.indices.numpy().T[::-1])
    got = FALLBACK.run(grafted, {"features": x.features.numpy(), "coordinates": x.indices.numpy()})
    np.testing.assert_allclose(got["dense"], dense, atol=1e-5)
    np.testing.assert_array_equal(got["sites"], sparse.indices[order])
    np.testing.assert_allclose(got["y"], sparse.features[order], atol=1e-5)


def test_2d_layers_on_a_tensor_made_in_forward(by_spconv):
    torch.manual_seed(0)
    net, x = Flat().eval(), example(60, [1, *GRID[1:]])
    inputs, rows = (x.features, x.indices[:, [0, 2, 3]]), {0: torch.export.Dim.DYNAMIC}
    grafted = opgraft.export(net, tuple(each[:5].clone() for each in inputs), arch=[], dynamic_shapes=(rows, rows))
    [got] = FALLBACK.run(grafted, {"features": inputs[0].numpy(), "coordinates": inputs[1].numpy()}).values()
    np.testing.assert_allclose(got, by_spconv(net, *inputs), atol=1e-5)


def test_another_layer_is_refused_and_spconv_is_left_as_it_was():
    forward = spconv.SubMConv3d.forward
    with pytest.raises(opgraft.Error, match=r"SparseGlobalMaxPool.*cannot be exported"):
        opgraft.export(spconv.SparseSequential(spconv.SparseGlobalMaxPool()).eval(), example(5), arch=[])
    assert spconv.SubMConv3d.forward is forward
