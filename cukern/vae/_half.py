"""What VaeEncoder and VaeDecoder share: loading a checkpoint, and starting work on its device."""

import os
from collections.abc import Mapping
from typing import Any, ClassVar, Self

from .._layers.bound import DeviceBound
from .._runtime import Array, Call, DType, begin_call
from ._checkpoint.detect import Checkpoint
from ._checkpoint.files import Source, open_checkpoint
from ._config import Half, check_config
from ._graph.job import Job, check_dtype
from ._graph.shapes import input_name
from ._graph.weights import LiveWeights, StoredWeights
from ._latents import LatentSpace


class VaeHalf(DeviceBound):
    _half: ClassVar[Half]
    _remedy = "Store the checkpoint, and load it again."

    def __init__(self, _checkpoint: Checkpoint, _dtype: DType) -> None:
        self._architecture, self._dtype = _checkpoint.architecture, _dtype
        self._latents = LatentSpace(_checkpoint)
        with begin_call(_checkpoint.tensor("conv_in.bias")) as call:
            self._device = call.device.name
            live = LiveWeights(_checkpoint.tensor, self._architecture, _dtype)
            self._weights = StoredWeights(call, live)
            self._memory = call.share(self._weights)

    @classmethod
    def from_pretrained(
        cls,
        path_or_repo: str | os.PathLike[str],
        *,
        subfolder: str | None = None,
        variant: str | None = None,
        revision: str | None = None,
        token: str | bool | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        local_files_only: bool = False,
        dtype: Any = "bfloat16",
        **config: Any,
    ) -> Self:
        """Load this half of a VAE onto the current GPU. This needs the extra ``vae``.

        Parameters
        ----------
        path_or_repo : str or path
            A safetensors file, a diffusers folder, or the name of a Hugging Face repository.
        subfolder : str, optional
            By default "vae" if that has a model, and else the folder or repository itself.
        variant : str, optional
            Such as "fp16". By default the plain weights, and else "fp32", "bf16" or "fp16".
        revision, token, cache_dir, local_files_only
            For a repository, as in ``huggingface_hub.hf_hub_download``.
        dtype : {"bfloat16", "float16", "float32"}, default="bfloat16"
        **config
            Entries of diffusers' config, such as `scaling_factor`, which replace the stored ones.
        """
        dtype = check_dtype(dtype)
        source = Source(
            path_or_repo, subfolder, variant, revision, token, cache_dir, local_files_only
        )
        with open_checkpoint(source, cls._half, config) as checkpoint:
            return cls(checkpoint, dtype)

    @classmethod
    def from_state_dict(
        cls, tensors: Mapping[str, Any], *, dtype: Any = "bfloat16", **config: Any
    ) -> Self:
        """Make this half of a VAE from arrays or tensors, on their GPU or else the current one.

        Parameters
        ----------
        tensors : mapping
            Under the names of diffusers, Black Forest Labs, LDM, Wan or ComfyUI. The other half is
            ignored.
        dtype : {"bfloat16", "float16", "float32"}, default="bfloat16"
        **config
            Entries of diffusers' config. Widths and depth otherwise follow from the shapes.
        """
        if not isinstance(tensors, Mapping):
            raise TypeError(f"tensors must map names to arrays, got {type(tensors).__name__}.")
        checkpoint = Checkpoint.of(tensors, check_config(cls._half, config), cls._half)
        return cls(checkpoint, check_dtype(dtype))

    @property
    def dtype(self) -> DType:
        return self._dtype

    @property
    def latent_channels(self) -> int:
        return self._architecture.latent_channels

    @property
    def is_video(self) -> bool:
        return self._architecture.is_video

    def _begin(self, call: Call, values: Any, padding_mode: str) -> tuple[Job, Array]:
        """Also return the input as an array."""
        self._use_in(call)
        x = call.take(values, input_name(self._architecture))
        return Job(call, self._architecture, self._weights, x, self._dtype, padding_mode), x

    def _use_in(self, call: Call) -> None:
        if call.device.name != self._device:
            raise ValueError(
                f"{input_name(self._architecture)} is for {call.device.name}, but the {self._half}"
                f" is on {self._device}."
            )
        self._memory.use_on(call.stream)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(latent_channels={self.latent_channels}, dtype={self._dtype},"
            f" widths={self._architecture.widths}, device={self._device!r})"
        )
