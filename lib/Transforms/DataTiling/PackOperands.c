// Stores the rhs of each contraction in the order in which a CPU's microkernel reads it: in panels
// of one cache line of accumulators' columns, by all of K.
//
// A packing depends on neither M nor the instruction set: a wider microkernel reads several panels
// side by side. So all functions of a module, and all its builds, share one copy of each weight.
//
// The contraction reads a linalg.unpack of a linalg.pack. Fusion stores the pack, and folds the
// unpack into addresses.
#include "Analysis/Dataflow.h"
#include "Analysis/Decoding.h"
#include "Analysis/Generate.h"
#include "Analysis/InPlace.h"
#include "Analysis/Sizes.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Integers.h"
#include "Support/Scalar.h"
#include "Transforms/DataTiling/Rules.h"

#include <mlir-c/BuiltinAttributes.h>

enum {
  PANEL_BYTES = 64,
  // With less, the transforms or the larger filter cost more than Winograd's method saves.
  MIN_WINOGRAD_CHANNELS = 16,
  MIN_WINOGRAD_M = 36,
  USUAL_SIDE = 32,          // of an image whose size is dynamic
  MIN_M_TO_SPREAD = 1024,   // for a filter that is transformed at each call
  MAX_DEPTHWISE_TAPS = 256, // for a sum that is not cut into blocks
  MIN_FILTERED_ROW = 48,
  MAX_ROW_TAPS =
      16,    // with more, the loads that neighbouring pixels share are worth the transposing
  MIN_N = 3, // below this, dot products waste fewer lanes
  MIN_M_TO_PACK = 3, // below this, packing at run time costs as much as the matmul
};

MlirValue repack(DataTiler *p, MlirValue tensor, Packing packing) {
  Builder *b = p->b;
  Values sizes = sizes_of(b, &p->sizes, tensor);
  Values packed_sizes = {0};
  for (int i = 0; i < packing.order.count; i++) {
    int64_t step = packing.tile && packing.order.at[i] == packing.tiled_dim ? packing.tile : 1;
    MlirValue rounded_up = s_add(b, sizes.at[packing.order.at[i]], s_index(b, step - 1));
    PUSH(b, packed_sizes, s_div(b, rounded_up, s_index(b, step)));
  }
  int tiles = packing.tile > 0;
  if (tiles)
    PUSH(b, packed_sizes, s_index(b, packing.tile));
  Attrs layout =
      ATTRS({"outer_dims_perm", dense_i64_attr(b, packing.order)},
            {"inner_dims_pos", dense_i64_attr(b, (Ints){&(int64_t){packing.tiled_dim}, tiles})},
            {"static_inner_tiles", dense_i64_attr(b, (Ints){&packing.tile, tiles})});
  Values operands = VALUES(tensor, build_empty(b, packed_sizes, element_of(tensor)));
  MlirType packed_type = type_of(operands.at[1]);
  if (tiles)
    PUSH(b, operands, s_int(b, element_of(tensor), 0));
  MlirOperation pack = build_op(b, (OpSpec){"linalg.pack", operands, TYPES(packed_type), layout,
                                            .segments = INTS(1, 1, tiles, 0)});
  MlirValue plain =
      build_value(b, "tensor.empty", type_of(tensor), dynamic_sizes_of(b, &p->sizes, tensor));
  return build_value_with(b, "linalg.unpack", type_of(tensor), VALUES(result(pack, 0), plain),
                          layout);
}

// What tells one weight from another, in all functions. Null for any other tensor.
static const void *weight_key(MlirValue tensor) {
  return is_weight(definer(tensor)) ? get_attr(definer(tensor), "value").ptr : NULL;
}

// Says whether the tensor now comes from outside of the loop, as a static view of one that does.
static bool hoist_view(Builder *b, MlirValue tensor, MlirOperation loop) {
  if (block_of(tensor).ptr != b->cursor.block.ptr)
    return true;
  MlirOperation op = definer(tensor);
  if (!is_tensor(tensor) || !op.ptr || get_attr(op, ATTR_DECODE).ptr ||
      !(op_is(op, "tensor.empty") || is_view(b, op)))
    return false;
  Values inputs = values_used_by(b, op);
  for (int i = 0; i < inputs.count; i++)
    if (!is_tensor(inputs.at[i]) || !hoist_view(b, inputs.at[i], loop))
      return false;
  mlirOperationMoveBefore(op, loop);
  return true;
}

