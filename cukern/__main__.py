"""The command line: ``python -m cukern`` with ``info``, ``demo`` or ``run``."""

import argparse
import importlib.util
import runpy
import sys
from pathlib import Path

from ._about import device_report, show_versions
from ._accelerate import accelerate


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m cukern")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("info", help="say which device is in use, and why")
    demo = commands.add_parser("demo", help="cluster, search, factorize and filter some data")
    demo.add_argument(
        "--output", type=Path, default=Path("cukern-demo.png"), help="where to save the picture"
    )
    run = commands.add_parser("run", help="run a script with scikit-learn accelerated")
    run.add_argument("--spconv", action="store_true", help="also stand in for spconv")
    run.add_argument("--verbose", action="store_true", help="say where each call runs")
    run.add_argument("program", nargs=argparse.REMAINDER, help="SCRIPT [ARGUMENT ...]")
    arguments = parser.parse_args()
    if arguments.command == "info":
        show_versions()
    elif arguments.command == "run":
        _run(run, arguments)
    else:
        _demo(demo, arguments)


def _run(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
    program = arguments.program[arguments.program[:1] == ["--"] :]
    if not program or not (script := Path(program[0])).exists():
        parser.error(f"there is no script {program[0]}" if program else "SCRIPT is required")
    # As `python SCRIPT` would. The working folder is first on the path, because of -m.
    sys.argv[:] = program
    if not sys.flags.safe_path:
        sys.path[:1] = [str(script.resolve().parent)] if script.is_file() else []
    if arguments.spconv:
        from .torch import install_as_spconv

        install_as_spconv()
    accelerate(verbose=arguments.verbose)
    runpy.run_path(str(script.absolute()), run_name="__main__")


def _demo(parser: argparse.ArgumentParser, arguments: argparse.Namespace) -> None:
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
