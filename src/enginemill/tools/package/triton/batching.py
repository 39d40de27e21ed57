"""Whether Triton may merge the requests of different clients into one batch, and how many rows.

Triton joins requests along the first axis of every input, and cuts every output along its first.
If that is wrong for a model, one client's answer depends on another's request, and nothing fails.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from enginemill.core.axes import BATCH, holding
from enginemill.core.errors import InputError
from enginemill.core.shapes.profile import Profile
from enginemill.data.axis_meanings import settle_axes
from enginemill.data.samples import Samples
from enginemill.tools.package.pulled import evaluation_samples_of, model_of
from enginemill.tools.package.shipment import Shipment
from enginemill.tools.package.triton.independence import why_rows_depend
from enginemill.tools.package.triton.serving import Serving
from enginemill.tools.package.triton.tensors import DYNAMIC


@dataclass(frozen=True)
class Batching:
    max_batch_size: int
    """0 where requests are not merged."""
    why_not: str = ""


def decide_batching(shipment: Shipment, serving: Serving, asked: str) -> Batching:
    """`asked` is auto, off, or on, which takes the user's word that the rows are independent."""
    if asked == "off":
        return Batching(0, "--batching off was given")
    profiles = shipment.manifest.profiles
    why_not = serving.never_batched or _first_axes(serving)
    if not why_not:
        samples = _evaluation_samples(shipment)
        why_not = _misplaced_batch(shipment, samples) or _gap(profiles)
        if not why_not and asked == "auto":
            model, signature = shipment.layout.model, shipment.manifest.signature
            why_not = why_rows_depend(model, signature, samples, _largest_batch(profiles))
    if why_not and asked == "on":
        raise InputError(f"Triton cannot batch this engine: {why_not}. Leave out --batching on.")
    return Batching(0, why_not) if why_not else Batching(_largest_batch(profiles))


def _first_axes(serving: Serving) -> str:
    for tensor in (*serving.inputs, *serving.outputs):
        if tensor.is_shape_tensor:
            return f"'{tensor.name}' is a shape tensor, which holds no row for each sample"
        if not tensor.shape:
            return f"'{tensor.name}' is a scalar"
        if tensor.shape[0] != DYNAMIC:
            return f"the first axis of '{tensor.name}' is fixed at {tensor.shape[0]}"
    return ""


def _batch_sizes(profile: Profile) -> range:
    ranges = profile.shapes.values()
    return range(max(each.min[0] for each in ranges), min(each.max[0] for each in ranges) + 1)


def _largest_batch(profiles: Sequence[Profile]) -> int:
    return max(_batch_sizes(profile).stop - 1 for profile in profiles)


def _gap(profiles: Sequence[Profile]) -> str:
    """Triton may form a batch of any size, from rows of any shape that one profile takes."""
    largest = _largest_batch(profiles)
    for profile in profiles:
        covered = 0
        wider = (_batch_sizes(other) for other in profiles if _takes_rows(other, profile))
        for sizes in sorted(wider, key=lambda sizes: sizes.start):
            if sizes.start <= covered + 1:
                covered = max(covered, sizes.stop - 1)
        if covered < largest:
            shapes = ";".join(f"{name}:{ends}" for name, ends in profile.shapes.items())
            return f"`shapes` does not allow {covered + 1} on the first axis for all of {shapes}"
    return "" if largest > 1 else "`shapes` allows no batch larger than 1"


def _takes_rows(profile: Profile, of: Profile) -> bool:
    return all(
        ends.contains((ends.min[0], *row[1:]))
        for name, ends in profile.shapes.items()
        for row in (of.shapes[name].min, of.shapes[name].max)
    )


def _misplaced_batch(shipment: Shipment, samples: Samples) -> str:
    signature = shipment.manifest.signature
    # The stored meanings take `data.axes` into account. Release 0.1.0 stored none.
    meanings = samples.collation.axes or settle_axes(signature)
    for spec in (*signature.inputs, *signature.outputs):
        axes = meanings.get(spec.name, ())
        if holding(BATCH, axes) != [0] or axes[0] != BATCH:
            return f"the batch is not known to be the first axis of '{spec.name}', and no other"
    return ""


def _evaluation_samples(shipment: Shipment) -> Samples:
    """Raises InputError unless they are here, with the model that the engine was made from."""
    try:
        model_of(shipment)
        return evaluation_samples_of(shipment)
    except InputError as error:
        raise InputError(f"{error} With --batching off, this file is not needed.") from error
