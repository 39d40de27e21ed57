"""Seeded random graphs through every conversion: valid, accepted by preflight, and near."""

import numpy as np
import pytest

from enginemill.graph.files import load_model
from enginemill.graph.preflight import preflight
from tests.workbench import BACKENDS, Bench, graph, normal

SHAPE = "float[N,8,6,6]"
# Each step keeps the shape. It reads the last tensor `a` and any earlier `b`, and gives `t`.
LAYERS = [
    "{t} = Conv<pads=[1,1,1,1]>({a}, dense, bias)",
    "{t} = Conv({a}, pointwise)",
    "{t} = Conv<pads=[1,1,1,1], group=8>({a}, depthwise, bias)",
    "{t} = Conv<pads=[2,2,2,2], dilations=[2,2], group=2>({a}, grouped)",
    '{t}s = Conv<auto_pad="SAME_UPPER", strides=[2,2]>({a}, dense)  {t} = Resize({t}s, , double)',
    "{t}c = Concat<axis=1>({a}, {b})  {t} = Conv({t}c, narrowing, bias)",
    "{t}l = Reshape({a}, line)  {t}c = Conv<pads=[2,0]>({t}l, causal)  {t} = Reshape({t}c, image)",
    "{t}p = Pad({a}, border)  {t} = Conv({t}p, dense, bias)",
    "{t} = ConvTranspose<pads=[1,1,1,1]>({a}, dense)",
    "{t} = ConvTranspose<pads=[1,1,1,1], group=8>({a}, depthwise, bias)",
    "{t} = MatMul({a}, matrix)",
    "{t}m = MatMul({a}, matrix)  {t} = Add(row, {t}m)",
    "{t}r = Reshape({a}, rows)  {t}g = Gemm<transB=1>({t}r, matrix, row)  "
    "{t} = Reshape({t}g, image)",
    "{t}r = Reshape({a}, rows)  {t}g = Gemm<alpha=0.5, beta=2.0>({t}r, matrix, row)  "
    "{t} = Reshape({t}g, image)",
    "{t}p = GlobalAveragePool({a})  {t}c = Conv({t}p, pointwise, bias)  {t}s = Sigmoid({t}c)  "
    "{t} = Mul({a}, {t}s)",
]
OTHERS = [
    "{t} = Relu({a})",
    "{t} = Relu({a})",
    "{t} = Clip({a}, low, high)",
    "{t} = Tanh({a})",
    "{t} = Gelu({a})",
    "{t} = HardSwish({a})",
    "{t} = PRelu({a}, channel)",
    "{t} = Add({a}, {b})",
    "{t} = Add({a}, {b})",
    "{t} = Add({a}, row)",
    "{t} = Sub(channel, {a})",
    "{t} = Mul({a}, row)",
    "{t} = Mul(channel, {a})",
    "{t} = Max({a}, {b})",
    "{t} = MatMul(matrix, {a})",
    "{t}s = Softmax({a})  {t} = MatMul({t}s, {b})",
    "{t} = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>({a})",
    "{t} = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>({a})",
    "{t} = Transpose<perm=[0,1,3,2]>({a})",
    "{t}l, {t}h = Split<axis=1, num_outputs=2>({a})  {t} = Concat<axis=1>({t}h, {t}l)",
    "{t} = LayerNormalization({a}, row, row)",
    "{t} = BatchNormalization({a}, gain, bias, bias, gain)",
]


def random_graph(seed):
    rng = np.random.default_rng(seed)
    names, lines = ["x"], []
    for index in range(10):
        step = rng.choice(OTHERS + LAYERS[:3] if index % 3 else LAYERS)
        lines.append(step.format(t=f"t{index}", a=names[-1], b=rng.choice(names)))
        names.append(f"t{index}")
    return graph(
        f"({SHAPE} x) => ({SHAPE} t9, {SHAPE} t{rng.integers(9)}) {{ {'  '.join(lines)} }}",
        dense=normal(8, 8, 3, 3, seed=seed, scale=0.12),
        pointwise=normal(8, 8, 1, 1, seed=seed, scale=0.35),
        depthwise=normal(8, 1, 3, 3, seed=seed, scale=0.35),
        grouped=normal(8, 4, 3, 3, seed=seed, scale=0.17),
        narrowing=normal(8, 16, 1, 1, seed=seed, scale=0.25),
        causal=normal(8, 8, 3, seed=seed, scale=0.2),
        matrix=normal(6, 6, seed=seed, scale=0.4),
        bias=normal(8, seed=seed, scale=0.2),
        gain=np.exp2(normal(8, seed=seed, scale=0.5)),
        channel=normal(8, 1, 1, seed=seed),
        row=1 + normal(6, seed=seed, scale=0.3),
        low=np.float32(0),
        high=np.float32(6),
        double=np.float32([1, 1, 2, 2]),
        border=[0, 0, 1, 1, 0, 0, 1, 1],
        line=[-1, 8, 36],
        rows=[-1, 6],
        image=[-1, 8, 6, 6],
    )


@pytest.mark.parametrize("seed", [*range(24), 76])
def test_a_random_graph_survives_conversion(tmp_path, seed):
    bench = Bench(tmp_path, random_graph(seed), {"x": normal(32, 8, 6, 6)})
    unseen = {"x": normal(4, 8, 6, 6, seed=1)}
    for precision, floor in (("fp16", 45), ("int8", 20)):
        bench.build(precision)
        found = preflight(load_model(bench.graph), "10.3")
        assert [finding for finding in found if finding.severity == "error"] == []
        assert bench.sqnr_db(unseen) > floor
    assert len(bench.sensitivity(samples=1)) == bench.summary["int8_nodes"] > 0
    for backend in BACKENDS[1:]:
        assert bench.build(backend=backend).sqnr_db(unseen) > 20
