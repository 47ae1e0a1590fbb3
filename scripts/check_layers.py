"""Checks that includes and imports follow the layers in scripts/layers.txt.

It reports a use of a layer that is not below the user's, a cycle, a file that is in no layer, and
a layer that holds no file.
"""

import ast
import graphlib
import itertools
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TREES = "bench", "include", "lib", "python", "runtime", "tools"
SUFFIXES = ".c", ".cpp", ".h", ".inc", ".py"
INCLUDE_PATH = "include", "lib", "runtime"
IMPORT_PATH = "python", "."

Graph = dict[str, set[str]]
Use = tuple[int, list[Path]]  # a line, and the files that it may mean, in the order of the search


def read_table(text: str) -> Graph:
    """Gives each layer the layers of the line above it."""
    table: Graph = {}
    above: list[str] = []
    for line in text.splitlines():
        if not line.startswith("#"):
            table |= {layer: table.get(layer, set()) | set(above) for layer in line.split()}
            above = line.split()
    return table


def includes(path: Path, root: Path) -> Iterator[Use]:
    for number, line in enumerate(path.read_text().splitlines(), 1):
        if match := re.match(r'\s*#\s*include\s*["<](.*?)[">]', line):
            folders = path.parent, *(root / folder for folder in INCLUDE_PATH)
            yield number, [folder / match[1] for folder in folders]


def imports(path: Path, root: Path) -> Iterator[Use]:
    """All of them, so an import cannot dodge the rule inside a function."""
    for node in ast.walk(ast.parse(path.read_text())):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        folders = [root / folder for folder in IMPORT_PATH]
        for alias in node.names:
            names = [alias.name]
            if isinstance(node, ast.ImportFrom):  # of a module, or else of a name in one
                names = [f"{node.module or ''}.{alias.name}", node.module or ""]
                folders = [path.parents[node.level - 1]] if node.level else folders
            stems = [x.joinpath(*name.split(".")) for name in names for x in folders]
            files = ((stem / "__init__.py", Path(f"{stem}.py")) for stem in stems)
            yield node.lineno, list(itertools.chain(*files))


def cycle_in(graph: Graph) -> str | None:
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return " -> ".join(reversed(error.args[1]))
    return None


def faults(root: Path, table: Graph) -> Iterator[str]:
    if cycle := cycle_in(table):
        yield f"the table has a cycle: {cycle}"
        return
    below: Graph = {}
    for layer in graphlib.TopologicalSorter(table).static_order():
        below[layer] = table[layer].union(*(below[lower] for lower in table[layer]))

    paths = sorted(x for tree in TREES for x in (root / tree).rglob("*") if x.suffix in SUFFIXES)
    names = {path.resolve(): path.relative_to(root).as_posix() for path in paths}
    layers = {x: x if x in table else x.rpartition("/")[0] for x in names.values()}
    yield from (f"{name}: it is in no layer" for name in layers if layers[name] not in table)
    yield from (f"{layer}: this layer has no files" for layer in table.keys() - layers.values())

    uses: Graph = {name: set() for name in names.values()}
    for path, name in names.items():
        for line, candidates in (imports if path.suffix == ".py" else includes)(path, root):
            used = next((names[x] for x in map(Path.resolve, candidates) if x in names), None)
            if used is None or used in uses[name]:
                continue
            uses[name].add(used)
            own, other = layers[name], layers[used]
            if own != other and {own, other} <= table.keys() and other not in below[own]:
                yield f"{name}:{line}: {own} may not use {used}"
    if cycle := cycle_in(uses):
        yield f"a cycle: {cycle}"


def main() -> None:
    root = Path(sys.argv[1]) if sys.argv[1:] else ROOT
    if found := list(faults(root, read_table((root / "scripts/layers.txt").read_text()))):
        sys.exit("\n".join([*found, "The layers are in scripts/layers.txt."]))


if __name__ == "__main__":
    main()
