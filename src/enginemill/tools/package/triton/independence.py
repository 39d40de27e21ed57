"""Whether each row of a model's outputs follows from that row of its inputs alone.

Shapes do not show it: a Softmax along the batch keeps them all. So the exported model is both read
and run. Reading finds a reduction that only rare data would show, and running finds the rest.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, cycle, islice
from pathlib import Path

import numpy as np

from enginemill.core.axes import holding
from enginemill.core.errors import name_list
from enginemill.core.signature import Array, Arrays, Signature
from enginemill.data.samples import Samples
from enginemill.execution.session import CpuSession, SessionError
from enginemill.graph.analysis.dataflow import data_values
from enginemill.graph.analysis.origins import axis_origins
from enginemill.graph.editing import name_of, operand
from enginemill.graph.io.files import load_model

_PAIRS, _BATCHES_SEARCHED, _MOST_ROWS = 4, 64, 64
# A kernel may sum in another order for another batch size.
_ROUNDING = 1e-3
_OVERRULE = "(if rows are independent, add --batching on)"


def why_rows_depend(model: Path, signature: Signature, samples: Samples, largest: int) -> str:
    """Empty if no dependence is found. The batch must be the first axis of every tensor."""
    if signature.plugins:
        return f"the plugins {name_list(signature.plugins)} may mix rows {_OVERRULE}"
    if signature.random:
        return f"the {signature.random[0]} is random, so merging cannot be tested {_OVERRULE}"
    if node := _reducing_node(model, signature):
        return f"{node} reduces over the batch, so one request could change another's answer"
    pairs = list(islice(_pairs(samples), _PAIRS))
    if not pairs:
        return f"no two evaluation samples of one shape differ, to try merging on {_OVERRULE}"
    try:
        session = CpuSession(model, as_written=True)
        in_pairs = (name for pair in pairs for name in _changed_outputs(session, pair))
        in_full = _changed_in_a_full_batch(session, pairs, min(largest, _MOST_ROWS))
        for name in chain(in_pairs, in_full):
            return f"a row of '{name}' changes with the other rows of its batch"
    except SessionError:
        return f"the exported model does not run on a CPU at every batch size {_OVERRULE}"
    return ""


def _reducing_node(path: Path, signature: Signature) -> str:
    model = load_model(path)
    origins, data = axis_origins(model), data_values(model)
    batch = {origins[spec.name][0] for spec in signature.inputs}

    def has_batch(name: str) -> bool:
        return any(holding(number, origins.get(name, ())) for number in batch)

    for node in model.graph:
        source = operand(node, 0)
        if node.op_type.startswith(("Reduce", "Arg")) and source and source in data:
            result = name_of(node.outputs[0])
            if has_batch(name_of(source)) and result in origins and not has_batch(result):
                return f"the {node.op_type} node '{node.name}'"
    return ""


def _pairs(samples: Samples) -> Iterator[tuple[Arrays, Arrays]]:
    """Different rows of one shape, each as a request of its own."""
    waiting: dict[object, Arrays] = {}
    for batch in islice(samples, _BATCHES_SEARCHED):
        for index in range(batch.count):
            row = {name: array[index : index + 1] for name, array in batch.inputs.items()}
            shapes = _shapes(row)
            other = waiting.setdefault(shapes, row)
            if not all(_equal(row[name], other[name]) for name in row):
                yield waiting.pop(shapes), row


def _shapes(row: Arrays) -> tuple[tuple[int, ...], ...]:
    return tuple(array.shape for array in row.values())


def _run(session: CpuSession, *rows: Arrays) -> dict[str, Array]:
    return session.run({name: np.concatenate([row[name] for row in rows]) for name in rows[0]})


def _changed_in_a_full_batch(
    session: CpuSession, pairs: Sequence[Sequence[Arrays]], size: int
) -> Iterator[str]:
    """Some models mix rows only when there are many, as where each expert takes so many at most."""
    rows = [row for row in chain(*pairs) if _shapes(row) == _shapes(pairs[0][0])]
    alone = [_run(session, row) for row in rows]
    for name, found in _run(session, *islice(cycle(rows), size)).items():
        for index, expected in zip(range(size), cycle(alone), strict=False):
            if not _close(found[index : index + 1], expected[name]):
                yield name


def _changed_outputs(session: CpuSession, pair: Sequence[Arrays]) -> Iterator[str]:
    merged = _run(session, *pair)
    for index, row in enumerate(pair):
        alone, doubled, own = _run(session, row), _run(session, row, row), slice(index, index + 1)
        for name, both in merged.items():
            # At one batch size the kernels are the same, so any change came from the other row.
            same = both.shape[:1] == (2,) and _equal(both[own], doubled[name][own])
            if not (same and _close(both[own], alone[name])):
                yield name


def _equal(one: Array, other: Array) -> bool:
    return np.array_equal(one, other, equal_nan=True)


def _close(found: Array, expected: Array) -> bool:
    if found.shape != expected.shape or expected.dtype.kind != "f":
        return _equal(found, expected)
    sizes = np.abs(expected[np.isfinite(expected)])
    floor = _ROUNDING * float(sizes.mean(dtype=np.float64)) if sizes.size else 0
    return np.allclose(found, expected, rtol=_ROUNDING, atol=floor, equal_nan=True)
