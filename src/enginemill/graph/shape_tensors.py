"""The inputs whose values decide a shape, which TensorRT calls shape tensors."""

import onnx_ir as ir

from enginemill.graph.editing import is_op, name_of

_SHAPE_OPERANDS = {
    **dict.fromkeys(("BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow"), (0,)),
    **dict.fromkeys(("Expand", "Pad", "Reshape", "Split", "Tile", "TopK"), (1,)),
    "Range": (0, 1, 2),
    "Resize": (3,),
    "Slice": (1, 2, 4),
}


def shape_tensor_inputs(model: ir.Model) -> list[str]:
    """Integer scalars and vectors only: TensorRT decides about any other as it builds."""
    pending = [
        value
        for node in model.graph.all_nodes()
        for index, value in enumerate(node.inputs)
        if node.domain == "" and index in _SHAPE_OPERANDS.get(node.op_type, ())
    ]
    reached: set[ir.Value] = set()
    while pending:
        value = pending.pop()
        if value is not None and value not in reached and _may_hold_sizes(value):
            reached.add(value)
            if (node := value.producer()) and not is_op(node, "Shape", "Size"):
                pending += node.inputs
    return [name_of(value) for value in model.graph.inputs if value in reached]


def _may_hold_sizes(value: ir.Value) -> bool:
    whole = value.dtype in (ir.DataType.INT32, ir.DataType.INT64)
    return whole and value.shape is not None and len(value.shape) <= 1 and value.shape.is_static()
