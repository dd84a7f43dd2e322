"""The ops of `cukern.vae`."""

import tempfile

import numpy as np
from contract.op import Op
from safetensors.numpy import save_file
from vae_reference import TOLERANCES, checkpoint, decode, encode

from cukern.vae import LatentDistribution, VaeDecoder, VaeEncoder

TENSORS, GROUPS = checkpoint(np.random.default_rng(1), 16, (16, 16), depth=1), 4
ENCODER = checkpoint(np.random.default_rng(2), 16, (16, 16), depth=1, half="encoder")
VIDEO = checkpoint(np.random.default_rng(3), 4, (16, 16), depth=2, temporal=(True,))
FLUX1 = {"scaling_factor": 0.3611, "shift_factor": 0.1159}


class Decode(Op):
    name, dtypes, tolerances = "vae.VaeDecoder.decode", tuple(TOLERANCES), TOLERANCES
    arrays = finite = ("z",)
    capturable, large = True, 16

    def make(self, size):
        decoder = VaeDecoder.from_state_dict(TENSORS, dtype=self.dtype, norm_num_groups=GROUPS)
        return {"self": decoder, "z": self.normal(size, 16, 3, 2)}

    def reference(self, /, z, **others):
        return decode(TENSORS, z, GROUPS)


class DecodeClip(Decode):
    large = 4

    def make(self, size):
        decoder = VaeDecoder.from_state_dict(VIDEO, dtype=self.dtype)
        return {"self": decoder, "z": self.normal(size, 4, 2, 3, 2)}

    def reference(self, /, z, **others):
        return decode(VIDEO, z)


class IterFrames(DecodeClip):
    name, capturable, returns = "vae.VaeDecoder.iter_frames", False, ("first", "second", "third")

    def run(self, /, **arguments):
        return tuple(super().run(**arguments))

    def reference(self, /, z, **others):
        return tuple(np.moveaxis(decode(VIDEO, z), 2, 0))


class Encode(Decode):
    name, returns = "vae.VaeEncoder.encode", ("mean", "logvar")
    arrays = finite = ("images",)

    def make(self, size):
        encoder = VaeEncoder.from_state_dict(ENCODER, dtype=self.dtype, norm_num_groups=GROUPS)
        return {"self": encoder, "images": self.normal(size, 3, 7, 4)}

    def reference(self, /, images, **others):
        return encode(ENCODER, images, GROUPS)


class FromStateDict(Decode):
    name, on_host, large = "vae.VaeDecoder.from_state_dict", Op.returns, 1
    arrays = finite = ()
    capturable, tensors = False, TENSORS

    def make(self, size):
        self.z = self.normal(size, 16, 3, 2)
        return {"tensors": self.tensors, "dtype": self.dtype, "norm_num_groups": GROUPS}

    def read(self, result):
        return {"result": result.decode(self.z)}

    def reference(self, **arguments):
        return decode(TENSORS, self.z, GROUPS)


class FromPretrained(FromStateDict):
    name = "vae.VaeDecoder.from_pretrained"

    def make(self, size):
        self.folder = tempfile.TemporaryDirectory()
        save_file(self.tensors, path := f"{self.folder.name}/vae.safetensors")
        arguments = super().make(size)
        del arguments["tensors"]
        return {"path_or_repo": path, **arguments}


class EncoderFromStateDict(FromStateDict):
    name, tensors = "vae.VaeEncoder.from_state_dict", ENCODER

    def read(self, result):
        return {"result": result.encode(self.z[:, :3]).mean}

    def reference(self, **arguments):
        return encode(ENCODER, self.z[:, :3], GROUPS)[0]


class EncoderFromPretrained(EncoderFromStateDict, FromPretrained):
    name = "vae.VaeEncoder.from_pretrained"


class Normalize(Op):
    name = "vae.VaeEncoder.normalize"
    arrays = repeatable = ("z",)

    def make(self, size):
        encoder = VaeEncoder.from_state_dict(ENCODER, norm_num_groups=GROUPS, **FLUX1)
        return {"self": encoder, "z": self.normal(2 * size, 16, 9, 7)}

    def reference(self, /, z, **others):
        return (z - 0.1159) * 0.3611


class Sample(Op):
    name, arrays = "vae.LatentDistribution.sample", ("mean", "logvar")

    def make(self, size):
        return {name: self.normal(2 * size, 4, 9, 7) for name in self.arrays} | {"random_state": 0}

    def run(self, /, mean, logvar, random_state):
        return LatentDistribution(mean, logvar).sample(random_state)

    def reference(self, mean, logvar, random_state):
        """SplitMix64 and the Box-Muller transform."""
        seed = np.frombuffer(np.random.default_rng(random_state).bytes(8), "<u8")
        bits = seed + np.arange(1, mean.size + 1, dtype=np.uint64) * 0x9E3779B97F4A7C15
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
            bits = (bits ^ bits >> shift) * factor
        radius = np.sqrt(-2 * np.log(((bits >> 32) + 0.5) / 2**32))
        noise = radius * np.cos(np.pi * bits.astype(np.int32) / 2**31)
        return mean + np.exp(logvar / 2) * noise.reshape(mean.shape)


class Denormalize(Op):
    name = "vae.VaeDecoder.denormalize"
    arrays = repeatable = ("latents",)

    def make(self, size):
        decoder = VaeDecoder.from_state_dict(TENSORS, norm_num_groups=GROUPS, **FLUX1)
        return {"self": decoder, "latents": self.normal(2 * size, 16, 9, 7)}

    def reference(self, /, latents, **others):
        return latents / 0.3611 + 0.1159


class ToUint8(Op):
    name, capturable = "vae.to_uint8", True
    arrays = repeatable = any_shape = ("images",)

    def make(self, size):
        return {"images": self.normal(2 * size, 3, 19, 17)}

    def reference(self, images):
        unit = (images.astype(np.float32) / 2 + 0.5).clip(0, 1)
        return np.moveaxis((255 * unit).round(), 1, -1)


class FromUint8(ToUint8):
    name = "vae.from_uint8"

    def make(self, size):
        images = self.rng.integers(256, size=(2 * size, 19, 17, 3), dtype=np.uint8)
        return {"images": images, "dtype": self.dtype}

    def reference(self, images, dtype):
        return np.moveaxis(images, -1, 1) / 127.5 - 1
