"""Whether stored metrics belong to a project's models, data and settings, by what dvc.lock records.

Code, libraries and the machine are left out on purpose: results are checked on machines that did
not make them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cached_property, reduce
from itertools import product
from pathlib import Path
from typing import Any

from msgspec import structs

from enginemill.config.precedence import dotted
from enginemill.core.errors import InputError
from enginemill.core.layout import CONF, FINGERPRINT, METRICS, PARAMS, PIPELINE_LOCK, Layout
from enginemill.core.settings.files import TOKENIZER
from enginemill.core.settings.root import Settings
from enginemill.core.storage import read_json
from enginemill.core.usercode import split_reference
from enginemill.project.dvc_hashes import (
    FOLDER,
    Files,
    hash_of,
    is_text_with_hash,
    read_dvc_file,
    recorded_stages,
)
from enginemill.project.dvc_yaml import dvc_name, mentions
from enginemill.project.merging.conflicts import refuse_unmerged
from enginemill.project.merging.lock import refuse_spliced
from enginemill.project.own_data import overwritten_pointers
from enginemill.project.params import Params, read_params
from enginemill.project.plugins import plugins_mark
from enginemill.report.results import LeftOut, Origin, Result, available_results
from enginemill.stages.resolved import resolve
from enginemill.stages.table import STAGES, Stage, leading_to

_NEEDED = {*leading_to(STAGES["compare"]), *leading_to(STAGES["benchmark"])}
_CHAIN = [stage for stage in STAGES.values() if stage in _NEEDED]
_AUTOMATIC = ("tensorrt", "onnxruntime")
"""What `backend: auto` may have meant on the machine that built an engine."""
_DEFAULTS = asdict(Settings())
_DERIVED = "model.fixed_shapes"
"""It follows from `shapes`, and an older dvc.lock lacks it."""

Entry = Mapping[str, Any]
"""What dvc.lock has for one stage, or for one of its files."""


def left_out(root: Path, pipeline: "Pipeline | None" = None) -> list[LeftOut]:
    """The variants that this machine cannot build, unless their stored results are up to date."""
    refuse_unmerged(root)
    path = root / FINGERPRINT
    if not (absent := read_json(path).get("unavailable") if path.is_file() else None):
        return []
    pipeline, found = pipeline or Pipeline(root), []
    for model, variant in absent:
        if not Layout(root, model, variant).accuracy.is_file():
            found.append(LeftOut(model, variant, "not built yet"))
        elif reason := pipeline.why_stale(model, variant):
            found.append(LeftOut(model, variant, reason))
    return found


def refuse_left_out(skipped: Sequence[LeftOut]) -> None:
    for each in skipped:
        raise InputError(
            f"{each.name} is {each.reason}, so its budget is unchecked. Run `dvc repro` on a "
            "machine that has its backend."
        )


class Pipeline:
    """A project's dvc.lock, beside the files and settings that it should describe.

    With `pointers_only`, the folder is a copy without the data, so only pointers speak for it.
    """

    def __init__(self, root: Path, pointers_only: bool = False) -> None:
        self._root, self._pointers_only = root.resolve(), pointers_only
        if not pointers_only:
            refuse_unmerged(root)
            refuse_spliced(root)
        lock = read_dvc_file(root / PIPELINE_LOCK)
        self._stages: Mapping[str, Entry] = recorded_stages(lock)
        self._files = Files(self._root, lock)
        self._sources: dict[tuple[str, str | None], list[str]] = {}
        self.exists = mentions(root, "enginemill stage") or any(
            "enginemill stage" in str(entry.get("cmd")) for entry in self._stages.values()
        )
        """False for a folder that `verify --out` wrote."""

    def trace(self, results: Sequence[Result]) -> list[Result]:
        """The results, each with what it was made from, or else why it is stale."""
        if not self.exists:
            return list(results)
        reasons = (self.why_stale(each.model, each.variant) for each in results)
        # After a run that stopped early, dvc.lock describes another model than the metrics do.
        return [
            structs.replace(each, stale=stale, origin=None if stale else self.origin(each.model))
            for each, stale in zip(results, reasons, strict=True)
        ]

    def why_stale(self, model: str, variant: str) -> str:
        """Names the first stage that is out of date. Empty if none is."""
        seen: dict[str, Entry] = {}
        for stage in _CHAIN:
            name = dvc_name(stage, model, variant)
            if not _is_whole(self._stages.get(name), stage):
                return f"out of date since {name}: {PIPELINE_LOCK} has no record of it"
            entry = self._stages[name]
            for reason in self._changed_settings(entry, model, variant):
                return f"out of date since {name}: {reason}"
            for reason in self._changed_files(entry, seen):
                return f"out of date since {name}: {reason}"
        # No stage lists a variant's precision as a parameter: it reaches them inside a digest.
        wanted = self._settings[model].get(variant, {}).get("precision", variant)
        for result in available_results(self._root, [(model, variant)])[0]:
            if result.precision != wanted:
                name = dvc_name(STAGES["calibrate"], model, variant)
                return (
                    f"out of date since {name}: precision was {result.precision}, and is {wanted}"
                )
        return ""

    def replaced_reference(self, model: str) -> str:
        """The source's outputs, if they are here and are not those that DVC recorded."""
        outs = self._stages[dvc_name(STAGES["reference"], model)]["outs"]
        other = (out for out in outs if self._hash_here(out["path"]) not in (None, out["md5"]))
        return next((str(out["path"]) for out in other), "")

    def origin(self, model: str) -> Origin | None:
        export, data = (self._stages.get(dvc_name(STAGES[n], model)) for n in ("export", "data"))
        if not export or not data or not data.get("outs") or not export.get("outs"):
            return None
        layout = Layout(Path(), model)
        settings = {
            key: value
            for entry in (export, data)
            for key, value in dotted(entry["params"].get(layout.resolved.as_posix(), {})).items()
        }
        settings = {key: value for key, value in settings.items() if value is not None}
        chosen = ("data.evaluation.", "data.seed")
        others = ("model.", "data.calibration.", *chosen)
        reading = {k: v for k, v in settings.items() if not k.startswith(others)}
        own_files = [file.get("md5") for file in export["deps"]]
        # dvc.lock has one hash for all of a model's files, so either of these may have changed.
        generator = split_reference(settings.get("data.evaluation.path", ""))[1]
        if generator or str(settings.get(TOKENIZER)).startswith(layout.own_files.as_posix()):
            reading["files"] = own_files
        return Origin(
            own_files=own_files,
            exported=[f["md5"] for f in export["outs"] if layout.model.name in f["path"]],
            model={k: v for k, v in settings.items() if k.startswith("model.") and k != _DERIVED},
            reading=reading,
            chosen={k: v for k, v in settings.items() if k.startswith(chosen)},
        )

    @cached_property
    def _settings(self) -> dict[str, dict[str, Any]]:
        """What resolved/ has for each model, or would have if `configure` ran now."""
        params = read_params(self._root)
        if self._configured(params):
            # Composing again would take this enginemill's defaults for an edit.
            return {name: read_json(Layout(self._root, name).resolved) for name in params.models}
        from enginemill.project.configure import compose_models

        models = compose_models(self._root, params)
        return {name: resolve(each.shared, each.variants) for name, each in models.items()}

    def _configured(self, params: Params) -> bool:
        """Whether `configure` wrote resolved/ from conf/ and params.yaml as they are now."""
        entry = self._stages.get("configure", {})
        files = (*entry.get("deps", ()), *entry.get("outs", ()))
        recorded = entry.get("params", {}).get(PARAMS, {})
        written = read_dvc_file(self._root / PARAMS)
        return (
            {CONF, FINGERPRINT} <= {file["path"] for file in files}
            and all(self._hash_here(file["path"]) == file.get("md5") for file in files)
            and all(recorded.get(key) == written.get(key) for key in STAGES["configure"].settings)
            and read_json(self._root / FINGERPRINT).get("entries", {}) == params.entries
        )

    def _changed_settings(self, entry: Entry, model: str, variant: str) -> Iterator[str]:
        now, recorded = self._settings[model], entry.get("params", {})
        for key, then in recorded.get(Layout(Path(), model).resolved.as_posix(), {}).items():
            section = key.rpartition(".")[2]
            default = _DEFAULTS if section == "search" else _DEFAULTS.get(section)
            yield from _differences(key, then, reduce(_below, key.split("."), now), default)
        backend = now.get(variant, {}).get("backend", now["backend"])
        for key, device in recorded.get(FINGERPRINT, {}).items():
            if key.startswith(f"models.{model}.device"):
                built = device.partition(" on ")[0]
                if built not in (_AUTOMATIC if backend == "auto" else [backend]):
                    yield f"backend was {built}, and is {backend}"
                build = now.get(variant, {}).get("build", now["build"])
                mark = plugins_mark(self._root, build["tensorrt"].get("plugins", ()))
                if mark and ", plugins " in device and not device.endswith(mark):
                    yield "a plugin has changed"

    def _changed_files(self, entry: Entry, seen: dict[str, Entry]) -> Iterator[str]:
        """Artifacts need not have been pulled: each has the hash that its stage recorded."""
        for file in entry.get("deps", ()):
            path = file["path"]
            whole = next((out for out in seen.values() if path.startswith(out["path"] + "/")), None)
            if path in seen:
                if seen[path].get("md5") != file.get("md5"):
                    yield f"{path} has changed since it ran"
            elif whole and whole.get("made"):
                if not self._is_part(file, whole):
                    yield f"{path} has changed since it ran"
            else:
                if (key := (path, file.get("md5"))) not in self._sources:
                    self._sources[key] = list(self._changed_source(*key))
                yield from self._sources[key]
            seen.setdefault(path, file)
        for file in entry.get("outs", ()):
            seen[path := file["path"]] = {**file, "made": True}
            metrics = path.startswith(f"{METRICS}/")
            if metrics and not is_text_with_hash(self._root / path, file["md5"]):
                other = f"is not the file that {PIPELINE_LOCK} records"
                yield f"{path} {other if (self._root / path).exists() else 'is missing'}"

    def _is_part(self, part: Entry, whole: Entry) -> bool:
        """In an older dvc.yaml, `data` writes one folder, and later stages each read a part."""
        folder = self._root / whole["path"]
        if hash_of(folder, listing := self._files.listing(folder)) == whole["md5"]:
            return bool(hash_of(self._root / part["path"], listing) == part["md5"])
        # The hash of a folder that is not here says nothing of its parts, but its size does.
        sizes: dict[str, set[int]] = {}
        for entry in self._stages.values():
            for file in entry.get("deps", ()):
                if file["path"].startswith(whole["path"] + "/") and file["path"] != part["path"]:
                    sizes.setdefault(file["path"], set()).add(file["size"])
        return whole["size"] - part["size"] in map(sum, product(*sizes.values()))

    def _changed_source(self, name: str, recorded: str | None) -> Iterator[str]:
        """For the user's own files. Where one was not pulled, its pointer stands for it."""
        path = self._root / name
        pointers = self._files.pointers(path)
        if pointers.get(path, recorded) != recorded:
            yield f"DVC's pointer to {name} changed"
        if self._pointers_only or recorded is None:
            return
        if path.parent == Layout(self._root, "any").own_files.parent:
            for pointer in overwritten_pointers(self._root, path.name):
                yield f"DVC has recorded older files over git's {pointer}"
        here = self._files.listing(path)
        found = {target: hash_of(target, here) for target in pointers}
        absent = {target: md5 for target, md5 in pointers.items() if not found[target]}
        if hash_of(path, here | absent) != recorded:
            unknown = not here or any(md5.endswith(FOLDER) for md5 in absent.values())
            yield f"{name} changed" + (", or must be pulled to tell" if unknown else "")
        for target, md5 in pointers.items():
            if target.is_relative_to(path) and found[target] not in (None, md5):
                yield f"DVC's pointer to {target.relative_to(self._root).as_posix()} changed"

    def _hash_here(self, name: str) -> str | None:
        return hash_of(self._root / name, self._files.listing(self._root / name))


def _is_whole(entry: Entry | None, stage: Stage) -> bool:
    """A dvc.lock that was cut short may end between two of a stage's outputs."""
    if entry is None or not any(out.metrics for out in stage.writes):
        return entry is not None
    return any(out["path"].startswith(f"{METRICS}/") for out in entry["outs"])


def _below(section: Any, key: str) -> Any:
    return section.get(key) if isinstance(section, Mapping) else None


def _differences(key: str, then: Any, now: Any, default: Any) -> Iterator[str]:
    """A setting that one side lacks has its default there: that side's enginemill may be older."""
    if isinstance(then, Mapping | None) and isinstance(now, Mapping | None):
        then, now = then or {}, now or {}
        for name in {**then, **now}:
            usual = _below(default, name)
            if name in then or f"{key}.{name}" != _DERIVED:
                pair = then.get(name, usual), now.get(name, usual)
                yield from _differences(f"{key}.{name}", *pair, usual)
    elif then != now:
        was, has = ("unset" if value is None else value for value in (then, now))
        yield f"{key} was {was}, and is {has}"
