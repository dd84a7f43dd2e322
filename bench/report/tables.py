"""Generates the tables of docs/performance.md, and the README's figures, from bench/results.

A table replaces whatever stands between ``<!-- FAMILY TABLE -->`` and ``<!-- end -->``.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from . import records
from .limits import share_of_limit
from .records import Row

_ROOT = Path(__file__).parents[2]
PAGES = _ROOT / "docs" / "performance.md", _ROOT / "README.md"

Columns = dict[str, Callable[[Row], str]]

_MARKED = re.compile(r"(<!-- (\w+) (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _ms(key: str) -> Callable[[Row], str]:
    return lambda row: f"{row[key]:,.0f}" if row[key] >= 100 else f"{row[key]:#.3g}"


def _share(key: str) -> Callable[[Row], str]:
    return lambda row: f"{row[key]:.2%}" if row[key] else "0"


def _error(key: str) -> Callable[[Row], str]:
    return lambda row: f"{row[key]:.0e}".replace("e-0", "e-") if row[key] else "0"


def _optional(key: str, cell: Callable[[str], Callable[[Row], str]]) -> Callable[[Row], str]:
    return lambda row: cell(key)(row) if key in row else ""


def _shape(row: Row) -> str:
    return row["case"].removeprefix("iteration ")


def _speedup(ours: str, theirs: str) -> Callable[[Row], str]:
    return lambda row: f"{row[theirs] / row[ours]:.2f}x"


def _limit(row: Row) -> str:
    return "{:.0%} of {}".format(*found) if (found := share_of_limit(row)) else ""


_CALLS: Columns = {
    "case": lambda row: row["case"],
    "cukern, ms": _ms("ms"),
    "peer": lambda row: row.get("peer", ""),
    "peer, ms": _optional("peer_ms", _ms),
    "speed-up": lambda row: _speedup("ms", "peer_ms")(row) if "peer" in row else "",
    "share of the limit": _limit,
}

#: For each table, which rows it shows and its columns.
_TABLES: dict[str, tuple[Callable[[Row], bool], Columns]] = {
    "iterations": (
        lambda row: "fit_ms" in row,
        {
            "case": _shape,
            "cukern, ms": _ms("ms"),
            "flashlib, ms": _ms("peer_ms"),
            "speed-up": _speedup("ms", "peer_ms"),
            "share of the limit": _limit,
            "whole fit: cukern, ms": _ms("fit_ms"),
            "flashlib": _ms("peer_fit_ms"),
        },
    ),
    "mistakes": (
        lambda row: "wrong_at_0" in row,
        {
            "case": _shape,
            "cukern at 0": _share("wrong_at_0"),
            "cukern at 100": _share("wrong_at_100"),
            "flashlib at 0": _share("peer_wrong_at_0"),
            "flashlib at 100": _share("peer_wrong_at_100"),
        },
    ),
    "calls": (lambda row: "fit_ms" not in row, _CALLS),
    "defaults": (
        lambda row: "inertia" in row,
        {
            "case": _shape,
            "cukern, ms": _ms("ms"),
            "iterations": lambda row: str(row["n_iter"]),
            "inertia": lambda row: f"{row['inertia']:.5g}",
        },
    ),
    "jobs": (lambda row: "peer" in row or "inertia" not in row, _CALLS),
    "scale": (lambda row: True, {**_CALLS, "our GiB": _optional("gib", _ms)}),
    "others": (lambda row: "error" not in row, _CALLS),
    "layers": (
        lambda row: "error" in row,
        {**_CALLS, "case": _shape, "our error": _error("error")},
    ),
    "all": (lambda row: True, _CALLS),
    "decodes": (
        lambda row: "gib" in row,
        {
            **_CALLS,
            "our error": _error("error"),
            "its error": _error("peer_error"),
            "our GiB": _ms("gib"),
            "its GiB": _ms("peer_gib"),
        },
    ),
    "fits": (
        lambda row: "peer_n_iter" in row,
        {
            "matrix": _shape,
            "cukern, ms": _ms("ms"),
            "scikit-learn, ms": _ms("peer_ms"),
            "speed-up": _speedup("ms", "peer_ms"),
            "iterations": lambda row: str(row["n_iter"]),
            "scikit-learn's": lambda row: str(row["peer_n_iter"]),
            "difference in H": _error("difference"),
        },
    ),
    "alternatives": (
        lambda row: "im2col_ms" in row,
        {
            "case": _shape,
            "`conv2d`, ms": _ms("ms"),
            "`im2col` and `linear`, ms": _ms("im2col_ms"),
            "torch with TF32, ms": _optional("tf32_ms", _ms),
            "its error": _optional("tf32_error", _error),
        },
    ),
    "host": (
        lambda row: "torch_us" in row,
        {
            "call": _shape,
            "torch: median, µs": _ms("torch_us"),
            "torch: best": _ms("best_torch_us"),
            "CuPy: median, µs": _ms("cupy_us"),
            "CuPy: best": _ms("best_cupy_us"),
        },
    ),
}


def _render(family: str, name: str) -> str:
    if name == "losses":
        return _losses()
    if name == "headlines":
        return _headlines()
    if (run := records.load(family)) is None:
        return "No run of this benchmark is recorded.\n" if name == "machine" else ""
    if name == "machine":
        peers = ", ".join(f"{peer} {version}" for peer, version in run["versions"].items())
        return (
            f"Measured by `python -m bench {family}` on an {run['device']} at commit"
            f" `{run['commit']}`, with {peers}.\n"
        )
    shown, columns = _TABLES[name]
    rows = list(filter(shown, records.rows(family)))
    cells = {heading: list(map(cell, rows)) for heading, cell in columns.items()}
    return _table({heading: column for heading, column in cells.items() if any(column)}, "---:")


def _losses() -> str:
    """List every case in which something else was faster."""
    lost = []
    # Other cards' code is compared with our own, and is not expected to match it.
    for family in (each for each in records.FAMILIES if each != "cards"):
        for row in records.rows(family):
            case, ms = row["case"], row["ms"]
            rivals = (
                (case, row.get("peer"), ms, row.get("peer_ms")),
                (case, "torch with TF32", ms, row.get("tf32_ms")),
                (f"whole fit {_shape(row)}", "flashlib", row.get("fit_ms"), row.get("peer_fit_ms")),
            )
            lost += [
                (family, *names, f"{theirs / ours:.2f}x")
                for *names, ours, theirs in rivals
                if theirs and theirs < ours
            ]
    columns = zip(
        ("family", "case", "what is faster", "our speed"), zip(*lost, strict=True), strict=False
    )
    return _table(dict(columns), "---")


#: Whole jobs, by their family and case.
_JOBS = {
    ("kmeans", "fit from NumPy 1000000x128 k=1024 given init 5 iterations"): (
        "Five iterations of k-means on a 1,000,000 x 128 NumPy array, k=1024"
    ),
    ("search", "silhouette 200000x50 k=30 float32"): "The silhouettes of 200,000 rows",
    ("nmf", "pbmc3k_counts 2638x13714 float32"): "NMF of the sparse counts of 2,638 cells",
    ("consensus", "pbmc3k 2000 genes k=5..13 100 restarts"): (
        "900 restarts of consensus NMF on those cells, where the peer's time is extrapolated"
    ),
    ("vae", "decode standard 1024 bfloat16"): "Decoding a 1024 x 1024 image with FLUX.2's VAE",
    ("vae", "decode Wan 2.1 81x480x832 bfloat16"): "Decoding five seconds of video with Wan 2.1's",
    ("networks", "U-Net inference large float16"): "A sparse U-Net on eight rooms, maps included",
}


def _headlines() -> str:
    rows = [
        (name, _ms("ms")(row), row["peer"], _ms("peer_ms")(row))
        for (family, case), name in _JOBS.items()
        for row in records.rows(family)
        if row["case"] == case
    ]
    headings = "job", "cukern, ms", "peer", "peer, ms"
    return _table(dict(zip(headings, zip(*rows, strict=True), strict=False)), "---:")


def _table(columns: Mapping[str, Sequence[str]], rule: str) -> str:
    rules = ["---", *[rule] * (len(columns) - 1)]
    lines = list(columns), rules, *zip(*columns.values(), strict=True)
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def current_text(page: Path) -> str:
    return _MARKED.sub(
        lambda found: found[1] + _render(found[2], found[3]) + found[4], page.read_text()
    )


def rewrite_docs() -> None:
    for page in PAGES:
        page.write_text(current_text(page))
