// The inner loop of GEMVs and of attention with few queries, and the sum over a reduction group.
#include "Target/GPU/BlockProduct.h"
#include "Dialect/Tallow/Attributes.h"
#include "Target/GPU/WideLoads.h"

SharedLoop open_shared_loop(GpuKernel *k, int64_t count) {
  Emitter *e = &k->e;
  const Index *end = ix_constant(e->a, count);
  Loop loop = open_loop(e, whole_span(e, ix_ceil_div(e->a, end, k->f.threads)), (Values){0});
  const Index *position = ix_add(e->a, ix_scale(e->a, loop.counter, k->f.threads), k->thread);
  Guard guard = begin_guard(k, ix_less(e->a, position, end));
  return (SharedLoop){loop, guard, position};
}

void close_shared_loop(GpuKernel *k, SharedLoop *loop) {
  end_guard(k, &loop->guard);
  close_loop(&k->e, &loop->loop, (Values){0});
}

//===- One thread's sums ----------------------------------------------------------------------===//

// A gather from a cache stays in its tensor whatever the index, so its runs need not be broken up.
static bool reads_anywhere(const BlockProduct *p) {
  MlirOperation rhs = definer(p->v->g.operands.at[1]);
  return rhs.ptr && get_attr(rhs, ATTR_BATCH_GATHER).ptr;
}

// The positions of the run with this number, which are moved into range as a whole if they can be.
static Indices run_within(GpuKernel *k, const Index *number, int length, const Index *extent) {
  Algebra *a = k->e.a;
  const Index *size = ix_constant(a, length);
  bool is_whole = extent && ix_static(ix_mod(a, extent, size)) == 0;
  const Index *first =
      ix_mul(a, is_whole ? clamped(k, number, ix_div(a, extent, size)) : number, size);
  Indices run = {0};
  for (int i = 0; i < length; i++) {
    const Index *x = ix_offset(a, first, i);
    PUSH(k->e.b, run, is_whole || !extent ? x : clamped(k, x, extent));
  }
  return run;
}

static MlirValue element_of_operand(MatmulView *v, int position, Ints loops, const Index *line,
                                    const Index *step) {
  set_loops(v, loops, line);
  set_loops(v, v->c.k, step);
  return widened_operand(v, matmul_operand(v, position));
}

static Values load_row(GpuKernel *k, const BlockProduct *p, int number, const Index *row,
                       Indices steps) {
  Emitter *e = &k->e;
  Values values = {0};
  for (int i = 0; i < steps.count; i++)
    PUSH(e->b, values,
         p->lhs ? load_element(e, p->lhs, INDICES(ix_constant(e->a, number), steps.at[i])).value
                : element_of_operand(p->v, 0, p->v->c.m, row, steps.at[i]));
  return values;
}

static Values load_column(GpuKernel *k, const BlockProduct *p, const Index *column, Indices steps) {
  Emitter *e = &k->e;
  Values values = {0};
  for (int i = 0; i < steps.count; i++) {
    const Index *step = p->lhs ? ix_add(e->a, p->first_step, steps.at[i]) : steps.at[i];
    const Index *read = p->lhs && !reads_anywhere(p) ? clamped(k, step, p->v->k) : step;
    MlirValue value = element_of_operand(p->v, 1, INTS(p->v->c.n), column, read);
    if (p->lhs) {
      MlirValue is_inside = ix_less(e->a, step, p->v->k);
      value = s_select(e->b, is_inside, value, s_float(e->b, type_of(value), 0));
    }
    PUSH(e->b, values, value);
  }
  return values;
}

// If the values are codes times one scale, it leaves the codes and gives the scale. Else null.
static MlirValue factor_out_scale(Values values) {
  for (int i = 0; i < values.count; i++)
    if (values.count == 1 || !op_is(definer(values.at[i]), "arith.mulf") ||
        !op_is(definer(operand(definer(values.at[i]), 0)), "arith.sitofp") ||
        !same_value(operand(definer(values.at[i]), 1), operand(definer(values.at[0]), 1)))
      return (MlirValue){0};
  MlirValue scale = operand(definer(values.at[0]), 1);
  for (int i = 0; i < values.count; i++)
    values.at[i] = operand(definer(values.at[i]), 0);
  return scale;
}

static MlirValue add_products(Builder *b, Values row, Values column, MlirValue scale,
                              MlirValue acc) {
  MlirValue sum = s_mul(b, row.at[0], column.at[0]);
  for (int i = 1; i < row.count; i++)
    sum = s_fma(b, row.at[i], column.at[i], sum);
  return scale.ptr ? s_fma(b, sum, scale, acc) : s_add(b, acc, sum);
}

