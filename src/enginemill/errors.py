"""What users are told when something they gave cannot be used."""

import difflib
import errno
import tempfile
from collections.abc import Iterable


class InputError(Exception):
    """A model, file, setting or machine cannot be used. The message gives the cause and the fix.

    Commands print it with no traceback and exit with status 2. Any other exception is our bug.
    """


def told(error: InputError | OSError) -> str:
    """The message for a failure that is no bug of ours."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return (
            f"The disk is full: {error}. Free some space, where the outputs go and in "
            f"{tempfile.tempdir or 'the temporary folder'}, and run the command again."
        )
    return str(error)


def name_list(names: Iterable[object], limit: int = 8) -> str:
    """Quote the first few names and count the rest."""
    quoted = [f"'{name}'" for name in names]
    rest = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest


def nearest_names(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names most like a mistaken one."""
    nearest = difflib.get_close_matches(name, list(known), n=3, cutoff=0)
    return f"The nearest names are {name_list(nearest)}." if nearest else "There are none."
