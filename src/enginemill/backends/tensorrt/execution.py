"""One execution context, with its stream and its buffers."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import DTypeLike

from enginemill.backends.protocol import Timing
from enginemill.backends.tensorrt.bindings import trt
from enginemill.backends.tensorrt.device import Buffer, Event, Graph, Stream
from enginemill.backends.tensorrt.failures import attempt, callback, failure, require
from enginemill.core.errors import InputError
from enginemill.core.shapes.profile import Profile, Shape
from enginemill.core.signature import Array, Arrays

_log = logging.getLogger(__name__)
_DTYPES = {
    "FLOAT": "float32",
    "HALF": "float16",
    "BF16": "bfloat16",
    "FP8": "float8_e4m3fn",
    "INT8": "int8",
    "UINT8": "uint8",
    "INT32": "int32",
    "INT64": "int64",
    "BOOL": "bool",
}

Binding = Mapping[str, Shape]
"""For each input its shape or, if it is a shape tensor, its values."""


def numpy_dtype(dtype: trt.DataType) -> DTypeLike:
    if dtype.name not in _DTYPES:
        raise InputError(f"An input or output is {dtype.name}. Cast it to a whole-byte type.")
    if dtype.name in ("BF16", "FP8"):
        # NumPy lacks these. A wheel requires ml_dtypes only for a model that gives one.
        import ml_dtypes

        kind: type = getattr(ml_dtypes, _DTYPES[dtype.name])
        return kind
    return np.dtype(_DTYPES[dtype.name])


class _Allocator(trt.IOutputAllocator):  # type: ignore[misc]
    """Serves an output whose shape depends on the data."""

    def __init__(self, buffer: Buffer) -> None:
        trt.IOutputAllocator.__init__(self)
        self._buffer = buffer

    @callback(0)
    def reallocate_output(self, tensor_name: str, memory: int, size: int, alignment: int) -> int:
        self._buffer.reserve(size)
        return self._buffer.device_address

    def reallocate_output_async(
        self, tensor_name: str, memory: int, size: int, alignment: int, stream: int
    ) -> int:
        return self.reallocate_output(tensor_name, memory, size, alignment)

    @callback(None)
    def notify_shape(self, tensor_name: str, shape: trt.Dims) -> None:
        self._buffer.resize(tuple(shape))


class Execution:
    """Make it, use it and close it with the device's context active."""

    def __init__(
        self,
        engine: trt.ICudaEngine,
        context: trt.IExecutionContext,
        profiles: Sequence[Profile],
        cuda_graphs: bool,
    ) -> None:
        self.context = context
        self._profiles = profiles
        self._stream = Stream()
        self._events = [Event() for _ in range(4)]
        self._inputs: dict[str, Buffer] = {}
        self._outputs: dict[str, Buffer] = {}
        self._on_host: set[str] = set()
        self._value_shapes: dict[str, Shape] = {}
        self._allocators: dict[str, _Allocator] = {}
        self._binding: Binding | None = None
        self._graph: Graph | None = None
        self._capturable = cuda_graphs
        self._warm = False
        for index in range(engine.num_io_tensors):
            name = engine.get_tensor_name(index)
            is_input = engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT
            buffer = Buffer(numpy_dtype(engine.get_tensor_dtype(name)))
            (self._inputs if is_input else self._outputs)[name] = buffer
            if engine.get_tensor_location(name) == trt.TensorLocation.HOST:
                self._on_host.add(name)
            if is_input and engine.is_shape_inference_io(name):
                self._value_shapes[name] = tuple(engine.get_tensor_shape(name))
        # A recording may keep the values that a host input had. A shape tensor's are part of the
        # binding, so new ones end the recording; any other's would go unnoticed.
        if (self._on_host & self._inputs.keys()) - self._value_shapes.keys():
            self._capturable = False
        # Binding each profile's largest shapes sizes the buffers, so that no run has to.
        for index, profile in enumerate(profiles):
            largest = {name: ends.max for name, ends in self._ranges(profile).shapes.items()}
            self._bind(index, largest)

    @property
    def buffer_bytes(self) -> int:
        return sum(buffer.capacity_bytes for buffer in (self._inputs | self._outputs).values())

    def outputs(self) -> dict[str, Array]:
        """Views of the pinned buffers, which the next run overwrites."""
        return {name: buffer.host for name, buffer in self._outputs.items()}

    def run(self, inputs: Arrays) -> None:
        self._stage(inputs)
        self._execute(runs=1)

    def time(self, inputs: Arrays) -> Timing:
        """One run, as trtexec defines Latency and GPU Compute Time.

        It is queued behind an untimed one. On an idle stream the GPU would pass the first event
        and then wait for the host to launch the kernels, and that wait would count as computing.
        """
        self._stage(inputs)
        self._execute(runs=2)
        start, uploaded, computed, end = self._events
        return Timing(latency_ms=end.ms_since(start), compute_ms=computed.ms_since(uploaded))

    def _stage(self, inputs: Arrays) -> None:
        binding = {
            name: tuple(inputs[name].ravel().tolist())
            if name in self._value_shapes
            else inputs[name].shape
            for name in self._inputs
        }
        if binding != self._binding:
            self._bind(self._choose_profile(binding), binding)
        elif self._warm and self._capturable and self._graph is None:
            self._capture()
        for name, buffer in self._inputs.items():
            np.copyto(buffer.host, inputs[name])

    def _execute(self, runs: int) -> None:
        try:
            for _ in range(runs):
                self._enqueue()
        finally:
            self._stream.synchronize()
        self._warm = True

    def _enqueue(self) -> None:
        stream, (start, uploaded, computed, end) = self._stream, self._events
        start.record(stream)
        for name in self._inputs.keys() - self._on_host:
            self._inputs[name].upload(stream)
        uploaded.record(stream)
        if self._graph is None:
            require("run the engine", self.context.execute_async_v3, stream.handle)
        else:
            self._graph.launch()
        computed.record(stream)
        for name in self._outputs.keys() - self._on_host:
            self._outputs[name].download(stream)
        end.record(stream)

    def close(self) -> None:
        self._drop_graph()
        del self.context
        for buffer in (self._inputs | self._outputs).values():
            buffer.free()
        del self._events, self._stream

    def _ranges(self, profile: Profile) -> Profile:
        """The profile in the terms of a Binding."""
        return Profile(
            {
                name: (profile.values if name in self._value_shapes else profile.shapes)[name]
                for name in self._inputs
            }
        )

    def _choose_profile(self, binding: Binding) -> int:
        """Of the profiles that hold these inputs, the one tuned for the most similar."""
        distances = {}
        for index, profile in enumerate(self._profiles):
            ranges = self._ranges(profile).shapes
            if all(ranges[name].contains(sizes) for name, sizes in binding.items()):
                distances[index] = sum(
                    abs(size - best)
                    for name, sizes in binding.items()
                    for size, best in zip(sizes, ranges[name].opt, strict=True)
                )
        if not distances:
            given = ";".join(f"{name}:{','.join(map(str, binding[name]))}" for name in binding)
            built = " or ".join(
                ";".join(f"{name}:{ends}" for name, ends in self._ranges(profile).shapes.items())
                for profile in self._profiles
            )
            raise InputError(
                f"The engine was built for {built}, but was given {given}. "
                "Build it again with wider `shapes` or `shape_values`."
            )
        return min(distances, key=distances.__getitem__)

    def _bind(self, profile: int, binding: Binding) -> None:
        context = self.context
        self._drop_graph()
        self._binding, self._warm = None, False
        if profile != context.active_optimization_profile:
            switch = context.set_optimization_profile_async
            require(f"switch to profile {profile}", switch, profile, self._stream.handle)
            self._stream.synchronize()
        for name, buffer in self._inputs.items():
            if name in self._value_shapes:
                buffer.resize(self._value_shapes[name])
                buffer.host.flat[:] = binding[name]
            else:
                buffer.resize(binding[name])
                require(f"take the shape of '{name}'", context.set_input_shape, name, binding[name])
            self._set_address(name, buffer)
        for name, buffer in self._outputs.items():
            shape = self._output_shape(name)
            if name not in self._allocators and -1 not in shape:
                buffer.resize(shape)
                self._set_address(name, buffer)
            elif name not in self._allocators:
                allocator = self._allocators[name] = _Allocator(buffer)
                require(f"allocate '{name}'", context.set_output_allocator, name, allocator)
                self._capturable = False
        self._binding = binding

    def _output_shape(self, name: str) -> Shape:
        # Not by `infer_shapes`: up to 10.12 it raises without the GIL, which kills the process.
        fix = "Check that the inputs agree on the size of each axis that they share."
        shape = require(f"work out the shape of '{name}'", self.context.get_tensor_shape, name)
        try:
            return tuple(shape)
        except ValueError as error:
            # It reports a failure as a shape of rank -1.
            raise failure(f"work out the shape of '{name}'", fix) from error

    def _set_address(self, name: str, buffer: Buffer) -> None:
        address = buffer.host_address if name in self._on_host else buffer.device_address
        require(f"take the address of '{name}'", self.context.set_tensor_address, name, address)

    def _capture(self) -> None:
        # TensorRT finishes a change of shape in the first run after it, which cannot be recorded.
        stream, enqueue = self._stream, self.context.execute_async_v3
        self._graph = stream.capture(lambda: attempt(enqueue, stream.handle) is not None)
        if self._graph is None:
            self._capturable = False
            _log.info("This engine cannot be recorded as a CUDA graph, so it runs without one.")

    def _drop_graph(self) -> None:
        graph, self._graph = self._graph, None
        if graph is not None:
            graph.free()
