// A loop with ATTR_SCAN, run by a reduction group as reduce-then-scan. Each thread reduces its own
// stretch of the terms, the group scans those sums, and each thread then runs the loop itself over
// its stretch. If several groups share a row, a first phase stores the sum of each.
#include "Analysis/Scan.h"
#include "Target/GPU/Outlined.h"
#include "Target/Host/LlvmOps.h"

enum { FEW_ROWS = 32, LONG_ROW = 32768, MAX_PARTS = 256 };

bool open_scan(GpuKernel *k, const Index *rows) {
  Emitter *e = &k->e;
  Outlined *o = k->outlined;
  const Index *length = trip_count(e, o->scan);
  int size = group_size_for(size_or_most(length));
  if (size == 1)
    return false;
  const Index *parts = ix_constant(e->a, 1);
  if (size_or_most(rows) <= FEW_ROWS && size_or_most(length) >= LONG_ROW) {
    parts = part_count(k, length, MAX_PARTS);
    o->accs = phase_buffer(k, held_type(e, type_of(next_acc(o->scan))), INDICES(rows, parts));
    k->has_next_phase = k->phase == 0;
  }
  o->group = open_shared_groups(k, rows, parts, size, false);
  return true;
}

static void emit_needed_ops(Emitter *e, MlirBlock body, MlirValue value) {
  MlirOperation op = definer(value);
  if (!op.ptr || is_tensor(value) || block_of(value).ptr != body.ptr ||
      map_get(&e->scope->values, value.ptr))
    return;
  for (int i = 0; i < operand_count(op); i++)
    emit_needed_ops(e, body, operand(op, i));
  emit_op(e, op);
}

// Computes one value of the loop's body, from what some others are given to be.
static MlirValue evaluate(Emitter *e, MlirValue wanted, Values sources, Values given) {
  Scope scope = {.parent = e->scope};
  e->scope = &scope;
  for (int i = 0; i < sources.count; i++)
    bind_val(e, sources.at[i], (Val){given.at[i]});
  emit_needed_ops(e, block_of(wanted), wanted);
  e->scope = scope.parent;
  return exact_value(e, look_up(e, &scope, wanted), type_of(wanted));
}

static MlirValue term_at(Emitter *e, MlirOperation loop, MlirValue position) {
  return evaluate(e, term_of(loop), VALUES(mlirBlockGetArgument(body_of(loop), 0)),
                  VALUES(position));
}

static MlirValue combine(Emitter *e, MlirOperation loop, MlirValue earlier, MlirValue later) {
  MlirValue acc = mlirBlockGetArgument(body_of(loop), ACC_ARGUMENT);
  return evaluate(e, next_acc(loop), VALUES(acc, term_of(loop)), VALUES(earlier, later));
}

// The value of the thread that is `distance` earlier in the group; or of its first.
static MlirValue from_earlier(GpuKernel *k, MlirValue value, MlirValue distance) {
  Emitter *e = &k->e;
  const Buffer *values = exchange(k, value);
  distance = s_min(e->b, distance, ix_value(e->a, k->outlined->group.rank));
  return load_element(e, values, INDICES(ix_sub(e->a, k->thread, ix_natural(e->a, distance))))
      .value;
}

// Combines the values of the group's threads up to this one.
static MlirValue inclusive_scan(GpuKernel *k, MlirOperation loop, MlirValue own) {
  Emitter *e = &k->e;
  Builder *b = e->b;
  const ReductionGroup *group = &k->outlined->group;
  Span rounds = whole_span(e, ix_constant(e->a, __builtin_ctz((unsigned)group->size)));
  Loop round = open_loop(e, rounds, VALUES(own));
  MlirValue one = s_i64(b, 1);
  MlirValue distance = s_binary(b, "arith.shli", one, ix_value(e->a, round.counter));
  own = round.carried.at[0];
  MlirValue longer = combine(e, loop, from_earlier(k, own, distance), own);
  MlirValue has_earlier = s_compare(b, GE, ix_value(e->a, group->rank), distance);
  return close_loop(e, &round, VALUES(s_select(b, has_earlier, longer, own))).at[0];
}

// What the loop's accumulator is at the start of this thread's stretch.
static MlirValue exclusive_prefix(GpuKernel *k, MlirOperation loop, MlirValue running) {
  Emitter *e = &k->e;
  const Outlined *o = k->outlined;
  MlirValue start = held_value(e, look_up(e, e->scope, operand(loop, ACC_OPERAND)));
  if (o->accs) {
    Loop parts = open_loop(e, whole_span(e, o->group.part), VALUES(start));
    MlirValue part = load_element(e, o->accs, INDICES(o->group.unit, parts.counter)).value;
    start = close_loop(e, &parts, VALUES(combine(e, loop, parts.carried.at[0], part))).at[0];
  }
  MlirValue acc = combine(e, loop, start, from_earlier(k, running, s_i64(e->b, 1)));
  return s_select(e->b, ix_less(e->a, o->group.rank, ix_constant(e->a, 1)), start, acc);
}

static void store_group_sum(GpuKernel *k, MlirValue running) {
  Emitter *e = &k->e;
  const ReductionGroup *group = &k->outlined->group;
  MlirValue is_last = ix_less(e->a, ix_constant(e->a, group->size - 2), group->rank);
  Guard guard = begin_guard(k, s_and(e->b, group->is_needed, is_last));
  store_element(e, k->outlined->accs, INDICES(group->unit, group->part), (Val){running});
  end_guard(k, &guard);
}

void emit_scan(GpuKernel *k, MlirOperation loop) {
  Emitter *e = &k->e;
  const ReductionGroup *group = &k->outlined->group;
  const Index *length = trip_count(e, loop);
  const Index *stretch = ix_div_up(e->a, length, group->members);
  const Index *first = ix_mul(e->a, group->member, stretch);
  const Index *end = ix_min(e->a, ix_add(e->a, first, stretch), length);

  // The threads beyond the end get some accumulator, which no thread with a stretch ever sees.
  MlirValue own = term_at(e, loop, ix_value(e->a, first));
  Loop terms = open_loop(e, (Span){ix_offset(e->a, first, 1), end, length}, VALUES(own));
  own = combine(e, loop, terms.carried.at[0], term_at(e, loop, ix_value(e->a, terms.counter)));
  MlirValue running = inclusive_scan(k, loop, close_loop(e, &terms, VALUES(own)).at[0]);
  if (k->has_next_phase) {
    store_group_sum(k, running);
    return;
  }
  MlirValue acc = exclusive_prefix(k, loop, running);

  Guard guard = begin_guard(k, group->is_needed);
  Loop steps = open_loop(e, (Span){first, end, length}, VALUES(acc));
  Vals arguments = LITERAL(Vals, Val, integer_val(steps.counter), {{0}}, {steps.carried.at[0]});
  const Scope *scope = emit_block(e, body_of(loop), arguments, (Indices){0});
  acc = exact_value(e, look_up(e, scope, next_acc(loop)), type_of(next_acc(loop)));
  close_loop(e, &steps, VALUES(acc));
  end_guard(k, &guard);
}
