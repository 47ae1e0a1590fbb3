// Convolutions, pooling and resampling.
#include "Conversion/Decompose/Decomposition.h"

// clang-format off
static const Definition definitions[] = {
    // It takes what the ops of one rank do: an input with no batch, and one number for all dims.
    {"convolved(x, weight, bias, stride, padding, dilation, transposed, extra, groups)",
     "n = weight.ndim - 2;"
     "y = convolution(with_rank(x, n + 2), weight, bias, for_each_dim(stride, n),"
     "  for_each_dim(padding, n), for_each_dim(dilation, n), transposed, for_each_dim(extra, n),"
     "  groups);"
     "y if x.ndim == y.ndim else squeeze(y, 0)"},
    {"reaches(weight, dilation)",
     "n = weight.ndim - 2;"
     "[for_each_dim(dilation, n)[d] * (weight.shape[d + 2] - 1) for d in range(n)]"},
    // An odd amount of padding has its last element after the input.
    {"with_odd_padding(x, amounts)",
     "pad = [amounts[-1 - i // 2] % 2 * (i % 2) for i in range(2 * len(amounts))];"
     "x if known(total(pad) == 0) else constant_pad_nd(x, pad)"},
    {"batch_last(x)", "permute(x, [2, 0, 1])"},
    {"batch_first(x)", "permute(x, [1, 2, 0])"},
    {"reversed_dims(x)", "permute(x, [2, 1, 0])"},
    {"input_gradient(gradient, x, weight, stride, padding, dilation, transposed, groups)",
     "lengths = [x.shape[d + 2] + 2 * padding[d] - reaches(weight, dilation)[d] - 1"
     "  for d in range(x.ndim - 2)];"
     "extra = [0 if transposed else lengths[d] % stride[d] for d in range(x.ndim - 2)];"
     "y = convolution(gradient, weight, None, stride, padding, dilation, not transposed, extra,"
     "  groups);"
     "cropped(y, x.shape) if transposed else y"},
    {"cropped(x, sizes)",
     "cropped(x if known(x.shape[-len(sizes)] == sizes[0]) else"
     "  narrow(x, -len(sizes), 0, sizes[0]), sizes[1:]) if sizes else x"},
    // A convolution in which the batch and the channels trade places, as do the stride and the
    // dilation.
    {"weight_gradient(gradient, x, weight, stride, padding, dilation, groups)",
     "swapped = flatten(movedim(unflatten(transpose(x, 0, 1), 0, [groups, -1]), 0, 1), 1, 2);"
     "y = convolution(swapped, transpose(gradient, 0, 1), None, dilation, padding, stride, False,"
     "  [0] * len(stride), groups);"
     "cropped(transpose(y, 0, 1), weight.shape)"},
    // Where the taps of a kernel fall along one dim, for each output.
    {"taps(count, dilation, outputs, stride, pad)",
     "unsqueeze(arange(count) * dilation - pad, 1) + arange(outputs) * stride"},
    // One pixel's share in the bilinear samples at `y` and `x`, for each channel of each group.
    {"corner(groups, y, x, row, column)",
     "height, width = groups.shape[3:];"
     "is_inside = (row >= 0) & (row < height) & (column >= 0) & (column < width);"
     "at = cast(zero_where(~is_inside, row), int64) * width +"
     "  cast(zero_where(~is_inside, column), int64);"
     "pixels = gather(flatten(groups, 3), 3, expand(at, [*groups.shape[:3], at.shape[3]]));"
     "zero_where(~is_inside, pixels * ((1 - abs(y - row)) * (1 - abs(x - column))))"},

    // The windows of an adaptive pool, if they are all alike.
    {"even_windows(x, sizes)",
     "n = len(sizes); lengths = x.shape[-n:];"
     "even = [d for d in range(n) if known(sizes[d] > 0 and lengths[d] % sizes[d] == 0)];"
     "[lengths[d] // sizes[d] for d in even] if len(even) == n else NotImplemented"},
    {"scaled_sizes(x, sizes, factors)",
     "sizes or [int(x.shape[d + 2] * factors[d]) for d in range(len(factors))]"},
};

