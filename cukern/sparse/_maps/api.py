"""NeighborMap, and the public functions that build one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from ..._layers.bound import DeviceBound
from ..._layers.checks import check_choice, check_integer
from ..._runtime import Array, Call, Origin, Shape, begin_call, origin_of
from ..._runtime.scope import Scope
from .geometry import (
    ONES,
    POINTWISE,
    XYZ,
    Geometry,
    Striding,
    check_axes_of,
    check_geometry,
    check_striding,
)
from .hash_table import copy_cells, find_neighbors, take_coords
from .inputs import refuse_capture, take_table
from .strided import link_windows
from .tiled_map import TiledMap, export_table, identity_map, import_table, reverse

_DUPLICATES = "raise", "keep", "first"


@dataclass(frozen=True, eq=False, repr=False)
class NeighborMap(DeviceBound):
    """For each output voxel and each tap of a kernel, the input voxel that the tap reads.

    `neighbor_map`, `strided_neighbor_map` and `NeighborMap.from_rows` make one. It serves every
    layer on its grid, whatever the channels and dtype, and does not follow later changes to the
    array that it came from. It is good only on its device and in its process.

    Attributes
    ----------
    rows : int32 array of shape (n_outputs, taps)
        The last axis of the kernel varies fastest, and -1 stands for an empty cell. Numbers from
        `n_inputs` on stand for cells with several rows. Each use makes a new array, of the kind
        that the map was built from.
    n_inputs, n_outputs : int
    kernel_size, dilation, axis_order, axis_sign : tuple of int
        One for each axis of the kernel. A map from `from_rows` has the defaults for the last three.
    out_coords : int32 array with the columns of the inputs' coordinates, or None
        The outputs of a strided or transposed map, in sorted order. Other maps have None.
    out_spatial_shape : tuple of int, or None
        The size of their grid, if the map was given a `spatial_shape`.
    """

    _tiled: TiledMap
    _geometry: Geometry
    _inputs: int
    _origin: Origin
    out_coords: Any = None
    out_spatial_shape: Shape | None = None
    #: The map from outputs back to inputs, once it is known.
    _reversed: list[TiledMap] = field(default_factory=list)
    #: Whether that is this map itself, with the taps from last to first.
    _is_symmetric: bool = False
    #: The cells of a submanifold map that has shared ones, which it needs to be reversed.
    _cells: Array | None = None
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
        kernel_size : int or sequence of int

        Examples
        --------
        >>> import numpy as np
        >>> from cukern.sparse import NeighborMap, submanifold_conv3d
        >>> ends = NeighborMap.from_rows([[-1, 0, 1], [1, 2, -1]], 3, (3, 1, 1))
        >>> submanifold_conv3d([[1.0], [2.0], [4.0]], ends, np.ones((1, 3, 1, 1, 1)))
        array([[3.],
               [6.]])
        """
        geometry, origin = check_geometry(kernel_size, 1, XYZ, ONES), origin_of(rows)
        window, n_inputs = geometry.window, check_integer(n_inputs, "n_inputs", 0)
        with begin_call(rows) as call:
            table = take_table(call, rows, "rows", floats=False)
            if table.shape[1:] != (window.taps,):
                raise ValueError(
                    f"rows must have shape (n_outputs, {window.taps}) for kernel_size"
                    f" {window[-geometry.ndim :]}, got {table.shape}."
                )
            return cls(import_table(call, table, window, n_inputs), geometry, n_inputs, origin)

    @property
    def rows(self) -> Any:
        with Scope(self._tiled.device, self._origin.stream):
            return self._origin.deliver(export_table(self._tiled))

    @property
    def n_inputs(self) -> int:
        return self._inputs

    @property
    def n_outputs(self) -> int:
        return self._tiled.outputs

    @property
    def kernel_size(self) -> Shape:
        return self._geometry.window[-self._geometry.ndim :]

    @property
    def dilation(self) -> Shape:
        return self._geometry.dilation[-self._geometry.ndim :]

    @property
    def axis_order(self) -> Shape:
        added = 3 - self._geometry.ndim
        return tuple(axis - added for axis in self._geometry.axis_order[added:])

    @property
    def axis_sign(self) -> Shape:
        return self._geometry.axis_sign[-self._geometry.ndim :]

    def __repr__(self) -> str:
        return (
            f"NeighborMap(n_inputs={self.n_inputs}, n_outputs={self.n_outputs},"
            f" kernel_size={self.kernel_size}, dilation={self.dilation},"
            f" device={self._tiled.device.name!r})"
        )


