// Max and average pooling, with sliding, adaptive or fractional windows, and their gradients.
#include "Conversion/Driver/Driver.h"
#include "Conversion/TorchToLinalg/Indexing/Indexing.h"
#include "Support/Integers.h"

enum { MAX_POOLED_DIMS = 3 };

enum { ADAPTIVE = 1, GIVES_INDICES = 2, FRACTIONAL = 4 }; // a row's variant

typedef struct {
  Size kernel, stride, padding, dilation;
  Size far_padding; // only ONNX's may differ from the near one
} WindowDim;

typedef struct {
  Tensor x;
  Shape output;
  int first; // of the pooled dims, which are the last ones
  bool is_adaptive, ceil_mode;
  WindowDim windows[MAX_POOLED_DIMS];
  Tensor starts[MAX_POOLED_DIMS]; // of a fractional pool: where each channel's windows begin
} Pooling;

static Dims pooled_dims(const Pooling *pool) { return dims_from(pool->first, pool->output.rank); }

//===- Arguments ----------------------------------------------------------------------------===//

static Size read_entry(Builder *b, const Args *a, const char *name, int i, Size otherwise) {
  Sizes sizes = arg_sizes(b, a, name);
  if (sizes.count != 0 && sizes.count != spatial_dims(a))
    fail(b, "`%s` must have %d entries, not %d", name, spatial_dims(a), sizes.count);
  return sizes.count ? sizes.at[i] : otherwise;
}

// torch-mlir's ONNX front end doubles two lists: dilations follow the strides, and far paddings the
// near ones. `second` stays as it is for a list that is not doubled.
static Size read_doubled(Builder *b, const Args *a, const char *name, int i, Size otherwise,
                         Size *second) {
  Sizes sizes = arg_sizes(b, a, name);
  if (!a->conversion->is_from_onnx || sizes.count != 2 * spatial_dims(a))
    return read_entry(b, a, name, i, otherwise);
  *second = sizes.at[spatial_dims(a) + i];
  return sizes.at[i];
}

static WindowDim read_window_dim(Builder *b, const Args *a, int i) {
  WindowDim window = {read_entry(b, a, "kernel_size", i, fixed(0))};
  window.dilation = read_entry(b, a, "dilation", i, fixed(1));
  window.stride = read_doubled(b, a, "stride", i, window.kernel, &window.dilation);
  window.far_padding = read_doubled(b, a, "padding", i, fixed(0), &(Size){0});
  window.padding = read_doubled(b, a, "padding", i, fixed(0), &window.far_padding);
  require(b, window.kernel, GT, fixed(0), "the kernel size must be positive");
  require(b, window.stride, GT, fixed(0), "the stride must be positive");
  require(b, window.dilation, GT, fixed(0), "the dilation must be positive");
  require(b, window.padding, GE, fixed(0), "the padding must not be negative");
  require(b, window.far_padding, GE, fixed(0), "the padding must not be negative");
  if (!a->conversion->is_from_onnx)
    require(b, window.padding, LE, size_div(b, window.kernel, fixed(2)),
            "the padding must be at most half of the kernel size");
  return window;
}

static Size reach_of(Builder *b, WindowDim window) {
  return size_plus(b, size_mul(b, size_plus(b, window.kernel, -1), window.dilation), 1);
}

static Size window_count(Builder *b, Size size, WindowDim window, bool ceil_mode) {
  Size padded = size_add(b, size, size_add(b, window.padding, window.far_padding));
  Size last_start = size_sub(b, padded, reach_of(b, window));
  Size steps = (ceil_mode ? size_ceil_div : size_div)(b, last_start, window.stride);
  // A window may overhang the far padding, but may not start in it.
  if (ceil_mode) {
    Size last_element = size_plus(b, size_add(b, size, window.padding), -1);
    steps = size_min(b, steps, size_div(b, last_element, window.stride));
  }
  require(b, steps, GE, fixed(0), "the window must fit in the padded input");
  return size_plus(b, steps, 1);
}

static Pooling read_input(Builder *b, const Args *a) {
  int dims = spatial_dims(a);
  Tensor x = arg_ranked(b, a, "self", dims + 1, dims + 2);
  Pooling pool = {x, x.shape, x.shape.rank - dims, a->variant & ADAPTIVE,
                  arg_flag(b, a, "ceil_mode")};
  require_dtype(b, x.dtype, pool.is_adaptive ? FLOATS : INTEGERS | FLOATS);
  require_elements(b, x, pooled_dims(&pool));
  return pool;
}

