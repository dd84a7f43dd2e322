"""Dense and sparse matrices times factors, with each team, tile and way of cutting them."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from cukern._linalg import CsrRows, Dense, Sparse, dense, ones, to_factor
from cukern._linalg.transpose import transpose
from cukern._runtime import running_on

RTOL = {"float32": 2e-6, "float64": 1e-13}
#: One for each size of team, and one of several panels.
RANKS = 3, 20, 40, 100, 200, 400, 530


@pytest.fixture
def device():
    """Only the tensor cores' kernel differs between cards."""
    with running_on() as current:
        yield current


def csr_rows(device, matrix):
    arrays = (matrix.data, None), (matrix.indices, np.int32), (matrix.indptr, np.int64)
    return CsrRows(*(device.upload(*each) for each in arrays), matrix.shape[1])


def lopsided(rng, shape, dtype="float64"):
    """Rows and columns that run from empty to full."""
    chances = np.outer(*(rng.permutation(np.linspace(0, 1.6, side) ** 2) for side in shape))
    return scipy.sparse.csr_array((rng.random(shape) * (rng.random(shape) < chances)).astype(dtype))


def check(device, operator, matrix, rng, rank, power=0, rtol=None):
    own, other = (rng.random((side, rank)).astype(matrix.dtype) for side in matrix.shape)
    factors = [to_factor(each, matrix.dtype) for each in (other, own)]
    own, other = own.astype(float), other.astype(float)
    result = device.download(operator.product(factors[0].shape[1], power)(*factors))
    rtol = rtol or RTOL[matrix.dtype.name]
    assert_allclose(result[:, :rank], matrix * (own @ other.T) ** power @ other, rtol=rtol)
    assert not result[:, rank:].any()


@pytest.mark.parametrize("dtype", RTOL)
@pytest.mark.parametrize("rank", RANKS)
@pytest.mark.parametrize("power", [0, -1, 0.5])
def test_plain_products_are_numpys(device, rng, dtype, rank, power):
    sparse = lopsided(rng, (270, 37) if rank < 50 else (19, 37), dtype)
    matrix = sparse.toarray()
    for operator in Dense.of(device.upload(matrix)), Sparse(csr_rows(device, sparse)):
        check(device, operator, matrix, rng, rank, power)
        check(device, operator.T, matrix.T, rng, rank, power)


@pytest.mark.parametrize("shape", [(141, 203), (140, 328)])
@pytest.mark.parametrize("rank", [10, 32, 48, 64, 96, 128, 140, 190, 250, 270])
def test_tiled_products_and_gram_matrices_are_numpys(card, device, rng, monkeypatch, shape, rank):
    monkeypatch.setattr(dense, "is_tiled", lambda *arguments: True)
    matrix = rng.random(shape, np.float32)
    operator = Dense.of(device.upload(matrix))
    for side, values in (operator, matrix), (operator.T, matrix.T):
        other = rng.random((side.depth, rank), np.float32)
        factor = to_factor(other, np.float32)
        product, gram = map(device.download, side.product_and_gram(factor.shape[1])(factor))
        assert_allclose(product[:, :rank], values @ other.astype(float), rtol=4e-6)
        assert_allclose(gram[:rank, :rank], other.T @ other.astype(float), rtol=4e-6)


def test_a_long_positive_sum_has_no_bias(device, rng):
    matrix = rng.random((40_000, 32), np.float32)
    check(device, Dense.of(device.upload(matrix)).T, matrix.T, rng, 8, rtol=5e-7)


@pytest.mark.parametrize("power", [0, -0.5])
def test_a_matrix_of_ones_needs_no_storage(device, rng, power):
    check(device, ones(70, 300, np.dtype(float)), np.ones((70, 300)), rng, 5, power)


@pytest.mark.parametrize("shape", [(300, 41), (1, 9), (9, 1), (3, 2000)])
@pytest.mark.parametrize("emptied", [False, True])
def test_the_transpose_is_scipys(device, rng, shape, emptied):
    matrix = scipy.sparse.csr_array(shape) if emptied else lopsided(rng, shape)
    result, starts = transpose(csr_rows(device, matrix), matrix.indptr.astype(np.int64))
    expected = matrix.T.tocsr()
    assert_array_equal(starts, expected.indptr)
    assert_array_equal(device.download(result.features), expected.indices)
    assert_array_equal(device.download(result.values), expected.data)
