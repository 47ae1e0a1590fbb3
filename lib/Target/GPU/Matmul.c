// Sorts a contraction's loops into matrices, rows, columns and depth, and looks at its operands.
#include "Target/GPU/Matmul.h"
#include "Analysis/Contiguity.h"
#include "Analysis/Contraction.h"
#include "Dialect/Tallow/Attributes.h"
#include "Transforms/Fusion/Attention.h"

static Indices extents_at(const GpuMatmul *p, Ints loops) {
  Indices picked = {0};
  for (int i = 0; i < loops.count; i++)
    PUSH(p->k->e.b, picked, p->extents.at[loops.at[i]]);
  return picked;
}

static const Index *extent_of(const GpuMatmul *p, Ints loops) {
  return ix_product(p->k->e.a, extents_at(p, loops));
}

static void set_loops(const GpuMatmul *p, Indices *loops, Ints which, const Index *position) {
  Emitter *e = &p->k->e;
  while (loops->count < p->g.loops)
    PUSH(e->b, *loops, ix_constant(e->a, 0));
  Indices coordinates = ix_split(e->a, position, extents_at(p, which));
  for (int i = 0; i < which.count; i++)
    loops->at[which.at[i]] = coordinates.at[i];
}

Val operand_at(GpuMatmul *p, Side side, const Index *batch, const Index *line, const Index *step) {
  Emitter *e = &p->k->e;
  int position = p->operands[side].position;
  Indices loops = {0};
  set_loops(p, &loops, p->batch_loops, batch);
  set_loops(p, &loops, p->operands[side].loops, line);
  set_loops(p, &loops, p->depth_loops, step);
  return element_at(e, p->g.operands.at[position], operand_index(e, &p->g, position, loops));
}

Val epilogue_at(GpuMatmul *p, MatmulIndex cell, MlirValue acc, MlirValue tensor, Indices *at) {
  Emitter *e = &p->k->e;
  Indices loops = {0};
  set_loops(p, &loops, p->batch_loops, cell.batch);
  set_loops(p, &loops, p->operands[LHS].loops, cell.row);
  set_loops(p, &loops, p->operands[RHS].loops, cell.column);
  Indices place = operand_index(e, &p->g, 2, loops);
  struct Element *elements = e->elements;
  acc = s_add(e->b, element_at(e, p->g.operands.at[2], place).value, acc);
  remember_element(e, result(p->g.op, 0), NULL, (Val){acc});
  place = forward_index(e, result(p->g.op, 0), place, tensor);
  Val val = element_at(e, tensor, place);
  e->elements = elements;
  if (at)
    *at = place;
  return val;
}

void store_epilogue(GpuMatmul *p, MatmulIndex cell, MlirValue acc) {
  Indices at;
  Val val = epilogue_at(p, cell, acc, p->k->results.at[0], &at);
  store_element(&p->k->e, p->k->outputs.at[0], at, val);
}

//===- Reading a matmul ----------------------------------------------------------------------===//

static bool holds_loop(Ints loops, int loop) {
  for (int i = 0; i < loops.count; i++)
    if (loops.at[i] == loop)
      return true;
  return false;
}

// Whether any run of the operand, at any place, is loaded from neighbouring, aligned addresses.
static bool probe_runs(GpuMatmul *p, Side side, const Index *batch) {
  Emitter *e = &p->k->e;
  MatmulOperand *f = &p->operands[side];
  const Index *minor = f->is_k_contiguous ? p->depth : f->lines;
  const Index *run = ix_constant(e->a, TALLOW_GPU_ALIGNMENT / element_bytes(e->b, f->type, false));
  const Index *major =
      open_loop(e, whole_span(e, f->is_k_contiguous ? f->lines : p->depth), (Values){0}).counter;
  const Index *runs = ix_div(e->a, minor, run);
  const Index *start = ix_mul(e->a, open_loop(e, whole_span(e, runs), (Values){0}).counter, run);
  bool are_aligned = ix_static(ix_mod(e->a, minor, run)) == 0;
  Val first = {0};
  for (int i = 0; are_aligned && i < ix_static(run); i++) {
    const Index *x = ix_offset(e->a, start, i);
    Val val =
        operand_at(p, side, batch, f->is_k_contiguous ? major : x, f->is_k_contiguous ? x : major);
    first = i ? first : val;
    are_aligned = val.buffer && val.buffer == first.buffer && !val.buffer->is_promoted &&
                  same_type(val.buffer->element, f->type) &&
                  val.offset == ix_offset(e->a, first.offset, i) &&
                  ix_static(ix_mod(e->a, first.offset, run)) == 0;
  }
  return are_aligned;
}

// Looks at code that is emitted aside, and dropped.
static void probe(GpuMatmul *p, Side side) {
  Emitter *e = &p->k->e;
  struct Element *elements = e->elements;
  Control aside = begin_if(e->b, s_bool(e->b, false), (Types){0});
  const Index *batch = open_loop(e, whole_span(e, p->matrices), (Values){0}).counter;
  const Index *zero = ix_constant(e->a, 0);
  const Buffer *source = operand_at(p, side, batch, zero, zero).buffer;
  if (source && is_half(source->element)) // which may have been widened on the way
    p->operands[side].type = source->element;
  p->operands[side].has_aligned_runs = source && probe_runs(p, side, batch);
  e->b->cursor = aside.outside;
  mlirOperationDestroy(aside.op);
  e->elements = elements;
}

GpuMatmul read_product(GpuKernel *k, MlirOperation contraction) {
  Builder *b = k->e.b;
  GpuMatmul p = {k, .acc_type = element_of(result(contraction, 0)), read_generic(b, contraction)};
  Contraction c;
  if (!match_contraction(b, &p.g, &c) || c.column < 0)
    fail(b, "'%s' is on an op that is not a matrix product", ATTR_SHARED_TILES);
  for (int loop = 0; loop < p.g.loops; loop++)
    PUSH(b, p.extents, loop_extent(&k->e, &p.g, loop));
  p.batch_loops = c.batch;
  p.matrices = extent_of(&p, c.batch);
  // In the order of the rhs, which is a convolution's filter.
  for (int dim = 0; dim < rank_of(p.g.operands.at[1]); dim++)
    if (p.g.is_reduction[loop_at(&p.g, 1, dim)])
      PUSH(b, p.depth_loops, loop_at(&p.g, 1, dim));
  p.depth = extent_of(&p, p.depth_loops);

  Side first = loop_at(&p.g, 2, rank_of(result(contraction, 0)) - 1) == c.column ? LHS : RHS;
  p.operands[first] = (MatmulOperand){.position = 0, .loops = c.rows};
  p.operands[!first] = (MatmulOperand){.position = 1};
  PUSH(b, p.operands[!first].loops, c.column);
  for (Side side = LHS; side <= RHS; side++) {
    MatmulOperand *f = &p.operands[side];
    f->lines = extent_of(&p, f->loops);
    f->type = element_of(p.g.operands.at[f->position]);
    f->is_k_contiguous = holds_loop(p.depth_loops, contiguous_loop(b, &p.g, f->position));
    if (!get_attr(contraction, ATTR_WEIGHS_VALUES).ptr || side == RHS || !is_chain(k->ops))
      probe(&p, side);
  }
  return p;
}