// The windows are evenly spaced from a random phase, and the last one ends with the input. Each
// step is rounded to the input's dtype, as in PyTorch.
static Tensor fractional_starts(Builder *b, const Args *a, const Pooling *pool, int i) {
  int dims = spatial_dims(a);
  Size count = pool->output.at[pool->first + i];
  Size room = size_sub(b, pool->x.shape.at[pool->first + i], pool->windows[i].kernel);
  require(b, size_plus(b, count, -1), LE, room, "the input is too small for so many windows");
  Tensor samples = arg_tensor(b, a, "random_samples");
  require_same_dtype(b, pool->x, samples);
  require_dtype(b, samples.dtype, FLOATS);
  Shape channels = shape_head(pool->output, pool->first);
  samples = t_reshape(b, samples, shape_insert(b, channels, channels.rank, fixed(dims)));
  Tensor phase = t_slice(b, samples, channels.rank, fixed(dims == 2 ? 1 - i : i), fixed(1));

  Tensor last = t_int(b, size_plus(b, count, -1));
  Tensor end = t_int(b, room);
  Tensor gaps = t_cast(b, last, samples.dtype);
  Tensor spacing = t_div(b, t_cast(b, end, samples.dtype), gaps);
  Tensor index = t_iota(b, count);
  Tensor points = t_add(b, t_cast(b, index, samples.dtype), phase);
  points = t_cast(b, t_cast(b, points, DTYPE_F64), samples.dtype);
  points = t_cast(b, t_mul(b, points, spacing), DTYPE_I64);
  Tensor starts = t_sub(b, points, t_cast(b, t_mul(b, phase, spacing), DTYPE_I64));
  starts = t_where(b, t_apply(b, "aten.eq.Tensor", TENSORS(index, last)), end, starts);
  return checked_indices(b, starts, size_plus(b, room, 1), NO_NEGATIVES);
}

static Pooling read_pool(Builder *b, const Args *a) {
  Pooling pool = read_input(b, a);
  for (int d = pool.first; d < pool.output.rank; d++) {
    int i = d - pool.first;
    if (!pool.is_adaptive)
      pool.windows[i] = read_window_dim(b, a, i);
    if (a->variant & (ADAPTIVE | FRACTIONAL)) {
      pool.output.at[d] = read_entry(b, a, "output_size", i, fixed(-1));
      require(b, pool.output.at[d], GE, fixed(0), "the output size must not be negative");
    } else {
      pool.output.at[d] = window_count(b, pool.x.shape.at[d], pool.windows[i], pool.ceil_mode);
    }
    if (a->variant & FRACTIONAL)
      pool.starts[i] = fractional_starts(b, a, &pool, i);
  }
  return pool;
}

//===- Windows as indexing maps -------------------------------------------------------------===//

static bool has_plain_windows(const Pooling *pool) {
  for (int i = 0; i < pool->output.rank - pool->first; i++)
    if (!is_fixed(pool->windows[i].stride) || !is_fixed(pool->windows[i].dilation))
      return false;
  return !pool->is_adaptive && !is_given(pool->starts[0]);
}

// `neutral` pads the input too.
static Tensor reduce_plain_windows(Builder *b, const Pooling *pool, Tensor x, MlirValue neutral,
                                   ReductionType type) {
  int rank = x.shape.rank;
  Shape space = pool->output;
  Shape before = {rank};
  Shape after = {rank};
  Access input = access_along(b, x, dims_list(b, all_dims(rank)));
  for (int d = pool->first; d < rank; d++) {
    WindowDim window = pool->windows[d - pool->first];
    // In ceil mode a lone window may be far larger than the input.
    if (pool->ceil_mode && size_is(window.dilation, 1) && size_is(pool->output.at[d], 1))
      window.kernel = size_min(b, window.kernel, size_add(b, x.shape.at[d], window.padding));
    Size last_start = size_mul(b, size_plus(b, pool->output.at[d], -1), window.stride);
    Size end = size_sub(b, size_add(b, last_start, reach_of(b, window)), window.padding);
    Size overhang = size_sub(b, end, x.shape.at[d]);
    before.at[d] = window.padding;
    // Where the overhang is not known, a fixed bound on it keeps the padding static.
    Size bound = size_plus(b, window.far_padding, pool->ceil_mode ? window.stride.constant - 1 : 0);
    after.at[d] = is_fixed(overhang) ? size_max(b, overhang, fixed(0)) : bound;
    input.at[d] = window_expr(b, d, window.stride.constant, space.rank, window.dilation.constant);
    shape_push(b, &space, window.kernel);
  }
  input.tensor = t_pad(b, x, before, after, neutral);
  Access output = access_broadcast(b, t_filled(b, pool->output, x.dtype, neutral), pool->output);
  Loops loops = begin_loops(b, space, ACCESSES(input), ACCESSES(output));
  return end_map(b, &loops, s_reduce(b, type, loops.out[0], loops.in[0]));
}

