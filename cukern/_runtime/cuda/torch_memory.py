"""Takes GPU memory from torch's allocator, so that torch can use it again once it is freed."""

import sys
from collections.abc import Callable
from typing import Any

#: Iterations make many small arrays, which CuPy's pool gives several microseconds sooner.
_MOST_FROM_CUPY = 4 << 20


def allocate_storage(nbytes: int, gpu: Any) -> Any:
    """Return a storage on torch's current stream. `gpu` is a number or a `torch.device`."""
    torch = sys.modules["torch"]
    try:
        return torch.UntypedStorage(nbytes, device=gpu)
    except torch.OutOfMemoryError as error:
        raise out_of_memory(nbytes, error) from None


def allocate_for_cupy(gpu: int, usual: Callable[[int], Any], nbytes: int) -> Any:
    """With `gpu` and CuPy's `usual` allocator bound, this is an allocator for CuPy."""
    if nbytes <= _MOST_FROM_CUPY:
        return usual(nbytes)
    cuda, storage = sys.modules["cupy"].cuda, allocate_storage(nbytes, gpu)
    return cuda.MemoryPointer(cuda.UnownedMemory(storage.data_ptr(), nbytes, storage, gpu), 0)


def cached_bytes(gpu: int) -> int:
    """Return what torch has taken from the driver and is not using."""
    counts = sys.modules["torch"].cuda.memory_stats_as_nested_dict(gpu)
    reserved, used = (
        counts[f"{kind}_bytes"]["all"]["current"] for kind in ("reserved", "allocated")
    )
    return int(reserved - used)


def out_of_memory(nbytes: int, error: Exception) -> MemoryError:
    return MemoryError(f"Out of memory allocating {nbytes:,} bytes. {error}")
