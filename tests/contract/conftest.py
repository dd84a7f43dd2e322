import pytest
from contract.libraries import Cupy, Numpy, Torch, TorchOnGpu

from cukern.sparse import clear_cache

ON_GPU = [pytest.param(each, marks=pytest.mark.gpu) for each in (Cupy, TorchOnGpu)]


def pytest_make_parametrize_id(val):
    if isinstance(val, type) and val.__module__.startswith("contract.ops"):
        return f"{val.__module__.rpartition('.')[2]}.{val.__name__}"
    return None


@pytest.fixture(autouse=True)
def _no_cached_maps():
    clear_cache()


@pytest.fixture(params=[Numpy, Torch, *ON_GPU])
def library(request, kind):
    library = request.param()
    if kind.needs_torch and not library.is_torch:
        pytest.skip("takes only tensors")
    return library


@pytest.fixture(params=ON_GPU)
def gpu_library(request, kind):
    library = request.param()
    if kind.needs_torch and not library.is_torch:
        pytest.skip("takes only tensors")
    return library
