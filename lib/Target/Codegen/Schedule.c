// Chooses how to write a loop nest by writing it in several ways, and costing each one's ops.
#include "Target/Codegen/Cost.h"
#include "Target/Codegen/Loops.h"

// A later candidate, which is wider or less merged, has to be clearly better.
static const double MIN_GAIN = 0.9;

Schedules list_schedules(Emitter *e, int depth, Ints lane_counts) {
  Schedules candidates = {0};
  for (int i = 0; i < lane_counts.count; i++)
    for (int merged = depth; merged > 0; merged--)
      if (merged <= 2 || merged >= depth - 1)
        PUSH(e->b, candidates, (Schedule){merged, (int)lane_counts.at[i]});
  if (!depth)
    PUSH(e->b, candidates, (Schedule){0, 1});
  return candidates;
}

Schedule try_schedule(Emitter *e, Schedule schedule, ScheduledNest *emit, void *data) {
  struct Element *elements = e->elements;
  Control aside = begin_if(e->b, s_bool(e->b, false), (Types){0});
  const Index *row_end = e->row_end;
  e->row_end = NULL; // whole rows, since nothing tells how long the part that matters is
  emit(e, schedule, data);
  e->row_end = row_end;
  schedule.cycles = estimate_cycles(e, body_of(aside.op));
  Ops ops = ops_under(e->b, aside.op);
  for (int i = 0; i < ops.count; i++)
    schedule.gathers |= op_is(ops.at[i], "llvm.intr.masked.gather");
  end_control(e->b, &aside, (Values){0});
  mlirOperationDestroy(aside.op);
  e->elements = elements;
  return schedule;
}

Schedule choose_schedule(Emitter *e, Schedules candidates, ScheduledNest *emit, void *data) {
  Schedule best = candidates.at[0];
  for (int i = 0; i < candidates.count && candidates.count > 1; i++) {
    Schedule tried = try_schedule(e, candidates.at[i], emit, data);
    if (i == 0 || tried.cycles < MIN_GAIN * best.cycles)
      best = tried;
  }
  return best;
}
