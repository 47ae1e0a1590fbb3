// Turns a scatter that combines whole rows, as a graph network's does, into a segmented reduction.
// A counting sort lists the sources of each row, in their order. The rows are then independent, so
// threads share them, and the ops on both sides fuse with them.
#include "Analysis/Dataflow.h"
#include "Analysis/Generate.h"
#include "Analysis/InPlace.h"
#include "Analysis/Sizes.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Control.h"
#include "Support/Scalar.h"
#include "Transforms/DataTiling/Rules.h"

enum { MIN_COLUMNS = 32, MIN_ELEMENTS = 1 << 16 }; // below which the sort costs more than it saves

typedef struct {
  MlirOperation root, old, insert;
  MlirValue target;
  Values counters, sizes; // of the loops, and of the target
  Ops row_ops;            // those that do not depend on the column
  Ops value_ops;          // all but the update itself, and the checks among those
  bool reads_whole_rows;  // and nothing else that depends on the column
} Scatter;

// Row `i` combines the sources `order[bounds[i]]` up to `order[bounds[i + 1]]`.
typedef struct {
  MlirValue bounds, order;
} Segments;

// A loop for each dimension, around one update that the later counters index as they are.
static bool match_nest(Builder *b, Scatter *s) {
  MlirOperation loop = s->root;
  Ops ops = {0};
  for (int dim = 0; dim < rank_of(s->target); dim++) {
    if (ops.count > 2 || !counts_from_zero(loop) || result_count(loop) != 1 ||
        (dim && !are_equal_sizes(operand(loop, 1), s->sizes.at[dim])))
      return false;
    PUSH(b, s->counters, mlirBlockGetArgument(body_of(loop), 0));
    ops = ops_in(b, body_of(loop));
    loop = ops.at[0];
  }
  if (only_listed(b, ops, "scf.").count != 1 || !stays_in_place(b, s->root))
    return false;
  Ops updates = accesses_to_updated(b, s->root);
  if (updates.count != 2)
    return false;
  s->old = updates.at[0];
  s->insert = updates.at[1];
  if (!op_is(s->old, "tensor.extract") || !op_is(s->insert, "tensor.insert") ||
      !same_value(result(s->insert, 0), operand(ops.at[ops.count - 1], 0)))
    return false;
  for (int dim = 0; dim < s->counters.count; dim++)
    if (!same_value(operand(s->old, 1 + dim), operand(s->insert, 2 + dim)) ||
        (dim && !same_value(operand(s->old, 1 + dim), s->counters.at[dim])))
      return false;
  return true;
}

static bool reads_at(MlirOperation extract, Values counters) {
  bool matches = operand_count(extract) == 1 + counters.count;
  for (int dim = 0; matches && dim < counters.count; dim++)
    matches = same_value(operand(extract, 1 + dim), counters.at[dim]);
  return matches;
}

static bool divide_ops(Builder *b, Scatter *s) {
  int reads = 0;
  Map of_column = {0};
  for (int dim = 1; dim < s->counters.count; dim++)
    map_put(b, &of_column, s->counters.at[dim].ptr, s);
  Ops ops = ops_in(b, mlirOperationGetBlock(s->old));
  for (int i = 0; ops.at[i].ptr != s->insert.ptr; i++) {
    MlirOperation op = ops.at[i];
    bool varies = false;
    for (int j = 0; j < operand_count(op); j++)
      varies |= map_get(&of_column, operand(op, j).ptr) != NULL;
    for (int j = 0; varies && j < result_count(op); j++)
      map_put(b, &of_column, result(op, j).ptr, s);
    if (mlirOperationGetNumRegions(op))
      return false;
    if (!varies)
      PUSH(b, s->row_ops, op);
    if (op.ptr != s->old.ptr && (varies || !op_is(op, "cf.assert")))
      PUSH(b, s->value_ops, op);
    if (op.ptr != s->old.ptr && varies && op_is(op, "tensor.extract"))
      s->reads_whole_rows = !reads++ && reads_at(op, s->counters);
  }
  return !map_get(&of_column, operand(s->old, 1).ptr) &&
         mlirOperationGetNextInBlock(s->insert).ptr == ops.at[ops.count - 1].ptr;
}

