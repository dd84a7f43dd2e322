"""The recorded runs: a file for each family, with a row for each case."""

import json
from pathlib import Path
from typing import Any

FAMILIES = (
    *("kmeans", "kmeans_jobs", "search", "nmf", "nmf_jobs", "consensus", "programs", "scale"),
    *("functional", "sparse", "training", "networks", "vae", "shapes", "cards"),
)
FOLDER = Path(__file__).parents[1] / "results"

Row = dict[str, Any]


def load(family: str) -> dict[str, Any] | None:
    path = FOLDER / f"{family}.json"
    return json.loads(path.read_text()) if path.exists() else None


def save(family: str, run: dict[str, Any]) -> None:
    (FOLDER / f"{family}.json").write_text(json.dumps(run, indent=1) + "\n")


def rows(family: str) -> list[Row]:
    """Return a family's rows, each with the card that it ran on as `device`."""
    run = load(family)
    return [row | {"device": run["device"]} for row in run["rows"]] if run else []
