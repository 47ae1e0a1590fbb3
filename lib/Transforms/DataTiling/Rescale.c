// Takes the zero points out of sums of codes, in integers, and then applies the scales.
#include "Analysis/Generate.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Scalar.h"
#include "Transforms/DataTiling/Product.h"

// The sums of short blocks are stored in 16 bits.
static Term sum_rhs(const Product *x) {
  DataTiler *p = x->p;
  Builder *b = p->b;
  bool is_short = x->block && x->block << x->layout.bits <= INT16_MAX + 1;
  MlirType type = int_type(b, is_short ? 16 : 32);
  MlirValue zeros = build_splat(b, sizes_for(x, 1), s_int(b, type, 0));
  MlirValue codes = x->rhs.codes;
  if (x->block)
    codes = split_dim(b, &p->sizes, codes, x->layout.dim, x->block);
  MlirAffineMap maps[] = {blocked_map(x, 1), blocked_map(x, 2)};
  Generator g = begin_generic(b, VALUES(codes, zeros), maps, x->c.k);
  MlirValue code = s_with_int(b, "arith.subi", g.in.at[0], x->layout.bias);
  code = s_cast(b, x->has_signed_rhs ? "arith.extsi" : "arith.extui", code, type);
  return broadcast_term(b, end_generate(b, &g, s_add(b, g.in.at[1], code)), x->sizes.count);
}

// With as many loops as the result has dimensions, it is read at the start of K.
static Term parameter_term(const Product *x, int position, const Parameter *parameter, int loops) {
  Builder *b = x->p->b;
  MlirAffineExpr zero = mlirAffineConstantExprGet(b->context, 0);
  int rank = rank_of(x->g.operands.at[2]);
  LIST(MlirAffineExpr) old_loops = {0};
  for (int loop = 0; loop < x->g.loops; loop++)
    PUSH(b, old_loops,
         !x->g.is_reduction[loop]       ? loop_expr(b, dim_with(&x->g, 2, loop))
         : loop == x->k && loops > rank ? scaled_loop(b, rank, x->block)
                                        : zero);
  MlirAffineMap from_new = mlirAffineMapGet(b->context, loops, 0, old_loops.count, old_loops.at);
  LIST(MlirAffineExpr) indices = {0};
  for (int dim = 0; dim < parameter->blocks.count; dim++)
    PUSH(b, indices,
         parameter->blocks.at[dim] == WHOLE_DIM
             ? zero
             : mlirAffineExprCompose(mlirAffineMapGetResult(x->g.maps[position], dim), from_new));
  return (Term){parameter->tensor,
                mlirAffineMapGet(b->context, loops, 0, indices.count, indices.at)};
}

enum { SUMS, LHS_SCALE, LHS_ZERO, LHS_SUMS, RHS_SCALE, RHS_ZERO, RHS_OFFSET, RHS_SUMS, OUT, TERMS };

// `scalars` gets the element of each term, or null.
static Generator begin_terms(Builder *b, const Term *terms, Ints reductions, MlirValue *scalars) {
  Values operands = {0};
  LIST(MlirAffineMap) maps = {0};
  for (int i = 0; i < TERMS; i++)
    if (terms[i].tensor.ptr) {
      PUSH(b, operands, terms[i].tensor);
      PUSH(b, maps, terms[i].map);
    }
  Generator g = begin_generic(b, operands, maps.at, reductions);
  for (int i = 0, next = 0; i < TERMS; i++)
    scalars[i] = terms[i].tensor.ptr ? g.in.at[next++] : (MlirValue){0};
  return g;
}

static MlirValue zero_point_in(Builder *b, const Parameter *zero_point, MlirValue element) {
  MlirValue constant = s_int(b, int_type(b, 32), zero_point->constant);
  return element.ptr ? s_add(b, element, constant) : constant;
}

static MlirValue scaled(Builder *b, MlirValue integer, MlirValue scale) {
  MlirValue real = s_cast(b, "arith.sitofp", integer, f32_type(b));
  return scale.ptr ? s_mul(b, real, scale) : real;
}

