// Samples images and volumes at the points of a grid.
#include "Conversion/Lowering.h"
#include "Conversion/TorchToLinalg/NN/Interpolation.h"

// As the op's arguments number them.
typedef enum { BILINEAR, NEAREST, BICUBIC } SampleMode;
typedef enum { ZEROS, BORDER, REFLECTION } PaddingMode;

typedef struct {
  Tensor x;
  SampleMode mode;
  PaddingMode padding;
  bool aligns_corners;
} Sampler;

// Along one dim, the elements that a point reads.
typedef struct {
  Values indices, inside, weights;
} Taps;

static MlirValue reflect(Builder *b, const Sampler *s, MlirValue point, MlirValue size) {
  double edge = s->aligns_corners ? 0 : -0.5;
  MlirValue period = s_times(b, s->aligns_corners ? s_plus(b, size, -1) : size, 2);
  MlirValue distance = s_abs(b, s_plus(b, point, -edge));
  MlirValue laps = s_math(b, "trunc", s_div(b, distance, period));
  MlirValue extra = s_sub(b, distance, s_mul(b, laps, period));
  return s_plus(b, s_min(b, extra, s_sub(b, period, extra)), edge);
}

// Moves a point into the image, if the padding does. A NaN goes to 0.
static MlirValue confine(Builder *b, const Sampler *s, MlirValue point, MlirValue size) {
  if (s->padding == ZEROS)
    return point;
  if (s->padding == REFLECTION)
    point = reflect(b, s, point, size);
  MlirValue zero = s_like(b, point, 0);
  point = s_select(b, s_compare(b, GT, point, zero), point, zero);
  return s_min(b, point, s_plus(b, size, -1));
}

// From [-1, 1] to elements.
static MlirValue to_pixels(Builder *b, const Sampler *s, MlirValue coordinate, MlirValue size) {
  MlirValue shifted = s_plus(b, coordinate, 1);
  if (s->aligns_corners)
    return s_mul(b, shifted, s_times(b, s_plus(b, size, -1), 0.5));
  MlirValue half = s_times(b, size, 0.5);
  return s_fma(b, shifted, half, s_like(b, half, -0.5));
}

static Taps taps_along(Builder *b, const Sampler *s, int dim, MlirValue coordinate) {
  static const int tap_counts[] = {[BILINEAR] = 2, [NEAREST] = 1, [BICUBIC] = 4};
  Size length = s->x.shape.at[dim];
  MlirValue size = s_size(b, length, s->x.dtype);
  MlirValue point = to_pixels(b, s, coordinate, size);
  if (s->mode != BICUBIC)
    point = confine(b, s, point, size);
  MlirValue whole = s_math(b, s->mode == NEAREST ? "roundeven" : "floor", point);
  Taps taps = {0};
  if (s->mode != NEAREST)
    taps.weights = tap_weights(b, tap_counts[s->mode], s_sub(b, point, whole));
  for (int tap = 0; tap < tap_counts[s->mode]; tap++) {
    MlirValue position = s_plus(b, whole, tap - (s->mode == BICUBIC));
    if (s->mode == BICUBIC)
      position = confine(b, s, position, size);
    MlirValue index = s_to_index(b, s_convert(b, position, s->x.dtype, DTYPE_I64));
    PUSH(b, taps.inside, s_compare(b, ULT, index, size_value(b, length)));
    PUSH(b, taps.indices, clamp_index(b, index, length));
  }
  return taps;
}

// Blends over the dims from `dim` on. `at` holds the earlier indices.
static MlirValue blend(Builder *b, const Sampler *s, const Taps *taps, int dim, Values at,
                       MlirValue inside) {
  if (dim == at.count) {
    MlirValue element = t_extract(b, s->x, at);
    return s_select(b, inside, element, s_like(b, element, 0));
  }
  MlirValue sum = {0};
  for (int tap = 0; tap < taps[dim].indices.count; tap++) {
    at.at[dim] = taps[dim].indices.at[tap];
    MlirValue part = blend(b, s, taps, dim + 1, at, s_and(b, inside, taps[dim].inside.at[tap]));
    if (s->mode != NEAREST)
      part = s_mul(b, part, taps[dim].weights.at[tap]);
    sum = tap ? s_add(b, sum, part) : part;
  }
  return sum;
}

static int read_code(Builder *b, const Args *a, const char *name, int last) {
  int64_t code = arg_int(b, a, name);
  if (code < 0 || code > last)
    fail(b, "`%s` must be from 0 to %d", name, last);
  return (int)code;
}

static Tensor sample_grid(Builder *b, const Args *a) {
  Tensor input =
      arg_ranked(b, a, "input", spatial_dims(a) == 3 ? 5 : 4, spatial_dims(a) == 2 ? 4 : 5);
  Tensor grid = arg_tensor(b, a, "grid");
  int rank = input.shape.rank;
  require_rank(b, grid, "the grid", rank, rank);
  require_dtype(b, input.dtype, FLOATS);
  require_same_dtype(b, input, grid);
  require_elements(b, input, dims_from(2, rank));
  require(b, grid.shape.at[0], EQ, input.shape.at[0], "the batch sizes must match");
  require(b, grid.shape.at[rank - 1], EQ, fixed(rank - 2),
          "the grid must have a coordinate for each spatial dim");
  Sampler s = {t_widen(b, input),
               read_code(b, a, "interpolation_mode", rank == 4 ? BICUBIC : NEAREST),
               read_code(b, a, "padding_mode", REFLECTION), arg_flag(b, a, "align_corners")};
  grid = t_cast(b, grid, s.x.dtype);
  Shape shape =
      shape_join(b, shape_head(input.shape, 2), shape_only(grid.shape, dims_from(1, rank - 1)));

  Loops loops = begin_map(b, shape, s.x.dtype, (Tensors){0});
  Values at = loop_indices(b, rank);
  Values in_grid = position_part(b, at, 1, rank);
  in_grid.at[0] = at.at[0];
  PUSH(b, in_grid, at.at[0]);
  Taps *taps = NEW(b, Taps, rank);
  for (int d = 2; d < rank; d++) {
    in_grid.at[rank - 1] = size_value(b, fixed(rank - 1 - d)); // x comes first
    taps[d] = taps_along(b, &s, d, t_extract(b, grid, in_grid));
  }
  MlirValue sample = blend(b, &s, taps, 2, at, s_bool(b, true));
  return t_narrow(b, end_map(b, &loops, sample), input.dtype);
}

static const Lowering rows[] = {
    {"aten.grid_sampler aten.grid_sampler_2d aten.grid_sampler_3d", .lower = sample_grid},
};

const Family grid_sampler_family = {"grid sampling", .stages = TO_LINALG, ROWS(rows)};
