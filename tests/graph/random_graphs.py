"""Seeded graphs made of what the clean-up rewrites, used in the ways that a rewrite may overlook.

Any tensor may be read twice by one node, read from inside a branch, or be an output as well. Axes
are often of size 1, sometimes of size 0, and constants often broadcast their partner.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


class RandomGraph:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights, self.shapes, self.count = [], [], {}, 0
        shape = self.shape(self.pick([1, 2, 3, 3, 4, 4, 4]))
        self.inputs = {"x": self.random.normal(size=shape).astype("f")}
        self.shapes["x"] = shape
        # A dynamic axis is taken not to be broadcast.
        self.dynamic = shape[0] > 1 and self.chance(0.6)
        self.last = "x"
        for _ in range(self.random.integers(3, 9)):
            x = self.last if self.chance(0.8) else self.pick(list(self.shapes))
            self.last = self.pick(MOTIFS)(self, x, self.shapes[x]) or self.last
        self.last = self.node("Neg", self.last)

    def model(self):
        made = [name for name in self.shapes if name not in ("x", self.last)]
        outputs = [self.last, *(name for name in made if self.chance(0.08))]
        shape = ["N", *self.shapes["x"][1:]] if self.dynamic else self.shapes["x"]
        graph = helper.make_graph(
            self.nodes,
            "random",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
            [self.declared(name) for name in outputs],
            self.weights,
        )
        return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])

    def declared(self, name):
        return helper.make_tensor_value_info(
            name, TensorProto.FLOAT, [None] * len(self.shapes[name])
        )

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, items):
        return items[self.random.integers(len(items))]

    def shape(self, rank):
        return tuple(self.pick([1, 1, 2, 3, 3, 4]) for _ in range(rank))

    def name(self):
        self.count += 1
        return f"t{self.count}"

    def constant(self, array, dtype="f"):
        """Equal constants are often one tensor, and a few are computed, or are outputs too."""
        array = np.asarray(array, dtype)
        for weight in self.weights:
            known = numpy_helper.to_array(weight)
            if known.dtype == array.dtype and np.array_equal(known, array) and self.chance(0.7):
                return weight.name
        self.weights.append(numpy_helper.from_array(array, self.name()))
        name = self.weights[-1].name
        return self.node("Identity", name) if dtype == "f" and self.chance(0.1) else name

    def weight(self, *shape):
        numbers = np.random.default_rng(shape).uniform(0.5, 1.5, shape)
        return self.constant(numbers * (0 if self.chance(0.1) else 1))

    def integers(self, numbers):
        return self.constant(numbers, "int64")

    def partner(self, shape):
        """A shape that broadcasts with another, and may well enlarge it."""
        sizes = [
            self.pick([1, size, size]) if size != 1 else self.pick([1, 1, 3]) for size in shape
        ]
        sizes = [self.pick([1, 2]), *sizes] if self.chance(0.1) and len(shape) < 5 else sizes
        return sizes[self.pick([0, 0, len(sizes) - 1, len(sizes)]) :]

    def number(self, value, shape):
        """One number, which now and then comes in a shape that broadcasts."""
        return self.constant(np.full(self.partner(shape) if self.chance(0.15) else (), value))

    def node(self, op_type, *inputs, **attributes):
        """Add a node, and note its shape if it gives floats."""
        self.nodes.append(helper.make_node(op_type, inputs, [self.name()], **attributes))
        name = self.nodes[-1].output[0]
        given = [
            helper.make_tensor_value_info(known, TensorProto.FLOAT, shape)
            for known, shape in self.shapes.items()
        ]
        nodes = [node for node in self.nodes if node.output[0] not in self.shapes]
        graph = helper.make_graph(nodes, "part", given, [], self.weights)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])
        inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph.value_info
        tensor = next(entry.type.tensor_type for entry in inferred if entry.name == name)
        if tensor.elem_type == TensorProto.FLOAT:
            self.shapes[name] = tuple(size.dim_value for size in tensor.shape.dim)
        return name


def arithmetic(g, x, shape):
    alike = [name for name, other in g.shapes.items() if other == shape]
    other = g.pick([x, g.pick(alike), g.weight(*g.partner(shape)), g.weight(*g.partner(shape))])
    return g.node(g.pick(["Add", "Sub", "Mul", "Max"]), *g.random.permutation([x, other]))


def affine(g, x, axis):
    """Scales and shifts, which mostly have one number for each channel."""
    for _ in range(g.random.integers(3)):
        shape = g.shapes[x]
        channels = (shape[axis], *[1] * (len(shape) - 1 - axis % len(shape))) if shape else ()
        if len(shape) > 1 and all(shape) and g.chance(0.3):
            x = g.node("BatchNormalization", x, *(g.weight(shape[1]) for _ in range(4)))
        else:
            other = g.weight(*(channels if g.chance(0.7) else g.partner(shape)))
            other = x if g.chance(0.1) else other
            x = g.node(g.pick(["Add", "Sub", "Mul"]), *g.random.permutation([x, other]))
    return x


def matmul(g, x, shape):
    if shape and all(shape):
        weight = g.weight(shape[-1], *g.shape(g.pick([0, 1, 1, 1])))
        return affine(g, g.node("MatMul", x, weight), -1)
    return None


def gemm(g, x, shape):
    if len(shape) == 2 and all(shape):
        weight = g.weight(*shape) if g.chance(0.5) else g.weight(3, shape[1])
        square = shape[0] == shape[1] == g.shapes.get(weight, shape)[0] and g.chance(0.5)
        bias = g.pick([[], [g.weight(1)], [g.weight(shape[0], 1)], [x] if square else []])
        weight = g.pick([x, g.weight(*shape)]) if bias == [x] else weight
        return affine(g, g.node("Gemm", x, weight, *bias, transB=1, alpha=0.5), 1)
    return None


def conv(g, x, shape):
    if len(shape) != 4 or not all(shape):
        return None
    last = g.chance(0.7)
    x = g.node("Transpose", x, perm=(0, 3, 1, 2)) if last else x
    if g.chance(0.3):
        x = g.node("Pad", x, g.integers([0, 0, 1, 0, 0, 0, 0, 1]))
    channels, count = g.shapes[x][1], g.pick([1, 3])
    weight = g.weight(count, channels, 1, 1)
    if g.chance(0.2):
        pair = g.constant(0.02), g.constant(0, "int8")
        weight = g.node("QuantizeLinear", g.weight(1, 1, channels, count), *pair)
        weight = g.node("Transpose", g.node("DequantizeLinear", weight, *pair), perm=(3, 2, 0, 1))
    x = affine(g, g.node("Conv", x, weight, *[g.weight(count)][: g.pick([0, 1])]), 1)
    return g.node("Transpose", x, perm=(0, 2, 3, 1)) if last and len(g.shapes[x]) == 4 else x


def transpose(g, x, shape):
    if len(shape) < 2:
        return None
    order = g.random.permutation(len(shape))
    x = g.node("Transpose", x, perm=order.tolist())
    for _ in range(g.random.integers(3)):
        x = g.pick([arithmetic, along_axis, along_axis])(g, x, g.shapes[x]) or x
    undone = len(g.shapes[x]) == len(shape) and g.chance(0.8)
    return g.node("Transpose", x, perm=np.argsort(order).tolist()) if undone else x


def along_axis(g, x, shape):
    if not shape:
        return None
    axis = int(g.random.integers(-len(shape), len(shape)))
    axes = g.integers([axis])
    match g.random.integers(5):
        case 0:
            other = g.weight(
                *(
                    g.pick([0, 1]) if at == axis % len(shape) else size
                    for at, size in enumerate(shape)
                )
            )
            return g.node("Concat", x, *g.pick([[x], [other], [other, other]]), axis=axis)
        case 1:
            return g.node(
                "Slice", x, g.integers([g.pick([0, 0, 1])]), g.integers([g.pick([1, 2, 9])]), axes
            )
        case 2 if all(shape):
            return g.node("ReduceSum", x, axes, keepdims=g.pick([0, 1]))
        case 3 if all(shape):
            return g.node("Softmax", x, axis=axis)
    return g.node("Tanh", x)


def layer_norm(g, x, shape):
    if not shape or not all(shape):
        return None
    axes = g.integers(range(-g.pick([1, 1, 2][: len(shape) + 1]), 0))
    centred = g.node("Sub", x, g.node("ReduceMean", x, axes))
    squared = g.pick([("Mul", centred, centred), ("Pow", centred, g.constant(2))])
    variance = g.node("ReduceMean", g.node(*squared), axes)
    x = g.node("Div", centred, g.node("Sqrt", g.node("Add", variance, g.number(0.1, shape))))
    for op_type in ("Mul", "Add"):
        x = g.node(op_type, x, g.weight(*g.partner(g.shapes[x])))
    return x


def gelu(g, x, shape):
    erf = g.node("Erf", g.node("Div", x, g.number(2**0.5, shape)))
    gate = g.node("Add", erf, g.number(1, g.shapes[erf]))
    gate = g.node("Add", gate, g.number(0, g.shapes[gate])) if g.chance(0.3) else gate
    product = g.node("Mul", x, gate)
    return g.node("Mul", product, g.number(0.5, g.shapes[product]))


def einsum(g, x, shape):
    if not 0 < len(shape) < 5 or not all(shape):
        return None
    own = "abcd"[: len(shape)]
    shared = "".join(g.random.permutation(list(own))[: g.pick([1, 1, 2])])
    new = g.pick(["y", "y", "yz"])
    sizes = [shape[own.index(axis)] for axis in shared]
    sizes = [g.pick([1, 3]) if size == 1 else g.pick([1, *[size] * 5]) for size in sizes]
    sizes += g.shape(len(new))
    summed = shared[g.pick([0, len(shared) - 1]) :]
    result = [axis for axis in own + new if axis not in summed]
    result = "".join(g.random.permutation(result) if g.chance(0.3) else result)
    weight = g.weight(*sizes)
    if g.chance(0.3):
        weight = g.node("Mul", weight, g.node("ReduceMax", x, keepdims=0))
    made = g.node("Einsum", x, weight, equation=f"{own},{shared}{new}->{result}")
    known = dict(zip(shared + new, sizes, strict=True))
    g.shapes[made] = tuple(
        max(known.get(a, 1), dict(zip(own, shape, strict=True)).get(a, 1)) for a in result
    )
    return made


def reshape(g, x, shape):
    """A Dense layer as Keras writes it, or a Reshape to a shape that is partly known."""
    if not shape or not all(shape):
        return None
    flat = g.node("Reshape", x, g.integers([-1, shape[-1]]))
    if g.chance(0.5):
        return g.node("Reshape", g.node("Softmax", flat), g.node("Shape", x))
    product = g.node("MatMul", flat, g.weight(shape[-1], 2))
    sizes = g.node("Concat", g.node("Shape", x, end=-1), g.integers([2]), axis=0)
    return g.node("Reshape", product, sizes)


def sizes(g, x, shape):
    """Numbers computed from a shape, which may be read as data and as an index at once."""
    if not shape:
        return None
    found = g.node("Shape", x, end=1)
    numbers = g.pick([
        lambda: g.node("Slice", g.node("Shape", x), g.integers([0]), found),
        lambda: g.node("Slice", found, found, g.integers([9])),
        lambda: g.node(g.pick(["Div", "Mod"]), g.node("Neg", g.node("Shape", x)), g.integers(2)),
    ])()  # fmt: skip
    numbers = g.node("Concat", numbers, g.integers([1]), axis=0)
    total = g.node("Cast", g.node("ReduceSum", numbers, keepdims=0), to=TensorProto.FLOAT)
    return g.node("Add", x, total)


def branch(g, x, shape):
    """An If whose branches go on from a tensor outside them, and may be chosen in advance."""

    def body(op_type):
        name = g.name()
        g.weights.append(numpy_helper.from_array(np.full(shape[-1:], 1.5, "f"), g.name()))
        node = helper.make_node(op_type, [x, g.weights[-1].name], [name])
        result = helper.make_tensor_value_info(name, TensorProto.FLOAT, None)
        return helper.make_graph([node], name, [], [result])

    condition = g.constant(g.chance(0.5), "?")
    if g.chance(0.7):
        condition = g.node("Greater", g.node("ReduceSum", "x", keepdims=0), g.constant(0))
    return g.node("If", condition, then_branch=body("Mul"), else_branch=body("Add"))


def nothing(g, x, shape):
    return g.pick([
        lambda: g.node(g.pick(["Identity", "Dropout"]), x),
        lambda: g.node("Cast", x, to=TensorProto.FLOAT),
        lambda: g.node("Expand", x, g.integers(g.partner(shape) or [1])),
    ])()  # fmt: skip


MOTIFS = (
    *(arithmetic, matmul, gemm, conv, conv, transpose, transpose, along_axis),
    *(layer_norm, gelu, einsum, reshape, sizes, branch, nothing),
)
