"""Which activations are quantized, given the layers that run in INT8.

Every layer's input is. Between convolutions more must be, or the runtime goes back to float:
TensorRT fuses a residual Add into a Conv only if the skip input is INT8, and ONNX Runtime has an
integer kernel only for a node whose output is INT8 too. Nothing after the last layer is quantized.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from enginemill.graph.editing import constant, is_op, name_of, sole_consumer
from enginemill.precision.layers import Layer
from enginemill.precision.target import Target

_ACTIVATIONS = ("Relu", "Clip")
_AVERAGES = ("AveragePool", "GlobalAveragePool")


@dataclass(frozen=True)
class Site:
    """An input of a node that is read through Q and DQ."""

    node: ir.Node
    index: int
    tensor: str
    """The tensor whose range applies."""
    owner: str
    """The node that runs in INT8 because of it."""


def place(
    model: ir.Model, layers: Sequence[Layer], target: Target, kept: Collection[str] = ()
) -> list[Site]:
    """The sites, with those of the layers' own inputs first. No node in `kept` has one."""
    unique: dict[tuple[ir.Node, int], Site] = {}
    for site in _sites(model, layers, target, kept):
        unique.setdefault((site.node, site.index), site)
    return list(unique.values())


def rounded_by_producer(model: ir.Model, layers: Sequence[Layer], target: Target) -> set[str]:
    """The tensors that leave their node as INT8, before anything could be done to them."""
    sites = _sites(model, layers, target, ())
    return {site.tensor for site in sites if site.owner != site.node.name}


def _sites(
    model: ir.Model, layers: Sequence[Layer], target: Target, kept: Collection[str]
) -> list[Site]:
    sites = [Site(layer.node, 0, name_of(layer.input), layer.name) for layer in layers]
    upstream = _upstream_of(layers)
    convolutions = {layer.node for layer in layers if layer.node.op_type == "Conv"}
    integer = {layer.input for layer in layers}
    order = {node: index for index, node in enumerate(model.graph)}
    for node in model.graph:
        if node.name in kept or node.outputs[0] not in upstream:
            continue
        name = name_of(node)
        if is_op(node, "Add") and (skip := _skip_input(node, convolutions, integer, order)):
            for index, value in enumerate(node.inputs):
                if value is skip or target.quantize_outputs:
                    sites.append(Site(node, index, name_of(value), name))
        elif is_op(node, *_AVERAGES) and node.inputs[0] in integer:
            sites.append(Site(node, 0, name_of(node.inputs[0]), name))
        elif node not in convolutions:
            continue
        result = _after_activation(node.outputs[0])
        integer.add(result)
        pooled = target.quantize_before_pooling and is_op(sole_consumer(result), "MaxPool")
        if (target.quantize_outputs or pooled) and not result.is_graph_output():
            sites.extend(_output_sites(result, name, model.graph, kept))
    return sites


def _upstream_of(layers: Sequence[Layer]) -> set[ir.Value]:
    found: set[ir.Value] = set()
    pending = [layer.input for layer in layers]
    while pending:
        value = pending.pop()
        if value not in found:
            found.add(value)
            node = value.producer()
            if node is not None and not is_op(node, "Shape", "Size"):
                pending.extend(source for source in node.inputs if source is not None)
    return found


def _skip_input(
    add: ir.Node, convolutions: set[ir.Node], integer: set[ir.Value], order: dict[ir.Node, int]
) -> ir.Value | None:
    """If this Add joins a Conv's output to another INT8 tensor, that other tensor."""
    first, second = add.inputs
    if first is None or second is None or first is second:
        return None
    joins = []
    for branch, skip in ((first, second), (second, first)):
        conv = branch.producer()
        if conv in convolutions and sole_consumer(branch) is add and skip in integer:
            assert conv is not None
            feeder = Layer(conv).input.producer()
            joins.append((-1 if feeder is None else order[feeder], skip))
    # Of two convolutions, the one that reads the earlier tensor is the shortcut.
    return max(joins, key=lambda join: join[0])[1] if joins else None


def _after_activation(value: ir.Value) -> ir.Value:
    user = sole_consumer(value)
    if user is None or not is_op(user, *_ACTIVATIONS):
        return value
    fixed = all(bound is None or constant(bound) is not None for bound in user.inputs[1:])
    return user.outputs[0] if fixed else value


def _output_sites(
    result: ir.Value, owner: str, graph: ir.Graph, kept: Collection[str]
) -> Iterator[Site]:
    uses = list(result.uses())
    if any(node.name in kept or node.graph is not graph for node, _ in uses):
        return
    # Rounding commutes with these, so one range serves both sides and they run on integers.
    chain = [result]
    while (user := sole_consumer(chain[-1])) and is_op(user, "MaxPool", "Relu"):
        chain.append(user.outputs[0])
    for node, index in uses:
        yield Site(node, index, name_of(chain[-1]), owner)
