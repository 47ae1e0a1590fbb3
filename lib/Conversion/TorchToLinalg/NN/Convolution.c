// Convolutions in one to three spatial dims: plain, grouped, dilated and transposed.
#include "Conversion/Lowering.h"
#include "Support/Integers.h"

#include <mlir-c/BuiltinAttributes.h>

enum { LEADING = 2 }; // the batch and the channels, ahead of the spatial dims

typedef struct {
  Sizes stride, dilation; // for each spatial dim
  Shape before, after;    // the padding, with a transposed op's `output_padding` taken off `after`
  Size groups;
} Window;

// How far the kernel reaches beyond its first element.
static Size reach(Builder *b, Tensor weight, Window window, int i) {
  return size_mul(b, size_plus(b, weight.shape.at[LEADING + i], -1), window.dilation.at[i]);
}

static bool has_fixed_steps(Window window) {
  for (int i = 0; i < window.stride.count; i++)
    if (!is_fixed(window.stride.at[i]) || !is_fixed(window.dilation.at[i]))
      return false;
  return true;
}

// Reads a padded image through the window. `loops` has those of its dims ahead of the spatial ones.
// No indexing map can hold a run-time stride or dilation, so then the windows are gathered first.
static Access access_windows(Builder *b, Tensor image, Window window, Shape space, Ints loops,
                             int first_position, int first_tap) {
  int count = window.stride.count;
  int leading = loops.count;
  if (has_fixed_steps(window)) {
    Access access = access_along(b, image, loops);
    for (int i = 0; i < count; i++)
      access.at[leading + i] = window_expr(b, first_position + i, window.stride.at[i].constant,
                                           first_tap + i, window.dilation.at[i].constant);
    return access;
  }
  Shape shape = shape_head(image.shape, leading);
  loops = COPY(b, loops);
  for (int i = 0; i < 2 * count; i++) {
    PUSH(b, loops, i < count ? first_tap + i : first_position + i - count);
    shape_push(b, &shape, space.at[loops.at[leading + i]]);
  }
  Loops gather = begin_map(b, shape, image.dtype, (Tensors){0});
  Values at = loop_indices(b, leading);
  for (int i = 0; i < count; i++) {
    MlirValue tap = loop_index(b, leading + i);
    tap = s_mul(b, tap, size_value(b, window.dilation.at[i]));
    MlirValue position = loop_index(b, leading + count + i);
    PUSH(b, at, s_add(b, s_mul(b, position, size_value(b, window.stride.at[i])), tap));
  }
  return access_along(b, end_map(b, &gather, t_extract(b, image, at)), loops);
}

static MlirAttribute int_elements(Builder *b, Sizes sizes) {
  Ints values = {0};
  for (int i = 0; i < sizes.count; i++)
    PUSH(b, values, sizes.at[i].constant);
  return mlirDenseElementsAttrInt64Get(tensor_type(INTS(values.count), int_type(b, 64)),
                                       values.count, values.at);
}

static Tensor convolve_ungrouped(Builder *b, Tensor input, Tensor weight, Window window,
                                 Shape shape) {
  static const char *const names[] = {"linalg.conv_1d_ncw_fcw", "linalg.conv_2d_nchw_fchw",
                                      "linalg.conv_3d_ncdhw_fcdhw"};
  Attrs attrs = ATTRS({"strides", int_elements(b, window.stride)},
                      {"dilations", int_elements(b, window.dilation)});
  return build_named(b, names[window.stride.count - 1], VALUES(input.value, weight.value),
                     t_full(b, shape, compute_dtype(input.dtype), 0), attrs);
}

