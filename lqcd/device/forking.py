"""Surviving a fork, as by multiprocessing. The child gets all the memory, but only the thread that forked.

So a pool of threads or a lock that outlives a call must be a `Pool` or a `Lock` from here.
"""

import ctypes
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, NoReturn, TypeVar

from lqcd.errors import InputError

T = TypeVar("T")

_OMP_PAUSE_SOFT = 1

_guard = threading.Lock()  # held during a fork
_executors: "weakref.WeakKeyDictionary[Pool, ThreadPoolExecutor]" = weakref.WeakKeyDictionary()
_locks: "weakref.WeakSet[Lock]" = weakref.WeakSet()
_lost_to_children: "weakref.WeakKeyDictionary[Any, str]" = weakref.WeakKeyDictionary()
_openmp_pauses: dict[int | None, Any] = {}


class Pool(Executor):
    """Threads that finish their work and end before a fork, and start again with the next job."""

    def __init__(self, threads: int) -> None:
        self._threads = threads

    def submit(self, job: Callable[..., T], /, *arguments: Any, **options: Any) -> "Future[T]":
        with _guard:
            if self not in _executors:
                _executors[self] = ThreadPoolExecutor(self._threads)
            return _executors[self].submit(job, *arguments, **options)


class Lock:
    """A reentrant lock that is free in a child if another thread of the parent held it."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        with _guard:
            _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _recover(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock = threading.RLock()


def fork_error(what: str) -> InputError:
    return InputError(
        f"this process was forked from one that uses {what}, which does not survive a fork: "
        'start it with multiprocessing.get_context("spawn"), or fork before the first operator is built'
    )


def lose_at_fork(backend: object, what: str) -> None:
    """In a child, any use of the backend is an error, since `what` does not work there."""
    _lost_to_children[backend] = what


def pause_openmp_at_fork(library: ctypes.CDLL) -> bool:
    """GCC's OpenMP would wait for ever in a child, for threads that are not there. False if it still will."""
    if pause := getattr(library, "omp_pause_resource_all", None):
        _openmp_pauses[ctypes.cast(pause, ctypes.c_void_p).value] = pause
    return pause is not None or not hasattr(library, "GOMP_parallel")


def _disable(backend: object, what: str) -> None:
    """Every operation reads its backend first, so the operators that a child inherits fail with the cause."""

    def refuse(*_: object) -> NoReturn:
        raise fork_error(what)

    backend.__class__ = type("Lost", (type(backend),), {"__getattribute__": refuse})


def _before() -> None:
    _guard.acquire()
    while _executors:
        _executors.popitem()[1].shutdown()
    for pause in _openmp_pauses.values():
        pause(_OMP_PAUSE_SOFT)  # ends this thread's team; the next kernel starts another


def _in_child() -> None:
    _guard.release()
    for lock in _locks:
        lock._recover()
    while _lost_to_children:
        _disable(*_lost_to_children.popitem())


os.register_at_fork(before=_before, after_in_parent=_guard.release, after_in_child=_in_child)
