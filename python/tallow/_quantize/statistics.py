"""Measures the inputs of linear layers."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from tallow._quantize.running import Runner, Sample
from tallow._quantize.sites import Role, Site
from tallow._quantize.weights import ChannelTransform

_LEAST_TOKENS = 16  # Fewer say too little.
_MOST_ENERGY = 4  # times that of the median token


@dataclass(eq=False)
class Group:
    """Linear layers that have the same input."""

    energy: Tensor  # the sum of each channel's squares
    sites: list[Site] = field(default_factory=list)
    tokens: int = 0


def _tokens(x: Tensor) -> Tensor:
    """The finite rows. A few tokens have huge ones, which are scaled down to count as others do."""
    rows = x.reshape(-1, x.shape[-1]).float()
    energy = rows.square().sum(1)
    is_useful = energy.isfinite() & (energy > 0)
    rows, energy = rows[is_useful], energy[is_useful, None]
    return rows * (energy.median() * _MOST_ENERGY / energy).clamp(max=1).sqrt()


def _linears(site: Site) -> Iterator[nn.Module]:
    return (x.module for x in site.owners if x.role is Role.LINEAR)


def observe_groups(
    runner: Runner, entry: nn.Module, samples: Sequence[Sample], sites: Sequence[Site]
) -> list[Group]:
    """Leaves out the sites that the samples hardly reach."""
    by_input = WeakIdKeyDictionary()
    groups: dict[Site, Group] = {}

    def observe(site: Site, x: Tensor) -> None:
        if site not in groups:
            groups[site] = by_input.setdefault(x, Group(x.new_zeros(x.shape[-1]).float()))
            groups[site].sites.append(site)
        if (group := groups[site]).sites[0] is site:
            group.energy += (rows := _tokens(x)).square().sum(0)
            group.tokens += len(rows)

    with runner.watching({x: functools.partial(observe, y) for y in sites for x in _linears(y)}):
        for _ in runner.run(entry, samples):
            by_input.clear()
    return [x for x in dict.fromkeys(groups.values()) if x.tokens >= _LEAST_TOKENS]


def observe_hessians(
    runner: Runner,
    entry: nn.Module,
    samples: Sequence[Sample],
    transforms: dict[Group, ChannelTransform],
) -> dict[Group, Tensor]:
    """The sums of the outer products of the transformed inputs."""
    sums: dict[Group, Tensor] = {}

    def observe(group: Group, x: Tensor) -> None:
        rows = transforms[group](_tokens(x))
        if group not in sums:
            sums[group] = rows.new_zeros(rows.shape[1], rows.shape[1])
        sums[group].addmm_(rows.T, rows)

    observers = {x: functools.partial(observe, y) for y in transforms for x in _linears(y.sites[0])}
    with runner.watching(observers):
        for _ in runner.run(entry, samples):
            pass
    return sums
