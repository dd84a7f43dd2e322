"""Subclasses that stand in for the two modules with which a diffusers VAE decodes.

A module is patched by changing its class. That makes no reference cycle, survives copying and
pickling, and leaves slicing, tiling and offloading to diffusers' own code. Pickles name these
classes.
"""

import functools
import warnings
import weakref
from typing import Any, ClassVar, cast

import torch
from diffusers.models.autoencoders import vae as original
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.utils.weak import WeakTensorKeyDictionary

from .._runtime import Array, Call, Shape, begin_call
from .._runtime.scope import choice
from ..vae._architecture import Architecture
from ..vae._graph.decode import decode
from ..vae._graph.plan import convolve_latents
from ..vae._graph.weights import LiveWeights
from ._blueprint import Blueprint, ChangedError, Reading, check_code

_DTYPES = (torch.bfloat16, torch.float16, torch.float32)

#: By their `id`, which is all of a module that an operator can take.
_installed = weakref.WeakValueDictionary[int, "_StandIn"]()
#: For each result of our `post_quant_conv`, that module, its input and its weights of the time.
_sources: Any = WeakTensorKeyDictionary()


class _StandIn:
    """Runs our kernels where they give the result of the original's `forward`, and else that."""

    _original: ClassVar[Any]
    #: The weight whose dtype the arithmetic has, unless autocast says otherwise.
    _last_weight: ClassVar[str]
    _architecture: Architecture
    #: The reasons that have been given in warnings, by this module or the other.
    _reasons: set[str]

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._original.__setstate__(self, state)
        _installed[id(self)] = self

    def _build_blueprint(self) -> Blueprint:
        raise NotImplementedError

    def _result_shape(self, shape: Shape) -> Shape:
        raise NotImplementedError

    def _launch(self, call: Call, z: Array, weights: LiveWeights, padding_mode: str) -> Array:
        raise NotImplementedError

    def _run(self, z: Any) -> Any:
        # PEFT builds an adapter's layers from the class of the layer that it adapts.
        if not hasattr(self, "_architecture"):
            return self._original.forward(self, z)
        if torch.compiler.is_compiling():
            return self._trace(z)
        reading = self._inspect(z.device) if _is_plain(z) else None
        if reading is None or _needs_gradient([z, *reading.tensors.values()]):
            return self._original.forward(self, _as_torch_would_give(z))
        return self._run_ours(z, reading)

    def _run_ours(self, z: Tensor, reading: Reading) -> Tensor:
        return self._compute(_in_working_dtype(z, reading.tensors[self._last_weight]), reading)

    def _trace(self: Any, z: Tensor) -> Any:
        """For torch.compile, which would not run our Python again, put it inside an operator."""
        weights = dict(self.named_parameters(remove_duplicate=False))
        tensors = list(weights.values())
        if z.ndim != 4 or _needs_gradient([z, *tensors]) or not _can_compile(id(self), z.device):
            return self._original.forward(self, z)
        return _run_stand_in(_in_working_dtype(z, weights[self._last_weight]), tensors, id(self))

    def _inspect(self, place: torch.device) -> Reading | None:
        """Return the weights and the padding, unless the original must run."""
        try:
            check_code()
            if type(self) not in _STAND_INS:
                raise ChangedError(f"It has a layer of the class {type(self).__name__}.")
            self._build_blueprint().read(self, reading := Reading())
            reading.check_padding()
        except ChangedError as error:
            if str(error) not in self._reasons:
                self._reasons.add(str(error))
                _warn(str(error))
            return None
        kinds = {(tensor.device, tensor.dtype) for tensor in reading.tensors.values()}
        is_ours = all(device == place and dtype in _DTYPES for device, dtype in kinds)
        return reading if is_ours and place.type == choice()[0] else None

    def _compute(self, z: Tensor, reading: Reading) -> Tensor:
        with begin_call(z) as call:
            latents = call.take(z, "z")
            weights = LiveWeights(reading.tensors.__getitem__, latents.dtype)
            result = self._launch(call, latents, weights, reading.padding_mode)
            return cast(Tensor, call.deliver(result))


class Decoder(_StandIn, original.Decoder):
    _original, _last_weight = original.Decoder, "conv_out.weight"

    def forward(self, sample: Tensor, latent_embeds: Tensor | None = None) -> Any:
        if latent_embeds is None:
            return self._run(sample)
        return self._original.forward(self, sample, latent_embeds)

    def _build_blueprint(self) -> Blueprint:
        return _decoder_blueprint(self._architecture)

    def _result_shape(self, shape: Shape) -> Shape:
        channels, zoom = self._architecture.out_channels, self._architecture.magnification
        return shape[0], channels, zoom * shape[2], zoom * shape[3]

    def _launch(self, call: Call, z: Array, weights: LiveWeights, padding_mode: str) -> Array:
        return decode(call, self._architecture, weights, z, z.dtype, padding_mode)


class Conv2d(_StandIn, nn.Conv2d):
    """`post_quant_conv`. torch's own would round float32 to TF32."""

    _original, _last_weight = nn.Conv2d, "weight"

    def forward(self, input: Tensor) -> Any:  # noqa: A002
        return self._run(input)

    def _run_ours(self, z: Tensor, reading: Reading) -> Tensor:
        result = super()._run_ours(z, reading)
        _sources[result] = self, z, reading
        return result

    def _build_blueprint(self) -> Blueprint:
        return _convolution_blueprint(self._architecture.latent_channels)

    def _result_shape(self, shape: Shape) -> Shape:
        return shape

    def _launch(self, call: Call, z: Array, weights: LiveWeights, padding_mode: str) -> Array:
        if z.shape[1] != (channels := self._architecture.latent_channels):
            raise ValueError(f"z must have shape (N, {channels}, h, w), got {z.shape}.")
        return convolve_latents(call, z, *weights.pair(call, "weight", "bias"))


