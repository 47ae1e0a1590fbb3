"""`generate` takes Transformers' arguments, and a generator is safe to use as programs do."""

import concurrent.futures
import copy
import gc
import io
import pickle
import subprocess
import sys
import weakref

import pytest
import scipy.stats
import tokenizers
import torch
import transformers as hf

import tallow
from commands import tool
from generating import (
    CONSTRAINTS,
    EOS,
    MANY_ENDS,
    SAMPLING,
    VOCABULARY,
    check_generation,
    padded,
    tiny_model,
    with_logits,
)
from tallow.__main__ import main
from tallow_runtime._bindings.generate import Prompt

LENGTH, BATCH = 600, 8


@pytest.fixture(scope="module")
def model():
    """Its MLP is large enough for one row to get a GEMV."""
    return tiny_model("llama", intermediate_size=1400, num_hidden_layers=1)


@pytest.fixture(scope="module")
def generator(model):
    return tallow.compile_generator(model, max_length=LENGTH, max_batch=BATCH, cpu="host")


@pytest.fixture(scope="module")
def folder(generator, tmp_path_factory):
    words = {f"w{i}": i for i in range(VOCABULARY)}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, unk_token="w3"))
    core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=core)
    tokenizer.chat_template = "{% for m in messages %}w4 {{ m.content }} {% endfor %}w5"
    generator.save(path := tmp_path_factory.mktemp("generator"), tokenizer=tokenizer)
    return path


@pytest.mark.parametrize("arguments", CONSTRAINTS)
def test_arguments_give_transformers_tokens(generator, model, arguments):
    check_generation(generator, model, **padded(9, 1, 4, 7) | arguments)


def test_forced_first_tokens_and_bad_words(generator, model):
    forcing = {"forced_bos_token_id": 77, "begin_suppress_tokens": list(range(90))}
    check_generation(generator, model, **forcing, max_new_tokens=4)
    inputs = padded(5)
    [usual] = model.generate(**inputs, max_new_tokens=6).tolist()
    check_generation(generator, model, **inputs, bad_words_ids=[usual[6:8], [usual[9]], [EOS]])


def test_padding_on_the_right_is_left_out(generator):
    inputs = padded(6, 3, side="right")
    [alone] = generator.generate(inputs["input_ids"][1:, :3], max_new_tokens=5).tolist()
    assert generator.generate(**inputs, max_new_tokens=5)[1, 6:].tolist() == alone[3:]


@pytest.mark.parametrize("arguments", SAMPLING)
def test_samples_follow_the_distribution_of_transformers_processors(generator, model, arguments):
    given = {**padded(6), **arguments, "do_sample": True, "max_new_tokens": 1}
    scored = {"return_dict_in_generate": True, "output_scores": True}
    [[ours]], [[expected]] = (x.generate(**given, **scored).scores for x in (generator, model))
    torch.testing.assert_close(ours, expected, rtol=0, atol=1e-4)
    draws = [generator.generate(**given, num_return_sequences=BATCH)[:, -1] for _ in range(400)]
    counts = torch.cat(draws).bincount(minlength=VOCABULARY).double()
    means = expected.double().softmax(0) * counts.sum()
    assert not counts[means == 0].any()
    if (is_common := means >= 5).sum() > 1:
        bins = [torch.cat([x[is_common], x[~is_common].sum()[None]]) for x in (counts, means)]
        assert scipy.stats.chisquare(*(x[bins[1] > 0] for x in bins)).pvalue > 1e-3


def test_it_prints_its_limits_and_appears_in_pytorchs_profiler(generator):
    assert str(generator).startswith(f"Generator(max_length={generator.max_length}, max_batch=")
    with torch.profiler.profile() as profiler:
        generator.generate(torch.tensor([[3, 4]]), max_new_tokens=2)
    assert "tallow::generate" in {event.name for event in profiler.events()}


def test_seeds(generator):
    def sample(seed):
        torch.manual_seed(seed)
        return generator.generate(**padded(4, 4), do_sample=True).tolist()

    assert sample(1) == sample(1) != sample(2)
    given = {**padded(4), "do_sample": True, "temperature": 3.0}
    assert torch.equal(generator.generate(**given, seed=5), generator.generate(**given, seed=5))
    assert not torch.equal(generator.generate(**given, seed=5), generator.generate(**given, seed=6))


