"""Each of the convolution's tiles, loaders and stores, on each kind of card."""

import pytest
from dense_reference import DTYPES, assert_close, correlate, in_layout, normal

from cukern.functional import _convolve, _weights, conv2d
from cukern.functional._tiling import TILES

LAYOUTS = "NCHW", "NHWC"


def check(rng, dtype, layout, shape, filters, taps, **options):
    x = normal(rng, shape, dtype)
    weight = normal(rng, (filters, shape[1] // options.get("groups", 1), *taps), dtype, 0.1)
    bias = normal(rng, filters, dtype)
    result = in_layout(conv2d, layout, x, weight, bias, **options)
    assert_close(result, correlate(x, weight, bias, **options), dtype)


@pytest.fixture
def force_tile(device, monkeypatch):
    def force(tile):
        if tile.slots(device.limits) < 2:
            pytest.skip("this card has no room for the tile")
        monkeypatch.setattr(_weights, "choose_width", lambda *arguments: tile.width)
        monkeypatch.setattr(_convolve, "choose_tile", lambda *arguments: tile)

    def forget_plans():
        _convolve.plan_conv2d.cache_clear()
        _weights.plan_packing.cache_clear()

    forget_plans()
    yield force
    forget_plans()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("tile", TILES, ids=lambda tile: "-".join(map(str, vars(tile).values())))
def test_every_tile_gives_scipys_result(force_tile, rng, dtype, tile):
    force_tile(tile)
    for layout in LAYOUTS:
        check(rng, dtype, layout, (1, 24, 17, 19), tile.width + 8, (3, 3), padding=1)


@pytest.mark.parametrize("dtype", DTYPES[1:])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("taps", [(3, 3), (2, 1)])
def test_channels_need_not_fill_a_vector(card, rng, dtype, layout, taps):
    check(rng, dtype, layout, (2, 2 * 35, 9, 18), 2 * 7, taps, groups=2, padding_mode="reflect")


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("taps", [(3, 3), (5, 4)])
def test_a_long_float32_sum_is_taken_in_segments(card, rng, layout, taps):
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
