"""Runs checks in a child process, which is replaced only when one of them kills it."""

import enum
import gc
import multiprocessing
import os
import signal
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import torch

import tallow

SECONDS_PER_CHECK = 300


class Verdict(enum.StrEnum):
    PASS = "pass"
    REFUSED = "refused"
    NOT_ON_CPU = "not on the CPU"  # a GPU target refuses it, and so does the CPU
    WRONG = "wrong"
    CRASH = "crash"
    NOT_EXPORTABLE = "not exportable"


def judge(check, *args):
    """The verdict on a check that returns how it differs from eager, and the reason."""
    try:
        fault = check(*args)
    except tallow.ExportError as error:
        return Verdict.NOT_EXPORTABLE, str(error).splitlines()[0]
    except tallow.CompileError as error:
        lines = str(error).splitlines()
        reasons = [line.partition("error: ")[2] for line in lines if "error: " in line]
        return Verdict.REFUSED, "; ".join(dict.fromkeys(reasons)) or lines[0]
    except tallow.Error as error:
        return Verdict.WRONG, f"raised {error!r}"
    except Exception:
        return Verdict.CRASH, traceback.format_exc(limit=-3)
    return (Verdict.WRONG, fault) if fault else (Verdict.PASS, "")


def _start_child(folder):
    tempfile.tempdir = folder  # for the reproducers of refused programs
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # PyTorch warns at length about odd samples.
    torch.set_num_threads(1)
    gc.freeze()  # Each full collection would go through all that PyTorch has imported.


def _with_deadline(function, *args):
    signal.alarm(SECONDS_PER_CHECK)
    result = function(*args)
    signal.alarm(0)
    return result


class Child:
    """Each child is forked from a server that has imported `modules` and started no threads."""

    def __init__(self, *modules):
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(["torch._dynamo", *modules])
        self._folder = tempfile.TemporaryDirectory()
        self._pool = self._start()

    def _start(self):
        return ProcessPoolExecutor(1, self._context, _start_child, (self._folder.name,))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._pool.shutdown()
        self._folder.cleanup()

    def run(self, function, *args):
        """`function` gives a verdict and a reason."""
        try:
            return self._pool.submit(_with_deadline, function, *args).result()
        except BrokenProcessPool:
            self._pool = self._start()
            return Verdict.CRASH, f"the process died, or took over {SECONDS_PER_CHECK} s"