static MlirValue pack_rhs(DataTiler *p, MlirValue rhs, Packing packing) {
  if (weight_key(rhs) && !map_get(p->packings, weight_key(rhs))) {
    Packing *kept = NEW(p->b, Packing, 1);
    *kept = packing;
    map_put(p->b, p->packings, weight_key(rhs), kept);
  }
  // What all trips of a loop share is packed ahead of it.
  Cursor saved = p->b->cursor;
  for (MlirOperation loop; is_loop(loop = mlirBlockGetParentOperation(p->b->cursor.block)) &&
                           hoist_view(p->b, rhs, loop);)
    p->b->cursor = (Cursor){mlirOperationGetBlock(loop), loop};
  MlirValue packed = repack(p, rhs, packing);
  p->b->cursor = saved;
  return packed;
}

void fold_transposed_rhs(Builder *b, const Generic *g) {
  MlirOperation op = definer(g->operands.at[1]);
  if (!op_is(op, "linalg.generic") || !is_view(b, op))
    return;
  Generic copy = read_generic(b, op);
  LIST(MlirAffineExpr) indices = {0};
  for (int dim = 0; dim < copy.loops; dim++)
    PUSH(b, indices,
         mlirAffineMapGetResult(g->maps[1], dim_with(&copy, 1, loop_at(&copy, 0, dim))));
  g->maps[1] = mlirAffineMapGet(b->context, g->loops, 0, indices.count, indices.at);
  Attributes maps = {0};
  for (int i = 0; i < g->operands.count; i++)
    PUSH(b, maps, mlirAffineMapAttrGet(g->maps[i]));
  set_attr(g->op, "indexing_maps", array_attr(b, maps));
  mlirOperationSetOperand(g->op, 1, g->operands.at[1] = operand(op, 0));
}

// The dimensions of the rhs that these lists of loops index, one list after another.
static Ints rhs_dims(Builder *b, const Generic *g, Ints first, Ints second, Ints third) {
  const Ints lists[] = {first, second, third};
  Ints dims = {0};
  for (int i = 0; i < COUNT(lists); i++)
    for (int j = 0; j < lists[i].count; j++)
      PUSH(b, dims, dim_with(g, 1, (int)lists[i].at[j]));
  return dims;
}

// Kernels store f16 and bf16 results as f32. An argument needs a copy for that, which spares the
// microkernel a conversion for each element that it broadcasts.
static void promote_lhs(DataTiler *p, const Generic *g) {
  MlirValue lhs = g->operands.at[0];
  MlirValue source = lhs;
  while (is_reshape(definer(source)) || op_is(definer(source), "tensor.extract_slice"))
    source = operand(definer(source), 0);
  if (!is_half(type_of(lhs)) || definer(source).ptr || !rank_of(lhs))
    return;
  Packing copy = {0};
  for (int dim = 0; dim < rank_of(lhs); dim++)
    PUSH(p->b, copy.order, dim);
  mlirOperationSetOperand(g->op, 0, repack(p, lhs, copy));
}

// A patch's results lie a dilation apart, so on a short side few of them have a partner.
static bool fills_patches(Builder *b, const Generic *g, const Contraction *c) {
  for (int side = 0; side < 2; side++) {
    int64_t dilation = window_dilation(b, g, c, side);
    int64_t length = static_extent(b, g, (int)c->m.at[c->m.count - 2 + side]);
    if (dilation > 1 && known_or(length, USUAL_SIDE) < 2 * dilation)
      return false;
  }
  return true;
}

static bool can_use_winograd(DataTiler *p, const Generic *g, const Contraction *c) {
  return has_winograd_form(p->b, g, c) && fills_patches(p->b, g, c) &&
         !is_decoded(&p->inflation, g->operands.at[1]) &&
         static_extent(p->b, g, c->n) >= MIN_WINOGRAD_CHANNELS &&
         static_extent(p->b, g, (int)c->k.at[c->k.count - 1]) >= MIN_WINOGRAD_CHANNELS;
}

static bool is_worth_winograd(DataTiler *p, const Generic *g, const Contraction *c) {
  if (!is_constant(&p->constant_ops, g->operands.at[1])) {
    int64_t m = 1;
    for (int i = 0; i < c->m.count && m < MIN_M_TO_SPREAD; i++)
      m *= smaller(known_or(static_extent(p->b, g, (int)c->m.at[i]), USUAL_SIDE), MIN_M_TO_SPREAD);
    return m >= MIN_M_TO_SPREAD;
  }
  return known_or(static_iterations(p->b, g, c->m), INT64_MAX) >= MIN_WINOGRAD_M ||
         (weight_key(g->operands.at[1]) &&
          map_get(p->winograd_filters, weight_key(g->operands.at[1])));
}

