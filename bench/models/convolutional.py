"""Segmentation, diffusion, detection and classification with 2-d and 3-d convolutions."""

import itertools
from typing import Any

import torch
import torch.nn.functional as F
import transformers as hf
from torch import Tensor, nn

from bench.models.registry import model
from bench.workloads import FirstOutput, Workload, with_statistics


def _unit(inner: int, outer: int, size: int = 3, stride: Any = 1, rank: int = 2) -> nn.Sequential:
    convolution, norm = (nn.Conv2d, nn.BatchNorm2d) if rank == 2 else (nn.Conv3d, nn.BatchNorm3d)
    return nn.Sequential(
        convolution(inner, outer, size, stride, size // 2, bias=False), norm(outer)
    )


class _UNet(nn.Module):
    def __init__(self, channels: int, widths: list[int], rank: int) -> None:
        super().__init__()

        def block(inner: int, outer: int) -> nn.Module:
            first, second = _unit(inner, outer, rank=rank), _unit(outer, outer, rank=rank)
            return nn.Sequential(first, nn.ReLU(), second, nn.ReLU())

        transposed = nn.ConvTranspose2d if rank == 2 else nn.ConvTranspose3d
        rising = list(itertools.pairwise(reversed(widths)))
        self.down = nn.ModuleList(block(*x) for x in itertools.pairwise([channels, *widths]))
        self.pool = nn.MaxPool2d(2) if rank == 2 else nn.MaxPool3d(2)
        self.grow = nn.ModuleList(transposed(*x, 2, 2) for x in rising)
        self.up = nn.ModuleList(block(*x) for x in rising)
        self.head = _unit(widths[0], 4, 1, rank=rank)

    def forward(self, x: Tensor) -> Any:
        skips: list[Tensor] = []
        for block in self.down:
            skips.append(x := block(self.pool(x) if skips else x))
        for grow, block, skip in zip(self.grow, self.up, skips[-2::-1], strict=True):
            x = block(torch.cat([skip, grow(x)], 1))
        return self.head(x)


@model((0, 2, 3))
def unet() -> Workload:
    return with_statistics(_UNet(3, [32, 64, 128, 256], 2), torch.randn(1, 3, 160, 160))


@model((0,), held_out=True)
def unet_3d() -> Workload:
    return with_statistics(_UNet(1, [16, 32, 64], 3), torch.randn(1, 1, 32, 48, 48))


class _DiffusionBlock(nn.Module):
    """A residual block with group norms, and then perhaps attention among the pixels."""

    def __init__(self, inner: int, outer: int, attends: bool = False) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.GroupNorm(32, x), nn.SiLU(), nn.Conv2d(x, outer, 3, padding=1))
            for x in (inner, outer)
        )
        self.time = nn.Linear(256, outer)
        self.skip = nn.Identity() if inner == outer else nn.Conv2d(inner, outer, 1)
        self.attends = attends
        if attends:
            self.norm = nn.GroupNorm(32, outer)
            self.qkv = nn.ModuleList(nn.Linear(outer, outer) for _ in "qkv")
            self.out = nn.Linear(outer, outer)

    def forward(self, x: Tensor, time: Tensor | None = None) -> Any:
        y = self.first(x)
        if time is not None:
            y = y + self.time(F.silu(time))[..., None, None]
        x = self.skip(x) + self.second(y)
        if not self.attends:
            return x
        pixels = self.norm(x).flatten(2).transpose(1, 2)
        q, k, v = (f(pixels).unflatten(2, (-1, 64)).transpose(1, 2) for f in self.qkv)
        mixed = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        return x + self.out(mixed).transpose(1, 2).reshape(x.shape)


