// A stable merge sort in which every element of a merged run finds its own source, so that each
// round is one elementwise op.
#ifndef TALLOW_TRANSFORMS_INPUT_MERGESORT_H
#define TALLOW_TRANSFORMS_INPUT_MERGESORT_H

#include "Support/Inspect.h"

typedef struct MergeSort {
  Values sizes; // of the tensor whose lines are sorted
  int dim;
  MlirType place_type; // an integer
  // Whether the element at `left` goes ahead of that at `right`, which began after it.
  MlirValue (*precedes)(Builder *b, const struct MergeSort *sort, Values left, Values right);
  const void *data;
} MergeSort;

// A `precedes` for which `data` points to a tensor of integer keys.
MlirValue has_no_greater_key(Builder *b, const MergeSort *sort, Values left, Values right);

// For each element of the sorted tensor, its place along the dim before sorting.
MlirValue build_sorted_places(Builder *b, const MergeSort *sort);

#endif