// Gives the thread's accumulators, row by row.
static Values accumulate(GpuKernel *k, const BlockProduct *p, const Index *group,
                         const Index *rank) {
  Emitter *e = &k->e;
  BlockShape s = p->shape;
  Indices rows = {0};
  for (int i = 0; i < s.mr; i++)
    PUSH(e->b, rows, clamped(k, ix_offset(e->a, p->first_row, i), p->v->m));
  const Index *run =
      ix_add(e->a, ix_scale(e->a, p->column_block, GEMV_THREADS / s.group_size), group);
  Indices columns = run_within(k, run, s.nr, reads_anywhere(p) ? NULL : p->v->n);
  const Index *length = p->lhs ? p->lhs->sizes.at[1] : p->v->k;
  const Index *runs = ix_div(e->a, length, ix_constant(e->a, s.kr));
  Values accs = {0};
  for (int i = 0; i < s.mr * s.nr; i++)
    PUSH(e->b, accs, i ? accs.at[0] : s_int(e->b, p->v->acc_type, 0));

  Loop loop = open_loop(e, whole_span(e, ix_ceil_div(e->a, runs, s.group_size)), accs);
  const Index *number = ix_add(e->a, ix_scale(e->a, loop.counter, s.group_size), rank);
  MlirValue is_needed = ix_less(e->a, number, runs);
  Indices steps = run_within(k, number, s.kr, length);
  begin_wide_loads(k);
  Values *lhs = NEW(e->b, Values, s.mr);
  for (int i = 0; i < s.mr; i++)
    lhs[i] = load_row(k, p, i, rows.at[i], steps);
  for (int j = 0; j < s.nr; j++) {
    Values rhs = load_column(k, p, columns.at[j], steps);
    MlirValue scale = factor_out_scale(rhs);
    for (int i = 0; i < s.mr; i++) {
      MlirValue acc = loop.carried.at[i * s.nr + j];
      accs.at[i * s.nr + j] =
          s_select(e->b, is_needed, add_products(e->b, lhs[i], rhs, scale, acc), acc);
    }
  }
  end_wide_loads(k);
  return close_loop(e, &loop, accs);
}

//===- The groups' sums -----------------------------------------------------------------------===//

static MlirValue sum_of_group(GpuKernel *k, BlockShape s, const Buffer *parts,
                              const Index *column) {
  Emitter *e = &k->e;
  const Index *groups = ix_constant(e->a, GEMV_THREADS / s.group_size);
  const Index *size = ix_constant(e->a, s.group_size);
  Indices place = ix_split(e->a, column, INDICES(groups, ix_constant(e->a, s.nr)));
  Loop loop = open_loop(e, whole_span(e, size), VALUES(s_int(e->b, parts->element, 0)));
  const Index *thread = s.is_interleaved
                            ? ix_add(e->a, ix_mul(e->a, loop.counter, groups), place.at[0])
                            : ix_add(e->a, ix_mul(e->a, place.at[0], size), loop.counter);
  MlirValue part = load_element(e, parts, INDICES(place.at[1], thread)).value;
  return close_loop(e, &loop, VALUES(s_add(e->b, loop.carried.at[0], part))).at[0];
}

// One row at a time goes through shared memory, where each of its sums gets a thread. Registers
// cannot be indexed, so the loop over the rows moves the accumulators up.
void multiply_few_rows(GpuKernel *k, const BlockProduct *p, TakeSum *take, void *data) {
  Emitter *e = &k->e;
  BlockShape s = p->shape;
  const Index *groups = ix_constant(e->a, GEMV_THREADS / s.group_size);
  const Index *size = ix_constant(e->a, s.group_size);
  Indices place = ix_split_for_good(
      e->a, k->thread, s.is_interleaved ? INDICES(size, groups) : INDICES(groups, size));
  set_loops(p->v, p->v->c.batch, p->batch);
  Values accs = accumulate(k, p, place.at[s.is_interleaved], place.at[!s.is_interleaved]);

  // With an odd width, the parts of neighbouring columns lie in different banks.
  const Buffer *parts = shared_buffer(k, p->v->acc_type, INTS(s.nr, GEMV_THREADS + 1));
  Loop rows = open_loop(e, whole_span(e, ix_constant(e->a, s.mr)), accs);
  if (s.mr > 1)
    k->target->barrier(&k->f);
  for (int j = 0; j < s.nr; j++)
    store_element(e, parts, INDICES(ix_constant(e->a, j), k->thread), (Val){rows.carried.at[j]});
  k->target->barrier(&k->f);
  SharedLoop columns = open_shared_loop(k, block_columns(s));
  take(k, rows.counter, columns.position, sum_of_group(k, s, parts, columns.position), data);
  close_shared_loop(k, &columns);
  Values rest = {0};
  for (int i = 0; i < accs.count; i++)
    PUSH(e->b, rest, rows.carried.at[(i + s.nr) % accs.count]);
  close_loop(e, &rows, rest);
}
