"""Programs that import spconv. Each runs in a process of its own, since imports last."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import pytest
from layer_reference import torch

ROOT = Path(__file__).parents[2]
INSTALL = "import cukern.torch; cukern.torch.install_as_spconv()"

LOADER = """
import cumm.tensorview as tv
import numpy as np
from spconv.utils import Point2VoxelCPU3d

class Clouds(list):
    def __getitem__(self, index):
        generator = Point2VoxelCPU3d([1, 1, 1], [0, 0, 0, 4, 4, 4], 3, 10, 2)
        points = tv.from_numpy(np.float32([[index, 1, 2], [9, 9, 9]]))
        return generator.point_to_voxel(points)[1].numpy()
"""

IMPORTS = f"""
if __name__ == "__main__":
    {INSTALL}
    {INSTALL}
    import importlib.util, spconv
    from spconv.pytorch import SparseConv4d, SparseConvTranspose2d, ConvAlgo, Identity, ToDense
    from spconv.pytorch.conv import SparseConvolution
    from spconv.pytorch.core import SparseConvTensor
    from spconv.pytorch.functional import sparse_add, sparse_add_hash_based
    from spconv.pytorch.modules import SparseModule, SparseSequential, is_spconv_module
    from spconv.pytorch.pool import SparseGlobalMaxPool
    from spconv.pytorch.tables import AddTableMisaligned
    from spconv.pytorch.utils import PointToVoxel, gather_features_by_pc_voxel_id

    assert float(spconv.__version__[2:]) >= 2.2 and spconv.__version__ >= "2.0.0"
    spconv.constants.SPCONV_USE_DIRECT_TABLE = False
    assert spconv.pytorch.conv.SubMConv3d is spconv.pytorch.SubMConv3d is cukern.torch.SubMConv3d
    assert importlib.util.find_spec("spconv.pytorch")
    assert not hasattr(spconv.utils, "VoxelGenerator")

    from loader import Clouds
    from torch.utils.data import DataLoader

    loader = DataLoader(Clouds([0, 0]), num_workers=1, multiprocessing_context="spawn")
    assert [each.tolist() for each in loader] == [[[[2, 1, 0]]], [[[2, 1, 1]]]]

    import sys
    sys.modules["spconv"] = type(sys)("spconv")
    try:
        cukern.torch.install_as_spconv()
    except RuntimeError as error:
        print(error)
"""

#: Saves a model and its results, or with "ours" loads that model and saves its own.
COMPARISON = f"""
import sys, torch
if ours := sys.argv[1] == "ours":
    {INSTALL}
import spconv.pytorch as spconv
from spconv.pytorch.utils import PointToVoxel

torch.manual_seed(0)
torch.set_num_threads(1)
generate = PointToVoxel([0.16, 0.16], [-2, -2, 2, 2], 3, 150, 2)
voxels, cells, counts, ids = generate.generate_voxel_with_id(torch.randn(900, 3))
x = spconv.SparseConvTensor(voxels.sum(1), torch.nn.functional.pad(cells, (1, 0)), [25, 25], 1)
model = spconv.SparseSequential(
    spconv.SubMConv2d(3, 4, 3, indice_key="fine"),
    spconv.SparseConv2d(4, 5, 3, 2, 1, indice_key="down"),
    spconv.SparseReLU(),
    spconv.SparseConvTranspose2d(5, 6, (2, 3), 2, (0, 1), (2, 1), indice_key="up"),
    spconv.SubMConv2d(6, 4, 1),
    spconv.SparseInverseConv2d(4, 4, (2, 3), "up"),
    spconv.SparseInverseConv2d(4, 3, 3, "down"),
    spconv.SparseMaxPool2d(2),
    spconv.ToDense(),
)
if ours:
    model = torch.load("model.pt", weights_only=False)
else:
    for layer in model:
        layer.algo = spconv.ConvAlgo.Native  # The only one that it has on the host.
    torch.save(model, "model.pt")
torch.save([voxels, cells, counts, ids, model(x).detach()], sys.argv[1])
"""


def run(folder, code, *arguments):
    (folder / "main.py").write_text(code)
    path = os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])
    command, env = [sys.executable, "main.py", *arguments], os.environ | {"PYTHONPATH": path}
    return subprocess.run(
        command, cwd=folder, env=env, check=True, stdout=subprocess.PIPE, text=True
    )


def test_imports_give_our_layers_in_spawned_workers_too(tmp_path):
    (tmp_path / "loader.py").write_text(LOADER)
    assert "imported already" in run(tmp_path, IMPORTS).stdout


@pytest.mark.skipif(not importlib.util.find_spec("spconv"), reason="needs spconv's CPU build")
def test_a_model_that_spconv_pickled_gives_its_results(tmp_path):
    for side in "theirs", "ours":
        run(tmp_path, COMPARISON, side)
    torch.testing.assert_close(*(torch.load(tmp_path / side) for side in ("ours", "theirs")))
