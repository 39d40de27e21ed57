"""A model's folder as transformers saves it: what kind of model it holds, and in which files.

Only JSON is read here, so a model is refused before its weights are fetched or PyTorch is loaded.
"""

import json
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from enginemill.core.errors import InputError
from enginemill.sources.refusals import is_lfs_pointer

CONFIG, PREPROCESSOR = "config.json", "preprocessor_config.json"
OWN_CODE = "Load it in a function of your own, and name that as file.py:function."
_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_TOKENIZER_CONFIG = "tokenizer_config.json"
_SETTINGS = (_TOKENIZER_CONFIG, PREPROCESSOR, "modules.json", "sentence_bert_config.json")
# What a tokenizer is made from where there is no tokenizer.json.
_VOCABULARIES = (
    r"vocab\.(txt|json)|merges\.txt|(added_tokens|special_tokens_map)\.json|[^/]+\.model"
)


@dataclass(frozen=True)
class Kind:
    architectures: str
    """How the names of its classes end."""
    loader: str
    outputs: tuple[str, ...]
    task: str
    images: bool = False


SEQUENCE_CLASSIFIER = Kind(
    "ForSequenceClassification", "AutoModelForSequenceClassification", ("logits",), "classification"
)
TOKEN_CLASSIFIER = Kind(
    "ForTokenClassification", "AutoModelForTokenClassification", ("logits",), "tokens"
)
LANGUAGE_MODEL = Kind(
    "ForCausalLM|(?<!With)LMHeadModel", "AutoModelForCausalLM", ("logits",), "tokens"
)
IMAGE_CLASSIFIER = Kind(
    "ForImageClassification(WithTeacher)?",
    "AutoModelForImageClassification",
    ("logits",),
    "classification",
    images=True,
)
DETECTOR = Kind(
    "ForObjectDetection",
    "AutoModelForObjectDetection",
    ("logits", "pred_boxes"),
    "detection",
    images=True,
)
TEXT_ENCODER = Kind(
    "Model|ForMaskedLM|ForPreTraining", "AutoModel", ("last_hidden_state",), "embedding"
)
IMAGE_ENCODER = Kind("Model", "AutoModel", ("last_hidden_state",), "embedding", images=True)
_HEADS = (SEQUENCE_CLASSIFIER, TOKEN_CLASSIFIER, LANGUAGE_MODEL, IMAGE_CLASSIFIER, DETECTOR)


