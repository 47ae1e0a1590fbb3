"""Which tensors `compile_checkpoint` takes from a checkpoint, and under which names."""

import threading

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from torch import nn

import tallow
from harness import assert_agrees
from tallow._serialize.filling import fill
from tallow._serialize.stored import Checkpoint, Scratch


def on_meta(build, *args):
    with tallow.meta_parameters():
        return build(*args).eval()


def filled(model, folder, prefix="", keep=()):
    return fill(model, Checkpoint(folder), prefix, keep, Scratch(folder))


def assert_same_state(actual, expected):
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=0)


def normed():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))
    model.register_buffer("computed", torch.ones(2), persistent=False)
    return model.eval()


@pytest.fixture
def trained(tmp_path):
    model = normed()
    model.train()(torch.randn(8, 4) + 3)
    save_file(model.state_dict() | {"computed": torch.zeros(2)}, tmp_path / "w.safetensors")
    return model.eval()


def test_buffers_come_from_the_checkpoint(trained, tmp_path):
    model, x = on_meta(normed), torch.randn(2, 4)
    assert_agrees(tallow.compile_checkpoint(model, (x,), tmp_path, tmp_path / "m"), trained, x)
    assert not model[1].running_mean.any()
    assert filled(model, tmp_path).computed.all()
    assert not filled(model, tmp_path, keep=["1.running_mean"])[1].running_mean.any()


def test_a_model_without_meta_parameters_takes_the_checkpoints(trained, tmp_path):
    assert_same_state(filled(normed(), tmp_path), trained)
    with pytest.raises(tallow.CompileError, match="'0.0.weight' is missing"):
        filled(nn.Sequential(normed()), tmp_path)


def test_a_real_parameter_among_meta_ones_is_never_guessed_at(trained, tmp_path):
    model = on_meta(normed)
    model[2] = nn.Linear(4, 2)
    with pytest.raises(tallow.CompileError, match="'2.weight' is not on the meta device.*`keep`"):
        filled(model, tmp_path)
    assert_same_state(filled(model, tmp_path, keep=["2"])[2], model[2])
    model[2] = trained[2]
    assert_same_state(filled(model, tmp_path), trained)
    model[2] = nn.Linear(4, 7)
    model.append(nn.Linear(7, 1))
    assert_same_state(filled(model, tmp_path)[2:], model[2:])


def test_missing_statistics_are_refused_but_other_buffers_stay(trained, tmp_path):
    model = on_meta(normed)
    model.register_buffer("cache", torch.ones(3))
    assert filled(model, tmp_path).cache.all()
    save_file(dict(trained.named_parameters()), tmp_path / "w.safetensors")
    with pytest.raises(tallow.CompileError, match="'1.running_mean' is missing"):
        filled(model, tmp_path)


def test_floats_are_cast_as_load_state_dict_casts_them(trained, tmp_path):
    assert_same_state(filled(on_meta(normed).half(), tmp_path), trained.half())
    save_file(
        {name: x.long() for name, x in trained.state_dict().items()}, tmp_path / "w.safetensors"
    )
    with pytest.raises(tallow.CompileError, match=r"'0.weight' is torch.int64\[4, 4\], but"):
        filled(on_meta(normed), tmp_path)


def test_tied_parameters_need_one_value(tmp_path):
    def tied():
        model = nn.Module()
        model.a = model.b = nn.Parameter(torch.zeros(2))
        return model

    save_file({"b": torch.ones(2)}, tmp_path / "w.safetensors")
    assert filled(on_meta(tied), tmp_path).a.all()
    save_file({"a": torch.zeros(2), "b": torch.ones(2)}, tmp_path / "w.safetensors")
    with pytest.raises(tallow.CompileError, match="'b' differs from 'a', but the model ties"):
        filled(on_meta(tied), tmp_path)


