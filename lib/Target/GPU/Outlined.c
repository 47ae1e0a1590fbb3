// Runs loops over single elements in parallel, as far as they allow. Iterations that keep to their
// own parts of the updated tensors get a thread each, scans get a reduction group, and scatters use
// atomics. Whatever loops are left run serially in each thread.
#include "Target/GPU/Outlined.h"
#include "Analysis/InPlace.h"
#include "Analysis/Scan.h"
#include "Target/Host/LlvmOps.h"

enum {
  // A scatter keeps its order, and so its rounding, if that costs little.
  FEW_ITERATIONS = 32,
  MANY_THREADS = 4096,
};

static bool holds_all_updates(const Outlined *o, MlirOperation op) {
  for (int i = 0; i < o->updates.count; i++)
    if (!is_inside(o->updates.at[i], op))
      return false;
  return true;
}

// Whether it counts from 0 in steps of 1, up to a number that the host knows.
static bool is_counted(GpuKernel *k, MlirOperation op) {
  return counts_from_zero(op) && block_of(operand(op, 1)).ptr == body_of(k->source).ptr;
}

const Index *trip_count(Emitter *e, MlirOperation loop) {
  const Index *end = index_of(e, operand(loop, 1));
  MlirValue value = ix_value(e->a, end);
  return ix_is_natural(end) ? end : ix_natural(e->a, s_max(e->b, value, s_i64(e->b, 0)));
}

// Looks for outer loops and a scan among `op` and what lies around it. Returns whether they are all
// outer loops.
static bool find_outer_loops(GpuKernel *k, Outlined *o, MlirOperation op) {
  if (op.ptr == o->region.ptr)
    return true;
  bool is_plain_nest = find_outer_loops(k, o, mlirOperationGetParentOperation(op));
  if (!is_counted(k, op) || !holds_all_updates(o, op))
    return false;
  if (!carries_only_tensors(op)) {
    for (int i = 0; i < o->loops.count; i++)
      is_plain_nest &= o->loops.at[i].is_independent;
    o->scan = is_plain_nest && is_scan(op) ? op : o->scan;
    return false;
  }
  OuterLoop loop = {op, trip_count(&k->e, op),
                    keeps_to_own_slices(k->e.b, o->region, o->updates, op)};
  PUSH(k->e.b, o->loops, loop);
  return is_plain_nest;
}

enum { DEPENDENT = 1, INDEPENDENT = 2 };

static Indices extents_of_loops(GpuKernel *k, int kinds) {
  Indices extents = {0};
  for (int i = 0; i < k->outlined->loops.count; i++)
    if (kinds & (k->outlined->loops.at[i].is_independent ? INDEPENDENT : DEPENDENT))
      PUSH(k->e.b, extents, k->outlined->loops.at[i].extent);
  return extents;
}

static bool needs_atomics(GpuKernel *k) {
  int64_t threads = ix_static(ix_product(k->e.a, extents_of_loops(k, INDEPENDENT)));
  int64_t iterations = ix_static(ix_product(k->e.a, extents_of_loops(k, DEPENDENT)));
  return iterations == DYNAMIC ||
         iterations > (threads < MANY_THREADS ? FEW_ITERATIONS : MANY_THREADS);
}

//===- Emitting -------------------------------------------------------------------------------===//

// An index whose check has failed must not spoil the state that the call leaves behind.
static void emit_insert(GpuKernel *k, MlirOperation op) {
  Emitter *e = &k->e;
  const Buffer *target = buffer_of(e, operand(op, 1));
  Indices at = indices_of(e, operands_from(e->b, op, 2));
  MlirValue is_inside = s_bool(e->b, true);
  for (int dim = 0; dim < at.count; dim++)
    is_inside = s_and(e->b, is_inside, is_within(e, at.at[dim], target->sizes.at[dim]));
  Guard guard = begin_guard(k, is_inside);
  if (k->outlined->is_scatter)
    emit_scattered_insert(k, op, at);
  else
    store_element(e, target, at, look_up(e, e->scope, operand(op, 0)));
  end_guard(k, &guard);
}

static bool emit_loop_op(Emitter *e, MlirOperation op) {
  GpuKernel *k = (GpuKernel *)e;
  const Outlined *o = k->outlined;
  for (int i = 0; i < o->loops.count; i++)
    if (o->loops.at[i].op.ptr == op.ptr && o->loops.at[i].counter) {
      Val counter = integer_val(o->loops.at[i].counter);
      emit_block(e, body_of(op), (Vals){&counter, 1}, (Indices){0});
      return true;
    }
  if (op.ptr == o->scan.ptr)
    emit_scan(k, op);
  else if (op_is(op, "tensor.insert"))
    emit_insert(k, op);
  else if (op_is(op, "tensor.dim"))
    emit_size_of_buffer(e, op);
  else
    return false;
  return true;
}

void emit_outlined_loops(GpuKernel *k) {
  Emitter *e = &k->e;
  MlirOperation region = loop_region(e->b, k->source);
  Outlined *o = k->outlined = NEW(e->b, Outlined, 1);
  o->region = region;
  o->updates = accesses_to_updated(e->b, region);
  alias_tensors(e, region);
  bool is_plain_nest =
      o->updates.count && find_outer_loops(k, o, mlirOperationGetParentOperation(o->updates.at[0]));
  o->is_scatter = is_plain_nest && needs_atomics(k) && is_scatter(k);
  if (o->is_scatter)
    begin_scatter(k);

  Indices extents = extents_of_loops(k, o->is_scatter ? DEPENDENT | INDEPENDENT : INDEPENDENT);
  if (!o->scan.ptr || !open_scan(k, ix_product(e->a, extents))) {
    o->scan = (MlirOperation){0};
    o->group = open_groups(k, ix_product(e->a, extents), 1, false);
  }
  Indices counters = ix_split(e->a, o->group.unit, extents);
  for (int i = 0, next = 0; i < o->loops.count; i++)
    if (o->is_scatter || o->loops.at[i].is_independent)
      o->loops.at[i].counter = counters.at[next++];
  // A spare group has to reach a scan's barriers, and is kept from its stores there.
  Guard guard = begin_guard(k, o->scan.ptr ? s_bool(e->b, true) : o->group.is_needed);
  e->emit_host_op = emit_loop_op;
  emit_block(e, body_of(region), (Vals){0}, (Indices){0});
  end_guard(k, &guard);
}