// The loops are the batch, the group, the filter and the positions; then the channel and the taps.
static Tensor convolve_grouped(Builder *b, Tensor input, Tensor weight, Window window,
                               Shape shape) {
  enum { BATCH, GROUP, FILTER, POSITIONS };
  int channel = POSITIONS + window.stride.count;
  input = t_split_groups(b, input, 1, window.groups);
  weight = t_split_groups(b, weight, 0, window.groups);
  Shape grouped = shape_insert(b, shape, GROUP, window.groups);
  grouped.at[FILTER] = weight.shape.at[1];
  Shape space = shape_join(b, grouped, shape_tail(weight.shape, 2));

  Access image =
      access_windows(b, input, window, space, INTS(BATCH, GROUP, channel), POSITIONS, channel + 1);
  Dims weight_loops = one_dim(GROUP) | one_dim(FILTER) | dims_from(channel, space.rank);
  Access filters = access_along(b, weight, dims_list(b, weight_loops));
  return t_reshape(b, t_contract(b, space, image, filters, grouped), shape);
}

static Tensor convolve(Builder *b, Tensor input, Tensor weight, Window window) {
  require_elements(b, weight, dims_from(LEADING, weight.shape.rank));
  Shape shape = input.shape;
  shape.at[1] = size_mul(b, weight.shape.at[1], window.groups);
  require(b, input.shape.at[1], EQ, shape.at[1], "the input must have the weight's channels");
  input = t_with_shape(b, input, shape);
  input = t_pad_zeros(b, input, window.before, window.after);

  shape.at[1] = weight.shape.at[0];
  for (int i = 0; i < window.stride.count; i++) {
    Size padded = input.shape.at[LEADING + i];
    require(b, padded, GT, reach(b, weight, window, i), "the kernel must fit in the padded input");
    shape.at[LEADING + i] =
        size_ceil_div(b, size_sub(b, padded, reach(b, weight, window, i)), window.stride.at[i]);
  }
  if (is_empty_shape(shape) || is_empty_shape(input.shape))
    return t_full(b, shape, compute_dtype(input.dtype), 0);
  bool has_name = size_is(window.groups, 1) && has_fixed_steps(window);
  return (has_name ? convolve_ungrouped : convolve_grouped)(b, input, weight, window, shape);
}

//===- Transposed convolutions --------------------------------------------------------------===//
// An output position's phase is its remainder by the stride, and each phase meets its own taps. So
// a plain convolution with the mirrored kernel computes the phases as if they were more filters.

// The phases go ahead of a group's filters, so that those stay side by side in the output. This
// takes the innermost `count` of the weight's dim.
static Tensor phases_to_filters(Builder *b, Tensor weight, int dim, int64_t count) {
  if (count == 1)
    return weight;
  Shape shape = shape_insert(b, weight.shape, dim + 1, fixed(count));
  shape.at[dim] = size_div(b, shape.at[dim], fixed(count));
  return t_flatten(b, t_move_dim(b, t_reshape(b, weight, shape), dim + 1, 1), 1, 3);
}

// The way back, for the output: they become the innermost `room` of the dim.
static Tensor phases_from_filters(Builder *b, Tensor x, Size groups, int dim, int64_t count,
                                  int64_t room) {
  if (room == 1)
    return x;
  x = t_split_groups(b, t_split_groups(b, x, 1, groups), 2, fixed(count));
  x = t_flatten(b, t_move_dim(b, x, 2, dim + 2), 1, 3);
  Shape after = {x.shape.rank};
  after.at[dim + 1] = fixed(room - count);
  return t_flatten(b, t_pad_zeros(b, x, (Shape){x.shape.rank}, after), dim, dim + 2);
}

static bool is_depthwise(Shape weight, Window window) {
  return !size_is(window.groups, 1) && same_size(weight.at[0], window.groups) &&
         size_is(weight.at[1], 1);
}

// A dilated or dynamic kernel has no phases. The input is spread out by the stride instead. So it
// is for a depthwise one with a short stride, whose phases would come between its channels.
static bool has_phases(Tensor weight, Window window, int i) {
  return size_is(window.dilation.at[i], 1) && is_fixed(window.stride.at[i]) &&
         is_fixed(weight.shape.at[LEADING + i]) &&
         !(is_depthwise(weight.shape, window) && size_is(window.stride.at[i], 2));
}