// One matrix of a constant batch, such as an expert's, is read from a packed copy of them all.
static bool pack_batch(DataTiler *p, const Generic *g, Packing packing) {
  MlirOperation slice = definer(g->operands.at[1]);
  if (!op_is(slice, "tensor.extract_slice") || !picked_from(p->b, slice).ptr ||
      !is_constant(&p->constant_ops, operand(slice, 0)) ||
      is_decoded(&p->inflation, operand(slice, 0)) ||
      is_constant(&p->constant_ops, g->operands.at[1]))
    return false;
  Packing all = {.tiled_dim = packing.tiled_dim + 1, .tile = packing.tile};
  PUSH(p->b, all.order, 0);
  for (int i = 0; i < packing.order.count; i++)
    PUSH(p->b, all.order, packing.order.at[i] + 1);
  Cursor saved = p->b->cursor;
  move_after(p->b, definer(operand(slice, 0)));
  mlirOperationSetOperand(slice, 0, pack_rhs(p, operand(slice, 0), all));
  p->b->cursor = saved;
  return true;
}

bool is_worth_packing(DataTiler *p, const Generic *g, const Contraction *c) {
  int64_t m = known_or(static_iterations(p->b, g, c->m), INT64_MAX);
  return m != 0 && known_or(static_extent(p->b, g, c->n), INT64_MAX) >= MIN_N &&
         (m >= MIN_M_TO_PACK || is_constant(&p->constant_ops, g->operands.at[1]) ||
          is_decoded(&p->inflation, g->operands.at[1]));
}

// Says whether the rhs, and the scales of its blocks, are now decoded from panels.
static bool pack_decoded(DataTiler *p, const Generic *g, const Contraction *c, int64_t panel) {
  Builder *b = p->b;
  MlirValue rhs = g->operands.at[1];
  int n_dim = dim_with(g, 1, c->n);
  if (!is_decoded(&p->inflation, rhs) || !can_decode_from_panels(p, rhs, n_dim, panel))
    return false;
  int k_dim = dim_with(g, 1, (int)c->k.at[c->k.count - 1]);
  MlirValue decoded = decode_from_panels(p, rhs, n_dim, k_dim, panel);
  if (!largest_unpack(b, decoded).ptr)
    return false;
  mlirOperationSetOperand(g->op, 1, decoded);
  MlirOperation op = block_sum_of(g->op);
  Generic sum = op.ptr ? read_generic(b, op) : (Generic){0};
  for (int i = 1; i < sum.inputs; i++) {
    MlirValue scales = sum.operands.at[i];
    n_dim = dim_with(&sum, i, dim_with(g, 2, c->n));
    if (n_dim < 0)
      continue;
    move_before(b, op);
    mlirOperationSetOperand(
        op, i,
        can_decode_from_panels(p, scales, n_dim, panel)
            ? decode_from_panels(p, scales, n_dim, NO_DIM, panel)
            : repack(p, scales, (Packing){first_dims(b, rank_of(scales)), n_dim, panel}));
  }
  return true;
}

static void pack_matmul(DataTiler *p, const Generic *g, const Contraction *c) {
  Builder *b = p->b;
  int64_t m = known_or(static_iterations(b, g, c->m), INT64_MAX);
  int64_t n = known_or(static_extent(b, g, c->n), INT64_MAX);
  if (m != 0 && picked_from(b, definer(g->operands.at[1])).ptr && find_panels(b, g, c).ptr) {
    set_strategy(b, g->op, PACKED_MATMUL);
    return;
  }
  if (!is_worth_packing(p, g, c))
    return;
  MlirOperation source = definer(g->operands.at[1]);
  if (source.ptr && operand_count(source) && weight_key(operand(source, 0)))
    fold_transposed_rhs(b, g);
  int64_t width = 8 * PANEL_BYTES / bit_width(type_of(g->operands.at[2]));
  Packing packing = {rhs_dims(b, g, c->batch, INTS(c->n), c->k), dim_with(g, 1, c->n),
                     n <= width / 2 && !get_attr(g->op, ATTR_DOT).ptr ? width / 2 : width};
  if (can_use_winograd(p, g, c) && is_worth_winograd(p, g, c)) {
    // Each tap is the rhs of a matmul of its own.
    Ints taps = COPY(b, c->batch);
    APPEND(b, taps, INTS(window_loop(c, 0), window_loop(c, 1)));
    packing.order = rhs_dims(b, g, taps, INTS(c->n), loops_beside_window(b, c));
    // At each call, it pays to transpose the filter first, and then transform whole vectors.
    if (!is_constant(&p->constant_ops, g->operands.at[1]))
      g->operands.at[1] = repack(p, g->operands.at[1], packing);
    MlirValue spread = repack(p, spread_filter(b, g, c), packing);
    mlirOperationSetOperand(g->op, 1, plain_filter(b, g, c, spread));
    set_strategy(b, g->op, WINOGRAD);
    return;
  }
  if (!pack_decoded(p, g, c, packing.tile) && !pack_batch(p, g, packing))
    mlirOperationSetOperand(g->op, 1, pack_rhs(p, g->operands.at[1], packing));
  set_strategy(b, g->op, PACKED_MATMUL);
  promote_lhs(p, g);
}