// A few rows of a tensor that exists already are quicker to update in place.
static bool is_worth_sorting(Builder *b, const Scatter *s) {
  Ints shape = shape_of(b, s->target);
  double columns = 1;
  for (int dim = 1; dim < shape.count; dim++)
    columns *= shape.at[dim] == DYNAMIC ? MIN_COLUMNS : (double)shape.at[dim];
  int64_t sources = 0;
  bool is_counted = constant_int(operand(s->root, 1), &sources);
  if (columns < MIN_COLUMNS || (is_counted && (double)sources * columns < MIN_ELEMENTS))
    return false;
  return op_is(definer(s->target), "linalg.generic") ||
         (is_counted && shape.at[0] != DYNAMIC && sources >= shape.at[0] / 2);
}

//===- The counting sort ----------------------------------------------------------------------===//

// The old loops can be erased only once their checks have left them.
static void take_ops(Builder *b, Ops ops, Map *mapping) {
  for (int i = 0; i < ops.count; i++)
    if (op_is(ops.at[i], "cf.assert")) {
      mlirOperationRemoveFromParent(ops.at[i]);
      replace_inputs(b, insert_op(b, ops.at[i]), mapping);
    } else {
      clone_mapped(b, ops.at[i], mapping);
    }
}

static MlirValue rows_of_sources(Builder *b, const Scatter *s, MlirValue count) {
  Generator rows = begin_generate(b, VALUES(count), int_type(b, 64));
  Map mapping = {0};
  map_put(b, &mapping, s->counters.at[0].ptr, rows.position.at[0].ptr);
  take_ops(b, s->row_ops, &mapping);
  MlirValue row = map_get_value(&mapping, operand(s->old, 1));
  return end_generate(b, &rows, index_as(b, row.ptr ? row : operand(s->old, 1), int_type(b, 64)));
}

// Adds 1 to the counter `distance` beyond a source's row, and gives what it held.
static MlirValue count_source(Builder *b, MlirValue rows, const Control *loop, int distance,
                              MlirValue *counters) {
  MlirValue row = read_index(b, rows, loop->counter);
  MlirValue slot = s_add(b, row, s_index(b, distance));
  MlirValue count = read_index(b, loop->carried.at[0], slot);
  *counters = write_index(b, loop->carried.at[0], slot, s_add(b, count, s_index(b, 1)));
  return count;
}

// Each row's counter starts two places on. Placing the sources moves it from its start to its end.
static Segments sort_sources(Builder *b, const Scatter *s, MlirValue rows, MlirValue count) {
  MlirType i64 = int_type(b, 64);
  MlirValue zero = s_int(b, i64, 0);
  MlirValue length = s_add(b, s->sizes.at[0], s_index(b, 2));
  MlirValue counts = build_splat(b, VALUES(length), zero);
  Control loop = begin_count(b, count, VALUES(counts));
  count_source(b, rows, &loop, 2, &counts);
  counts = end_control(b, &loop, VALUES(counts)).at[0];

  loop = begin_count(b, length, VALUES(build_empty(b, VALUES(length), i64), zero));
  set_attr(loop.op, ATTR_SCAN, unit_attr(b));
  MlirValue sum = s_add(b, loop.carried.at[1], read_at(b, counts, VALUES(loop.counter)));
  MlirValue bounds = write_at(b, loop.carried.at[0], VALUES(loop.counter), sum);
  bounds = end_control(b, &loop, VALUES(bounds, sum)).at[0];

  loop = begin_count(b, count, VALUES(bounds, build_empty(b, VALUES(count), i64)));
  MlirValue place = count_source(b, rows, &loop, 1, &bounds);
  MlirValue order = write_index(b, loop.carried.at[1], place, loop.counter);
  Values sorted = end_control(b, &loop, VALUES(bounds, order));
  return (Segments){sorted.at[0], sorted.at[1]};
}

static const char *describe_value(Builder *b, const Map *names, MlirValue value) {
  const char *name = map_get(names, value.ptr);
  return name ? name : format(b, "%p", value.ptr);
}

