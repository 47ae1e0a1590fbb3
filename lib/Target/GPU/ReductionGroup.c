// Lays groups out in a workgroup, and combines their values by shuffles and through shared memory.
#include "Target/GPU/ReductionGroup.h"
#include "Target/Host/LlvmOps.h"

enum {
  MAX_RUN = 8,
  // A thread's elements are emitted one by one: so many if that lets a row stay in registers, else
  // enough to keep several loads in flight.
  MAX_KEPT_ELEMENTS = 32,
  BATCH_ELEMENTS = 8,
  MAX_BATCH_OPS = 4096, // bounds the compile time
  MATH_OPS = 16,        // what a function or a loop counts as
};

ReductionGroup group_in_workgroup(GpuKernel *k, int size, int spacing) {
  Algebra *a = k->e.a;
  ReductionGroup group = {size, spacing, .members = ix_constant(a, size)};
  group.member = group.rank =
      ix_mod(a, ix_div(a, k->thread, ix_constant(a, spacing)), group.members);
  return group;
}

ReductionGroup open_groups(GpuKernel *k, const Index *units, int size, bool is_interleaved) {
  Algebra *a = k->e.a;
  int64_t known = ix_static(units);
  int most = power_of_two(size, k->config.threads ? k->config.threads : MAX_THREADS, MAX_THREADS);
  int threads = known == DYNAMIC || known > MAX_THREADS
                    ? most
                    : power_of_two((known ? known : 1) * size, MIN_THREADS, most);
  int groups = threads / size;
  open_grid(k, threads, ix_ceil_div(a, units, groups));
  ReductionGroup group = group_in_workgroup(k, size, is_interleaved ? groups : 1);
  const Index *number = is_interleaved ? ix_mod(a, k->thread, ix_constant(a, groups))
                                       : ix_div(a, k->thread, group.members);
  const Index *unit = ix_add(a, ix_scale(a, k->workgroup, groups), number);
  group.is_needed = ix_less(a, unit, units);
  group.unit = clamped(k, unit, units);
  return group;
}

ReductionGroup open_shared_groups(GpuKernel *k, const Index *units, const Index *parts, int size,
                                  bool is_interleaved) {
  Algebra *a = k->e.a;
  ReductionGroup group = open_groups(k, ix_mul(a, parts, units), size, is_interleaved);
  Indices share = ix_split(a, group.unit, INDICES(parts, units));
  group.part = share.at[0];
  group.unit = share.at[1];
  group.member = ix_add(a, ix_scale(a, group.part, size), group.rank);
  group.members = ix_scale(a, parts, size);
  return group;
}

const Index *part_count(GpuKernel *k, const Index *length, int most) {
  Algebra *a = k->e.a;
  return ix_min(a, ix_ceil_div(a, length, (int64_t)MAX_THREADS * TERMS_PER_THREAD),
                ix_constant(a, most));
}

MlirValue is_leader(GpuKernel *k, const ReductionGroup *group) {
  Algebra *a = k->e.a;
  return s_and(k->e.b, group->is_needed, ix_less(a, group->rank, ix_constant(a, 1)));
}

//===- Distributions --------------------------------------------------------------------------===//

static int most_elements(GpuKernel *k) {
  if (!k->target->access_bytes)
    return 1;
  Ops ops = ops_under(k->e.b, k->source);
  int weight = 0;
  for (int i = 0; i < ops.count; i++)
    weight += is_reduction(k->e.b, ops.at[i]) || is_listed(ops.at[i], "math. scf.") ? MATH_OPS : 1;
  return power_of_two(MAX_BATCH_OPS / 2 / weight, 1, MAX_KEPT_ELEMENTS);
}

// As many elements as fill one access to the narrowest of the kernel's tensors.
static int longest_run(GpuKernel *k) {
  Values tensors = arguments_of(k->e.b, body_of(k->source));
  APPEND(k->e.b, tensors, k->results);
  int run = 1;
  for (int i = 0; i < tensors.count; i++)
    if (is_tensor(tensors.at[i]))
      run = power_of_two(k->target->access_bytes /
                             element_bytes(k->e.b, element_of(tensors.at[i]), false),
                         run, MAX_RUN);
  return run;
}

Distribution plan_distribution(GpuKernel *k, const Index *members, const Index *length,
                               bool has_runs) {
  Algebra *a = k->e.a;
  int most = members && ix_static(members) == 1 ? 1 : most_elements(k);
  Distribution distribution = {length, ix_constant(a, 1), has_runs ? longest_run(k) : 1};
  if (k->config.lanes)
    distribution.run = k->config.lanes, most = most > distribution.run ? most : distribution.run;
  while (distribution.run > most ||
         ix_static(ix_mod(a, length, ix_constant(a, distribution.run))) != 0)
    distribution.run /= 2;
  distribution.runs = (most < BATCH_ELEMENTS ? most : BATCH_ELEMENTS) / distribution.run;
  distribution.runs += !distribution.runs;
  if (!members)
    return distribution;
  const Index *runs = ix_div_up(a, length, ix_scale(a, members, distribution.run));
  if (ix_static(runs) > 0 && ix_static(runs) <= most / distribution.run)
    distribution.runs = (int)ix_static(runs);
  distribution.trips = ix_ceil_div(a, runs, distribution.runs);
  return distribution;
}

