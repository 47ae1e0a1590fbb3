"""Frees C objects, never while they can still be used.

`weakref.finalize` is too early for that. It runs at exit, ahead of other `atexit` handlers and of
daemon threads; ahead of each `__del__` in a cycle of garbage; and in forked children too.
"""

import ctypes
import functools
import weakref
from typing import Any

_Free = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.py_object)  # C ignores the weak reference
_watched: dict[int, weakref.ref[Any]] = {}


def owner(pointer: ctypes.c_void_p, free: Any) -> object:
    """Gives an object whose end calls that C function, with no Python code that Ctrl-C could hit.

    It is a code object, since the collector of cycles does not track those. So it ends only when
    its last holder has really gone.
    """
    token = owner.__code__.replace()
    reference = weakref.ref(token, functools.partial(ctypes.cast(free, _Free), pointer))
    for key, other in _watched.copy().items():
        if other() is None:
            _watched.pop(key, None)
    _watched[id(reference)] = reference
    return token
