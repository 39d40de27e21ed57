"""Gives an INT8 MatMul and its bias to ONNX Runtime as one MatMulIntegerToFloat.

By itself it makes that kernel of the MatMul alone, and adds the bias in a pass of its own.
"""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from enginemill.graph.editing import attribute, constant, dequantizer, is_op, operand
from enginemill.lowering.layers import Layer

_DOMAIN = "com.microsoft"


def write_biased_matmuls(model: ir.Model) -> bool:
    """Change the model in place, and say whether anything changed."""
    changed = False
    for node in list(model.graph):
        slot = Layer(node).bias_slot() if is_op(node, "MatMul") else None
        if slot is None or (inputs := _operands(node, operand(*slot))) is None:
            continue
        add = slot[0]
        fused = ir.node("MatMulIntegerToFloat", inputs, domain=_DOMAIN, name=node.name)
        ir.convenience.replace_nodes_and_values(
            model.graph, add, [node, add], [fused], add.outputs, fused.outputs
        )
        changed = True
    if changed:
        model.opset_imports.setdefault(_DOMAIN, 1)
        RemoveUnusedNodesPass()(model)
    return changed


def _operands(matmul: ir.Node, bias: ir.Value | None) -> list[ir.Value | None] | None:
    """The kernel's inputs, for UINT8 activations with one scale and symmetric INT8 weights."""
    data, weights = map(dequantizer, matmul.inputs)
    if data is None or weights is None:
        return None
    values = (operand(data, 1), operand(data, 2), *weights.inputs, bias)
    arrays = [array for value in values if (array := constant(value)) is not None]
    if len(values) != 6 or len(arrays) != 6:
        return None
    scale, zero, codes, scales, zeros, offsets = arrays
    fits = (
        [array.dtype for array in (scale, zero, codes)] == [np.float32, np.uint8, np.int8]
        and (scale.ndim, codes.ndim) == (0, 2)
        and scales.shape == offsets.shape == codes.shape[1:]
        and attribute(weights, "axis", 1) in (1, -1)
        and not zeros.any()
    )
    if not fits:
        return None
    return [data.inputs[0], weights.inputs[0], values[0], weights.inputs[1], values[1], None, bias]
