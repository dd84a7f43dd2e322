"""The public function attention."""

from typing import Any

from ..._layers.checks import check_real
from ..._runtime import begin_call
from .launch import plan_attention


def attention(query: Any, key: Any, value: Any, *, scale: float | None = None) -> Any:
    """Return ``softmax(scale * query @ key.mT) @ value``, without storing the scores.

    Parameters
    ----------
    query : array of shape (..., L, E)
        float64, float32, float16 or bfloat16. Every other array must have the same dtype.
    key : array of shape (..., S, E)
    value : array of shape (..., S, Ev)
        The leading axes, such as batch and heads, must be the same in all three.
    scale : float, optional
        The default is ``1 / sqrt(E)``.

    Returns
    -------
    array of shape (..., L, Ev)
        Of the same kind as `query`, and on its device.

    Examples
    --------
    >>> from cukern.functional import attention
    >>> attention([[0.0], [50.0]], [[-1.0], [1.0]], [[2.0], [4.0]])
    array([[3.],
           [4.]])
    """
    scale = None if scale is None else check_real(scale, "scale")
    with begin_call(query) as call:
        query = call.take(query, "query")
        key, value = call.take(key, "key", query.dtype), call.take(value, "value", query.dtype)
        shapes = query.shape, key.shape, value.shape
        shape, attend = plan_attention(call.device, *shapes, query.dtype, scale)
        output = call.empty(shape, query.dtype)
        attend(call, query, key, value, output)
        return call.deliver(output)
