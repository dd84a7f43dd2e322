"""The dtype sets the accuracy, on every card and at any magnitude."""

import pytest
from contract.ops import OPS, every_op


@pytest.mark.parametrize(("kind", "dtype"), [(kind, each) for kind in OPS for each in kind.dtypes])
def test_each_dtype_keeps_its_accuracy(kind, dtype):
    op = kind(dtype)
    op.check(op.results())


@every_op()
def test_each_cards_tile_product_and_shared_memory_keep_it(kind, card):
    op = kind()
    op.check(op.results())


@pytest.mark.gpu
@every_op()
def test_each_card_keeps_it_across_many_blocks(kind, card):
    op = kind(size=kind.large)
    op.check(op.results())


@every_op(lambda kind: kind.scalable)
@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_float32_keeps_it_at_extreme_magnitudes(kind, scale):
    op = kind()
    scaled = {name: scale * op.arguments[name] for name in op.scalable}
    op.check(op.results(**scaled), **scaled)
