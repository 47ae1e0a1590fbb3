"""Random ops cannot give eager's numbers, so these tests check their distributions and streams."""

import pytest
import torch
import torch.nn.functional as F

import tallow

COUNT = 40_000


def assert_distributed(sample, cdf):
    """The Kolmogorov-Smirnov test, at a level of one in a million."""
    expected = cdf(sample.double().flatten().sort().values)
    observed = torch.linspace(0, 1, len(expected), dtype=torch.float64)
    assert (expected - observed).abs().max() < 2.7 / len(expected) ** 0.5


def assert_frequencies(sample, chances):
    counts = sample.long().flatten().bincount(minlength=len(chances))
    expected = torch.tensor(chances) * sample.numel()
    assert ((counts - expected).abs() <= 5 * expected.sqrt()).all()


def test_distributions(each_target):
    def f(x):
        weights = torch.tensor([1.0, 0.0, 3.0, 4.0])
        return {
            "rand": torch.rand_like(x),
            "half": torch.rand(COUNT, dtype=torch.bfloat16),
            "uniform": x.double().uniform_(-2, 6),
            "randn": torch.randn(COUNT // 8, 8),
            "normal": torch.normal(x + 3, 2.0),
            "complex": torch.randn(COUNT, dtype=torch.complex64),
            "exponential": x.clone().exponential_(2),
            "randint": torch.randint(-1, 3, (COUNT,)),
            "bernoulli": torch.bernoulli(x + 0.25),
            "dropout": F.dropout(x + 3, 0.25),
            "randperm": torch.randperm(100),
            "replaced": weights.multinomial(COUNT, replacement=True),
            "distinct": weights.expand(COUNT, 4).multinomial(3),
        }

    x = torch.zeros(COUNT)
    drawn = tallow.compile(f, (x,))(x)
    for name, eager in f(x).items():
        assert (drawn[name].dtype, drawn[name].shape) == (eager.dtype, eager.shape)
    assert_distributed(drawn["rand"], lambda x: x)
    assert_distributed(drawn["half"], lambda x: x)
    assert drawn["half"].max() < 1
    assert_distributed(drawn["uniform"], lambda x: (x + 2) / 8)
    assert_distributed(drawn["randn"], torch.special.ndtr)
    assert_distributed((drawn["normal"] - 3) / 2, torch.special.ndtr)
    assert_distributed(torch.view_as_real(drawn["complex"]) * 2**0.5, torch.special.ndtr)
    assert_distributed(drawn["exponential"], lambda x: -torch.expm1(-2 * x))
    assert_frequencies(drawn["randint"] + 1, [0.25] * 4)
    assert_frequencies(drawn["bernoulli"], [0.75, 0.25])
    assert_frequencies(drawn["dropout"], [0.25, 0, 0, 0, 0.75])
    assert sorted(drawn["randperm"].tolist()) == list(range(100)) != drawn["randperm"].tolist()
    assert_frequencies(drawn["replaced"], [1 / 8, 0, 3 / 8, 1 / 2])
    assert_frequencies(drawn["distinct"][:, 0], [1 / 8, 0, 3 / 8, 1 / 2])
    assert_frequencies(drawn["distinct"], [1 / 3, 0, 1 / 3, 1 / 3])


def test_draws_are_fresh_but_repeat_under_a_seed(each_target):
    def f(x):
        def trip(i, rows):
            return i + 1, torch.cat([rows[1:], torch.rand(1, 8)])

        _, rows = torch.while_loop(lambda i, rows: i < 3, trip, (torch.tensor(0), x))
        return torch.cat([rows, torch.rand_like(x), torch.rand_like(x)])

    x = torch.zeros(3, 8)
    compiled = tallow.compile(f, (x,))
    torch.manual_seed(1)
    both = torch.cat([compiled(x), compiled(x)])
    assert both.unique().numel() == both.numel()
    torch.manual_seed(1)
    assert torch.equal(torch.cat([compiled(x), compiled(x)]), both)


def test_a_bad_probability_is_an_error(each_target):
    compiled = tallow.compile(lambda p: torch.bernoulli(p), (torch.zeros(3),))
    with pytest.raises(tallow.ExecutionError, match="from 0 to 1"):
        compiled(torch.tensor([0.5, 1.5, 0]))


def test_the_generator_is_philox(each_target):
    """The published answer for a key and a counter of zeros begins 6627e8d5 e169c58d."""
    text = tallow.export_mlir(lambda: torch.rand(1, dtype=torch.float64), (), output="linalg")
    seeded = tallow.compile_mlir(text.replace('"tallow.seed"', '"seed"'))
    assert seeded(0).item() == (0xE169C58D_6627E8D5 >> 11) / 2**53