// Takes whole periods out of a crop of the output, up to `most`, and gives how many. Positions that
// would only be cropped are best not computed.
static Size uncrop(Builder *b, Size *padding, int64_t period, Size most) {
  if (!is_fixed(*padding) || padding->constant >= 0)
    return fixed(0);
  Size count = size_min(b, fixed(-padding->constant / period), most);
  *padding = size_add(b, *padding, size_times(b, count, period));
  return count;
}

// Along each dim that has phases, the kernel is a multiple of the stride, or is shorter than it.
static Tensor convolve_phases(Builder *b, Tensor input, Tensor weight, Window window) {
  int rank = input.shape.rank;
  Box box = whole_box(input.shape);
  Shape spread = input.shape;
  Shape before = {rank};
  Shape after = {rank};
  int64_t phases[MAX_RANK];
  int64_t period[MAX_RANK];
  Window plain = {
      .dilation = window.dilation, .before = {rank}, .after = {rank}, .groups = window.groups};
  for (int i = 0, d = LEADING; d < rank; i++, d++)
    period[d] = has_phases(weight, window, i) ? window.stride.at[i].constant : 1;
  for (int i = 0, d = LEADING; d < rank; i++, d++) {
    phases[d] = surely(b, weight.shape.at[d], LT, fixed(period[d])) ? weight.shape.at[d].constant
                                                                    : period[d];
    weight = phases_to_filters(b, weight, d, phases[d]);
    box.step.at[d] = size_div(b, window.stride.at[i], fixed(period[d]));
    spread.at[d] = size_plus(b, size_mul(b, size_plus(b, spread.at[d], -1), box.step.at[d]), 1);
    PUSH(b, plain.stride, fixed(1));
    before.at[d] = size_times(b, window.before.at[d], -1);
    after.at[d] = size_sub(b, fixed(phases[d] - period[d]), window.after.at[d]);
    Size full = reach(b, weight, window, i);
    plain.before.at[d] = size_sub(b, full, uncrop(b, &before.at[d], period[d], full));
    plain.after.at[d] = size_sub(b, full, uncrop(b, &after.at[d], period[d], plain.before.at[d]));
  }
  input = t_insert_box(b, t_full(b, spread, input.dtype, 0), box, input);
  weight = t_flatten(b, t_transpose(b, t_split_groups(b, weight, 0, window.groups), 1, 2), 0, 2);
  Tensor output = convolve(b, input, t_flip(b, weight, dims_from(LEADING, rank)), plain);
  for (int d = rank - 1; d >= LEADING; d--)
    output = phases_from_filters(b, output, window.groups, d, phases[d], period[d]);
  return t_pad_zeros(b, output, before, after);
}

// Taps beyond a multiple of the stride get a convolution of their own. Filling the kernel up with
// zeros would cost more, and would turn an infinite input into stray NaNs.
static Tensor convolve_transposed(Builder *b, Tensor input, Tensor weight, Window window) {
  Dims spatial = dims_from(LEADING, input.shape.rank);
  require_elements(b, input, spatial);
  require_elements(b, weight, spatial);
  for (int i = 0, d = LEADING; i < window.stride.count; i++, d++) {
    if (!has_phases(weight, window, i))
      continue;
    int64_t rest = weight.shape.at[d].constant % window.stride.at[i].constant;
    int64_t whole = weight.shape.at[d].constant - rest;
    if (rest == 0 || whole == 0)
      continue;
    Window head = window;
    Window tail = window;
    head.after.at[d] = size_plus(b, window.after.at[d], -rest);
    tail.before.at[d] = size_plus(b, window.before.at[d], -whole);
    Tensor first =
        convolve_transposed(b, input, t_slice(b, weight, d, fixed(0), fixed(whole)), head);
    weight = t_slice(b, weight, d, fixed(whole), fixed(rest));
    return t_add(b, first, convolve_transposed(b, input, weight, tail));
  }
  Tensor output = convolve_phases(b, input, weight, window);
  require_elements(b, output, spatial);
  return output;
}

