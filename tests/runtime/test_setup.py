"""What a newcomer meets: the choice of device, the compiler, and the command line."""

import os
import re
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
from PIL import Image

import cukern
from cukern._runtime import scope

ROOT = Path(cukern.__file__).parent.parent
REMEDY = "cu12 or cu13|pip install|CUDA_VISIBLE_DEVICES"
TINY_CALL = """
import numpy as np
from cukern._linalg import magnitudes
from cukern._runtime import running_on
for _ in range(2):
    with running_on() as device:
        print(magnitudes(device.upload(np.array([2.0, -3.0])), "x").greatest)
"""


def python(*arguments, **environment):
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", **environment}
    command = [sys.executable, *arguments]
    return subprocess.run(
        command, env=environment, cwd=ROOT, capture_output=True, text=True, check=False
    )


def test_auto_falls_back_to_the_cpu_with_one_warning_that_gives_the_remedy():
    done = python("-W", "always", "-c", TINY_CALL, CUKERN_DEVICE="auto")
    assert done.stdout.split() == ["3.0", "3.0"]
    assert done.stderr.count("running its kernels on the CPU") == 1
    assert re.search(REMEDY, done.stderr)


def test_cuda_never_falls_back(monkeypatch):
    monkeypatch.setenv("CUKERN_DEVICE", "cuda")
    monkeypatch.setattr(scope, "cuda_problem", lambda: "CuPy is not installed.")
    with pytest.raises(RuntimeError, match=r"not usable. CuPy is not installed"):
        cukern.GpuKMeans(1).fit([[1.0]])


def test_the_suite_fails_on_the_cuda_device_without_a_gpu():
    done = python("-m", "pytest", "--device=cuda", "--collect-only", __file__)
    assert done.returncode != 0
    assert "The cuda device is not usable" in done.stderr


def test_an_unknown_device_is_named(monkeypatch):
    monkeypatch.setenv("CUKERN_DEVICE", "gpu")
    with pytest.raises(ValueError, match=r"CUKERN_DEVICE must be .* got 'gpu'"):
        cukern.GpuKMeans(1).fit([[1.0]])


@pytest.mark.parametrize(
    "call", [("-c", TINY_CALL), ("-m", "cukern", "info"), ("-m", "cukern", "demo")]
)
def test_a_missing_compiler_is_named_with_the_remedy(call):
    done = python(*call, CUKERN_DEVICE="auto", CXX="no-such-compiler")
    assert "no-such-compiler was not found. Install one" in done.stdout + done.stderr
    assert "-c" in call or "Traceback" not in done.stderr


def test_cache_folders_that_cannot_be_made_are_no_obstacle():
    folders = dict.fromkeys(["CUKERN_CACHE_DIR", "CUPY_CACHE_DIR"], f"{__file__}/cache")
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
    done = python("-c", TINY_CALL, CUKERN_DEVICE="auto", CUDA_VISIBLE_DEVICES=gpus, **folders)
    assert done.stdout.split() == ["3.0", "3.0"]


def test_info_says_which_device_is_in_use_and_why():
    lines = python("-m", "cukern", "info", CUKERN_DEVICE="auto").stdout.splitlines()
    assert lines[0].split() == ["device", "cpu"]
    assert re.search(REMEDY, lines[1])


def test_the_demos_warning_comes_before_its_tables(monkeypatch, capsys):
    from cukern import _demo

    monkeypatch.setenv("CUKERN_DEVICE", "auto")
    monkeypatch.setattr(scope, "cuda_problem", lambda: "This demo has no GPU.")
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning, match="on the CPU"):
        _demo.run_demo(Path("never.png"))
    assert not capsys.readouterr().out


def test_the_demo_agrees_with_its_peers_and_saves_a_picture(tmp_path, monkeypatch, capsys):
    from cukern.__main__ import main

    monkeypatch.setattr(sys, "argv", ["cukern", "demo", "--output", str(tmp_path / "demo.png")])
    main()
    lines = capsys.readouterr().out.splitlines()
    errors = [float(found[1]) for line in lines if (found := re.search(r" (\d\.\de.\d+) ", line))]
    assert errors == pytest.approx([0] * 6, abs=1e-6)
    gaps, programs = (
        next(line.split() for line in lines if text in line) for text in ("hidden", "genes")
    )
    assert float(gaps[-2]) < 0.8 * float(gaps[-1])
    assert float(programs[-1]) > 0.95
    rows = [line.split() for line in lines if " k=" in line]
    assert [row[0] for row in rows] == ["digits", "colors", "strokes"]
    assert [float(row[4]) for row in rows] == pytest.approx([1, 1, 1], abs=0.01)
    repainted = Image.open(tmp_path / "demo.png").crop((640, 0, 1280, 427))
    assert len(repainted.getcolors()) == 16
