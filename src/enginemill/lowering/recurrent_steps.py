"""Spelling a GRU, LSTM or RNN out as a Loop, for a runtime that lacks one of its activations."""

from collections.abc import Collection
from typing import Any

import numpy as np
import onnx_ir as ir

from enginemill.graph.editing import attribute, constant, home, input_of, is_op, name_of, operand
from enginemill.graph.operators import RECURRENT
from enginemill.graph.passes.rewriter import Rewriter

_T = ir.DataType
_PARAMETERS = {
    "Elu": {"alpha": 1.0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
    "LeakyRelu": {"alpha": 0.01},
}
_OPERATORS = {*_PARAMETERS, "Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"}
_UNDERSTOOD = {"activation_alpha", "activation_beta", "activations", "hidden_size"}


def spell_out_steps(model: ir.Model, lacking: Collection[str]) -> None:
    """Covers the nodes that export makes from loops. The runtime refuses any other by itself."""
    if nodes := [node for node in model.graph.all_nodes() if _needs_steps(node, lacking)]:
        rewriter = Rewriter(model)
        for node in nodes:
            _Steps(rewriter, node).write()
            model.graph.sort()


def _needs_steps(node: ir.Node, lacking: Collection[str]) -> bool:
    if not is_op(node, *RECURRENT):
        return False
    used = set(attribute(node, "activations", ()))
    simple = node.attributes.keys() <= {*_UNDERSTOOD, "linear_before_reset"}
    fixed = all(constant(operand(node, at)) is not None for at in (1, 2, 3))
    lacks = not used.isdisjoint(lacking)
    return simple and fixed and operand(node, 7) is None and lacks and used <= _OPERATORS


class _Steps:
    def __init__(self, rewriter: Rewriter, node: ir.Node) -> None:
        self._rewriter, self._node, self._graph = rewriter, node, home(node)
        arrays = (np.asarray(constant(each))[0] for each in node.inputs[1:4])
        self._weights, self._recurrence, self._biases = arrays
        self._width = self._recurrence.shape[1]
        given = {key: iter(attribute(node, f"activation_{key}", ())) for key in ("alpha", "beta")}
        self._functions = [
            (
                name,
                {key: next(given[key], usual) for key, usual in _PARAMETERS.get(name, {}).items()},
            )
            for name in attribute(node, "activations")
        ]

    def _add(self, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        stem, rewriter = f"{self._node.name}/{op_type}", self._rewriter
        values = rewriter.operands(stem, inputs)
        return rewriter.insert(
            op_type, values, attributes, stem=stem, dtype=None, graph=self._graph
        )

    def write(self) -> None:
        node, add, outer = self._node, self._add, self._graph
        sequence, lengths, dtype = input_of(node), operand(node, 4), self._weights.dtype
        shape = add("Concat", add("Shape", sequence, start=1, end=2), [self._width], axis=0)
        zeros = add("Expand", np.zeros((), dtype), shape)
        given = [operand(node, at) for at in ((5, 6) if node.op_type == "LSTM" else (5,))]
        starts = [zeros if each is None else add("Squeeze", each, [0]) for each in given]
        bias = np.split(self._biases, 2)[0]
        fed = add("Add", add("MatMul", sequence, self._weights.T), bias)
        trips = add("Gather", add("Shape", sequence), 0)
        ends = lengths and add("Unsqueeze", add("Cast", lengths, to=_T.INT64), [1])
        kinds = [
            (_T.INT64, []),
            (_T.BOOL, []),
            *[(sequence.dtype, [None, self._width])] * len(starts),
        ]
        formals = [ir.val(self._rewriter.name(f"{node.name}/step"), *kind) for kind in kinds]
        trip, going, *states = formals
        body = self._graph = ir.Graph(formals, [], nodes=[], name=f"{node.name}/body")
        body.outputs.append(add("Identity", going))
        news = self._step(add("Gather", fed, trip), *states)
        for new, old in zip([*news, news[0]], [*states, np.zeros((), dtype)], strict=True):
            chosen = ("Where", add("Less", trip, ends), new, old) if ends else ("Identity", new)
            body.outputs.append(add(*chosen))
        for result, like in zip(body.outputs, [going, *states, states[0]], strict=True):
            result.type, result.shape = like.type, like.shape
        self._graph = outer
        outputs = [
            ir.Value(name=self._rewriter.name(f"{node.name}/state")) for _ in body.outputs[1:]
        ]
        inputs = [trips, None, *starts]
        outer.append(ir.node("Loop", inputs, {"body": body}, outputs=outputs, name=name_of(node)))
        for index, old in enumerate(node.outputs):
            new = add("Unsqueeze", outputs[index - 1], [0 if index else 1])
            old.replace_all_uses_with(new, replace_graph_outputs=True)
            new.name, new.type, new.shape = old.name or new.name, old.type, old.shape
        outer.remove(node, safe=True)

    def _step(self, fed: ir.Value, hidden: ir.Value, *memory: ir.Value) -> list[ir.Value]:
        """The next states, given the input's product with its weights."""
        add = self._add

        def product(value: ir.Value, gate: int) -> ir.Value:
            rows = slice(gate * self._width, (gate + 1) * self._width)
            bias = np.split(self._biases, 2)[1][rows]
            return add("Add", add("MatMul", value, self._recurrence[rows].T), bias)

        def gate(index: int, function: int, term: ir.Value | None = None) -> ir.Value:
            own = add("Slice", fed, [index * self._width], [(index + 1) * self._width], [1])
            return self._activated(add("Add", own, term or product(hidden, index)), function)

        if self._node.op_type == "RNN":
            return [gate(0, 0)]
        if self._node.op_type == "LSTM":
            cell = add("Add", add("Mul", gate(2, 0), *memory), add("Mul", gate(0, 0), gate(3, 1)))
            return [add("Mul", gate(1, 0), self._activated(cell, 2)), cell]
        if attribute(self._node, "linear_before_reset"):
            candidate = gate(2, 1, add("Mul", gate(1, 0), product(hidden, 2)))
        else:
            candidate = gate(2, 1, product(add("Mul", gate(1, 0), hidden), 2))
        return [add("Add", candidate, add("Mul", gate(0, 0), add("Sub", hidden, candidate)))]

    def _activated(self, value: ir.Value, function: int) -> ir.Value:
        """TensorRT compiles no Elu in a loop, and OpenVINO misreads a HardSigmoid with no shift."""
        add, (name, given) = self._add, self._functions[function]
        zero, one, *parameters = np.array([0, 1, *given.values()], self._weights.dtype)
        if name == "Elu":
            below = add("Sub", add("Exp", add("Min", value, zero)), one)
            return add("Add", add("Relu", value), add("Mul", below, *parameters))
        if name == "HardSigmoid":
            slope, shift = parameters
            return add("Clip", add("Add", add("Mul", value, slope), shift), zero, one)
        return add(name, value, **given)
