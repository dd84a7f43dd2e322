"""The command line: ``python -m cukern info`` and ``python -m cukern demo``."""

import argparse
import importlib.util
from pathlib import Path

from ._about import device_report, show_versions


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m cukern")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="say which device is in use, and why")
    demo = commands.add_parser("demo", help="cluster, factorize and filter real data")
    demo.add_argument(
        "--output", type=Path, default=Path("cukern-demo.png"), help="where to save the picture"
    )
    arguments = parser.parse_args()
    if arguments.command == "info":
        show_versions()
        return
    if importlib.util.find_spec("PIL") is None:
        parser.error("the demo needs Pillow: pip install pillow")
    if arguments.output.suffix.lower() != ".png" or not arguments.output.parent.is_dir():
        parser.error(f"--output must be a .png file in an existing folder, got {arguments.output}")
    if (report := device_report())["device"] == "none":
        parser.error(report["because"])
    from ._demo import run_demo

    run_demo(arguments.output)


if __name__ == "__main__":
    main()
