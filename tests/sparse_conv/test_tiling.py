"""The choice of tiles and split-K, which needs no device."""

import itertools

import numpy as np
import pytest

from cukern._layers.weights import Filters
from cukern._runtime import Limits
from cukern._runtime.device import SHARED_BYTES
from cukern.sparse._conv.tiling import choose, choose_width, compiled_tiles, schedule

HOPPER = Limits(132, SHARED_BYTES[90], has_setmaxnreg=True)


def plan_for(map_tiles, channels, limits=HOPPER, dtype="f2", taps=27, split_k=None):
    width = choose_width(channels, False, np.dtype(dtype), limits)
    weight = Filters(np.dtype(dtype), 1, channels, channels, (taps, 1, 1), False, width)
    choice = choose(map_tiles, weight, split_k, limits)
    return choice.tile, schedule(choice, weight, limits)


@pytest.mark.parametrize("capability", SHARED_BYTES)
@pytest.mark.parametrize("itemsize", [2, 4])
def test_every_layer_gets_a_tile_that_fits_the_card(capability, itemsize):
    limits = Limits(40, SHARED_BYTES[capability], has_setmaxnreg=capability == 90)
    for map_tiles, channels in itertools.product([0, 1, 100, 10**5], range(8, 1100, 7)):
        tile, plan = plan_for(map_tiles, channels, limits, f"f{itemsize}")
        assert tile in compiled_tiles(itemsize)
        assert tile.shared_bytes(itemsize, limits) < limits.shared_bytes
        assert min(plan.stages, plan.items) >= 2


def test_only_a_grid_too_small_for_the_card_is_split():
    assert plan_for(1000, 256)[1].split_k == plan_for(66, 256)[1].split_k == 1
    tile, plan = plan_for(10, 256)
    assert 100 < 10 * 256 // tile.rows * plan.panels * plan.split_k <= 132


def test_a_forced_split_is_kept_within_what_the_sum_allows():
    assert plan_for(1000, 64, split_k=4)[1].split_k == 4
    assert plan_for(1000, 64, split_k=100)[1].split_k == 27
    assert plan_for(1000, 1024, taps=343, split_k=1)[1].split_k == 6
