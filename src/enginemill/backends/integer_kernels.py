"""Whether a graph runs on integer kernels, which saturate on some CPUs."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnx_ir as ir

_INTEGER_OPERATORS = {
    *("ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul"),
    *("DynamicQuantizeLinear", "QuantizeLinear"),
}


def integer_kernels(model: "ir.Model") -> dict[str, bool]:
    """For the manifest: a source that came quantized has them at any precision."""
    kinds = {node.op_type for node in model.graph.all_nodes()}
    return {"integer_kernels": bool(kinds & _INTEGER_OPERATORS)}