_STAND_INS = Decoder, Conv2d
_STATE = "_architecture", "_reasons"


def install(vae: Any, architecture: Architecture) -> None:
    state = {"_architecture": architecture._replace(has_post_quant=False), "_reasons": set()}
    if not _patch(vae.decoder, Decoder, state):
        _warn(f"Its decoder is a {type(vae.decoder).__name__}, or has another forward.")
    elif vae.post_quant_conv is not None:
        _patch(vae.post_quant_conv, Conv2d, state)


def uninstall(vae: nn.Module) -> None:
    for module in list[Any](vae.modules()):
        if type(module) in _STAND_INS:
            _drop_own_forward(module)
            module.__class__ = module._original
            for name in _STATE:
                vars(module).pop(name, None)
            _installed.pop(id(module), None)


def _patch(holder: nn.Module, kind: Any, state: dict[str, Any]) -> bool:
    """Patch a module, or the one that torch.compile or a LoRA has wrapped in it, if possible."""
    for module in holder.modules():
        if type(module) is kind._original:
            _drop_own_forward(module)
            if "forward" in vars(module):  # That would never call ours.
                return False
            module.__class__ = kind
        if type(module) is kind:
            vars(module).update(state)
            _installed[id(module)] = module  # type: ignore[assignment]
            return True
    return False


def _drop_own_forward(module: nn.Module) -> None:
    """Removing a hook of accelerate leaves the class's `forward` on the instance."""
    if vars(module).get("forward") == type(module).forward.__get__(module):
        del vars(module)["forward"]


@functools.cache
def _decoder_blueprint(architecture: Architecture) -> Blueprint:
    with torch.device("meta"):
        decoder = original.Decoder(
            in_channels=architecture.latent_channels,
            out_channels=architecture.out_channels,
            up_block_types=("UpDecoderBlock2D",) * len(architecture.widths),
            block_out_channels=architecture.widths[::-1],
            layers_per_block=architecture.depth - 1,
            norm_num_groups=architecture.groups,
            mid_block_add_attention=architecture.has_attention,
        )
    return Blueprint(decoder, "decoder")


@functools.cache
def _convolution_blueprint(channels: int) -> Blueprint:
    return Blueprint(nn.Conv2d(channels, channels, 1, device="meta"), "post_quant_conv")


def _as_torch_would_give(z: Any) -> Any:
    """Redo our `post_quant_conv` in torch, so that a decode left to torch has the original's bits.

    Had it asked first whether the decoder is ours, every decode would check the decoder twice.
    """
    if not isinstance(z, Tensor) or z not in _sources or z.requires_grad:
        return z
    conv, source, reading = _sources[z]
    weight, bias = reading.tensors["weight"], reading.tensors["bias"]
    if not isinstance(conv, Conv2d):  # It has been restored since.
        return z
    with torch.no_grad():
        is_unchanged = torch.equal(conv._compute(_in_working_dtype(source, weight), reading), z)
        return nn.functional.conv2d(source, weight, bias) if is_unchanged else z


def _is_plain(z: Any) -> bool:
    """Say whether `z` is a batch whose operations nothing is recording or transforming."""
    modes = torch.overrides._get_current_function_mode_stack()  # type: ignore[no-untyped-call]
    return (
        type(z) in (Tensor, nn.Parameter)
        and z.ndim == 4
        and not torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        and not torch._C._are_functorch_transforms_active()
        and forward_ad.unpack_dual(z).tangent is None  # type: ignore[no-untyped-call]
        and not torch._C._len_torch_dispatch_stack()
        and all(type(mode).__name__ == "DeviceContext" for mode in modes)
    )


def _needs_gradient(tensors: list[Tensor]) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def _in_working_dtype(z: Tensor, weight: Tensor) -> Tensor:
    kind = z.device.type
    return z.to(torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else weight.dtype)


def _warn(reason: str) -> None:
    warnings.warn(f"This VAE is decoding through PyTorch. {reason}", stacklevel=2)


@torch.compiler.assume_constant_result
def _can_compile(number: int, place: torch.device) -> bool:
    """An exported program must do without the module."""
    is_exporting = getattr(torch.compiler, "is_exporting", bool)()
    module = None if is_exporting else _installed.get(number)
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
    module = _installed[number]
    if (reading := module._inspect(z.device)) is not None:
        return module._compute(z, reading)
    is_cast = any(weight.dtype != z.dtype for weight in weights)
    with torch.no_grad(), torch.autocast(z.device.type, z.dtype, enabled=is_cast):
        result: Tensor = module._original.forward(module, z)
    if result.shape != module._result_shape(z.shape):
        raise RuntimeError(
            "The VAE gives another shape than when it was compiled. Call torch.compiler.reset()."
        )
    return result.to(z.dtype).clone(memory_format=torch.contiguous_format)


@_run_stand_in.register_fake
def _(z: Tensor, weights: list[Tensor], number: int) -> Tensor:
    return z.new_empty(_installed[number]._result_shape(z.shape))
