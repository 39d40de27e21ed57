"""Exact rewrites around faults by which OpenVINO 2026's CPU plugin gives wrong results."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from openvino import opset13 as ops

_PRODUCTS = {"MatMul", "Convolution", "ConvolutionBackpropData"}
_PRODUCTS |= {f"Group{kind}" for kind in _PRODUCTS}
# How to repeat, on a copy, each step that can lie between stored weights and their layer.
_DEQUANTIZATION: dict[str, Callable[[Any, Any], Any]] = {
    "Convert": lambda copy, step: ops.convert(copy, step.get_element_type()),
    "Multiply": lambda copy, step: ops.multiply(copy, step.input_value(1)),
    "Reshape": lambda copy, step: ops.reshape(copy, step.input_value(1), True),
    "Subtract": lambda copy, step: ops.subtract(copy, step.input_value(1)),
}
_ELEMENTWISE = {"Add", "Clamp", "Divide", "Multiply", "PRelu", "Relu", "Subtract"}


def repair(model: Any) -> None:
    """Call it on the model as loaded: saving merges equal constants again."""
    addresses: set[int] = set()
    for node in _all_nodes(model):
        kind = node.get_type_name()
        if kind in _PRODUCTS:
            _unshare_weights(node, addresses)
        elif kind in ("AvgPool", "MaxPool") and _follows_matmul(node):
            _shield(node)
        elif kind == "Softmax" and _is_attention_with_int8_weights(node):
            _keep_unfused(node)
    model.validate_nodes_and_infer_types()


def _all_nodes(model: Any) -> Iterator[Any]:
    for node in model.get_ordered_ops():
        yield node
        if node.get_type_name() == "If":
            yield from _all_nodes(node.get_then_body())
            yield from _all_nodes(node.get_else_body())


def _unshare_weights(node: Any, seen: set[int]) -> None:
    """Repacked weights are cached by address, so a layer can get another layer's layout."""
    chain, source = [], node.input_value(1).get_node()
    while source.get_type_name() in _DEQUANTIZATION:
        chain.append(source)
        source = source.input_value(0).get_node()
    if source.get_type_name() != "Constant":
        return
    address = source.data.ctypes.data
    if address in seen:
        copy = ops.constant(source.data.copy())
        for step in reversed(chain):
            copy = _DEQUANTIZATION[step.get_type_name()](copy, step)
        node.input(1).replace_source_output(copy.output(0))
    seen.add(address)


def _follows_matmul(node: Any) -> bool:
    pending, seen = [node], set()
    while pending:
        for value in pending.pop().input_values():
            source = value.get_node()
            if source.get_type_name() == "MatMul":
                return True
            if source.get_type_name() in _ELEMENTWISE and source.get_name() not in seen:
                seen.add(source.get_name())
                pending.append(source)
    return False


def _shield(pool: Any) -> None:
    """An INT8 MatMul's scales are moved past a pooling, even one along their own axis."""
    value = pool.input_value(0)
    unchanged = ops.maximum(value, ops.constant(-np.inf, value.get_element_type()))
    pool.input(0).replace_source_output(unchanged.output(0))


def _is_attention_with_int8_weights(softmax: Any) -> bool:
    before, after = _nearest_matmuls(softmax, _sources), _nearest_matmuls(softmax, _readers)
    return bool(before and after) and any(map(_has_int8_weights, before + after))


def _sources(node: Any) -> list[Any]:
    return [value.get_node() for value in node.input_values()]


def _readers(node: Any) -> list[Any]:
    return [use.get_node() for value in node.outputs() for use in value.get_target_inputs()]


def _nearest_matmuls(start: Any, neighbours: Callable[[Any], list[Any]]) -> list[Any]:
    pending, seen, found = [start], set(), []
    while pending:
        for node in neighbours(pending.pop()):
            kind = node.get_type_name()
            if node.get_name() not in seen:
                seen.add(node.get_name())
                if kind == "MatMul":
                    found.append(node)
                elif kind not in (*_PRODUCTS, "ShapeOf", "Softmax"):
                    pending.append(node)
    return found


def _has_int8_weights(matmul: Any) -> bool:
    source = matmul.input_value(1).get_node()
    while source.get_type_name() in (*_DEQUANTIZATION, "Transpose"):
        source = source.input_value(0).get_node()
    return source.get_type_name() == "Constant" and source.get_element_type().is_integral()


def _keep_unfused(softmax: Any) -> None:
    """With VNNI, MatMul > Softmax > MatMul becomes one kernel, which misreads INT8 weights.

    That kernel cannot hold a Roll, and a Roll by nothing is a plain copy.
    """
    copy = ops.roll(softmax.input_value(0), np.int64(0), np.int64(0))
    softmax.input(0).replace_source_output(copy.output(0))
