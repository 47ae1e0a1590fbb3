// A matmul with few rows, whose time is that of reading its rhs. A workgroup takes a block of
// columns through all of K.
#include "Target/GPU/BlockProduct.h"
#include "Target/GPU/WideLoads.h"

static void store_sum(GpuKernel *k, const Index *row, const Index *column, MlirValue sum,
                      void *product) {
  Emitter *e = &k->e;
  const BlockProduct *p = product;
  MatmulView *v = p->v;
  row = ix_add(e->a, p->first_row, row);
  column = ix_add(e->a, ix_scale(e->a, p->column_block, block_columns(p->shape)), column);
  MlirValue has_row = ix_less(e->a, row, v->m);
  Guard guard = begin_guard(k, s_and(e->b, has_row, ix_less(e->a, column, v->n)));
  set_loops(v, v->c.m, row);
  set_loops(v, INTS(v->c.n), column);
  Placed result = matmul_epilogue(v, sum, k->results.at[0]);
  store_element(e, k->outputs.at[0], result.at, result.val);
  end_guard(k, &guard);
}

// Workgroups with the same columns are neighbours, so all but one find the rhs in the cache.
void emit_gemv(GpuKernel *k) {
  Algebra *a = k->e.a;
  const Config *c = &k->config;
  MatmulView v = view_as_matmul(&k->e, contractions_in(k->e.b, k->ops).at[0]);
  BlockShape shape = {c->gemv_mr, c->gemv_nr, c->gemv_kr, c->gemv_group_size,
                      c->gemv_group_order == INTERLEAVED};
  Indices grid = INDICES(v.batch, ix_ceil_div(a, v.n, block_columns(shape)), NULL);
  grid.at[2] = ix_ceil_div(a, v.m, shape.mr);
  open_grid(k, GEMV_THREADS, ix_product(a, grid));
  Indices block = ix_split_for_good(a, k->workgroup, grid);
  BlockProduct p = {&v, shape, block.at[0], ix_scale(a, block.at[2], shape.mr), block.at[1]};
  multiply_few_rows(k, &p, store_sum, &p);
  convert_codes_in_place(k);
}
