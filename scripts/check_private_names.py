"""Checks that python/tallow/_torch.py alone uses private names of other packages, or patches them.

A name is private if it starts with one underscore, and Tallow does not define it. The names of ops,
such as `aten._softmax`, are not.
"""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
HOME = "python/tallow/_torch.py"
OP_NAMESPACES = "aten", "torch.ops."
# Python documents these in spite of their underscores.
DOCUMENTED = {"_asdict", "_fields", "_replace", "_getframe", "_exit"}
NAMING_CALLS = "getattr", "hasattr", "setattr", "delattr", "attrgetter", "methodcaller"
# These change something for all threads: as the last part of a function's name, or as a module.
PATCHING_CALLS = {
    *("catch_warnings", "filterwarnings", "simplefilter"),
    *("flags", "set_flags", "set_default_dtype", "use_deterministic_algorithms"),
    *("py_impl", "register_fake", "register_op_impl", "register_pytree_node", "Library"),
    *("settrace", "setprofile", "setLevel", "set_logs", "set_verbosity"),
}
PATCHING_MODULES = "unittest", "mock"
OPEN_TABLES = ("gc.callbacks",)  # Adding an entry of our own changes no other.
MUTATING_METHODS = "append", "clear", "extend", "insert", "pop", "remove", "setdefault", "update"


def is_private(name: str) -> bool:
    return name.startswith("_") and not name.endswith("__") and name not in DOCUMENTED


def defined_names(tree: ast.Module) -> Iterator[str]:
    """The members of the classes, and the attributes that their methods assign."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            for member in node.body:
                if isinstance(member, ast.FunctionDef):
                    yield member.name
                elif isinstance(member, ast.Assign | ast.AnnAssign):
                    yield from (x.id for x in ast.walk(member) if isinstance(x, ast.Name))
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield from [node.attr] if ast.unparse(node.value) == "self" else []


def foreign_imports(tree: ast.Module) -> Iterator[tuple[int, str, str]]:
    """The line, the full name and the local name of all that is imported but not Tallow's own."""
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else ():
            name = f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
            local = alias.asname or alias.name.partition(".")[0]
            name = name.replace("tallow._torch", "torch")
            if not name.startswith(("tallow", "__future__")):
                yield alias.lineno, name, local


def root_of(node: ast.expr) -> str | None:
    """The variable from which attributes, items and `vars` lead to this."""
    if isinstance(node, ast.Attribute | ast.Subscript):
        return root_of(node.value)
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "vars" and node.args:
        return root_of(node.args[0])
    return node.id if isinstance(node, ast.Name) else None


def private_names(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Attribute) and not ast.unparse(node.value).startswith(OP_NAMESPACES):
        yield node.attr
    elif isinstance(node, ast.keyword) and node.arg:
        yield node.arg
    elif isinstance(node, ast.Call):
        function = ast.unparse(node.func).rpartition(".")[2]
        if function in (*NAMING_CALLS, "import_module"):
            strings = (x.value for x in node.args[:2] if isinstance(x, ast.Constant))
            yield from (part for text in strings for part in str(text).split("."))


def is_patch(node: ast.AST, foreign: set[str]) -> bool:
    if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
        return root_of(node) in foreign or getattr(node, "attr", "") in ("__class__", "__code__")
    if not isinstance(node, ast.Call):
        return False
    name = ast.unparse(node.func).rpartition(".")[2]
    if name in ("setattr", "delattr") and node.args:
        return root_of(node.args[0]) in foreign
    # `os.remove(x)` is a function of a module, but `sys.path.remove(x)` changes a table.
    receiver = getattr(node.func, "value", None)
    if (
        name in MUTATING_METHODS
        and receiver
        and ast.unparse(receiver) not in sys.stdlib_module_names
    ):
        return root_of(receiver) in foreign and ast.unparse(receiver) not in OPEN_TABLES
    return name in PATCHING_CALLS


def faults_in(tree: ast.Module, own: set[str]) -> Iterator[tuple[int, str]]:
    imports = list(foreign_imports(tree))
    for line, name, _ in imports:
        if any(map(is_private, name.split("."))):
            yield line, f"{name} is private"
        elif name.partition(".")[0] in PATCHING_MODULES:
            yield line, f"{name} makes patches"
    foreign = {local for _, _, local in imports}
    for node in ast.walk(tree):
        if isinstance(node, ast.expr | ast.keyword):
            is_foreign = isinstance(node, ast.Attribute) and root_of(node) in foreign
            for name in filter(is_private, private_names(node)):
                if is_foreign or name not in own:
                    yield node.lineno, f"{name} is private"
            if is_patch(node, foreign):
                yield node.lineno, f"{ast.unparse(node)} patches the whole process"


def faults(root: Path) -> Iterator[str]:
    paths = sorted(set((root / "python").rglob("*.py")) - {root / HOME})
    trees = {path: ast.parse(path.read_text()) for path in paths}
    own = {name for tree in trees.values() for name in defined_names(tree)}
    for path, tree in trees.items():
        for line, fault in sorted(faults_in(tree, own)):
            yield f"{path.relative_to(root)}:{line}: {fault}"


def main() -> None:
    if found := list(faults(Path(sys.argv[1]) if sys.argv[1:] else ROOT)):
        sys.exit("\n".join([*found, f"Private names and patches belong in {HOME}."]))


if __name__ == "__main__":
    main()