def test_logits_depend_on_no_threads_neighbours_or_earlier_calls(generator):
    inputs, others = padded(500, 3, 270, 64, 65, 1, 17, 130), {"max_new_tokens": 4}
    prompts = [ids[kept == 1][None] for ids, kept in zip(*inputs.values(), strict=True)]
    generator.reset()
    _, together = with_logits(generator, **inputs, **others)
    threads = torch.get_num_threads()
    try:
        for count, forgets in [(1, False), (3, True), (2, False)]:
            torch.set_num_threads(count)
            for prompt, expected in zip(prompts, together, strict=True):
                if forgets:
                    generator.reset()
                _, [alone] = with_logits(generator, input_ids=prompt, **others)
                assert torch.equal(alone, expected[: len(alone)])
    finally:
        torch.set_num_threads(threads)


def test_a_shared_prefix_is_not_computed_again(generator, model):
    def reused(*prompts):
        counts = []
        sequences, options = list(map(Prompt, prompts)), {"max_new_tokens": 1}
        generator._cache.generate(sequences, options, lambda x: counts.append(x.reused) or True)
        return counts

    generator.reset()
    [chat] = generator.generate(**padded(40), min_new_tokens=9, max_new_tokens=9).tolist()
    assert reused([9, 9], [*chat, 5, 6]) == [0, 48]
    assert reused([*chat[:20], 3, 3], [9, 9]) == [20, 1]
    check_generation(generator, model, input_ids=torch.tensor([[*chat[:21], 4]]))


class Recorder:
    def __init__(self, on_put=lambda: None):
        self.seen, self._on_put = [], on_put

    def put(self, value):
        self.seen.append(value.tolist())
        if len(self.seen) > 2:
            self._on_put()

    def end(self):
        self.seen.append("end")


def test_a_streamer_sees_what_it_does_in_transformers(generator, model):
    ours, theirs = Recorder(), Recorder()
    for generating, streamer in [(generator, ours), (model, theirs)]:
        generating.generate(**padded(9, 1, 4), eos_token_id=MANY_ENDS, streamer=streamer)
    assert ours.seen == theirs.seen


def interrupt():
    raise KeyboardInterrupt


def test_a_streamer_may_raise_but_not_generate(generator, model):
    with pytest.raises(KeyboardInterrupt):
        generator.generate(**padded(5), streamer=(streamer := Recorder(interrupt)))
    assert streamer.seen[3:] == ["end"]
    with pytest.raises(tallow.ArgumentError, match="callback must not use the generator"):
        generator.generate(**padded(5), streamer=Recorder(lambda: generator.generate(**padded(2))))
    check_generation(generator, model, **padded(5))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (padded(LENGTH + 1), "601 tokens, but the generator was compiled with max_length=600"),
        (padded(LENGTH), "room for 0 new ones"),
        ({**padded(590), "max_new_tokens": 11}, "room for 10 new ones and not for 11"),
        ({**padded(590), "min_new_tokens": 20}, "has not ended .* pass max_new_tokens=10"),
        (padded(*[2] * 9), "9 sequences, but the generator was compiled with max_batch=8"),
        ({"input_ids": [[5], [VOCABULARY]]}, "sequence 1: .* id 131, which is outside the vocab"),
        ({"input_ids": [[-1]]}, "id -1"),
        ({"input_ids": [[0.5]]}, "`input_ids` must be integers"),
        ({"input_ids": [[5], [5, 6]]}, "`input_ids` must be a tensor"),
        ({"input_ids": [[5]], "attention_mask": [[0]]}, "prompt is empty"),
        ({"input_ids": [[5]], "attention_mask": [[1, 1]]}, r"`attention_mask` is \[1, 2\]"),
        ({"num_beams": 2}, "`num_beams`"),
        ({"typical_p": 0.5}, "`typical_p`"),
        ({"logits_processor": [print]}, "`logits_processor`"),
        ({"inputs_embeds": torch.ones(1, 1, 48)}, "`inputs_embeds`"),
        ({"max_new_token": 3}, "`max_new_token`"),
        ({"generation_config": hf.GenerationConfig(num_beams=4)}, "pass num_beams=1"),
        ({"max_new_tokens": 0}, "`max_new_tokens` must be an integer from 1"),
        ({**padded(5), "max_length": 5}, "`max_length` is 5"),
        ({"do_sample": True, "temperature": 0}, "`temperature` must be a number above 0"),
        ({"do_sample": True, "top_p": 1.5}, "`top_p` must be a number from 0 to 1"),
        ({"do_sample": True, "suppress_tokens": list(range(VOCABULARY))}, "no token can be drawn"),
        ({"forced_eos_token_id": 500}, "id 500"),
        ({"num_return_sequences": 2}, "needs do_sample=True"),
    ],
)
def test_bad_calls_are_refused_and_leave_it_usable(generator, model, arguments, message):
    with pytest.raises(tallow.ArgumentError, match=message):
        generator.generate(**arguments)
    check_generation(generator, model, **padded(3, 2), max_new_tokens=2)


