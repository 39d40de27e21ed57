"""Replacing a Loop that runs a recurrent cell by ONNX's own GRU, LSTM or RNN.

Those operators know only a length for each sequence, while a mask may skip any step. So each
sequence's real steps are moved to its front, and every step then looks up the latest real result.
"""

from functools import cached_property
from typing import Any

import numpy as np
import onnx_ir as ir

from enginemill.graph.analysis.cells import filler
from enginemill.graph.analysis.recurrences import (
    Recurrence,
    Result,
    count_of,
    find_recurrence,
)
from enginemill.graph.editing import axes_of, constant, inner_nodes, is_op, made_by, name_of, origin
from enginemill.graph.passes.rewriter import Rewriter

_T = ir.DataType


def fuse_recurrences(rewriter: Rewriter) -> None:
    for loop in rewriter.nodes("Loop"):
        if (found := find_recurrence(loop)) is None:
            continue
        writer = _Writer(rewriter, loop, found)
        for old, result in found.results.items():
            new = writer.add("Identity", writer.output(result))
            old.replace_all_uses_with(new, replace_graph_outputs=True)
            new.name, new.type = old.name, old.type
        rewriter.prune(*loop.outputs, *writer.added)


class _Writer:
    """Every tensor here is [time, batch, ...], and a state has a time axis of one."""

    def __init__(self, rewriter: Rewriter, loop: ir.Node, found: Recurrence) -> None:
        self._rewriter, self._loop, self._found = rewriter, loop, found
        cell = found.cell
        # The Loop's own name is made up, but its products lie in the layer's scope.
        product = next(node for node in inner_nodes(loop) if is_op(node, "MatMul"))
        self._stem = f"{name_of(product).rpartition('/')[0] or loop.name}/{cell.op_type}"
        self.added: list[ir.Value] = []
        weights = cell.gates[0][cell.states[0]]
        self._width, self._dtype = len(weights), weights.dtype
        self._sequence, self._mask = found.sequence, found.mask
        if not _is_length(found.length, found.sequence):
            end = self.add("Reshape", self.add("Cast", found.length, to=_T.INT64), [1])
            self._sequence = self.add("Slice", self._sequence, [0], end)
            self._mask = self._mask and self.add("Slice", self._mask, [0], end)
        self._outputs = self._write_cell()

    def add(self, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        """An input may be a number or a list of integers."""
        stem = f"{self._stem}/{op_type}"
        values = self._rewriter.operands(stem, inputs)
        self.added.append(
            self._rewriter.insert(
                op_type, values, attributes, stem=stem, dtype=None, before=self._loop
            )
        )
        return self.added[-1]

    def output(self, result: Result) -> ir.Value:
        steps, last = self._outputs[0], self._outputs[1 + result.state]
        if self._mask is None or result.before is None:
            return self.add("Squeeze", *((steps, [1]) if result.every_step else (last, [0])))
        before = self._state(result.before)
        if result.state:
            any_real = self.add("Greater", self._total, np.int32(0))
            return self.add("Squeeze", self.add("Where", any_real, last, before), [0])
        history = self.add("Concat", before, self.add("Squeeze", steps, [1]), axis=0)
        latest = self.add("Expand", self._seen, [1, 1, self._width])
        steps = self.add("GatherElements", history, latest, axis=0)
        if not result.held:
            steps = self.add("Where", self._mask, steps, np.zeros((), self._dtype))
        return steps if result.every_step else self.add("Gather", steps, -1, axis=0)

    @cached_property
    def _real(self) -> ir.Value:
        return self.add("Cast", self._mask, to=_T.INT32)

    @cached_property
    def _seen(self) -> ir.Value:
        """How many real steps there are up to each step, and with it."""
        return self.add("CumSum", self._real, 0)

    @cached_property
    def _total(self) -> ir.Value:
        return self.add("ReduceSum", self._real, [0])

    def _packed(self) -> ir.Value:
        """The sequence with its real steps first."""
        skipped = self.add("CumSum", self.add("Sub", np.int32(1), self._real), 0)
        ranks = self.add("Where", self._mask, self._seen, self.add("Add", self._total, skipped))
        places = self.add("Sub", ranks, np.int32(1))
        places = self.add("Expand", places, self.add("Shape", self._sequence))
        return self.add("ScatterElements", self._sequence, places, self._sequence, axis=0)

    def _state(self, start: ir.Value) -> ir.Value:
        """Keras runs a whole step just for the shape of its zeros, so those are made anew."""
        batch = self.add("Shape", self._sequence, start=1, end=2)
        shape = self.add("Concat", [1], batch, [self._width], axis=0)
        return self.add("Expand", np.zeros((), self._dtype) if filler(start) == 0 else start, shape)

    def _write_cell(self) -> list[ir.Value]:
        found, cell, width = self._found, self._found.cell, self._width
        biases = np.zeros((2, len(cell.gates), width), self._dtype)
        for index, gate in enumerate(cell.gates):
            biases[0, index] = gate.get(None, 0)
        attributes: dict[str, Any] = {"hidden_size": width, **_activations(found)}
        if cell.reset_bias is not None:
            biases[1, -1], attributes["linear_before_reset"] = cell.reset_bias, 1
        arrays = [
            *(
                np.vstack([gate[value].T for gate in cell.gates])
                for value in (found.step, cell.states[0])
            ),
            biases.ravel(),
        ]
        weights = [
            self._rewriter.constant(f"{self._stem}/{name}", np.ascontiguousarray(array[None]))
            for name, array in zip("WRB", arrays, strict=True)
        ]
        lengths = None
        # An LSTM gives its cell state only for the last step, which must then be a real one.
        if self._mask and any(result.state for result in found.results.values()):
            lengths = self.add("Reshape", self.add("Max", self._total, np.int32(1)), [-1])
        sequence = self._packed() if self._mask else self._sequence
        starts = [None if filler(start) == 0 else self._state(start) for start in found.starts]
        name = self._rewriter.name(self._stem)
        outputs = [
            ir.Value(name=self._rewriter.name(f"{name}:{i}")) for i in range(len(starts) + 1)
        ]
        inputs = [sequence, *weights, lengths, *starts]
        self._loop.prepend(ir.node(cell.op_type, inputs, attributes, outputs=outputs, name=name))
        return outputs


def _activations(found: Recurrence) -> dict[str, Any]:
    """ONNX Runtime gives parameters only to the functions that take one, and TensorRT to each.

    Both read a list alike if a function that takes none repeats the next one's.
    """
    functions = found.cell.activations
    attributes: dict[str, Any] = {"activations": [each.name for each in functions]}
    for key in ("alpha", "beta"):
        given = [getattr(each, key) for each in functions]
        rests = ([n for n in given[at:] if n is not None] for at in range(len(given)))
        if numbers := [float(rest[0]) for rest in rests if rest]:
            attributes[f"activation_{key}"] = numbers
    return attributes


def _is_length(count: ir.Value, sequence: ir.Value) -> bool:
    """Whether a number is known to be the size of a sequence's first axis."""
    if (fixed := constant(count)) is not None:
        return sequence.shape is not None and sequence.shape[0] == fixed.item()
    cut = made_by(count, "Slice", through=("Squeeze",))
    if cut is None or (axes_of(cut, 1), axes_of(cut, 2)) != ([0], [1]):
        return False
    shape = made_by(count_of(cut.inputs[0]), "Shape")
    alike = (sequence, origin(sequence, ("ReverseSequence",)))
    return shape is not None and not shape.attributes and shape.inputs[0] in alike
