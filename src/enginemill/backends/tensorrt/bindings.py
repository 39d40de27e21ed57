"""`trt` is the Python module of the product that this process chose.

Our logger and callbacks subclass its classes, which is why a process keeps to one product.
"""

from typing import TYPE_CHECKING

from enginemill.backends.tensorrt.products import chosen_module

__all__ = ["trt"]

if TYPE_CHECKING:
    import tensorrt as trt
else:
    trt = chosen_module()
