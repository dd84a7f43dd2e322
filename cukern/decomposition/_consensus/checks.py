"""What can be wrong with spectra: those that a user gives, and those that a threshold leaves."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._runtime.interop import as_dense, to_host
from .._checks import check_factor


class TooFewSpectraError(ValueError):
    """Carries the work that was done, as `spectra` and `local_density`."""

    spectra: NDArray[Any]
    local_density: NDArray[np.float64]


def too_few(spectra: NDArray[Any], densities: NDArray[Any], threshold: float) -> TooFewSpectraError:
    kept, seen = np.count_nonzero(densities < threshold), densities[np.isfinite(densities)]
    message = (
        f"density_threshold={threshold:g} keeps {kept} of {densities.size} spectra, which do not"
        f" make {spectra.shape[1]} distinct programs."
    )
    if len(seen) < densities.size:
        message += f" {densities.size - len(seen)} of the spectra are zero."
    if len(seen):
        quartiles = ", ".join(f"{each:.3g}" for each in np.quantile(seen, [0.25, 0.5, 0.75]))
        message += (
            f" The local densities run from {seen.min():.3g} to {seen.max():.3g}, with the"
            f" quartiles {quartiles}."
        )
    error = TooFewSpectraError(
        f"{message} Raise density_threshold, and pass this error's .spectra as fit(X, spectra=...)"
        " to skip the restarts."
        if kept < len(seen)
        else f"{message} No threshold keeps more, so try a smaller n_components."
    )
    error.spectra, error.local_density = spectra, densities
    return error


def check_spectra(values: Any, rank: int, n_features: int | None) -> NDArray[Any]:
    """Return a copy on the host. `n_features` is None while it is not known."""
    spectra = to_host(as_dense(values, "spectra"))
    n_features = n_features or (spectra.shape[-1] if spectra.ndim else 1)
    wanted = rank, n_features
    if spectra.ndim != 3 or spectra.shape[1:] != wanted or not len(spectra):
        is_flat = spectra.ndim == 2 and spectra.shape[1] == wanted[1] and len(spectra) % rank == 0
        raise ValueError(
            f"spectra has shape {spectra.shape}, but needs (n_restarts, n_components, n_features) ="
            f" (any, {rank}, {n_features})."
            + (f" Pass spectra.reshape{(-1, *wanted)}." if is_flat else "")
        )
    flat = check_factor(spectra.reshape(-1, n_features), "spectra", (None, None))
    return flat.reshape(spectra.shape).copy()
