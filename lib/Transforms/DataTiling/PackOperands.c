// tallow-cpu-pack-operands: chooses a register tile for each contraction, and stores its right
// operand in panels as wide as the tile, in the order in which the tile reads them.
//
// The contraction itself stays as it is. It reads a linalg.unpack of a linalg.pack, and fusion
// stores the pack and folds the unpack into addresses.
#include "Analysis/Contraction.h"
#include "Support/Scalar.h"
#include "Target/CPU/Microkernel.h"
#include "Target/CPU/Passes.h"
#include "Target/CPU/Winograd.h"
#include "Transforms/DataTiling/Rules.h"

#include "Analysis/Dataflow.h"
#include "Analysis/Sizes.h"
#include "Dialect/Tallow/Attributes.h"

enum {
  MIN_STREAMED_DEPTH = 128, // shorter streams are not worth finding
  // With less, the transforms or the larger filter cost more than Winograd's method saves.
  MIN_WINOGRAD_CHANNELS = 16,
  MIN_WINOGRAD_ROWS = 36,
  MAX_TILE_ROWS = 8,    // each row needs a pointer in a register
  FEW_ROWS_VECTORS = 4, // enough to keep up with memory; wider panels are harder to share out
  MIN_COLUMNS = 3,      // below this, dot products waste fewer lanes
  MIN_ROWS_TO_PACK = 3, // below this, packing at run time costs as much as the product
};

// The same tensor, stored with its dimensions in `order`. Each of `tiled_dims` is cut into tiles,
// which lie innermost.
static MlirValue repack(DataTiler *p, MlirValue tensor, Ints order, Ints tiled_dims, Ints tiles) {
  Builder *b = p->b;
  Values sizes = sizes_of(b, &p->sizes, tensor);
  Ints shape = shape_of(b, tensor);
  Ints packed_shape = {0};
  Values dynamic = {0};
  for (int i = 0; i < order.count; i++) {
    int64_t size = shape.at[order.at[i]];
    int64_t step = 1;
    for (int j = 0; j < tiles.count; j++)
      step = order.at[i] == tiled_dims.at[j] ? tiles.at[j] : step;
    PUSH(b, packed_shape, size == DYNAMIC ? DYNAMIC : (size + step - 1) / step);
    if (size == DYNAMIC) {
      MlirValue rounded_up = s_add(b, sizes.at[order.at[i]], s_index(b, step - 1));
      PUSH(b, dynamic, s_div(b, rounded_up, s_index(b, step)));
    }
  }
  APPEND(b, packed_shape, tiles);
  MlirType packed_type = tensor_type(packed_shape, element_of(tensor));
  Attrs layout = ATTRS({"outer_dims_perm", dense_i64_attr(b, order)},
                       {"inner_dims_pos", dense_i64_attr(b, tiled_dims)},
                       {"static_inner_tiles", dense_i64_attr(b, tiles)});
  Values operands = VALUES(tensor, build_value(b, "tensor.empty", packed_type, dynamic));
  if (tiles.count)
    PUSH(b, operands, s_float(b, element_of(tensor), 0));
  MlirOperation pack = build_op(b, (OpSpec){"linalg.pack", operands, TYPES(packed_type), layout,
                                            .segments = INTS(1, 1, tiles.count > 0, 0)});
  MlirValue plain =
      build_value(b, "tensor.empty", type_of(tensor), dynamic_sizes_of(b, &p->sizes, tensor));
  return build_value_with(b, "linalg.unpack", type_of(tensor), VALUES(result(pack, 0), plain),
                          layout);
}

static void append_dims(Builder *b, Ints *order, const Generic *g, Ints loops) {
  for (int i = 0; i < loops.count; i++)
    PUSH(b, *order, dim_with(g, 1, (int)loops.at[i]));
}

// Kernels store f16 and bf16 results as f32. An argument or a weight needs a copy for that, which
// spares the inner loop a conversion for each element that it broadcasts.
static void widen_left_operand(DataTiler *p, const Generic *g) {
  MlirValue left = g->operands.at[0];
  MlirValue source = left;
  while (op_is(definer(source), "tensor.collapse_shape") ||
         op_is(definer(source), "tensor.expand_shape") ||
         op_is(definer(source), "tensor.extract_slice") || op_is(definer(source), "tensor.cast"))
    source = operand(definer(source), 0);
  if (!is_half(type_of(left)) || definer(source).ptr || !rank_of(left))
    return;
  Ints order = {0};
  for (int dim = 0; dim < rank_of(left); dim++)
    PUSH(p->b, order, dim);
  mlirOperationSetOperand(g->op, 0, repack(p, left, order, (Ints){0}, (Ints){0}));
}

// The vectors in each row of a tile: the target's usual number, unless that leaves more lanes idle.
static int64_t tile_vectors(const Target *target, int64_t lanes, int64_t columns) {
  int64_t vectors = target->tile_vectors;
  if (columns == DYNAMIC)
    return vectors;
  while (vectors > 1 && vectors / 2 * lanes >= columns)
    vectors /= 2;
  int64_t usual = (columns + vectors * lanes - 1) / (vectors * lanes) * vectors;
  int64_t wider = (columns + 3 * lanes - 1) / (3 * lanes) * 3;
  return wider < usual ? 3 : vectors;
}

