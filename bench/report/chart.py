"""Draws the README's chart from the recorded results."""

from pathlib import Path

from . import records

CHART = Path(__file__).parents[2] / "docs" / "headline.svg"
#: The family and the case of each bar, and what to call it and its peer.
_BARS = (
    ("kmeans", "iteration 1000000x128 k=1024 float32", "k-means iteration, float32", "flashlib"),
    ("kmeans", "iteration 1000000x128 k=1024 float16", "k-means iteration, float16", "flashlib"),
    ("nmf", "iteration dense 100000x2000 k=64", "NMF iteration", "its two products in cuBLAS"),
    (
        "consensus",
        "iteration 10000x2000 k=10 100 restarts",
        "100 NMF restarts",
        "their products in cuBLAS",
    ),
    ("functional", "conv3x3 128>128 at 1024 float32", "conv2d, float32", "PyTorch, TF32 off"),
    ("functional", "conv3x3 128>128 at 1024 bfloat16", "conv2d, bfloat16", "cuDNN"),
    ("vae", "decode standard 1024 bfloat16", "FLUX.2 VAE decode", "compiled diffusers"),
    ("sparse", "submanifold sphere512 C=128 float16", "Sparse convolution", "spconv-triton"),
    ("training", "U-Net step room float16", "Sparse U-Net training", "spconv-triton"),
)


def speedups() -> list[tuple[str, float, str]]:
    """Return each bar's name, length and label. A case that is not recorded has no bar."""
    found = [
        (name, row["peer_ms"] / row["ms"], peer)
        for family, case, name, peer in _BARS
        for row in records.rows(family)
        if row["case"] == case
    ]
    return [(name, ratio, f"{ratio:.2f}x against {peer}") for name, ratio, peer in found]


def redraw() -> None:
    from matplotlib import figure, rc_context

    names, ratios, labels = zip(*speedups(), strict=True)
    cards = sorted({row["device"] for family, *_ in _BARS for row in records.rows(family)})
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "cukern", "font.size": 10}):
        ax = figure.Figure(figsize=(8.5, 3.6), layout="constrained").subplots()
        ax.bar_label(ax.barh(names, ratios, 0.65, color="#2f6f9f"), labels, padding=6)
        ax.axvline(1, color="#999999", linewidth=1, zorder=0)
        ax.set(xlim=(0, 1.55 * max(ratios)), xticks=range(int(max(ratios)) + 1))
        ax.set_title(f"Speed-up over a GPU peer, on an {' or '.join(cards)}", loc="left")
        ax.invert_yaxis()
        ax.tick_params(axis="y", length=0)
        ax.spines[["top", "right"]].set_visible(False)
        ax.figure.savefig(CHART, metadata={"Date": None, "Creator": None})
