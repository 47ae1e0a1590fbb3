// Scans by doubling and sorts by merging. That is more work than the loops do, but IREE runs it as
// kernels, where it would run them on its host, one element at a time.
#include "Transforms/Export/Rounds.h"
#include "Analysis/Dataflow.h"
#include "Analysis/Generate.h"
#include "Analysis/InPlace.h"
#include "Analysis/Scan.h"
#include "Analysis/Sizes.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Control.h"
#include "Support/Scalar.h"
#include "Transforms/Input/MergeSort.h"

#include <mlir-c/BuiltinTypes.h>

//===- Nests ----------------------------------------------------------------------------------===//

// Loops that carry a tensor, of which each iteration of the innermost writes one element.
typedef struct {
  Ops loops; // outermost first
  Values counters, sizes;
  MlirOperation write;
} Writer;

static bool read_writer(Builder *b, Map *known, MlirOperation root, Writer *w) {
  *w = (Writer){0};
  MlirOperation op = root;
  if (!op_is(op, "scf.for") || !result_count(op) || !is_tensor(result(op, 0)) ||
      only_listed(b, ops_under(b, op), "cf.assert").count)
    return false;
  while (op_is(op, "scf.for") && counts_from_zero(op)) {
    PUSH(b, w->loops, op);
    Values arguments = arguments_of(b, body_of(op));
    PUSH(b, w->counters, arguments.at[0]);
    MlirValue next = yielded_values(b, body_of(op)).at[0];
    bool has_one_result = result_count(op) == 1;
    op = definer(next);
    bool is_loop_inside = op_is(op, "scf.for");
    if (!is_listed(op, "scf.for tensor.insert") || (is_loop_inside && !has_one_result) ||
        !same_value(operand(op, is_loop_inside ? 3 : 1), arguments.at[1]) ||
        users_of(b, arguments.at[1]).count != 1)
      return false;
  }
  w->write = op;
  w->sizes = sizes_of(b, known, operand(root, 3));
  return op_is(op, "tensor.insert") && w->loops.count == w->sizes.count;
}

// The dim that the loop goes through, from one end to the other, in an access at `at`; or -1.
static int dim_of_loop(const Writer *w, int loop, Values at) {
  for (int dim = 0; dim < at.count; dim++)
    if (same_value(at.at[dim], w->counters.at[loop]) &&
        are_equal_sizes(operand(w->loops.at[loop], 1), w->sizes.at[dim]))
      return dim;
  return -1;
}

// Computes a value of the nest at the cursor, from what `mapping` gives for others.
static MlirValue recompute(Builder *b, const Writer *w, Map *mapping, MlirValue value) {
  MlirOperation op = definer(value);
  if (!map_get(mapping, value.ptr) && op.ptr && is_inside(op, w->loops.at[0])) {
    Values inputs = values_used_by(b, op);
    for (int i = 0; i < inputs.count; i++)
      recompute(b, w, mapping, inputs.at[i]);
    clone_mapped(b, op, mapping);
  }
  return map_get(mapping, value.ptr) ? map_get_value(mapping, value) : value;
}

static void replace_nest(Builder *b, const Writer *w, MlirValue tensor) {
  MlirValue old = result(w->loops.at[0], 0);
  mlirValueReplaceAllUsesOfWith(old, cast_to_type(b, tensor, type_of(old)));
}

//===- Scans ----------------------------------------------------------------------------------===//

typedef struct {
  Writer nest;
  MlirOperation steps; // the innermost loop
  MlirType stored;     // the accumulator's type in a tensor
} Scan;

static Map place_at(Builder *b, const Scan *s, Values position) {
  Map mapping = {0};
  map_put_values(b, &mapping, operands_from(b, s->nest.write, 2), position);
  return mapping;
}

static MlirValue as_type(Builder *b, MlirValue x, MlirType type) {
  return same_type(type_of(x), type) ? x : s_cast(b, "arith.index_cast", x, type);
}

static MlirValue read_acc(Builder *b, const Scan *s, MlirValue accs, Values position) {
  return as_type(b, read_at(b, accs, position), type_of(next_acc(s->steps)));
}

static MlirValue combine(Builder *b, const Scan *s, Values position, MlirValue earlier,
                         MlirValue later) {
  Map mapping = place_at(b, s, position);
  MlirValue acc = mlirBlockGetArgument(body_of(s->steps), ACC_ARGUMENT);
  map_put_values(b, &mapping, VALUES(acc, term_of(s->steps)), VALUES(earlier, later));
  return recompute(b, &s->nest, &mapping, next_acc(s->steps));
}