static const Decomposition rows[] = {
    {"aten.conv1d aten.conv2d aten.conv3d",
     "convolved(input, weight, bias, stride, padding, dilation, False, [0], groups)"},
    {"aten.conv1d.padding aten.conv2d.padding aten.conv3d.padding",
     "amounts = [reach * int(padding == 'same') for reach in reaches(weight, dilation)];"
     "x = with_odd_padding(input, amounts); halves = [n // 2 for n in amounts];"
     "convolved(x, weight, bias, stride, halves, dilation, False, [0], groups)"},
    {"aten.conv_transpose1d aten.conv_transpose2d.input aten.conv_transpose3d.input",
     "convolved(input, weight, bias, stride, padding, dilation, True, output_padding, groups)"},
    {"aten._convolution aten._convolution.deprecated",
     "convolved(input, weight, bias, stride, padding, dilation, transposed, output_padding,"
     "  groups)"},
    {"aten.convolution_backward",
     "n = input.ndim - 2; stride = for_each_dim(stride, n);"
     "padding = for_each_dim(padding, n); dilation = for_each_dim(dilation, n);"
     "small, large = [input, grad_output] if transposed else [grad_output, input];"
     "input_gradient(grad_output, input, weight, stride, padding, dilation, transposed, groups),"
     "  weight_gradient(small, large, weight, stride, padding, dilation, groups),"
     "  sum(grad_output, dims_except(grad_output, [1]))"},
    // Its dims are time, batch and channels.
    {"aten.conv_tbc",
     "batch_last(conv1d(batch_first(self), reversed_dims(weight), bias, [1], [pad]))"},
    {"aten.conv_tbc_backward",
     "found = convolution_backward(batch_first(self), batch_first(input), reversed_dims(weight),"
     "  bias.shape, [1], [pad], [1], False, [0], 1, [True] * 3);"
     "batch_last(found[0]), reversed_dims(found[1]), found[2]"},
    {"torchvision.deform_conv2d",
     "batch, channels, height, width = input.shape; filters, depth, kh, kw = weight.shape;"
     "rows = (height + 2 * pad_h - dilation_h * (kh - 1) - 1) // stride_h + 1;"
     "columns = (width + 2 * pad_w - dilation_w * (kw - 1) - 1) // stride_w + 1;"
     "assert offset.shape == [batch, offset_groups * kh * kw * 2, rows, columns],"
     "  'each tap needs two offsets';"
     "moves = unflatten(offset, 1, [offset_groups, kh, kw, 2]);"
     "points = [batch, offset_groups, 1, kh * kw * rows * columns];"
     "y = select(moves, 4, 0) +"
     "  reshape(taps(kh, dilation_h, rows, stride_h, pad_h), [kh, 1, rows, 1]);"
     "x = select(moves, 4, 1) + unsqueeze(taps(kw, dilation_w, columns, stride_w, pad_w), 1);"
     "y = reshape(y, points); x = reshape(x, points);"
     "planes = unflatten(input, 1, [offset_groups, -1]);"
     "samples = total([corner(planes, y, x, floor(y) + i // 2, floor(x) + i % 2)"
     "  for i in range(4)]);"
     "samples = samples * reshape(mask, points) if use_mask else samples;"
     "z = reshape(weight, [groups, filters // groups, depth * kh * kw]) @"
     "  reshape(samples, [batch, groups, depth * kh * kw, rows * columns]);"
     "z = reshape(z, [batch, filters, rows, columns]);"
     "z + per_channel(bias, z)",
     WIDENED, FLOATS},

    {"aten.adaptive_avg_pool1d",
     "mean(self, [-1], True) if known(output_size == [1]) else"
     "  avg_pool1d(self, even_windows(self, output_size), even_windows(self, output_size))"},
    {"aten.adaptive_avg_pool2d aten._adaptive_avg_pool2d",
     "sizes = for_each_dim(output_size, 2);"
     "mean(self, [-2, -1], True) if known(sizes == [1, 1]) else"
     "  avg_pool2d(self, even_windows(self, sizes), even_windows(self, sizes))"},
    {"aten.adaptive_max_pool1d",
     "windows = even_windows(self, output_size); max_pool1d_with_indices(self, windows, windows)"},
    {"aten.adaptive_max_pool2d",
     "windows = even_windows(self, for_each_dim(output_size, 2));"
     "max_pool2d_with_indices(self, windows, windows)"},

    {"aten.upsample_nearest1d.vec",
     "sizes = [1, *scaled_sizes(input, output_size, scale_factors)];"
     "squeeze(upsample_nearest2d(unsqueeze(input, 2), sizes, None,"
     "  scale_factors and scale_factors[0]), 2)"},
    {"aten.upsample_nearest2d.vec",
     "upsample_nearest2d(input, scaled_sizes(input, output_size, scale_factors),"
     "  *given(scale_factors, []))"},
};
// clang-format on

const DecompositionTable convolution_decompositions = {DECOMPOSITIONS("convolutions", rows),
                                                       DEFINITIONS(definitions)};
