"""The ops of `cukern.functional`."""

from contract.op import Op
from dense_reference import attend, correlate, normalize, normalize_pixels, patches, swish

from cukern.functional import conv2d


class OnImages(Op):
    arrays = repeatable = scalable = ("x",)
    capturable = True

    def make(self, size):
        return {"x": self.normal(2 * size, 18, 9, 11)}


class Conv2d(OnImages):
    name, arrays, scalable = "functional.conv2d", ("x", "weight", "bias"), ("x", "bias")
    reference, large = staticmethod(correlate), 16

    def make(self, size):
        layer = {"weight": self.normal(20, 18, 3, 3, scale=0.1), "bias": self.normal(20)}
        return super().make(size) | layer | {"padding": 1}


class Conv3d(Conv2d):
    name = "functional.conv3d"

    def make(self, size):
        layer = {"weight": self.normal(12, 10, 3, 3, 3, scale=0.1), "bias": self.normal(12)}
        return {"x": self.normal(2 * size, 10, 3, 5, 7), **layer, "padding": ((2, 0), 1, 1)}


class PackConv2dWeight(Op):
    name, arrays, scalable = "functional.pack_conv2d_weight", ("weight",), ("weight",)
    on_host, capturable, large = Op.returns, True, 16

    def make(self, size):
        self.x = self.normal(1, 18, 5, 4)
        return {"weight": self.normal(20 * size, 18, 3, 3, scale=0.1)}

    def read(self, result):
        return {"result": conv2d(self.x, result)}

    def reference(self, weight):
        return correlate(self.x, weight)


class GroupNorm(OnImages):
    name, arrays, large = "functional.group_norm", ("x", "weight", "bias"), 256

    def make(self, size):
        layer = {"num_groups": 3, "weight": self.normal(18), "bias": self.normal(18)}
        return super().make(size) | layer | {"activation": "silu"}

    def reference(self, x, num_groups, **options):
        return normalize(x, num_groups, **options)


class RmsNorm(OnImages):
    name, arrays, reference = "functional.rms_norm", ("x", "weight"), staticmethod(normalize_pixels)

    def make(self, size):
        return super().make(size) | {"weight": self.normal(18), "activation": "silu"}


class Silu(OnImages):
    name, any_shape, reference = "functional.silu", ("x",), staticmethod(swish)


class Upsample(OnImages):
    name = "functional.upsample_nearest"

    def reference(self, x):
        return x.repeat(2, axis=2).repeat(2, axis=3)


class Im2col(OnImages):
    name = "functional.im2col"

    def make(self, size):
        return super().make(size) | {"kernel_size": (2, 3)}

    def reference(self, x, kernel_size):
        return patches(x, kernel_size)


class Linear(OnImages):
    name, any_shape = "functional.linear", ("x",)
    arrays, scalable = Conv2d.arrays, Conv2d.scalable

    def make(self, size):
        weight = self.normal(20, 37, scale=0.2)
        return {"x": self.normal(70 * size, 37), "weight": weight, "bias": self.normal(20)}

    def reference(self, x, weight, bias):
        return x @ weight.T + bias


class Attention(Op):
    name, scalable, reference = "functional.attention", ("value",), staticmethod(attend)
    arrays = repeatable = ("query", "key", "value")
    capturable = True

    def make(self, size):
        shapes = (33, 24), (45, 24), (45, 20)
        arrays = (self.normal(2 * size, *shape) for shape in shapes)
        return dict(zip(self.arrays, arrays, strict=True))