//===- Windows as loops ---------------------------------------------------------------------===//

typedef struct {
  MlirValue start, end, step;
} WindowRange;

// Along `dim`, the window for the output at `index`. It includes the padding.
static WindowRange padded_range(Builder *b, const Pooling *pool, int dim, MlirValue index) {
  Size size = pool->x.shape.at[dim];
  if (pool->is_adaptive) {
    MlirValue count = size_value(b, size_max(b, pool->output.at[dim], fixed(1)));
    MlirValue scaled = s_mul(b, index, size_value(b, size));
    MlirValue start = s_div(b, scaled, count);
    MlirValue last = s_div(b, s_add(b, scaled, size_value(b, size_plus(b, size, -1))), count);
    MlirValue end = s_plus(b, last, 1);
    return (WindowRange){start, end, size_value(b, fixed(1))};
  }
  WindowDim window = pool->windows[dim - pool->first];
  MlirValue start = s_mul(b, index, size_value(b, window.stride));
  start = s_sub(b, start, size_value(b, window.padding));
  MlirValue end = s_add(b, start, size_value(b, reach_of(b, window)));
  end = s_min(b, end, size_value(b, size_add(b, size, window.far_padding)));
  return (WindowRange){start, end, size_value(b, window.dilation)};
}

static WindowRange inner_range(Builder *b, const Pooling *pool, int dim, MlirValue index) {
  WindowRange range = padded_range(b, pool, dim, index);
  if (pool->is_adaptive)
    return range;
  MlirValue first_inside =
      s_rem(b, s_add(b, s_rem(b, range.start, range.step), range.step), range.step);
  range.start = s_max(b, range.start, first_inside);
  range.end = s_min(b, range.end, size_value(b, pool->x.shape.at[dim]));
  return range;
}

static WindowRange window_range(Builder *b, const Pooling *pool, int dim, Values at) {
  Tensor starts = pool->starts[dim - pool->first];
  if (!is_given(starts))
    return inner_range(b, pool, dim, at.at[dim]);
  Values position = position_part(b, at, 0, pool->first);
  PUSH(b, position, at.at[dim]);
  MlirValue start = s_to_index(b, t_extract(b, starts, position));
  MlirValue end = s_add(b, start, size_value(b, pool->windows[dim - pool->first].kernel));
  return (WindowRange){start, end, size_value(b, fixed(1))};
}

// Visits the window for the output at `at`. The nest's position is one in the input.
static Nest begin_window(Builder *b, const Pooling *pool, Values at, Values initial) {
  Nest nest = {initial, position_part(b, at, 0, pool->first)};
  for (int d = pool->first; d < at.count; d++) {
    WindowRange range = window_range(b, pool, d, at);
    nest_loop(b, &nest, range.start, range.end, range.step);
  }
  return nest;
}

static Tensor reduce_windows(Builder *b, const Pooling *pool, Tensor x, MlirValue neutral,
                             ReductionType type) {
  if (has_plain_windows(pool))
    return reduce_plain_windows(b, pool, x, neutral, type);
  Loops loops = begin_map(b, pool->output, x.dtype, (Tensors){0});
  Values at = loop_indices(b, x.shape.rank);
  Nest window = begin_window(b, pool, at, VALUES(neutral));
  MlirValue next = s_reduce(b, type, window.carried.at[0], t_extract(b, x, window.at));
  return end_map(b, &loops, end_nest(b, &window, VALUES(next)).at[0]);
}

//===- Max pooling --------------------------------------------------------------------------===//

