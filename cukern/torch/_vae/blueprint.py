"""Confirms that a module is exactly the network that our kernels compute.

No list of the ways to change a model could be complete. So the module is compared with a blueprint,
which is taken from one that was newly built, and its code must be what its library came with.
"""

import inspect
from collections.abc import Iterator
from typing import Any

import diffusers
import torch
from diffusers.models import attention_processor as attention
from torch import Tensor, nn

from .._patches import has_global_hooks, is_original

#: They all compute plain attention. The last reads a copy of the query, key and value weights.
_PROCESSORS = (
    attention.AttnProcessor,
    attention.AttnProcessor2_0,
    attention.XFormersAttnProcessor,
    _FUSED := attention.FusedAttnProcessor2_0,
)
_FUNCTIONS = {
    nn.Module: ("__call__", "_call_impl", "__getattr__"),
    nn.functional: (
        *("conv2d", "conv3d", "dropout", "group_norm", "interpolate", "linear", "normalize"),
        *("pad", "scaled_dot_product_attention", "silu"),
    ),
}
_LIBRARIES = torch, diffusers

_HOOKS = frozenset({"_forward_hooks", "_forward_pre_hooks"})
#: Attributes that cannot change a result without a gradient, or that are compared in another way.
_FREE = frozenset(vars(nn.Module())) - _HOOKS | {
    *("_compiled_call_impl", "fused_projections", "gradient_checkpointing", "layers_per_block"),
    *("padding_mode", "processor"),
    *("attn_scales", "dim_mult", "temperal_downsample", "temperal_upsample"),
}
_MISSING = object()


class ChangedError(Exception):
    """Says how a module differs from its blueprint."""


