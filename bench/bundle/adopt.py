"""Makes the configs that a report lists the defaults of their chip."""

import json
import re
from pathlib import Path

from bench.bundle.archive import ROOT
from bench.bundle.remote.timing import CONFIG_LINE

TABLE = ROOT / "lib" / "Target" / "Description" / "Tuned.c"
_END = "    {0},\n"
_FIELDS = r"(\w+)", r"([\w=?<> -]+?)", r'(\{[\w=:," ]+\})', r"([ -~]+)"
_LINE = re.compile(CONFIG_LINE.replace(" | ", r" \| ").format(*_FIELDS))
_ROW = re.compile(r'^    \{"(\w+)", "([^"]*)", .*\n', re.MULTILINE)


def read_configs(report: Path) -> list[tuple[str, ...]]:
    """The chip, the class, the config and the device of each."""
    try:
        text = report.read_text("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise SystemExit(f"cannot read {report} as UTF-8 text: {error}") from None
    if "== Starting" not in text:
        raise SystemExit(f"{report} is not a report of the bundle")
    configs = []
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if line.startswith(CONFIG_LINE.partition("{")[0].strip()):
            if not (found := _LINE.fullmatch(line)):
                raise SystemExit(f"{report}:{number}: this is not a whole line of a config")
            configs.append(found.groups())
    return configs


def adopt(report: Path, table: Path, *, with_vulkan: bool) -> int:
    """Gives how many classes got a config. Of two for one class, the later is kept."""
    new = {
        (chip, kernels): f"    {{{', '.join(map(json.dumps, (chip, kernels, config)))}}}, "
        f"// {re.sub(r'[^A-Za-z0-9(),. -]', '', device)}\n"
        for chip, kernels, config, device in read_configs(report)
        if with_vulkan or chip != "vulkan"
    }
    source = table.read_text()
    rows = {(row[1], row[2]): row[0] for row in _ROW.finditer(source)} | new
    listed = "".join(row for _, row in sorted(rows.items()))
    table.write_text(_ROW.sub("", source).replace(_END, listed + _END))
    return len(new)