def test_contexts_run_at_once_and_calls_on_one_take_turns(generator, model):
    prompts = [padded(30 + i, seed=i) for i in range(6)]
    contexts = [generator, generator.new_context(), copy.deepcopy(generator)] * 2
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda g, x: g.generate(**x).tolist(), contexts, prompts))
    assert results == [model.generate(**x).tolist() for x in prompts]
    check_generation(pickle.loads(pickle.dumps(generator)), model, **prompts[0])


def test_it_follows_its_model_while_that_exists_and_survives_nans():
    model = tiny_model("gpt2", n_layer=1, tie_word_embeddings=False)
    model.transformer.wte.weight[7] = torch.nan
    generator, inputs = tallow.compile_generator(model, max_length=30), torch.tensor([[5, 6]])
    model.generation_config.update(max_new_tokens=3, suppress_tokens=[7])
    with pytest.raises(tallow.ExecutionError, match="logits are NaN"):
        generator.generate(torch.tensor([[5, 6, 8, 9, 7]]))
    expected = model.generate(inputs)
    assert torch.equal(generator.generate(inputs), expected) and expected.shape == (1, 5)
    model.lm_head.weight.mul_(2)
    with pytest.raises(tallow.ChangedError, match="lm_head.weight"):
        generator.generate(inputs)
    reference = weakref.ref(model)
    del model
    gc.collect()
    assert reference() is None and torch.equal(generator.generate(inputs), expected)


def test_a_model_on_the_meta_device_takes_a_checkpoint(tmp_path):
    real = tiny_model("mixtral", num_hidden_layers=1)
    real.save_pretrained(tmp_path)
    before = sorted(tmp_path.iterdir())
    with torch.device("meta"):
        model = hf.AutoModelForCausalLM.from_config(real.config).eval()
    with pytest.raises(tallow.ArgumentError, match="needs a `checkpoint`"):
        tallow.compile_generator(model, max_length=30)
    generator = tallow.compile_generator(model, max_length=30, checkpoint=tmp_path, cpu="host")
    assert sorted(tmp_path.iterdir()) == before
    generator.save(tmp_path / "saved")
    check_generation(tallow.load(tmp_path / "saved"), real, **padded(6))


def test_the_tokenizer_goes_with_a_generator_that_is_saved_again(folder, tmp_path):
    tallow.load(folder).save(tmp_path)
    assert tallow.load(tmp_path).tokenizer("w8 w9").input_ids == [8, 9]


def test_the_c_example_gives_the_same_tokens(folder, model):
    [expected] = model.generate(torch.tensor([[5, 6, 7]]), max_new_tokens=9).tolist()
    printed = tool("tallow-generate-example", folder, 9, 5, 6, 7)
    assert list(map(int, printed.split())) == expected[3:]
    assert "outside the vocabulary" in tool("tallow-generate-example", folder, 9, 999, status=1)


def words(model, prompt):
    [tokens] = model.generate(torch.tensor([prompt]), max_new_tokens=4).tolist()
    return tokens[len(prompt) :], " ".join(f"w{x}" for x in tokens[len(prompt) :])


def test_the_command_streams_a_chat(folder, model, capsys, monkeypatch):
    command = ["generate", str(folder), "--max-new-tokens", "4"]
    first, text = words(model, [4, 8, 9, 5])
    done = subprocess.run(
        [sys.executable, "-m", "tallow", *command, "w8 w9"], capture_output=True, text=True
    )
    assert done.stdout == f"{text}\n" and "tokens a second" in done.stderr
    monkeypatch.setattr(sys, "stdin", io.StringIO("\ufeffw8 w9\r\n\nw10"))
    assert main(command) == 0
    second = words(model, [4, 8, 9, 4, *first, 4, 10, 5])[1]
    assert capsys.readouterr().out.splitlines() == [text, second]
    assert main([*command, "--raw", "w8"]) == 0
    assert capsys.readouterr().out == f"{words(model, [8])[1]}\n"
    assert main([*command, "w8 " * LENGTH]) == 1
    assert "max_length=600" in capsys.readouterr().err
