import functools
import weakref

import numpy as np

from tests.doubles.gpu import GPU, OUT_OF_MEMORY, DriverError


class Error(Exception):
    pass


class MemoryError(Error):
    pass


def _driver(function):
    @functools.wraps(function)
    def call(*args):
        try:
            return function(*args)
        except DriverError as error:
            raise (MemoryError if error.code == OUT_OF_MEMORY else Error)(str(error)) from None

    return call


def _int(value):
    if type(value) is not int:
        raise TypeError(f"PyCUDA takes a Python int here, not {type(value).__name__}")
    return value


init = _driver(GPU.init)


def get_driver_version():
    return GPU.driver_version


class Device:
    def __init__(self, index):
        if not 0 <= _int(index) < GPU.count:
            raise Error("invalid device ordinal")

    @staticmethod
    def count():
        return GPU.count

    def name(self):
        return GPU.name

    def compute_capability(self):
        return GPU.capability

    def retain_primary_context(self):
        return Context()


class Context:
    def push(self):
        GPU.contexts.stack.append(self)

    @staticmethod
    def pop():
        GPU.contexts.stack.pop()


class Stream:
    @_driver
    def __init__(self, flags=0):
        self.handle = GPU.create_stream()
        weakref.finalize(self, GPU.release, GPU.streams, self.handle)

    @_driver
    def synchronize(self):
        GPU.synchronize(self.handle)


class Event:
    @_driver
    def __init__(self):
        self._handle = GPU.create_event()
        weakref.finalize(self, GPU.release, GPU.events, self._handle)

    @_driver
    def record(self, stream):
        GPU.record(self._handle, stream.handle)

    @_driver
    def time_since(self, earlier):
        return GPU.elapsed_ms(earlier._handle, self._handle)


class DeviceAllocation:
    def __init__(self, address):
        self._address = address
        self._release = weakref.finalize(self, GPU.release, GPU.memory, address)

    def __int__(self):
        return self._address

    def free(self):
        if not self._release.alive:
            raise Error("device_allocation::free failed: invalid resource handle")
        self._release()


@_driver
def mem_alloc(size):
    return DeviceAllocation(GPU.allocate(_int(size)))


@_driver
def pagelocked_empty(size, dtype):
    size *= np.dtype(dtype).itemsize
    address = GPU.allocate_pinned(size)
    owner = GPU.host_view(address, size)
    weakref.finalize(owner, GPU.release, GPU.pinned, address)
    return owner.view(dtype)


@_driver
def memcpy_htod_async(device, host, stream):
    GPU.copy(stream.handle, _int(device), host.ctypes.data, host.nbytes, to_device=True)


@_driver
def memcpy_dtoh_async(host, device, stream):
    GPU.copy(stream.handle, _int(device), host.ctypes.data, host.nbytes, to_device=False)
