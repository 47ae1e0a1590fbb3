// tallow-elide-barriers: marks the launches that the next one need not wait for.
//
// A group is a run of launches in one block, none of which touches memory that another writes. Only
// scalar code lies between them. It goes by the memory plan, and delays a tensor's release only
// past launches that allocate nothing, so the peak stays as it is.
#include "Analysis/Dataflow.h"
#include "Analysis/Kernels.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Pass.h"
#include "Transforms/Memory/PlanMemory.h"

enum { MOST_IN_GROUP = 64 }; // each is held against all before it

typedef struct {
  int64_t begin, end;
} Range;
typedef LIST(Range) Ranges;

typedef struct {
  MlirOperation call, kernel;
  Ranges reads, writes; // of the arena
  // If it updates a tensor in place and reads none of it: where, in each dimension.
  Ranges piece;
} Launch;
typedef LIST(Launch) Launches;

static bool overlap(Range x, Range y) { return x.begin < y.end && y.begin < x.end; }

static bool any_overlap(Ranges xs, Ranges ys) {
  for (int i = 0; i < xs.count; i++)
    for (int j = 0; j < ys.count; j++)
      if (overlap(xs.at[i], ys.at[j]))
        return true;
  return false;
}

static Ranges arena_ranges(Builder *b, const Map *functions, Values values) {
  Ranges ranges = {0};
  for (int i = 0; i < values.count; i++) {
    MlirOperation call = definer(values.at[i]);
    if (!op_is(call, "func.call") || !get_attr(call, ATTR_ARENA_OFFSETS).ptr)
      continue;
    int64_t offset = attr_ints(b, get_attr(call, ATTR_ARENA_OFFSETS))
                         .at[mlirOpResultGetResultNumber(values.at[i])];
    if (offset >= 0)
      PUSH(b, ranges, (Range){offset, offset + planned_bytes(b, functions, values.at[i])});
  }
  return ranges;
}

// The entries of a slice's offsets, sizes or strides at one call, with DYNAMIC for the unknown.
static Ints numbers_at(Builder *b, const Launch *launch, const char *attr, int segment) {
  MlirOperation slice = kernel_update(launch->kernel);
  Ints numbers = attr_ints(b, get_attr(slice, attr));
  Values dynamic = operand_segment(b, slice, segment);
  for (int i = 0, next = 0; i < numbers.count; i++) {
    if (numbers.at[i] != DYNAMIC)
      continue;
    MlirValue value = dynamic.at[next++];
    if (!definer(value).ptr)
      value = operand(launch->call, (int)mlirBlockArgumentGetArgNumber(value));
    int64_t known = 0;
    numbers.at[i] = constant_int(value, &known) ? known : DYNAMIC;
  }
  return numbers;
}

static Ranges written_piece(Builder *b, const Launch *launch) {
  Ranges piece = {0};
  if (!op_is(kernel_update(launch->kernel), "tensor.insert_slice"))
    return piece;
  Ops users = users_of(b, mlirBlockGetArgument(body_of(launch->kernel), 0));
  if (users.count - only_listed(b, users, "tensor.dim").count != 1)
    return piece;
  Ints offsets = numbers_at(b, launch, "static_offsets", 2);
  Ints sizes = numbers_at(b, launch, "static_sizes", 3);
  Ints strides = numbers_at(b, launch, "static_strides", 4);
  for (int dim = 0; dim < offsets.count; dim++) {
    int64_t end = 0;
    bool is_known = offsets.at[dim] >= 0 && sizes.at[dim] >= 0 && strides.at[dim] == 1 &&
                    !__builtin_add_overflow(offsets.at[dim], sizes.at[dim], &end);
    PUSH(b, piece, is_known ? (Range){offsets.at[dim], end} : (Range){0, INT64_MAX});
  }
  return piece;
}

static bool are_apart(Ranges piece, Ranges other) {
  for (int dim = 0; dim < piece.count && dim < other.count; dim++)
    if (!overlap(piece.at[dim], other.at[dim]))
      return true;
  return false;
}

static bool updates(const Launch *launch) { return get_attr(launch->call, ATTR_IN_PLACE).ptr; }

// The version of the updated tensor that the group began with.
static MlirValue first_version(Launches group, MlirValue tensor) {
  for (int i = group.count - 1; i >= 0; i--)
    if (updates(&group.at[i]) && same_value(tensor, result(group.at[i].call, 0)))
      tensor = operand(group.at[i].call, 0);
  return tensor;
}

