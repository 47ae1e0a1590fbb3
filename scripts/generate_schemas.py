"""Writes the torch dialect's table of ops from the schemas in the installed PyTorch."""

import re
from collections.abc import Iterator
from pathlib import Path

import torch
import torch.ao.quantization.fx._decomposed  # It declares `quantized_decomposed`.

TABLE = Path(__file__).resolve().parent.parent / "lib/Dialect/Torch/Schemas.inc"

# The types that Schemas.c can read.
KNOWN_TYPE = re.compile(
    r"(Tensor|int|SymInt|ScalarType|Layout|MemoryFormat|float|bool|Scalar|str|Device|Generator"
    r"|Any|t)\??(\[\d*\]\??)?"
)
# Kernels for one vendor, layout or optimiser, which portable programs do not hold.
INTERNAL = re.compile(
    r"cudnn|miopen|mkldnn|fbgemm|nnpack|mps|cslt|triton|nested|jagged|_foreach_|_fused_(?!rms)"
    r"|_amp_|_test_|thnn|slow_conv|overrideable|semi_structured|_functorch|_batch_dim"
    r"|batch_norm_(stats|gather|elemt|backward_|update)|_wrapped_|_autocast|_cast_(?!Float|Long)"
)
# The scalar and list ops of TorchScript's interpreter that have a use outside it.
SCRIPT_OPS = re.compile(
    r"aten\.(add|sub|mul|div|floordiv|remainder|pow|neg|sqrt|log|exp|ceil|floor|round|Int|Float"
    r"|Bool|eq|ne|lt|le|gt|ge|len|all|any|list|slice|device|__\w+|_assert\w*|sym_\w+)(\..*)?"
    r"|prim\.(abs|min|max|dtype|device|layout|NumToTensor|RaiseException|TupleIndex"
    r"|Uninitialized)(\..*)?"
)
LIST_CHANGES = re.compile(
    r"aten\.((append|extend|insert|_set_item|pop|Delete|clear|reverse)\.t|sort\.int)"
)
# These may give an operand's memory, though neither their schemas nor their tags say so.
UNDECLARED_ALIASING = re.compile(
    r"aten\.(type_as|einsum|meshgrid|broadcast_tensors|sum_to_size|_unsafe_view|unsafe_split\w*"
    r"|to_dense|to_sparse\w*|dequantize|lift|_reshape_from_tensor)(\..*)?"
)
# Ops that only torch-mlir's front ends write, or that Inductor declares. The importer spells
# Python's % on sizes as fmod.
FRONT_END_OPS = {
    "aten.fmod.int": '{"torch.aten.fmod.int", "int a, int b", "int"},',
    "prims.fma": '{"torch.prims.fma", "Tensor a, Tensor b, Tensor c", "Tensor"},',
    "onnx.rotary_embedding": (
        '{"torch.onnx.rotary_embedding", "Tensor input, Tensor position_ids, Tensor cos_cache, '
        "Tensor sin_cache, int interleaved, int is_packed_batching, int num_heads, "
        'int rotary_embedding_dim, float scale", "Tensor"},'
    ),
}


def split_list(text: str) -> list[str]:
    """Splits a list of parameters at the commas outside brackets."""
    return [part for part in re.split(r", (?![^\[]*\])", text) if part not in ("", "*")]


def parameters(schema: torch.FunctionSchema) -> tuple[list[str], list[str]]:
    """The arguments and the result types, without alias annotations."""
    text = re.sub(r"(?<=[\w\]])\((\*|[a-z](!|\|[a-z])?( -> \*)?)\)", "", str(schema))
    text = re.sub(r"\bt[12]\b(?= (self|obj))", "t", text).replace('"', "'")
    text = text.replace("SymBool", "bool")
    arguments, results = text[text.index("(") + 1 :].split(") -> ")
    return split_list(arguments), [part.split()[0] for part in split_list(results.strip("()"))]


def writes(argument: torch.Argument) -> bool:
    return argument.alias_info is not None and argument.alias_info.is_write


def has_tag(schema: torch.FunctionSchema, tag: torch.Tag) -> bool:
    namespace, name = schema.name.split("::")
    op = getattr(getattr(getattr(torch.ops, namespace), name), schema.overload_name or "default")
    return tag in op.tags


def is_random(schema: torch.FunctionSchema) -> bool:
    has_generator = any("Generator" in str(argument.type) for argument in schema.arguments)
    return has_generator or has_tag(schema, torch.Tag.nondeterministic_seeded)


def may_alias(name: str, schema: torch.FunctionSchema) -> bool:
    is_view = any(result.alias_info is not None and not writes(result) for result in schema.returns)
    # Batch norm has the tag because it may write.
    is_tagged = has_tag(schema, torch.Tag.maybe_aliasing_or_mutating) and "batch_norm" not in name
    return is_view or is_tagged or UNDECLARED_ALIASING.fullmatch(name) is not None


def is_wanted(name: str, schema: torch.FunctionSchema, types: list[str]) -> bool:
    if INTERNAL.search(name) or not all(KNOWN_TYPE.fullmatch(kind) for kind in types):
        return False
    if LIST_CHANGES.fullmatch(name):
        return True
    # No op writes to a list of tensors, and only Core ATen and torch-mlir's one op take `out`.
    if any(writes(a) and (a.kwarg_only or "List" in str(a.type)) for a in schema.arguments):
        return has_tag(schema, torch.Tag.core) or name == "aten.arange.start_out"
    if SCRIPT_OPS.fullmatch(name):
        return True
    return not name.startswith("prim.") and any("Tensor" in kind for kind in types)


def rows() -> Iterator[tuple[str, str]]:
    for schema in torch._C._jit_get_all_schemas():
        name = f"{schema.name.replace('::', '.')}.{schema.overload_name}".rstrip(".")
        if not name.startswith(("aten.", "prim.", "prims.", "quantized_decomposed.")):
            continue
        arguments, results = parameters(schema)
        if not is_wanted(name, schema, [part.split()[0] for part in arguments] + results):
            continue
        fields = [f'"torch.{name}"', f'"{", ".join(arguments)}"', f'"{", ".join(results)}"']
        flags = {
            "RANDOM": is_random(schema),
            "MUTATING": any(map(writes, schema.arguments)),
            "ALIASING": may_alias(name, schema),
        }
        if any(flags.values()):
            fields.append(
                ".flags = " + " | ".join(flag for flag, is_set in flags.items() if is_set)
            )
        yield name, "{" + ", ".join(fields) + "},"


def table() -> str:
    version = torch.__version__.split("+")[0]
    header = f"// PyTorch {version}'s ops, sorted by name. scripts/generate_schemas.py writes this."
    return (
        "\n".join([header, *(row for _, row in sorted([*rows(), *FRONT_END_OPS.items()]))]) + "\n"
    )


if __name__ == "__main__":
    TABLE.write_text(table())
