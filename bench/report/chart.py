"""Draws the README's chart from the recorded results."""

from pathlib import Path

from . import records

CHART = Path(__file__).parents[2] / "docs" / "headline.svg"
#: The family and the case of each bar, what to call it and its peer, and the key of its times.
_BARS = (
    *(
        (
            "kmeans",
            f"iteration 1000000x128 k=1024 {dtype}",
            f"k-means {part}, {dtype}",
            "flashlib",
            key,
        )
        for dtype in ("float32", "float16")
        for part, key in (("fit of 10 iterations", "fit_ms"), ("iteration", "ms"))
    ),
    (
        "nmf",
        "iteration dense 100000x2000 k=64",
        "NMF iteration",
        "its two products in cuBLAS",
        "ms",
    ),
    (
        "consensus",
        "iteration 10000x2000 k=10 100 restarts",
        "Iteration of 100 NMF restarts",
        "their products in cuBLAS",
        "ms",
    ),
    ("functional", "conv3x3 128>128 at 1024 float32", "conv2d, float32", "PyTorch, TF32 off", "ms"),
    ("functional", "conv3x3 128>128 at 1024 bfloat16", "conv2d, bfloat16", "cuDNN", "ms"),
    ("vae", "decode standard 1024 bfloat16", "FLUX.2 VAE decode", "compiled diffusers", "ms"),
    ("sparse", "submanifold sphere512 C=128 float16", "Sparse convolution", "spconv-triton", "ms"),
    ("networks", "U-Net training large float16", "Sparse U-Net training", "spconv", "ms"),
)


def speedups() -> list[tuple[str, float, str]]:
    """Return each bar's name, length and label. A case that is not recorded has no bar."""
    found = [
        (name, row[f"peer_{key}"] / row[key], peer)
        for family, case, name, peer, key in _BARS
        for row in records.rows(family)
        if row["case"] == case
    ]
    return [(name, ratio, f"{ratio:.2f}x against {peer}") for name, ratio, peer in found]


def redraw() -> None:
    from matplotlib import figure, rc_context

    names, ratios, labels = zip(*speedups(), strict=True)
    cards = sorted({row["device"] for family, *_ in _BARS for row in records.rows(family)})
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "cukern", "font.size": 10}):
        ax = figure.Figure(figsize=(8.5, 4.2), layout="constrained").subplots()
        ax.bar_label(ax.barh(names, ratios, 0.65, color="#2f6f9f"), labels, padding=6)
        ax.axvline(1, color="#999999", linewidth=1, zorder=0)
        ax.set(xlim=(0, 1.75 * max(ratios)), xticks=range(int(max(ratios)) + 1))
        ax.set_title(f"Speed-up over a GPU peer, on an {' or '.join(cards)}", loc="left")
        ax.invert_yaxis()
        ax.tick_params(axis="y", length=0)
        ax.spines[["top", "right"]].set_visible(False)
        ax.figure.savefig(CHART, metadata={"Date": None, "Creator": None})
