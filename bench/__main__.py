"""Runs a family's benchmark, records it, and rewrites the tables and the chart in docs."""

import argparse
import importlib
import os
import subprocess
from importlib import metadata

from .report import chart, records, tables


def current_commit() -> str:
    command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    described = subprocess.run(command, capture_output=True, text=True, check=False)
    return described.stdout.strip() or "unknown"


def record(family: str, commit: str) -> None:
    import cupy

    os.environ["CUKERN_DEVICE"] = "cuda"  # Fail without a GPU, rather than time the cpu device.
    module = importlib.import_module(f"bench.{family}")
    card = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())["name"].decode()
    versions, rows = {name: metadata.version(name) for name in module.PEERS}, []
    result = {"device": card, "commit": commit, "versions": versions, "rows": rows}
    for row in module.run():
        ratio = f"{row['peer_ms'] / row['ms']:.2f}x {row['peer']}" if "peer" in row else ""
        print(f"{row['case']:62}{row['ms']:10.3f} ms  {ratio}", flush=True)
        rows.append(row)
        # After each row, so that a run which is cut short leaves what it has measured.
        records.save(family, result)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "family", nargs="?", choices=records.FAMILIES, help="omit to rewrite the docs only"
    )
    parser.add_argument("--commit", help="what to record when this is not a git checkout")
    arguments = parser.parse_args()
    if arguments.family:
        record(arguments.family, arguments.commit or current_commit())
    tables.rewrite_docs()
    chart.redraw()


if __name__ == "__main__":
    main()
