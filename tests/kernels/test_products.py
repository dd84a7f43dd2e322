"""Dense and sparse matrices times factors, with each team, tile and way of cutting them."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from cukern._linalg import (
    Banded,
    CsrRows,
    Dense,
    Sparse,
    Stack,
    banded,
    dense,
    grams,
    ones,
    to_factor,
)
from cukern._linalg.csr import Csr, transpose
from cukern._linalg.products import plan_gram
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
    result = device.download(operator.product(Stack(rank), power)(*factors))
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
@pytest.mark.parametrize(
    ("dtype", "rank"),
    [("float32", rank) for rank in (10, 32, 48, 64, 96, 128, 140, 190, 250, 270)]
    + [("float64", rank) for rank in (3, 31, 48, 61, 96, 128, 141)],
)
def test_tiled_products_and_grams_are_numpys(card, device, rng, monkeypatch, shape, dtype, rank):
    monkeypatch.setattr(dense, "is_tiled", lambda *arguments: True)
    matrix, rtol = rng.random(shape, dtype), 2 * RTOL[dtype]
    operator = Dense.of(device.upload(matrix))
    for side, values in (operator, matrix), (operator.T, matrix.T):
        other = rng.random((side.n_columns, rank), dtype)
        factor = to_factor(other, matrix.dtype)
        product, gram = map(device.download, side.product_and_gram(Stack(rank))(factor))
        assert_allclose(product[:, :rank], values @ other.astype(float), rtol=rtol)
        assert_allclose(gram[:rank, :rank], other.T @ other.astype(float), rtol=rtol)


@pytest.mark.parametrize("shape", [(1, 1), (300, 70), (19, 2048), (7, 4100)])
def test_peaks_of_rows_and_columns_are_numpys(device, rng, shape):
    for axis, side in enumerate(shape):
        sizes = np.expand_dims(10.0 ** rng.uniform(-6, 6, side), 1 - axis)
        matrix = (rng.normal(size=shape) * sizes).astype(np.float32)
        peaks = np.append(abs(matrix).max(axis=0), abs(matrix).max(axis=1))
        found = Dense.of(device.upload(matrix)).peaks()
        assert (found.tiniest, found.greatest) == (peaks.min(), peaks.max())


@pytest.mark.parametrize("rank", [3, 30, 48, 61, 90, 128])
def test_products_divided_by_their_model_are_numpys(card, device, rng, monkeypatch, rank):
    monkeypatch.setattr(dense, "is_tiled", lambda *arguments: True)
    matrix = lopsided(rng, (141, 203 + rank % 2), "float32").toarray()
    operator = Dense.of(device.upload(matrix))
    check(device, operator, matrix, rng, rank, -1)
    check(device, operator.T, matrix.T, rng, rank, -1)


@pytest.mark.parametrize("dtype", RTOL)
@pytest.mark.parametrize("rank", [3, 16, 20, 40])
@pytest.mark.parametrize(("shape", "band"), [((70, 200), 32), ((1, 9), 32), ((33, 1700), 1536)])
def test_banded_products_are_numpys(card, device, rng, monkeypatch, dtype, rank, shape, band):
    monkeypatch.setattr(banded, "_WIDEST_BAND", band)
    sparse = lopsided(rng, shape, dtype)
    operator = Banded(Sparse(csr_rows(device, sparse)))
    check(device, operator, sparse.toarray(), rng, rank)
    check(device, operator.T, sparse.toarray().T, rng, rank)


def stacked(device, members):
    """Return a batch of the (members, rows, rank), with its layout."""
    stack = Stack(members.shape[2], len(members), batched=True)
    values = np.zeros((members.shape[1], stack.width), members.dtype)
    stack.split(values)[:] = members
    return device.upload(values), stack


def check_batch(device, operator, matrix, rng, rank, count, power=0, rtol=None):
    """Each member's product is right, and has the bits that it has in a batch of its own."""
    own, other = (rng.random((count, side, rank)).astype(matrix.dtype) for side in matrix.shape)

    def multiply(members):
        (theirs, stack), (mine, _) = stacked(device, other[members]), stacked(device, own[members])
        values = device.download(operator.product(stack, power)(theirs, mine))
        assert not values[:, stack.columns().ravel() < 0].any()
        return stack.split(values)

    result, wide = multiply(slice(None)), other.astype(float)
    expected = matrix * (own @ wide.transpose(0, 2, 1)) ** power @ wide
    assert_allclose(result, expected, rtol=rtol or 2 * RTOL[matrix.dtype.name])
    assert_array_equal(multiply(slice(-1, None)), result[-1:])


