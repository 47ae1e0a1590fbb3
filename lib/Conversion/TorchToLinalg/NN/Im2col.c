// Ops that repeat parts of their input: padding from the edges, and sliding patches.
#include "Conversion/Lowering.h"
#include "Conversion/TorchToLinalg/Indexing/Scatter.h"

//===- Padding ------------------------------------------------------------------------------===//

// A row's variant is the number of padded dims, with this flag.
enum { DIMS_MASK = 3, REFLECTS = 4 };

static MlirValue reflect_index(Builder *b, MlirValue index, Size size) {
  index = s_max(b, index, s_neg(b, index));
  MlirValue turn = size_value(b, size_times(b, size_plus(b, size, -1), 2));
  return s_min(b, index, s_sub(b, turn, index));
}

static Shape padded_shape(Builder *b, const Args *a, Tensor x, Sizes amounts) {
  int dims = a->variant & DIMS_MASK;
  require_rank(b, x, "the input", dims + 1, dims + 2);
  if (amounts.count != 2 * dims)
    fail(b, "`padding` must have %d entries, not %d", 2 * dims, amounts.count);
  int last = x.shape.rank - 1;
  require_elements(b, x, dims_from(last + 1 - dims, last + 1));
  Shape shape = x.shape;
  for (int i = 0; i < amounts.count; i++) {
    int d = last - i / 2;
    if (a->variant & REFLECTS)
      require(b, amounts.at[i], LT, x.shape.at[d], "the padding must be less than the size");
    shape.at[d] = size_add(b, shape.at[d], amounts.at[i]);
    if (i % 2)
      require(b, shape.at[d], GE, fixed(0), "the padded size must not be negative");
  }
  return shape;
}

// Where the element at `index`, along a padded dim of `x`, comes from.
static MlirValue source_index(Builder *b, const Args *a, Tensor x, Sizes amounts, int dim,
                              MlirValue index) {
  index = s_sub(b, index, size_value(b, amounts.at[2 * (x.shape.rank - 1 - dim)]));
  return (a->variant & REFLECTS ? reflect_index : clamp_index)(b, index, x.shape.at[dim]);
}

static Tensor pad_from_edges(Builder *b, const Args *a) {
  Tensor x = arg_tensor(b, a, "self");
  Sizes amounts = arg_sizes(b, a, "padding");
  Shape shape = padded_shape(b, a, x, amounts);
  Loops loops = begin_map(b, shape, x.dtype, (Tensors){0});
  Values at = loop_indices(b, shape.rank);
  for (int d = shape.rank - 1; d >= shape.rank - amounts.count / 2; d--)
    at.at[d] = source_index(b, a, x, amounts, d, at.at[d]);
  return end_map(b, &loops, t_extract(b, x, at));
}

static Tensor pad_from_edges_backward(Builder *b, const Args *a) {
  Tensor x = arg_tensor(b, a, "self");
  Tensor gradient = arg_tensor(b, a, "grad_output");
  Sizes amounts = arg_sizes(b, a, "padding");
  require_dtype(b, x.dtype, INEXACT);
  require_same_dtype(b, x, gradient);
  require_same_shape(b, gradient.shape, padded_shape(b, a, x, amounts),
                     "`grad_output` must have the padded shape");
  Scatter scatter = {gradient.shape, t_widen(b, gradient)};
  for (int d = 0; d < x.shape.rank; d++) {
    scatter.loop[d] = d;
    if (d < x.shape.rank - amounts.count / 2)
      continue;
    Loops loops =
        begin_map(b, shape_with_ones(gradient.shape, ~one_dim(d)), DTYPE_I64, (Tensors){0});
    MlirValue index = source_index(b, a, x, amounts, d, loop_index(b, d));
    scatter.index[d] = end_map(b, &loops, s_from_index(b, index, DTYPE_I64));
  }
  Tensor zeros = t_full(b, x.shape, scatter.source.dtype, 0);
  return t_narrow(b, t_scatter(b, zeros, &scatter, SUM), x.dtype);
}

//===- Patches of images --------------------------------------------------------------------===//

// Each shape is a height and a width.
typedef struct {
  Shape kernel, dilation, padding, stride;
  Shape counts; // of patches
} Patches;

static Shape read_pair(Builder *b, const Args *a, const char *name, int64_t least) {
  Shape pair = arg_shape(b, a, name);
  if (pair.rank != 2)
    fail(b, "`%s` must have 2 entries, not %d", name, pair.rank);
  for (int i = 0; i < pair.rank; i++)
    require(b, pair.at[i], GE, fixed(least), format(b, "`%s` must be positive", name));
  return pair;
}

static Patches read_patches(Builder *b, const Args *a, Shape image) {
  Patches p = {.counts = image};
  p.kernel = read_pair(b, a, "kernel_size", 1);
  p.dilation = read_pair(b, a, "dilation", 1);
  p.padding = read_pair(b, a, "padding", 0);
  p.stride = read_pair(b, a, "stride", 1);
  for (int i = 0; i < 2; i++) {
    Size padded = size_add(b, image.at[i], size_times(b, p.padding.at[i], 2));
    Size last_tap = size_mul(b, size_plus(b, p.kernel.at[i], -1), p.dilation.at[i]);
    require(b, last_tap, LT, padded, "the kernel must fit in the padded image");
    p.counts.at[i] = size_ceil_div(b, size_sub(b, padded, last_tap), p.stride.at[i]);
  }
  return p;
}

