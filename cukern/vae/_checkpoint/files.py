"""Opens a checkpoint from a file, a diffusers folder or Hugging Face. Nothing is unpickled."""

import importlib
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from .._config import Config, Half, check_config, describes_vae
from .detect import Checkpoint

_STEM = "diffusion_pytorch_model"
#: What is looked for unless a variant is asked for, in this order.
_VARIANTS = (None, "fp32", "bf16", "fp16")
_PICKLES = (".bin", ".ckpt", ".pkl", ".pt", ".pth")
_FLOATS = ("F64", "F32", "F16", "BF16")
_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE_NAME = re.compile(r"\w[\w.-]*")

#: Takes a file's name within a folder or a repository, and returns the file if there is one.
Fetch = Callable[[str], Path | None]


class Source(NamedTuple):
    """The arguments of `from_pretrained` that say where the checkpoint is."""

    path_or_repo: Any
    subfolder: str | None
    variant: str | None
    revision: str | None
    token: str | bool | None
    cache_dir: str | os.PathLike[str] | None
    local_files_only: bool


class _Found(NamedTuple):
    shards: list[Path]
    config: Config


@contextmanager
def open_checkpoint(source: Source, half: Half, changes: Config) -> Iterator[Checkpoint]:
    safetensors = _import("safetensors")
    check_config(half, changes)
    shards, stored = _locate(_checked(source))
    config = check_config(half, changes, stored)
    with ExitStack() as stack:
        files: dict[str, Any] = {}
        for shard in shards:
            try:
                file = stack.enter_context(safetensors.safe_open(shard, "np"))
            except safetensors.SafetensorError as error:
                raise ValueError(
                    f"{shard} is truncated, or is not a safetensors file: {error}"
                ) from None
            if repeated := files.keys() & file.keys():
                raise ValueError(f"{shard} has the tensor {min(repeated)}, as another shard does.")
            files |= dict.fromkeys(file.keys(), file)

        def read(key: str) -> Any:
            if (dtype := files[key].get_slice(key).get_dtype()) not in _FLOATS:
                raise TypeError(
                    f"The tensor {key} must be one of {', '.join(_FLOATS)}, got {dtype}."
                )
            return files[key].get_tensor(key)

        shapes = {key: file.get_slice(key).get_shape() for key, file in files.items()}
        yield Checkpoint(shapes, read, config, half)


def _checked(source: Source) -> Source:
    for name, wanted, kinds in (
        ("path_or_repo", "a path or a name", str | os.PathLike),
        ("subfolder", "a path", str | os.PathLike | None),
        ("variant", "a string", str | None),
        ("revision", "a string", str | None),
        ("token", "a string, True or False", str | bool | None),
        ("cache_dir", "a path", str | os.PathLike | None),
    ):
        if not isinstance(value := getattr(source, name), kinds):
            raise TypeError(f"{name} must be {wanted}, got {type(value).__name__}.")
    return source


def _locate(source: Source) -> _Found:
    given = source.path_or_repo
    path = Path(given).expanduser()
    if path.is_dir():
        _refuse(source, ("revision",), "folder")
        return _search(source, lambda name: path / name if (path / name).is_file() else None)
    if path.suffix in _PICKLES:
        raise ValueError(
            f"{given} is a pickle, which could run code. Convert it to safetensors, or"
            " give its tensors to from_state_dict."
        )
    if path.is_file():
        _refuse(source, ("subfolder", "variant", "revision"), "single file")
        config = _read_json(path.with_name("config.json"))
        # A file with another name may lie beside the config of some other model.
        is_own = path.name.startswith(_STEM) or describes_vae(config)
        return _Found([path], config if is_own else {})
    if path.suffix == ".safetensors" or not (
        isinstance(given, str) and _REPOSITORY.fullmatch(given)
    ):
        raise FileNotFoundError(f"path_or_repo names no file, folder or repository: {given}")
    return _download(source)


def _refuse(source: Source, names: tuple[str, ...], kind: str) -> None:
    for name in names:
        if (value := getattr(source, name)) is not None:
            raise ValueError(
                f"{name} must be None for the {kind} {source.path_or_repo}, got {value!r}."
            )


def _search(source: Source, fetch: Fetch) -> _Found:
    """A pipeline keeps its VAE in ``vae``, and may have another model at its top."""
    folders = ("vae", "") if source.subfolder is None else (source.subfolder,)
    variants = _VARIANTS if source.variant is None else (source.variant,)
    for folder in map(Path, folders):
        for variant in variants:
            if shards := _fetch_weights(folder, variant, fetch):
                return _Found(shards, _read_json(fetch((folder / "config.json").as_posix())))
    raise FileNotFoundError(
        f"{source.path_or_repo} has no {_file_name(_STEM, source.variant, 'safetensors')} in"
        f" {' or '.join(repr(str(each) or '.') for each in folders)}. Pass the path of a"
        " safetensors file; a pickle, such as a .bin file, is never loaded."
    )


def _fetch_weights(folder: Path, variant: str | None, fetch: Fetch) -> list[Path]:
    """Return the one file, or the shards that an index lists, or nothing."""
    if file := fetch((folder / _file_name(_STEM, variant, "safetensors")).as_posix()):
        return [file]
    index = fetch((folder / _file_name(f"{_STEM}.safetensors.index", variant, "json")).as_posix())
    if index is None:
        return []
    names = _read_json(index).get("weight_map")
    if not isinstance(names, dict) or not all(_FILE_NAME.fullmatch(str(n)) for n in names.values()):
        raise ValueError(f"{index} needs a weight_map that names files in its own folder.")
    shards = []
    for name in sorted(set(map(str, names.values()))):
        if (shard := fetch((folder / name).as_posix())) is None:
            raise FileNotFoundError(f"{index} lists the shard {name}, which is missing.")
        shards.append(shard)
    return shards


def _file_name(stem: str, variant: str | None, suffix: str) -> str:
    return ".".join(filter(None, (stem, variant, suffix)))


def _download(source: Source) -> _Found:
    hub, errors = _import("huggingface_hub"), _import("huggingface_hub.errors")
    names = "revision", "token", "cache_dir", "local_files_only"
    options, unreached = {name: getattr(source, name) for name in names}, []

    def fetch(name: str) -> Path | None:
        try:
            return Path(hub.hf_hub_download(source.path_or_repo, name, **options))
        except errors.LocalEntryNotFoundError as error:
            unreached.append(error)
        except errors.EntryNotFoundError:
            pass
        return None

    try:
        return _search(source, fetch)
    except FileNotFoundError:
        if not unreached:
            raise
        raise FileNotFoundError(
            f"{source.path_or_repo} is not a folder, is not in Hugging Face's cache, and could not"
            " be downloaded."
        ) from unreached[0]


def _read_json(path: Path | None) -> Config:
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
