// Builds the linalg.generic ops that pack codes into bit planes, and those that decode them.
#include "Transforms/DataTiling/Codes.h"
#include "Analysis/Dataflow.h"
#include "Analysis/Generate.h"
#include "Analysis/Sizes.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Control.h"
#include "Support/Integers.h"
#include "Support/Scalar.h"

#include <mlir-c/AffineExpr.h>

enum { EACH_BYTE = 0x01010101, MAX_PLANE_BITS = 6 };

static int64_t stored_bytes(CodeLayout layout) {
  int64_t bytes = 0;
  for (int plane = 8; plane; plane /= 2)
    if (layout.bits & plane)
      bytes += QUAD * ceil_div(layout.length, 32 / plane);
  return bytes;
}

CodeLayout code_layout(Builder *b, MlirValue codes, Ints range, int dim, int64_t block) {
  CodeLayout bytes = {dim, round_up(shape_of(b, codes).at[dim], block), .bits = 8, .range_bits = 8};
  if (!range.count)
    return bytes;
  bytes.least = range.at[0];
  for (bytes.range_bits = 1; bytes.range_bits < 8; bytes.range_bits++)
    if (((uint64_t)range.at[1] - (uint64_t)range.at[0]) >> bytes.range_bits == 0)
      break;
  CodeLayout planes = bytes;
  planes.bits = bytes.range_bits;
  planes.bias = bytes.least;
  return planes.bits <= MAX_PLANE_BITS && stored_bytes(planes) < stored_bytes(bytes) ? planes
                                                                                     : bytes;
}

const CodeLayout *known_layout(DataTiler *p, MlirValue codes) {
  return map_get(p->code_layouts, origin_key(p, codes));
}

void remember_layout(DataTiler *p, MlirValue codes, CodeLayout layout) {
  if (known_layout(p, codes))
    return;
  CodeLayout *kept = NEW(p->b, CodeLayout, 1);
  *kept = layout;
  map_put(p->b, p->code_layouts, origin_key(p, codes), kept);
}

// A tensor.empty like another tensor, but for one size and the element type.
static MlirValue empty_like(DataTiler *p, MlirValue like, int dim, int64_t size, int bits) {
  Values sizes = COPY(p->b, sizes_of(p->b, &p->sizes, like));
  sizes.at[dim] = s_index(p->b, size);
  return build_empty(p->b, sizes, int_type(p->b, bits));
}

static MlirAffineMap identity_except(Builder *b, int rank, int dim, MlirAffineExpr index) {
  MlirAffineExpr *indices = NEW(b, MlirAffineExpr, rank);
  for (int i = 0; i < rank; i++)
    indices[i] = i == dim ? index : mlirAffineDimExprGet(b->context, i);
  return mlirAffineMapGet(b->context, rank, 0, rank, indices);
}

static MlirAffineMap divided_map(Builder *b, int rank, int dim, int divisor) {
  return identity_except(b, rank, dim,
                         mlirAffineFloorDivExprGet(mlirAffineDimExprGet(b->context, dim),
                                                   mlirAffineConstantExprGet(b->context, divisor)));
}

// `step * (index % count)`, as an i32.
static MlirValue shift_for(Builder *b, MlirValue index, int count, int step) {
  MlirValue shift = s_mul(b, s_rem(b, index, s_index(b, count)), s_index(b, step));
  return index_as(b, shift, int_type(b, 32));
}

static MlirAffineExpr other_of_pair(Builder *b, int loop) {
  MlirAffineExpr index = mlirAffineDimExprGet(b->context, loop);
  MlirAffineExpr parity = mlirAffineModExprGet(index, mlirAffineConstantExprGet(b->context, 2));
  MlirAffineExpr back = mlirAffineMulExprGet(parity, mlirAffineConstantExprGet(b->context, -2));
  return mlirAffineAddExprGet(mlirAffineAddExprGet(index, back),
                              mlirAffineConstantExprGet(b->context, 1));
}

