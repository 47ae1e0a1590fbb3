"""Runs the libFuzzer targets in build/sanitized, on seeds that it makes."""

import argparse
import io
import json
import math
import re
import resource
import shutil
import struct
import subprocess
import sys

import numpy as np

from fuzz.torch_ir import ROOT, lit_functions, random_calls

BUILD = ROOT / "build" / "sanitized"
FROZEN = ROOT / "test" / "e2e" / "Inputs"
SECONDS_FOR_ONE_INPUT = 60
NUMBERS = "0 -1 17 2147483648 4611686018427387904 9223372036854775807 -9223372036854775808 1e999"


def syntax_seeds(_):
    table = (ROOT / "lib/Dialect/Torch/Types.c").read_text()
    types = [f"!torch.{name}" for name in re.findall(r'\] = \{"(\w+)"', table)]
    whole_tests = (path.read_text() for path in (ROOT / "test/Dialect/Torch").glob("*.mlir"))
    parts = (re.sub(r"//.*\n", "", p) for text in whole_tests for p in text.split("// -----"))
    declarations = (f"func.func private @f({name}<[2,?],f32>, {name}<int>)" for name in types)
    return [text.encode() for text in (*parts, *lit_functions(), *declarations) if len(text) < 2000]


def pipeline_seeds(seed):
    return [text.encode() for text in (*lit_functions(), *random_calls(1, seed))]


def npy_seeds(_):
    arrays = [np.ones((2, 3), dtype) for dtype in ("?", "u1", "<u2", ">i4", "f2", ">c8", "V2")]
    arrays += [np.float64(1), np.ones((0, 2)), np.ones((2, 1, 3), "f4", order="F")]
    for i, array in enumerate(arrays):
        np.lib.format.write_array(file := io.BytesIO(), np.asarray(array), (1 + i % 3, 0))
        yield file.getvalue()


def safetensors_seeds(_):
    yield json.dumps({"metadata": {}, "weight_map": {"w": "a", "v": "a"}}).encode()
    yield from (path.read_bytes() for path in FROZEN.glob("format-*/*.safetensors"))
    for dtype, shape in ("BF16", [2, 2]), ("F8_E4M3", [8]), ("I64", []), ("U8", [1] * 16 + [8]):
        header = json.dumps({"é": {"dtype": dtype, "shape": shape, "data_offsets": [0, 8]}})
        yield struct.pack("<Q", 120) + header.encode().ljust(128)


def manifest_seeds(_):
    for path in FROZEN.glob("*format-*/manifest.json"):
        manifest = json.loads(path.read_text())
        for interface in manifest["interfaces"].values():
            interface.pop("python", None)  # which the runtime does not read
        # The fuzzer renews a checksum that is where the runtime looks for it.
        text = json.dumps(manifest, separators=(",", ":")).removesuffix("}") + "\n}"
        yield text.encode()
        yield text.replace('"update":', '"order":[1,0],"update":', 1).encode()
        yield text.replace('"outputs":[', '"outputs":[{"input":1},').encode()


SEEDS = {
    "syntax": syntax_seeds,
    "pipelines": pipeline_seeds,
    "npy": npy_seeds,
    "safetensors": safetensors_seeds,
    "manifest": manifest_seeds,
}


def write_dictionary(path, seeds):
    """The words of the seeds, and numbers at which arithmetic goes wrong."""
    words = {word for seed in seeds for word in re.findall(rb"[!#]?[A-Za-z_][\w.]{1,40}", seed)}
    lines = [*sorted(words), *NUMBERS.encode().split()]
    path.write_bytes(b"".join(b'"%s"\n' % line for line in lines))


def prepare(name, options):
    """Gives the target's command. What a timed run adds to its corpus stays for the next."""
    folder = BUILD / "fuzz" / name
    corpus = folder / ("seeds" if options.runs else "corpus")
    if options.runs and corpus.exists():
        shutil.rmtree(corpus)
    corpus.mkdir(parents=True, exist_ok=True)
    seeds = list(SEEDS[name](options.seed))
    for i, contents in enumerate(seeds):
        (corpus / f"seed-{i}").write_bytes(contents)
    write_dictionary(folder / "dictionary", seeds)
    command = [BUILD / "bin" / f"fuzz-{name}", corpus, f"-dict={folder}/dictionary"]
    command += [f"-timeout={SECONDS_FOR_ONE_INPUT}", f"-artifact_prefix={folder}/"]
    # Asking for too much memory at once is an error that Tallow reports. Using it is a finding.
    return [*command, "-malloc_limit_mb=2000000000", "-rss_limit_mb=3000", "-print_final_stats=1"]


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def count_inputs(command):
    """Runs libFuzzer, and stops the script with its report if it finds anything."""
    done = subprocess.run(command, stderr=subprocess.PIPE)
    log = done.stderr.decode(errors="replace")
    if done.returncode:
        sys.exit("\n".join(line for line in log.splitlines() if not line.startswith("#")))
    return int(re.search(r"number_of_executed_units: (\d+)", log)[1])


def fuzz(name, options):
    command, start, inputs = prepare(name, options), cpu_seconds(), 0
    if options.runs:
        inputs = count_inputs([*command, f"-seed={options.seed + 1}", f"-runs={options.runs}"])
    # libFuzzer goes by the clock, so on a busy machine it is started again.
    while not options.runs and (left := options.seconds - (cpu_seconds() - start)) > 0:
        seed = options.seed + inputs + 1
        inputs += count_inputs([*command, f"-seed={seed}", f"-max_total_time={math.ceil(left)}"])
    print(f"{name}: nothing found in {inputs} inputs and {cpu_seconds() - start:.0f} s", flush=True)


def main():
    parser = argparse.ArgumentParser("scripts/fuzz-inputs", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"of {', '.join(SEEDS)}; all by default")
    parser.add_argument("--seconds", type=int, default=600, help="of CPU time, for each target")
    parser.add_argument(
        "--runs", type=int, help="try this many inputs instead, from the seeds alone"
    )
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := set(options.targets) - set(SEEDS):
        parser.error(f"there is no target {', '.join(unknown)}")
    for name in options.targets or SEEDS:
        fuzz(name, options)
