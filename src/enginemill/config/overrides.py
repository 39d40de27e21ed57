"""Overrides as people type them, made fit for Hydra's grammar."""

import re

_QUOTED_OR_BARE = re.compile(r"""'(\\.|[^'])*'|"(\\.|[^"])*"|[^\s,\[\]{}'"][^,\[\]{}'"]*""")


def quote_letters(override: str) -> str:
    """Hydra reads only ASCII outside quotes, and paths and class names have other letters."""

    def quoted(found: re.Match[str]) -> str:
        text = found[0]
        return text if text.isascii() or text[0] in "'\"" else f"'{text.rstrip()}'"

    key, equals, value = override.partition("=")
    # In a dictionary the keys may not be quoted.
    return override if "{" in value else key + equals + _QUOTED_OR_BARE.sub(quoted, value)