// Counted within one channel. The first of equal elements wins, and the last NaN.
static Tensor indices_of_maxima(Builder *b, const Pooling *pool, Tensor x) {
  int rank = x.shape.rank;
  Shape channel = shape_only(x.shape, pooled_dims(pool));
  Loops loops = begin_map(b, pool->output, DTYPE_I64, (Tensors){0});
  Values at = loop_indices(b, rank);
  Values corner = {0};
  for (int d = pool->first; d < rank; d++)
    PUSH(b, corner, window_range(b, pool, d, at).start);
  MlirValue lowest = s_lowest(b, x.dtype);
  Nest window = begin_window(b, pool, at, VALUES(lowest, flatten_position(b, corner, channel)));
  MlirValue element = t_extract(b, x, window.at);
  MlirValue wins = s_compare(b, GT, element, window.carried.at[0]);
  if (dtype_in(x.dtype, FLOATS))
    wins = s_or(b, wins, s_is_nan(b, element));
  MlirValue position = flatten_position(b, position_part(b, window.at, pool->first, rank), channel);
  MlirValue best = s_select(b, wins, element, window.carried.at[0]);
  position = s_select(b, wins, position, window.carried.at[1]);
  position = end_nest(b, &window, VALUES(best, position)).at[1];
  return end_map(b, &loops, s_from_index(b, position, DTYPE_I64));
}

// The values do not depend on the indices, which most programs drop.
static void max_pool(Builder *b, Args *a) {
  Pooling pool = read_pool(b, a);
  Tensor x = t_cast(b, pool.x, compute_dtype(pool.x.dtype));
  MlirValue lowest = s_convert(b, s_lowest(b, pool.x.dtype), pool.x.dtype, x.dtype);
  give(b, a, t_cast(b, reduce_windows(b, &pool, x, lowest, MAXIMUM), pool.x.dtype));
  if (a->variant & GIVES_INDICES)
    give(b, a, indices_of_maxima(b, &pool, x));
}

//===- Average pooling ----------------------------------------------------------------------===//

static bool windows_are_full(Builder *b, const Args *a, const Pooling *pool) {
  bool counts_padding = arg_flag(b, a, "count_include_pad");
  for (int i = 0; i < pool->output.rank - pool->first; i++)
    if (!counts_padding &&
        !(size_is(pool->windows[i].padding, 0) && size_is(pool->windows[i].far_padding, 0)))
      return false;
  return !pool->is_adaptive && !pool->ceil_mode;
}

// What each window's sum is divided by: a number, or a tensor over the pooled dims.
static Tensor divisors(Builder *b, const Args *a, const Pooling *pool) {
  if (has_arg(b, a, "divisor_override")) {
    Size divisor = arg_size(b, a, "divisor_override");
    require(b, divisor, NE, fixed(0), "the divisor must not be zero");
    return t_int(b, divisor);
  }
  Shape shape = shape_only(pool->output, pooled_dims(pool));
  if (windows_are_full(b, a, pool)) {
    for (int i = 0; i < shape.rank; i++)
      shape.at[i] = pool->windows[i].kernel;
    return t_int(b, shape_count(b, shape));
  }
  Loops loops = begin_map(b, shape, DTYPE_I64, (Tensors){0});
  MlirValue count = size_value(b, fixed(1));
  for (int i = 0; i < shape.rank; i++) {
    WindowRange range = (arg_flag(b, a, "count_include_pad") ? padded_range : inner_range)(
        b, pool, pool->first + i, loop_index(b, i));
    MlirValue taps = s_sub(b, range.end, range.start);
    if (!pool->is_adaptive && !size_is(pool->windows[i].dilation, 1))
      taps = s_plus(b, s_div(b, s_plus(b, taps, -1), range.step), 1);
    count = s_mul(b, count, taps);
  }
  return end_map(b, &loops, s_from_index(b, count, DTYPE_I64));
}

static Tensor divide(Builder *b, Tensor x, Tensor divisor) {
  Loops loops = begin_map(b, x.shape, x.dtype, TENSORS(x, divisor));
  MlirValue count = s_convert(b, loops.in[1], DTYPE_I64, x.dtype);
  return end_map(b, &loops,
                 (dtype_in(x.dtype, FLOATS) ? s_div : s_trunc_quotient)(b, loops.in[0], count));
}

