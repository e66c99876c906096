"""Two ways to launch that CUDA's driver has and CuPy does not offer."""

import ctypes
import weakref
from functools import cache, partial
from typing import Any

_PROGRAMMATIC_STREAM_SERIALIZATION = 6
_USE_NODE_PRIORITY = 8


class _Attribute(ctypes.Structure):
    _fields_ = (("id", ctypes.c_int), ("padding", ctypes.c_int), ("value", ctypes.c_int * 16))


class _Config(ctypes.Structure):
    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.POINTER(_Attribute)),
        ("attribute_count", ctypes.c_uint),
    )


@cache
def _driver() -> Any:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_driver(), name)(*arguments):
        raise RuntimeError(f"{name} failed with CUDA error {status}")


class PrioritisedGraph:
    """A captured graph whose kernels keep the priorities of their streams."""

    def __init__(self, graph: int) -> None:
        self._handle, flags = ctypes.c_void_p(), ctypes.c_ulonglong(_USE_NODE_PRIORITY)
        _call("cuGraphInstantiateWithFlags", ctypes.byref(self._handle), ctypes.c_void_p(graph), flags)
        weakref.finalize(self, _driver().cuGraphExecDestroy, self._handle).atexit = False

    def __call__(self, stream: int) -> None:
        _call("cuGraphLaunch", self._handle, ctypes.c_void_p(stream))


class EarlyLaunch:
    """A kernel that is scheduled while the one before it drains, and waits in `await_previous_kernel`.

    All but the stream is laid out once, which also makes a launch from the host quicker than CuPy's.
    """

    def __init__(self, function: int, blocks: int, threads: int, arguments: bytearray) -> None:
        attribute = _Attribute(_PROGRAMMATIC_STREAM_SERIALIZATION, 0, (1,))
        self._config = _Config((blocks, 1, 1), (threads, 1, 1), 0, None, ctypes.pointer(attribute), 1)
        self._arguments = (ctypes.c_char * len(arguments)).from_buffer(arguments)  # they may change in place
        parameters = (ctypes.c_void_p * 1)(ctypes.addressof(self._arguments))
        self._launch = partial(
            _driver().cuLaunchKernelEx,
            ctypes.byref(self._config),
            ctypes.c_void_p(function),
            parameters,
            None,
        )

    def __call__(self, stream: int) -> None:
        self._config.stream = stream
        if status := self._launch():
            raise RuntimeError(f"cuLaunchKernelEx failed with CUDA error {status}")