//===- The family ---------------------------------------------------------------------------===//

// A list with an entry for each spatial dim, or with one for them all.
static Sizes per_dim(Builder *b, const Args *a, const char *name, int count, int64_t least) {
  Sizes values = arg_sizes(b, a, name);
  if (values.count != 1 && values.count != count)
    fail(b, "`%s` must have 1 or %d entries, not %d", name, count, values.count);
  while (values.count < count)
    PUSH(b, values, values.at[0]);
  const char *range = format(b, "`%s` must be between %d and %d", name, (int)least, INT32_MAX);
  for (int i = 0; i < count; i++) {
    require(b, values.at[i], GE, fixed(least), range);
    require(b, values.at[i], LE, fixed(INT32_MAX), range);
  }
  return values;
}

static void read_named_padding(Builder *b, const Args *a, Tensor weight, Window *window) {
  bool keeps_size = arg_choice(b, a, "padding", "valid|same");
  for (int i = 0; i < window->stride.count; i++) {
    if (keeps_size)
      window->stride.at[i] = require_equal(b, window->stride.at[i], fixed(1),
                                           "the padding \"same\" needs a stride of 1");
    Size total = keeps_size ? reach(b, weight, *window, i) : fixed(0);
    window->before.at[LEADING + i] = size_div(b, total, fixed(2));
    window->after.at[LEADING + i] = size_sub(b, total, window->before.at[LEADING + i]);
  }
}

static Window read_window(Builder *b, const Args *a, Size channels, Tensor weight,
                          bool transposed) {
  int count = weight.shape.rank - LEADING;
  Window window = {.before = {weight.shape.rank}, .after = {weight.shape.rank}};
  window.stride = per_dim(b, a, "stride", count, 1);
  window.dilation = per_dim(b, a, "dilation", count, 1);
  window.groups = per_dim(b, a, "groups", 1, 1).at[0];
  if (!is_fixed(window.groups) && !transposed && is_fixed(channels) &&
      surely(b, weight.shape.at[1], GT, fixed(0)))
    window.groups = require_equal(b, window.groups, size_div(b, channels, weight.shape.at[1]),
                                  "the input must have the weight's channels");
  if (arg_item(b, a, "padding").kind == ITEM_TEXT) {
    read_named_padding(b, a, weight, &window);
    return window;
  }
  Sizes padding = per_dim(b, a, "padding", count, 0);
  Sizes extra = transposed ? per_dim(b, a, "output_padding", count, 0) : (Sizes){0};
  for (int i = 0; i < count; i++) {
    if (transposed)
      require(b, extra.at[i], LT, size_max(b, window.stride.at[i], window.dilation.at[i]),
              "`output_padding` must be less than the stride or the dilation");
    window.before.at[LEADING + i] = padding.at[i];
    window.after.at[LEADING + i] = size_sub(b, padding.at[i], transposed ? extra.at[i] : fixed(0));
  }
  return window;
}

// An op whose name fixes the number of spatial dims may go without the batch dim.
static Tensor convolution(Builder *b, const Args *a) {
  int dims = spatial_dims(a);
  Tensor input = arg_tensor(b, a, "input");
  Tensor weight =
      arg_ranked(b, a, "weight", LEADING + (dims ? dims : 1), LEADING + (dims ? dims : 3));
  int rank = weight.shape.rank;
  require_rank(b, input, "the input", dims ? rank - 1 : rank, rank);
  require_same_dtype(b, input, weight);
  require_dtype(b, input.dtype, NUMBERS);
  bool transposed = dims ? has_arg(b, a, "output_padding") : arg_flag(b, a, "transposed");
  Tensor batch = input.shape.rank < rank ? t_unsqueeze(b, input, 0) : input;
  Window window = read_window(b, a, batch.shape.at[1], weight, transposed);

  Tensor output = (transposed ? convolve_transposed : convolve)(b, batch, weight, window);
  Tensor bias = arg_optional(b, a, "bias");
  if (is_given(bias)) {
    require_same_dtype(b, input, bias);
    output = t_add(b, output, t_per_channel(b, t_widen(b, bias), output.shape));
  }
  output = t_reshape(b, output, shape_tail(output.shape, rank - input.shape.rank));
  return t_narrow(b, output, input.dtype);
}

