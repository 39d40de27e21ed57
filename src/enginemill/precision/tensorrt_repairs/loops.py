"""Trip counts for loops that count in their condition, as TensorFlow's `while` does.

TensorRT sizes a Loop's scan outputs by its trip count, and refuses one that has none.
"""

from dataclasses import dataclass

import onnx_ir as ir

from enginemill.graph.editing import constant, is_op, operand
from enginemill.precision.tensorrt_repairs.patch import Patch

_T = ir.DataType


@dataclass(frozen=True)
class _Bound:
    """The loop goes on while a counter, which steps by one from `start`, is below `limit`."""

    start: ir.Value
    limit: ir.Value


def count_trips(patch: Patch) -> None:
    """Turn such a loop into one with a trip count and no condition. Leave any other alone."""
    loop = patch.node
    body, starts = loop.attributes["body"].as_graph(), operand(loop, 1)
    has_scan_outputs = len(loop.outputs) > len(loop.inputs) - 2
    if starts is None or not has_scan_outputs or not (bounds := _bounds(loop, body.outputs[0])):
        return
    # The body tests the condition after each trip, so a loop that starts makes at least one. If
    # it starts on that same condition, the counts say by themselves whether it starts.
    same_test = len(bounds) == 1 and _tests_the_start(starts, bounds[0])
    least = patch.constant(0 if same_test else 1)
    counts = [patch.before("Max", _steps(patch, bound), least) for bound in bounds]
    if (given := loop.inputs[0]) is not None:
        counts.append(given)
    trips = patch.before("Min", *counts) if len(counts) > 1 else counts[0]
    if not same_test and ((always := constant(starts)) is None or not always.all()):
        trips = patch.before("Where", starts, trips, patch.constant(0), dtype=_T.INT64)
    patch.set_input(0, trips)
    patch.set_input(1, None)


def _steps(patch: Patch, bound: _Bound) -> ir.Value:
    limit = bound.limit
    if limit.dtype is not None and limit.dtype.is_floating_point():
        limit = patch.before("Ceil", limit)
    return patch.before("Sub", patch.cast(limit, _T.INT64), patch.cast(bound.start, _T.INT64))


def _tests_the_start(condition: ir.Value, bound: _Bound) -> bool:
    node = _origin(condition, "Identity").producer()
    if node is None or not is_op(node, "Less"):
        return False
    first, start = constant(node.inputs[0]), constant(bound.start)
    same_limit = _origin(node.inputs[1], "Identity", "Cast") is bound.limit
    return same_limit and first is not None and start is not None and first.item() == start.item()


def _bounds(loop: ir.Node, condition: ir.Value | None) -> list[_Bound]:
    """All that a condition asks, or nothing if it asks for more than counters below limits."""
    node = _origin(condition, "Identity").producer()
    if node is not None and is_op(node, "And"):
        first, second = (_bounds(loop, each) for each in node.inputs)
        return first + second if first and second else []
    if node is None or not is_op(node, "Less"):
        return []
    body = loop.attributes["body"].as_graph()
    counted, limit = (_origin(each, "Identity", "Cast") for each in node.inputs)
    if limit.graph is body or limit.dtype is None:
        return []
    if limit.dtype.is_floating_point() and limit is not _origin(node.inputs[1], "Identity"):
        return []
    for start, formal, result in zip(
        loop.inputs[2:], body.inputs[2:], body.outputs[1:], strict=False
    ):
        if start and _origin(result, "Identity") is counted and _steps_by_one(formal, counted):
            return [_Bound(start, limit)]
    return []


def _steps_by_one(counter: ir.Value, following: ir.Value) -> bool:
    add = following.producer()
    if add is None or not is_op(add, "Add") or counter.dtype not in (_T.INT32, _T.INT64):
        return False
    steps = [constant(each) for each in add.inputs if _origin(each, "Identity") is not counter]
    return len(steps) == 1 and steps[0] is not None and steps[0].tolist() == 1


def _origin(value: ir.Value | None, *through: str) -> ir.Value:
    assert value is not None
    node = value.producer()
    return _origin(node.inputs[0], *through) if node and is_op(node, *through) else value
