"""A simulated GPU, under the PyCUDA double and under the stand-in driver alike.

Work on a stream happens only when the stream is synchronized, so an early read gets stale bytes.
Its clock advances by fixed amounts: its times test arithmetic, and measure nothing.
"""

import ctypes
import itertools
import threading
from collections import Counter

import numpy as np

INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE, INVALID_CONTEXT, INVALID_HANDLE = 1, 2, 100, 201, 400
NOT_READY, ILLEGAL_ADDRESS, CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED = 600, 700, 900, 901
COPY_MS, COMPUTE_MS = 0.25, 1.0
STALE = 0xCD


class DriverError(Exception):
    def __init__(self, code, message):
        super().__init__(message)
        self.code = code


class _Stream:
    def __init__(self):
        self.queue = []
        self.recording = None
        self.invalidated = False


class _Contexts(threading.local):
    def __init__(self):
        self.stack = []


class Gpu:
    def __init__(self):
        self.contexts = _Contexts()
        self.memory, self.pinned = {}, {}
        self.streams, self.events, self.graphs = {}, {}, {}
        self._handles = itertools.count(0x1000, 0x10)
        self._addresses = itertools.count(1 << 40, 1 << 32)
        self._clock_ms = 0.0
        self.reset()

    def reset(self):
        self.name, self.capability, self.count = "Simulated GPU", (8, 6), 1
        self.largest_allocation = 1 << 30
        self.calls = Counter()
        self.driver_version = 13000
        self.launch_ms = 0

    def init(self):
        if not self.count:
            raise DriverError(NO_DEVICE, "no CUDA-capable device is detected")

    def require_context(self):
        if not self.contexts.stack:
            raise DriverError(INVALID_CONTEXT, "no context is current in this thread")

    def live(self):
        tables = self.memory, self.pinned, self.streams, self.events, self.graphs
        return sum(map(len, tables))

    def allocate(self, size):
        return self._allocate(self.memory, size, lambda _: next(self._addresses))

    def allocate_pinned(self, size):
        return self._allocate(self.pinned, size, lambda block: block.ctypes.data)

    def _allocate(self, table, size, place):
        self.require_context()
        if size <= 0:
            raise DriverError(INVALID_VALUE, "an allocation cannot be empty")
        if size > self.largest_allocation:
            raise DriverError(OUT_OF_MEMORY, "out of memory")
        self.calls["allocate"] += 1
        block = np.full(size, STALE, np.uint8)
        address = place(block)
        table[address] = block
        return address

    def release(self, table, handle):
        if table.pop(handle, None) is None:
            raise DriverError(INVALID_HANDLE, f"{handle:#x} is unknown, or was released twice")

    def view(self, address, size, table=None):
        for start, block in (self.memory if table is None else table).items():
            if start <= address and address + size <= start + block.size:
                return block[address - start :][:size]
        raise DriverError(ILLEGAL_ADDRESS, f"{size} bytes at {address:#x} are freed or unowned")

    def host_view(self, address, size):
        if any(start <= address < start + block.size for start, block in self.memory.items()):
            raise DriverError(ILLEGAL_ADDRESS, "a device address was given for host memory")
        return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))

    def copy(self, stream, device, host, size, to_device):
        def work():
            ends = self.view(device, size), self.view(host, size, self.pinned)
            np.copyto(*(ends if to_device else reversed(ends)))

        self.enqueue(stream, work, COPY_MS)

    def create(self, table, item):
        self.require_context()
        handle = next(self._handles)
        table[handle] = item
        return handle

    def create_stream(self):
        return self.create(self.streams, _Stream())

    def _stream(self, handle):
        self.require_context()
        if handle not in self.streams:
            raise DriverError(INVALID_HANDLE, "not a live stream of the caller's own")
        return self.streams[handle]

    def enqueue(self, handle, work, duration_ms):
        stream = self._stream(handle)
        (stream.queue if stream.recording is None else stream.recording).append((work, duration_ms))

    def wait_for_launch(self, handle):
        """The host takes a while to launch kernels. A stream with none to run waits that long."""
        stream = self._stream(handle)
        if stream.recording is None and all(ms != COMPUTE_MS for _, ms in stream.queue):
            self.enqueue(handle, lambda: None, self.launch_ms)

    def capturing(self, handle):
        return self._stream(handle).recording is not None

    def synchronize(self, handle):
        stream = self._stream(handle)
        if stream.recording is not None:
            stream.invalidated = True
            raise DriverError(CAPTURE_UNSUPPORTED, "a capturing stream cannot be waited for")
        queue, stream.queue = stream.queue, []
        for work, duration_ms in queue:
            self._clock_ms += duration_ms
            work()

    def create_event(self):
        return self.create(self.events, [])

    def record(self, event, stream):
        stamps = self.events[event]
        stamps.clear()
        self.enqueue(stream, lambda: stamps.append(self._clock_ms), 0)

    def elapsed_ms(self, start, end):
        if not (self.events[start] and self.events[end]):
            raise DriverError(NOT_READY, "the stream has not reached the event")
        return self.events[end][-1] - self.events[start][-1]

    def begin_capture(self, handle):
        stream = self._stream(handle)
        stream.recording, stream.invalidated = [], False

    def end_capture(self, handle):
        stream = self._stream(handle)
        recording, stream.recording = stream.recording, None
        if stream.invalidated:
            raise DriverError(CAPTURE_INVALIDATED, "the capture was invalidated")
        return self.create(self.graphs, recording)

    def instantiate(self, graph):
        return self.create(self.graphs, list(self.graphs[graph]))

    def launch(self, graph, stream):
        if graph not in self.graphs:
            raise DriverError(INVALID_HANDLE, "the graph was destroyed")
        self.calls["launch"] += 1
        self.wait_for_launch(stream)
        for work, duration_ms in self.graphs[graph]:
            self.enqueue(stream, work, duration_ms)


GPU = Gpu()
