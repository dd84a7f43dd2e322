"""Each of the convolution's tiles, loaders and stores, on each kind of card."""

from dataclasses import astuple

import numpy as np
import pytest
from cards import CARDS
from dense_reference import DTYPES, assert_close, correlate, in_layout, normal

from cukern._runtime import Limits, clear_plans
from cukern.functional import conv2d, conv3d, linear
from cukern.functional._conv import launch as conv_launch
from cukern.functional._conv import tiling, weights
from cukern.functional._conv.tiling import TILES, WIDE_HALO

LAYOUTS, LAYOUTS_3D = ("NCHW", "NHWC"), ("NCDHW", "NDHWC")


def check(rng, dtype, layout, shape, filters, taps, **options):
    x = normal(rng, shape, dtype)
    weight = normal(rng, (filters, shape[1] // options.get("groups", 1), *taps), dtype, 0.1)
    bias = normal(rng, filters, dtype)
    result = in_layout(conv2d if len(taps) == 2 else conv3d, layout, x, weight, bias, **options)
    assert_close(result, correlate(x, weight, bias, **options), dtype)


@pytest.fixture
def force_tile(device, monkeypatch):
    def force(tile):
        monkeypatch.setattr(weights, "choose_width", lambda *arguments: tile.width)
        monkeypatch.setattr(conv_launch, "choose_tile", lambda *arguments: tile)

    clear_plans()
    yield force
    clear_plans()


@pytest.mark.parametrize(
    ("card", "tile", "dtype"),
    [
        pytest.param(card, tile, dtype, id="-".join(map(str, (card, *astuple(tile), dtype))))
        for dtype, itemsize in {"float32": 4, "bfloat16": 2}.items()
        for tile in TILES
        for card, setting in CARDS.items()
        if tile.shared_bytes(itemsize, Limits(1, setting.shared_bytes, setting.capability == 90))
    ],
    indirect=["card"],
)
def test_every_tile_gives_scipys_result(force_tile, rng, dtype, tile):
    force_tile(tile)
    taps = (5, 5) if tile.window == WIDE_HALO else (3, 3)
    for layout in LAYOUTS:
        check(rng, dtype, layout, (1, 24, 17, 19), tile.width + 8, taps, padding="same")


@pytest.mark.parametrize("dtype", DTYPES[1:])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("taps", [(3, 3), (2, 1)])
def test_channels_need_not_fill_a_vector(card, rng, dtype, layout, taps):
    check(rng, dtype, layout, (2, 2 * 35, 9, 18), 2 * 7, taps, groups=2, padding_mode="reflect")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("taps", [(3, 3), (5, 4), (5, 5)])
def test_each_line_of_a_float32_weight_has_its_scales(card, rng, layout, taps):
    check(rng, "float32", layout, (1, 530, 6, 5), 5, taps, padding="same")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("channels", "filters", "taps", "options"),
    [
        (1, 1, (13, 4), {"padding": "same", "padding_mode": "symmetric"}),
        (3, 8, (3, 3), {"padding": 1}),
        (6, 6, (7, 2), {"groups": 6, "padding": (3, 0), "padding_mode": "circular"}),
        (4, 10, (2, 3), {"groups": 2, "stride": (2, 3), "dilation": (3, 1), "padding": 2}),
    ],
)
def test_few_channels_take_plain_arithmetic(rng, dtype, layout, channels, filters, taps, options):
    check(rng, dtype, layout, (2, channels, 19, 11), filters, taps, **options)


@pytest.mark.parametrize("dtype", DTYPES[2:])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("channels", "filters", "taps", "options"),
    [
        (6, 64, (3, 3), {"padding": 1}),
        (3, 90, (7, 7), {"stride": 2, "padding": 3, "padding_mode": "reflect"}),
        (1, 131, (5, 11), {"padding": "same", "padding_mode": "circular"}),
        (14, 38, (4, 2), {"groups": 2, "stride": (2, 3), "dilation": (3, 2), "padding": 2}),
    ],
)
def test_few_channels_go_by_rows_of_taps(
    card, rng, dtype, layout, channels, filters, taps, options
):
    groups = options.get("groups", 1)
    assert not tiling.is_direct(
        channels // groups, filters // groups, np.prod(taps), np.dtype("f2")
    )
    check(rng, dtype, layout, (2, channels, 19, 13), filters, taps, **options)


