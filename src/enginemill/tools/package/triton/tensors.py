"""Inputs and outputs as Triton describes them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from enginemill.core.errors import InputError
from enginemill.core.shapes.profile import Profile
from enginemill.core.signature import TensorSpec

DYNAMIC = -1


@dataclass(frozen=True)
class Tensor:
    name: str
    data_type: str
    shape: tuple[int, ...]
    """Whole, with any batch axis."""
    is_shape_tensor: bool = False


def described(
    spec: TensorSpec, sizes: Iterable[object] | None, backend: str, types: Collection[str]
) -> Tensor:
    """Any of `sizes` that is no number is dynamic. `types` are those that the backend takes."""
    data_type = spec.dtype.upper().replace("BFLOAT", "BF").replace("FLOAT", "FP")
    if data_type not in types:
        raise InputError(
            f"'{spec.name}' is {spec.dtype}, which Triton's {backend} backend cannot pass. Cast it "
            "inside the model, or use --format wheel."
        )
    if sizes is None:
        raise InputError(
            f"The rank of output '{spec.name}' is unknown, and Triton needs it. Export the model "
            "with a shape for that output, in which any axis may be dynamic, or use --format wheel."
        )
    shape = tuple(size if isinstance(size, int) else DYNAMIC for size in sizes)
    if 0 in shape:
        raise InputError(
            f"'{spec.name}' is always empty, and Triton takes no fixed size of 0. Remove it from "
            "the model with model.constants or model.outputs, or use --format wheel."
        )
    return Tensor(spec.name, f"TYPE_{data_type}", shape)


def verified_sizes(spec: TensorSpec, profiles: Sequence[Profile]) -> list[int | None]:
    """An input's axis is fixed if all profiles fix it, so that Triton refuses any other size."""
    ranges = [profile.shapes[spec.name] for profile in profiles]
    axes = zip(*(end for each in ranges for end in (each.min, each.max)), strict=True)
    # Triton takes an empty axis only as a dynamic one.
    return [axis[0] if len(set(axis)) == 1 and axis[0] else None for axis in axes]


def refuse_scalars(tensors: Iterable[Tensor], backend: str) -> None:
    for tensor in tensors:
        if not tensor.shape:
            raise InputError(
                f"'{tensor.name}' is a scalar, which Triton's {backend} backend cannot pass. Give "
                "it the shape [1] in the model, fix an input's value with model.constants, or "
                "use backend=onnxruntime or --format wheel."
            )
