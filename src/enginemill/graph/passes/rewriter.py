"""Replacing parts of a graph while keeping track of what became of each tensor's name."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from enginemill.graph.editing import (
    Editor,
    inner_nodes,
    is_fixed,
    is_op,
    name_of,
    operand,
)

_log = logging.getLogger(__name__)


class Rewriter(Editor):
    """Edits a model in place. Nodes stay sorted, and one that nothing reads is removed at once."""

    def __init__(self, model: ir.Model) -> None:
        super().__init__(model)
        self.model = model
        self.aliases: dict[str, str] = {}
        """For a tensor that is gone, another that had the same values in some layout."""

    def nodes(self, *op_types: str) -> Iterator[ir.Node]:
        """The nodes of these types, or all, in order. It is safe to edit between them."""
        for node in list(self.model.graph.all_nodes()):
            if node.graph is not None and (not op_types or is_op(node, *op_types)):
                yield node

    def integers(self, stem: str, numbers: ArrayLike) -> ir.Value:
        return self.constant(stem, np.array(numbers, np.int64))

    def operands(self, stem: str, inputs: Sequence[Any]) -> list[ir.Value]:
        """Values as they are, and a new constant for each number, list or array."""
        return [
            each if isinstance(each, ir.Value) else self.constant(stem, np.array(each, order="C"))
            for each in inputs
        ]

    def add(
        self,
        before: ir.Node,
        op_type: str,
        *inputs: ir.Value,
        shape: ir.Shape | None = None,
        **attributes: Any,
    ) -> ir.Value:
        """A new node that is named after the one it serves, and keeps its first input's type."""
        stem = f"{before.name}/{op_type}"
        return self.insert(
            op_type,
            inputs,
            attributes,
            stem=stem,
            dtype=inputs[0].dtype,
            shape=shape,
            before=before,
        )

    def become(
        self,
        node: ir.Node,
        op_type: str,
        inputs: Sequence[ir.Value | None],
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        """Make a node compute its outputs in another way. It and they keep their names."""
        old = node.inputs
        node.op_type = op_type
        node.resize_inputs(len(inputs))
        for index, value in enumerate(inputs):
            node.replace_input_with(index, value)
        node.attributes.clear()
        for entry in ir.convenience.convert_attributes(attributes or {}):
            node.attributes.add(entry)
        self.prune(*old)

    def set_input(self, node: ir.Node, index: int, value: ir.Value) -> None:
        old = operand(node, index)
        node.resize_inputs(max(len(node.inputs), index + 1))
        node.replace_input_with(index, value)
        self.prune(old)

    def set_constant(self, node: ir.Node, index: int, array: ArrayLike) -> None:
        """Change one node's constant input, which keeps its name unless others read it too."""
        old, array = operand(node, index), np.asarray(array, order="C")
        if old is not None and is_fixed(old) and len(old.uses()) == 1 and not old.is_graph_output():
            old.const_value = ir.tensor(array, name=old.name)
            old.shape, old.type = ir.Shape(array.shape), ir.TensorType(old.const_value.dtype)
        else:
            self.set_input(node, index, self.constant(f"{node.name}/input_{index}", array))

    def set_value(self, value: ir.Value, tensor: ir.TensorProtocol) -> None:
        """Replace a node's output by an initializer of the same name."""
        node = value.producer()
        assert node is not None
        # A graph's output needs a node to produce it.
        name = self.name(f"{value.name}/value") if value.is_graph_output() else name_of(value)
        fixed = ir.val(name, tensor.dtype, tensor.shape.numpy(), const_value=tensor)
        self.model.graph.register_initializer(fixed)
        if value.is_graph_output():
            self.become(node, "Identity", [fixed])
        else:
            value.replace_all_uses_with(fixed)
            self.prune(value)

    def bypass(self, node: ir.Node, value: ir.Value) -> None:
        """Remove a node whose first output equals an earlier value."""
        output = node.outputs[0]
        producer = value.producer()
        if not output.is_graph_output():
            self.aliases[name_of(output)] = name_of(value)
            output.replace_all_uses_with(value)
            self.prune(output)
        elif producer is not None and producer.graph is node.graph and not value.is_graph_output():
            self.aliases[name_of(value)] = name_of(output)
            self.take_over(node, value)
        else:
            node.resize_outputs(1)
            self.become(node, "Identity", [value])

    def take_over(self, node: ir.Node, value: ir.Value) -> None:
        """Remove a node, giving the name and readers of its output to a value before it."""
        output = node.outputs[0]
        value.name = output.name
        if value.shape is None:
            value.shape = output.shape
        value.type = value.type or output.type
        output.replace_all_uses_with(value, replace_graph_outputs=True)
        self.prune(output)

    def prune_all(self) -> None:
        """RemoveUnusedNodesPass would leave the body of a dead If as a reader of outer values."""
        self.prune(*(value for node in self.nodes() for value in node.outputs))
        self.prune(*self.model.graph.initializers.values())

    def prune(self, *values: ir.Value | None) -> None:
        """Remove whatever served only to compute these values, if nothing reads them."""
        pending = list(values)
        while pending:
            value = pending.pop()
            if value is None or _is_read(value):
                continue
            node = value.producer()
            if node is None:
                if value.is_initializer() and value.graph is not None:
                    del value.graph.initializers[name_of(value)]
            elif node.graph is not None and not any(map(_is_read, node.outputs)):
                for inner in (node, *inner_nodes(node)):
                    pending.extend(inner.inputs)
                    inner.resize_inputs(0)
                node.graph.remove(node)


class RewritePass(ir.passes.InPlacePass):
    """Runs a function of a Rewriter as a pass, and reports the nodes that it changed."""

    def __init__(self, rewriter: Rewriter, rewrite: Callable[..., None], *arguments: Any) -> None:
        super().__init__()
        self._rewriter, self._rewrite, self._arguments = rewriter, rewrite, arguments

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        assert model is self._rewriter.model
        before = _wiring(model)
        self._rewrite(self._rewriter, *self._arguments)
        after = _wiring(model)
        changed = {name for name, *_ in before ^ after}
        if changed:
            _log.debug("%s changed %s", self._rewrite.__name__, ", ".join(sorted(changed)))
        return ir.passes.PassResult(model, modified=bool(changed))


def _wiring(model: ir.Model) -> set[tuple[str, str, tuple[ir.Value | None, ...]]]:
    return {(node.name or "", node.op_type, tuple(node.inputs)) for node in model.graph.all_nodes()}


def _is_read(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()
