"""One half of a VAE as a list of fused steps, and the tensors that those need."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from .._runtime import Shape

#: The windows of raw_kernels/vae/fused_conv.cu.
POINT, SQUARE, UPSAMPLING, DOWNSAMPLING = "kPoint", "kSquare", "kUpsampling", "kDownsampling"


@dataclass(eq=False, kw_only=True)
class Step:
    """A sequence of frames, and how each is made. An image is a sequence of one."""

    channels: int
    #: How often its sides have been doubled since the first step. Halving rounds down.
    doublings: int
    #: How many of the clip's frames each of its own stands for, except for the first.
    period: int
    inputs: "tuple[Step, ...]" = ()
    #: How many of the first input's latest frames it reads.
    reach: int = 1

    def scaled(self, side: int) -> int:
        return side << self.doublings if self.doublings > 0 else side >> -self.doublings


@dataclass(eq=False, kw_only=True)
class Load(Step):
    """Its input or else the caller's array, through the 1x1 convolution `name` if there is one."""

    name: str | None


@dataclass(eq=False, kw_only=True)
class Conv(Step):
    """Of the first input, after the GroupNorm `norm`, and plus a second input if there is one.

    A `SQUARE` takes SiLU after its norm. One that changes the period passes the first frame on as
    it is.
    """

    name: str
    window: str
    norm: str | None
    #: Which blocks of the weight's filters it uses. Two of them make alternate frames.
    parts: tuple[int, ...]


@dataclass(eq=False, kw_only=True)
class RmsNorm(Step):
    """Of its input. It is a step of its own because three frames of a clip read each result."""

    name: str
    #: Whether SiLU follows.
    activate: bool


class Attention(Step):
    """Of the queries, keys and values that are its inputs, within each frame."""


class Shortcut(Step):
    """The first input, averaged or repeated to this step's shape, plus the second if any."""

    @property
    def share(self) -> Fraction:
        """How many values of the larger of the two each value of the smaller stands for."""
        x = self.inputs[0]
        cell = Fraction(4) ** (self.doublings - x.doublings) * Fraction(x.period, self.period)
        growth = cell * self.channels / x.channels
        return growth if self.doublings > x.doublings else 1 / growth


class Network:
    """Builds the steps, and notes the shapes of their tensors under diffusers' names.

    A network for video has causal convolutions and RMSNorm, and one for images has GroupNorm.
    """

    def __init__(self, is_video: bool) -> None:
        self.steps: list[Step] = []
        self.tensors: dict[str, Shape] = {}
        self._is_video = is_video
        self._square, self._point = (3,) * (2 + is_video), (1,) * (2 + is_video)

    def load(self, channels: int, period: int = 1, name: str | None = None) -> Step:
        if name:
            self._add_layer(name, (channels, channels, *self._point))
        return self._add(Load(channels=channels, doublings=0, period=period, name=name))

    def mix(self, name: str, x: Step) -> Step:
        """Add the 1x1 convolution that ends an encoder, with the arithmetic of `load`."""
        self._add_layer(name, (x.channels, x.channels, *self._point))
        return self._add(Load(**_like(x), inputs=(x,), name=name))

    def conv(self, name: str, x: Step, filters: int, *skip: Step, norm: str | None = None) -> Step:
        """With a `norm`, that and SiLU come first."""
        if norm and self._is_video:
            x, norm = self._rms_norm(norm, x, self._square), None
        return self._conv(name, x, self._square, *skip, norm=norm, channels=filters)

    def upsample(self, name: str, x: Step, filters: int, *skip: Step) -> Step:
        return self._conv(name, x, (3, 3), *skip, channels=filters, doublings=x.doublings + 1)

    def downsample(self, name: str, x: Step, *skip: Step) -> Step:
        return self._conv(name, x, (3, 3), *skip, doublings=x.doublings - 1)

    def double_rate(self, name: str, x: Step) -> Step:
        return self._conv(name, x, (3, 1, 1), parts=(0, 1), period=x.period // 2)

    def halve_rate(self, name: str, x: Step, *skip: Step) -> Step:
        return self._conv(name, x, (3, 1, 1), *skip, period=2 * x.period)

    def shortcut(self, x: Step, *addend: Step, **shape: int) -> Step:
        reach = max(shape.get("period", x.period) // x.period, 1)
        return self._add(Shortcut(**_like(x, **shape), inputs=(x, *addend), reach=reach))

    def residual(self, name: str, x: Step, width: int, around: Step | None = None) -> Step:
        """`around` also adds a shortcut from that step."""
        hidden, skip = self.conv(f"{name}.conv1", x, width, norm=f"{name}.norm1"), x
        if x.channels != width:
            skip = self._conv(f"{name}.conv_shortcut", x, self._point, channels=width)
        if around:
            skip = self.shortcut(around, skip, channels=width)
        return self.conv(f"{name}.conv2", hidden, width, skip, norm=f"{name}.norm2")

    def middle(self, x: Step, has_attention: bool = True) -> Step:
        x = self.residual("mid_block.resnets.0", x, x.channels)
        if has_attention:
            x = self._attention("mid_block.attentions.0", x)
        return self.residual("mid_block.resnets.1", x, x.channels)

    def _attention(self, name: str, x: Step) -> Step:
        if self._is_video:
            source, norm, out = self._rms_norm(f"{name}.norm", x, (1, 1)), None, "proj"
            layers = [("to_qkv", part) for part in range(3)]
        else:
            source, norm, out = x, f"{name}.group_norm", "to_out.0"
            layers = [(f"to_{part}", 0) for part in "qkv"]
        heads = tuple(
            self._conv(f"{name}.{layer}", source, (1, 1), norm=norm, parts=(part,))
            for layer, part in layers
        )
        attended = self._add(Attention(**_like(x), inputs=heads))
        return self._conv(f"{name}.{out}", attended, (1, 1), x)

    def _rms_norm(self, name: str, x: Step, taps: Shape) -> Step:
        """`taps` are those of the convolution that follows."""
        self.tensors[f"{name}.gamma"] = x.channels, *(1 for _ in taps)
        return self._add(RmsNorm(**_like(x), inputs=(x,), name=name, activate=taps[-1] > 1))

    def _conv(
        self,
        name: str,
        x: Step,
        taps: Shape,
        *skip: Step,
        norm: str | None = None,
        parts: tuple[int, ...] = (0,),
        **changes: int,
    ) -> Step:
        shape = _like(x, **changes)
        if norm:
            self._add_layer(norm, (x.channels,))
        self._add_layer(name, ((max(parts) + 1) * shape["channels"], x.channels, *taps))
        resampling = {1: UPSAMPLING, -1: DOWNSAMPLING}.get(shape["doublings"] - x.doublings)
        window = resampling or (POINT if taps[-1] == 1 else SQUARE)
        reach = taps[0] if len(taps) == 3 else 1
        return self._add(
            Conv(
                **shape,
                inputs=(x, *skip),
                reach=reach,
                name=name,
                window=window,
                norm=norm,
                parts=parts,
            )
        )

    def _add_layer(self, name: str, shape: Shape) -> None:
        self.tensors |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}

    def _add(self, step: Step) -> Step:
        self.steps.append(step)
        return step


def _like(x: Step, **changes: int) -> dict[str, Any]:
    return {"channels": x.channels, "doublings": x.doublings, "period": x.period, **changes}
