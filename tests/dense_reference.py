"""Float64 references from SciPy for `cukern.functional`, and the accuracy that each dtype keeps."""

import ml_dtypes
import numpy as np
from scipy import signal, special, stats

#: Relative L2 error against float64, on zero-mean random input.
TOLERANCES = {"float64": 1e-12, "float32": 2e-6, "float16": 1e-3, "bfloat16": 8e-3}
DTYPES = tuple(TOLERANCES)
#: np.pad's name for each padding mode.
PAD_MODES = {
    "zeros": "constant",
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
    "symmetric": "symmetric",
}
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


def normal(rng, shape, dtype="float32", scale=1.0):
    return (scale * rng.normal(size=shape)).astype(dtype)


def wide(*arrays):
    return [None if array is None else np.asarray(array).astype(np.float64) for array in arrays]


def to_numpy(array):
    return array.get() if hasattr(array, "get") else array.cpu().numpy()


def relative_error(result, expected):
    result, expected = wide(result, expected)
    unit = np.abs(expected).max(initial=0) or 1
    return np.linalg.norm((result - expected) / unit) / (np.linalg.norm(expected / unit) or 1)


def assert_close(result, expected, dtype, tolerance=None):
    """A NaN fails, and so does one wrong value that the norm would hide among many right ones."""
    assert (result.shape, result.dtype) == (expected.shape, np.dtype(dtype))
    tolerance = tolerance or TOLERANCES[np.dtype(dtype).name]
    assert relative_error(result, expected) <= tolerance
    worst = np.abs(result.astype(np.float64) - expected).max(initial=0)
    assert worst <= 4 * tolerance * np.abs(expected).max(initial=0)


def assert_same_bits(result, expected):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    assert result.tobytes() == expected.tobytes()


def in_layout(function, layout, x, *arguments, **options):
    """Call a function in `layout`, on and for arrays whose channels come first."""
    if layout[1] == "C":
        return function(x, *arguments, **options)
    axis = 1 - len(layout)
    result = function(np.moveaxis(x, axis, -1), *arguments, layout=layout, **options)
    return np.moveaxis(result, -1, axis)


def correlate(
    x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1, padding_mode="zeros"
):
    """Take images or volumes, by the weight's number of axes."""
    x, weight, bias = wide(x, weight, bias)
    axes = weight.ndim - 2

    def every(steps):
        return ..., *(slice(None, None, step) for step in np.broadcast_to(steps, axes))

    reach = (np.array(weight.shape[2:]) - 1) * dilation
    spread = np.zeros((*weight.shape[:2], *reach + 1))
    spread[every(dilation)] = weight
    if isinstance(padding, str):
        padding = [(added // 2, added - added // 2) for added in reach * (padding == "same")]
    sides = [
        np.broadcast_to(each, 2) for each in ([padding] * axes if type(padding) is int else padding)
    ]
    grouped = np.split(np.pad(x, [(0, 0), (0, 0), *sides], PAD_MODES[padding_mode]), groups, axis=1)
    planes = [
        signal.correlate(grouped[index * groups // len(weight)], taps[None], "valid", "direct")
        for index, taps in enumerate(spread)
    ]
    result = np.concatenate(planes, axis=1)[every(stride)]
    return result if bias is None else (result.swapaxes(1, -1) + bias).swapaxes(1, -1)


def swish(x):
    (x,) = wide(x)
    return x * special.expit(x)


def normalize(x, groups, weight=None, bias=None, eps=1e-5, activation=None):
    x, weight, bias = wide(x, weight, bias)
    rows = x.reshape(len(x) * groups, -1)
    variance = rows.var(axis=1, keepdims=True)
    y = (stats.zscore(rows, axis=1) * np.sqrt(variance / (variance + eps))).reshape(x.shape)
    y = y if weight is None else y * weight[:, None, None]
    y = y if bias is None else y + bias[:, None, None]
    return swish(y) if activation else y


def normalize_pixels(x, weight=None, eps=1e-12, activation=None):
    x, weight = wide(x, weight)
    x = np.moveaxis(x, 1, -1)
    y = x / np.maximum(np.hypot.reduce(np.abs(x), axis=-1, keepdims=True), eps) * x.shape[-1] ** 0.5
    y = np.moveaxis(y if weight is None else y * weight, -1, 1)
    return swish(y) if activation else y


def attend(query, key, value, scale=None):
    query, key, value = wide(query, key, value)
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    return special.softmax(scale * query @ key.swapaxes(-1, -2), axis=-1) @ value


def patches(x, size, stride=(1, 1), padding=(0, 0), dilation=(1, 1)):
    padded = np.pad(x, [(0, 0), (0, 0), *zip(padding, padding, strict=True)])
    span = (np.array(size) - 1) * dilation + 1
    windows = np.lib.stride_tricks.sliding_window_view(padded, span, axis=(2, 3))
    windows = windows[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
    return windows.transpose(0, 2, 3, 4, 5, 1).reshape(len(x), -1, np.prod(size) * x.shape[1])
