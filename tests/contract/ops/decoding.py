"""The ops of `cukern.vae`."""

import tempfile

import numpy as np
from contract.op import Op
from safetensors.numpy import save_file
from vae_reference import TOLERANCES, checkpoint, decode

from cukern.vae import VaeDecoder

TENSORS, GROUPS = checkpoint(np.random.default_rng(1), 16, (16, 16), depth=1), 4


class Decode(Op):
    name, dtypes, tolerances = "vae.VaeDecoder.decode", tuple(TOLERANCES), TOLERANCES
    arrays = finite = ("z",)
    capturable, large = True, 16

    def make(self, size):
        decoder = VaeDecoder.from_state_dict(TENSORS, dtype=self.dtype, norm_num_groups=GROUPS)
        return {"self": decoder, "z": self.normal(size, 16, 3, 2)}

    def reference(self, /, z, **others):
        return decode(TENSORS, z, GROUPS)


class FromStateDict(Decode):
    name, on_host, large = "vae.VaeDecoder.from_state_dict", Op.returns, 1
    arrays = finite = ()
    capturable = False

    def make(self, size):
        self.z = self.normal(size, 16, 3, 2)
        return {"tensors": TENSORS, "dtype": self.dtype, "norm_num_groups": GROUPS}

    def read(self, result):
        return {"result": result.decode(self.z)}

    def reference(self, **arguments):
        return decode(TENSORS, self.z, GROUPS)


class FromPretrained(FromStateDict):
    name = "vae.VaeDecoder.from_pretrained"

    def make(self, size):
        self.folder = tempfile.TemporaryDirectory()
        save_file(TENSORS, path := f"{self.folder.name}/vae.safetensors")
        arguments = super().make(size)
        del arguments["tensors"]
        return {"path_or_repo": path, **arguments}


class Denormalize(Op):
    name = "vae.VaeDecoder.denormalize"
    arrays = repeatable = ("latents",)

    def make(self, size):
        factors = {"scaling_factor": 0.3611, "shift_factor": 0.1159}
        decoder = VaeDecoder.from_state_dict(TENSORS, norm_num_groups=GROUPS, **factors)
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
