// torchvision's ops on boxes: non-maximum suppression, and pooling over regions of interest.
#include "Conversion/TorchToLinalg/Indexing/Indexing.h"

enum { ROWS_AXIS, COLUMNS_AXIS };

typedef struct {
  MlirValue start[2], end[2];
} Rectangle;

// A row of `boxes` ends in x1, y1, x2 and y2.
static Rectangle read_rectangle(Builder *b, Tensor boxes, MlirValue row) {
  MlirValue corners[4];
  for (int i = 0; i < 4; i++)
    corners[i] =
        t_extract(b, boxes, VALUES(row, size_value(b, size_plus(b, boxes.shape.at[1], i - 4))));
  return (Rectangle){{corners[1], corners[0]}, {corners[3], corners[2]}};
}

static Tensor arg_boxes(Builder *b, const Args *a, const char *name, int columns) {
  Tensor boxes = arg_ranked(b, a, name, 2, 2);
  require_dtype(b, boxes.dtype, FLOATS);
  require(b, boxes.shape.at[1], EQ, fixed(columns),
          format(b, "`%s` must have %d columns", name, columns));
  return t_widen(b, t_with_shape(b, boxes, SHAPE(boxes.shape.at[0], fixed(columns))));
}

//===- Non-maximum suppression --------------------------------------------------------------===//

static MlirValue area(Builder *b, Rectangle r) {
  MlirValue height = s_sub(b, r.end[ROWS_AXIS], r.start[ROWS_AXIS]);
  return s_mul(b, height, s_sub(b, r.end[COLUMNS_AXIS], r.start[COLUMNS_AXIS]));
}

static MlirValue intersection_over_union(Builder *b, Rectangle x, Rectangle y) {
  Rectangle common;
  for (int d = 0; d < 2; d++) {
    common.start[d] = s_max(b, x.start[d], y.start[d]);
    common.end[d] = s_max(b, s_min(b, x.end[d], y.end[d]), common.start[d]);
  }
  MlirValue shared = area(b, common);
  MlirValue both = area(b, x);
  both = s_add(b, both, area(b, y));
  return s_div(b, shared, s_sub(b, both, shared));
}

// From the best score down, each box that is still kept drops the later ones that it overlaps.
static Tensor suppress(Builder *b, const Args *a) {
  Tensor boxes = arg_boxes(b, a, "dets", 4);
  Tensor scores = arg_ranked(b, a, "scores", 1, 1);
  Size count = require_equal(b, boxes.shape.at[0], scores.shape.at[0], "each box needs one score");
  MlirValue threshold = t_item(b, arg_operand(b, a, "iou_threshold"), DTYPE_F64);
  Tensor order = t_ravel(b, t_argsort(b, t_reshape(b, scores, SHAPE(fixed(1), count)), DESCENDING));
  boxes = t_take_along(b, boxes, 0, t_expand(b, t_unsqueeze(b, order, 1), SHAPE(count, fixed(4))));

  Tensor kept = t_full(b, SHAPE(count), DTYPE_BOOL, 1);
  Control loop = begin_count(b, size_value(b, count), VALUES(kept.value));
  kept.value = loop.carried.at[0];
  Loops map = begin_map(b, kept.shape, DTYPE_BOOL, TENSORS(kept));
  MlirValue other = loop_index(b, 0);
  Rectangle better = read_rectangle(b, boxes, loop.counter);
  MlirValue overlap = intersection_over_union(b, better, read_rectangle(b, boxes, other));
  MlirValue drops = s_compare(b, GT, s_convert(b, overlap, boxes.dtype, DTYPE_F64), threshold);
  drops = s_and(b, drops, s_compare(b, GT, other, loop.counter));
  drops = s_and(b, drops, t_extract(b, kept, VALUES(loop.counter)));
  Tensor next = end_map(b, &map, s_and(b, map.in[0], s_not(b, drops)));
  kept.value = end_control(b, &loop, VALUES(next.value)).at[0];
  return t_take_along_last(b, order, t_true_indices(b, kept));
}

//===- Regions of interest ------------------------------------------------------------------===//

// A map over the bins of each channel of each region, and what its body has read.
typedef struct {
  Loops map;
  Tensor input; // widened
  Shape shape;  // of the result
  Values at;    // in the result
  MlirValue image;
  Rectangle region; // in pixels
} Bins;

