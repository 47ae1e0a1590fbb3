"""Pipelines, Trainer, exporters and the command line, on tiny models that are saved to folders."""

import copy
import logging

import numpy as np
import pytest
import torch
import transformers as hf
from PIL import Image
from transformers.exporters import AutoExportConfig, AutoHfExporter, ExportedModel

import tallow
import tallow.exporters
from architectures import build
from generating import padded, tiny_model
from harness import assert_agrees
from tallow.__main__ import main

WORDS = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", *(f"w{i}" for i in range(94))]
TEXTS = ["w1 [MASK] w7", "w2 w3 w5 w8 [MASK]"]


def tokenizer():
    return hf.BertTokenizer({word: i for i, word in enumerate(WORDS)})


def compiled_by_command(folder, *parts, options=()):
    for part in parts:
        part.save_pretrained(folder / "model")
    command = [str(folder / "model"), "-o", str(folder / "module"), "--cpu=host", *options]
    assert main(command) == 0
    return tallow.load(folder / "module")


def assert_alike(actual, expected):
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        actual, expected = list(actual.values()), list(expected.values())
    if isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_alike(*pair)
    else:
        assert actual == pytest.approx(expected, abs=1e-4)


@pytest.fixture
def complaints():
    """Transformers only logs that a model does not suit a pipeline."""
    records, handler = [], logging.Handler(logging.ERROR)
    handler.emit = records.append
    hf.logging.add_handler(handler)
    yield records
    hf.logging.remove_handler(handler)


def sweep(*values):
    return pytest.param(*values, marks=pytest.mark.sweep)


@pytest.mark.parametrize(
    ("task", "head"),
    [
        ("text-classification", "AutoModelForSequenceClassification"),
        sweep("feature-extraction", "AutoModel"),
        sweep("ner", "AutoModelForTokenClassification"),
        sweep("fill-mask", "AutoModelForMaskedLM"),
    ],
)
def test_a_text_pipeline(task, head, tmp_path, complaints):
    model, _ = build("bert", head)
    compiled = compiled_by_command(tmp_path, model, tokenizer())
    ours = hf.pipeline(task, compiled, tokenizer=str(tmp_path / "module"))
    theirs = hf.pipeline(task, model, tokenizer=tokenizer())
    for size in (1, 2):
        assert_alike(ours(TEXTS, batch_size=size), theirs(TEXTS, batch_size=size))
    assert repr(ours) == repr(theirs) and not complaints


@pytest.mark.sweep
def test_an_image_pipeline(tmp_path, complaints):
    model, processor = build("vit")[0], hf.ViTImageProcessor(size={"height": 32, "width": 32})
    compiled = compiled_by_command(tmp_path, model, processor)
    ours = hf.pipeline("image-classification", compiled, image_processor=str(tmp_path / "module"))
    theirs = hf.pipeline("image-classification", model, image_processor=processor)
    images = [Image.new("RGB", (40, 50), colour) for colour in ("red", "teal", "grey")]
    assert_alike(ours(images, batch_size=2), theirs(images, batch_size=2))
    assert not complaints


@pytest.mark.sweep
@pytest.mark.filterwarnings("ignore:the compiled model will refuse")
def test_an_audio_model_takes_what_its_extractor_gives(tmp_path):
    model, extractor = build("wav2vec2")[0], hf.Wav2Vec2FeatureExtractor()
    compiled = compiled_by_command(tmp_path, model, extractor)
    inputs = extractor(np.random.default_rng(0).normal(size=(2, 900)), sampling_rate=16000)
    assert_agrees(compiled, model, torch.tensor(np.array(inputs.input_values)))


@pytest.mark.sweep
def test_a_causal_model_becomes_a_quantised_generator(tmp_path, complaints):
    model = tiny_model("llama", vocab_size=len(WORDS), hidden_size=64, intermediate_size=128)
    generator = compiled_by_command(tmp_path, model, tokenizer(), options=["--quantize=INT8"])
    assert isinstance(generator, tallow.Generator) and generator.config.hidden_size == 64
    ours = hf.pipeline("text-generation", generator, tokenizer=generator.tokenizer)
    theirs = hf.pipeline("text-generation", tallow.quantize(model, "int8"), tokenizer=tokenizer())
    settings = {"max_new_tokens": 4, "do_sample": False, "batch_size": 2}
    assert ours(TEXTS, **settings) == theirs(TEXTS, **settings) and not complaints


@pytest.mark.sweep
def test_a_seq2seq_model_becomes_a_generator(tmp_path):
    model = tiny_model("t5", hf.AutoModelForSeq2SeqLM, decoder_start_token_id=1)
    generator, inputs = compiled_by_command(tmp_path, model), padded(5, 3, side="right")
    assert generator.generate(**inputs).tolist() == model.generate(**inputs).tolist()


def test_the_command_says_what_is_wrong(tmp_path, capsys):
    build("bert")[0].save_pretrained(model := tmp_path / "model")
    (tmp_path / "empty").mkdir()
    for arguments, message in [
        ([tmp_path / "empty"], "config.json"),
        ([tmp_path / "missing"], "missing: there is no such file or folder"),
        ([tmp_path / "model.pt2", "--quantize=int8"], "--quantize is for a model of Transformers"),
        ([model, "--class=BertConfig"], "no model class named 'BertConfig'"),
        ([model, "--max-length=9"], "for a model that can generate"),
    ]:
        assert main([*map(str, arguments), "-o", str(tmp_path / "module")]) == 1
        assert message in capsys.readouterr().err
    assert not (tmp_path / "module").exists()


def test_an_export_is_saved_and_loaded_by_transformers(tmp_path):
    model, inputs = build("gpt2")
    config = AutoExportConfig.from_dict({"export_format": "tallow", "cpu": "host"})
    exported = AutoHfExporter.from_config(config).export(model, inputs(), config)
    exported.save_pretrained(tmp_path)
    loaded = ExportedModel.from_pretrained(tmp_path, trust_remote_code=True)
    assert isinstance(loaded.program, tallow.CompiledModel) and loaded.dtype is torch.float32
    for each in (exported, loaded):
        assert_agrees(each, model, **inputs())


@pytest.mark.sweep
def test_an_export_for_generation_has_a_program_for_each_stage():
    model, inputs = tiny_model("llama"), padded(5, 5)
    config = tallow.exporters.TallowConfig(cpu="host")
    exported = tallow.exporters.TallowExporter().export_for_generation(model, inputs, config)
    stages = hf.exporters.utils.decompose_for_generation(model, inputs)
    for name, (_, arguments) in stages.items():
        assert_agrees(exported.runners[name], model, **arguments)


@pytest.mark.sweep
def test_trainer_follows_eager(tmp_path):
    eager, _ = build("bert", "AutoModelForSequenceClassification")
    for module in eager.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
    (model := copy.deepcopy(eager)).compile(backend="tallow")
    data = [{**tokenizer()(text), "labels": i} for i, text in enumerate(TEXTS)]
    arguments = hf.TrainingArguments(str(tmp_path), num_train_epochs=3, learning_rate=1e-2)
    ours, theirs = (
        hf.Trainer(x, arguments, train_dataset=data, processing_class=tokenizer()).train()
        for x in (model, eager)
    )
    assert ours.training_loss == pytest.approx(theirs.training_loss, rel=1e-3)
