// Turns a contraction of quantised operands into one of their codes, in the form that dot
// instructions take: over quads, of which one side is unsigned and the other signed.
//
// With a and w for the stored codes, and za and zw for their zero points,
//
//   sum (a - za) (w - zw)  =  sum a w  -  zw sum a  -  za sum (w - zw).
//
// Eight-bit weights with one scale for all of K are the signed side: then zw is most often 0, and
// the last sum is a constant. Other weights are unsigned, which spares sign-extending their bits.
// If the scales change along K, each block has its own integer sum, and those add up as floats.
#include "Analysis/Dataflow.h"
#include "Analysis/Decoding.h"
#include "Analysis/Generate.h"
#include "Analysis/Sizes.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Integers.h"
#include "Support/Scalar.h"
#include "Transforms/DataTiling/Product.h"

enum {
  MIN_BLOCK = 16,
  MAX_BLOCK = 1 << 15, // so many products of differences of bytes fit 32 bits
  SIGN_BIT = 128,
};

//===- Matching -------------------------------------------------------------------------------===//

static bool as_codes(Builder *b, const Generic *g, MlirValue factor, int position, Dequantized *x) {
  MlirOperation cast = definer(factor);
  MlirValue codes = g->operands.at[position];
  Parameter none = {.blocks = {NEW(b, int64_t, rank_of(codes) + 1), rank_of(codes)}};
  *x = (Dequantized){codes, op_is(cast, "arith.extui"), {0}, NO_DIM, none, none, none};
  return is_listed(cast, "arith.extsi arith.extui") && bit_width(type_of(codes)) == 8 &&
         same_value(operand(cast, 0), mlirBlockGetArgument(g->body, position));
}

// An i8 by i8 contraction into i32.
static bool match_integers(Builder *b, Product *x) {
  const Generic *g = &x->g;
  MlirOperation sum = definer(operand(mlirBlockGetTerminator(g->body), 0));
  if (!op_is(sum, "arith.addi") || !same_type(type_of(result(sum, 0)), int_type(b, 32)))
    return false;
  int acc = same_value(operand(sum, 1), mlirBlockGetArgument(g->body, 2));
  MlirOperation product = definer(operand(sum, 1 - acc));
  return same_value(operand(sum, acc), mlirBlockGetArgument(g->body, 2)) &&
         op_is(product, "arith.muli") && as_codes(b, g, operand(product, 0), 0, &x->lhs) &&
         as_codes(b, g, operand(product, 1), 1, &x->rhs);
}

static bool has_usable_loops(Product *x) {
  Builder *b = x->p->b;
  const Generic *g = &x->g;
  if (!sort_loops(b, g, &x->c) || x->c.n < 0 || !is_worth_packing(x->p, g, &x->c))
    return false;
  x->k = (int)x->c.k.at[x->c.k.count - 1];
  int uses = 0;
  for (int dim = 0; dim < rank_of(g->operands.at[0]); dim++)
    uses += mlirAffineExprIsFunctionOfDim(mlirAffineMapGetResult(g->maps[0], dim), x->k);
  return uses == 1 && dim_with(g, 0, x->k) >= 0 && static_iterations(b, g, x->c.k) > 0 &&
         shape_of(b, g->operands.at[0]).at[dim_with(g, 0, x->k)] != DYNAMIC &&
         shape_of(b, g->operands.at[1]).at[dim_with(g, 1, x->k)] != DYNAMIC;
}

int64_t block_along_k(const Product *x, int position, const Parameter *parameter) {
  for (int dim = 0; dim < parameter->blocks.count; dim++)
    for (int i = 0; i < x->c.k.count - 1 && parameter->blocks.at[dim] != WHOLE_DIM; i++)
      if (mlirAffineExprIsFunctionOfDim(mlirAffineMapGetResult(x->g.maps[position], dim),
                                        x->c.k.at[i]))
        return 1;
  int64_t block = parameter->blocks.at[dim_with(&x->g, position, x->k)];
  return block >= static_extent(x->p->b, &x->g, x->k) ? WHOLE_DIM : block;
}

static bool choose_block(Product *x) {
  Builder *b = x->p->b;
  const Parameter *parameters[] = {&x->lhs.scale, &x->lhs.zero_point, &x->rhs.scale,
                                   &x->rhs.zero_point, &x->rhs.offset};
  for (int i = 0; i < COUNT(parameters); i++)
    x->block = common_divisor(x->block, block_along_k(x, i >= 2, parameters[i]));
  int64_t terms = static_iterations(b, &x->g, x->c.k);
  if ((x->block ? x->block : terms) > MAX_BLOCK && x->rhs.scale.tensor.ptr)
    x->block = common_divisor(x->block, MAX_BLOCK);
  if (x->lhs.offset.tensor.ptr || x->block == WHOLE_DIM)
    return !x->lhs.offset.tensor.ptr;
  // A last block is filled up with the code 0, which must then stand for 0.
  bool can_pad = !x->lhs.is_unsigned && !is_shifted(&x->lhs.zero_point);
  return x->c.k.count == 1 && x->block >= MIN_BLOCK && x->block % QUAD == 0 &&
         (can_pad || terms % x->block == 0);
}

