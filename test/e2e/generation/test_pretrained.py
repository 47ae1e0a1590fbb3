"""Pretrained models give Transformers' greedy tokens, saved and loaded, and with padded batches."""

import pytest
import transformers as hf

import tallow
from bench.workloads import speak
from generating import check_generation

pytestmark = pytest.mark.sweep

TEXTS = [
    "The capital of France is",
    "Translate to German: A compiler turns a program that people can read into machine code.",
]


def saved_and_loaded(model, folder):
    tallow.compile_generator(model, max_length=448, max_batch=2, cpu="host").save(folder)
    return tallow.load(folder)


@pytest.mark.parametrize(
    ("name", "auto"),
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", hf.AutoModelForCausalLM),
        ("openai-community/gpt2", hf.AutoModelForCausalLM),
        ("google/flan-t5-small", hf.AutoModelForSeq2SeqLM),
    ],
)
def test_text(name, auto, tmp_path):
    model = auto.from_pretrained(name, dtype="float32")
    side = "right" if model.config.is_encoder_decoder else "left"
    tokenizer = hf.AutoTokenizer.from_pretrained(name, padding_side=side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    inputs = tokenizer(TEXTS, return_tensors="pt", padding=True)
    check_generation(saved_and_loaded(model, tmp_path), model, **inputs, max_new_tokens=40)


def test_speech(tmp_path):
    name = "openai/whisper-tiny"
    model = hf.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    processor, generator = hf.AutoProcessor.from_pretrained(name), saved_and_loaded(model, tmp_path)
    audio = [speak(text, 16000) for text in TEXTS]
    inputs = processor(audio, sampling_rate=16000, return_tensors="pt")
    for arguments in ({}, {"language": "english"}):
        tokens = generator.generate(**inputs, **arguments)
        assert tokens.tolist() == model.generate(**inputs, **arguments).tolist()
    assert "capital of france" in processor.decode(tokens[0]).lower()
