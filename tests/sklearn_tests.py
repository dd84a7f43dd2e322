"""Loads scikit-learn's own tests so that they run against our estimators."""

import importlib.util
from unittest import mock

#: These test how scikit-learn computes k-means, and not its results.
ABOUT_THEIR_KMEANS = (
    "test_kmeans_elkan_results",  # For us, "elkan" and "lloyd" are the same code.
    "test_kmeans_tol_scaled_by_mean_feature_variance",  # It reads a private attribute.
    "test_kmeans_blas_limited_in_openmp_loop",  # We use neither.
    "test_kmeans_plusplus_sparse_int64_indices",  # It expects a refusal, but we take them.
)


def their_tests(package, file, ours, left_out):
    """Yield each test's name and function, with `ours` in place of the package's own names."""
    spec = importlib.util.find_spec(f"{package.__name__}.tests.{file}")
    module = importlib.util.module_from_spec(spec)
    with mock.patch.dict(vars(package), ours):
        spec.loader.exec_module(module)
    for name, test in vars(module).items():
        if name.startswith("test_") and not name.startswith(left_out):
            yield name, test
