"""The C runtime and tallow-run refuse the layouts and the overlaps that Python refuses."""

import numpy as np
import pytest
import torch
from torch.export import Dim

import tallow
from commands import invoke, outputs, run
from tallow._bindings import runtime


def saved(folder, f, *examples, **options):
    tallow.compile(f, examples, **options).save(folder)
    return runtime.Module.from_folder(folder)


def first_of_storage(x):
    return x.as_strided((3,), (1,)) * 2


@pytest.mark.parametrize("dynamic", [None, ({0: Dim.AUTO, 1: Dim.AUTO},)])
@pytest.mark.parametrize("is_fortran", [False, True])
def test_only_the_examples_strides_are_taken(tmp_path, is_fortran, dynamic):
    rows = torch.randn(4, 5)
    columns = rows.t().contiguous().t()
    right, wrong = (columns, rows) if is_fortran else (rows, columns)
    module = saved(tmp_path, first_of_storage, right, dynamic_shapes=dynamic)
    expected = first_of_storage(right)
    assert torch.equal(invoke(module, right)[0], expected)
    assert outputs(tmp_path, [right.numpy()])[0].tolist() == expected.tolist()
    for other in (wrong, torch.randn(4, 10)[:, ::2], rows[:1].expand(4, 5)):
        with pytest.raises(tallow.ArgumentError, match="depends on its layout"):
            invoke(module, other)
    with pytest.raises(tallow.ArgumentError, match="byte_offset 4"):
        invoke(module, right, byte_offset=4)
    assert "depends on its layout" in run(tmp_path, [wrong.numpy()], status=1)
    assert outputs(tmp_path, [wrong.numpy()], "--example_layouts")[0].tolist() == expected.tolist()


def test_a_layout_that_no_file_can_have(tmp_path):
    f = first_of_storage
    x = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)
    saved(tmp_path, f, x)
    assert "--example_layouts" in run(tmp_path, [x.numpy()], status=1)
    assert outputs(tmp_path, [x.numpy()], "--example_layouts")[0].tolist() == f(x).tolist()


def test_a_view_is_told_to_come_with_its_storage(tmp_path):
    storage = torch.randn(20)
    x = storage.view(4, 5)[1:, 1:]
    module = saved(tmp_path, first_of_storage, x)
    assert torch.equal(invoke(module, storage)[0], first_of_storage(x))
    with pytest.raises(tallow.ArgumentError, match="pass all of that memory, flat"):
        invoke(module, x)
    assert "pass all of that memory, flat" in run(tmp_path, [x.numpy()], status=1)


def test_a_written_input_may_interleave_with_another_but_not_overlap(tmp_path):
    def f(x, y):
        return x.add_(y).sum()

    module = saved(tmp_path, f, torch.ones(3, 2), torch.ones(3, 2))
    memory = torch.arange(12.0).view(3, 4)
    twin = memory.clone()
    actual = invoke(module, memory[:, :2], memory[:, 2:])[0]
    torch.testing.assert_close((actual, memory), (f(twin[:, :2], twin[:, 2:]), twin))
    for y in (memory[:, :2], memory[:, 1:3], memory[2, 1:3].expand(3, 2)):
        with pytest.raises(tallow.ArgumentError, match="must not share memory with input 1"):
            invoke(module, memory[:, :2], y)
    for x in (memory[0, :2].expand(3, 2), memory[0].unfold(0, 2, 1)):
        with pytest.raises(tallow.ArgumentError, match="share memory with each other"):
            invoke(module, x, torch.ones(3, 2))
    assert torch.equal(memory, twin)
    x = np.asfortranarray(np.arange(6, dtype="f4").reshape(3, 2))
    assert outputs(tmp_path, [x, x], count=2)[1].tolist() == (x + x).tolist()