// The batch and the channels, then the position within a patch, and then which patch.
static Shape patch_space(Builder *b, const Patches *p, Shape channels) {
  return shape_join(b, shape_join(b, channels, p->kernel), p->counts);
}

static Values place_in_padded_image(Builder *b, const Patches *p, Values at) {
  int first = at.count - 4;
  Values place = position_part(b, at, 0, first);
  for (int i = 0; i < 2; i++) {
    MlirValue start = s_mul(b, at.at[first + 2 + i], size_value(b, p->stride.at[i]));
    PUSH(b, place, s_add(b, start, s_mul(b, at.at[first + i], size_value(b, p->dilation.at[i]))));
  }
  return place;
}

static Tensor image_to_columns(Builder *b, const Args *a) {
  Tensor x = arg_tensor(b, a, "self");
  require_rank(b, x, "the input", 3, 4);
  int first = x.shape.rank - 2;
  Patches p = read_patches(b, a, shape_without(x.shape, all_dims(first)));
  Shape padding = shape_join(b, (Shape){first}, p.padding);
  Shape space = patch_space(b, &p, shape_only(x.shape, all_dims(first)));
  Tensor padded = t_pad(b, x, padding, padding, s_number(b, dtype_type(b, x.dtype), 0));
  Loops loops = begin_map(b, space, x.dtype, (Tensors){0});
  Values place = place_in_padded_image(b, &p, loop_indices(b, space.rank));
  Tensor columns = end_map(b, &loops, t_extract(b, padded, place));
  return t_flatten(b, t_flatten(b, columns, first + 2, first + 4), first - 1, first + 2);
}

static Tensor columns_to_image(Builder *b, const Args *a) {
  Tensor self = arg_tensor(b, a, "self");
  require_rank(b, self, "the input", 2, 3);
  int first = self.shape.rank - 1;
  Shape image = read_pair(b, a, "output_size", 0);
  Patches p = read_patches(b, a, image);
  Shape channels = shape_only(self.shape, all_dims(first));
  Size taps = shape_count(b, p.kernel);
  require(b, size_mod(b, channels.at[first - 1], taps), EQ, fixed(0),
          "the kernel's area must divide the number of rows");
  require(b, self.shape.at[first], EQ, shape_count(b, p.counts),
          "the input must have a column for each patch");
  channels.at[first - 1] = size_div(b, channels.at[first - 1], taps);
  Tensor x = self.dtype == DTYPE_BOOL ? self : t_widen(b, self);
  x = t_reshape(b, x, patch_space(b, &p, channels));

  Box kept = whole_box(shape_join(b, channels, image));
  kept.start = shape_join(b, (Shape){first}, p.padding);
  Shape padded = kept.length;
  for (int d = first; d < padded.rank; d++)
    padded.at[d] = size_add(b, padded.at[d], size_times(b, kept.start.at[d], 2));
  Tensor total = t_full(b, padded, x.dtype, 0);
  Nest nest = begin_nest(b, x.shape, VALUES(total.value));
  Values place = place_in_padded_image(b, &p, nest.at);
  total = t_accumulate(b, t_carried(total, nest.carried.at[0]), place, t_extract(b, x, nest.at));
  total.value = end_nest(b, &nest, VALUES(total.value)).at[0];
  return t_narrow(b, t_extract_box(b, total, kept), self.dtype);
}

static const Lowering rows[] = {
    {"aten.reflection_pad1d", pad_from_edges, .variant = 1 | REFLECTS},
    {"aten.reflection_pad2d", pad_from_edges, .variant = 2 | REFLECTS},
    {"aten.reflection_pad3d", pad_from_edges, .variant = 3 | REFLECTS},
    {"aten.replication_pad1d", pad_from_edges, .variant = 1},
    {"aten.replication_pad2d", pad_from_edges, .variant = 2},
    {"aten.replication_pad3d", pad_from_edges, .variant = 3},
    {"aten.reflection_pad1d_backward", pad_from_edges_backward, .variant = 1 | REFLECTS},
    {"aten.reflection_pad2d_backward", pad_from_edges_backward, .variant = 2 | REFLECTS},
    {"aten.reflection_pad3d_backward", pad_from_edges_backward, .variant = 3 | REFLECTS},
    {"aten.replication_pad1d_backward", pad_from_edges_backward, .variant = 1},
    {"aten.replication_pad2d_backward", pad_from_edges_backward, .variant = 2},
    {"aten.replication_pad3d_backward", pad_from_edges_backward, .variant = 3},
    {"aten.im2col", image_to_columns},
    {"aten.col2im", columns_to_image},
};

const Family patch_family = {"edge padding and patches", TO_LINALG, ROWS(rows)};