def test_layers_that_keep_tensors_in_attributes(tmp_path):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.normed, self.rnn = nn.utils.weight_norm(nn.Linear(4, 4)), nn.GRU(4, 3)

        def forward(self, x):
            return self.rnn(self.normed(x))[0]

    real, x = Model(), torch.randn(2, 4)
    save_file(real.state_dict(), tmp_path / "w.safetensors")
    assert_agrees(
        tallow.compile_checkpoint(on_meta(Model), (x,), tmp_path, tmp_path / "m"), real, x
    )


SIZES = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2}
TEXT = SIZES | {"vocab_size": 50, "use_cache": False}
MIXTRAL = hf.MixtralConfig(**TEXT, num_key_value_heads=1, num_local_experts=11)
VIT = hf.ViTConfig(**SIZES, image_size=32)


@pytest.mark.parametrize(
    ("saved", "wanted", "config"),
    [
        ("ViTModel", "ViTModel", VIT),
        ("ViTForImageClassification", "ViTForImageClassification", VIT),
        ("GPTNeoXForCausalLM", "GPTNeoXForCausalLM", hf.GPTNeoXConfig(**TEXT)),
        ("MixtralForCausalLM", "MixtralForCausalLM", MIXTRAL),
        ("MixtralForCausalLM", "MixtralModel", MIXTRAL),
        ("LlamaModel", "LlamaForCausalLM", hf.LlamaConfig(**TEXT, tie_word_embeddings=True)),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_what_save_pretrained_wrote_is_read_as_transformers_does(tmp_path, saved, wanted, config):
    getattr(hf, saved)(config).save_pretrained(tmp_path, max_shard_size="8KB")
    expected = getattr(hf, wanted).from_pretrained(tmp_path)
    model = on_meta(getattr(hf, wanted), config)
    assert_same_state(filled(model, tmp_path), expected)
    assert_same_state(filled(nn.Sequential(model), tmp_path, "0.")[0], expected)


def test_converted_weights_reach_the_module(tmp_path):
    real, ids = hf.MixtralModel(MIXTRAL).eval(), torch.randint(50, (1, 4))
    real.save_pretrained(tmp_path, max_shard_size="8KB")
    real.save_pretrained(tmp_path)  # which leaves the index of the shards that it removes

    class Experts(nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def forward(self, ids):
            experts = self.model.layers[0].mlp.experts
            return experts.gate_up_proj[ids], experts.down_proj[ids]

    model, ids = Experts(on_meta(hf.MixtralModel, MIXTRAL)), torch.tensor([2, 10])
    loaded = tallow.compile_checkpoint(model, (ids,), tmp_path, tmp_path / "m", prefix="model.")
    assert_agrees(loaded, Experts(real), ids)

    path = tmp_path / "model.safetensors"
    save_file({key: x for key, x in load_file(path).items() if ".3.w1" not in key}, path)
    with pytest.raises(tallow.CompileError, match="gate_up_proj"):
        filled(model, tmp_path, "model.")
    save_file(real.state_dict(), path)
    assert_same_state(filled(model.model, tmp_path), real)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"checkpoint": None}, "`checkpoint` must be a path"),
        ({"checkpoint": {"w": torch.ones(1)}}, "`checkpoint` must be a path"),
        ({"folder": "a\0b"}, "`folder` must be a path"),
        ({"folder": "a" * 5000}, "too long"),
        ({"prefix": None}, "`prefix` must be a string"),
        ({"progress": True}, "`progress` must be a function"),
        ({"keep": "0"}, "`keep` must be a list"),
        ({"keep": ["9"]}, "which the model lacks"),
        ({"keep": ["0"]}, "is on the meta device"),
        ({"lock": threading.Lock()}, "copy.deepcopy fails"),
    ],
)
def test_bad_arguments_are_named(trained, tmp_path, changes, message):
    model = on_meta(normed)
    options = {"checkpoint": tmp_path, "folder": tmp_path / "m"} | changes
    model.lock = options.pop("lock", None)
    with pytest.raises(tallow.Error, match=message):
        tallow.compile_checkpoint(model, (torch.ones(2, 4),), **options)