// Adaptive windows that tile the input are a reshape and a mean. Absent for other windows.
static Tensor mean_of_tiles(Builder *b, const Pooling *pool) {
  Shape tiled = shape_head(pool->output, pool->first);
  Dims within = 0;
  for (int d = pool->first; d < pool->output.rank; d++) {
    Size count = pool->output.at[d];
    if (!surely(b, count, GT, fixed(0)) || !size_is(size_mod(b, pool->x.shape.at[d], count), 0))
      return (Tensor){0};
    if (!size_is(count, 1))
      shape_push(b, &tiled, count);
    within |= one_dim(tiled.rank);
    shape_push(b, &tiled, size_div(b, pool->x.shape.at[d], count));
  }
  return t_reshape(b, t_mean(b, t_reshape(b, pool->x, tiled), within, DROPDIM), pool->output);
}

static Tensor average_pool(Builder *b, const Args *a) {
  Pooling pool = read_pool(b, a);
  Tensor mean = pool.is_adaptive ? mean_of_tiles(b, &pool) : (Tensor){0};
  if (is_given(mean))
    return mean;
  Tensor x = t_widen(b, pool.x);
  Tensor sums = reduce_windows(b, &pool, x, s_identity(b, SUM, x.dtype), SUM);
  return t_narrow(b, divide(b, sums, divisors(b, a, &pool)), pool.x.dtype);
}

//===- Gradients ----------------------------------------------------------------------------===//

static Tensor read_like_output(Builder *b, const Args *a, const char *name, const Pooling *pool) {
  Tensor x = arg_tensor(b, a, name);
  require_same_shape(b, pool->output, x.shape,
                     format(b, "`%s` must have the output's shape", name));
  return t_with_shape(b, x, pool->output);
}

// An adaptive gradient has no `output_size`.
static Pooling read_pool_of_gradient(Builder *b, const Args *a) {
  if (!(a->variant & ADAPTIVE))
    return read_pool(b, a);
  Pooling pool = read_input(b, a);
  Tensor gradient = arg_ranked(b, a, "grad_output", pool.output.rank, pool.output.rank);
  for (int d = pool.first; d < pool.output.rank; d++)
    pool.output.at[d] = gradient.shape.at[d];
  return pool;
}

// At most how many windows hold one element along the dim. 0 if that is not known.
static int64_t overlap_along(const Pooling *pool, int dim) {
  WindowDim window = pool->windows[dim - pool->first];
  if (pool->is_adaptive || !is_fixed(window.kernel) || !is_fixed(window.stride) ||
      !size_is(window.dilation, 1))
    return 0;
  return (window.kernel.constant - 1) / window.stride.constant + 1;
}

// The same for all the dims, if those windows are few enough for an element to look at each.
static int few_overlaps(const Pooling *pool) {
  enum { MOST_OVERLAPS = 9 };
  int64_t count = 1;
  for (int d = pool->first; d < pool->output.rank && count <= MOST_OVERLAPS; d++)
    count *= smaller(overlap_along(pool, d), MOST_OVERLAPS + 1);
  return count <= MOST_OVERLAPS ? (int)count : 0;
}

// Each element sums the `shares` of the windows that hold it, or only of those whose `positions`
// name it. Unlike a scatter, that fuses with its readers, in any layout.
static Tensor gather_shares(Builder *b, const Pooling *pool, Tensor shares, Tensor positions) {
  int rank = pool->output.rank;
  Loops loops = begin_map(b, pool->x.shape, shares.dtype, (Tensors){0});
  Values at = loop_indices(b, rank);
  MlirValue sum = s_number(b, dtype_type(b, shares.dtype), 0);
  MlirValue zero = sum;
  for (int number = few_overlaps(pool) - 1; number >= 0; number--) {
    Values from = COPY(b, at);
    MlirValue counts = s_bool(b, true);
    for (int d = rank - 1, rest = number; d >= pool->first; rest /= (int)overlap_along(pool, d--)) {
      WindowDim window = pool->windows[d - pool->first];
      MlirValue stride = size_value(b, window.stride);
      MlirValue padded = s_add(b, at.at[d], size_value(b, window.padding));
      MlirValue back = s_index(b, rest % overlap_along(pool, d));
      MlirValue index = s_sub(b, s_binary(b, "arith.divui", padded, stride), back);
      MlirValue tap = s_sub(b, padded, s_mul(b, index, stride));
      counts = s_and(b, counts, s_compare(b, LT, tap, size_value(b, window.kernel)));
      counts = s_and(b, counts, s_compare(b, ULT, index, size_value(b, pool->output.at[d])));
      from.at[d] = clamp_index(b, index, pool->output.at[d]);
    }
    MlirValue share = t_extract(b, shares, from);
    if (is_given(positions)) {
      MlirValue own = flatten_position(b, position_part(b, at, pool->first, rank),
                                       shape_only(pool->x.shape, pooled_dims(pool)));
      own = s_from_index(b, own, positions.dtype);
      counts = s_and(b, counts, s_compare(b, EQ, t_extract(b, positions, from), own));
    }
    sum = s_add(b, sum, s_select(b, counts, share, zero));
  }
  return end_map(b, &loops, sum);
}