static bool suits_winograd(DataTiler *p, const Generic *g, const Contraction *c) {
  Builder *b = p->b;
  int64_t rows = static_iterations(b, g, c->rows);
  return has_winograd_form(b, g, c) && is_constant(&p->constant_ops, g->operands.at[1]) &&
         (rows == DYNAMIC || rows >= MIN_WINOGRAD_ROWS) &&
         static_extent(b, g, c->column) >= MIN_WINOGRAD_CHANNELS &&
         static_extent(b, g, (int)c->depth.at[2]) >= MIN_WINOGRAD_CHANNELS;
}

// A lone tile reads each weight once, so it runs at the speed of memory. A core reads several
// streams at once faster than it does one, so the depth is cut into parts that are stored apart.
static MlirValue pack_right_operand(DataTiler *p, const Generic *g, const Contraction *c,
                                    int64_t width, bool is_lone) {
  Builder *b = p->b;
  MlirValue right = g->operands.at[1];
  int64_t depth = static_iterations(b, g, c->depth);
  int column_dim = dim_with(g, 1, c->column);
  Ints order = {0};
  append_dims(b, &order, g, c->batch);
  if (is_lone && is_constant(&p->constant_ops, right) && c->depth.count == 1 &&
      depth >= MIN_STREAMED_DEPTH && depth % TILE_STEPS == 0) {
    append_dims(b, &order, g, INTS(c->depth.at[0], c->column));
    return repack(p, right, order, INTS(dim_with(g, 1, (int)c->depth.at[0]), column_dim),
                  INTS(depth / TILE_STEPS, width));
  }
  append_dims(b, &order, g, INTS(c->column));
  append_dims(b, &order, g, c->depth);
  if (!suits_winograd(p, g, c))
    return repack(p, right, order, INTS(column_dim), INTS(width));
  set_attr(g->op, ATTR_WINOGRAD, unit_attr(b));
  MlirValue spread = repack(p, spread_filter(b, g, c), order, INTS(column_dim), INTS(width));
  return plain_filter(b, g, c, spread);
}

static void tile_product(DataTiler *p, const Generic *g, const Contraction *c) {
  Builder *b = p->b;
  MlirValue right = g->operands.at[1];
  int64_t rows = static_iterations(b, g, c->rows);
  int64_t columns = static_extent(b, g, c->column);
  bool has_few_rows = rows != DYNAMIC && rows < MIN_ROWS_TO_PACK;
  if (rows == 0 || (columns != DYNAMIC && columns < MIN_COLUMNS) ||
      (has_few_rows && !is_constant(&p->constant_ops, right)))
    return;

  int64_t lanes = 8 * p->target->vector_bytes / bit_width(type_of(g->operands.at[2]));
  int64_t vectors = tile_vectors(p->target, lanes, columns);
  if (has_few_rows && (columns == DYNAMIC || columns > FEW_ROWS_VECTORS / 2 * lanes))
    vectors = FEW_ROWS_VECTORS;
  int64_t height = p->target->accumulators / vectors;
  height = height < MAX_TILE_ROWS ? height : MAX_TILE_ROWS;
  set_attr(g->op, ATTR_TILE, dense_i64_attr(b, INTS(height, vectors * lanes)));
  set_attr(g->op, ATTR_LANE_LOOP, int_attr(b, 64, c->column));
  bool is_lone = rows != DYNAMIC && rows <= height;
  mlirOperationSetOperand(g->op, 1, pack_right_operand(p, g, c, vectors * lanes, is_lone));
  widen_left_operand(p, g);
}

// A depthwise convolution has no tile. Its lanes are channels, so its filter gets them innermost.
static void arrange_depthwise(DataTiler *p, const Generic *g, const Contraction *c) {
  Builder *b = p->b;
  int channel = -1;
  for (int i = 0; i < c->batch.count; i++) {
    int64_t extent = static_extent(b, g, (int)c->batch.at[i]);
    if (extent == DYNAMIC || extent >= p->target->vector_bytes / 4)
      channel = i;
  }
  if (channel < 0 || !reads_window(g, 0))
    return;
  Ints order = {0};
  append_dims(b, &order, g, c->depth);
  append_dims(b, &order, g, c->batch);
  set_attr(g->op, ATTR_LANE_LOOP, int_attr(b, 64, c->batch.at[channel]));
  mlirOperationSetOperand(g->op, 1, repack(p, g->operands.at[1], order, (Ints){0}, (Ints){0}));
}

bool pack_contraction(DataTiler *p, MlirOperation op) {
  if (!op_is(op, "linalg.generic") || get_attr(op, ATTR_LANE_LOOP).ptr)
    return false;
  Generic g = read_generic(p->b, op);
  Contraction c;
  if (match_contraction(p->b, &g, &c))
    (c.column >= 0 ? tile_product : arrange_depthwise)(p, &g, &c);
  return get_attr(op, ATTR_LANE_LOOP).ptr != NULL;
}

static void run(Builder *b, MlirOperation module, const char *const *options) {
  const Target *target = *options[0] ? find_target(b, options[0]) : target_of(b, module);
  set_attr(module, ATTR_TARGET, string_attr(b, target->name));
  apply_rule((DataTiler){b, target}, module, pack_contraction, false);
}

const PassInfo pack_operands_pass = {
    "tallow-cpu-pack-operands", "Choose register tiles for contractions, and pack their operands",
    run, .needs_module = true,
    .options = {
        {"target", "avx512, avx2, neon, generic or host; by default the module's, else host", ""}}};
