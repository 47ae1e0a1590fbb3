"""Broadcasting, in which a dynamic size may turn out to be 1.

Code that allows for that is slower. So unless the function `broadcasts`, dynamic sizes that meet
are taken to be equal, and a call in which they are not fails with `UNEQUAL_SIZES`.
"""

import operator
from collections.abc import Iterable, Sequence

from tallow._onnx.trace.regions import current_region
from tallow._onnx.trace.sizes import Size
from tallow.errors import CompileError
from tallow.importer.analysis.nodes import aten

UNEQUAL_SIZES = (
    "the operands differ in a dynamic size, which broadcasts only if the model is compiled with "
    "broadcast=True, or with that size fixed at 1"
)


def broadcast_size(sizes: Iterable[Size]) -> Size | None:
    """None if only the result can tell, which takes several dynamic sizes and no static one."""
    distinct = [size for size in dict.fromkeys(sizes) if size != 1] or [1]
    static = [size for size in distinct if isinstance(size, int)]
    if len(static) > 1:
        raise CompileError(f"the sizes {static[0]} and {static[1]} do not match")
    result, region = (static or distinct)[0], current_region()
    others = [size for size in distinct if size != result]
    if region.function.broadcasts:
        return None if others and not static else result
    for size in others:
        # The op has a check of its own, but that goes with the op if only its shape is read.
        are_equal = region.add(operator.eq, (size, result), region.function.any_bool)
        region.add(aten._assert_scalar.default, (are_equal, UNEQUAL_SIZES), None)
    return result


def broadcast(*shapes: Sequence[Size]) -> list[Size | None]:
    rank = max(map(len, shapes))
    dims = zip(*([*[1] * (rank - len(shape)), *shape] for shape in shapes), strict=True)
    return list(map(broadcast_size, dims))