// After each round, an element combines twice as many of the terms up to its own.
static MlirValue combine_prefixes(Builder *b, const Scan *s, int dim, MlirValue terms) {
  Control rounds = begin_while(b, VALUES(terms, s_index(b, 1)));
  begin_do(b, &rounds, s_compare(b, LT, rounds.carried.at[1], s->nest.sizes.at[dim]));
  MlirValue distance = rounds.carried.at[1];
  Generator g = begin_generate(b, s->nest.sizes, s->stored);
  MlirValue column = g.position.at[dim];
  MlirValue back = s_sub(b, column, s_min(b, column, distance));
  MlirValue earlier = read_acc(b, s, rounds.carried.at[0], replace_entry(b, g.position, dim, back));
  MlirValue own = read_acc(b, s, rounds.carried.at[0], g.position);
  MlirValue longer = combine(b, s, g.position, earlier, own);
  longer = s_select(b, s_compare(b, GE, column, distance), longer, own);
  MlirValue accs = end_generate(b, &g, as_type(b, longer, s->stored));
  return end_control(b, &rounds, VALUES(accs, s_add(b, distance, distance))).at[0];
}

static bool replace_scan(Builder *b, Writer nest) {
  Scan s = {nest, nest.loops.at[nest.loops.count - 1]};
  int dim = is_scan(s.steps) ? 0 : -1;
  for (int i = 0; i < nest.loops.count && dim >= 0; i++)
    dim = dim_of_loop(&nest, i, operands_from(b, nest.write, 2));
  if (dim < 0)
    return false;
  MlirType type = type_of(next_acc(s.steps));
  s.stored = mlirTypeIsAIndex(type) ? int_type(b, 64) : type;
  Generator g = begin_generate(b, nest.sizes, s.stored);
  Map mapping = place_at(b, &s, g.position);
  MlirValue term = recompute(b, &nest, &mapping, term_of(s.steps));
  MlirValue accs = combine_prefixes(b, &s, dim, end_generate(b, &g, as_type(b, term, s.stored)));

  g = begin_generate(b, nest.sizes, element_of(result(nest.write, 0)));
  mapping = place_at(b, &s, g.position);
  MlirValue initial = recompute(b, &nest, &mapping, operand(s.steps, ACC_OPERAND));
  MlirValue acc = combine(b, &s, g.position, initial, read_acc(b, &s, accs, g.position));
  map_put(b, &mapping, next_acc(s.steps).ptr, acc.ptr);
  MlirValue element = recompute(b, &nest, &mapping, operand(nest.write, 0));
  replace_nest(b, &nest, end_generate(b, &g, element));
  return true;
}

//===- Sorts ----------------------------------------------------------------------------------===//

static MlirValue sort_rows(Builder *b, Map *known, MlirValue keys, MlirType place) {
  return build_sorted_places(
      b, &(MergeSort){sizes_of(b, known, keys), 1, place, has_no_greater_key, &keys});
}

// A short row's order is the inverse of its elements' ranks, so it is what sorts those.
static bool replace_inversion(Builder *b, Map *known, const Writer *w) {
  if (!get_attr(w->loops.at[0], ATTR_INVERSION).ptr || w->sizes.count != 2)
    return false;
  Ops reads = only_listed(b, ops_under(b, w->loops.at[0]), "tensor.extract");
  if (reads.count != 1 || rank_of(operand(reads.at[0], 0)) != 2)
    return false;
  MlirType place = element_of(result(w->write, 0));
  replace_nest(b, w, sort_rows(b, known, operand(reads.at[0], 0), place));
  return true;
}

// Of a radix sort, or of an insertion into a list of the first few keys.
static bool replace_sort(Builder *b, Map *known, MlirOperation loop) {
  bool inserts = op_is(loop, "scf.for");
  if (!get_attr(loop, ATTR_SORT).ptr || result_count(loop) != (inserts ? 2 : 3) ||
      is_used(result(loop, 0)) || (!inserts && is_used(result(loop, 2))))
    return false;
  Ops reads = only_listed(b, ops_under(b, loop), "tensor.extract");
  MlirValue keys = operand(inserts && reads.count ? reads.at[0] : loop, 0);
  MlirValue old = result(loop, 1);
  Ops users = users_of(b, old);
  if (!is_tensor(keys) || !is_tensor(old) || rank_of(keys) != 2 || rank_of(old) != 2 ||
      (inserts && only_listed(b, users, "tensor.extract_slice").count != users.count))
    return false;
  MlirValue places = sort_rows(b, known, keys, element_of(old));
  mlirValueReplaceAllUsesOfWith(old, inserts ? places : cast_to_type(b, places, type_of(old)));
  return true;
}

void replace_loops_with_rounds(Builder *b, MlirOperation function) {
  Ops loops = only_listed(b, ops_under(b, function), "scf.for scf.while");
  Ops replaced = {0};
  Map known = {0};
  for (int i = 0; i < loops.count; i++) {
    MlirOperation loop = loops.at[i];
    if (replaced.count && is_inside(loop, replaced.at[replaced.count - 1]))
      continue;
    move_before(b, loop);
    Writer nest;
    if (replace_sort(b, &known, loop) ||
        (read_writer(b, &known, loop, &nest) &&
         (replace_scan(b, nest) || replace_inversion(b, &known, &nest))))
      PUSH(b, replaced, loop);
  }
  for (int i = 0; i < replaced.count; i++)
    mlirOperationDestroy(replaced.at[i]);
  if (replaced.count)
    erase_unused_ops(b, function);
}
