"""Runs passes on IR, as `tallow-opt` does."""

from tallow._bindings import abi
from tallow._bindings.compiler import Program
from tallow._compile import driver
from tallow.errors import ArgumentError


def run_pipeline(source: str | bytes, pipeline: str, *, locations: bool = False) -> str:
    """Runs passes on IR, which is text or bytecode, and gives the resulting IR as text.

    `pipeline` is in MLIR's syntax, and may name any pass or pipeline that `tallow-opt` has. The
    outer `builtin.module(...)` may be left out, as in "canonicalize,func.func(cse)". An empty one
    only verifies. With `locations` the text keeps each op's place in the source.

    A pipeline that cannot be parsed raises `ArgumentError`. IR that cannot be parsed, or that a
    pass refuses, raises `CompileError`.
    """
    if not isinstance(source, str | bytes):
        kind = type(source).__name__
        raise ArgumentError(f"`source` must be the IR's text or bytecode, not a {kind}")
    if not isinstance(pipeline, str):
        kind = type(pipeline).__name__
        raise ArgumentError(f"`pipeline` must be a string such as 'canonicalize,cse', not a {kind}")
    pipeline = abi.encode_text(pipeline.strip()).decode()
    if pipeline.partition("(")[0].rstrip() != "builtin.module":
        pipeline = f"builtin.module({pipeline})"
    data = source.encode() if isinstance(source, str) else source
    program = Program(data)
    with driver.reproducing(data, pipeline):
        program.run(pipeline)
    return program.text(locations=locations)
