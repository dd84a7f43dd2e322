"""The choices of tiles and working memory, which need no kernel to check."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest

from cukern._runtime import Limits, running_on
from cukern._runtime.device import SHARED_BYTES
from cukern._runtime.kernel import Specialization
from cukern.functional._attention import launch as attention_launch
from cukern.functional._checks import Images
from cukern.functional._conv import tiling
from cukern.functional._conv.geometry import ConvOptions, lay_out
from cukern.functional._norm import group as norm_launch

FLOAT16, FLOAT32 = np.dtype(np.float16), np.dtype(np.float32)


@pytest.fixture(params=SHARED_BYTES)
def limits(request):
    return Limits(132, SHARED_BYTES[request.param], has_setmaxnreg=request.param == 90)


@pytest.mark.parametrize("dtype", [FLOAT16, FLOAT32])
def test_every_convolution_gets_a_tile_that_fits_twice(limits, dtype):
    for filters, side, taps in product(range(1, 600, 5), (1, 30, 2000), (1, 3)):
        conv = lay_out(
            Images(1, 64, side, side, False),
            (taps, taps),
            ConvOptions(padding=((1, 1), (1, 1))),
            1,
            filters,
        )
        width = tiling.choose_width(filters, False, dtype, limits)
        tile = tiling.choose_tile(conv, width, dtype, limits)
        assert tile.stages(dtype.itemsize, limits) >= 2
        assert tile.shared_bytes(dtype.itemsize, limits) < limits.shared_bytes
        assert tile.window == tiling.GATHER or taps == 3


def test_every_head_gets_pipelines_that_fit_and_cannot_deadlock(limits):
    for head_dim, dtype in product(range(0, 1100, 3), (FLOAT16, FLOAT32)):
        width = attention_launch.choose_width(head_dim, dtype.itemsize, False, limits)
        stages = attention_launch.choose_stages(head_dim, width, dtype, limits)
        kept = head_dim * dtype.itemsize * 128 * (stages.for_queries + stages.for_keys)
        # A 16-bit stage is released only after the next is full, unless the queries are resident.
        assert 4 // dtype.itemsize <= stages.for_queries <= 8 or kept <= stages.nbytes
        assert 2 <= stages.for_keys <= 8
        if width == 256 and not limits.has_setmaxnreg:  # Its consumers copy two steps ahead.
            assert stages.for_keys > 2
            assert stages.for_queries >= min(3, head_dim / 64)
        assert stages.nbytes < limits.shared_bytes


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_group_norms_working_memory_is_less_than_its_input(monkeypatch, layout):
    monkeypatch.setattr(Specialization, "bind", lambda *fixed: lambda *arrays: None)
    asked = []
    call = SimpleNamespace(stream=0, scratch=lambda shape, dtype: asked.append(8 * np.prod(shape)))
    sizes = product((1, 5000), (1, 16), (1, 3, 8, 20_000), (1, 15, 16, 65, 256, 10_000))
    with running_on() as device:
        for batch, groups, size, pixels in sizes:
            asked.clear()
            shape = Images(batch, groups * size, pixels, 1, layout == "NHWC").shape
            uncached = norm_launch.plan_group_norm.__wrapped__
            uncached(device, shape, FLOAT16, layout, groups, 0.0, False).run(call, *[None] * 4)
            assert sum(asked) < 2 * np.prod(shape)
