"""The on-disk compile cache."""

import os
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch

import tallow
from tallow._bindings.compiler import Program
from tallow._compile import cache


@pytest.fixture(autouse=True)
def entries(tmp_path, monkeypatch):
    """Turns on an empty cache, and gives a function that lists it."""
    monkeypatch.setenv("TALLOW_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("TALLOW_CACHE_MB")
    return lambda: sorted((tmp_path / "cache").glob("*/*"))


def fetch(folder, source=b"graph", options="cpu", code=b"code"):
    """Gives the code that came, and whether it was generated."""
    generate = mock.Mock(side_effect=lambda path: path.write_bytes(code))
    cache.write_code(folder / "out", source, options, generate)
    return (folder / "out").read_bytes(), generate.called


def test_a_hit_compiles_nothing_and_takes_the_new_weights(entries):
    x, first, second = torch.randn(2, 4), torch.nn.Linear(4, 3), torch.nn.Linear(4, 3)
    earlier = tallow.compile(first, (x,))
    with (
        mock.patch.object(Program, "run", side_effect=AssertionError),
        mock.patch.object(Program, "write_shared_object", side_effect=AssertionError),
    ):
        later = tallow.compile(second, (x,))
    torch.testing.assert_close((earlier(x), later(x)), (first(x), second(x)))
    assert len(entries()) == 1

    torch.testing.assert_close(tallow.compile(first, (x[0],))(x[0]), first(x[0]))
    assert len(entries()) == 2


def test_the_key_covers_the_graph_the_options_and_the_compiler(tmp_path):
    assert fetch(tmp_path) == (b"code", True)
    assert fetch(tmp_path, code=b"other") == (b"code", False)
    assert fetch(tmp_path, source=b"another graph")[1]
    assert fetch(tmp_path, options="another target")[1]

    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libTallow.so").write_bytes(b"another build")
    with (
        mock.patch("tallow_native.PREFIX", tmp_path),
        mock.patch.object(cache, "_compiler_and_cpu", cache._compiler_and_cpu.__wrapped__),
    ):
        assert fetch(tmp_path)[1]


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda x: x[:-1], lambda x: x[:-1] + b"?", lambda x: b"?" + x]
)
def test_a_damaged_entry_is_rebuilt(tmp_path, entries, damage):
    fetch(tmp_path)
    [entry] = entries()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [fetch(tmp_path), fetch(tmp_path)] == [(b"code", True), (b"code", False)]


def test_an_entry_under_another_name_is_not_taken(tmp_path, entries):
    fetch(tmp_path, source=b"one", code=b"1")
    [one] = entries()
    fetch(tmp_path, source=b"two", code=b"2")
    [two] = set(entries()) - {one}
    one.replace(two)
    assert fetch(tmp_path, source=b"two", code=b"2") == (b"2", True)


def test_the_entry_that_was_used_longest_ago_goes(tmp_path, entries, monkeypatch):
    monkeypatch.setenv("TALLOW_CACHE_MB", "1")
    code = bytes(400_000)
    for source in (b"old but used", b"unused"):
        fetch(tmp_path, source, code=code)
    for entry in entries():
        os.utime(entry, (0, 0))
    fetch(tmp_path, b"old but used")
    fetch(tmp_path, b"new", code=code)
    generated = [fetch(tmp_path, source)[1] for source in (b"old but used", b"new", b"unused")]
    assert generated == [False, False, True]


@pytest.mark.filterwarnings("ignore:Tallow cannot write")
def test_writers_readers_and_trimmers_at_once(tmp_path, monkeypatch):
    """They share nothing but the folder, as processes do. test_distributed.py has real ones."""
    monkeypatch.setenv("TALLOW_CACHE_MB", "1")

    def work(worker):
        (folder := tmp_path / str(worker)).mkdir()
        for turn in range(40):
            source = bytes([turn % 5])
            assert fetch(folder, source, code=source * 300_000)[0] == source * 300_000

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_settings(tmp_path, entries, monkeypatch):
    monkeypatch.setenv("TALLOW_CACHE_MB", "0")
    assert fetch(tmp_path)[1]
    assert not entries()

    monkeypatch.setenv("TALLOW_CACHE_MB", "1G")
    with pytest.raises(tallow.ArgumentError, match="TALLOW_CACHE_MB"):
        fetch(tmp_path)

    monkeypatch.delenv("TALLOW_CACHE_MB")
    monkeypatch.setenv("TALLOW_CACHE_DIR", str(tmp_path / "out" / "below a file"))
    with pytest.warns(RuntimeWarning, match="cannot write its cache"):
        assert fetch(tmp_path) == (b"code", True)

    monkeypatch.delenv("TALLOW_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    fetch(tmp_path)
    assert list(tmp_path.glob("tallow/*/*"))