//===- Gradients ----------------------------------------------------------------------------===//

// Each image is summed alone, while it is in the cache, with the channels along the lanes. The
// loops are the batch, the taps and the channel; then the positions.
static Tensor depthwise_weight_gradient(Builder *b, Tensor image, Tensor gradient, Window window,
                                        Shape shape) {
  int count = window.stride.count;
  int channel = 1 + count;
  Shape each = shape_join(b, SHAPE(image.shape.at[0]), shape_tail(shape, LEADING));
  shape_push(b, &each, shape.at[0]);
  Shape space = shape_join(b, each, shape_tail(gradient.shape, LEADING));
  Ints loops = dims_list(b, one_dim(0) | dims_from(channel, space.rank));
  image = t_pad_zeros(b, image, window.before, window.after);
  Access pixels = access_windows(b, image, window, space, INTS(0, channel), channel + 1, 1);
  Tensor sums = t_contract(b, space, access_along(b, gradient, loops), pixels, each);
  return t_reshape(b, t_move_dim(b, t_sum(b, sums, one_dim(0), DROPDIM), count, 0), shape);
}

// How many images make one part of the sum for a weight. A part should fit in the cache, and be
// long enough to pay for storing its sums.
static Size images_in_part(Builder *b, Shape image, Shape gradient) {
  enum { FEW_POSITIONS = 256, MOST_POSITIONS = 2048, CACHED_ELEMENTS = 1 << 17 };
  Size batch = gradient.at[0];
  Size positions = shape_count(b, shape_tail(gradient, LEADING));
  Size elements = shape_count(b, shape_tail(image, 1));
  if (!is_fixed(positions) || !is_fixed(elements))
    return batch;
  bool is_short = positions.constant < FEW_POSITIONS;
  if (!is_fixed(batch))
    return is_short ? batch : fixed(1);
  int64_t count = smaller(CACHED_ELEMENTS / elements.constant, MOST_POSITIONS / positions.constant);
  count = clamp(count, 1, batch.constant);
  while (batch.constant % count ||
         (count < batch.constant && count * positions.constant < FEW_POSITIONS))
    count++;
  return fixed(count);
}

