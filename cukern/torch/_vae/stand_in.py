"""What the subclasses that stand in for a diffusers VAE's modules have in common.

A module is patched by changing its class. That makes no reference cycle, survives copying and
pickling, and leaves slicing, tiling and offloading to diffusers' own code. Pickles name these
classes.
"""

import functools
import sys
import traceback
import warnings
import weakref
from typing import Any, ClassVar, cast

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from ..._runtime import Array, Call, Shape, begin_call
from ..._runtime.scope import choice
from ...vae._architecture import Architecture
from ...vae._graph.job import Job
from ...vae._graph.moves import convolve_latents
from ...vae._graph.shapes import input_name
from ...vae._graph.weights import LiveWeights, take_alike
from .blueprint import Blueprint, ChangedError, Code, Reading

_DTYPES = (torch.bfloat16, torch.float16, torch.float32)
#: The methods in which diffusers' VAEs call their modules.
_CALLERS = frozenset({"_encode", "_decode", "_tiled_encode", "tiled_encode", "tiled_decode"})

#: By their `id`, which is all of a module that an operator can take.
installed = weakref.WeakValueDictionary[int, "StandIn"]()


class StandIn:
    """Runs our kernels where they give the result of the original's `forward`, and else that."""

    original: ClassVar[Any]
    #: The weight whose dtype the arithmetic has, unless autocast says otherwise.
    _last_weight: ClassVar[str]
    #: That of the encoder or decoder that this module is, or adjoins.
    _architecture: Architecture
    #: The warnings that have been given, by this module or another of its VAE.
    _warned: set[str]

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.original.__setstate__(self, state)
        installed[id(self)] = self

    @classmethod
    def _build(cls, architecture: Architecture) -> tuple[nn.Module, str]:
        """Return the module as diffusers builds it, and its name in the VAE."""
        raise NotImplementedError

    def _result_shape(self, shape: Shape) -> Shape:
        raise NotImplementedError

    def _launch(self, call: Call, x: Array, reading: Reading) -> Array:
        raise NotImplementedError

    def _run(self, x: Any) -> Any:
        # PEFT builds an adapter's layers from the class of the layer that it adapts.
        if not hasattr(self, "_architecture"):
            return self.original.forward(self, x)
        if torch.compiler.is_compiling():
            return self._trace(x)
        if (reading := self._read_for(x)) is None:
            return self.original.forward(self, x)
        return self._compute(self._in_working_dtype(x, reading.tensors), reading)

    def _trace(self: Any, x: Tensor) -> Any:
        """For torch.compile, which would not run our Python again, put it inside an operator."""
        weights = dict(self.named_parameters(remove_duplicate=False))
        tensors = list(weights.values())
        if x.ndim != 4 or _needs_gradient([x, *tensors]) or not _can_compile(id(self), x.device):
            return self.original.forward(self, x)
        return _run_stand_in(self._in_working_dtype(x, weights), tensors, id(self))

    def _read_for(self, x: Any) -> Reading | None:
        """Return the weights and the padding, unless the original must take this input."""
        reading = self._inspect(x.device) if _is_plain(x, 4 + self._architecture.is_video) else None
        return (
            None if reading is None or _needs_gradient([x, *reading.tensors.values()]) else reading
        )

    def _inspect(self, place: torch.device) -> Reading | None:
        try:
            if "original" not in vars(type(self)):
                raise ChangedError(f"It has a layer of the class {type(self).__name__}.")
            kind: Any = type(self)
            _code(kind, self._architecture).check()
            _blueprint(kind, self._architecture).read(self, reading := Reading())
            reading.check_padding()
        except ChangedError as error:
            warn_once(self._architecture, str(error), self._warned)
            return None
        kinds = {(tensor.device, tensor.dtype) for tensor in reading.tensors.values()}
        is_ours = all(device == place and dtype in _DTYPES for device, dtype in kinds)
        return reading if is_ours and place.type == choice()[0] else None

    def _in_working_dtype(self, x: Tensor, weights: dict[str, Tensor]) -> Tensor:
        if torch.is_autocast_enabled(kind := x.device.type):
            return x.to(torch.get_autocast_dtype(kind))
        return x.to(weights[self._last_weight].dtype)

    def _compute(self, x: Tensor, reading: Reading) -> Tensor:
        with begin_call(x) as call:
            result = self._launch(call, call.take(x, input_name(self._architecture)), reading)
            return cast(Tensor, call.deliver(result))


class HalfStandIn(StandIn):
    """`encoder` or `decoder`."""

    _last_weight = "conv_out.weight"

    def _result_shape(self, shape: Shape) -> Shape:
        architecture, zoom = self._architecture, self._architecture.magnification
        if architecture.is_encoder:
            return shape[0], 2 * architecture.latent_channels, shape[2] // zoom, shape[3] // zoom
        return shape[0], architecture.image_channels, zoom * shape[2], zoom * shape[3]

    def _launch(self, call: Call, x: Array, reading: Reading) -> Array:
        weights = LiveWeights(reading.tensors.__getitem__, self._architecture, x.dtype)
        job = Job(call, self._architecture, weights, x, x.dtype, reading.padding_mode)
        return job.run_whole(call, x)[0]