class Reading:
    """What is free to vary in a module that matches its blueprint."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self.padding_modes: set[str] = set()

    @property
    def padding_mode(self) -> str:
        return "circular" if "circular" in self.padding_modes else "zeros"

    def check_padding(self) -> None:
        if not self.padding_modes <= {self.padding_mode}:
            raise ChangedError(
                f"Its padding must be all zeros or all circular, got {sorted(self.padding_modes)}."
            )


class Blueprint:
    """The class, attributes and parameter shapes of a module and of all that it holds.

    The outermost module's hooks and `forward` are left out, because they run around our code.
    """

    def __init__(self, module: nn.Module, label: str, path: str = "") -> None:
        self._kind, self._label, self._path = type(module), label, path
        free = _FREE if path else _FREE | _HOOKS | {"forward"}
        self._attributes = {key: value for key, value in vars(module).items() if key not in free}
        self._inherited = frozenset(dir(self._kind)) - free - self._attributes.keys()
        self._shapes = [
            (name, path + name, None if tensor is None else tensor.shape)
            for name, tensor in module._parameters.items()
        ]
        self._children = {
            name: Blueprint(child, f"{label}.{name}", f"{path}{name}.")
            for name, child in module._modules.items()
            if child is not None
        }
        self._names = list(module._modules)
        #: A causal convolution pads its input itself, with zeros.
        self._is_causal = isinstance(module, nn.Conv3d)
        self._is_padded = self._is_causal or (isinstance(module, nn.Conv2d) and any(module.padding))

    def read(self, module: Any, reading: Reading) -> None:
        """Raise ChangedError unless the module matches, and note its tensors and padding."""
        state = vars(module)
        if not self._has_attributes(state):
            self._refuse_attributes(module)
        parameters, children = state["_parameters"], state["_modules"]
        for name, key, shape in self._shapes:
            tensor = parameters.get(name, _MISSING)
            if type(tensor) in (nn.Parameter, Tensor) and tensor.shape == shape:
                reading.tensors[key] = tensor
            elif tensor is not None or shape is not None:
                raise ChangedError(f"Its {self._label}.{name} has another shape or class.")
        if self._is_padded:
            reading.padding_modes.update([module.padding_mode, *["zeros"] * self._is_causal])
        if children or self._names:
            self._read_children(children, reading)
        if self._kind is attention.Attention:
            self._read_processor(module, reading)

    def _has_attributes(self, state: dict[str, Any]) -> bool:
        try:
            return self._attributes.items() <= state.items() and self._inherited.isdisjoint(state)
        except (RuntimeError, ValueError):  # An array has taken the place of a number.
            return False

    def _refuse_attributes(self, module: nn.Module) -> None:
        state = vars(module)
        for name, value in self._attributes.items():
            found = state.get(name, _MISSING)
            if hasattr(found, "shape") or found != value:
                change = "a hook" if name in _HOOKS else f"another {name}"
                raise ChangedError(f"Its {self._label} has {change}.")
        for name in self._inherited.intersection(state):
            # Removing a hook of accelerate leaves the class's own method on the instance.
            own = getattr(self._kind, name)
            if not inspect.isfunction(own) or state[name] != own.__get__(module):
                raise ChangedError(f"Its {self._label} has another {name}.")

    def _read_children(self, children: dict[str, Any], reading: Reading) -> None:
        names = list(children)
        if names != self._names and [name for name in names if name != "to_qkv"] != self._names:
            raise ChangedError(f"Its {self._label} has other layers: {', '.join(names)}.")
        for name, blueprint in self._children.items():
            child = children[name]
            if type(child) is not blueprint._kind:
                raise ChangedError(
                    f"Its {blueprint._label} is a {type(child).__module__}.{type(child).__name__},"
                    f" not a plain {blueprint._kind.__name__}."
                )
            blueprint.read(child, reading)

    def _read_processor(self, module: Any, reading: Reading) -> None:
        kind = type(module.processor)
        if kind not in _PROCESSORS:
            raise ChangedError(f"Its {self._label} has the processor {kind.__name__}.")
        if kind is _FUSED:
            width, fused = module.inner_dim, module._modules.get("to_qkv")
            if type(fused) is not nn.Linear:
                raise ChangedError(f"Its {self._label}.to_qkv is not a plain Linear.")
            plain = nn.Linear(width, 3 * width, device="meta")
            Blueprint(plain, f"{self._label}.to_qkv", "to_qkv.").read(fused, Reading())
            for part, tensor in (("weight", fused.weight), ("bias", fused.bias)):
                for letter, third in zip("qkv", tensor.chunk(3), strict=True):
                    reading.tensors[f"{self._path}to_{letter}.{part}"] = third


class Code:
    """All that a module runs: every method of its layers' classes, and some functions of torch."""

    def __init__(self, module: nn.Module) -> None:
        classes = [type(layer) for layer in module.modules()]
        classes += _PROCESSORS if attention.Attention in classes else ()
        bases = (base for kind in classes for base in kind.__mro__ if base not in nn.Module.__mro__)
        self._owners = tuple(dict.fromkeys(bases))
        #: The code as it was when it last passed.
        self._verified: list[object] = []

    def check(self) -> None:
        """Raise ChangedError if any of it has been patched, for any instance."""
        if has_global_hooks():
            raise ChangedError("All modules have a hook.")
        current: list[object] = [value for owner in self._owners for value in vars(owner).values()]
        current += [getattr(owner, name) for owner, names in _FUNCTIONS.items() for name in names]
        if current != self._verified:
            for owner, name, value in self._pieces():
                if not is_original(owner, name, value, _LIBRARIES):
                    raise ChangedError(f"{owner.__name__}.{name} has been patched.")
            self._verified = current

    def _pieces(self) -> Iterator[tuple[Any, str, object]]:
        for owner, names in _FUNCTIONS.items():
            yield from ((owner, name, getattr(owner, name)) for name in names)
        for owner in self._owners:
            for name, value in vars(owner).items():
                is_code = callable(value) or hasattr(value, "__get__")
                if is_code and not inspect.isgetsetdescriptor(value) and name != "reset_parameters":
                    yield owner, name, value
