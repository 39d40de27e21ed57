"""Each model's composed settings, and the fingerprint of the code and machine that use them."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from enginemill.backends.registry import get_backend
from enginemill.core.errors import InputError
from enginemill.core.layout import FINGERPRINT, PARAMS, RESOLVED, Layout
from enginemill.core.storage import write_json
from enginemill.project.devices import Devices
from enginemill.project.dvc_yaml import mentions
from enginemill.project.fingerprint import add_opbench, fingerprint
from enginemill.project.merging.conflicts import refuse_unmerged
from enginemill.project.merging.lock import refuse_spliced
from enginemill.project.own_data import absent_data, pull_advice, refuse_older_data
from enginemill.project.own_files import with_own_files
from enginemill.project.params import Composed, Params, read_params
from enginemill.stages.resolved import resolve
from enginemill.stages.table import OPBENCH
from enginemill.stages.timeable import check_timeable

_log = logging.getLogger(__name__)


def run(root: Path) -> None:
    params, devices = ready_params(root), Devices()
    # Only a warning, since `dvc repro --pull` fetches the data after this stage. A sweep's job has
    # just its own model's.
    if all(absent_data(root.resolve(), [model]) for model in params.models):
        _log.warning("%s", pull_advice(absent_data(root.resolve(), params.models)))
    models = compose_models(root, params)
    for model, composed in models.items():
        for name, settings in composed.variants.items():
            # A named variant may be meant for another machine, and is only left out on this one.
            if name == settings.precision and (here := devices.environment(composed.shared)):
                get_backend(settings.backend).check_scheme(settings.scheme, settings.build, here)
            if environment := devices.environment(settings):
                check_timeable(f"{model} {name}", settings, environment)
    absent = _by_obstacle(models, devices)
    _protect_engines(root, absent)
    found = fingerprint(root, models, devices, [variant.name for variant in params.variants])
    if params.named:
        # dvc.lock has no record of this optional key, and `check` must know what was composed.
        found["entries"] = params.entries
    if mentions(root, f"code.{OPBENCH.name}"):
        add_opbench(found, params.settings(root, None), devices, params.precisions)
    for name, composed in models.items():
        write_json(Layout(root, name).resolved, resolve(composed.shared, composed.variants))
    write_json(root / FINGERPRINT, found)
    for path in (root / RESOLVED).glob("*.json"):
        # Every file of ours has this key. Any other file there is the user's.
        if path.stem not in models and b'"shape_values"' in path.read_bytes():
            path.unlink()

    for model, composed in models.items():
        _warn_of_another_backend(Layout(root, model), composed)
    for warning in dict.fromkeys(text for each in models.values() for text in each.warnings):
        _log.warning("%s", warning)
    for obstacle, engines in absent.items():
        _log.warning(
            "%s cannot be built here. %s `enginemill repro` builds the rest.",
            ", ".join(map(" ".join, engines)),
            obstacle,
        )


def ready_params(root: Path) -> Params:
    """params.yaml, unless git has left the workspace in a state that DVC would record wrongly."""
    refuse_unmerged(root)
    refuse_spliced(root)
    params = read_params(root)
    refuse_older_data(root, params.models)
    return params


def _protect_engines(root: Path, absent: Mapping[str, list[tuple[str, str]]]) -> None:
    """A dvc.yaml from before variants has DVC delete an engine, even one it cannot rebuild."""
    for obstacle, engines in absent.items():
        stored = any(Layout(root, *engine).engine.exists() for engine in engines)
        if stored and not mentions(root, "${variants}"):
            raise InputError(
                f"{obstacle} To build the rest and keep those engines, run `enginemill upgrade`, "
                "and then `enginemill repro`."
            )


def _warn_of_another_backend(model: Layout, composed: Composed) -> None:
    for name, settings in composed.variants.items():
        stored = model.at(name).accuracy
        if settings.backend == "auto" and stored.is_file():
            backend = get_backend(settings.backend).name
            if f'"backend": "{backend}"'.encode() not in stored.read_bytes():
                _log.warning(
                    "backend=auto means %s here, so the stored engine of %s %s, which is another "
                    "backend's, will be replaced. To keep it, name its backend in %s.",
                    *(backend, model.name, name, PARAMS),
                )


def compose_models(root: Path, params: Params) -> dict[str, Composed]:
    models = {}
    for name in params.models:
        composed, layout = params.compose(root, name), Layout(root, name)
        models[name] = replace(
            composed,
            shared=with_own_files(composed.shared, layout),
            variants={key: with_own_files(each, layout) for key, each in composed.variants.items()},
        )
    return models


def unbuildable(root: Path) -> list[tuple[str, str]]:
    """The models and variants whose backend this machine lacks."""
    found = _by_obstacle(compose_models(root, read_params(root)), Devices())
    return [engine for engines in found.values() for engine in engines]


def _by_obstacle(
    models: Mapping[str, Composed], devices: Devices
) -> dict[str, list[tuple[str, str]]]:
    found: dict[str, list[tuple[str, str]]] = {}
    for model, composed in models.items():
        for name, settings in composed.variants.items():
            if obstacle := devices.obstacle(settings):
                found.setdefault(obstacle, []).append((model, name))
    return found
