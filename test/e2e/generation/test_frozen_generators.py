"""Generators, kept as they were first saved, go on giving the tokens that Transformers gave.

`PYTHONPATH=test:test/e2e python test/e2e/generation/test_frozen_generators.py` freezes them in a
new format, and replaces none. test/CAPI/generators.c uses them too.
"""

import json
import platform
import shutil
from pathlib import Path

import pytest
import transformers as hf

import tallow
from generating import tiny_model

INPUTS = Path(__file__).parents[1] / "Inputs"
CALL = {"input_ids": [[5, 6, 7], [0, 8, 9]], "attention_mask": [[1, 1, 1], [0, 1, 1]]}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="they hold code for x86-64")
@pytest.mark.parametrize(
    "name", ["decoder-format-4", "encoder-decoder-format-4", "decoder-vulkan-format-4"]
)
def test_frozen_generators(name):
    expected = json.loads((INPUTS / name / "tokens.json").read_text())
    assert tallow.load(INPUTS / name).generate(**CALL, max_new_tokens=8).tolist() == expected


def freeze(name, model, **options):
    folder, call = INPUTS / name, hf.BatchEncoding(CALL, tensor_type="pt")
    tallow.compile_generator(model, max_length=320, max_batch=2, **options).save(folder)
    (folder / "tokens.json").write_text(f"{model.generate(**call, max_new_tokens=8).tolist()}\n")
    version = json.loads((folder / "manifest.json").read_text())["format_version"]
    frozen = INPUTS / f"{name}-format-{version}"
    shutil.rmtree(folder) if frozen.exists() else folder.rename(frozen)


if __name__ == "__main__":
    decoder = tiny_model("gpt2", n_layer=1, n_embd=16, n_inner=16, n_positions=320)
    freeze("decoder", decoder, cpu="generic")
    freeze("decoder-vulkan", decoder, target="vulkan")
    sizes = {"num_layers": 1, "num_decoder_layers": 1, "d_model": 16, "d_ff": 16, "d_kv": 4}
    freeze("encoder-decoder", tiny_model("t5", hf.AutoModelForSeq2SeqLM, **sizes), cpu="generic")
