"""Turns TensorRT's quiet failures into exceptions that carry its own log lines."""

from __future__ import annotations

import functools
import logging
import re
from collections import deque
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from enginemill.backends.tensorrt.bindings import trt
from enginemill.core.errors import InputError

# Wheels carry this module to Python 3.10, which has neither these nor the syntax `*args: *Ts`.
if TYPE_CHECKING:
    from typing import TypeVarTuple, Unpack

    Ts = TypeVarTuple("Ts")

P = ParamSpec("P")
T = TypeVar("T")

_log = logging.getLogger(__name__)
# Said of every INT8 Conv with FP16 scales, which is the form that NVIDIA recommends, and of every
# INT64 input, whose buffer the runner sizes from the engine.
_ROUTINE = re.compile(r"Converting conv \w+ scales to fp32|Make sure .* has Int64 binding")
# With no driver this follows any other error, and would only mislead.
_NO_DRIVER = "cudaError 35"
_lines: deque[str] = deque(maxlen=30)
_raised: list[BaseException] = []


def callback(fallback: T) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """TensorRT swallows what a callback raises, so keep it for `attempt` to raise afterwards."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        @functools.wraps(function)
        def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
            try:
                return function(*args, **kwargs)
            except BaseException as error:
                _raised.append(error)
                return fallback

        return guarded

    return decorate


def callback_failed() -> bool:
    return bool(_raised)


class _Logger(trt.ILogger):  # type: ignore[misc]
    def __init__(self) -> None:
        trt.ILogger.__init__(self)

    @callback(None)
    def log(self, severity: trt.ILogger.Severity, msg: str) -> None:
        if int(severity) <= int(trt.ILogger.Severity.WARNING):
            _lines.append(msg.strip())
        warns = severity == trt.ILogger.Severity.WARNING and not _ROUTINE.search(msg)
        _log.log(logging.WARNING if warns else logging.DEBUG, "TensorRT: %s", msg.strip())


# TensorRT keeps the first logger that it is given for the life of the process.
LOGGER = _Logger()


def attempt(call: Callable[[Unpack[Ts]], T], *args: Unpack[Ts]) -> T | None:
    """Make one call into TensorRT. None if it failed, in any of the ways that it does."""
    _lines.clear()
    try:
        result = call(*args)
    except (RuntimeError, TypeError) as error:
        # A constructor fails with a TypeError about a null pointer. Any other is our mistake.
        if isinstance(error, TypeError) and "nullptr" not in str(error):
            raise
        _lines.append(str(error))
        result = None
    if _raised:
        first = _raised[0]
        _raised.clear()
        raise first
    return None if result is False or (type(result) is int and result < 0) else result


def require(action: str, call: Callable[[Unpack[Ts]], T], *args: Unpack[Ts], fix: str = "") -> T:
    result = attempt(call, *args)
    if result is None:
        raise failure(action, fix)
    return result


def failure(action: str, fix: str = "", details: Iterable[str] = ()) -> InputError:
    """The error for the last `attempt`. `details`, if there are any, replace its log."""
    every = dict.fromkeys(line for text in list(details) or _lines for line in text.splitlines())
    telling = [line for line in every if _NO_DRIVER not in line and not _ROUTINE.search(line)]
    lines = "".join(f"\n  {line}" for line in telling or every)
    said = f"It reported:{lines}" if lines else "It logged no reason."
    return InputError(" ".join(filter(None, [f"TensorRT could not {action}.", fix, said])))
