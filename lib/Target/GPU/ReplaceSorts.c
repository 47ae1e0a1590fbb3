// tallow-gpu-replace-sorts: replaces the loops with ATTR_SORT by a merge sort in which every
// element of a merged run finds its own source, so that each round is one elementwise kernel.
#include "Analysis/Dataflow.h"
#include "Analysis/Generate.h"
#include "Analysis/InPlace.h"
#include "Analysis/Sizes.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Control.h"
#include "Support/Pass.h"
#include "Support/Scalar.h"

enum { SHORT_ROW = 256 }; // from which one thread picks the first few keys sooner than a sort could

typedef struct {
  Builder *b;
  MlirValue keys, length;
  MlirType type; // of the places
  Values dynamic_sizes;
  MlirValue places, row;
} Sorter;

static MlirValue in_row(const Sorter *s, MlirValue tensor, MlirValue column) {
  return read_at(s->b, tensor, VALUES(s->row, column));
}

// Whether the entry at `left` goes ahead of the one at `right`. Either may be just outside the row.
static MlirValue precedes(const Sorter *s, MlirValue left, MlirValue right) {
  Builder *b = s->b;
  MlirValue last = s_sub(b, s->length, s_index(b, 1));
  MlirValue keys[] = {left, right};
  for (int i = 0; i < COUNT(keys); i++) {
    MlirValue place = in_row(s, s->places, s_min(b, keys[i], last));
    keys[i] = in_row(s, s->keys, s_cast(b, "arith.index_cast", place, index_type(b)));
  }
  return s_compare(b, LE, keys[0], keys[1]);
}

// The source of the entry at `column`, when runs of `width` are merged in pairs. A binary search
// finds where the left run has got to by then.
static MlirValue merge_source(const Sorter *s, MlirValue column, MlirValue width) {
  Builder *b = s->b;
  MlirValue one = s_index(b, 1);
  MlirValue start = s_and(b, column, s_not(b, s_sub(b, s_add(b, width, width), one)));
  MlirValue middle = s_min(b, s_add(b, start, width), s->length);
  MlirValue end = s_min(b, s_add(b, middle, width), s->length);
  MlirValue both = s_add(b, column, middle); // the sum of the two runs' cursors
  MlirValue low = s_max(b, start, s_sub(b, both, end));
  Control search = begin_while(b, VALUES(low, s_min(b, column, middle)));
  begin_do(b, &search, s_compare(b, LT, search.carried.at[0], search.carried.at[1]));
  low = search.carried.at[0];
  MlirValue high = search.carried.at[1];
  MlirValue guess = s_with_int(b, "arith.shrui", s_add(b, low, high), 1);
  MlirValue next = s_add(b, guess, one);
  MlirValue is_taken = precedes(s, guess, s_sub(b, both, next));
  low = s_select(b, is_taken, next, low);
  MlirValue left = end_control(b, &search, VALUES(low, s_select(b, is_taken, high, guess))).at[0];

  MlirValue right = s_sub(b, both, left);
  MlirValue takes_left = precedes(s, left, right);
  takes_left = s_and(b, takes_left, s_compare(b, LT, left, middle));
  takes_left = s_or(b, takes_left, s_compare(b, GE, right, end));
  return s_select(b, takes_left, left, right);
}

static MlirValue sorted_places(Sorter *s) {
  Builder *b = s->b;
  Generator first = begin_tensor_generate(b, s->type, s->dynamic_sizes);
  MlirValue places =
      end_generate(b, &first, index_as(b, first.position.at[1], element_type(s->type)));
  Control rounds = begin_while(b, VALUES(places, s_index(b, 1)));
  begin_do(b, &rounds, s_compare(b, LT, rounds.carried.at[1], s->length));
  s->places = rounds.carried.at[0];
  MlirValue width = rounds.carried.at[1];
  Generator merge = begin_tensor_generate(b, s->type, s->dynamic_sizes);
  s->row = merge.position.at[0];
  places =
      end_generate(b, &merge, in_row(s, s->places, merge_source(s, merge.position.at[1], width)));
  return end_control(b, &rounds, VALUES(places, s_add(b, width, width))).at[0];
}

static MlirValue keys_of(Builder *b, MlirOperation loop) {
  Ops reads = only_listed(b, ops_under(b, loop), "tensor.extract");
  return operand(op_is(loop, "scf.for") && reads.count ? reads.at[0] : loop, 0);
}

static bool sorts_rows(Builder *b, MlirOperation loop) {
  return is_loop(loop) && result_count(loop) >= 2 && operand_count(loop) >= 2 &&
         rank_of(keys_of(b, loop)) == 2 && rank_of(result(loop, 1)) == 2;
}

static void replace_sort(Builder *b, Map *sizes, MlirOperation loop) {
  move_before(b, loop);
  if (!sorts_rows(b, loop))
    fail(b, "'%s' is on an op that does not sort rows", ATTR_SORT);
  Sorter s = {b, keys_of(b, loop)};
  Ints shape = shape_of(b, s.keys);
  if (op_is(loop, "scf.for") && shape.at[1] != DYNAMIC && shape.at[1] <= SHORT_ROW)
    return;
  MlirValue old = result(loop, 1);
  s.length = sizes_of(b, sizes, s.keys).at[1];
  s.type = tensor_type(shape, element_of(old));
  s.dynamic_sizes = dynamic_sizes_of(b, sizes, s.keys);
  MlirValue places = sorted_places(&s);
  if (op_is(loop, "scf.for")) { // which keeps only the first few
    MlirValue initial = operand(loop, operand_count(loop) - result_count(loop) + 1);
    Generator first = begin_tensor_generate(b, type_of(old), dynamic_sizes_of(b, sizes, initial));
    s.row = first.position.at[0];
    places = end_generate(b, &first, in_row(&s, places, first.position.at[1]));
  }
  mlirValueReplaceAllUsesOfWith(old, cast_to_type(b, places, type_of(old)));
}

static void replace_sorts(Builder *b, MlirOperation function) {
  Map sizes = {0};
  Ops ops = ops_under(b, function);
  for (int i = 0; i < ops.count; i++)
    if (get_attr(ops.at[i], ATTR_SORT).ptr)
      replace_sort(b, &sizes, ops.at[i]);
  erase_unused_ops(b, function);
}

const PassInfo replace_sorts_pass = {
    "tallow-gpu-replace-sorts",
    .summary = "Replace serial sorts with one whose rounds are parallel",
    .for_each = host_functions, .apply = replace_sorts, .needs_module = true};
