// tallow-cpu-pack-operands: chooses a register tile for each contraction, and stores its right
// operand in panels as wide as the tile, in the order in which the tile reads them.
//
// The contraction itself stays as it is. It reads a linalg.unpack of a linalg.pack, and fusion
// stores the pack and folds the unpack into addresses.
#include "Support/Scalar.h"
#include "Target/Codegen/Contraction.h"
#include "Target/LLVMCPU/Passes.h"
#include "Target/Layout/Rules.h"
#include "Transforms/Dataflow.h"
#include "Transforms/Hints.h"
#include "Transforms/Sizes.h"

enum {
  MAX_TILE_ROWS = 8,    // each row needs a pointer in a register
  FEW_ROWS_VECTORS = 4, // enough to keep up with memory; wider panels are harder to share out
  MIN_COLUMNS = 3,      // below this, dot products waste fewer lanes
  MIN_ROWS_TO_PACK = 3, // below this, packing at run time costs as much as the product
};

// The same tensor, stored with its dimensions in `order` and, unless `tile` is 0, `tiled_dim` cut
// into tiles that lie innermost.
static MlirValue repack(Packer *p, MlirValue tensor, Ints order, int tiled_dim, int64_t tile) {
  Builder *b = p->b;
  Values sizes = sizes_of(b, &p->sizes, tensor);
  Ints shape = shape_of(b, tensor);
  Ints packed_shape = {0};
  Values dynamic = {0};
  for (int i = 0; i < order.count; i++) {
    int64_t size = shape.at[order.at[i]];
    int64_t step = tile && order.at[i] == tiled_dim ? tile : 1;
    PUSH(b, packed_shape, size == DYNAMIC ? DYNAMIC : (size + step - 1) / step);
    if (size == DYNAMIC) {
      MlirValue rounded_up = s_add(b, sizes.at[order.at[i]], s_index(b, step - 1));
      PUSH(b, dynamic, s_div(b, rounded_up, s_index(b, step)));
    }
  }
  if (tile)
    PUSH(b, packed_shape, tile);
  MlirType packed_type = tensor_type(packed_shape, element_of(tensor));
  Attrs layout =
      ATTRS({"outer_dims_perm", dense_i64_attr(b, order)},
            {"inner_dims_pos", dense_i64_attr(b, (Ints){&(int64_t){tiled_dim}, tile > 0})},
            {"static_inner_tiles", dense_i64_attr(b, (Ints){&tile, tile > 0})});
  Values operands = VALUES(tensor, build_value(b, "tensor.empty", packed_type, dynamic));
  if (tile)
    PUSH(b, operands, s_float(b, element_of(tensor), 0));
  MlirOperation pack = build_op(b, (OpSpec){"linalg.pack", operands, TYPES(packed_type), layout,
                                            .segments = INTS(1, 1, tile > 0, 0)});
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
static void widen_left_operand(Packer *p, const Generic *g) {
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
  mlirOperationSetOperand(g->op, 0, repack(p, left, order, 0, 0));
}

static void tile_product(Packer *p, const Generic *g, const Contraction *c) {
  Builder *b = p->b;
  MlirValue right = g->operands.at[1];
  int64_t rows = static_iterations(b, g, c->rows);
  int64_t columns = static_extent(b, g, c->column);
  bool has_few_rows = rows != DYNAMIC && rows < MIN_ROWS_TO_PACK;
  if (rows == 0 || (columns != DYNAMIC && columns < MIN_COLUMNS) ||
      (has_few_rows && !is_constant(&p->constant_ops, right)))
    return;

  int64_t lanes = 8 * p->target->vector_bytes / bit_width(type_of(g->operands.at[2]));
  int64_t vectors = has_few_rows ? FEW_ROWS_VECTORS : p->target->tile_vectors;
  while (columns != DYNAMIC && vectors > 1 && vectors / 2 * lanes >= columns)
    vectors /= 2;
  int64_t tile_rows = p->target->accumulators / vectors;
  tile_rows = tile_rows < MAX_TILE_ROWS ? tile_rows : MAX_TILE_ROWS;
  set_attr(g->op, HINT_TILE, dense_i64_attr(b, INTS(tile_rows, vectors * lanes)));
  set_attr(g->op, HINT_LANE_LOOP, int_attr(b, 64, c->column));

  Ints order = {0};
  append_dims(b, &order, g, c->batch);
  append_dims(b, &order, g, INTS(c->column));
  append_dims(b, &order, g, c->depth);
  mlirOperationSetOperand(g->op, 1,
                          repack(p, right, order, dim_with(g, 1, c->column), vectors * lanes));
  widen_left_operand(p, g);
}

// A depthwise convolution has no tile. Its lanes are channels, so its filter gets them innermost.
static void arrange_depthwise(Packer *p, const Generic *g, const Contraction *c) {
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
  set_attr(g->op, HINT_LANE_LOOP, int_attr(b, 64, c->batch.at[channel]));
  mlirOperationSetOperand(g->op, 1, repack(p, g->operands.at[1], order, 0, 0));
}

bool pack_contraction(Packer *p, MlirOperation op) {
  if (!op_is(op, "linalg.generic") || get_attr(op, HINT_LANE_LOOP).ptr)
    return false;
  Generic g = read_generic(p->b, op);
  Contraction c;
  if (match_contraction(p->b, &g, &c))
    (c.column >= 0 ? tile_product : arrange_depthwise)(p, &g, &c);
  return get_attr(op, HINT_LANE_LOOP).ptr != NULL;
}

static void run(Builder *b, MlirOperation module, const char *const *options) {
  const Target *target = *options[0] ? find_target(b, options[0]) : target_of(b, module);
  set_attr(module, HINT_TARGET, string_attr(b, target->name));
  apply_layout_rule((Packer){b, target}, module, pack_contraction, false);
}

const PassInfo pack_operands_pass = {
    "tallow-cpu-pack-operands", "Choose register tiles for contractions, and pack their operands",
    run, .needs_module = true,
    .options = {
        {"target", "avx512, avx2, neon, generic or host; by default the module's, else host", ""}}};
