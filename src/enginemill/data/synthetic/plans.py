"""A synthetic stream, planned from the settings and the model."""

from enginemill.core.errors import InputError, name_list
from enginemill.core.shapes.naming import find_input
from enginemill.data.readers.decoder import FirstStep
from enginemill.data.readers.interface import Reading
from enginemill.data.readers.tokenizer import load_tokenizer
from enginemill.data.roles import require_roles
from enginemill.data.synthetic.streams import SyntheticStream, Vocabulary

CALIBRATION_BATCHES = 500
EVALUATION_BATCHES = 16
_EVALUATION_BATCH_SIZE = 2
_ROBERTA_SIZES = (50265, 250002)


def plan_stream(stream: str, reading: Reading) -> SyntheticStream:
    model, source = reading.model, reading.source
    specs = {spec.name: spec for spec in model.specs}
    ranges = {spec.name: [0.0, 255.0] for spec in model.specs if spec.takes_pixels}
    for given, ends in reading.settings.ranges.items():
        name = find_input(given, specs)
        if not name:
            raise InputError(
                f"data.ranges names '{given}', but the model's inputs are {name_list(specs)}."
            )
        limit = specs[name].index_limit
        if limit and not -limit <= ends[0] <= ends[1] < limit:
            raise InputError(
                f"data.ranges gives '{name}' {list(ends)}, but it indexes a table of {limit} "
                f"entries. Keep it from 0 to {limit - 1}."
            )
        ranges[name] = list(map(float, ends))
    if stream == "bert":
        decoder = FirstStep(model)
        require_roles(decoder.lacks(model.needed), model.roles, reading.key, stream)
        masks = {name: [1.0, 1.0] for name in decoder.masks}
        ranges = masks | {name: [0.0, 0.0] for name in decoder.switches} | ranges
    evaluation = reading.split == "evaluation"
    return SyntheticStream(
        seed=(reading.settings.seed, int(evaluation)),
        batches=source.batches or (EVALUATION_BATCHES if evaluation else CALIBRATION_BATCHES),
        batch_size=source.batch_size or (_EVALUATION_BATCH_SIZE if evaluation else 1),
        inputs=model.specs,
        ranges=ranges,
        roles=model.roles if stream == "bert" else {},
        vocabulary=_vocabulary(reading) if stream == "bert" else None,
    )


def _vocabulary(reading: Reading) -> Vocabulary:
    settings, ids = reading.settings, reading.model.roles["ids"]
    limit = next(spec.index_limit for spec in reading.model.specs if spec.name == ids)
    sizes = [size for size in (limit, settings.vocabulary_size) if size]
    if settings.tokenizer:
        own = load_tokenizer(settings.tokenizer).vocabulary
        size = min([own.size, *sizes])
        if max(own.pad, own.start or 0, own.separator or 0) >= size:
            raise InputError(
                f"The tokenizer {settings.tokenizer} has special tokens outside the model's "
                f"vocabulary of {size}. Use the tokenizer that the model was trained with."
            )
        return Vocabulary(size, own.pad, own.start, own.separator)
    if not sizes:
        raise InputError(
            f"The graph does not show the size of the vocabulary that '{ids}' indexes. "
            "Set data.vocabulary_size, or data.tokenizer."
        )
    size = min(sizes)
    if size in _ROBERTA_SIZES:
        return Vocabulary(size, pad=1, start=0, separator=2)
    if size > 102:
        return Vocabulary(size, pad=0, start=101, separator=102)
    return Vocabulary(size, 0, *((1, 2) if size > 3 else (None, None)))