def tiled_map_of(call: Call, neighbors: Any, rows: int, *, backwards: bool = False) -> TiledMap:
    """Return what leads from features of so many rows through a map, or back through it."""
    if not isinstance(neighbors, NeighborMap):
        raise TypeError(f"neighbors must be a NeighborMap, got {type(neighbors).__name__}.")
    tiled = neighbors._tiled
    if tiled.device.name != call.device.name:
        raise ValueError(
            f"neighbors is on {tiled.device.name}, but the call runs on {call.device.name}."
        )
    if rows != (tiled.outputs if backwards else neighbors._inputs):
        wanted = f"with {tiled.outputs} outputs" if backwards else f"of {neighbors._inputs} voxels"
        raise ValueError(f"features has {rows} rows, but neighbors is a map {wanted}.")
    if backwards:
        if not neighbors._reversed:
            if call.is_capturing():
                raise ValueError(
                    "neighbors cannot be reversed while a CUDA graph is being captured. Run it"
                    " backwards once before."
                )
            neighbors._reversed.append(_reverse(call, neighbors))
        tiled = neighbors._reversed[0]
    tiled.memory.use_on(call.stream)
    return tiled


def _reverse(call: Call, neighbors: NeighborMap) -> TiledMap:
    tiled, geometry = neighbors._tiled, neighbors._geometry
    if neighbors._cells is None:
        return reverse(call, tiled, geometry.window, neighbors._inputs)
    tiled = find_neighbors(call, neighbors._cells, geometry.mirrored, "coords", "keep")
    call.device.wait_for(call.stream)  # The cells may belong to another stream's pool.
    return tiled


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
    kernel_size : int or sequence of int, default=3
        One int stands for three. A pair makes a 2-D map, whose `coords` have no z, and a sequence
        of one a 1-D map.
    dilation : int or sequence of int, default=1
    axis_order : sequence of int, default=(0, 1, 2)
        Along which of x, y and z each axis of the kernel runs.
    axis_sign : sequence of int, default=(1, 1, 1)
        -1 reverses an axis of the kernel.
    duplicates : {"raise", "keep", "first"}, default="raise"
        What to do if rows share a cell. With "keep", the center tap reads the output's own row, and
        any other reads all the rows of its cell. With "first", the lowest row stands for its cell,
        and the others get that row's result.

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
    return map_submanifold(coords, geometry, check_choice(duplicates, "duplicates", _DUPLICATES))


def strided_neighbor_map(
    coords: Any,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int],
    padding: int | Sequence[int] = 0,
    *,
    dilation: int | Sequence[int] = 1,
    spatial_shape: Sequence[int] | None = None,
    duplicates: str = "raise",
) -> NeighborMap:
    """Find the outputs of a strided convolution or pooling, and the voxels that each reads.

    A cell is an output if its window holds a voxel. On each axis, a tap reads the voxel at::

        output * stride - padding + tap * dilation

    Parameters
    ----------
    coords : array of shape (n, 4) or (n, 3)
        As for `neighbor_map`, but they and the outputs must fit int32.
    kernel_size : int or sequence of int
        As for `neighbor_map`.
    stride, padding, dilation : int or sequence of int
    spatial_shape : sequence of int, optional
        The size of a grid from 0 that holds all the voxels. The outputs are then limited to those
        of a dense convolution of that grid. By default there is no edge.
    duplicates : {"raise", "keep", "first"}, default="raise"
        With "keep", a tap reads all the rows of its cell. With "first", it reads the lowest.

    Returns
    -------
    NeighborMap
        With `out_coords` and `out_spatial_shape`.

    Examples
    --------
    >>> from cukern.sparse import strided_neighbor_map
    >>> halving = strided_neighbor_map([[5, 0, 0], [0, 0, 0], [1, 0, 0]], (2, 1, 1), 2)
    >>> halving.out_coords
    array([[0, 0, 0],
           [2, 0, 0]], dtype=int32)
    >>> halving.rows
    array([[ 1,  2],
           [-1,  0]], dtype=int32)
    """
    striding = check_striding(kernel_size, stride, padding, dilation)
    return map_windows(coords, striding.within(spatial_shape), duplicates, finish=True)