// The op's inputs are a code and the other of its pair.
static void check_code(Builder *b, const Generator *g, CodeLayout layout) {
  if (layout.range_bits == 8 && !layout.is_paired)
    return;
  int64_t count = INT64_C(1) << layout.range_bits;
  set_attr(g->op, ATTR_RANGE, dense_i64_attr(b, INTS(layout.least, layout.least + count - 1)));
  MlirValue rank = s_with_int(b, "arith.subi", g->in.at[0], layout.least);
  MlirValue holds = s_compare(b, ULE, rank, s_int(b, type_of(rank), count - 1));
  if (layout.is_paired) {
    MlirValue sum = s_int(b, int_type(b, 32), MAX_PAIR);
    for (int i = 0; i < 2; i++)
      sum = s_add(b, sum, s_cast(b, "arith.extsi", g->in.at[i], type_of(sum)));
    holds = s_and(b, holds, s_compare(b, ULE, sum, s_int(b, type_of(sum), INT64_C(2) * MAX_PAIR)));
  }
  build_assert(b, holds, "a quantised weight has a code outside the range that is declared for it");
}

// Bytes that need no check are copied four at a time, which is quick enough to do at each call.
static MlirValue pack_bytes(DataTiler *p, MlirValue padded, CodeLayout layout) {
  Builder *b = p->b;
  MlirValue quads = view_as_quads(p, padded, layout.dim);
  Ints loops = first_dims(b, rank_of(quads));
  Generator g =
      begin_generator(b, sizes_of(b, &p->sizes, quads), element_of(quads), VALUES(quads), &loops);
  // The bias is 0 or a sign bit.
  return end_generate(
      b, &g, s_with_int(b, "arith.xori", g.in.at[0], (layout.bias & UINT8_MAX) * EACH_BYTE));
}

// The plane's bits are those of the codes from `low_bit` on.
static MlirValue pack_plane(DataTiler *p, MlirValue codes, CodeLayout layout, int plane,
                            int low_bit) {
  Builder *b = p->b;
  int per_word = 32 / plane;
  int64_t words = ceil_div(layout.length, per_word);
  MlirValue padded = pad_dim(b, &p->sizes, codes, layout.dim, s_index(b, words * per_word),
                             s_int(b, element_of(codes), layout.bias));
  if (layout.range_bits == 8 && !layout.is_paired)
    return pack_bytes(p, padded, layout);
  MlirValue split = split_dim(b, &p->sizes, padded, layout.dim, per_word);
  Values sizes = COPY(b, sizes_of(b, &p->sizes, codes));
  sizes.at[layout.dim] = s_index(b, words);
  MlirValue zeros = build_splat(b, sizes, s_int(b, int_type(b, 32), 0));
  Ints kept = {0};
  for (int dim = 0; dim <= sizes.count; dim++)
    if (dim != layout.dim + 1)
      PUSH(b, kept, dim);
  int inner = layout.dim + 1;
  MlirAffineMap maps[] = {mlirAffineMapMultiDimIdentityGet(b->context, sizes.count + 1),
                          identity_except(b, sizes.count + 1, inner, other_of_pair(b, inner)),
                          indexing_map(b, sizes.count + 1, kept)};
  Generator g = begin_generic(b, VALUES(split, split, zeros), maps, INTS(inner));
  check_code(b, &g, layout);
  MlirValue code = s_with_int(b, "arith.subi", g.in.at[0], layout.bias);
  code = s_cast(b, "arith.extui", code, int_type(b, 32));
  code = s_with_int(b, "arith.shrui", code, low_bit);
  code = s_with_int(b, "arith.andi", code, (1 << plane) - 1);
  MlirValue position = build_index(b, layout.dim + 1);
  MlirValue in_byte = shift_for(b, s_div(b, position, s_index(b, QUAD)), 8 / plane, plane);
  MlirValue shift = s_add(b, in_byte, shift_for(b, position, QUAD, 8));
  MlirValue placed = s_binary(b, "arith.shli", code, shift);
  return end_generate(b, &g, s_add(b, g.in.at[2], placed));
}

