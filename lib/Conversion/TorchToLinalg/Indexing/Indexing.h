// Indexing, scatters, scans, sorting and searching, from which other lowerings are written.
#ifndef TALLOW_CONVERSION_TORCHTOLINALG_INDEXING_INDEXING_H
#define TALLOW_CONVERSION_TORCHTOLINALG_INDEXING_INDEXING_H

#include "Conversion/Builders/Nest.h"
#include "Conversion/Lowering.h"

// Which element of a tensor each iteration over `space` reads or writes.
typedef struct {
  Shape space;
  // Each dim of the tensor takes its index from a tensor that broadcasts to the space, or, where
  // that is absent, from the counter of a loop.
  Tensor index[MAX_RANK];
  int loop[MAX_RANK];
  Negatives negatives;
} Indexing;

// Indexing.c.
void require_index_dtype(Builder *b, Tensor indices);
// The same indices in int64, after a run-time check that they are below `size`.
Tensor checked_indices(Builder *b, Tensor indices, Size size, Negatives negatives);
bool is_mask(Tensor index);
// Advanced indexing, as in `x[i, :, j]`. `indices` has a tensor for each leading dim of `base`, or
// an absent one to take all of the dim. The indices that come out are int64, and in range.
Indexing resolve_indices(Builder *b, Tensor base, Tensors indices, Negatives negatives);

// Scatter.c. The iterations run in order, so the last write wins. The source, for which a number
// will do, is broadcast to the space and converted to the target's dtype. MEAN only sums.
Tensor t_scatter(Builder *b, Tensor target, const Indexing *to, Tensor source, ReductionType type);
// The usual case: `index` has the target's rank, and stands in for the counter of `dim`.
Tensor t_scatter_along(Builder *b, Tensor target, int dim, Tensor index, Tensor source,
                       ReductionType type);
// Combines `x` with one element of a tensor that a loop carries.
Tensor t_update(Builder *b, Tensor target, Values at, MlirValue x, ReductionType type);

// Scan.c. As `torch.cumsum`.
Tensor t_cumsum(Builder *b, Tensor x, int dim);

// Ordering.c. For each row of a matrix, its elements' positions in stable order, with NaN as
// largest.
typedef enum { ASCENDING, DESCENDING } SortOrder;
Tensor t_argsort(Builder *b, Tensor rows, SortOrder direction);
// One column of `t_argsort`, ascending, without the sort. `ranks` is a number, or a column of them.
Tensor t_indices_of_ranks(Builder *b, Tensor rows, Tensor ranks);
// The first `count` columns of `t_argsort`.
Tensor t_topk_indices(Builder *b, Tensor rows, Size count, SortOrder direction);

// Search.c. As `torch.searchsorted`, for operands of one dtype.
typedef enum { LEFT_SIDE, RIGHT_SIDE } SearchSide;
Tensor t_searchsorted(Builder *b, Tensor sorted, Tensor x, SearchSide side);

// Selection.c.
Tensor t_true_indices(Builder *b, Tensor mask); // `mask.nonzero()[:, 0]`, for a vector
Tensor t_nonzero(Builder *b, Tensor x);

#endif
