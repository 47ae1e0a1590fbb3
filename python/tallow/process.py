"""Brings other threads to a safe point before the process forks or exits.

A child would inherit locks and half-made tables of LLVM's that no thread will finish, and an exit
destroys those tables under a thread that is using them.
"""

import atexit
import contextlib
import os
import threading
import time
from collections.abc import Iterator
from typing import Any

_GRACE_SECONDS = 0.05

is_exiting = False
_entrance = threading.RLock()
_steps: set[Any] = set()  # a lock for each, which is held while it runs


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """A fork or an exit waits for this. Any number of threads may be within it at once."""
    with (step := threading.RLock()):
        with _entrance:
            _steps.add(step)
        try:
            yield
        finally:
            _steps.discard(step)


def _wait_for_steps() -> None:
    _entrance.acquire()
    for step in _steps.copy():
        with step:
            pass


os.register_at_fork(
    before=_wait_for_steps, after_in_parent=_entrance.release, after_in_child=_entrance.release
)


def hold_daemon() -> None:
    """Stops a daemon thread for good. Python is about to, but within PyTorch that would abort."""
    if threading.current_thread().daemon:
        threading.Event().wait()


class _Exit:
    """`atexit` drops this after its last handler, and just before daemon threads are ended."""

    def __del__(self) -> None:
        global is_exiting
        if threading.main_thread().is_alive() or threading.active_count() == 1:
            return
        is_exiting = True
        _wait_for_steps()
        time.sleep(_GRACE_SECONDS)  # for threads that call in a loop to come to `hold_daemon`


atexit.register(id, _Exit())
