"""Gives convolutions static 8-bit activations, and folds batch norms into them.

An activation is rounded on its way into the outermost module that passes it on to a convolution.
A residual block therefore rounds its input once, for its convolutions and for its shortcut.
"""

import contextlib
import functools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from tallow._quantize.running import Runner, Sample
from tallow._quantize.sites import CONVOLUTIONS, Site
from tallow._quantized_ops import dequantize
from tallow._torch import BatchNorm, pytree, version_counter

_BINS = 2048


def _round_input(least: int, most: int, module: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """Values beyond the range are clipped, and a NaN becomes 0."""
    if not args:
        return args
    x, scale = args[0], module.input_scale.float()
    codes = (x.float() * scale.reciprocal()).round().clamp(least, most).to(torch.int32)
    codes = codes.to(torch.int8 if least else torch.uint8)
    scale, block = scale.reshape([1] * x.dim()), [0] * x.dim()
    return dequantize(codes, scale, None, None, block, least, most, x.dtype), *args[1:]


class _Range:
    """Histograms of the magnitudes in an activation, one for each call."""

    def __init__(self) -> None:
        self.is_signed = False
        self.histograms: list[tuple[Tensor, float]] = []

    def add(self, x: Tensor) -> None:
        x = x.float().nan_to_num(0, 0, 0)
        self.is_signed |= bool((x < 0).any())
        if x.numel() and (peak := float(x.abs().max())):
            self.histograms.append((x.abs().histc(_BINS, 0, peak).cpu(), peak))

    @property
    def limits(self) -> tuple[int, int]:
        return (-127, 127) if self.is_signed else (0, 255)

    def best_scale(self) -> float:
        """The one with the least squared error, from clipping and from rounding."""
        peak = max(peak for _, peak in self.histograms)
        centres = (torch.arange(_BINS, dtype=torch.float32, device="cpu") + 0.5) / _BINS
        counts = torch.zeros_like(centres)
        for histogram, own_peak in self.histograms:
            counts.index_add_(0, (centres * (own_peak / peak * _BINS)).long(), histogram)
        ends = centres[_BINS // 16 :: 8, None] + 7.5 / _BINS
        clipping = ((centres - ends).clamp(min=0).square() * counts).sum(1)
        rounding = (ends[:, 0] / self.limits[1]).square() / 12 * counts[1:].sum()
        return peak * float(ends[(clipping + rounding).argmin()]) / self.limits[1]


@dataclass
class _Output:
    convolution: nn.Module
    norm: nn.Module | None = None
    uses: int = 0


@dataclass
class _Call:
    module: nn.Module
    input: Any
    version: int | None
    feeds: set[nn.Module]  # the convolutions that get this same input


def _version(x: Tensor | None) -> int | None:
    return None if x is None or x.is_inference() else version_counter(x)


class _Tracker(TorchFunctionMode):
    """Follows which modules hand a convolution its input, and who reads its output."""

    def __init__(self, convolutions: set[nn.Module]) -> None:
        super().__init__()
        self.outputs: list[_Output] = []
        self.calls: Counter[nn.Module] = Counter()
        self.feeds: dict[nn.Module, Counter[nn.Module]] = defaultdict(Counter)
        self._convolutions, self._by_tensor = convolutions, WeakIdKeyDictionary()
        self._stack: list[_Call] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        is_query = isinstance(result, int | torch.Size | torch.dtype | torch.device)
        if not is_query:
            self.use((args, kwargs))
        return result

    def use(self, values: Any) -> None:
        for x in pytree.tree_leaves(values):
            if isinstance(x, Tensor) and x in self._by_tensor:
                self._by_tensor[x].uses += 1

    def enter(self, module: nn.Module, args: Any) -> None:
        x = args[0] if args and isinstance(args[0], Tensor) else None
        self.calls[module] += 1
        self._stack.append(_Call(module, x, _version(x), set()))
        if x is not None and module in self._convolutions:
            for call in filter(lambda call: call.input is x, self._stack):
                call.feeds.add(module)
        if x is not None and isinstance(module, BatchNorm) and x in self._by_tensor:
            self._by_tensor[x].norm = module

    def leave(self, module: nn.Module, _: Any, result: Any) -> None:
        call = self._stack.pop()
        if call.feeds and _version(call.input) == call.version:
            self.feeds[module].update(call.feeds)
        if module in self._convolutions and isinstance(result, Tensor):
            self.outputs.append(self._by_tensor.setdefault(result, _Output(module)))

    @contextlib.contextmanager
    def following(self, model: nn.Module) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for module in model.modules():
                stack.enter_context(module.register_forward_pre_hook(self.enter))
                stack.enter_context(module.register_forward_hook(self.leave))
            with self:
                yield

    def rounder(self, convolution: nn.Module, model: nn.Module) -> nn.Module | None:
        """The outermost module whose input is always the convolution's. The model's own is kept."""
        count = self.calls[convolution]
        candidates = (x for x in model.modules() if x is not model or x is convolution)
        return next(
            (x for x in candidates if self.feeds[x][convolution] == self.calls[x] == count > 0),
            None,
        )

    def lone_norm(self, convolution: nn.Module) -> nn.Module | None:
        """The batch norm that alone reads the convolution's outputs, and reads nothing else."""
        outputs = [x for x in self.outputs if x.convolution is convolution]
        norm = outputs[0].norm if outputs else None
        is_alone = all(x.norm is norm and x.uses == 1 for x in outputs)
        return norm if norm and is_alone and self.calls[norm] == len(outputs) else None


def _is_plain(site: Site) -> bool:
    forward = type(site.owners[0].module).forward
    return len(site.owners) == 1 and forward in [x.forward for x in CONVOLUTIONS]


def _fold(model: nn.Module, site: Site, norm: Any) -> None:
    convolution: Any = site.owners[0].module
    is_fixed = not norm.training and norm.running_var is not None
    if not (_is_plain(site) and is_fixed and type(norm).forward is BatchNorm.forward):
        return
    statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
    weight, bias = nn.utils.fuse_conv_bn_weights(convolution.weight, convolution.bias, *statistics)
    site.parameter, convolution.weight, convolution.bias = weight, weight, bias
    for name, module in list(model.named_modules(remove_duplicate=False)):
        if module is norm:
            model.set_submodule(name, nn.Identity().eval())


def make_static(
    model: nn.Module, runner: Runner, samples: Sequence[Sample], sites: Sequence[Site]
) -> dict[Site, Tensor]:
    """Gives each input channel's mean, for the sites whose inputs are now rounded.

    A depthwise convolution's are not.
    """
    by_twin = {runner.twins[x.module]: site for site in sites for x in site.owners}
    originals = {twin: module for module, twin in runner.twins.items()}
    tracker = _Tracker(set(by_twin))
    with tracker.following(runner.model):
        for result in runner.run(model, samples):
            tracker.use(result)

    dense = (x for x, site in by_twin.items() if site.parameter.shape[1] > 1 or x.groups == 1)
    rounders = {x: originals[y] for x in dense if (y := tracker.rounder(x, runner.model))}
    ranges = {x: _Range() for x in rounders.values()}
    means: dict[nn.Module, list[Tensor]] = {x: [] for x in rounders}

    def add_mean(twin: Any, x: Tensor) -> None:
        channels = x.movedim(-len(twin.kernel_size) - 1, 0).flatten(1)
        means[twin].append(channels.float().mean(1).nan_to_num(0, 0, 0))

    with (
        runner.watching({x: own.add for x, own in ranges.items()}),
        runner.watching({originals[x]: functools.partial(add_mean, x) for x in rounders}),
    ):
        for _ in runner.run(model, samples):
            pass

    for twin, site in by_twin.items():
        if norm := tracker.lone_norm(twin):
            _fold(model, site, originals[norm])
    ranges = {module: x for module, x in ranges.items() if x.histograms}
    for module, own in ranges.items():
        scale = torch.tensor(
            own.best_scale(), dtype=torch.float32, device=sites[0].parameter.device
        )
        module.register_buffer("input_scale", scale)
        module.register_forward_pre_hook(functools.partial(_round_input, *own.limits))
    return {by_twin[x]: torch.stack(means[x]).mean(0) for x, y in rounders.items() if y in ranges}


def correct_bias(site: Site, rounded: Tensor, means: Tensor) -> None:
    """Takes out what the weight's rounding adds to the output's mean."""
    convolution: Any = site.owners[0].module
    if not _is_plain(site):
        return
    errors = (rounded - site.parameter).flatten(2).sum(2).unflatten(0, (convolution.groups, -1))
    shift = (errors * means.view(convolution.groups, 1, -1)).sum(2).flatten()
    bias = -shift if convolution.bias is None else convolution.bias - shift
    convolution.bias = nn.Parameter(bias.to(site.parameter.dtype), site.parameter.requires_grad)