// Whether it runs along the long rows of an argument. Those fill the lanes as they lie, which
// spares a transposition before it and one after it.
static bool filters_long_rows(Builder *b, const Generic *g, const Contraction *c) {
  MlirValue source = g->operands.at[0];
  while (is_reshape(definer(source)) || op_is(definer(source), "tensor.pad"))
    source = operand(definer(source), 0);
  int along = c->m.count ? (int)c->m.at[c->m.count - 1] : -1;
  return !definer(source).ptr && along >= 0 && static_extent(b, g, along) >= MIN_FILTERED_ROW &&
         known_or(static_iterations(b, g, c->k), INT64_MAX) <= MAX_ROW_TAPS &&
         loop_at(g, 0, rank_of(g->operands.at[0]) - 1) < 0;
}

// A depthwise convolution's lanes are its channels, so its filter gets them innermost.
static void pack_depthwise(DataTiler *p, const Generic *g, const Contraction *c) {
  if (depthwise_loop(p->b, g, c) < 0 || filters_long_rows(p->b, g, c))
    return;
  Packing packing = {rhs_dims(p->b, g, c->n < 0 ? (Ints){0} : INTS(c->n), c->k, c->batch)};
  mlirOperationSetOperand(g->op, 1, pack_rhs(p, g->operands.at[1], packing));
  int64_t taps = known_or(static_iterations(p->b, g, c->k), INT64_MAX);
  set_strategy(p->b, g->op, c->m.count && taps <= MAX_DEPTHWISE_TAPS ? DEPTHWISE : LONG_DEPTHWISE);
}

// Folding takes the pack out of a splat, which is then packed again.
static bool match_unpacked(Builder *b, MlirOperation op, Generic *g, Contraction *c) {
  if (!op_is(op, "linalg.generic") ||
      (strategy_of(op) && (strategy_of(op) != PACKED_MATMUL || operand_count(op) < 2 ||
                           largest_unpack(b, operand(op, 1)).ptr)))
    return false;
  *g = read_generic(b, op);
  return match_contraction(b, g, c);
}

// One large image decides for every convolution that shares its filter.
bool find_winograd_filters(DataTiler *p, MlirOperation op) {
  Generic g;
  Contraction c;
  if (match_unpacked(p->b, op, &g, &c) && weight_key(g.operands.at[1]) &&
      can_use_winograd(p, &g, &c) && is_worth_winograd(p, &g, &c))
    map_put(p->b, p->winograd_filters, weight_key(g.operands.at[1]), p);
  return false;
}

bool pack_contraction(DataTiler *p, MlirOperation op) {
  Generic g;
  Contraction c;
  if (!match_unpacked(p->b, op, &g, &c))
    return false;
  bool has_columns = c.n >= 0 && known_or(static_extent(p->b, &g, c.n), MIN_N) >= MIN_N;
  bool is_matmul = has_columns || (c.n >= 0 && depthwise_loop(p->b, &g, &c) < 0);
  (is_matmul ? pack_matmul : pack_depthwise)(p, &g, &c);
  return strategy_of(op);
}

// The other readers of a packed weight, such as an embedding that is tied to the output layer, read
// the packed copy too.
bool share_packed_weight(DataTiler *p, MlirOperation op) {
  const Packing *packing = is_weight(op) ? map_get(p->packings, weight_key(result(op, 0))) : NULL;
  Ops users = packing ? users_of(p->b, result(op, 0)) : (Ops){0};
  Map replacement = {0};
  for (int i = 0; i < users.count; i++) {
    if (op_is(users.at[i], "linalg.pack"))
      continue;
    if (!replacement.count) {
      move_after(p->b, op);
      map_put(p->b, &replacement, result(op, 0).ptr, repack(p, result(op, 0), *packing).ptr);
    }
    replace_inputs(p->b, users.at[i], &replacement);
  }
  return replacement.count;
}
