"""Fixed centers on the device, checked and measured once."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..._linalg import DenseRows, magnitudes, with_unit_length
from ..._runtime import current_device
from ..._runtime.interop import to_device
from ..._shards import check_matrix, finite_on_host
from .._checks import check_directions, check_some_centers
from .._launch.packing import Frame
from .._launch.ranking import pack_for_products
from .._launch.rows import Centers, Space, gather
from .._launch.screen import packed_centers
from .bulk import Bulk, sample_of
from .statistics import space_for


@dataclass(frozen=True)
class Snapshot:
    #: In float64, with the factors that normalize them if the metric is the cosine.
    rows: DenseRows
    greatest: float
    bulk: Bulk
    #: Their float16 copy, once they are `packed`.
    panels: dict[object, object] = field(default_factory=dict)

    @classmethod
    def of(cls, values: Any, name: str, *, spherical: bool) -> "Snapshot":
        matrix = check_matrix(values, name)
        check_some_centers(matrix.values.shape, name)
        values = finite_on_host(matrix.values, name) if matrix.is_sparse else matrix.values
        given = DenseRows(to_device(values, matrix.dtype))
        greatest = magnitudes(given.values, name).greatest
        is_own_copy = matrix.dtype == np.float64 and isinstance(values, np.ndarray)
        rows = given if is_own_copy else DenseRows(gather(given))
        space = space_for(greatest, spherical=spherical, sparse=False)
        bulk = Bulk.of(sample_of(rows), space)
        if spherical:
            device = current_device()
            rows = with_unit_length(rows, factors := device.empty(rows.n_rows, np.float64))
            check_directions(device.download(factors) != 0, name)
        origin = bulk.frame(space, greatest).centered_on(rows).origin
        return cls(rows, greatest, replace(bulk, origin=origin))

    def __reduce__(self) -> tuple[Any, ...]:
        """A Dask worker may have another kind of card, so it packs them for itself."""
        return Snapshot, (self.rows, self.greatest, self.bulk)

    @property
    def spherical(self) -> bool:
        return self.rows.factors is not None

    def packed(self, *, by_product: bool = False) -> "Snapshot":
        _, centers, frame = self.beside(0.0, sparse=False)
        if by_product:
            pack_for_products(centers)
        else:
            packed_centers(centers, frame)
        return replace(self, panels=centers.panels)

    def beside(self, greatest: float, *, sparse: bool) -> tuple[Space, Centers, Frame]:
        """Return how to measure them against rows whose greatest magnitude is this."""
        greatest = max(greatest, self.greatest)
        space = space_for(greatest, spherical=self.spherical, sparse=sparse)
        centers = replace(space.measured(self.rows), panels=dict(self.panels))
        return space, centers, self.bulk.frame(space, greatest)