class QuantStandIn(StandIn):
    """`quant_conv` or `post_quant_conv`. torch's own would round float32 to TF32."""

    _last_weight = "weight"

    @classmethod
    def _build(cls, architecture: Architecture) -> tuple[nn.Module, str]:
        name = "quant_conv" if architecture.is_encoder else "post_quant_conv"
        return cls.original(*(_quant_channels(architecture),) * 2, 1), name

    def _read_for(self, x: Any) -> Reading | None:
        """Follow the half beside it, so that what is left to torch has the original's bits."""
        holder = getattr(calling_vae(), self._architecture.half, None)
        modules = holder.modules() if isinstance(holder, nn.Module) else ()
        half: Any = next((each for each in modules if isinstance(each, HalfStandIn)), None)
        return None if half is None or half._read_for(x) is None else super()._read_for(x)

    def _result_shape(self, shape: Shape) -> Shape:
        return shape

    def _launch(self, call: Call, x: Array, reading: Reading) -> Array:
        if x.shape[1] != (channels := _quant_channels(self._architecture)):
            axes = f"N, {channels}{', T' * self._architecture.is_video}, h, w"
            raise ValueError(f"z must have shape ({axes}), got {x.shape}.")
        return convolve_latents(
            call, x, *take_alike(call, reading.tensors.__getitem__, "weight", "bias")
        )


def calling_vae() -> Any:
    """Return the VAE whose own unchanged method has made the current call, if there is one."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module = frame.f_globals.get("__name__", "")
        if frame.f_code.co_name in _CALLERS and module.startswith("diffusers.models.autoencoders."):
            return frame.f_locals.get("self")
    return None


def warn_once(architecture: Architecture, reason: str, warned: set[str]) -> None:
    work = "encoding" if architecture.is_encoder else "decoding"
    if (message := f"This VAE is {work} through PyTorch. {reason}") not in warned:
        warned.add(message)
        warnings.warn(message, stacklevel=2)


@functools.cache
def _code(kind: Any, architecture: Architecture) -> Code:
    with torch.device("meta"):
        return Code(kind._build(architecture)[0])


@functools.cache
def _blueprint(kind: Any, architecture: Architecture) -> Blueprint:
    """Call this only once the code that builds the module has passed its check."""
    with torch.device("meta"):
        return Blueprint(*kind._build(architecture))


def _quant_channels(architecture: Architecture) -> int:
    return architecture.latent_channels * (1 + architecture.is_encoder)


def _is_plain(z: Any, axes: int) -> bool:
    """Say whether `z` is a batch whose operations nothing is recording or transforming."""
    modes = torch.overrides._get_current_function_mode_stack()  # type: ignore[no-untyped-call]
    return (
        type(z) in (Tensor, nn.Parameter)
        and z.ndim == axes
        and not torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        and not torch._C._are_functorch_transforms_active()
        and forward_ad.unpack_dual(z).tangent is None  # type: ignore[no-untyped-call]
        and not torch._C._len_torch_dispatch_stack()
        and all(type(mode).__name__ == "DeviceContext" for mode in modes)
    )


def _needs_gradient(tensors: list[Tensor]) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


@torch.compiler.assume_constant_result
def _can_compile(number: int, place: torch.device) -> bool:
    """An exported program must do without the module."""
    is_exporting = getattr(torch.compiler, "is_exporting", bool)()
    module = None if is_exporting else installed.get(number)
    return module is not None and module._inspect(place) is not None


# A CUDA graph would replay the kernels without the check. torch has this tag from 2.8.
_UNSAFE = getattr(torch.Tag, "cudagraph_unsafe", None)
_TAGS: dict[str, Any] = {} if _UNSAFE is None else {"tags": (_UNSAFE,)}


@torch.library.custom_op(
    "cukern::run_stand_in",
    mutates_args=(),
    schema="(Tensor z, Tensor[] weights, int number) -> Tensor",
    **_TAGS,
)
def _run_stand_in(z: Tensor, weights: list[Tensor], number: int) -> Tensor:
    """`weights` tells the compiler what is read. The module may have changed since it compiled."""
    module = installed[number]
    if (reading := module._inspect(z.device)) is not None:
        return module._compute(z, reading)
    is_cast = any(weight.dtype != z.dtype for weight in weights)
    with torch.no_grad(), torch.autocast(z.device.type, z.dtype, enabled=is_cast):
        result: Tensor = module.original.forward(module, z)
    if result.shape != module._result_shape(z.shape):
        raise RuntimeError(
            "The VAE gives another shape than when it was compiled. Call torch.compiler.reset()."
        )
    return result.to(z.dtype).clone(memory_format=torch.contiguous_format)


@_run_stand_in.register_fake
def _(z: Tensor, weights: list[Tensor], number: int) -> Tensor:
    return z.new_empty(installed[number]._result_shape(z.shape))