static Tensor max_pool_backward(Builder *b, const Args *a) {
  Pooling pool = read_pool_of_gradient(b, a);
  int rank = pool.output.rank;
  Tensor gradient = read_like_output(b, a, "grad_output", &pool);
  Tensor positions = read_like_output(b, a, "indices", &pool);
  require_same_dtype(b, pool.x, gradient);
  require_dtype(b, positions.dtype, INTEGERS);
  if (few_overlaps(&pool) && positions.dtype == DTYPE_I64)
    return t_narrow(b, gather_shares(b, &pool, t_widen(b, gradient), positions), pool.x.dtype);
  gradient = t_flatten(b, gradient, pool.first, rank);
  positions = t_flatten(b, positions, pool.first, rank);
  Tensor zeros = t_flatten(b, t_full(b, pool.x.shape, pool.x.dtype, 0), pool.first, rank);
  return t_reshape(b, t_scatter_along(b, zeros, pool.first, positions, gradient, SUM),
                   pool.x.shape);
}

static Tensor average_pool_backward(Builder *b, const Args *a) {
  Pooling pool = read_pool_of_gradient(b, a);
  Tensor gradient = read_like_output(b, a, "grad_output", &pool);
  require_same_dtype(b, pool.x, gradient);
  gradient = t_widen(b, gradient);
  Tensor shares = divide(b, gradient, divisors(b, a, &pool));
  if (few_overlaps(&pool))
    return t_narrow(b, gather_shares(b, &pool, shares, (Tensor){0}), pool.x.dtype);
  Tensor sum = t_full(b, pool.x.shape, shares.dtype, 0);
  Nest outputs = begin_nest(b, pool.output, VALUES(sum.value));
  MlirValue share = t_extract(b, shares, outputs.at);
  Nest window = begin_window(b, &pool, outputs.at, outputs.carried);
  sum = t_update(b, t_carried(sum, window.carried.at[0]), window.at, share, SUM);
  sum.value = end_nest(b, &outputs, end_nest(b, &window, VALUES(sum.value))).at[0];
  return t_narrow(b, sum, pool.x.dtype);
}

static const Lowering rows[] = {
    {"aten.max_pool1d aten.max_pool2d aten.max_pool3d", .general = max_pool},
    {"aten.max_pool1d_with_indices aten.max_pool2d_with_indices aten.max_pool3d_with_indices",
     .general = max_pool, .variant = GIVES_INDICES},
    {"aten.adaptive_max_pool1d aten.adaptive_max_pool2d aten.adaptive_max_pool3d",
     .general = max_pool, .variant = ADAPTIVE | GIVES_INDICES},
    {"aten.fractional_max_pool2d aten.fractional_max_pool3d", .general = max_pool,
     .variant = FRACTIONAL | GIVES_INDICES},
    {"aten.avg_pool1d aten.avg_pool2d aten.avg_pool3d", .lower = average_pool},
    {"aten.adaptive_avg_pool1d aten.adaptive_avg_pool2d aten._adaptive_avg_pool2d "
     "aten.adaptive_avg_pool3d aten._adaptive_avg_pool3d",
     .lower = average_pool, .variant = ADAPTIVE},
    {"aten.max_pool2d_with_indices_backward aten.max_pool3d_with_indices_backward",
     .lower = max_pool_backward},
    {"aten.adaptive_max_pool2d_backward aten.adaptive_max_pool3d_backward "
     "aten.fractional_max_pool2d_backward aten.fractional_max_pool3d_backward",
     .lower = max_pool_backward, .variant = ADAPTIVE},
    {"aten.avg_pool2d_backward aten.avg_pool3d_backward", .lower = average_pool_backward},
    {"aten._adaptive_avg_pool2d_backward aten._adaptive_avg_pool3d_backward",
     .lower = average_pool_backward, .variant = ADAPTIVE},
};

const Family pooling_family = {"pooling", .stages = TO_LINALG, ROWS(rows)};