static Bins begin_bins(Builder *b, const Args *a, bool gives_positions) {
  Tensor given = arg_ranked(b, a, "input", 4, 4);
  require_same_dtype(b, given, arg_tensor(b, a, "rois"));
  require_elements(b, given, dims_from(2, 4));
  Tensor regions = arg_boxes(b, a, "rois", 5);
  Bins bins = {.input = t_widen(b, given), .shape = SHAPE(regions.shape.at[0], given.shape.at[1])};
  bins.shape = shape_join(b, bins.shape, arg_shape(b, a, "pooled_height"));
  bins.shape = shape_join(b, bins.shape, arg_shape(b, a, "pooled_width"));
  Dtype dtype = bins.input.dtype;
  MlirValue scale = t_item(b, arg_operand(b, a, "spatial_scale"), dtype);
  bins.map = begin_maps(b, bins.shape, gives_positions ? INTS(dtype, DTYPE_I32) : INTS(dtype),
                        (Tensors){0});
  bins.at = loop_indices(b, 4);
  MlirValue image = t_extract(b, regions, VALUES(bins.at.at[0], size_value(b, fixed(0))));
  bins.image =
      checked_index(b, s_convert(b, image, dtype, DTYPE_I64), given.shape.at[0], NO_NEGATIVES);
  bins.region = read_rectangle(b, regions, bins.at.at[0]);
  for (int d = 0; d < 2; d++) {
    bins.region.start[d] = s_mul(b, bins.region.start[d], scale);
    bins.region.end[d] = s_mul(b, bins.region.end[d], scale);
    MlirValue extent = s_abs(b, s_sub(b, bins.region.end[d], bins.region.start[d]));
    require_true(b, s_is(b, extent, LT, 0x1p24), "a region must span less than 2**24 pixels");
  }
  return bins;
}

static MlirValue pixel(Builder *b, const Bins *bins, MlirValue row, MlirValue column) {
  return t_extract(b, bins->input, VALUES(bins->image, bins->at.at[1], row, column));
}

static MlirValue whole_index(Builder *b, MlirValue x, Dtype dtype) {
  return s_to_index(b, s_convert(b, x, dtype, DTYPE_I64));
}

static MlirValue between(Builder *b, MlirValue low, MlirValue high, MlirValue share) {
  MlirValue first = s_mul(b, low, s_from(b, 1, share));
  return s_add(b, first, s_mul(b, high, share));
}

// Bilinear, with the border repeated for one pixel, and zeros beyond.
static MlirValue sample(Builder *b, const Bins *bins, const MlirValue *point) {
  Dtype dtype = bins->input.dtype;
  MlirValue low[2];
  MlirValue high[2];
  MlirValue share[2];
  MlirValue is_outside = s_bool(b, false);
  for (int d = 0; d < 2; d++) {
    Size size = bins->input.shape.at[2 + d];
    MlirValue end = s_size(b, size, dtype);
    is_outside = s_or(b, is_outside, s_is(b, point[d], LT, -1));
    is_outside = s_or(b, is_outside, s_compare(b, GT, point[d], end));
    MlirValue x = s_max(b, point[d], s_like(b, end, 0));
    x = s_min(b, x, s_plus(b, end, -1));
    low[d] = clamp_index(b, whole_index(b, x, dtype), size);
    high[d] = clamp_index(b, s_plus(b, low[d], 1), size);
    share[d] = s_sub(b, x, s_from_index(b, low[d], dtype));
  }
  MlirValue rows[2];
  for (int i = 0; i < 2; i++) {
    MlirValue row = (i ? high : low)[ROWS_AXIS];
    MlirValue left = pixel(b, bins, row, low[COLUMNS_AXIS]);
    rows[i] = between(b, left, pixel(b, bins, row, high[COLUMNS_AXIS]), share[COLUMNS_AXIS]);
  }
  return s_unless(b, is_outside, 0, between(b, rows[0], rows[1], share[ROWS_AXIS]));
}

