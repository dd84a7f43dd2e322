"""Neighbor maps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from .._layers.bound import DeviceBound
from .._layers.checks import check_choice, check_integer
from .._runtime import Origin, begin_call, origin_of
from ._bands import Bands, adopt, restore
from ._cells import find_neighbors, take_coords
from ._geometry import ONES, XYZ, Geometry, Triple, check_geometry, check_window
from ._tables import take_table


@dataclass(frozen=True, eq=False, repr=False)
class NeighborMap(DeviceBound):
    """For each output voxel and each tap of a kernel, the input voxel that the tap reads.

    `neighbor_map` and `NeighborMap.from_rows` make one. It serves every layer on its grid, whatever
    the channels and dtype, and does not follow later changes to the array that it came from. It is
    good only on its device and in its process.

    Attributes
    ----------
    rows : int32 array of shape (n_outputs, taps)
        The last axis of the kernel varies fastest, and -1 stands for an empty cell. Each use makes
        a new array, of the kind that the map was built from.
    n_inputs, n_outputs : int
    kernel_size, dilation, axis_order, axis_sign : (int, int, int)
        A map from `from_rows` has the defaults for the last three.
    """

    _bands: Bands
    _geometry: Geometry
    _inputs: int
    _origin: Origin
    _remedy = "Store the coordinates, and build it again."

    @classmethod
    def from_rows(cls, rows: Any, n_inputs: int, kernel_size: int | Sequence[int]) -> Self:
        """Make a map from your own table, such as some of another map's rows.

        Parameters
        ----------
        rows : integer array of shape (n_outputs, taps)
            The input row that each tap reads, or -1 for none.
        n_inputs : int
            How many rows the features will have.
        kernel_size : int or (int, int, int)

        Examples
        --------
        >>> import numpy as np
        >>> from cukern.sparse import NeighborMap, submanifold_conv3d
        >>> ends = NeighborMap.from_rows([[-1, 0, 1], [1, 2, -1]], 3, (3, 1, 1))
        >>> submanifold_conv3d([[1.0], [2.0], [4.0]], ends, np.ones((1, 3, 1, 1, 1)))
        array([[3.],
               [6.]])
        """
        window, n_inputs = check_window(kernel_size), check_integer(n_inputs, "n_inputs", 0)
        origin = origin_of(rows)
        with begin_call(rows) as call:
            table = take_table(call, rows, "rows", floats=False)
            if table.shape[1:] != (window.taps,):
                raise ValueError(
                    f"rows must have shape (n_outputs, {window.taps}) for kernel_size"
                    f" {tuple(window)}, got {table.shape}."
                )
            return cls(adopt(call, table, window, n_inputs), Geometry(window), n_inputs, origin)

    @property
    def rows(self) -> Any:
        with self._origin.running(self._bands.device):
            return self._origin.deliver(restore(self._bands))

    @property
    def n_inputs(self) -> int:
        return self._inputs

    @property
    def n_outputs(self) -> int:
        return self._bands.outputs

    @property
    def kernel_size(self) -> Triple:
        return self._geometry.window[:]

    @property
    def dilation(self) -> Triple:
        return self._geometry.dilation

    @property
    def axis_order(self) -> Triple:
        return self._geometry.axis_order

    @property
    def axis_sign(self) -> Triple:
        return self._geometry.axis_sign

    def __repr__(self) -> str:
        return (
            f"NeighborMap(n_inputs={self.n_inputs}, n_outputs={self.n_outputs},"
            f" kernel_size={self.kernel_size}, dilation={self.dilation},"
            f" device={self._bands.device.name!r})"
        )


def neighbor_map(
    coords: Any,
    kernel_size: int | Sequence[int] = 3,
    *,
    dilation: int | Sequence[int] = 1,
    axis_order: Sequence[int] = XYZ,
    axis_sign: Sequence[int] = ONES,
    duplicates: str = "raise",
) -> NeighborMap:
    """Find each voxel's neighbors, for `submanifold_conv3d`.

    A tap reads the voxel in the same batch whose coordinates are the output's plus an offset::

        offset[axis_order[a]] = axis_sign[a] * dilation[a] * (tap[a] - kernel_size[a] // 2)

    Parameters
    ----------
    coords : array of shape (n, 4) or (n, 3)
        Each voxel's (batch, x, y, z), or (x, y, z) for one scene: integers of any dtype, size and
        sign, or floats that are whole. A host array gives a map on the current GPU.
    kernel_size, dilation : int or (int, int, int), default=3 and 1
    axis_order : (int, int, int), default=(0, 1, 2)
        Along which of x, y and z each axis of the kernel runs.
    axis_sign : (int, int, int), default=(1, 1, 1)
        -1 reverses an axis of the kernel.
    duplicates : {"raise", "first"}, default="raise"
        With "first", the lowest row stands for its cell, and the others get that row's result.

    Returns
    -------
    NeighborMap
        Its outputs are the inputs, in their order.

    Examples
    --------
    >>> from cukern.sparse import neighbor_map
    >>> neighbor_map([[0, 0, 0], [-1, 0, 0], [5, 0, 0]], (3, 1, 1)).rows
    array([[ 1,  0, -1],
           [-1,  1,  0],
           [-1,  2, -1]], dtype=int32)
    """
    geometry = check_geometry(kernel_size, dilation, axis_order, axis_sign)
    unique = check_choice(duplicates, "duplicates", ("raise", "first")) == "raise"
    origin = origin_of(coords)
    with begin_call(coords) as call:
        coords = take_coords(call, coords, "coords")
        bands = find_neighbors(call, coords, geometry, "coords", unique=unique)
    return NeighborMap(bands, geometry, bands.outputs, origin)