@pytest.mark.parametrize("layout", LAYOUTS_3D)
@pytest.mark.parametrize(
    ("dtype", "channels", "filters", "taps", "stride"),
    [
        pytest.param("bfloat16", 24, 20, (3, 3, 3), 1, id="halo"),
        pytest.param("float32", 35, 20, (3, 3, 3), (2, 1, 1), id="float32 halo"),
        pytest.param("float16", 9, 5, (2, 3, 3), 1, id="folded halo"),
        pytest.param("float32", 40, 7, (3, 2, 1), (1, 2, 3), id="gather"),
        pytest.param("float16", 3, 20, (2, 3, 9), 2, id="rows of taps"),
        pytest.param("float64", 3, 5, (3, 2, 3), 1, id="direct"),
    ],
)
def test_each_depth_tap_reads_its_own_frame(
    card, rng, layout, dtype, channels, filters, taps, stride
):
    padding = (2, 1), (0, 1), 1
    check(
        rng, dtype, layout, (2, channels, 3, 9, 17), filters, taps, padding=padding, stride=stride
    )


def test_rows_of_taps_are_packed_from_either_weight_layout(rng):
    x, weight = normal(rng, (1, 3, 9, 12), "float16"), normal(rng, (20, 3, 2, 9), "float16")
    result = conv2d(x, weight.transpose(0, 2, 3, 1), weight_layout="OHWI")
    assert_close(result, correlate(x, weight), "float16")


@pytest.mark.parametrize("dtype", DTYPES[1:])
@pytest.mark.parametrize("channels", [9, 19, 34, 67])
@pytest.mark.parametrize("taps", [(3, 3), (1, 1)])
def test_odd_channels_take_nothing_from_the_next_pixel(card, rng, dtype, channels, taps):
    x = normal(rng, (3, channels, 11, 14), dtype)
    weight = normal(rng, (channels + 2, channels, *taps), dtype, 0.1)
    expected = correlate(x[1:2], weight)
    x[::2] = np.nan
    assert_close(in_layout(conv2d, "NHWC", x, weight)[1:2], expected, dtype)


@pytest.fixture
def three_slices(device, monkeypatch):
    """Use split-K for every tile that allows it."""
    asked = []
    monkeypatch.setattr(tiling, "choose_split_k", lambda *sizes: asked.append(sizes) or 3)
    monkeypatch.setattr(tiling, "ATOMS_M", (1,))
    clear_plans()
    yield
    clear_plans()
    assert asked


@pytest.mark.parametrize("dtype", DTYPES[1:])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("filters", "taps"), [(72, (3, 3)), (10, (3, 3)), (38, (2, 1))])
def test_split_k_slices_add_up(card, three_slices, rng, dtype, layout, filters, taps):
    check(rng, dtype, layout, (2, 2 * 200, 5, 6), filters, taps, groups=2, padding=1)


@pytest.mark.parametrize("layout", LAYOUTS_3D)
def test_slices_of_a_volume_add_up(card, three_slices, rng, layout):
    check(rng, "float16", layout, (2, 200, 3, 4, 5), 5, (2, 3, 3), padding=1)


def test_slices_of_a_long_float32_sum_add_up(card, three_slices, rng):
    x, weight = normal(rng, (5, 14_001), "float32"), normal(rng, (19, 14_001), "float32")
    assert_close(linear(x, weight), x.astype(float) @ weight.astype(float).T, "float32")
