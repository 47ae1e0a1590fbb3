// The terms of one element of a reduction, shared among the threads of a reduction group.
#include "Dialect/Tallow/Attributes.h"
#include "Target/GPU/ReductionGroup.h"

// Rounding errors grow with the length of a sum, so a thread starts a new one after so many trips.
enum { TRIPS_PER_ACC = 256 };

typedef struct {
  GpuKernel *k;
  ReductionGroup *group;
  const Generic *g;
  const Combiner *combiner;
  Indices loops;
  const Buffer *parts; // if given, the terms are its row `unit`, rather than the generic's
  const Index *unit;
  Distribution distribution;
} Terms;

static Indices reduced_extents(GpuKernel *k, const Generic *g) {
  Indices extents = {0};
  for (int loop = 0; loop < g->loops; loop++)
    if (g->is_reduction[loop])
      PUSH(k->e.b, extents, loop_extent(&k->e, g, loop));
  return extents;
}

const Index *term_count(GpuKernel *k, const Generic *g) {
  return ix_product(k->e.a, reduced_extents(k, g));
}

static MlirValue take_term(Terms *t, const Index *position, MlirValue acc) {
  Emitter *e = &t->k->e;
  if (t->parts) {
    MlirValue part = load_element(e, t->parts, INDICES(t->unit, position)).value;
    return s_binary(e->b, t->combiner->op, acc, part);
  }
  Indices coordinates = ix_split(e->a, position, reduced_extents(t->k, t->g));
  for (int loop = 0, next = 0; loop < t->g->loops; loop++)
    if (t->g->is_reduction[loop])
      t->loops.at[loop] = coordinates.at[next++];
  const Scope *scope = emit_iteration(e, t->g, t->loops, (Vals){&(Val){acc}, 1});
  return exact_value(e, yielded_by(e, scope, t->g->body).at[0], element_of(result(t->g->op, 0)));
}

static MlirValue take_trips(Terms *t, Span trips, MlirValue acc) {
  Emitter *e = &t->k->e;
  Loop loop = open_loop(e, trips, VALUES(acc));
  ElementBatch batch = group_batch(t->k, t->group, &t->distribution, loop.counter);
  acc = loop.carried.at[0];
  for (int i = 0; i < batch.are_valid.count; i++) {
    MlirValue next = acc;
    for (int j = 0; j < batch.run; j++)
      next = take_term(t, batch.positions.at[i * batch.run + j], next);
    acc = s_select(e->b, batch.are_valid.at[i], next, acc);
  }
  // Without a real loop, the next pass over the row can use these elements again.
  return loop.control.op.ptr ? close_loop(e, &loop, VALUES(acc)).at[0] : acc;
}

static MlirValue take_all(Terms *t, const Index *count) {
  GpuKernel *k = t->k;
  Emitter *e = &k->e;
  MlirType type = held_type(e, element_of(result(t->g->op, 0)));
  MlirValue acc = identity_of(e->b, t->combiner, type);
  ReductionGroup *outer = k->group;
  k->group = NULL; // the threads now have different terms
  t->distribution = plan_distribution(k, t->group->members, count, t->group->spacing == 1);
  int64_t trips = ix_static(t->distribution.trips);
  if (trips != DYNAMIC && trips <= TRIPS_PER_ACC) {
    acc = take_trips(t, whole_span(e, t->distribution.trips), acc);
  } else {
    Span blocks = whole_span(e, ix_ceil_div(e->a, t->distribution.trips, TRIPS_PER_ACC));
    Loop loop = open_loop(e, blocks, VALUES(acc));
    acc = take_trips(t, block_span(e, t->distribution.trips, loop.counter, TRIPS_PER_ACC), acc);
    acc = s_binary(e->b, t->combiner->op, loop.carried.at[0], acc);
    acc = close_loop(e, &loop, VALUES(acc)).at[0];
  }
  k->group = outer;
  return group_reduce(k, t->group, t->combiner, acc);
}

MlirValue combine_terms(GpuKernel *k, ReductionGroup *group, const Generic *g, Indices loops) {
  MlirOperation combining;
  Terms t = {k, group, g, find_combiner(k->e.b, g, &combining), COPY(k->e.b, loops)};
  if (k->parts && strategy_of(g->op) == SPLIT_K) {
    t.parts = k->parts;
    t.unit = group->unit;
  }
  return take_all(&t, t.parts ? t.parts->sizes.at[1] : term_count(k, g));
}

Vals reduce_on_device(Emitter *e, const Generic *g, Indices loops, Vals initial) {
  GpuKernel *k = (GpuKernel *)e;
  MlirOperation combining;
  const Combiner *combiner = find_combiner(e->b, g, &combining);
  ReductionGroup *group = e->b->cursor.block.ptr == k->top.ptr ? k->group : NULL;
  int64_t terms = ix_static(term_count(k, g));
  if (!combiner || (!group && terms != DYNAMIC && terms <= TRIPS_PER_ACC)) {
    ReductionGroup *outer = k->group;
    k->group = NULL;
    Vals accs = emit_reduction(e, g, loops, initial);
    k->group = outer;
    return accs;
  }
  ReductionGroup alone = group_in_workgroup(k, 1, 1);
  MlirValue acc = combine_terms(k, group ? group : &alone, g, loops);
  MlirValue start = exact_value(e, initial.at[0], element_of(result(g->op, 0)));
  return COPY(e->b, LITERAL(Vals, Val, {s_binary(e->b, combiner->op, start, acc)}));
}
