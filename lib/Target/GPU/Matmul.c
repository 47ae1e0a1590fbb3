// Orients a contraction for a GPU, and finds out how its operands lie in memory.
#include "Target/GPU/Matmul.h"
#include "Analysis/Contiguity.h"

Val operand_at(GpuMatmul *p, Side side, const Index *batch, const Index *line, const Index *k) {
  set_loops(&p->v, p->v.c.batch, batch);
  set_loops(&p->v, p->operands[side].loops, line);
  set_loops(&p->v, p->v.c.k, k);
  return matmul_operand(&p->v, p->operands[side].position);
}

Placed epilogue_at(GpuMatmul *p, MatmulIndex at, MlirValue acc, MlirValue end) {
  set_loops(&p->v, p->v.c.batch, at.batch);
  set_loops(&p->v, p->operands[LHS].loops, at.row);
  set_loops(&p->v, p->operands[RHS].loops, at.column);
  return matmul_epilogue(&p->v, acc, end);
}

void store_epilogue_at(GpuMatmul *p, MatmulIndex at, MlirValue acc) {
  Placed result = epilogue_at(p, at, acc, p->kernel->results.at[0]);
  store_element(p->v.e, p->kernel->outputs.at[0], result.at, result.val);
}

// Emits the loads of one run, at any position, aside, and looks at their addresses.
void find_aligned_runs(GpuMatmul *p, Side side) {
  Emitter *e = p->v.e;
  MatmulOperand *f = &p->operands[side];
  struct Element *elements = e->elements;
  Control aside = begin_if(e->b, s_bool(e->b, false), (Types){0});
  const Index *batch = open_loop(e, whole_span(e, p->v.batch), (Values){0}).counter;
  const Index *inner = f->is_k_contiguous ? p->v.k : f->lines;
  const Index *run = ix_constant(e->a, TALLOW_GPU_ALIGNMENT / element_bytes(e->b, f->type, false));
  const Index *outer =
      open_loop(e, whole_span(e, f->is_k_contiguous ? f->lines : p->v.k), (Values){0}).counter;
  const Index *runs = ix_div(e->a, inner, run);
  const Index *start = ix_mul(e->a, open_loop(e, whole_span(e, runs), (Values){0}).counter, run);
  f->has_aligned_runs = ix_static(ix_mod(e->a, inner, run)) == 0;
  Val first = {0};
  for (int i = 0; f->has_aligned_runs && i < ix_static(run); i++) {
    const Index *x = ix_offset(e->a, start, i);
    Val val = f->is_k_contiguous ? operand_at(p, side, batch, outer, x)
                                 : operand_at(p, side, batch, x, outer);
    first = i ? first : val;
    f->has_aligned_runs = val.buffer && val.buffer == first.buffer && !val.buffer->is_promoted &&
                          same_type(val.buffer->element, f->type) &&
                          val.offset == ix_offset(e->a, first.offset, i) &&
                          ix_static(ix_mod(e->a, first.offset, run)) == 0;
  }
  e->b->cursor = aside.outside;
  mlirOperationDestroy(aside.op);
  e->elements = elements;
}

MatmulIndex open_matmul_grid(GpuMatmul *p, int threads) {
  GpuKernel *k = p->kernel;
  Algebra *a = k->e.a;
  const Index *rows = ix_ceil_div(a, p->operands[LHS].lines, k->config.mc);
  Indices grid = INDICES(p->v.batch, rows, ix_ceil_div(a, p->operands[RHS].lines, k->config.nc));
  open_grid(k, threads, ix_product(a, grid));
  Indices block = ix_split(a, k->workgroup, grid);
  return (MatmulIndex){block.at[0], ix_scale(a, block.at[1], k->config.mc),
                       ix_scale(a, block.at[2], k->config.nc)};
}

GpuMatmul read_matmul(GpuKernel *k, MlirOperation contraction) {
  Builder *b = k->e.b;
  GpuMatmul p = {view_as_matmul(&k->e, contraction), k};
  const Generic *g = &p.v.g;
  p.v.c.k = (Ints){0};
  for (int dim = 0; dim < rank_of(g->operands.at[1]); dim++)
    if (g->is_reduction[loop_at(g, 1, dim)])
      PUSH(b, p.v.c.k, loop_at(g, 1, dim));
  Side first = has_n_innermost(g, &p.v.c) ? LHS : RHS;
  p.operands[first] = (MatmulOperand){.lines = p.v.m, .position = 0, .loops = p.v.c.m};
  p.operands[!first] = (MatmulOperand){.lines = p.v.n, .position = 1};
  PUSH(b, p.operands[!first].loops, p.v.c.n);
  for (MatmulOperand *f = p.operands; f != p.operands + COUNT(p.operands); f++) {
    int loop = contiguous_loop(b, g, f->position);
    f->type = loaded_type(b, g->operands.at[f->position]);
    f->is_k_contiguous = loop >= 0 && g->is_reduction[loop];
  }
  return p;
}