// Adds what one sum of codes stands for to `in[OUT]`.
static MlirValue add_real_sum(const Product *x, const MlirValue *in) {
  Builder *b = x->p->b;
  MlirType i32 = int_type(b, 32);
  MlirValue count = s_int(b, i32, x->block ? x->block : static_iterations(b, &x->g, x->c.k));
  MlirValue lhs_zero = zero_point_in(b, &x->lhs.zero_point, in[LHS_ZERO]);
  MlirValue sum = in[SUMS];
  if (in[RHS_ZERO].ptr)
    sum = s_sub(b, sum, s_mul(b, in[RHS_ZERO], in[LHS_SUMS]));
  if (in[RHS_SUMS].ptr) {
    MlirValue codes = in[RHS_SUMS];
    codes = bit_width(type_of(codes)) < 32 ? s_cast(b, "arith.extsi", codes, i32) : codes;
    MlirValue zeros = s_mul(b, count, zero_point_in(b, &x->rhs.zero_point, in[RHS_ZERO]));
    sum = s_sub(b, sum, s_mul(b, lhs_zero, s_sub(b, codes, zeros)));
  }
  if (!in[RHS_SCALE].ptr)
    return s_add(b, in[OUT], sum);
  MlirValue total = in[OUT];
  if (in[RHS_OFFSET].ptr) {
    MlirValue lhs_sum = s_sub(b, in[LHS_SUMS], s_mul(b, count, lhs_zero));
    total = s_fma(b, scaled(b, lhs_sum, in[LHS_SCALE]), in[RHS_OFFSET], total);
  }
  return s_fma(b, scaled(b, sum, in[LHS_SCALE]), in[RHS_SCALE], total);
}

static MlirValue rescale(const Product *x, MlirValue sums, Term lhs_sums, MlirValue initial,
                         bool scales_lhs) {
  Builder *b = x->p->b;
  int loops = x->sizes.count;
  Term terms[TERMS] = {[SUMS] = {sums, mlirAffineMapMultiDimIdentityGet(b->context, loops)},
                       [LHS_ZERO] = parameter_term(x, 0, &x->lhs.zero_point, loops),
                       [RHS_SCALE] = parameter_term(x, 1, &x->rhs.scale, loops),
                       [RHS_ZERO] = parameter_term(x, 1, &x->rhs.zero_point, loops),
                       [RHS_OFFSET] = parameter_term(x, 1, &x->rhs.offset, loops),
                       [OUT] = {initial, indexing_map(b, loops, first_dims(b, rank_of(initial)))}};
  if (scales_lhs)
    terms[LHS_SCALE] = parameter_term(x, 0, &x->lhs.scale, loops);
  if (x->rhs.zero_point.tensor.ptr || x->rhs.offset.tensor.ptr)
    terms[LHS_SUMS] = lhs_sums;
  if (is_shifted(&x->lhs.zero_point))
    terms[RHS_SUMS] = sum_rhs(x);
  MlirValue in[TERMS];
  Generator g = begin_terms(b, terms, x->block ? INTS(loops - 1) : (Ints){0}, in);
  if (x->block)
    set_strategy(b, g.op, BLOCK_SUM);
  return end_generate(b, &g, add_real_sum(x, in));
}

// A scale that all blocks of a row share is applied once, to their total.
static MlirValue rescale_by_rows(const Product *x, MlirValue sums, Term lhs_sums) {
  Builder *b = x->p->b;
  int rank = x->sizes.count - 1;
  MlirValue zeros = build_splat(b, (Values){x->sizes.at, rank}, s_float(b, f32_type(b), 0));
  MlirAffineMap identity = mlirAffineMapMultiDimIdentityGet(b->context, rank);
  Term terms[TERMS] = {[SUMS] = {rescale(x, sums, lhs_sums, zeros, false), identity},
                       [LHS_SCALE] = parameter_term(x, 0, &x->lhs.scale, rank),
                       [OUT] = {x->g.operands.at[2], identity}};
  MlirValue in[TERMS];
  Generator g = begin_terms(b, terms, (Ints){0}, in);
  return end_generate(b, &g, s_fma(b, in[SUMS], in[LHS_SCALE], in[OUT]));
}

MlirValue real_result(const Product *x, MlirValue sums, Term lhs_sums) {
  bool is_by_rows = x->block && block_along_k(x, 0, &x->lhs.scale) == WHOLE_DIM;
  return is_by_rows ? rescale_by_rows(x, sums, lhs_sums)
                    : rescale(x, sums, lhs_sums, x->g.operands.at[2], true);
}
