"""A network waits for the device once a map, and a scene of a new size binds no new launch."""

import pytest
from layer_reference import PLACE, sparse, spconv, torch

from cukern._runtime.kernel import Specialization
from cukern._runtime.scope import select_device


@pytest.fixture
def count_calls(monkeypatch):
    def count(*methods):
        calls = []

        def note(method):
            return lambda *given, **named: calls.append(method) or method(*given, **named)

        for owner, name in methods:
            monkeypatch.setattr(owner, name, note(getattr(owner, name)))
        return calls

    return count


@pytest.fixture
def network():
    return spconv.SparseSequential(
        spconv.SubMConv3d(8, 16, 3, indice_key="fine"),
        spconv.SparseConv3d(16, 16, 3, 2, 1, indice_key="halving"),
        spconv.SubMConv3d(16, 16, 3, indice_key="coarse"),
        spconv.SparseInverseConv3d(16, 16, 3, "halving"),
        spconv.SubMConv3d(16, 8, 3, indice_key="fine"),
        spconv.SubMConv3d(8, 3, 1),
    ).to(PLACE)


def train(network, x):
    torch.autograd.grad(network(x).features.sum(), list(network.parameters()))


@pytest.mark.gpu
def test_three_maps_take_three_waits(rng, network, count_calls):
    x, device = sparse(rng, 300, 8), select_device()
    reads = [(type(device), name) for name in ("download", "wait_for", "synchronize")]
    waits = count_calls(*reads, (type(device.mailbox((1,), "i4")), "read"))
    train(network, x)
    assert len(waits) == 3


def test_a_scene_of_about_the_same_size_binds_no_launch(rng, network, count_calls):
    train(network, sparse(rng, 300, 8))
    bound = count_calls((Specialization, "bind"))
    train(network, sparse(rng, 310, 8))
    assert not bound
