// A convolution with a few filters, such as one that makes an image, leaves most lanes idle. So the
// taps along its last dimension become filters too, and a second op adds up their shifted results.
#include "Analysis/Dataflow.h"
#include "Analysis/Decoding.h"
#include "Analysis/Generate.h"
#include "Analysis/Sizes.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Integers.h"
#include "Support/Scalar.h"
#include "Transforms/DataTiling/Rules.h"

#include <mlir-c/AffineExpr.h>

enum {
  FEW_FILTERS = 5,
  MIN_TERMS = 16, // of K, for each tap; with fewer, the second op costs more than is saved
  MAX_TAPS = 32,
};

// Loops of the convolution, whose lhs has the index `position + tap * dilation` along `dim`.
typedef struct {
  int filter, position, tap, dim;
  int64_t filters, taps, dilation;
} Fold;

static bool plan_fold(Builder *b, const Generic *g, const Contraction *c, Fold *f) {
  if (c->k.count < 2 || !c->m.count || c->batch.count != (c->n < 0) ||
      !has_static_shape(g->operands.at[1]))
    return false;
  *f = (Fold){c->n < 0 ? (int)c->batch.at[0] : c->n, (int)c->m.at[c->m.count - 1],
              (int)c->k.at[c->k.count - 2], rank_of(g->operands.at[0]) - 1};
  f->filters = static_extent(b, g, f->filter);
  f->taps = static_extent(b, g, f->tap);
  f->dilation = dilation_of(b, g, f->position, f->tap);
  return !uses_loop(g, 0, f->filter) && f->filters > 0 && f->filters <= FEW_FILTERS &&
         f->taps >= 3 && f->taps <= MAX_TAPS && f->dilation > 0 &&
         static_iterations(b, g, c->k) >= f->taps * MIN_TERMS &&
         mlirAffineExprIsFunctionOfDim(mlirAffineMapGetResult(g->maps[0], f->dim), f->tap);
}

static MlirValue folded_filter(Builder *b, const Generic *g, const Fold *f) {
  MlirValue filter = g->operands.at[1];
  int filter_dim = dim_with(g, 1, f->filter);
  int tap_dim = dim_with(g, 1, f->tap);
  Ints shape = shape_of(b, filter);
  shape.at[filter_dim] *= f->taps;
  shape.at[tap_dim] = 1;
  Generator folded = begin_tensor_generate(b, tensor_type(shape, element_of(filter)), (Values){0});
  Values at = COPY(b, folded.position);
  MlirValue count = s_index(b, f->filters);
  at.at[tap_dim] = s_div(b, at.at[filter_dim], count);
  at.at[filter_dim] = s_rem(b, at.at[filter_dim], count);
  return end_generate(b, &folded, read_at(b, filter, at));
}

static MlirValue convolve_by_tap(DataTiler *p, const Generic *g, const Fold *f) {
  Builder *b = p->b;
  MlirValue initial = g->operands.at[2];
  Values sizes = COPY(b, sizes_of(b, &p->sizes, initial));
  sizes.at[dim_with(g, 2, f->filter)] = s_index(b, f->filters * f->taps);
  sizes.at[dim_with(g, 2, f->position)] = sizes_of(b, &p->sizes, g->operands.at[0]).at[f->dim];
  MlirValue zeros = build_splat(b, sizes, s_float(b, element_of(initial), 0));
  Values operands = VALUES(g->operands.at[0], folded_filter(b, g, f), zeros);
  Generator sums = begin_generic(b, operands, g->maps, loops_of_kind(b, g, true));
  return end_generate(b, &sums, clone_block(b, g->body, sums.in).at[0]);
}

static MlirValue add_taps(Builder *b, const Generic *g, const Fold *f, MlirValue by_tap) {
  MlirValue initial = g->operands.at[2];
  int tap = rank_of(initial);
  LIST(MlirAffineExpr) at = {0};
  for (int dim = 0; dim < tap; dim++) {
    int loop = loop_at(g, 2, dim);
    int64_t step = loop == f->filter ? f->filters : loop == f->position ? f->dilation : 0;
    PUSH(b, at, shifted_loop(b, dim, tap, step));
  }
  // The second input only gives the loop over the taps its length.
  MlirValue length = build_empty(b, VALUES(s_index(b, f->taps)), element_of(initial));
  MlirAffineMap maps[] = {mlirAffineMapGet(b->context, tap + 1, 0, at.count, at.at),
                          indexing_map(b, tap + 1, INTS(tap)),
                          indexing_map(b, tap + 1, first_dims(b, tap))};
  Generator sum = begin_generic(b, VALUES(by_tap, length, initial), maps, INTS(tap));
  return end_generate(b, &sum, s_add(b, sum.in.at[2], sum.in.at[0]));
}

bool fold_taps(DataTiler *p, MlirOperation op) {
  Builder *b = p->b;
  if (!op_is(op, "linalg.generic") || strategy_of(op) || result_count(op) != 1 ||
      !is_used(result(op, 0)) || !is_float(element_of(result(op, 0))))
    return false;
  Generic g = read_generic(b, op);
  Contraction c;
  Fold f;
  if (!match_contraction(b, &g, &c) || is_decoded(&p->inflation, g.operands.at[1]) ||
      !plan_fold(b, &g, &c, &f))
    return false;
  mlirValueReplaceAllUsesOfWith(result(op, 0), add_taps(b, &g, &f, convolve_by_tap(p, &g, &f)));
  return true;
}
