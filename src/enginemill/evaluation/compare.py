"""The compare stage: a saved engine against the source model, written to accuracy.json."""

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from msgspec import structs

from enginemill.backends.engine import check_engine
from enginemill.backends.manifest import Manifest
from enginemill.backends.prediction import load_or_emulate, not_run_note
from enginemill.core.errors import name_list
from enginemill.core.progress import track
from enginemill.core.records import read_record, record_json, significant
from enginemill.core.schemes import Scheme, scheme_named
from enginemill.core.settings.budget import BudgetSettings
from enginemill.core.signature import Arrays
from enginemill.core.storage import write_json
from enginemill.data.samples import Samples
from enginemill.evaluation.absolute import add_absolute_checks
from enginemill.evaluation.accuracy_record import Accuracy, Check, Interval, OutputFigures, Overflow
from enginemill.evaluation.comparison import Comparison
from enginemill.evaluation.provenance import MODEL_HASH, SAMPLES_HASH, provenance, source_sha256
from enginemill.lowering.conversion import Conversion

_log = logging.getLogger(__name__)


def compare_engine(
    engine: Path,
    graph: Path,
    samples: Samples,
    reference: Iterable[Arrays],
    budget: BudgetSettings,
    conversion: Path,
    out: Path,
    model: Path | None = None,
) -> None:
    """A missed budget is recorded, not raised, so that the report can show it.

    With the exported `model`, a miss that FP16's range is to blame for is traced to its nodes.
    """
    manifest = Manifest.read(engine)
    kind = "synthetic" if samples.synthetic else "real"
    data = {"evaluation samples": f"{samples.count} {kind}", SAMPLES_HASH: samples.digest}
    if model:
        data[MODEL_HASH] = source_sha256(model)
    record = Accuracy(
        passed=None,
        precision=manifest.asked.name,
        backend=manifest.backend,
        device=manifest.environment.device,
        provenance=provenance(manifest, data),
    )
    scheme = scheme_named(manifest.precision)
    converted = read_record(conversion, Conversion)
    notes = _flag_caveats(record, scheme, converted)
    if choice := converted.choice:
        record.chosen, record.layers_in_float = choice.precision, choice.in_float
        record.lifted_nodes = choice.lifted
        notes = [*choice.reasons, *notes]
    if not_run := not_run_note(engine):
        record.predicted = True
        notes.insert(0, not_run)
    intervals: dict[str, Interval | None] = {}
    if plugins := manifest.signature.plugins:
        check_engine(engine)
        record.compared = False
        notes.append(
            f"Accuracy was not compared: only a TensorRT plugin runs {name_list(plugins)}, so "
            "the source model gives no outputs to compare with."
        )
    else:
        comparison = Comparison(budget, manifest.asked, manifest.signature)
        with load_or_emulate(engine, graph) as loaded:
            pairs = zip(samples, reference, strict=True)
            for batch, expected in track(pairs, "Comparing", len(samples)):
                comparison.add(batch, expected, loaded.run(batch.inputs))
        judgement = comparison.judge()
        intervals = judgement.intervals
        record = structs.replace(
            record,
            **structs.asdict(judgement.figures),
            passed=judgement.passed,
            decided=judgement.decided,
            task=", ".join(dict.fromkeys(each.task or "" for each in judgement.outputs)) or None,
            outputs=judgement.outputs,
            shape_ends=judgement.shape_ends,
            checks=judgement.checks,
        )
        for note in judgement.notes:
            _log.warning("%s", note)
        notes += _random_notes(manifest.signature.random) + judgement.notes + samples.warnings
        notes += _proposal_notes(judgement.outputs)
        if model and converted.in_bodies:
            notes += _check_coverage(record, scheme, converted, model, samples)
        if samples.synthetic:
            record.synthetic_evaluation = True
            notes.append(
                "Judged on synthetic samples, on which an engine can do far better or worse than "
                "on real ones. Give real samples with --eval-data (data.evaluation.path)."
            )
    add_absolute_checks(record, budget, manifest.asked, manifest.size_bytes, intervals)
    if model and record.passed is False:
        record.overflows = _overflows(record, scheme, converted, model, samples)
    record.notes = notes
    write_json(out, _with_flat_keys(record))