@pytest.mark.parametrize("dtype", RTOL)
@pytest.mark.parametrize(("rank", "count"), [(1, 3), (5, 11), (19, 2), (530, 2)])
@pytest.mark.parametrize("power", [0, -1])
def test_plain_products_serve_each_member_of_a_batch(device, rng, dtype, rank, count, power):
    sparse = lopsided(rng, (600, 37) if rank < 50 else (19, 37), dtype)
    matrix = sparse.toarray()
    for operator in Dense.of(device.upload(matrix)), Sparse(csr_rows(device, sparse)):
        check_batch(device, operator, matrix, rng, rank, count, power)
        check_batch(device, operator.T, matrix.T, rng, rank, count, power)


@pytest.mark.parametrize("dtype", RTOL)
@pytest.mark.parametrize(("rank", "count"), [(1, 3), (7, 5), (9, 27)])
def test_tiled_products_serve_each_member(card, device, rng, monkeypatch, dtype, rank, count):
    monkeypatch.setattr(dense, "is_tiled", lambda *arguments: True)
    matrix = rng.random((531, 67), dtype)
    operator = Dense.of(device.upload(matrix))
    check_batch(device, operator, matrix, rng, rank, count)
    check_batch(device, operator.T, matrix.T, rng, rank, count)


@pytest.mark.parametrize(("rank", "count"), [(1, 3), (10, 5), (19, 2)])
def test_divided_products_serve_each_member(card, device, rng, monkeypatch, rank, count):
    monkeypatch.setattr(dense, "is_tiled", lambda *arguments: True)
    matrix = rng.random((531, 67), np.float32)
    operator = Dense.of(device.upload(matrix))
    check_batch(device, operator, matrix, rng, rank, count, -1)
    check_batch(device, operator.T, matrix.T, rng, rank, count, -1)


@pytest.mark.parametrize("dtype", RTOL)
@pytest.mark.parametrize(("rank", "count"), [(1, 3), (10, 5)])
def test_banded_products_serve_each_member(device, rng, monkeypatch, dtype, rank, count):
    monkeypatch.setattr(banded, "_WIDEST_BAND", 64)
    sparse = lopsided(rng, (150, 70), dtype)
    operator = Banded(Sparse(csr_rows(device, sparse)))
    check_batch(device, operator, sparse.toarray(), rng, rank, count)
    check_batch(device, operator.T, sparse.toarray().T, rng, rank, count)


@pytest.mark.parametrize("dtype", RTOL)
@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 333, 10), (2, 300, 70)])
def test_each_member_has_its_own_gram_matrix_and_is_multiplied_by_it(device, rng, dtype, shape):
    members = rng.random(shape).astype(dtype)
    factor, stack = stacked(device, members)
    expected = members.transpose(0, 2, 1) @ members.astype(float)
    assert_allclose(grams(factor, stack), expected, rtol=RTOL[dtype])

    gram = plan_gram(len(factor), stack, factor.dtype)(factor)
    product = device.download(Dense.of_members(factor, stack).product(stack)(gram))
    assert_allclose(stack.split(product), members @ expected, rtol=RTOL[dtype])


def test_members_move_between_stacks(device, rng):
    first, second = rng.random((5, 33, 6)), rng.random((3, 33, 6))
    (source, stack), (target, smaller) = stacked(device, first), stacked(device, second)
    stack.copy([4, 1], [0, 2], (source, target))
    assert_array_equal(smaller.split(device.download(target)), [first[4], second[1], first[1]])
    picked = device.download(stack.select(source, [3, 0, 2], least=0.5))
    assert_array_equal(picked, device.download(stacked(device, first[[3, 0, 2]].clip(0.5))[0]))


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
    result, starts = transpose(Csr(csr_rows(device, matrix), matrix.indptr.astype(np.int64)))
    expected = matrix.T.tocsr()
    assert_array_equal(starts, expected.indptr)
    assert_array_equal(device.download(result.features), expected.indices)
    assert_array_equal(device.download(result.values), expected.data)