// A matmul for each part of the batch and each group, which reads the image where it lies. The
// loops are the part, the group, the filter, the taps and the channel; then the image and the
// positions.
static Tensor weight_gradient(Builder *b, Tensor image, Tensor gradient, Window window,
                              Shape shape) {
  enum { PART, GROUP, FILTER, TAPS };
  if (is_empty_shape(image.shape) || is_empty_shape(gradient.shape))
    return t_full(b, shape, compute_dtype(image.dtype), 0);
  if (is_depthwise(shape, window))
    return depthwise_weight_gradient(b, image, gradient, window, shape);
  int count = window.stride.count;
  int channel = TAPS + count;
  int member = channel + 1;
  Size members = images_in_part(b, image.shape, gradient.shape);
  Size parts = is_fixed(members) ? size_div(b, gradient.shape.at[0], members) : fixed(1);
  image = t_pad_zeros(b, image, window.before, window.after);
  image = t_split_groups(b, image, 1, window.groups);
  gradient = t_split_groups(b, gradient, 1, window.groups);
  Shape in_parts = shape_insert(b, gradient.shape, 0, parts);
  in_parts.at[1] = members;
  gradient = t_reshape(b, gradient, in_parts);

  Shape each =
      shape_join(b, SHAPE(parts, window.groups, in_parts.at[3]), shape_tail(shape, LEADING));
  shape_push(b, &each, shape.at[1]);
  Shape space = shape_join(b, shape_join(b, each, SHAPE(members)), shape_tail(in_parts, 4));
  Access pixels =
      access_windows(b, image, window, space, INTS(PART, GROUP, channel), member + 1, TAPS);
  pixels.at[0] = window_expr(b, PART, is_fixed(members) ? members.constant : 1, member, 1);
  Ints loops = COPY(b, INTS(PART, member, GROUP, FILTER));
  for (int i = 0; i < count; i++)
    PUSH(b, loops, member + 1 + i);
  Tensor sums = t_contract(b, space, pixels, access_along(b, gradient, loops), each);
  sums = size_is(parts, 1) ? t_reshape(b, sums, shape_tail(each, 1))
                           : t_sum(b, sums, one_dim(PART), DROPDIM);
  return t_reshape(b, t_move_dim(b, sums, sums.shape.rank - 1, 2), shape);
}

// A transposed convolution is the gradient of a plain one, so the two differ only in which of the
// input and the output is the plain one's image.
static void convolution_backward(Builder *b, Args *a) {
  Tensor input = arg_tensor(b, a, "input");
  Tensor weight = arg_tensor(b, a, "weight");
  Tensor gradient = arg_tensor(b, a, "grad_output");
  require_rank(b, weight, "the weight", LEADING + 1, LEADING + 3);
  int rank = weight.shape.rank;
  require_rank(b, input, "the input", rank, rank);
  require_same_dtype(b, input, weight);
  require_same_dtype(b, input, gradient);
  require_dtype(b, input.dtype, INTEGERS | FLOATS);
  bool transposed = arg_flag(b, a, "transposed");
  Window window = read_window(b, a, input.shape.at[1], weight, transposed);
  Shape output = (transposed ? convolve_transposed : convolve)(b, input, weight, window).shape;
  require_same_shape(b, output, gradient.shape, "`grad_output` must have the output's shape");
  gradient = t_with_shape(b, gradient, output);

  Tensor image = transposed ? gradient : input;
  Tensor features = transposed ? input : gradient;
  for (int i = 0, d = LEADING; d < rank; i++, d++) {
    // Exactly the far padding that the last window reads, which may be negative.
    Size last = size_mul(b, size_plus(b, features.shape.at[d], -1), window.stride.at[i]);
    Size end = size_plus(b, size_add(b, last, reach(b, weight, window, i)), 1);
    window.after.at[d] = size_sub(b, end, size_add(b, window.before.at[d], image.shape.at[d]));
  }
  Tensor of_input = (transposed ? convolve : convolve_transposed)(b, gradient, weight, window);
  of_input = t_narrow(b, t_with_shape(b, of_input, input.shape), input.dtype);
  Tensor of_weight = weight_gradient(b, image, features, window, weight.shape);
  of_weight = t_narrow(b, of_weight, input.dtype);
  Tensor of_bias = t_sum(b, gradient, all_dims(rank) & ~one_dim(1), DROPDIM);
  give_gradients(b, a, TENSORS(of_input, of_weight, of_bias));
}

static const Lowering rows[] = {
    {"aten.convolution aten._convolution aten._convolution.deprecated aten.conv1d "
     "aten.conv1d.padding aten.conv_transpose1d aten.conv2d aten.conv2d.padding "
     "aten.conv_transpose2d.input aten.conv3d aten.conv3d.padding aten.conv_transpose3d.input",
     .lower = convolution},
    {"aten.convolution_backward", .general = convolution_backward},
};

const Family convolution_family = {"convolutions", .stages = TO_LINALG, ROWS(rows)};