class _Denoiser(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.time = nn.Sequential(nn.Linear(128, 256), nn.SiLU(), nn.Linear(256, 256))
        self.stem = nn.Conv2d(4, 128, 3, padding=1)
        down, up = [(128, 128), (128, 256), (256, 256)], [(512, 256), (512, 256), (384, 128)]
        self.down = nn.ModuleList(_DiffusionBlock(a, b, b > 128) for a, b in down)
        self.shrink = nn.ModuleList(nn.Conv2d(b, b, 3, 2, 1) for _, b in down)
        self.middle = _DiffusionBlock(256, 256, True)
        self.up = nn.ModuleList(_DiffusionBlock(a, b, b > 128) for a, b in up)
        self.head = nn.Sequential(nn.GroupNorm(32, 128), nn.SiLU(), nn.Conv2d(128, 4, 3, padding=1))

    def forward(self, x: Tensor, step: Tensor) -> Any:
        angles = step[:, None] * 1e-4 ** (torch.arange(64) / 64)
        time, x, skips = self.time(torch.cat([angles.sin(), angles.cos()], 1)), self.stem(x), []
        for block, shrink in zip(self.down, self.shrink, strict=True):
            skips.append(block(x, time))
            x = shrink(skips[-1])
        x = self.middle(x, time)
        for block in self.up:
            x = block(torch.cat([F.interpolate(x, scale_factor=2), skips.pop()], 1), time)
        return self.head(x)


@model((0, 2, 3), (0,))
def diffusion_unet() -> Workload:
    return _Denoiser(), (torch.randn(2, 4, 32, 32), torch.tensor([7.0, 7.0]))


@model((0, 2, 3), held_out=True)
def vae_decoder() -> Workload:
    layers: list[nn.Module] = [nn.Conv2d(4, 256, 3, padding=1), _DiffusionBlock(256, 256, True)]
    for inner, outer in itertools.pairwise([256, 128, 64, 32]):
        resize = nn.Upsample(scale_factor=2), nn.Conv2d(outer, outer, 3, padding=1)
        layers += _DiffusionBlock(inner, outer), *resize
    layers += nn.GroupNorm(32, 32), nn.SiLU(), nn.Conv2d(32, 3, 3, padding=1)
    return nn.Sequential(*layers), (torch.randn(1, 4, 24, 24),)


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Any:
        return x + super().forward(x)


@model((0, 2, 3))
def style_transfer() -> Workload:
    """Johnson's network: reflected padding, instance norms and transposed convolutions."""

    def unit(inner: int, outer: int, size: int, stride: int = 1) -> list[nn.Module]:
        convolution = nn.Conv2d(inner, outer, size, stride, size // 2, padding_mode="reflect")
        return [convolution, nn.InstanceNorm2d(outer, affine=True), nn.ReLU()]

    layers = [*unit(3, 32, 9), *unit(32, 64, 3, 2), *unit(64, 128, 3, 2)]
    layers += (Residual(*unit(128, 128, 3), *unit(128, 128, 3)[:2]) for _ in range(5))
    for inner, outer in (128, 64), (64, 32):
        layers += nn.ConvTranspose2d(inner, outer, 3, 2, 1, 1), nn.InstanceNorm2d(outer), nn.ReLU()
    return nn.Sequential(*layers, unit(32, 3, 9)[0]), (torch.randn(1, 3, 192, 192),)


def _silu_unit(inner: int, outer: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    return _unit(inner, outer, size, stride).append(nn.SiLU())


class _SplitStage(nn.Module):
    """Half of the channels pass through bottlenecks, and all that they give is joined."""

    def __init__(self, inner: int, outer: int, depth: int = 1) -> None:
        super().__init__()
        half = outer // 2
        self.enter, self.leave = (
            _silu_unit(inner, outer, 1),
            _silu_unit(half * (2 + depth), outer, 1),
        )
        self.blocks = nn.ModuleList(
            Residual(_silu_unit(half, half), _silu_unit(half, half)) for _ in range(depth)
        )

    def forward(self, x: Tensor) -> Any:
        parts = list(self.enter(x).chunk(2, 1))
        for block in self.blocks:
            parts.append(block(parts[-1]))
        return self.leave(torch.cat(parts, 1))


class _Detector(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = _silu_unit(3, 16, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(_silu_unit(x, 2 * x, 3, 2), _SplitStage(2 * x, 2 * x, depth))
            for x, depth in ((16, 1), (32, 2), (64, 2), (128, 1))
        )
        self.squeeze, self.pyramid = _silu_unit(256, 128, 1), _silu_unit(512, 256, 1)
        self.neck = nn.ModuleList([_SplitStage(384, 128), _SplitStage(192, 64)])
        self.heads = nn.ModuleList(
            nn.Sequential(_silu_unit(x, 80), _silu_unit(80, 80), nn.Conv2d(80, 64 + 80, 1))
            for x in (256, 128, 64)
        )

    def forward(self, x: Tensor) -> Tensor:
        maps = list(itertools.accumulate(self.stages, lambda y, f: f(y), initial=self.stem(x)))
        pooled = [self.squeeze(maps.pop())]
        for _ in range(3):
            pooled.append(F.max_pool2d(pooled[-1], 5, 1, 2))
        levels = [self.pyramid(torch.cat(pooled, 1))]
        for stage in self.neck:
            grown = F.interpolate(levels[-1], scale_factor=2)
            levels.append(stage(torch.cat([grown, maps.pop()], 1)))
        raw = torch.cat([f(y).flatten(2) for f, y in zip(self.heads, levels, strict=True)], 2)
        bins, classes = raw.split([64, 80], 1)
        sides = (bins.unflatten(1, (4, 16)).softmax(2) * torch.arange(16)[:, None]).sum(2)
        return torch.cat([sides, classes.sigmoid()], 1)


@model((0, 2, 3))
def yolo() -> Workload:
    """A detector with the stages and widths of YOLOv8n."""
    return with_statistics(_Detector(), torch.randn(1, 3, 416, 416))


@model((0, 2))
def resnet_3d() -> Workload:
    """A video classifier of ten layers."""
    layers: list[nn.Module] = [nn.Conv3d(3, 64, (3, 7, 7), (1, 2, 2), (1, 3, 3)), nn.ReLU()]
    for inner, outer in itertools.pairwise([64, 64, 128, 256]):
        first, second = _unit(outer, outer, rank=3), _unit(outer, outer, rank=3)
        layers += _unit(inner, outer, 3, 2, 3), nn.ReLU(), Residual(first, nn.ReLU(), second)
    layers += nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(256, 400)
    return with_statistics(nn.Sequential(*layers), torch.randn(1, 3, 16, 112, 112))


@model((0, 2, 3))
def convnext() -> Workload:
    config = hf.ConvNextConfig(num_labels=1000, layer_scale_init_value=0.5)
    return FirstOutput(hf.ConvNextForImageClassification(config)), (torch.randn(1, 3, 224, 224),)


@model((0,))
def efficientnet() -> Workload:
    sizes = {"width_coefficient": 1.0, "depth_coefficient": 1.0, "hidden_dim": 1280}
    network = hf.EfficientNetForImageClassification(hf.EfficientNetConfig(num_labels=1000, **sizes))
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.reset_parameters()  # Transformers draws their scales near zero.
    return with_statistics(FirstOutput(network), torch.randn(1, 3, 224, 224))


@model((0, 2, 3), held_out=True)
def regnet() -> Workload:
    """RegNetY-4GF, whose convolutions have groups of 64 channels."""
    network = hf.RegNetForImageClassification(hf.RegNetConfig(num_labels=1000))
    return with_statistics(FirstOutput(network), torch.randn(1, 3, 224, 224))


@model((0,), held_out=True)
def deeplab() -> Workload:
    config = hf.MobileNetV2Config(output_stride=8, num_labels=21)
    network = FirstOutput(hf.MobileNetV2ForSemanticSegmentation(config))
    resize = nn.Upsample(scale_factor=8, mode="bilinear")
    return with_statistics(nn.Sequential(network, resize), torch.randn(1, 3, 256, 256))
