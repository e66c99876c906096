"""CUDA's programmatic dependent launch, which CuPy does not offer.

A kernel launched so is scheduled while the one before it drains, and waits in `await_previous_kernel`.
"""

import ctypes
from functools import cache, partial
from typing import Any

_PROGRAMMATIC_STREAM_SERIALIZATION = 6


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
def _launcher() -> Any:
    return ctypes.CDLL("libcuda.so.1").cuLaunchKernelEx


class EarlyLaunch:
    """All but the stream is laid out once, which also makes a launch from the host quicker than CuPy's."""

    def __init__(self, function: int, blocks: int, threads: int, arguments: bytearray) -> None:
        attribute = _Attribute(_PROGRAMMATIC_STREAM_SERIALIZATION, 0, (1,))
        self._config = _Config((blocks, 1, 1), (threads, 1, 1), 0, None, ctypes.pointer(attribute), 1)
        self._arguments = (ctypes.c_char * len(arguments)).from_buffer(arguments)  # they may change in place
        parameters = (ctypes.c_void_p * 1)(ctypes.addressof(self._arguments))
        self._launch = partial(
            _launcher(), ctypes.byref(self._config), ctypes.c_void_p(function), parameters, None
        )

    def __call__(self, stream: int) -> None:
        self._config.stream = stream
        if status := self._launch():
            raise RuntimeError(f"cuLaunchKernelEx failed with CUDA error {status}")