MlirValue as_quads(DataTiler *p, MlirValue codes, CodeLayout layout) {
  Builder *b = p->b;
  int rank = rank_of(codes);
  Values operands = {0};
  LIST(MlirAffineMap) maps = {0};
  Cursor reader = b->cursor;
  if (definer(codes).ptr)
    move_after(b, definer(codes));
  for (int plane = 8, low_bit = 0; plane; low_bit += layout.bits & plane, plane /= 2)
    if (layout.bits & plane) {
      PUSH(b, operands, pack_plane(p, codes, layout, plane, low_bit));
      PUSH(b, maps, divided_map(b, rank, layout.dim, 8 / plane));
    }
  b->cursor = reader;
  PUSH(b, operands, empty_like(p, codes, layout.dim, layout.length / QUAD, 32));
  PUSH(b, maps, mlirAffineMapMultiDimIdentityGet(b->context, rank));
  Generator g = begin_generic(b, operands, maps.at, (Ints){0});
  set_attr(g.op, ATTR_DECODE, unit_attr(b));
  MlirValue quad = {0};
  for (int plane = 8, low_bit = 0, i = 0; plane; low_bit += layout.bits & plane, plane /= 2) {
    if (!(layout.bits & plane))
      continue;
    MlirValue shift = shift_for(b, build_index(b, layout.dim), 8 / plane, plane);
    MlirValue bits = s_binary(b, "arith.shrui", g.in.at[i++], shift);
    bits = s_with_int(b, "arith.andi", bits, ((INT64_C(1) << plane) - 1) * EACH_BYTE);
    quad = quad.ptr ? s_or(b, quad, s_with_int(b, "arith.shli", bits, low_bit)) : bits;
  }
  return end_generate(b, &g, quad);
}

MlirValue from_quads(DataTiler *p, MlirValue codes, CodeLayout layout) {
  Builder *b = p->b;
  MlirValue quads = as_quads(p, codes, layout);
  MlirValue empty = empty_like(p, codes, layout.dim, shape_of(b, codes).at[layout.dim], 8);
  MlirAffineMap maps[] = {divided_map(b, rank_of(codes), layout.dim, QUAD),
                          mlirAffineMapMultiDimIdentityGet(b->context, rank_of(codes))};
  Generator g = begin_generic(b, VALUES(quads, empty), maps, (Ints){0});
  set_attr(g.op, ATTR_DECODE, unit_attr(b));
  MlirValue shift = shift_for(b, build_index(b, layout.dim), QUAD, 8);
  MlirValue code = s_with_int(b, "arith.andi", s_binary(b, "arith.shrui", g.in.at[0], shift), 0xff);
  code = s_with_int(b, "arith.addi", code, layout.bias);
  return end_generate(b, &g, s_cast(b, "arith.trunci", code, element_of(codes)));
}

MlirValue view_as_quads(DataTiler *p, MlirValue codes, int dim) {
  Builder *b = p->b;
  int rank = rank_of(codes);
  MlirAffineExpr first = mlirAffineMulExprGet(mlirAffineDimExprGet(b->context, dim),
                                              mlirAffineConstantExprGet(b->context, QUAD));
  MlirAffineMap maps[QUAD + 1];
  for (int i = 0; i < QUAD; i++)
    maps[i] = identity_except(
        b, rank, dim, mlirAffineAddExprGet(first, mlirAffineConstantExprGet(b->context, i)));
  maps[QUAD] = mlirAffineMapMultiDimIdentityGet(b->context, rank);
  MlirValue empty = empty_like(p, codes, dim, shape_of(b, codes).at[dim] / QUAD, 32);
  Generator g = begin_generic(b, VALUES(codes, codes, codes, codes, empty), maps, (Ints){0});
  set_attr(g.op, ATTR_QUADS, unit_attr(b));
  MlirValue quad = {0};
  for (int i = 0; i < QUAD; i++) {
    MlirValue byte = s_cast(b, "arith.extui", g.in.at[i], int_type(b, 32));
    quad = i ? s_or(b, quad, s_with_int(b, "arith.shli", byte, INT64_C(8) * i)) : byte;
  }
  return end_generate(b, &g, quad);
}
