"""The precision that a model came in, before any conversion of ours."""

import onnx_ir as ir

from enginemill.graph.editing import is_op, name_of
from enginemill.graph.operators import LAYOUTS, PRODUCTS

INTEGER_PRODUCTS = ("ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul")
_ROUNDS_ACTIVATIONS = ("DynamicQuantizeLinear", "QuantizeLinear")


def is_prequantized(model: ir.Model) -> bool:
    """Whether the model came quantized, as from quantization-aware training."""
    nodes = model.graph.all_nodes()
    return any(is_op(node, "DequantizeLinear", *INTEGER_PRODUCTS) for node in nodes)


def int8_products(model: ir.Model) -> set[str]:
    """The layers that multiply integers already, or would once their DQ nodes are fused."""
    return {
        name_of(node)
        for node in model.graph.all_nodes()
        if is_op(node, *INTEGER_PRODUCTS)
        or (is_op(node, *PRODUCTS) and all(map(_is_dequantized, node.inputs[:2])))
    }


def _is_dequantized(value: ir.Value | None) -> bool:
    producer = value.producer() if value else None
    if producer is not None and is_op(producer, *LAYOUTS, "MaxPool"):
        return _is_dequantized(producer.inputs[0])
    return is_op(producer, "DequantizeLinear")


def source_precision(model: ir.Model) -> str:
    """The narrowest type that the model rounds its activations to. Weights alone do not count."""
    varying = {value for graph in model.graphs() for value in graph.inputs}
    rounded, types = False, set[ir.DataType | None]()
    for node in model.graph.all_nodes():
        if varying.isdisjoint(node.inputs) and not is_op(node, "If", "Loop", "Scan"):
            continue
        varying.update(node.outputs)
        rounded |= is_op(node, *_ROUNDS_ACTIVATIONS)
        types.update(value.dtype for value in node.outputs)
    if rounded:
        return "int8"
    if ir.DataType.BFLOAT16 in types:
        return "bf16"
    return "fp16" if ir.DataType.FLOAT16 in types else "fp32"