//===- The codes ------------------------------------------------------------------------------===//

static void choose_layout(Product *x) {
  DataTiler *p = x->p;
  bool is_weight = is_constant(&p->constant_ops, x->g.operands.at[1]);
  x->layout = code_layout(p->b, x->rhs.codes, is_weight ? x->rhs.range : (Ints){0},
                          dim_with(&x->g, 1, x->k), x->block ? x->block : QUAD);
  CodeLayout *layout = &x->layout;
  x->has_signed_rhs = layout->bits == 8 && !x->block;
  // The stored bytes start at 0, or if they are signed, lie around it.
  int64_t half = INT64_C(1) << (layout->range_bits - 1);
  if (layout->range_bits == 8)
    layout->least = x->rhs.is_unsigned ? 0 : -half;
  else if (x->has_signed_rhs && x->rhs.range.at[0] >= -half && x->rhs.range.at[1] < half)
    layout->least = -half;
  layout->bias = layout->least + (x->has_signed_rhs ? half : 0);
  layout->is_paired = is_weight && x->has_signed_rhs && !x->rhs.is_unsigned && !layout->bias &&
                      x->rhs.paired_dim == layout->dim;
  x->rhs.zero_point.constant -= x->layout.bias;
  if (is_weight)
    remember_layout(p, x->rhs.codes, x->layout);
}

static void form_lhs_quads(Product *x) {
  DataTiler *p = x->p;
  Builder *b = p->b;
  MlirValue codes = x->lhs.codes;
  if (x->lhs.is_unsigned != x->has_signed_rhs) {
    Ints loops = first_dims(b, rank_of(codes));
    Generator flip =
        begin_generator(b, sizes_of(b, &p->sizes, codes), element_of(codes), VALUES(codes), &loops);
    codes = end_generate(b, &flip, s_with_int(b, "arith.xori", flip.in.at[0], SIGN_BIT));
    x->lhs.zero_point.constant += x->lhs.is_unsigned ? -SIGN_BIT : SIGN_BIT;
  }
  int dim = dim_with(&x->g, 0, x->k);
  codes = pad_dim(b, &x->p->sizes, codes, dim, s_index(b, x->layout.length),
                  s_int(b, element_of(codes), 0));
  x->quads = view_as_quads(p, codes, dim);
}

static MlirValue byte_of(Builder *b, MlirValue quad, int64_t byte, bool is_signed) {
  MlirValue highest = s_with_int(b, "arith.shli", quad, 8 * (QUAD - 1 - byte));
  return s_with_int(b, is_signed ? "arith.shrsi" : "arith.shrui", highest, 8 * (QUAD - 1));
}

MlirAffineMap blocked_map(const Product *x, int position) {
  Builder *b = x->p->b;
  LIST(MlirAffineExpr) indices = {0};
  for (int dim = 0; dim < rank_of(x->g.operands.at[position]); dim++) {
    MlirAffineExpr index = mlirAffineMapGetResult(x->g.maps[position], dim);
    bool is_split = x->block && loop_at(&x->g, position, dim) == x->k;
    if (is_split && position == 0)
      index = mlirAffineAddExprGet(scaled_loop(b, x->g.loops, x->block / QUAD), index);
    else if (is_split)
      PUSH(b, indices, loop_expr(b, x->g.loops));
    PUSH(b, indices, index);
  }
  if (x->block && position == 2)
    PUSH(b, indices, loop_expr(b, x->g.loops));
  return mlirAffineMapGet(b->context, x->g.loops + (x->block > 0), 0, indices.count, indices.at);
}

Values sizes_for(const Product *x, int position) {
  Values sizes = COPY(x->p->b, x->sizes);
  for (int dim = 0; dim < rank_of(x->g.operands.at[2]); dim++)
    if (loop_at(&x->g, 2, dim) >= 0 && !uses_loop(&x->g, position, loop_at(&x->g, 2, dim)))
      sizes.at[dim] = s_index(x->p->b, 1);
  return sizes;
}

Term broadcast_term(Builder *b, MlirValue tensor, int loops) {
  Ints dims = {0};
  for (int dim = 0; dim < rank_of(tensor); dim++)
    PUSH(b, dims, shape_of(b, tensor).at[dim] == 1 ? -1 : dim);
  return (Term){tensor, indexing_map(b, loops, dims)};
}