ElementBatch batch_at(GpuKernel *k, const Distribution *distribution, const Index *member,
                      const Index *members, const Index *trip) {
  Algebra *a = k->e.a;
  const Index *count = ix_div(a, distribution->length, ix_constant(a, distribution->run));
  ElementBatch batch = {.run = distribution->run};
  for (int i = 0; i < distribution->runs; i++) {
    const Index *turn = ix_offset(a, ix_scale(a, trip, distribution->runs), i);
    const Index *number = ix_add(a, ix_mul(a, turn, members), member);
    PUSH(k->e.b, batch.are_valid, ix_less(a, number, count));
    const Index *first = ix_scale(a, clamped(k, number, count), distribution->run);
    for (int j = 0; j < distribution->run; j++)
      PUSH(k->e.b, batch.positions, ix_offset(a, first, j));
  }
  return batch;
}

ElementBatch group_batch(GpuKernel *k, ReductionGroup *group, const Distribution *distribution,
                         const Index *trip) {
  if (k->e.b->cursor.block.ptr != k->top.ptr)
    return batch_at(k, distribution, group->member, group->members, trip);
  if (group->kept_length != distribution->length)
    group->kept = batch_at(k, distribution, group->member, group->members, trip);
  group->kept_length = distribution->length;
  return group->kept;
}

//===- Accumulators ---------------------------------------------------------------------------===//

// Combines the values of each `width` neighbouring threads, which are in one subgroup.
static MlirValue butterfly(GpuKernel *k, const Combiner *combiner, MlirValue value,
                           MlirValue width) {
  Builder *b = k->e.b;
  MlirType i32 = int_type(b, 32);
  int64_t known = 0;
  if (constant_int(width, &known)) {
    for (int mask = 1; mask < known; mask *= 2)
      value = s_binary(b, combiner->op, value, shuffle(k, value, s_int(b, i32, mask)));
    return value;
  }
  width = s_cast(b, "arith.trunci", width, i32);
  Control loop = begin_while(b, VALUES(value, s_int(b, i32, 1)));
  begin_do(b, &loop, s_compare(b, LT, loop.carried.at[1], width));
  MlirValue mask = loop.carried.at[1];
  value = s_binary(b, combiner->op, loop.carried.at[0], shuffle(k, loop.carried.at[0], mask));
  return end_control(b, &loop, VALUES(value, s_add(b, mask, mask))).at[0];
}

// Combines the values of the group's threads whose ranks start at `first` and go in steps of
// `step`.
static MlirValue through_memory(GpuKernel *k, const ReductionGroup *group, const Combiner *combiner,
                                MlirValue value, MlirValue first, MlirValue step) {
  Emitter *e = &k->e;
  Builder *b = e->b;
  const Buffer *values = exchange(k, value);
  MlirValue identity = identity_of(b, combiner, type_of(value));
  Control loop = begin_for(b, first, s_i64(b, group->size), step, VALUES(identity));
  const Index *distance = ix_sub(e->a, ix_natural(e->a, loop.counter), group->rank);
  const Index *other = ix_add(e->a, k->thread, ix_scale(e->a, distance, group->spacing));
  value = load_element(e, values, INDICES(other)).value;
  return end_control(b, &loop, VALUES(s_binary(b, combiner->op, loop.carried.at[0], value))).at[0];
}

MlirValue group_reduce(GpuKernel *k, const ReductionGroup *group, const Combiner *combiner,
                       MlirValue value) {
  Builder *b = k->e.b;
  if (group->size == 1)
    return value;
  MlirValue size = s_i64(b, group->size);
  if (group->spacing > 1) {
    MlirValue first = s_i64(b, 0);
    return through_memory(k, group, combiner, value, first, s_i64(b, 1));
  }
  MlirValue width = s_min(b, k->target->subgroup_size(&k->f), size);
  value = butterfly(k, combiner, value, width);
  int64_t known = 0;
  bool is_static = constant_int(width, &known);
  if (is_static && known == group->size)
    return value;
  // Each subgroup of the group gathers the accumulators of them all, one to a lane, and combines
  // again.
  Control spans_subgroups =
      is_static ? (Control){0} : begin_if(b, s_compare(b, LT, width, size), TYPES(type_of(value)));
  MlirValue last_lane = s_sub(b, width, s_i64(b, 1));
  MlirValue first = s_mul(b, s_and(b, ix_value(k->e.a, group->rank), last_lane), width);
  MlirValue acc = through_memory(k, group, combiner, value, first, s_mul(b, width, width));
  acc = butterfly(k, combiner, acc, width);
  if (is_static)
    return acc;
  begin_else(b, &spans_subgroups, VALUES(acc));
  return end_control(b, &spans_subgroups, VALUES(value)).at[0];
}
