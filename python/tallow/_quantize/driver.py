"""Quantises a model in place, one parameter at a time."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from tallow._quantize import layers, statistics, transforms
from tallow._quantize.convolutions import correct_bias, make_static
from tallow._quantize.recipes import Recipes
from tallow._quantize.report import Entry, QuantizationReport
from tallow._quantize.rounding import Format, round_matrix
from tallow._quantize.running import Runner, Sample, find_writer
from tallow._quantize.sites import Role, Site, find_sites
from tallow._quantize.statistics import Group
from tallow._quantize.weights import ChannelTransform, QuantizedWeight, TransformedWeight

BITS = {"int8": 8, "int4": 4}
_HESSIAN_BYTES = 1 << 30  # that one pass over the samples gathers

Store = Callable[[Iterable[tuple[int, Tensor]]], dict[int, Tensor]]


@dataclass
class _Job:
    site: Site
    form: Format
    transform: ChannelTransform | None = None
    importance: Tensor | None = None
    hessian: Tensor | None = None

    def weight(self) -> QuantizedWeight:
        site, form = self.site, self.form
        prepare = self.transform.transform_rows if self.transform else Tensor.float
        codes, scale = round_matrix(site.matrix, form, prepare, self.importance, self.hessian)
        shape = list(site.parameter.shape)
        if site.has(Role.CONVOLUTION):
            codes, scale = codes.reshape(shape), scale.reshape(-1, *[1] * len(shape[1:]))
            block = [1, *shape[1:]]
        else:
            del shape[site.input_dim]
            block = [1] * len(shape)
            block.insert(site.input_dim, min(form.block or codes.shape[1], codes.shape[1]))
            codes, scale = (
                x.unflatten(0, shape).movedim(-1, site.input_dim) for x in (codes, scale)
            )
        least, most = form.limits
        settings: Any = {"block_size": block, "quant_min": least, "quant_max": most}
        if self.transform:
            return TransformedWeight(self.transform, codes, scale, **settings)
        return QuantizedWeight(codes, scale, **settings)

    def formats(self, is_static: bool) -> tuple[str, str]:
        """Of the weights and of the activations, in words."""
        block, transform = self.form.block, self.transform
        words = [f"{self.form.bits} bits " + (f"in blocks of {block}" if block else "per channel")]
        words += ["equalised"] * bool(transform and transform.scale is not None)
        words += ["rotated"] * bool(transform)
        words += ["compensated"] * (self.hessian is not None)
        activations = "8 bits, static" if is_static else "float"
        if self.site.has(Role.LINEAR):
            activations = f"8 bits in blocks of {block}" if block else "8 bits per token"
        return ", ".join(words), activations


class _Planner:
    """Runs the samples, and makes a job of each site."""

    def __init__(
        self,
        model: nn.Module,
        sites: Sequence[Site],
        bits: int,
        samples: Sequence[Sample] | None,
        release: Callable[[], None],
    ) -> None:
        self._sites, self._release = sites, release
        self._compensates = bits < 8 and samples is not None
        self._recipes = Recipes(sites, bits, is_calibrated=samples is not None)
        self._rotation = transforms.hadamard(sites[0].parameter.device)
        self._groups: list[Group] = []
        self.static: dict[Site, Tensor] = {}  # the means of the input channels
        if (entry := find_writer(model) if samples is None else model) is None:
            return
        runner = Runner(model, sites, release)
        if samples and (convolutions := [x for x in sites if x.has(Role.CONVOLUTION)]):
            self.static = make_static(model, runner, samples, convolutions)
        if linears := [x for x in sites if x.is_transformable]:
            self._run = runner, entry, samples or runner.write_texts(entry)
            self._groups = statistics.observe_groups(*self._run, linears)

    def jobs(self) -> Iterator[_Job]:
        for groups in self._passes():
            made = {x: self._transform(x) for x in groups}
            hessians = statistics.observe_hessians(*self._run, made) if self._compensates else {}
            for group, transform in made.items():
                importance = transforms.importance(transform, group.energy)
                hessian = hessians.pop(group, None)
                for site in group.sites:
                    form = self._recipes.choose(site, is_observed=True).form
                    yield _Job(site, form, transform, importance, hessian)
        observed = {site for group in self._groups for site in group.sites}
        for site in (x for x in self._sites if x not in observed):
            form, is_rotated = self._recipes.choose(site, is_observed=False)
            rotation = self._rotation.to(site.parameter.device)
            plain = ChannelTransform(site.inputs, None, rotation) if is_rotated else None
            yield _Job(site, form, plain)

    def _passes(self) -> Iterator[list[Group]]:
        """The groups, in lots whose Hessians fit in memory together."""
        lot: list[Group] = []
        for group in self._groups:
            if lot and sum(4 * len(x.energy) ** 2 for x in (*lot, group)) > _HESSIAN_BYTES:
                yield lot
                lot = []
            lot.append(group)
        yield from [lot] * bool(lot)

    def _transform(self, group: Group) -> ChannelTransform:
        scale = transforms.equalizing_scale(group.energy, [x.matrix for x in group.sites])
        self._release()
        return ChannelTransform(len(scale), scale, self._rotation.to(scale))


def _bytes(module: nn.Module) -> int:
    return sum(x.numel() * x.element_size() for x in (*module.parameters(), *module.buffers()))


def _split_finite(
    sites: Sequence[Site], release: Callable[[], None]
) -> tuple[list[Site], list[Site]]:
    parts: tuple[list[Site], list[Site]] = [], []
    for site in sites:
        parts[not all(x.isfinite() for x in site.parameter.aminmax())].append(site)
        release()
    return parts


@torch.inference_mode(False)
@torch.no_grad()
@torch.autocast("cpu", enabled=False)  # type: ignore[untyped-decorator]
def quantize_in_place(
    model: nn.Module,
    dtype: str,
    samples: Sequence[Sample] | None,
    release: Callable[[], None] = lambda: None,
    store: Store = dict,
) -> QuantizationReport:
    """Replaces parameters, and writes to none.

    `release` is called whenever the floats that were read are no longer needed. `store` takes the
    codes one tensor at a time, and may move them out of memory.
    """
    order = {name: i for i, (name, _) in enumerate(model.named_parameters())}
    bytes_before, (sites, left) = _bytes(model), find_sites(model)
    sites, others = _split_finite(sites, release)
    for site in others:
        left.append((site, "it has a NaN or an infinity"))
        own = nn.Parameter(site.parameter.clone(), site.parameter.requires_grad)
        for owner in site.owners:
            setattr(owner.module, owner.name, own)
    weights: list[QuantizedWeight] = []
    entries = []

    def codes() -> Iterator[tuple[int, Tensor]]:
        planner = _Planner(model, sites, BITS[dtype], samples, release)
        for job in planner.jobs():
            site, weight = job.site, job.weight()
            if site in planner.static:
                correct_bias(site, weight(), planner.static[site])
            release()
            for owner in site.owners:
                block = job.form.block if owner.role is Role.LINEAR else None
                layers.set_weight(owner.module, owner.name, weight, block)
            size = sum(x.nbytes for x in weight.buffers(recurse=False))
            formats = job.formats(site in planner.static)
            entries.append(Entry(site.name, *formats, site.parameter.nbytes, size))
            weights.append(weight)
            yield len(weights) - 1, weight.codes
            weight.codes = weight.codes.new_empty(0)

    for i, stored in store(codes() if sites else ()).items():
        weights[i].codes = stored
    for module in model.modules():
        # Otherwise it reads the weights of its linear layers, and never calls them.
        if isinstance(module, nn.TransformerEncoderLayer):
            module.activation_relu_or_gelu = 0

    sizes = {x: x.parameter.numel() * x.parameter.element_size() for x, _ in left}
    report = QuantizationReport(
        dtype,
        tuple(sorted(entries, key=lambda x: order[x.name])),
        tuple(Entry(x.name, f"left: {why}", "float", sizes[x], sizes[x]) for x, why in left),
        bytes_before,
        _bytes(model),
    )
    logging.getLogger("tallow").info("%s", report)
    return report
