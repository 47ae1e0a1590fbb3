"""Runs the code of docs/recipes.md on pretrained weights, and checks it against eager PyTorch."""

import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
import scipy.io.wavfile
import torch
import transformers as hf
from PIL import Image

import tallow
from bench.workloads import speak
from tallow.__main__ import main
from tallow._bindings.abi import BUILD

ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "docs/recipes.md").read_text()
RECIPES = dict(re.findall(r"(?ms)^## (.*?)\n(.*?)(?=^## |\Z)", PAGE))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Gives a recipe's variables, and the last line that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(title):
        variables = {}
        for language, code in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", RECIPES[title]):
            if language == "sh":
                assert main(shlex.split(code.removeprefix("python -m tallow"))) == 0
            else:
                exec(compile(code, title, "exec"), variables)
        return variables, capsys.readouterr().out.splitlines()[-1]

    return run


def test_each_recipe_has_a_test():
    assert re.findall(r'= run\("(.*)"\)', Path(__file__).read_text()) == list(RECIPES)


def test_the_readmes_first_program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    readme, made = (ROOT / "README.md").read_text(), {}
    exec(re.search(r"(?ms)^```python\n(.*?)^```", readme)[1], made)
    expected = made["model"](**made["batch"]).last_hidden_state
    actual = tallow.load("minilm")(**made["batch"]).last_hidden_state
    torch.testing.assert_close(actual, expected)
    command = shlex.split(re.search(r"(?m)^tallow-opt .*", readme)[0])
    assert b"linalg." in subprocess.check_output([BUILD / "bin" / command[0], *command[1:]])


@pytest.mark.sweep
def test_embedding(run):
    made, printed = run("An embedding service")
    encoder = made["encoder"]
    assert printed == "Interest rates rose again."
    eager = type(encoder)("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    np.testing.assert_allclose(made["index"], eager.encode(made["documents"]), atol=1e-5)
    encoder[0].model.save("saved")
    encoder[0].model = tallow.load("saved")
    np.testing.assert_allclose(encoder.encode(made["documents"]), made["index"], atol=1e-6)


@pytest.mark.sweep
def test_chat(run):
    _, printed = run("A chat model")
    assert "Paris" in printed


@pytest.mark.sweep
def test_whisper(run):
    samples = speak("The capital of France is Paris.", 16000)
    scipy.io.wavfile.write("speech.wav", 16000, (samples * 2**14).astype(np.int16))
    _, printed = run("Whisper")
    assert "capital of france" in printed.lower()


@pytest.mark.sweep
def test_image(run):
    stripes = np.indices((300, 400)).sum(0) // 20 % 2 * 255
    Image.fromarray(stripes.astype(np.uint8)).convert("RGB").save("photo.jpg")
    made, printed = run("An image model")
    eager = hf.pipeline("image-classification", made["model"], image_processor=made["processor"])
    assert printed == eager("photo.jpg")[0]["label"]


@pytest.mark.sweep
def test_fine_tuning(run):
    with torch.profiler.profile() as profile:
        made, _ = run("Fine-tuning")
    assert any("tallow" in event.key.lower() for event in profile.key_averages())
    tuned = hf.pipeline("text-classification", "tuned")
    reviews = made["reviews"]
    assert [x["label"] for x in tuned(list(reviews))] == [f"LABEL_{x}" for x in reviews.values()]