// The same for scatters whose sources go to the same rows, whatever their checks' messages are.
static const void *key_of_rows(Builder *b, const Scatter *s) {
  int64_t rows = shape_of(b, s->target).at[0];
  const char *text =
      format(b, "%p %p %lld %p", mlirOperationGetBlock(s->root).ptr, operand(s->root, 1).ptr,
             (long long)rows, rows == DYNAMIC ? s->sizes.at[0].ptr : NULL);
  Map names = {0};
  map_put(b, &names, s->counters.at[0].ptr, "counter");
  for (int i = 0; i < s->row_ops.count; i++) {
    MlirOperation op = s->row_ops.at[i];
    text = format(b, "%s %s", text, op_name(op));
    for (int j = 0; j < mlirOperationGetNumAttributes(op) && result_count(op); j++)
      text = format(b, "%s %p", text, mlirOperationGetAttribute(op, j).attribute.ptr);
    for (int j = 0; j < operand_count(op); j++)
      text = format(b, "%s %s", text, describe_value(b, &names, operand(op, j)));
    for (int j = 0; j < result_count(op); j++)
      map_put(b, &names, result(op, j).ptr,
              format(b, "%d.%d:%p", i, j, type_of(result(op, j)).ptr));
  }
  return string_attr(b, format(b, "%s %s", text, describe_value(b, &names, operand(s->old, 1))))
      .ptr;
}

// The layers of a network scatter along the same edges, which are then sorted once.
static const Segments *find_segments(DataTiler *p, const Scatter *s) {
  Builder *b = p->b;
  const void *key = key_of_rows(b, s);
  MlirValue count = operand(s->root, 1);
  MlirValue rows = rows_of_sources(b, s, count);
  Segments *segments = map_get(p->segments, key);
  if (!segments) {
    segments = NEW(b, Segments, 1);
    *segments = sort_sources(b, s, rows, count);
    map_put(b, p->segments, key, segments);
  }
  return segments;
}

//===- The reduction --------------------------------------------------------------------------===//

static MlirValue reduce_segments(Builder *b, const Scatter *s, const Segments *segments) {
  Ints dims = first_dims(b, s->sizes.count);
  Generator g = begin_generator(b, s->sizes, element_of(s->target), VALUES(s->target), &dims);
  MlirValue row = build_index(b, 0);
  MlirValue one = s_index(b, 1);
  MlirValue first = read_index(b, segments->bounds, row);
  MlirValue end = read_index(b, segments->bounds, s_add(b, row, one));
  Map mapping = {0};
  for (int dim = 1; dim < dims.count; dim++)
    map_put(b, &mapping, s->counters.at[dim].ptr, build_index(b, dim).ptr);
  Control loop = begin_for(b, first, end, one, VALUES(g.in.at[0]));
  map_put(b, &mapping, s->counters.at[0].ptr, read_index(b, segments->order, loop.counter).ptr);
  map_put(b, &mapping, result(s->old, 0).ptr, loop.carried.at[0].ptr);
  take_ops(b, s->value_ops, &mapping);
  MlirValue next = map_get_value(&mapping, operand(s->insert, 0));
  next = end_control(b, &loop, VALUES(next.ptr ? next : operand(s->insert, 0))).at[0];
  if (s->reads_whole_rows)
    set_attr(g.op, ATTR_READS_ONCE, unit_attr(b));
  return end_generate(b, &g, next);
}

bool segment_scatter(DataTiler *p, MlirOperation op) {
  Builder *b = p->b;
  if (!op_is(op, "scf.for") || result_count(op) != 1 || !is_used(result(op, 0)) ||
      !is_tensor(result(op, 0)) || rank_of(result(op, 0)) < 2 ||
      !op_is(mlirOperationGetParentOperation(op), "func.func") ||
      !op_is(mlirBlockGetFirstOperation(body_of(op)), "scf.for"))
    return false;
  Scatter s = {op, .target = operand(op, 3)};
  s.sizes = sizes_of(b, &p->sizes, s.target);
  if (!is_worth_sorting(b, &s) || !match_nest(b, &s) || !divide_ops(b, &s))
    return false;
  MlirValue reduced = reduce_segments(b, &s, find_segments(p, &s));
  mlirValueReplaceAllUsesOfWith(result(op, 0), cast_to_type(b, reduced, type_of(result(op, 0))));
  return true;
}
