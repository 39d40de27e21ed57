"""The TensorRT double, with what NVIDIA's documentation says that TensorRT for RTX adds.

It stands in for loading and running only. Building is tested with the real builder.
"""

import json

import tensorrt
from tensorrt import *  # noqa: F403
from tensorrt._core import CALLS, Refusal, Strict, fails_with
from tensorrt._enums import Enum

from tests.doubles.gpu import GPU

__version__ = "1.7.1.116"

ComputeCapability = Enum("ComputeCapability", ["NONE", "CURRENT", "SM75", "SM86", "SM89", "SM120"])
EngineValidity = Enum("EngineValidity", ["VALID", "SUBOPTIMAL", "INVALID"])
DynamicShapesKernelSpecializationStrategy = Enum("Strategy", ["LAZY", "EAGER", "NONE"])
_CAUSES = "VERSION_MISMATCH UNSUPPORTED_CC OLD_CUDA_DRIVER OLD_CUDA_RUNTIME"
_CAUSES += " INSUFFICIENT_GPU_MEMORY MALFORMED_ENGINE CUDA_ERROR"
EngineInvalidityDiagnostics = Enum("Causes", {n: 1 << i for i, n in enumerate(_CAUSES.split())})


class _BuilderConfig(tensorrt.IBuilderConfig):
    num_compute_capabilities = 0

    def set_compute_capability(self, compute_capability, index):
        return index < self.num_compute_capabilities


class Builder(tensorrt.Builder):
    def create_builder_config(self):
        return _BuilderConfig()


class _RuntimeCache(Strict):
    _kernels = None

    @fails_with(False)
    def deserialize(self, blob):
        if blob != GPU.name.encode():
            raise Refusal("The runtime cache does not fit this environment")
        self._kernels = blob
        return True

    @fails_with(None)
    def serialize(self):
        return memoryview(self._kernels)


class _RuntimeConfig(Strict):
    dynamic_shapes_kernel_specialization_strategy = DynamicShapesKernelSpecializationStrategy.LAZY

    @fails_with(None)
    def create_runtime_cache(self):
        return _RuntimeCache()

    @fails_with(False)
    def set_runtime_cache(self, cache):
        self._cache = cache
        return True


class _Engine(tensorrt.ICudaEngine):
    @fails_with(None)
    def create_runtime_config(self):
        return _RuntimeConfig()

    def create_execution_context(self, runtime_config):
        CALLS[runtime_config.dynamic_shapes_kernel_specialization_strategy.name] += 1
        if runtime_config._cache._kernels is None:
            CALLS["compile_kernels"] += 1
            runtime_config._cache._kernels = GPU.name.encode()
        return super().create_execution_context()


class Runtime(tensorrt.Runtime):
    engine_header_size = 64

    def get_engine_validity(self, buffer):
        assert len(buffer) >= self.engine_header_size
        if GPU.driver_version < 13010:
            return EngineValidity.INVALID, int(EngineInvalidityDiagnostics.OLD_CUDA_DRIVER)
        return EngineValidity.VALID, 0

    @fails_with(None)
    def deserialize_cuda_engine(self, serialized_engine):
        return _Engine(json.loads(bytes(serialized_engine)))
