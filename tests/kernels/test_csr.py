"""Sparse matrices of any format become CSR on the device, as SciPy would make them."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from cukern._linalg.csr import expand
from cukern._runtime import running_on
from cukern._shards import Blocks, check_matrix

FORMATS = "csr", "csc", "coo"


@pytest.fixture
def device():
    with running_on() as current:
        yield current


def shuffled(rng, dense, form, index_dtype=np.int32, repeats=0):
    """Store a matrix's entries in a random order, and some of them more than once."""
    places = rng.permutation(np.argwhere(dense))
    places = np.vstack([places, places[:repeats]])
    major = places[:, int(form == "csc")]
    if form != "coo":
        places = places[np.argsort(major, kind="stable")]
    data, places = dense[tuple(places.T)], places.astype(index_dtype)
    if form == "coo":
        return scipy.sparse.coo_array((data, tuple(places.T)), dense.shape)
    starts = np.append(0, np.bincount(major, minlength=dense.shape[form == "csc"]).cumsum())
    arrays = data, places[:, int(form == "csr")], starts.astype(index_dtype)
    return getattr(scipy.sparse, f"{form}_array")(arrays, dense.shape)


def counts(rng, shape, dtype="float32"):
    return (rng.integers(1, 100, shape) * (rng.random(shape) < rng.random((shape[0], 1)))).astype(
        dtype
    )


def assert_is_csr_of(device, rows, dense):
    expected = scipy.sparse.csr_array(dense)
    assert_array_equal(device.download(rows.starts), expected.indptr)
    assert_array_equal(device.download(rows.features), expected.indices)
    assert_array_equal(device.download(rows.values), expected.data)
    assert_array_equal(device.download(expand(rows)), dense)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("index_dtype", [np.int32, np.int64])
@pytest.mark.parametrize(
    ("shape", "dtype"), [((70, 150), "float32"), ((1, 9), "uint8"), ((40, 1), "float64")]
)
def test_the_device_converts_without_the_host(device, rng, form, index_dtype, shape, dtype):
    dense = counts(rng, shape, dtype)
    in_order = scipy.sparse.csr_array(dense).asformat(form)
    for given in shuffled(rng, dense, form, index_dtype), in_order:
        blocks = Blocks(matrix := check_matrix(given, "X"))
        assert_is_csr_of(device, blocks.only(blocks.rows), dense)
        assert "csr" not in vars(matrix.values)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("max_memory", [None, 1e9])
@pytest.mark.parametrize("repeats", [0, 50])
def test_blocks_of_rows_are_the_same_wherever_they_are_converted(
    device, rng, form, max_memory, repeats
):
    given = shuffled(rng, counts(rng, (70, 31), "int8"), form, repeats=repeats)
    wide = given.copy()
    wide.data = wide.data.astype(float)
    expected = wide.toarray()
    assert not repeats or expected.max() > 127
    for size in None, 23:
        blocks = Blocks(check_matrix(given, "X"), size, max_memory=max_memory)
        checked = blocks.map(
            lambda rows, span: assert_is_csr_of(device, rows, expected[span]),
            *(blocks.rows, blocks.own_spans),
        )
        assert len(checked) == (4 if size else 1)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("max_memory", [None, 1e9])
@pytest.mark.parametrize("wrong", [-1, 20, 2**32 + 1])
def test_an_index_out_of_bounds_is_refused(device, rng, form, max_memory, wrong):
    for axis in (0, 1) if form == "coo" else (0,):
        given = shuffled(rng, counts(rng, (20, 20)), form, np.int64)
        (given.coords[axis] if form == "coo" else given.indices)[5] = wrong
        blocks = Blocks(check_matrix(given, "X"), max_memory=max_memory)
        with pytest.raises(ValueError, match="X is a malformed sparse matrix"):
            blocks.only(blocks.rows)


@pytest.mark.parametrize("form", FORMATS)
def test_a_matrix_with_no_entries_converts(device, form):
    blocks = Blocks(check_matrix(scipy.sparse.csr_array((5, 3)).asformat(form), "X"))
    assert_is_csr_of(device, blocks.only(blocks.rows), np.zeros((5, 3)))


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [*FORMATS, "bsr"])
@pytest.mark.parametrize("dtype", ["float64", "bfloat16", "int32"])
def test_torchs_layouts_convert(device, rng, layout, dtype):
    torch = pytest.importorskip("torch")
    dense = torch.tensor(counts(rng, (30, 20))).to(getattr(torch, dtype))
    given = dense.to_sparse(
        layout=getattr(torch, f"sparse_{layout}"), blocksize=(1, 1) if layout == "bsr" else None
    )
    blocks = Blocks(check_matrix(given if device.name == "cpu" else given.cuda(), "X"))
    rows = blocks.only(blocks.rows)
    assert rows.values.dtype == ("float32" if dtype == "bfloat16" else "float64")
    assert_is_csr_of(device, rows, dense.double().numpy())


@pytest.mark.gpu
@pytest.mark.parametrize("form", FORMATS)
def test_cupys_formats_stay_on_the_gpu(device, rng, cupy, form):
    import cupyx.scipy.sparse

    dense = counts(rng, (700, 150))
    matrix = check_matrix(getattr(cupyx.scipy.sparse, f"{form}_matrix")(cupy.asarray(dense)), "X")
    for size in None, 301:
        blocks = Blocks(matrix, size)
        blocks.map(
            lambda rows, span: assert_is_csr_of(device, rows, dense[span]),
            *(blocks.rows, blocks.own_spans),
        )
    assert "csr" not in vars(matrix.values)
