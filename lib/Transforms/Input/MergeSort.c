// Builds the rounds of the merge sort, and the binary search of each element.
#include "Transforms/Input/MergeSort.h"
#include "Analysis/Generate.h"
#include "Support/Control.h"
#include "Support/Scalar.h"

MlirValue has_no_greater_key(Builder *b, const MergeSort *sort, Values left, Values right) {
  const MlirValue *keys = sort->data;
  MlirValue key = read_at(b, *keys, left);
  return s_compare(b, LE, key, read_at(b, *keys, right));
}

// The element of a round that is being computed.
typedef struct {
  const MergeSort *sort;
  MlirValue length, places;
  Values at;
} Round;

static Values in_line(Builder *b, const Round *r, MlirValue column) {
  return replace_entry(b, r->at, r->sort->dim, column);
}

// Whether the entry at `left` goes ahead of the one at `right`. Either may be just outside the row.
static MlirValue precedes(Builder *b, const Round *r, MlirValue left, MlirValue right) {
  MlirValue last = s_sub(b, r->length, s_index(b, 1));
  MlirValue columns[] = {left, right};
  Values origins[COUNT(columns)];
  for (int i = 0; i < COUNT(columns); i++) {
    MlirValue place = read_at(b, r->places, in_line(b, r, s_min(b, columns[i], last)));
    origins[i] = in_line(b, r, s_cast(b, "arith.index_cast", place, index_type(b)));
  }
  return r->sort->precedes(b, r->sort, origins[0], origins[1]);
}

// The source of the entry at `column`, when runs of `width` are merged in pairs. A binary search
// finds where the left run has got to by then.
static MlirValue merge_source(Builder *b, const Round *r, MlirValue column, MlirValue width) {
  MlirValue one = s_index(b, 1);
  MlirValue start = s_and(b, column, s_not(b, s_sub(b, s_add(b, width, width), one)));
  MlirValue middle = s_min(b, s_add(b, start, width), r->length);
  MlirValue end = s_min(b, s_add(b, middle, width), r->length);
  MlirValue both = s_add(b, column, middle); // the sum of the two runs' cursors
  MlirValue low = s_max(b, start, s_sub(b, both, end));
  Control search = begin_while(b, VALUES(low, s_min(b, column, middle)));
  begin_do(b, &search, s_compare(b, LT, search.carried.at[0], search.carried.at[1]));
  low = search.carried.at[0];
  MlirValue high = search.carried.at[1];
  MlirValue guess = s_with_int(b, "arith.shrui", s_add(b, low, high), 1);
  MlirValue next = s_add(b, guess, one);
  MlirValue is_taken = precedes(b, r, guess, s_sub(b, both, next));
  low = s_select(b, is_taken, next, low);
  MlirValue left = end_control(b, &search, VALUES(low, s_select(b, is_taken, high, guess))).at[0];

  MlirValue right = s_sub(b, both, left);
  MlirValue takes_left = precedes(b, r, left, right);
  takes_left = s_and(b, takes_left, s_compare(b, LT, left, middle));
  takes_left = s_or(b, takes_left, s_compare(b, GE, right, end));
  return s_select(b, takes_left, left, right);
}

MlirValue build_sorted_places(Builder *b, const MergeSort *sort) {
  Generator first = begin_generate(b, sort->sizes, sort->place_type);
  MlirValue places =
      end_generate(b, &first, index_as(b, first.position.at[sort->dim], sort->place_type));
  MlirValue length = sort->sizes.at[sort->dim];
  Control rounds = begin_while(b, VALUES(places, s_index(b, 1)));
  begin_do(b, &rounds, s_compare(b, LT, rounds.carried.at[1], length));
  MlirValue width = rounds.carried.at[1];
  Generator merge = begin_generate(b, sort->sizes, sort->place_type);
  const Round r = {sort, length, rounds.carried.at[0], merge.position};
  MlirValue source = merge_source(b, &r, merge.position.at[sort->dim], width);
  places = end_generate(b, &merge, read_at(b, r.places, in_line(b, &r, source)));
  return end_control(b, &rounds, VALUES(places, s_add(b, width, width))).at[0];
}