static bool depends_on(Launches group, const Launch *earlier, const Launch *later) {
  if (any_overlap(later->writes, earlier->reads) || any_overlap(later->writes, earlier->writes))
    return true;
  for (int i = updates(later); i < operand_count(later->call); i++)
    if (definer(operand(later->call, i)).ptr == earlier->call.ptr)
      return true;
  if (!updates(later))
    return false;
  MlirValue updated = first_version(group, operand(later->call, 0));
  if (definer(updated).ptr == earlier->call.ptr)
    return true;
  for (int i = updates(earlier); i < operand_count(earlier->call); i++)
    if (same_value(operand(earlier->call, i), updated))
      return true;
  return updates(earlier) && same_value(first_version(group, operand(earlier->call, 0)), updated) &&
         !are_apart(earlier->piece, later->piece);
}

static bool can_join(Builder *b, Launches group, const Launch *launch) {
  if (!group.count || group.count == MOST_IN_GROUP)
    return false;
  // Another kernel may rely on what this one checks.
  MlirOperation last = group.at[group.count - 1].kernel;
  if (last.ptr != launch->kernel.ptr && only_listed(b, ops_under(b, last), "cf.assert").count)
    return false;
  for (int i = 0; i < group.count; i++)
    if (depends_on(group, &group.at[i], launch))
      return false;
  return true;
}

static bool leaves_memory_alone(Builder *b, MlirOperation op) {
  return is_listed(op, "tensor.dim tensor.empty cf.assert") ||
         (is_listed(op, "arith. affine.apply math.") && !any_value(operands_of(b, op), is_tensor));
}

// Loops update any of their arguments, and attention may be several launches.
static bool runs_alone(Builder *b, MlirOperation kernel) {
  if (!kernel.ptr || !get_attr(kernel, ATTR_KERNEL).ptr)
    return true;
  KernelKind kind = classify_kernel(b, kernel);
  return kind == LOOPS_KERNEL || kind == ATTENTION_KERNEL;
}

static bool allocates(Builder *b, const Launch *launch) {
  Ints offsets = attr_ints(b, get_attr(launch->call, ATTR_ARENA_OFFSETS));
  for (int i = updates(launch); i < offsets.count; i++)
    if (offsets.at[i] < 0)
      return true;
  return false;
}

static void move_behind(Ops ops, MlirOperation op) {
  for (int i = ops.count - 1; i >= 0; i--)
    mlirOperationMoveAfter(ops.at[i], op);
}

static void group_launches(Builder *b, const Map *functions, MlirBlock block) {
  Ops ops = ops_in(b, block);
  Launches group = {0};
  Ops releases = {0}; // since the group began
  for (int i = 0; i < ops.count; i++) {
    MlirOperation op = ops.at[i];
    for (int region = 0; region < mlirOperationGetNumRegions(op); region++)
      if (region_block(op, region).ptr)
        group_launches(b, functions, region_block(op, region));
    if (op_is(op, "bufferization.dealloc_tensor")) {
      PUSH(b, releases, op);
      continue;
    }
    if (leaves_memory_alone(b, op) && !(releases.count && op_is(op, "tensor.empty")))
      continue;
    Launch launch = {op};
    if (op_is(op, "func.call"))
      launch.kernel = find_function(b, functions, get_attr(op, "callee"));
    if (runs_alone(b, launch.kernel)) {
      group.count = 0;
      continue;
    }
    launch.reads = arena_ranges(b, functions, operands_of(b, op));
    launch.writes = arena_ranges(b, functions, results_of(b, op));
    launch.piece = written_piece(b, &launch);
    if (!(releases.count && allocates(b, &launch)) && can_join(b, group, &launch)) {
      set_attr(group.at[group.count - 1].call, ATTR_NO_BARRIER, unit_attr(b));
      move_behind(releases, op);
    } else {
      group.count = releases.count = 0;
    }
    PUSH(b, group, launch);
  }
}

static void run(Builder *b, MlirOperation module) {
  Map functions = functions_by_name(b, module);
  Ops hosts = host_functions(b, module);
  for (int i = 0; i < hosts.count; i++) {
    b->loc = mlirOperationGetLocation(hosts.at[i]);
    if (!get_attr(hosts.at[i], ATTR_ARENA_BYTES).ptr)
      fail(b, "this function has no plan: run tallow-plan-memory first");
    if (is_public(hosts.at[i]))
      group_launches(b, &functions, body_of(hosts.at[i]));
  }
}

const PassInfo elide_barriers_pass = {
    "tallow-elide-barriers", .summary = "Mark the launches that the next one need not wait for",
    .apply = run, .needs_module = true};