static Term sum_lhs(const Product *x) {
  Builder *b = x->p->b;
  Values window = {0};
  for (int i = 0; i < x->c.k.count - 1; i++)
    PUSH(b, window, s_index(b, static_extent(b, &x->g, (int)x->c.k.at[i])));
  PUSH(b, window, s_index(b, (x->block ? x->block : x->layout.length) / QUAD));
  MlirValue extents = build_empty(b, window, int_type(b, 32));
  MlirValue zeros = build_splat(b, sizes_for(x, 0), s_int(b, int_type(b, 32), 0));
  MlirAffineMap maps[] = {blocked_map(x, 0), indexing_map(b, x->g.loops + (x->block > 0), x->c.k),
                          blocked_map(x, 2)};
  Generator g = begin_generic(b, VALUES(x->quads, extents, zeros), maps, x->c.k);
  MlirValue sum = byte_of(b, g.in.at[0], 0, !x->has_signed_rhs);
  for (int byte = 1; byte < QUAD; byte++)
    sum = s_add(b, sum, byte_of(b, g.in.at[0], byte, !x->has_signed_rhs));
  return broadcast_term(b, end_generate(b, &g, s_add(b, g.in.at[2], sum)), x->sizes.count);
}

// They start from what the constant part of the rhs's zero point takes away.
static MlirValue initial_sums(const Product *x, Term lhs_sums) {
  DataTiler *p = x->p;
  Builder *b = p->b;
  MlirType i32 = int_type(b, 32);
  if (!x->rhs.zero_point.constant)
    return build_splat(b, x->sizes, s_int(b, i32, 0));
  Ints loops = first_dims(b, x->sizes.count);
  Generator scale = begin_generator(b, sizes_for(x, 0), i32, VALUES(lhs_sums.tensor), &loops);
  MlirValue products = end_generate(
      b, &scale, s_with_int(b, "arith.muli", scale.in.at[0], -x->rhs.zero_point.constant));
  MlirAffineMap maps[] = {lhs_sums.map, indexing_map(b, loops.count, loops)};
  Generator copy =
      begin_generic(b, VALUES(products, build_empty(b, x->sizes, i32)), maps, (Ints){0});
  return end_generate(b, &copy, copy.in.at[0]);
}

static MlirValue multiply_quads(const Product *x, MlirValue initial) {
  DataTiler *p = x->p;
  Builder *b = p->b;
  MlirValue rhs = as_quads(p, x->rhs.codes, x->layout);
  if (x->block)
    rhs = split_dim(b, &p->sizes, rhs, x->layout.dim, x->block / QUAD);
  MlirAffineMap maps[] = {blocked_map(x, 0), blocked_map(x, 1), blocked_map(x, 2)};
  Generator g = begin_generic(b, VALUES(x->quads, rhs, initial), maps, x->c.k);
  int64_t codes = INT64_C(1) << x->layout.range_bits;
  int64_t greatest = x->has_signed_rhs ? UINT8_MAX : codes - 1;
  int64_t pair = x->layout.is_paired ? MAX_PAIR : x->has_signed_rhs ? codes : INT64_C(2) * SIGN_BIT;
  set_attr(g.op, ATTR_DOT, dense_i64_attr(b, INTS(!x->has_signed_rhs, greatest, greatest * pair)));
  MlirValue sum = g.in.at[2];
  for (int byte = 0; byte < QUAD; byte++) {
    MlirValue lhs_byte = byte_of(b, g.in.at[0], byte, !x->has_signed_rhs);
    sum = s_add(b, sum, s_mul(b, lhs_byte, byte_of(b, g.in.at[1], byte, x->has_signed_rhs)));
  }
  return end_generate(b, &g, sum);
}

static void replace_contraction(Product *x) {
  DataTiler *p = x->p;
  Builder *b = p->b;
  choose_layout(x);
  form_lhs_quads(x);
  x->sizes = COPY(b, sizes_of(b, &p->sizes, result(x->g.op, 0)));
  if (x->block)
    PUSH(b, x->sizes, s_index(b, x->layout.length / x->block));
  Term lhs_sums = sum_lhs(x);
  MlirValue sums = multiply_quads(x, initial_sums(x, lhs_sums));
  mlirValueReplaceAllUsesOfWith(result(x->g.op, 0), real_result(x, sums, lhs_sums));
}

bool multiply_integers(DataTiler *p, MlirOperation op) {
  Builder *b = p->b;
  if (!op_is(op, "linalg.generic") || strategy_of(op) || get_attr(op, ATTR_DOT).ptr)
    return false;
  Product x = {p, read_generic(b, op)};
  if (x.g.inputs != 2 || x.g.operands.count != 3 || !x.g.reductions)
    return false;
  bool has_floats = multiplies_and_adds(&x.g) &&
                    same_type(element_of(result(op, 0)), f32_type(b)) &&
                    is_dequantized(b, operand(op, 0)) && is_dequantized(b, operand(op, 1));
  if ((!has_floats && !match_integers(b, &x)) || !has_usable_loops(&x))
    return false;
  // One expert of several would be packed again at each call.
  if (is_decoded(&p->inflation, operand(op, 1)) && !is_constant(&p->constant_ops, operand(op, 1)))
    return false;
  fold_transposed_rhs(b, &x.g);
  x.rhs.codes = operand(op, 1);
  if (has_floats) {
    x.lhs = split_dequantized(p, operand(op, 0));
    x.rhs = split_dequantized(p, operand(op, 1));
  }
  if (x.lhs.codes.ptr && x.rhs.codes.ptr && choose_block(&x))
    replace_contraction(&x);
  return true;
}