def transposed_neighbor_map(
    coords: Any,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int],
    padding: int | Sequence[int] = 0,
    *,
    dilation: int | Sequence[int] = 1,
    spatial_shape: Sequence[int] | None = None,
    output_padding: int | Sequence[int] = 0,
    duplicates: str = "raise",
) -> NeighborMap:
    """Find the outputs of a transposed convolution, which makes new voxels. Pass it to `conv3d`.

    Every cell that a voxel reaches is an output. On each axis, a tap adds a voxel into::

        input * stride - padding + tap * dilation

    Parameters
    ----------
    coords, kernel_size, stride, padding, dilation, duplicates
        As for `strided_neighbor_map`.
    spatial_shape : sequence of int, optional
        The size of a grid from 0 that holds all the voxels. The outputs are then limited to those
        of a dense transposed convolution of that grid. By default there is no edge.
    output_padding : int or sequence of int, default=0
        How many cells to add at the far end of that limit.

    Returns
    -------
    NeighborMap
        With `out_coords` and `out_spatial_shape`.

    Examples
    --------
    >>> from cukern.sparse import transposed_neighbor_map
    >>> doubling = transposed_neighbor_map([[3, 5]], (2, 1), 2)
    >>> doubling.out_coords
    array([[ 6, 10],
           [ 7, 10]], dtype=int32)
    """
    striding = check_striding(kernel_size, stride, padding, dilation, transposed=True)
    check_axes_of(output_padding, "output_padding", striding.ndim, least=0)
    return map_windows(
        coords, striding.within(spatial_shape, output_padding), duplicates, finish=True
    )


def map_submanifold(coords: Any, geometry: Geometry, duplicates: str) -> NeighborMap:
    origin = origin_of(coords)
    with begin_call(coords) as call:
        coords, cells = take_coords(call, coords, "coords", geometry.ndim), None
        tiled = find_neighbors(call, coords, geometry, "coords", duplicates)
        if tiled.shared:
            cells = copy_cells(call, coords, "coords")
            call.device.wait_for(call.stream)
    is_symmetric = duplicates != "first" and geometry.window.taps % 2 == 1
    return NeighborMap(
        tiled, geometry, tiled.outputs, origin, _is_symmetric=is_symmetric, _cells=cells
    )


def map_windows(
    coords: Any, striding: Striding, duplicates: str, *, finish: bool = False
) -> NeighborMap:
    """With `finish`, wait for ``out_coords``, so that it is good on any stream as the map is."""
    check_choice(duplicates, "duplicates", _DUPLICATES)
    geometry = Geometry(striding.window, striding.dilation, ndim=striding.ndim)
    origin = origin_of(coords)
    with begin_call(coords) as call:
        coords = take_coords(call, coords, "coords", striding.ndim)
        outputs, forward, backward = link_windows(call, coords, striding, duplicates)
        grid = call.deliver(outputs), striding.out_spatial_shape
        if finish:
            call.device.wait_for(call.stream)
    return NeighborMap(forward, geometry, len(coords), origin, *grid, [backward])


def map_own_rows(features: Any) -> NeighborMap:
    """Return the map of a 1x1x1 kernel. It needs no coordinates, and does not wait."""
    with begin_call(features) as call:
        refuse_capture(call, "coords")
        tiled = identity_map(call, len(features))
    return NeighborMap(tiled, POINTWISE, tiled.outputs, origin_of(features), _is_symmetric=True)
