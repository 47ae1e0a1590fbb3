// im2col and col2im, which are `F.unfold` and `F.fold`: between images and their sliding patches.
#include "Conversion/TorchToLinalg/Indexing/Indexing.h"

// Each shape is a height and a width.
typedef struct {
  Shape kernel, dilation, padding, stride;
  Shape counts; // of patches
} Im2col;

static Shape read_pair(Builder *b, const Args *a, const char *name, int64_t least) {
  Shape pair = arg_shape(b, a, name);
  if (pair.rank != 2)
    fail(b, "`%s` must have 2 entries, not %d", name, pair.rank);
  for (int i = 0; i < pair.rank; i++)
    require(b, pair.at[i], GE, fixed(least), format(b, "`%s` must be positive", name));
  return pair;
}

static Im2col read_im2col(Builder *b, const Args *a, Shape image) {
  Im2col p = {.counts = image};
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
static Shape patch_space(Builder *b, const Im2col *p, Shape channels) {
  return shape_join(b, shape_join(b, channels, p->kernel), p->counts);
}

static Values position_in_padded_image(Builder *b, const Im2col *p, Values at) {
  int first = at.count - 4;
  Values position = position_part(b, at, 0, first);
  for (int i = 0; i < 2; i++) {
    MlirValue start = s_mul(b, at.at[first + 2 + i], size_value(b, p->stride.at[i]));
    PUSH(b, position,
         s_add(b, start, s_mul(b, at.at[first + i], size_value(b, p->dilation.at[i]))));
  }
  return position;
}

static Tensor im2col(Builder *b, const Args *a) {
  Tensor x = arg_ranked(b, a, "self", 3, 4);
  int first = x.shape.rank - 2;
  Im2col p = read_im2col(b, a, shape_tail(x.shape, first));
  Shape padding = shape_join(b, (Shape){first}, p.padding);
  Shape space = patch_space(b, &p, shape_head(x.shape, first));
  Tensor padded = t_pad_zeros(b, x, padding, padding);
  Loops loops = begin_map(b, space, x.dtype, (Tensors){0});
  Values position = position_in_padded_image(b, &p, loop_indices(b, space.rank));
  Tensor columns = end_map(b, &loops, t_extract(b, padded, position));
  return t_flatten(b, t_flatten(b, columns, first + 2, first + 4), first - 1, first + 2);
}

static Tensor col2im(Builder *b, const Args *a) {
  Tensor self = arg_ranked(b, a, "self", 2, 3);
  int first = self.shape.rank - 1;
  Shape image = read_pair(b, a, "output_size", 0);
  Im2col p = read_im2col(b, a, image);
  Shape channels = shape_head(self.shape, first);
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
  Tensor sum = t_full(b, padded, x.dtype, 0);
  Nest nest = begin_nest(b, x.shape, VALUES(sum.value));
  Values position = position_in_padded_image(b, &p, nest.at);
  sum = t_update(b, t_carried(sum, nest.carried.at[0]), position, t_extract(b, x, nest.at), SUM);
  sum.value = end_nest(b, &nest, VALUES(sum.value)).at[0];
  return t_narrow(b, t_extract_box(b, sum, kept), self.dtype);
}

static const Lowering rows[] = {
    {"aten.im2col", .lower = im2col},
    {"aten.col2im", .lower = col2im},
};

const Family im2col_family = {"im2col", .stages = TO_LINALG, ROWS(rows)};
