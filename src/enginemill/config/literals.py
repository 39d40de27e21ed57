"""Keeping names as they were typed. YAML reads `no` as false, `010` as 8 and `1.10` as 1.1.

The dataclasses say where text belongs, so it is put in quotes there before anything parses it.
"""

import typing
from collections.abc import Iterator
from dataclasses import is_dataclass
from typing import Any

import yaml

_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"


def kind_below(kind: Any, key: str | None) -> Any:
    """The type of a section's key or, given None, of a list's items. None if there is no such."""
    origin = typing.get_origin(kind)
    if origin is (list if key is None else dict):
        return typing.get_args(kind)[-1]
    if isinstance(kind, type) and is_dataclass(kind) and key is not None:
        return typing.get_type_hints(kind).get(key)
    return Any if kind is Any else None


def kind_at(kind: Any, dotted_key: str) -> Any:
    for key in filter(None, dotted_key.split(".")):
        kind = kind_below(kind, None if typing.get_origin(kind) is list else key)
    return kind


def is_text(kind: Any, null: bool) -> bool:
    """Whether a bare word is text here. `null` unsets a setting that may be unset."""
    return kind is str or (kind == str | None and not null)


def quote_text(source: str, kind: Any) -> str:
    """YAML with quotes around each bare name in it. Lines keep their numbers."""
    document = yaml.compose(source, yaml.SafeLoader)
    bare = {
        (node.end_mark.index, node.value)
        for node in _text_nodes(document, kind, set())
        # What has a space or a quotation mark is text already.
        if node.style is None and node.value and not set(node.value) & set(" \n'")
    }
    for end, word in sorted(bare, reverse=True):
        source = f"{source[: end - len(word)]}'{word}'{source[end:]}"
    return source


def _text_nodes(node: Any, kind: Any, seen: set[tuple[int, Any]]) -> Iterator[Any]:
    # Aliases can make a short file endless.
    if kind is None or (id(node), kind) in seen:
        return
    seen.add((id(node), kind))
    if isinstance(node, yaml.ScalarNode):
        # A shape such as 1:16, for an input named 1, is a number in base 60.
        if is_text(kind, node.tag == _NULL) or (kind is Any and ":" in node.value):
            yield node
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _text_nodes(item, kind_below(kind, None), seen)
    elif isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            if key.tag == _MERGE:
                for base in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    yield from _text_nodes(base, kind, seen)
            elif isinstance(key, yaml.ScalarNode):
                if typing.get_origin(kind) is dict:
                    yield key
                yield from _text_nodes(value, kind_below(kind, key.value), seen)