// The mean of a grid of samples in each bin. Without a ratio there is about one for each pixel.
static Tensor align_regions(Builder *b, const Args *a) {
  bool is_aligned = arg_flag(b, a, "aligned");
  int64_t ratio = arg_int(b, a, "sampling_ratio");
  Bins bins = begin_bins(b, a, false);
  Dtype dtype = bins.input.dtype;
  MlirValue zero = s_number(b, dtype_type(b, dtype), 0);
  MlirValue start[2];
  MlirValue step[2];
  MlirValue count[2];
  for (int d = 0; d < 2; d++) {
    MlirValue extent = s_sub(b, bins.region.end[d], bins.region.start[d]);
    extent = is_aligned ? extent : s_max(b, extent, s_like(b, zero, 1));
    MlirValue bin = s_div(b, extent, s_size(b, bins.shape.at[2 + d], dtype));
    MlirValue passed = s_mul(b, s_from_index(b, bins.at.at[2 + d], dtype), bin);
    start[d] = s_add(b, s_plus(b, bins.region.start[d], is_aligned ? -0.5 : 0), passed);
    count[d] = ratio > 0 ? s_like(b, zero, (double)ratio) : s_max(b, s_math(b, "ceil", bin), zero);
    step[d] = s_div(b, bin, count[d]);
  }
  Nest grid = {.carried = COPY(b, VALUES(zero))};
  MlirValue point[2];
  for (int d = 0; d < 2; d++) {
    MlirValue first = size_value(b, fixed(0));
    MlirValue end = whole_index(b, count[d], dtype);
    nest_loop(b, &grid, first, end, size_value(b, fixed(1)));
    MlirValue middle = s_plus(b, s_from_index(b, grid.at.at[d], dtype), 0.5);
    point[d] = s_add(b, start[d], s_mul(b, middle, step[d]));
  }
  MlirValue sum = s_add(b, grid.carried.at[0], sample(b, &bins, point));
  sum = end_nest(b, &grid, VALUES(sum)).at[0];
  MlirValue samples = s_mul(b, count[0], count[1]);
  samples = s_max(b, samples, s_like(b, zero, 1));
  return t_narrow(b, end_map(b, &bins.map, s_div(b, sum, samples)),
                  arg_tensor(b, a, "input").dtype);
}

// The greatest pixel of each bin and its position, or 0 and -1 if the bin is empty.
static void pool_regions(Builder *b, Args *a) {
  Bins bins = begin_bins(b, a, true);
  Dtype dtype = bins.input.dtype;
  MlirValue bounds[2][2];
  for (int d = 0; d < 2; d++) {
    MlirValue first = s_math(b, "round", bins.region.start[d]);
    MlirValue extent = s_plus(b, s_sub(b, s_math(b, "round", bins.region.end[d]), first), 1);
    extent = s_max(b, extent, s_like(b, extent, 1));
    MlirValue bin = s_div(b, extent, s_size(b, bins.shape.at[2 + d], dtype));
    for (int side = 0; side < 2; side++) {
      MlirValue edge = s_from_index(b, s_plus(b, bins.at.at[2 + d], side), dtype);
      edge = s_add(b, first, s_math(b, side ? "ceil" : "floor", s_mul(b, edge, bin)));
      Size limit = size_plus(b, bins.input.shape.at[2 + d], 1);
      bounds[d][side] = clamp_index(b, whole_index(b, edge, dtype), limit);
    }
  }
  MlirValue lowest = s_lowest(b, dtype);
  Nest window = {.carried = COPY(b, VALUES(lowest, size_value(b, fixed(-1))))};
  for (int d = 0; d < 2; d++)
    nest_loop(b, &window, bounds[d][0], bounds[d][1], size_value(b, fixed(1)));
  MlirValue x = pixel(b, &bins, window.at.at[ROWS_AXIS], window.at.at[COLUMNS_AXIS]);
  MlirValue wins = s_compare(b, GT, x, window.carried.at[0]);
  MlirValue position = flatten_position(b, window.at, shape_tail(bins.input.shape, 2));
  x = s_select(b, wins, x, window.carried.at[0]);
  Values found = end_nest(b, &window, VALUES(x, s_select(b, wins, position, window.carried.at[1])));

  MlirValue is_empty = s_compare(b, GE, bounds[ROWS_AXIS][0], bounds[ROWS_AXIS][1]);
  is_empty = s_or(b, is_empty, s_compare(b, GE, bounds[COLUMNS_AXIS][0], bounds[COLUMNS_AXIS][1]));
  x = s_unless(b, is_empty, 0, found.at[0]);
  Tensors pooled = end_loops(b, &bins.map, VALUES(x, s_from_index(b, found.at[1], DTYPE_I32)));
  give(b, a, t_narrow(b, pooled.at[0], arg_tensor(b, a, "input").dtype));
  give(b, a, pooled.at[1]);
}

static const Lowering rows[] = {
    {"torchvision.nms", .lower = suppress},
    {"torchvision.roi_align", .lower = align_regions},
    {"torchvision.roi_pool", .general = pool_regions},
};

const Family detection_family = {"boxes and regions", .stages = TO_LINALG, ROWS(rows)};
