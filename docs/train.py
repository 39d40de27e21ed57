"""The tutorial's model: it tells four machine faults apart by a vibration sensor's readings.

Writes faults.onnx, with train.npz to calibrate on and test.npz to evaluate on. It is trained in
plain NumPy, so that the tutorial needs no framework.
"""

import numpy as np
import onnx

rng = np.random.default_rng(0)


def record(count):
    """Windows of 128 readings. Each of four faults has its own frequency."""
    labels = rng.integers(4, size=count)
    phase = rng.uniform(0, 2 * np.pi, (count, 1))
    vibration = np.sin((0.3 + 0.1 * labels[:, None]) * np.arange(128) + phase)
    noise = rng.normal(0, 1.5, (count, 128))
    baseline = rng.normal(0, 300, (count, 1))  # the sensor drifts
    return {"signal": np.float32(vibration + noise + baseline), "labels": labels}


sizes = [(128, 512), (512, 512), (512, 4)]
w1, w2, w3 = (rng.normal(0, size[0] ** -0.5, size) for size in sizes)
for _ in range(200):
    batch = record(64)
    x = batch["signal"] - batch["signal"].mean(axis=1, keepdims=True)
    h1 = np.maximum(x @ w1, 0)
    h2 = np.maximum(h1 @ w2, 0)
    scores = np.exp(h2 @ w3)
    d3 = (scores / scores.sum(axis=1, keepdims=True) - np.eye(4)[batch["labels"]]) / 64
    d2 = d3 @ w3.T * (h2 > 0)
    d1 = d2 @ w2.T * (h1 > 0)
    w1, w2, w3 = w1 - 0.05 * x.T @ d1, w2 - 0.05 * h1.T @ d2, w3 - 0.05 * h2.T @ d3
w1 -= w1.mean(axis=0)  # so that the first layer removes the baseline itself

model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["" : 19]>
    faults (float[batch, 128] signal) => (float[batch, 4] logits) {
        [filter] a = MatMul(signal, w1)
        h1 = Relu(a)
        [hidden] b = MatMul(h1, w2)
        h2 = Relu(b)
        [head] logits = MatMul(h2, w3)
    }""")
for name, weights in {"w1": w1, "w2": w2, "w3": w3}.items():
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(weights), name))
onnx.save(model, "faults.onnx")
np.savez("train.npz", **record(256))
np.savez("test.npz", **record(1000))
