// The terms of one element of a reduction, shared among the threads of a team.
#include "Dialect/Tallow/Attributes.h"
#include "Target/GPU/ReductionGroup.h"

// Rounding errors grow with the length of a sum, so a thread starts a new one after so many trips.
enum { TRIPS_PER_TOTAL = 256 };

typedef struct {
  GpuKernel *k;
  Team *team;
  const Generic *g;
  const Combiner *combiner;
  Indices loops;
  const Buffer *parts; // if given, the terms are its row `unit`, rather than the generic's
  const Index *unit;
  Sweep sweep;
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

static MlirValue take_term(Terms *t, const Index *position, MlirValue total) {
  Emitter *e = &t->k->e;
  if (t->parts) {
    MlirValue part = load_element(e, t->parts, INDICES(t->unit, position)).value;
    return s_binary(e->b, t->combiner->op, total, part);
  }
  Indices coordinates = ix_split(e->a, position, reduced_extents(t->k, t->g));
  for (int loop = 0, next = 0; loop < t->g->loops; loop++)
    if (t->g->is_reduction[loop])
      t->loops.at[loop] = coordinates.at[next++];
  const Scope *scope = emit_iteration(e, t->g, t->loops, (Vals){&(Val){total}, 1});
  return exact_value(e, yielded_by(e, scope, t->g->body).at[0], element_of(result(t->g->op, 0)));
}

static MlirValue take_trips(Terms *t, Span trips, MlirValue total) {
  Emitter *e = &t->k->e;
  Loop loop = open_loop(e, trips, VALUES(total));
  Batch batch = team_batch(t->k, t->team, &t->sweep, loop.counter);
  total = loop.carried.at[0];
  for (int i = 0; i < batch.are_valid.count; i++) {
    MlirValue next = total;
    for (int j = 0; j < batch.run; j++)
      next = take_term(t, batch.positions.at[i * batch.run + j], next);
    total = s_select(e->b, batch.are_valid.at[i], next, total);
  }
  // Without a real loop, the next pass over the row can use these elements again.
  return loop.control.op.ptr ? close_loop(e, &loop, VALUES(total)).at[0] : total;
}

static MlirValue take_all(Terms *t, const Index *count) {
  GpuKernel *k = t->k;
  Emitter *e = &k->e;
  MlirType type = held_type(e, element_of(result(t->g->op, 0)));
  MlirValue total = identity_of(e->b, t->combiner, type);
  Team *outer = k->team;
  k->team = NULL; // the threads now have different terms
  t->sweep = plan_sweep(k, t->team->members, count, t->team->spacing == 1);
  int64_t trips = ix_static(t->sweep.trips);
  if (trips != DYNAMIC && trips <= TRIPS_PER_TOTAL) {
    total = take_trips(t, whole_span(e, t->sweep.trips), total);
  } else {
    Span blocks = whole_span(e, ix_ceil_div(e->a, t->sweep.trips, TRIPS_PER_TOTAL));
    Loop loop = open_loop(e, blocks, VALUES(total));
    total = take_trips(t, block_span(e, t->sweep.trips, loop.counter, TRIPS_PER_TOTAL), total);
    total = s_binary(e->b, t->combiner->op, loop.carried.at[0], total);
    total = close_loop(e, &loop, VALUES(total)).at[0];
  }
  k->team = outer;
  return team_total(k, t->team, t->combiner, total);
}

MlirValue combine_terms(GpuKernel *k, Team *team, const Generic *g, Indices loops) {
  MlirOperation combining;
  Terms t = {k, team, g, find_combiner(k->e.b, g, &combining)};
  APPEND(k->e.b, t.loops, loops);
  if (k->parts && get_attr(g->op, HINT_SPLIT).ptr) {
    t.parts = k->parts;
    t.unit = team->unit;
  }
  return take_all(&t, t.parts ? t.parts->sizes.at[1] : term_count(k, g));
}

Vals reduce_on_device(Emitter *e, const Generic *g, Indices loops, Vals initial) {
  GpuKernel *k = (GpuKernel *)e;
  MlirOperation combining;
  const Combiner *combiner = find_combiner(e->b, g, &combining);
  Team *team = e->b->cursor.block.ptr == k->top.ptr ? k->team : NULL;
  int64_t terms = ix_static(term_count(k, g));
  if (!combiner || (!team && terms != DYNAMIC && terms <= TRIPS_PER_TOTAL)) {
    Team *outer = k->team;
    k->team = NULL;
    Vals totals = emit_reduction(e, g, loops, initial);
    k->team = outer;
    return totals;
  }
  Team alone = team_in_workgroup(k, 1, 1);
  MlirValue total = combine_terms(k, team ? team : &alone, g, loops);
  MlirValue start = exact_value(e, initial.at[0], element_of(result(g->op, 0)));
  Vals totals = {0};
  PUSH(e->b, totals, (Val){s_binary(e->b, combiner->op, start, total)});
  return totals;
}
