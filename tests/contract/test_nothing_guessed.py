"""Nothing is guessed or ignored: not a mask, a weight of zero, or a change to an input."""

import numpy as np
import pytest
import scipy.sparse
from contract.op import assert_same_results, on_host
from contract.ops import every_op


def is_weighted(kind):
    return "sample_weight" in kind.arrays


def takes_sparse(kind):
    is_family = kind.name.startswith(("cluster", "decomposition"))
    return (
        is_family and "X" in kind.arrays and "Batch" not in kind.__name__.removeprefix("MiniBatch")
    )


@every_op(lambda kind: kind.arrays and not kind.needs_torch)
@pytest.mark.parametrize("holder", [np.ma.asarray, list], ids=["array", "list of rows"])
def test_a_masked_entry_is_refused_by_name(kind, holder):
    op = kind()
    for name in sorted(set(op.arrays) - set(op.maskable)):
        spoiled = np.ma.array(op.arguments[name], copy=True)
        spoiled[(-1,) * spoiled.ndim] = np.ma.masked
        with pytest.raises(ValueError, match=rf"\b{name} has masked entries"):
            op.call(**{name: holder(spoiled)})


@every_op(lambda kind: kind.arrays and not kind.needs_torch)
def test_a_masked_array_that_hides_nothing_is_a_plain_one(kind):
    op = kind()
    assert_same_results(op.results(**op.placed(np.ma.asarray)), op.results())


@every_op(is_weighted)
def test_weightless_rows_change_no_bit(kind, library):
    op = kind()
    X, weights = (op.arguments[name] for name in ("X", "sample_weight"))
    places = np.sort(op.rng.integers(len(X) + 1, size=len(X)))
    far = 1e4 * op.normal(*X.shape)
    padded = {"X": np.insert(X, places, far, 0), "sample_weight": np.insert(weights, places, 0)}
    if "labels" in op.arguments:
        padded["labels"] = np.insert(op.arguments["labels"], places, 0)
    rows = np.flatnonzero(padded["sample_weight"])
    found = on_host(op.results(**{name: library.array(each) for name, each in padded.items()}))
    for name, result in found.items():
        if name == "indices":
            found[name] = np.searchsorted(rows, result)
        elif result.shape[:1] == (2 * len(X),):
            found[name] = result[rows]
    assert_same_results(found, op.results())


@every_op(takes_sparse)
@pytest.mark.parametrize("form", ["csr", "csc", "coo"])
def test_indices_that_changed_after_scipy_checked_them_are_read_as_they_are(kind, form):
    op = kind()
    X = scipy.sparse.coo_array(op.arguments["X"]).asformat(form)
    X.sum_duplicates()
    assert X.has_canonical_format
    indices = X.coords[1] if form == "coo" else X.indices
    indices[:] = indices.max() - indices
    indices[1] = indices[0]
    clean = scipy.sparse.csr_array(X.toarray())
    given = indices.copy()
    assert_same_results(op.results(X=X), op.results(X=clean))
    assert (indices == given).all()
    for wrong in -1, max(X.shape):
        indices[-1] = wrong
        with pytest.raises(ValueError, match="X is a malformed sparse matrix"):
            op.call(X=X)