def _check_coverage(
    record: Accuracy, scheme: Scheme, conversion: Conversion, model: Path, samples: Samples
) -> list[str]:
    """A quantized layer that no sample runs is not judged, and so misses. For 16 bits, a note."""
    from enginemill.calibration.coverage import nodes_never_run

    if not (idle := nodes_never_run(model, samples, conversion.in_bodies)):
        return []
    coarse = [name for name in idle if conversion.nodes[name] == scheme.number_type.name]
    text = (
        f"No evaluation sample runs the branch or loop of {name_list(coarse or idle, 3)}, so its "
        "accuracy is not known. Add samples that do, or keep it in float with keep_float."
    )
    if scheme.quantized and coarse:
        record.passed = False
        record.checks = [*record.checks, Check(check=text, passed=False, decided=True)]
        return []
    _log.warning("%s", text)
    return [text]


def _overflows(
    record: Accuracy, scheme: Scheme, conversion: Conversion, model: Path, samples: Samples
) -> tuple[Overflow, ...]:
    """`sensitivity` cannot show these: what the calibration samples overflow is in FP32 already."""
    missed = {check.measure for check in record.checks if not check.passed} - {"size_mb"}
    types = (scheme.float_type.name, scheme.number_type.name)
    narrowed = {name for name, each in conversion.nodes.items() if each in types}
    # It takes another pass over the samples, and a quantized engine mostly misses by rounding.
    suspect = "non_finite" in missed if scheme.quantized else scheme.reduced and missed
    # BF16 has the range of FP32.
    halved = scheme.float_type.dtype == "float16" and types[0] in conversion.nodes.values()
    if not (suspect and record.compared and halved):
        return ()
    from enginemill.calibration.late_overflow import overflowing_nodes

    found = overflowing_nodes(model, samples.smallest(), narrowed)
    return tuple(Overflow(name, significant(peak)) for name, peak in found.items())


def _with_flat_keys(record: Accuracy) -> dict[str, Any]:
    """`dvc metrics` passes over lists, so each measure also gets a key: its worst output's."""
    flat: dict[str, float] = {}
    for output in record.outputs:
        for each in filter(None, (output.headline, *output.measures, output.labelled)):
            worst = min if each.higher_is_better else max
            flat[each.key] = worst(each.value, flat.get(each.key, each.value))
            if each.reference is not None and flat[each.key] == each.value:
                flat[f"reference_{each.key}"] = each.reference
    content = record_json(record)
    scalars = {key: value for key, value in content.items() if not isinstance(value, list | tuple)}
    return scalars | flat | content


def _proposal_notes(outputs: Sequence[OutputFigures]) -> list[str]:
    notes = []
    for task in dict.fromkeys(output.proposed_task for output in outputs if output.proposed_task):
        names = [output.name for output in outputs if output.proposed_task == task]
        key = "task" if len(names) == len(outputs) else "budget.outputs.<name>.task"
        notes.append(
            f"No task is stated for {name_list(names)}, which the task '{task}' seems to fit. "
            f"Set {key}={task} to have its answers judged rather than its values."
        )
    return notes


def _random_notes(nodes: Sequence[str]) -> list[str]:
    if not nodes:
        return []
    named = ", ".join(nodes[:3]) + (f" and {len(nodes) - 3} more" if len(nodes) > 3 else "")
    return [
        f"The model draws random numbers, in {named}, so no engine can be expected to repeat the "
        "source's outputs. Export it for inference, or make the noise an input by naming its "
        "tensor in model.inputs, or leave out what it reaches with budget.outputs.<name>.ignore."
    ]


def _flag_caveats(record: Accuracy, scheme: Scheme, conversion: Conversion) -> list[str]:
    """Set the flags that the conversion calls for, and return their notes."""
    notes = []
    if scheme.reduced and not conversion.native and not conversion.int8_nodes:
        if not conversion.changed_nodes:
            record.unchanged = True
            notes.append(f"{scheme.name.upper()} changed no node: this is the source's precision.")
        elif scheme.quantized:
            record.unchanged = True
            notes.append(f"No node was quantized, so this is not an {scheme.title} engine.")
    if scheme.reduced and conversion.synthetic_calibration and not record.unchanged:
        record.synthetic_calibration = True
        notes.append(
            "Calibrated on synthetic data, whose ranges real inputs may exceed. "
            "Set data.calibration.path to real samples."
        )
    if conversion.search and not conversion.search.met:
        notes.append(
            "The search found no set of float nodes that meets the budget on the calibration "
            "samples. This is its closest result."
        )
    return notes
