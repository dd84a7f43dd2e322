"""Only sound binaries from a private folder are loaded, and nothing else is an obstacle."""

import os
import shutil
import sys
import threading

import pytest

from cukern._runtime import disk_cache, progress
from cukern._runtime.cpu import compiler
from cukern._runtime.disk_cache import Binary, load_cached


@pytest.fixture
def load(tmp_path):
    def load(root=tmp_path / "cache", during=lambda: None):
        """Return whether the binary had to be built."""
        built = []

        def build():
            built.append(during())
            return Binary(b"code" * 100, "name")

        loaded = load_cached(root, "key", build, lambda file, symbol: (file.read_bytes(), symbol))
        assert loaded == (b"code" * 100, "name")
        return bool(built)

    return load


def files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("which", [0, 1])
@pytest.mark.parametrize("kept", [0, 30, -1])
def test_a_truncated_file_is_built_again(load, tmp_path, which, kept):
    assert [load(), load()] == [True, False]
    file = files(tmp_path)[which]
    file.write_bytes(file.read_bytes()[:kept])
    assert [load(), load()] == [True, False]


def test_a_truncated_library_is_never_mapped(tmp_path, monkeypatch):
    source = 'extern "C" int answer() { return 42; }'
    monkeypatch.setenv("CUKERN_CACHE_DIR", str(tmp_path / "first"))
    compiler.load_library(source)
    shutil.copytree(tmp_path / "first", tmp_path / "second")
    os.truncate(max(files(tmp_path / "second"), key=os.path.getsize), 1000)
    monkeypatch.setenv("CUKERN_CACHE_DIR", str(tmp_path / "second"))
    assert compiler.load_library(source).answer() == 42


def test_a_folder_that_is_removed_at_any_time_is_made_again(load, tmp_path):
    def remove():
        shutil.rmtree(tmp_path / "cache")

    assert [load(during=remove), load()] == [True, False]
    remove()
    assert [load(), load()] == [True, False]


@pytest.mark.parametrize("opened", ["cache", "cache/*"])
def test_a_folder_that_anyone_can_write_to_is_not_used(load, tmp_path, opened):
    load()
    next(tmp_path.glob(opened)).chmod(0o777)
    assert [load(), load()] == [True, True]


def test_a_shared_folder_with_the_sticky_bit_has_a_private_one_for_each_user(load, tmp_path):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache").chmod(0o1777)
    assert [load(), load()] == [True, False]
    assert [each.stat().st_mode & 0o777 for each in (tmp_path / "cache").iterdir()] == [0o700]


def test_another_users_folder_is_not_used(load, tmp_path, monkeypatch):
    load()
    own, other = next((tmp_path / "cache").iterdir()), os.geteuid() + 1
    own.rename(own.with_name(f"kernels-{other}"))
    monkeypatch.setattr(os, "geteuid", lambda: other)
    assert [load(), load()] == [True, True]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_long_compilation_is_announced_once_to_a_terminal(
    load, tmp_path, monkeypatch, capsys, is_terminal
):
    def wait_for_the_timer():
        for thread in threading.enumerate():
            if isinstance(thread, threading.Timer) and thread.interval <= 0:
                thread.join()

    monkeypatch.setattr(disk_cache, "_notice", progress.CompileNotice())
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    assert load(tmp_path / "quick")
    assert not capsys.readouterr().err
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    assert all(load(tmp_path / name, wait_for_the_timer) for name in ("slow", "slower"))
    assert capsys.readouterr().err.count("is compiling kernels") == is_terminal
