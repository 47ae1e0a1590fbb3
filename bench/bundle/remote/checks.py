"""Holds compiled results against those that were recorded, or against eager PyTorch's here."""

import contextlib
import copy
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.bundle.remote.cases import Case
from bench.bundle.remote.jobs import WrongError
from bench.bundle.remote.programs import Code, peer_device
from tallow._bindings import runtime
from tallow._closeness import tensor_difference, widen_tensor
from tallow_runtime.generator import Generator

_CALLS = 3  # The second builds a CUDA graph, and the third gives it new addresses.


def function_of(module: runtime.Module) -> runtime.Function:
    return runtime.Function(module, module.names[0])


def placed(function: runtime.Function, inputs: Sequence[Tensor]) -> list[Tensor]:
    """Vulkan takes only tensors on the CPU."""
    return [x.to(peer_device() if function.takes_cuda else "cpu") for x in inputs]


def probe(code: Code) -> str:
    """Gives the name of the device."""
    module = code.compile(code.weights())
    _compare_with_record(code, module)
    name = module.device_name()
    if "llvmpipe" in name and torch.cuda.is_available():
        raise WrongError(f"it started on {name}, and not on the GPU")
    return name


def _compare_with_record(code: Code, module: runtime.Module) -> None:
    data = code.data
    results = zip(data["labels"], function_of(module)(data["inputs"]), strict=True)
    faults = [
        f"{label} {fault}"
        for (label, x), y, precise in zip(results, data["expected"], data["precise"], strict=True)
        if (fault := tensor_difference(x, y, functools.partial(_itself, precise)))
    ]
    if faults:
        raise WrongError("\n".join([f"{len(faults)} of {len(data['labels'])} are wrong", *faults]))


def _itself(value: Any) -> Any:
    return value


def check_sample(code: Code) -> str:
    _compare_with_record(code, code.compile(code.weights()))
    return f"{len(code.data['labels'])} results"


def generate(generator: Generator, prompt: Tensor, count: int) -> Any:
    options = {"max_new_tokens": count, "min_new_tokens": count, "do_sample": False}
    return generator.generate(prompt.numpy(), **options)


def check_generator(code: Code) -> str:
    """One whose weights are made up has no record, and only has to run."""
    generator = Generator(code.compile(code.weights()), runtime.thread_count)
    prompt, expected = code.data["prompt"], code.data["expected"]
    if expected is None:
        generate(generator, prompt, _CALLS)
        return f"compiled in {code.compile_seconds:.0f} s"
    tokens = generate(generator, prompt, expected.shape[1] - prompt.shape[1])
    if not np.array_equal(tokens, expected.numpy()):
        raise WrongError(f"the tokens are {tokens.tolist()}, not {expected.tolist()}")
    return f"{tokens.size - prompt.numel()} tokens"


@contextlib.contextmanager
def _exact_sums() -> Iterator[None]:
    """By default cuBLAS may add halves in half precision."""
    matmul = torch.backends.cuda.matmul
    matmul.allow_fp16_reduced_precision_reduction = False
    matmul.allow_bf16_reduced_precision_reduction = False
    yield
    matmul.allow_fp16_reduced_precision_reduction = True
    matmul.allow_bf16_reduced_precision_reduction = True


def _as_list(results: Any) -> list[Tensor]:
    return [results] if isinstance(results, Tensor) else list(results)


def _compare_with_eager(actual: list[Tensor], model: Any, inputs: list[Tensor]) -> str | None:
    @functools.cache
    def precise() -> list[Tensor]:
        return _as_list(copy.deepcopy(model).double()(*map(widen_tensor, inputs)))

    with _exact_sums():
        expected = _as_list(model(*inputs))
    for i, (x, y) in enumerate(zip(actual, expected, strict=True)):
        reference = functools.partial(lambda i: precise()[i], i)
        if fault := tensor_difference(x.to(y.device), y, reference):
            return f"result {i} {fault}"
    return None


def find_fault(
    function: runtime.Function, case: Case, model: Any, inputs: Sequence[Tensor]
) -> str | None:
    """Each call has other values in other memory, and other sizes if the case takes them."""
    kept = []
    for call in range(_CALLS):
        first, *rest = (x.roll(call, -1) for x in inputs)
        given = [first[..., 5 * call :].contiguous() if case.dynamic_shapes else first, *rest]
        own = placed(function, given)
        kept.append((own, actual := function(own)))
        if case.peer and call < _CALLS - 1:  # A large one's reference is dear.
            continue
        if fault := _compare_with_eager(actual, model, given):
            return f"in call {call + 1}, {fault}"
    return None


def check_model(code: Code, case: Case, *, is_toy: bool) -> str:
    """A timed case is only compiled: its reference would take too much memory beside others."""
    model, inputs = case.build(peer_device(), is_toy=is_toy)
    weights = code.weights(model)
    if case.peer:
        del model, inputs
        torch.cuda.empty_cache()
        code.compile(weights)
        return f"compiled in {code.compile_seconds:.0f} s"
    if fault := find_fault(function_of(code.compile(weights)), case, model, inputs):
        raise WrongError(fault)
    return f"{_CALLS} calls"
