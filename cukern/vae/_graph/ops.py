"""A decoder as a list of fused steps."""

from dataclasses import dataclass

from ..._runtime import cached_plan
from .._architecture import MID_ATTENTION, Architecture, Residual


@dataclass(eq=False)
class Step:
    """An image, and how it is made. Each side is `scale` times the latents'."""

    channels: int
    scale: int
    inputs: "tuple[Step, ...]" = ()


@dataclass(eq=False, kw_only=True)
class Conv(Step):
    """Of the first input, after the GroupNorm `norm`, and plus a second input if there is one.

    A side of 3 takes SiLU after its norm, and a side of 2 stands for upsampling and then 3x3.
    """

    name: str
    side: int
    norm: str | None = None


class Attention(Step):
    """Of the queries, keys and values that are its inputs."""


class _Tracer:
    def __init__(self, architecture: Architecture) -> None:
        self._shapes = dict(architecture.layers())
        self.steps = [Step(architecture.latent_channels, 1)]

    def conv(
        self, name: str, x: Step, *skip: Step, norm: str | None = None, upsample: bool = False
    ) -> Step:
        filters, _, side, _ = self._shapes[name]
        scale, side = (2 * x.scale, 2) if upsample else (x.scale, side)
        return self._add(Conv(filters, scale, (x, *skip), name=name, side=side, norm=norm))

    def residual(self, block: Residual, x: Step) -> Step:
        name = block.name
        hidden = self.conv(f"{name}.conv1", x, norm=f"{name}.norm1")
        skip = x if block.inputs == block.outputs else self.conv(f"{name}.conv_shortcut", x)
        return self.conv(f"{name}.conv2", hidden, skip, norm=f"{name}.norm2")

    def attention(self, name: str, x: Step) -> Step:
        heads = [self.conv(f"{name}.to_{part}", x, norm=f"{name}.group_norm") for part in "qkv"]
        attended = self._add(Attention(x.channels, x.scale, tuple(heads)))
        return self.conv(f"{name}.to_out.0", attended, x)

    def _add(self, step: Step) -> Step:
        self.steps.append(step)
        return step


@cached_plan
def trace(architecture: Architecture) -> list[Step]:
    """Return the steps in order. The first is the latents, after `post_quant_conv`."""
    network = _Tracer(architecture)
    before, after = architecture.middle()
    x = network.residual(before, network.conv("conv_in", network.steps[0]))
    if architecture.has_attention:
        x = network.attention(MID_ATTENTION, x)
    x = network.residual(after, x)
    for level in range(len(architecture.widths)):
        for block in architecture.level(level):
            x = network.residual(block, x)
        if upsampler := architecture.upsampler(level):
            x = network.conv(upsampler, x, upsample=True)
    network.conv("conv_out", x, norm="conv_norm_out")
    return network.steps


def assign_buffers(steps: list[Step]) -> dict[Step, int]:
    """Give each step the lowest buffer that holds nothing still needed, so that few grow large."""
    last_reader = {read: step for step in steps for read in step.inputs}
    buffers: dict[Step, int] = {}
    busy: set[int] = set()
    for step in steps:
        buffers[step] = min(set(range(len(busy) + 1)) - busy)
        busy.add(buffers[step])
        busy -= {buffers[read] for read in step.inputs if last_reader[read] is step}
    return buffers
