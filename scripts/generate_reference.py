"""Writes docs/reference from the passes' tables, the C headers and the Python package.

It also runs the examples there and in docs/architecture.md, and fills in their output. Run it with
python3, after scripts/setup. With --check it writes nothing, and names the stale pages.
"""

import argparse
import ast
import ctypes
import itertools
import re
import sys
import tomllib
from collections.abc import Iterator
from ctypes import POINTER, c_bool, c_char_p, c_void_p
from typing import Any

from transcripts import ROOT, WIDTH, refreshed

MAX_PASS_OPTIONS = 8


def heading(title: str, source: str) -> str:
    return f"# {title}\n\n`scripts/generate_reference.py` writes this page from {source}."


def code(language: str, text: str) -> str:
    return f"```{language}\n{text}\n```"


# Passes. These structures mirror include/tallow/opt.h.


class Option(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("summary", c_char_p), ("default", c_char_p))


class Pass(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("summary", c_char_p),
        ("run", c_void_p),
        ("user", c_void_p),
        ("needs_module", c_bool),
        ("options", Option * MAX_PASS_OPTIONS),
    )


class Pipeline(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("summary", c_char_p),
        ("steps", POINTER(c_char_p)),
        ("ignored_options", c_char_p),
    )


def rows(function: str, row: Any) -> dict[str, Any]:
    found = []
    visitor = ctypes.CFUNCTYPE(None, POINTER(row), c_void_p)
    visit = visitor(lambda entry, _: found.append(row.from_buffer_copy(entry[0])))
    ctypes.CDLL(str(ROOT / "build/lib/libTallow.so"))[function](visit, None)
    return {entry.name.decode(): entry for entry in found}


def steps_of(pipeline: Pipeline) -> list[str]:
    steps = (pipeline.steps[i] for i in itertools.count())
    return [step.decode() for step in itertools.takewhile(bool, steps)]


def options_of(name: str, known: dict[str, Any]) -> list[Option]:
    """A pipeline has those of the steps to which it hands its own."""
    if isinstance(entry := known.get(name), Pipeline):
        takers = [step.removesuffix("{}") for step in steps_of(entry) if step.endswith("{}")]
        return list({x.name: x for step in takers for x in options_of(step, known)}.values())
    return [option for option in entry.options if option.name] if entry else []


def describe_entry(name: str, known: dict[str, Any]) -> Iterator[str]:
    entry = known[name]
    yield f"### {name}\n\n{entry.summary.decode()}."
    if isinstance(entry, Pass):
        yield f"It runs on a module{'' if entry.needs_module else ' or a function'}."
    else:
        shown = (step.removesuffix("{}") for step in steps_of(entry))
        links = (f"[`{step}`](#{step})" if step in known else f"`{step}`" for step in shown)
        yield "\n".join(f"{i}. {link}" for i, link in enumerate(links, 1))
        if entry.ignored_options:
            ignored = ", ".join(f"`{word}`" for word in entry.ignored_options.decode().split())
            yield f"It accepts and ignores torch-mlir's {ignored}."
    if options := options_of(name, known):
        table = ["| Option | Default | Meaning |", "|---|---|---|"]
        for option in options:
            default = f"`{option.default.decode()}`" if option.default else ""
            table.append(f"| `{option.name.decode()}` | {default} | {option.summary.decode()} |")
        yield "\n".join(table)


def describe_example(name: str) -> Iterator[str]:
    examples = tomllib.loads((ROOT / "scripts/pass_examples.toml").read_text())
    command = examples["commands"].get(name, "").strip()
    if not re.search(rf"--{name}(?![\w-])", command):
        sys.exit(f"{name} needs an example that runs it, in scripts/pass_examples.toml")
    source = command.split()[1]
    yield code("mlir", f"// {source}\n{examples['inputs'][source]}")
    yield code("console", f"$ {command}")


def passes_page() -> Iterator[str]:
    pipelines = rows("tallow_for_each_pipeline", Pipeline)
    passes = rows("tallow_for_each_pass", Pass)
    yield heading("Passes and pipelines", "the compiler's tables")
    yield (
        "Each runs as `tallow-opt --NAME=OPTION=VALUE`, and as `builtin.module(NAME{OPTION=VALUE})`"
        " in\n`--pass-pipeline` and `tallow_program_run`. A step that has no link is MLIR's. The\n"
        "examples show real output, with its long lines wrapped."
    )
    for title, entries in ("Pipelines", pipelines), ("Passes", passes):
        yield f"## {title}"
        for name in entries:
            yield from describe_entry(name, pipelines | passes)
            yield from describe_example(name)


# The C API.

BOILERPLATE = re.compile(
    r"^#ifn?def __cplusplus$.*?^#endif$|^#(?:if|endif|include|pragma|define \w+_H$)[^\n]*",
    re.MULTILINE | re.DOTALL,
)
DECLARED = re.compile(
    r"^#define (\w+)|^typedef [^{\n]*?\(\*(\w+)\)|^(?:}|typedef struct \w+) (\w+);|(tallow_\w+)\(",
    re.MULTILINE,
)


