"""Arrays go out as they came in."""

import numpy as np
import pandas as pd
import pytest
from contract.libraries import Cupy, Numpy, Torch
from contract.op import assert_same_results, is_float, on_host
from contract.ops import every_op

with_arrays = every_op(lambda kind: kind.arrays)
with_any_arrays = every_op(lambda kind: kind.arrays and not kind.needs_torch)


def assert_kinds(op, results, library):
    for name, result in results.items():
        if name in op.on_host:
            assert isinstance(result, np.ndarray | float | int), name
        else:
            assert library.owns(result), name


@with_arrays
def test_results_are_of_the_inputs_kind_and_leave_the_input_alone(kind, library):
    op = kind()
    placed = op.placed(library.array)
    results = op.results(**placed)
    assert_kinds(op, results, library)
    assert_same_results(results, op.results())
    for result in filter(library.owns, results.values()):
        result[...] = 0  # It may not be a view of an input.
    assert_same_results(placed, op.placed(np.asarray))


@every_op(lambda kind: len(kind.arrays) > 1 and not kind.needs_torch)
def test_the_first_array_sets_the_kind(kind, library):
    op = kind()
    expected, (first, *others) = op.results(), op.placed(library.array).items()
    for given, owner in (dict([first]), library), (dict(others), Numpy()):
        assert_kinds(op, results := op.results(**given), owner)
        assert_same_results(results, expected)


@with_any_arrays
def test_lists_and_pandas_give_numpy(kind):
    def frame(values):
        return {1: pd.Series, 2: pd.DataFrame}.get(values.ndim, np.asarray)(values)

    op = kind(kind.dtypes[0])
    for place in [np.ndarray.tolist] if op.keeps_names else [np.ndarray.tolist, frame]:
        placed = op.placed(place)
        assert_kinds(op, results := op.results(**placed), Numpy())
        # A list has no dtype, and so may stand for bytes.
        dtypes = {x: np.uint8 for x in placed if op.arguments[x].dtype == np.uint8}
        arrays = {x: np.array(placed[x], dtypes.get(x)) for x in placed}
        assert_same_results(results, op.results(**arrays))


@pytest.mark.gpu
@with_any_arrays
@pytest.mark.parametrize(
    "protocol", [["__cuda_array_interface__"], ["__dlpack__", "__dlpack_device__"]]
)
def test_other_device_arrays_give_cupy(kind, protocol):
    def foreign(values):
        array = Cupy().array(values)
        return type("Foreign", (), {"held": array, **{x: getattr(array, x) for x in protocol}})()

    op = kind()
    assert_kinds(op, results := op.results(**op.placed(foreign)), Cupy())
    assert_same_results(results, op.results())


def laid_out(values, layout):
    """Return some bytes, and where in them a view that has these values starts, and the view."""
    dtype = values.dtype.newbyteorder() if layout == "swapped" else values.dtype
    offset = {"misaligned": 1, "between vectors": values.itemsize}.get(layout, 0)
    memory = np.full(2 * values.nbytes + 16, 0xFF, np.uint8)
    flat = memory[offset : offset + 2 * values.nbytes].view(dtype)
    flat = {"stepped": flat[::2], "reversed": flat[::-1]}.get(layout, flat)[: values.size]
    view = flat.reshape(values.shape, order="F" if layout == "transposed" else "C")
    view[...] = values
    return memory, view.ctypes.data - memory.ctypes.data, view


@with_arrays
def test_any_strides_byte_order_or_alignment_gives_the_bits_of_a_clean_copy(kind, library):
    op = kind()
    expected = op.results()
    for layout in "transposed", "stepped", "reversed", "swapped", "misaligned", "between vectors":
        views = op.placed(lambda values, layout=layout: library.view(*laid_out(values, layout)))
        if all(view is not None for view in views.values()):
            assert_same_results(op.results(**views), expected)


@with_any_arrays
def test_a_tensor_that_needs_a_gradient_is_refused_unless_gradients_are_off(kind):
    op, library = kind(), Torch()
    expected = on_host(op.results())
    for name in op.arrays:
        if is_float(op.arguments[name]):
            needing = {name: library.array(op.arguments[name]).requires_grad_()}
            with pytest.raises(ValueError, match=f"^{name} requires a gradient"):
                op.call(**needing)
            with library.torch.no_grad():
                assert_same_results(op.results(**needing), expected)


@every_op(lambda kind: len(kind.arrays) > 1 and not kind.needs_torch)
def test_an_array_on_another_gpu_is_refused(kind):
    class Elsewhere:
        def __dlpack_device__(self):
            return 2, 99

    op = kind()
    for name in op.arrays[1:]:
        with pytest.raises(ValueError, match=f"^{name} is on cuda:99, but the call runs on"):
            op.call(**{name: Elsewhere()})
