"""The text of config.pbtxt."""

from collections.abc import Iterator, Sequence

from enginemill.tools.package.triton.serving import Serving
from enginemill.tools.package.triton.tensors import Tensor


def config_text(name: str, serving: Serving, max_batch_size: int) -> str:
    """It holds nothing of one version alone, so a retrained model gives the same text."""
    group = f"count: 1 kind: {serving.kind}"
    if serving.profiles:
        group += f" profile: [{', '.join(map(_quoted, serving.profiles))}]"
    lines = [
        f"name: {_quoted(name)}",
        f"backend: {_quoted(serving.backend)}",
        f"max_batch_size: {max_batch_size}",
        *_tensors("input", serving.inputs, max_batch_size > 0),
        *_tensors("output", serving.outputs, max_batch_size > 0),
        f"instance_group {{ {group} }}",
        *(["dynamic_batching { }"] if max_batch_size else []),
        *(
            f"parameters {{ key: {_quoted(key)} value {{ string_value: {_quoted(value)} }} }}"
            for key, value in serving.parameters.items()
        ),
    ]
    return "".join(f"{line}\n" for line in lines)


def _tensors(field: str, tensors: Sequence[Tensor], batched: bool) -> Iterator[str]:
    for tensor in tensors:
        dims = list(tensor.shape[1:] if batched else tensor.shape)
        yield f"{field} {{"
        yield f"  name: {_quoted(tensor.name)}"
        yield f"  data_type: {tensor.data_type}"
        # `dims` cannot be empty. Without batching, neither can a reshape, and the ONNX Runtime
        # backend itself turns [1] into a scalar.
        yield f"  dims: {dims or [1]}"
        if batched and not dims:
            yield "  reshape { shape: [] }"
        if tensor.is_shape_tensor:
            yield "  is_shape_tensor: true"
        yield "}"


def _quoted(text: str) -> str:
    """A string in protobuf's text format, whose octal escapes stand for bytes of UTF-8."""

    def escaped(char: str) -> str:
        if char in '"\\':
            return f"\\{char}"
        return char if char.isprintable() else "".join(f"\\{byte:03o}" for byte in char.encode())

    return f'"{"".join(map(escaped, text))}"'
