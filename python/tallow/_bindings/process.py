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
_steps: dict[int, Any] = {}  # by thread: a lock that it holds while it is in a step


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """A fork or an exit waits for this. Any number of threads may be within it at once."""
    thread = threading.get_ident()
    with (step := _steps.get(thread) or threading.RLock()):
        if thread in _steps:  # A fork may be waiting at the entrance for the outer step.
            yield
            return
        try:
            with _entrance:
                _steps[thread] = step
            yield
        finally:
            _steps.pop(thread, None)


def _wait_for_steps() -> None:
    _entrance.acquire()
    for step in _steps.copy().values():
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
        _wait_for_steps()
        is_exiting = True
        time.sleep(_GRACE_SECONDS)  # for threads that call in a loop to come to `hold_daemon`


atexit.register(id, _Exit())
