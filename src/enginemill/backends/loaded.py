"""A loaded engine, as `load` gives it in enginemill and in a wheel."""

import threading
from collections.abc import Mapping

from numpy.typing import ArrayLike

from enginemill.backends.inputs import checked_inputs
from enginemill.backends.manifest import Manifest
from enginemill.backends.protocol import Runner
from enginemill.core.errors import InputError
from enginemill.core.signature import Array


class Engine:
    """A loaded engine. `run`, `close` and use in a `with` block are its public interface.

    Threads may share one. Each run's outputs are the caller's own.
    """

    def __init__(self, manifest: Manifest, runner: Runner) -> None:
        self.manifest = manifest
        self.runner = runner
        self._closed = False
        self._running = 0
        # Re-entrant, since a signal handler may close the engine.
        self._lock = threading.RLock()

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, Array]:
        """Run on arrays named as the model's inputs, giving arrays named as its outputs."""
        with self._lock:
            if self._closed:
                raise InputError("This engine was closed. Load it again to run it.")
            self._running += 1
        try:
            manifest = self.manifest
            return self.runner.run(checked_inputs(inputs, manifest.signature, manifest.profiles))
        finally:
            with self._lock:
                self._running -= 1
                self._release_if_done()

    def close(self) -> None:
        """Runs that have begun still finish, and the last of them frees the engine."""
        with self._lock:
            if not self._closed:
                self._closed = True
                self._release_if_done()

    def _release_if_done(self) -> None:
        if self._closed and not self._running:
            self.runner.close()

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
