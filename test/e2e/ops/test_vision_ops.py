"""torchvision's ops and ONNX Runtime's rotary embedding agree with plain PyTorch versions."""

import functools
import itertools
import math

import pytest
import torch
import torch.nn.functional as F

from op_calls import cases_of, check_cases, f, onnx, torchvision


def nms(boxes, scores, threshold):
    def area(box):
        return (box[2:] - box[:2]).clamp(min=0).prod()

    def overlap(x, y):
        shared = area(torch.cat([x[:2].maximum(y[:2]), x[2:].minimum(y[2:])]))
        return shared / (area(x) + area(y) - shared)

    kept = []
    for i in scores.argsort(descending=True, stable=True).tolist():
        if all(overlap(boxes[i], boxes[j]) <= threshold for j in kept):
            kept.append(i)
    return torch.tensor(kept)


def sample_at(images, y, x, padding):
    size = torch.tensor(images.shape[:1:-1])
    grid = (torch.stack(torch.broadcast_tensors(x, y), -1) * 2 + 1) / size - 1
    return F.grid_sample(images, grid, padding_mode=padding, align_corners=False)


def roi_align(images, regions, scale, height, width, ratio, aligned):
    def points(start, end, bins):
        extent = end - start if aligned else max(end - start, 1)
        count = bins * (ratio if ratio > 0 else math.ceil(extent / bins))
        return start - 0.5 * aligned + (torch.arange(count).to(start) + 0.5) * extent / count

    def pooled(image, x1, y1, x2, y2):
        y, x = points(y1, y2, height)[:, None], points(x1, x2, width)
        is_near = (y >= -1) & (y <= image.shape[1]) & (x >= -1) & (x <= image.shape[2])
        samples = sample_at(image[None], y[None], x[None], "border")[0] * is_near
        return F.adaptive_avg_pool2d(samples, (height, width))

    return torch.stack([pooled(images[int(r[0])], *r[1:] * scale) for r in regions])


def roi_pool(images, regions, scale, height, width):
    def spans(start, end, bins):
        step = max(end - start + 1, 1) / bins
        edges = ((math.floor(i * step), math.ceil((i + 1) * step)) for i in range(bins))
        return [slice(max(start + low, 0), max(start + high, 0)) for low, high in edges]

    values = images.new_zeros(len(regions), images.shape[1], height, width)
    positions = torch.full(values.shape, -1, dtype=torch.int32)
    numbers = torch.arange(images[0, 0].numel()).view_as(images[0, 0])
    for r, region in enumerate(regions):
        x1, y1, x2, y2 = (region[1:] * scale).round().int().tolist()
        bins = enumerate(spans(y1, y2, height)), enumerate(spans(x1, x2, width))
        for (i, rows), (j, columns) in itertools.product(*bins):
            if numbers[rows, columns].numel():
                best = images[int(region[0]), :, rows, columns].flatten(1).max(1)
                values[r, :, i, j] = best.values
                positions[r, :, i, j] = numbers[rows, columns].flatten()[best.indices]
    return values, positions


def deform_conv2d(images, weight, offset, mask, bias, *numbers):
    stride, padding, dilation = numbers[:2], numbers[2:4], numbers[4:6]
    groups, offset_groups, use_mask = numbers[6:]
    kernel, sizes = weight.shape[2:], offset.shape[2:]
    offset = offset.reshape(-1, *kernel, 2, *sizes)
    planes = images.reshape(len(offset), -1, *images.shape[2:])
    output = bias[:, None, None]
    for i, j in itertools.product(*map(range, kernel)):
        y, x = (
            torch.arange(sizes[d]) * stride[d] - padding[d] + tap * dilation[d]
            for d, tap in enumerate((i, j))
        )
        moves = offset[:, i, j]
        taps = sample_at(planes, y[:, None] + moves[:, 0], x + moves[:, 1], "zeros")
        taps = taps * mask.reshape(-1, 1, *kernel, *sizes)[:, :, i, j] if use_mask else taps
        taps = taps.reshape(*images.shape[:2], *sizes)
        output = output + F.conv2d(taps, weight[:, :, i, j, None, None], groups=groups)
    assert len(planes) == len(images) * offset_groups
    return output


def rotary_embedding(x, positions, cosines, sines, interleaved, _packed, heads, width, _scale):
    if positions.dim() == 1:
        positions = (positions + torch.arange(x.shape[-2])).expand(len(x), -1)
    options = {"interleaved": bool(interleaved), "num_heads": heads, "rotary_embedding_dim": width}
    return torch.onnx.ops.rotary_embedding(x, cosines, sines, positions, **options)


def calls():
    corners = torch.rand(40, 2) * 8
    boxes = torch.cat([corners, corners + 2 + torch.rand(40, 2) * 4], 1)
    regions = torch.tensor([[1, 1.2, 2.7, 12.2, 9.4], [0, -7, 4.4, 30, 5.2], [1, 3.6, 3.6, 4, 20]])
    image, kernel = f(2, 4, 6, 7), f(6, 2, 3, 2, static=True)
    taps = f(2, 24, 3, 5), f(2, 12, 3, 5), f(6)
    caches = f(9, 2, static=True), f(9, 2, static=True)
    positions = torch.tensor([[0, 8, 2], [5, 1, 1]])
    align = functools.partial(torchvision.roi_align, reference=roi_align)
    deform = functools.partial(torchvision.deform_conv2d, reference=deform_conv2d)
    rotate = functools.partial(onnx.rotary_embedding, reference=rotary_embedding)
    return [
        torchvision.nms(boxes, torch.rand(40), 0.3, reference=nms),
        align(image, regions, 0.5, 2, 3, -1, True),
        align(image, regions, 0.5, 3, 2, 2, False),
        torchvision.roi_pool(image, regions, 0.4, 2, 4, reference=roi_pool),
        *(deform(image, kernel, *taps, 2, 1, 1, 0, 1, 2, 2, 2, masks) for masks in (False, True)),
        rotate(f(2, 2, 3, 4), positions, *caches, 0, 0, 0, 0, 1.0),
        rotate(f(2, 3, 12), torch.tensor([4]), *caches, 1, 0, 2, 4, 1.0),
    ]


@pytest.mark.parametrize(
    ("dynamic", "pipeline"),
    [
        (True, ""),
        pytest.param(False, "", marks=pytest.mark.sweep),
        pytest.param(False, "torch-decompose-complex-ops", marks=pytest.mark.sweep),
        pytest.param(True, "torch-decompose-complex-ops", marks=pytest.mark.sweep),
    ],
)
def test_against_references(dynamic, pipeline):
    check_cases(cases_of(calls(), torch.float32), dynamic=dynamic, pipeline=pipeline)
