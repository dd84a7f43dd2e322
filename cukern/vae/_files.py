"""Opens a checkpoint from a file, a diffusers folder or Hugging Face. Nothing is unpickled."""

import importlib
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ._checkpoint import Checkpoint
from ._config import Config, check_config

_WEIGHTS = tuple(
    f"diffusion_pytorch_model{variant}.safetensors" for variant in ("", ".bf16", ".fp16")
)
_PICKLES = (".bin", ".ckpt", ".pkl", ".pt", ".pth")
_FLOATS = ("F64", "F32", "F16", "BF16")
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@contextmanager
def open_checkpoint(source: Any, subfolder: str | None, changes: Config) -> Iterator[Checkpoint]:
    safetensors = _import("safetensors")
    check_config(changes)
    weights, config_file = _locate(source, subfolder)
    config = check_config(changes, _read_config(config_file))
    try:
        file = safetensors.safe_open(weights, "np")
    except safetensors.SafetensorError as error:
        raise ValueError(f"{weights} is truncated, or is not a safetensors file: {error}") from None

    def read(key: str) -> Any:
        if (dtype := file.get_slice(key).get_dtype()) not in _FLOATS:
            raise TypeError(f"The tensor {key} must be one of {', '.join(_FLOATS)}, got {dtype}.")
        return file.get_tensor(key)

    with file:
        keys = file.keys()
        yield Checkpoint({key: file.get_slice(key).get_shape() for key in keys}, read, config)


def _locate(source: Any, subfolder: str | None) -> tuple[Path, Path | None]:
    """Return the files of the weights and of the config."""
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"path_or_repo must be a path or a name, got {type(source).__name__}.")
    path = Path(source).expanduser()
    if path.is_dir():
        return _search(
            source, subfolder, lambda name: path / name if (path / name).is_file() else None
        )
    if path.suffix in _PICKLES:
        raise ValueError(f"{source} is a pickle, which could run code. Convert it to safetensors.")
    if path.is_file():
        if subfolder is not None:
            raise ValueError(
                f"subfolder must be None for the single file {source}, got {subfolder!r}."
            )
        return path, path.with_name("config.json") if path.name in _WEIGHTS else None
    if path.suffix == ".safetensors" or not (
        isinstance(source, str) and _REPOSITORY.fullmatch(source)
    ):
        raise FileNotFoundError(f"path_or_repo names no file, folder or repository: {source}")
    return _download(source, subfolder)


def _search(
    source: Any, subfolder: str | None, fetch: Callable[[str], Path | None]
) -> tuple[Path, Path | None]:
    """A pipeline keeps its VAE in ``vae``, and may have another model at its top."""
    folders = ("vae", "") if subfolder is None else (subfolder,)
    for folder in map(Path, folders):
        for name in _WEIGHTS:
            if weights := fetch((folder / name).as_posix()):
                return weights, fetch((folder / "config.json").as_posix())
    raise FileNotFoundError(
        f"{source} has no {_WEIGHTS[0]} in {' or '.join(repr(each or '.') for each in folders)}."
        " Pass the path of a safetensors file; a pickle, such as a .bin file, is never loaded."
    )


def _download(repository: str, subfolder: str | None) -> tuple[Path, Path | None]:
    hub, errors = _import("huggingface_hub"), _import("huggingface_hub.errors")
    unreached = []

    def fetch(name: str) -> Path | None:
        try:
            return Path(hub.hf_hub_download(repository, name))
        except errors.LocalEntryNotFoundError as error:
            unreached.append(error)
        except errors.EntryNotFoundError:
            pass
        return None

    try:
        return _search(repository, subfolder, fetch)
    except FileNotFoundError:
        if not unreached:
            raise
        raise FileNotFoundError(
            f"{repository} is not a folder, is not in Hugging Face's cache, and could not be"
            " downloaded."
        ) from unreached[0]


def _read_config(path: Path | None) -> Config:
    if path is None or not path.is_file():
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} is truncated, or is not a JSON object: {error}") from None


def _import(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"from_pretrained needs {name}, which is in the extra vae: pip install {name}"
        ) from error
