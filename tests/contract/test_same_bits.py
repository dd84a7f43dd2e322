"""The same input gives the same bits, in whatever order blocks and threads run."""

import pytest
from contract.op import assert_same_results
from contract.ops import every_op

from cukern._runtime.device import Setting
from cukern._runtime.scope import imitating


@every_op()
def test_neither_earlier_calls_nor_the_order_of_threads_change_a_bit(kind):
    op = kind()
    expected = op.results()
    kind(size=2).results()
    assert_same_results(op.results(), expected)
    with imitating(Setting(reverse=True)):
        assert_same_results(kind().results(), expected)


@pytest.mark.gpu
@every_op()
def test_blocks_that_race_change_no_bit(kind):
    op = kind(size=kind.large)
    expected = op.results()
    for _ in range(5):
        assert_same_results(op.results(), expected)
