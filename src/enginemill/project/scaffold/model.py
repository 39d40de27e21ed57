"""A model on its way into a project: inspected and checked, with nothing written yet."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

from enginemill.config.compose import compose_settings, config_with_options, to_settings
from enginemill.config.interpolation import escaped
from enginemill.config.overrides import overridden_keys
from enginemill.core.errors import InputError
from enginemill.core.layout import PARAMS, Layout
from enginemill.core.settings.root import Settings
from enginemill.core.signature import Batch, Signature
from enginemill.data.samples import Samples
from enginemill.evaluation.proposal import Proposal, propose
from enginemill.project.changes import changed_settings
from enginemill.project.scaffold.config_text import config_text
from enginemill.project.scaffold.files import OwnFiles
from enginemill.project.scaffold.rehearsal import rehearse
from enginemill.sources.formats import find_format
from enginemill.sources.huggingface.hub import find_checkpoint, hub_name
from enginemill.stages.checkpoint_settings import OWN_KEYS, fill_in
from enginemill.stages.resolved import as_resolved
from enginemill.stages.runner import run_stage
from enginemill.stages.table import STAGES

_CHECKED_BATCHES = 8
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelRequest:
    path: Path
    name: str | None = None
    calibration_data: str | None = None
    eval_data: str | None = None
    tokenizer: str | None = None
    shape: str | None = None
    overrides: Sequence[str] = ()

    @property
    def source(self) -> Path:
        """A SavedModel or a checkpoint is its whole folder, even when a file in it is named."""
        found = find_format(self.path)
        inside = found and self.path.name in found.markers
        return self.path.absolute().parent if inside else self.path


@dataclass(frozen=True)
class NewModel:
    layout: Layout
    files: OwnFiles
    config: str
    settings: Settings
    """With its files where the user has them."""


def inspect_model(request: ModelRequest, layout: Layout, conf: Path) -> NewModel:
    """Export the model and read the start of its data, so that a mistake costs no clean-up."""
    checkpoint = find_checkpoint(request.source)
    options = {
        "model.path": str(checkpoint.folder if checkpoint else request.source),
        "data.calibration.path": request.calibration_data,
        "data.evaluation.path": request.eval_data,
        "data.tokenizer": request.tokenizer,
        "shapes": request.shape,
    }
    config = config_with_options(conf, request.overrides, options)
    stated = overridden_keys(request.overrides)
    own = fill_in(config, checkpoint, stated) if checkpoint else {}
    settings = to_settings(config)
    if any(word.lstrip("+").startswith("precision=") for word in request.overrides):
        raise InputError(f"A project's precisions are not set here. List them in {PARAMS}.")
    changes = changed_settings(asdict(compose_settings(conf, None)), asdict(settings))
    if checkpoint:
        # These are written even at their defaults, or the pipeline would ask the checkpoint again.
        for key in OWN_KEYS:
            if key in own or key in stated:
                _put(changes, key, attrgetter(key)(settings))

    _log.info("Inspecting %s", request.source)
    signature, batch, proposals = _try_out(settings)
    files = OwnFiles(layout, settings, signature, checkpoint)
    files.relocate(changes)
    if files.function_files and not signature.random:
        rehearse(settings.model, files.function_files, signature, batch.inputs)
    # Where a checkpoint's files name no task, none fits.
    proposals = {} if checkpoint else _unstated(proposals, settings)
    origin = checkpoint.title if checkpoint and hub_name(request.source) else ""
    text = config_text(layout.name, escaped(changes), signature, proposals, origin)
    return NewModel(layout, files, text, settings)


def _put(nested: dict[str, Any], dotted_key: str, value: object) -> None:
    *sections, last = dotted_key.split(".")
    for name in sections:
        nested = nested.setdefault(name, {})
    nested[last] = value


def _try_out(settings: Settings) -> tuple[Signature, Batch, dict[str, Proposal]]:
    data = replace(
        settings.data,
        calibration=replace(settings.data.calibration, batches=_CHECKED_BATCHES),
        evaluation=replace(settings.data.evaluation, batches=_CHECKED_BATCHES),
    )
    settings = as_resolved(replace(settings, data=data))
    with tempfile.TemporaryDirectory() as folder:
        trial = Layout(Path(folder), "trial")
        run_stage(STAGES["export"], trial, settings)
        with _no_warnings():
            run_stage(STAGES["data"], trial, settings)
        signature = Signature.read(trial.signature)
        batch = next(batch for batch in Samples(trial.evaluation_samples) if not batch.probe)
        return signature, batch, _proposals(trial, signature, batch)


def _proposals(trial: Layout, signature: Signature, batch: Batch) -> dict[str, Proposal]:
    from enginemill.execution.session import CpuSession, SessionError

    if signature.plugins:
        return {}
    try:
        outputs = CpuSession(trial.model).run(batch.inputs)
    except SessionError as error:
        # The source's own framework and the backend may still run it.
        _log.warning("No task was proposed. %s", error)
        return {}
    return propose(batch, outputs, signature)


def _unstated(proposals: dict[str, Proposal], settings: Settings) -> dict[str, Proposal]:
    budget = settings.budget
    return {
        name: proposal
        for name, proposal in proposals.items()
        if not (settings.task or budget.task_of(name))
        if not (name in budget.outputs and budget.outputs[name].ignore)
    }


@contextmanager
def _no_warnings() -> Iterator[None]:
    """They would be about the first few batches. The data stage gives those about them all."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