def describe_paragraph(paragraph: str) -> Iterator[str]:
    """A header's paragraph is a section's title, or a comment and what it is about."""
    if section := re.match(r"//===- (.*?) -", paragraph):
        yield f"### {section[1]}"
        return
    lines = paragraph.splitlines()
    comment = list(itertools.takewhile(lambda line: line.startswith("//"), lines))
    declarations = "\n".join(lines[len(comment) :])
    names = ["".join(groups) for groups in DECLARED.findall(re.sub("//.*", "", declarations))]
    if names:
        yield f"#### {', '.join(f'`{name}`' for name in dict.fromkeys(names))}"
    if comment:
        yield "\n".join(line[len("// ") :] for line in comment)
    if declarations:
        yield code("c", declarations)


def c_page() -> Iterator[str]:
    headers = sorted((ROOT / "include/tallow").glob("*.h"), key=lambda x: ("abi" in x.name, x))
    yield heading("The C API", "the headers in `include/tallow`")
    yield "[Embedding](../embedding.md) shows how to build against them."
    yield ", ".join(f"[{x.name}](#tallow{x.name.replace('.', '')})" for x in headers)
    for header in headers:
        yield f"## tallow/{header.name}"
        for paragraph in re.split(r"\n\n+", BOILERPLATE.sub("\n", header.read_text()).strip()):
            yield from describe_paragraph(paragraph)


# The Python API.

Definition = ast.FunctionDef | ast.ClassDef
OPERATORS = "__call__", "__getitem__", "__setitem__"


def find_definition(module: str, name: str) -> tuple[str, Definition] | None:
    """Follows imports within the package, and gives the module that the name comes from too."""
    path = ROOT / "python" / module.replace(".", "/")
    source = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    for node in ast.parse(source.read_text()).body if source.exists() else []:
        if isinstance(node, Definition) and node.name == name:
            return module, node
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                if name == (alias.asname or alias.name):
                    return find_definition(node.module or "", alias.name)
    return None


def signature(name: str, function: ast.FunctionDef) -> str:
    arguments = re.sub(r"^self(: \w+)?(, /)?(, )?", "", ast.unparse(function.args))
    result = f" -> {ast.unparse(function.returns)}" if function.returns else ""
    if any(ast.unparse(decorator).endswith("property") for decorator in function.decorator_list):
        return name + result.replace(" ->", ":")
    if len(line := f"{name}({arguments}){result}") <= WIDTH:
        return line
    each = re.split(r", (?=\*|\w+:)", arguments)
    return "\n".join([f"{name}(", *(f"    {argument}," for argument in each), f"){result}"])


def methods_of(module: str, definition: ast.ClassDef) -> dict[str, ast.FunctionDef]:
    methods: dict[str, ast.FunctionDef] = {}
    for base in definition.bases:
        found = find_definition(module, ast.unparse(base))
        if found and isinstance(found[1], ast.ClassDef):
            methods |= methods_of(found[0], found[1])
    functions = (node for node in definition.body if isinstance(node, ast.FunctionDef))
    return methods | {x.name: x for x in functions if x.name[0] != "_" or x.name in OPERATORS}


def is_public(module: str, name: str) -> bool:
    found = find_definition(module, name)
    return name[0] != "_" and not (found and "._" in found[0])


def describe_definition(package: str, module: str, node: Definition) -> Iterator[str]:
    yield f"### {package}.{node.name}"
    if isinstance(node, ast.FunctionDef):
        yield code("python", signature(f"{package}.{node.name}", node))
    elif bases := [name for name in map(ast.unparse, node.bases) if is_public(module, name)]:
        yield f"A subclass of {', '.join(f'`{name}`' for name in bases)}."
    yield ast.get_docstring(node) or ""
    if isinstance(node, ast.ClassDef):
        for name, method in methods_of(module, node).items():
            yield code("python", signature(f"{node.name}.{name}", method))
            yield ast.get_docstring(method) or ""


def python_page(package: str, title: str, guide: str) -> Iterator[str]:
    source = ast.parse((ROOT / "python" / package / "__init__.py").read_text())
    (names,) = (ast.literal_eval(x.value) for x in source.body if isinstance(x, ast.Assign))
    groups: dict[str, list[str]] = {"Functions": [], "Classes": [], "Errors": []}
    for name in names:
        found = find_definition(package, name)
        if not found:
            raise LookupError(f"{package}.{name} is neither a function nor a class")
        is_class = isinstance(found[1], ast.ClassDef)
        group = "Errors" if name.endswith("Error") else "Classes" if is_class else "Functions"
        groups[group] += describe_definition(package, *found)
    yield heading(title, "the package's docstrings")
    yield f"{guide} is the guide to it."
    for group, paragraphs in groups.items():
        yield from (f"## {group}", *paragraphs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    only_checks = parser.parse_args().check
    stale = []
    pages = {
        "reference/passes.md": passes_page(),
        "reference/c.md": c_page(),
        "reference/python.md": python_page("tallow", "The Python API", "[Python](../python.md)"),
        "reference/runtime.md": python_page(
            "tallow_runtime", "The runtime package", "[Deploying](../deploying.md#without-pytorch)"
        ),
        "architecture.md": iter([(ROOT / "docs/architecture.md").read_text().rstrip()]),
    }
    for name, paragraphs in pages.items():
        path, text = ROOT / "docs" / name, refreshed("\n\n".join(filter(None, paragraphs)) + "\n")
        if not only_checks:
            path.write_text(text)
        elif path.read_text() != text:
            stale.append(str(path.relative_to(ROOT)))
    if stale:
        sys.exit(f"Stale: {', '.join(stale)}. Run python3 scripts/generate_reference.py")


if __name__ == "__main__":
    main()
