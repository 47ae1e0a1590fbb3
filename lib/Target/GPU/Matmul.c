// Sorts a contraction's loops into matrices, rows, columns and depth, and looks at its operands.
#include "Target/GPU/Matmul.h"
#include "Analysis/Contiguity.h"
#include "Analysis/Contraction.h"
#include "Dialect/Tallow/Attributes.h"
#include "Transforms/Fusion/Attention.h"

static Indices extents_at(const Product *p, Ints loops) {
  Indices picked = {0};
  for (int i = 0; i < loops.count; i++)
    PUSH(p->k->e.b, picked, p->extents.at[loops.at[i]]);
  return picked;
}

static const Index *extent_of(const Product *p, Ints loops) {
  return ix_product(p->k->e.a, extents_at(p, loops));
}

static void set_loops(const Product *p, Indices *loops, Ints which, const Index *position) {
  Emitter *e = &p->k->e;
  while (loops->count < p->g.loops)
    PUSH(e->b, *loops, ix_constant(e->a, 0));
  Indices coordinates = ix_split(e->a, position, extents_at(p, which));
  for (int i = 0; i < which.count; i++)
    loops->at[which.at[i]] = coordinates.at[i];
}

Val factor_at(Product *p, Side side, const Index *matrix, const Index *line, const Index *step) {
  Emitter *e = &p->k->e;
  int position = p->factors[side].position;
  Indices loops = {0};
  set_loops(p, &loops, p->batch_loops, matrix);
  set_loops(p, &loops, p->factors[side].loops, line);
  set_loops(p, &loops, p->depth_loops, step);
  return element_at(e, p->g.operands.at[position], operand_index(e, &p->g, position, loops));
}

Val follow_total(Product *p, Cell cell, MlirValue total, MlirValue tensor, Indices *at) {
  Emitter *e = &p->k->e;
  Indices loops = {0};
  set_loops(p, &loops, p->batch_loops, cell.matrix);
  set_loops(p, &loops, p->factors[LEFT].loops, cell.row);
  set_loops(p, &loops, p->factors[RIGHT].loops, cell.column);
  Indices place = operand_index(e, &p->g, 2, loops);
  struct Element *elements = e->elements;
  total = s_add(e->b, element_at(e, p->g.operands.at[2], place).value, total);
  remember_element(e, result(p->g.op, 0), NULL, (Val){total});
  place = follow_to_result(e, result(p->g.op, 0), place, tensor);
  Val val = element_at(e, tensor, place);
  e->elements = elements;
  if (at)
    *at = place;
  return val;
}

void store_total(Product *p, Cell cell, MlirValue total) {
  Indices at;
  Val val = follow_total(p, cell, total, p->k->results.at[0], &at);
  store_element(&p->k->e, p->k->outputs.at[0], at, val);
}

//===- Reading a product ----------------------------------------------------------------------===//

static bool holds_loop(Ints loops, int loop) {
  for (int i = 0; i < loops.count; i++)
    if (loops.at[i] == loop)
      return true;
  return false;
}

// Whether any run of the operand, at any place, is loaded from neighbouring, aligned addresses.
static bool probe_runs(Product *p, Side side, const Index *matrix) {
  Emitter *e = &p->k->e;
  Factor *f = &p->factors[side];
  const Index *minor = f->is_depth_minor ? p->depth : f->lines;
  const Index *run = ix_constant(e->a, TALLOW_GPU_ALIGNMENT / element_bytes(e->b, f->type, false));
  const Index *major =
      open_loop(e, whole_span(e, f->is_depth_minor ? f->lines : p->depth), (Values){0}).counter;
  const Index *runs = ix_div(e->a, minor, run);
  const Index *start = ix_mul(e->a, open_loop(e, whole_span(e, runs), (Values){0}).counter, run);
  bool are_aligned = ix_static(ix_mod(e->a, minor, run)) == 0;
  Val first = {0};
  for (int i = 0; are_aligned && i < ix_static(run); i++) {
    const Index *x = ix_offset(e->a, start, i);
    Val val =
        factor_at(p, side, matrix, f->is_depth_minor ? major : x, f->is_depth_minor ? x : major);
    first = i ? first : val;
    are_aligned = val.buffer && val.buffer == first.buffer && !val.buffer->is_wide &&
                  same_type(val.buffer->element, f->type) &&
                  val.offset == ix_offset(e->a, first.offset, i) &&
                  ix_static(ix_mod(e->a, first.offset, run)) == 0;
  }
  return are_aligned;
}

// Looks at code that is emitted aside, and dropped.
static void probe(Product *p, Side side) {
  Emitter *e = &p->k->e;
  struct Element *elements = e->elements;
  Control aside = begin_if(e->b, s_bool(e->b, false), (Types){0});
  const Index *matrix = open_loop(e, whole_span(e, p->matrices), (Values){0}).counter;
  const Index *zero = ix_constant(e->a, 0);
  const Buffer *source = factor_at(p, side, matrix, zero, zero).buffer;
  if (source && is_half(source->element)) // which may have been widened on the way
    p->factors[side].type = source->element;
  p->factors[side].has_aligned_runs = source && probe_runs(p, side, matrix);
  e->b->cursor = aside.outside;
  mlirOperationDestroy(aside.op);
  e->elements = elements;
}

Product read_product(GpuKernel *k, MlirOperation contraction) {
  Builder *b = k->e.b;
  Product p = {k, .total_type = element_of(result(contraction, 0)), read_generic(b, contraction)};
  Contraction c;
  if (!match_contraction(b, &p.g, &c) || c.column < 0)
    fail(b, "'%s' is on an op that is not a matrix product", HINT_SHARED_TILES);
  for (int loop = 0; loop < p.g.loops; loop++)
    PUSH(b, p.extents, loop_extent(&k->e, &p.g, loop));
  p.batch_loops = c.batch;
  p.matrices = extent_of(&p, c.batch);
  // In the order of the right operand, which is a convolution's filter.
  for (int dim = 0; dim < rank_of(p.g.operands.at[1]); dim++)
    if (p.g.is_reduction[loop_at(&p.g, 1, dim)])
      PUSH(b, p.depth_loops, loop_at(&p.g, 1, dim));
  p.depth = extent_of(&p, p.depth_loops);

  Side first = loop_at(&p.g, 2, rank_of(result(contraction, 0)) - 1) == c.column ? LEFT : RIGHT;
  p.factors[first] = (Factor){.position = 0, .loops = c.rows};
  p.factors[!first] = (Factor){.position = 1};
  PUSH(b, p.factors[!first].loops, c.column);
  for (Side side = LEFT; side <= RIGHT; side++) {
    Factor *f = &p.factors[side];
    f->lines = extent_of(&p, f->loops);
    f->type = element_of(p.g.operands.at[f->position]);
    f->is_depth_minor = holds_loop(p.depth_loops, contiguous_loop(b, &p.g, f->position));
    if (!get_attr(contraction, HINT_WEIGHS_VALUES).ptr || side == RIGHT || !is_chain(k->ops))
      probe(&p, side);
  }
  return p;
}
