"""Writes docs/ops.md from the compiler's tables. Run it with .venv/bin/python."""

import itertools
import textwrap
from pathlib import Path

import torch

from tallow._bindings.abi import DTYPE_CODES
from tallow._bindings.compiler import composite_ops, lowered_ops

PAGE = Path(__file__).resolve().parents[1] / "docs" / "ops.md"

TEMPLATE = """\
# Supported ops and dtypes

`scripts/generate_ops_page.py` writes this page from the compiler's tables.

The ops below are lowered in C, so they also compile from IR text. From Python, so does any op that
PyTorch can decompose into these. The rest are refused at compile time, with their source lines.
[`scripts/conformance`](testing.md#conformance) gives the verdict for one op in one dtype.

## Dtypes

{dtypes}

Type promotion follows PyTorch. The 8-bit floats and the wider unsigned integers have few ops
there, and so here:

- **Both kinds:** casts, views, slices, joins, pads, indexing, fills, `where`, `mul`, `eq`, `ne`,
  `isnan`, `any`, `all` and `item`.
- **8-bit floats:** `abs`, `mm`, `linear`, and `_scaled_mm` with a scale for each tensor, or for
  each row and column. A cast to one rounds to even. Past its range `float8_e4m3fn` saturates,
  `float8_e5m2` gives infinity, and the others give NaN.
- **`uint16`, `uint32` and `uint64`:** `&`, `|`, `^`, `sum`, `prod`, `cumsum`, `sort`, `unique`,
  `randint`, and the pointwise ops that promote them to floats. `item` fails from 2**63 up.

A program may also make and read [`qint8`, `quint8` and `qint32`](dialect.md#quantised-tensors).

## Core ATen

PyTorch tags {core_count} overloads as `core`, and {lowered_count} of them are lowered.

{core}

## Other ATen ops

{others}

## Composite ops

IR text may also hold these, and most of `prims`. Python leaves them to PyTorch's decompositions.

{composites}
"""


def core_ops() -> set[str]:
    """The overloads that PyTorch tags `core`, named like "aten.add.Tensor"."""
    names = (name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::"))
    found = set()
    for name in names:
        packet, _, overload = name.removeprefix("aten::").partition(".")
        if torch.Tag.core in getattr(getattr(torch.ops.aten, packet), overload or "default").tags:
            found.add(name.replace("::", "."))
    return found


def listing(ops: set[str]) -> str:
    """A paragraph for each initial."""
    names = sorted(op.removeprefix("aten.") for op in ops)
    names.sort(key=lambda name: name.strip("_").lower())
    groups = itertools.groupby(names, key=lambda name: name.strip("_").lower()[0])
    paragraphs = (", ".join(f"`{name}`" for name in group) for _, group in groups)
    return "\n\n".join(textwrap.fill(text, 100, break_long_words=False) for text in paragraphs)


def page() -> str:
    core, lowered = core_ops(), {op for op in lowered_ops() if op.startswith("aten.")}
    dtypes = sorted(DTYPE_CODES, key=DTYPE_CODES.__getitem__)
    return TEMPLATE.format(
        dtypes=textwrap.fill(", ".join(f"`{d}`".replace("torch.", "") for d in dtypes), 100),
        core_count=len(core),
        lowered_count=len(core & lowered),
        core=listing(core & lowered),
        others=listing(lowered - core),
        composites=listing({op for op in composite_ops() if op.startswith("aten.")}),
    )


if __name__ == "__main__":
    PAGE.write_text(page())