class _Module(msgspec.Struct):
    type: str
    path: str


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    title: str
    """For messages: the folder, or the name on the Hub with its commit."""
    names: Collection[str]
    """The files that it has, fetched or not."""
    fetch: Callable[[str], object] = lambda _: None

    @classmethod
    def local(cls, folder: Path, title: str = "") -> "Checkpoint":
        # sentence-transformers keeps each further step in a subfolder.
        files = (path for path in (*folder.glob("*"), *folder.glob("*/*")) if path.is_file())
        return cls(folder, title or str(folder), {f.relative_to(folder).as_posix() for f in files})

    def file(self, name: str) -> Path:
        if name not in self.names:
            raise InputError(f"{self.title} lacks {name}. Save or fetch the whole model again.")
        self.fetch(name)
        if is_lfs_pointer(self.folder / name):
            raise InputError(f"{self.folder / name} is a Git LFS pointer. Run `git lfs pull`.")
        return self.folder / name

    def read(self, name: str, kind: type = dict) -> Any:
        """A JSON file's content, which is empty if there is no such file."""
        if name not in self.names:
            return kind()
        try:
            content = json.loads(self.file(name).read_bytes())
        except ValueError as error:
            raise InputError(f"{self.folder / name} is not JSON: {error}. Restore it.") from error
        if not isinstance(content, kind):
            raise InputError(f"{self.folder / name} is not as transformers saves it. Restore it.")
        return content

    @cached_property
    def config(self) -> dict[str, Any]:
        self.file(CONFIG)
        for name in (CONFIG, _TOKENIZER_CONFIG, PREPROCESSOR):
            if self.read(name).get("auto_map"):
                raise InputError(
                    f"{self.title} comes with code of its own (`auto_map` in {name}), which "
                    f"enginemill never runs. If you trust it: {OWN_CODE.lower()}"
                )
        config: dict[str, Any] = self.read(CONFIG)
        if "model_type" not in config and "pretrained_cfg" not in config:
            raise InputError(
                f"{self.title} is no model of transformers': its {CONFIG} has no model_type. "
                "Name the model's own file."
            )
        if config.get("quantization_config"):
            raise InputError(f"{self.title} is quantized already. Name the model in float.")
        return config

    @property
    def from_timm(self) -> bool:
        return "pretrained_cfg" in self.config

    @cached_property
    def kind(self) -> Kind:
        if self.from_timm:
            return IMAGE_CLASSIFIER
        architecture = (self.config.get("architectures") or ["Model"])[0]
        encoder = IMAGE_ENCODER if PREPROCESSOR in self.names else TEXT_ENCODER
        kinds = (k for k in (*_HEADS, encoder) if re.search(f"({k.architectures})$", architecture))
        kind = next(kinds, None)
        two_parts = self.config.get("is_encoder_decoder") or "text_config" in self.config
        audio = "sampling_rate" in self.read(PREPROCESSOR)
        if kind is None or audio or (two_parts and kind != DETECTOR):
            raise InputError(
                f"{self.title} is a {architecture}. enginemill loads text and image encoders and "
                "classifiers, token classifiers, causal language models and detectors, and no "
                f"encoder-decoder or audio model. {OWN_CODE}"
            )
        return kind

    @cached_property
    def steps(self) -> list[tuple[str, str]]:
        """What sentence-transformers does after the encoder: each step's class and subfolder."""
        try:
            listed = self.read("modules.json", list) if self.kind == TEXT_ENCODER else []
            modules = msgspec.convert(listed, list[_Module])
        except msgspec.ValidationError as error:
            raise InputError(f"{self.title} has a damaged modules.json: {error}.") from error
        steps = []
        for module in modules:
            name = module.type.rpartition(".")[2]
            known = (
                name in ("Pooling", "Dense", "Normalize") if module.path else name == "Transformer"
            )
            if not known or not module.type.startswith("sentence_transformers."):
                raise InputError(
                    f"{self.title} has the step {module.type} in modules.json, which enginemill "
                    f"does not know. {OWN_CODE}"
                )
            if module.path:
                steps.append((name, module.path))
        return steps

    def weights(self, subfolder: str = "") -> list[str]:
        prefix = f"{subfolder}/" if subfolder else ""
        if prefix + _WEIGHTS in self.names:
            return [prefix + _WEIGHTS]
        shards = sorted(set(self.read(prefix + _INDEX).get("weight_map", {}).values()))
        if shards and all(name.endswith(".safetensors") for name in shards):
            return shards
        if not any(name.endswith((".bin", ".pt", ".pth", ".ckpt")) for name in self.names):
            raise InputError(f"{self.title} lacks its weights, {prefix}{_WEIGHTS} or {_INDEX}.")
        repository, _, revision = self.title.removeprefix("hf:").partition("@")
        where = f"{repository!r}, revision={revision!r}" if revision else repr(self.title)
        loader = "SentenceTransformer" if self.steps else self.kind.loader
        raise InputError(
            f"{self.title} has only pickled weights, and loading those can run code. If you trust "
            "them, convert them to safetensors, and name the new folder:\n"
            f"  from {'sentence_transformers' if self.steps else 'transformers'} import {loader}\n"
            f"  {loader}{'' if self.steps else '.from_pretrained'}({where})"
            ".save_pretrained('converted')\n"
            "Copy the tokenizer's or the image processor's files there too."
        )

    @property
    def tokenizer_files(self) -> list[str]:
        if "tokenizer.json" in self.names:
            return ["tokenizer.json"]
        return sorted(name for name in self.names if re.fullmatch(_VOCABULARIES, name))

    def needed(self) -> list[str]:
        """The files that are read, of the many that a repository or a training run may hold."""
        names = [CONFIG, *(name for name in _SETTINGS if name in self.names)]
        names += [] if self.kind.images else self.tokenizer_files
        for step, subfolder in self.steps:
            names += [] if step == "Normalize" else [f"{subfolder}/{CONFIG}"]
            names += self.weights(subfolder) if step == "Dense" else []
        return names + ([] if _WEIGHTS in (weights := self.weights()) else [_INDEX]) + weights
