// A functional program writes to `x[i].T[j]` by taking each view in turn, updating the last, and
// undoing them all again. Each of those steps would copy a whole view.
#include "Transforms/Memory/FoldUpdates.h"
#include "Analysis/Generate.h"
#include "Analysis/Sizes.h"
#include "Analysis/Structured.h"
#include "Analysis/Windows.h"
#include "Support/Scalar.h"

#include <mlir-c/AffineMap.h>

// A tensor that is another, but for the order of its dimensions and for those of size 1.
typedef struct {
  MlirValue root;
  Ints dims; // the root's for each of the tensor's, or -1 for one of size 1
} Arrangement;

static Ints sized_dims_of(Builder *b, MlirValue tensor) {
  Ints shape = shape_of(b, tensor);
  Ints dims = {0};
  for (int dim = 0; dim < shape.count; dim++)
    if (shape.at[dim] != 1)
      PUSH(b, dims, dim);
  return dims;
}

// Finds the operand's dimension for each of the result's, if the op only rearranges them.
static bool rearranges(Builder *b, MlirOperation op, Ints *dims) {
  if (op_is(op, "linalg.generic")) {
    Generic g = read_generic(b, op);
    if (g.inputs != 1 || result_count(op) != 1 || g.reductions || !only_copies(&g) ||
        !mlirAffineMapIsPermutation(g.maps[0]) || !mlirAffineMapIsPermutation(g.maps[1]))
      return false;
    for (int dim = 0; dim < g.loops; dim++)
      PUSH(b, *dims, dim_with(&g, 0, loop_at(&g, 1, dim)));
    return rank_of(result(op, 0)) > 0;
  }
  if (!is_listed(op, "tensor.expand_shape tensor.collapse_shape"))
    return false;
  Ints from = sized_dims_of(b, operand(op, 0));
  Ints to = sized_dims_of(b, result(op, 0));
  while (dims->count < rank_of(result(op, 0)))
    PUSH(b, *dims, -1);
  for (int i = 0; i < to.count && from.count == to.count; i++)
    dims->at[to.at[i]] = from.at[i];
  return from.count == to.count;
}

static Arrangement find_arrangement(Builder *b, MlirValue tensor) {
  Ints shape = shape_of(b, tensor);
  Arrangement a = {tensor, first_dims(b, shape.count)};
  for (int dim = 0; dim < shape.count; dim++)
    a.dims.at[dim] = shape.at[dim] == 1 ? -1 : dim;
  for (Ints dims = {0}; rearranges(b, definer(a.root), &dims); dims = (Ints){0}) {
    for (int i = 0; i < a.dims.count; i++)
      a.dims.at[i] = a.dims.at[i] < 0 ? -1 : dims.at[a.dims.at[i]];
    a.root = operand(definer(a.root), 0);
  }
  return a;
}

static bool are_equal_lists(Values x, Values y) {
  for (int i = 0; i < x.count && x.count == y.count; i++)
    if (!are_equal_sizes(x.at[i], y.at[i]))
      return false;
  return x.count == y.count;
}

// The same tensor from before any views that cancel.
static MlirValue without_round_trips(Builder *b, Map *known, MlirValue tensor) {
  MlirValue earliest = tensor;
  for (MlirValue x = tensor; is_reshape(definer(x));) {
    x = operand(definer(x), 0);
    if (same_type(type_of(x), type_of(tensor))) {
      Values sizes = sizes_of(b, known, x);
      earliest = are_equal_lists(sizes, sizes_of(b, known, tensor)) ? x : earliest;
    }
  }
  Ints order = first_dims(b, rank_of(tensor));
  MlirValue x = earliest;
  for (Ints dims = {0}; rearranges(b, definer(x), &dims); dims = (Ints){0}) {
    x = operand(definer(x), 0);
    bool is_same = same_type(type_of(x), type_of(tensor));
    for (int i = 0; i < order.count; i++) {
      order.at[i] = order.at[i] < 0 ? -1 : dims.at[order.at[i]];
      is_same &= order.at[i] == i || shape_of(b, tensor).at[i] == 1;
    }
    earliest = is_same ? x : earliest;
  }
  return earliest;
}

// Whether `op` is one of that name, and takes or replaces the whole of this window.
static bool has_window(Builder *b, MlirOperation op, const char *name, Window w) {
  if (!op_is(op, name))
    return false;
  Window own = read_window(b, op);
  return are_equal_lists(own.offsets, w.offsets) && are_equal_lists(own.sizes, w.sizes) &&
         are_equal_lists(own.strides, w.strides);
}

// If the op puts back a slice in which only a part has changed, inserts just that part.
static void narrow_to_change(Builder *b, MlirOperation op, Window w) {
  Arrangement back = find_arrangement(b, operand(op, 0));
  MlirOperation inner = definer(back.root);
  if (!op_is(inner, "tensor.insert_slice") || back.dims.count != w.sizes.count ||
      rank_of(operand(inner, 0)) != rank_of(back.root))
    return;
  Arrangement view = find_arrangement(b, operand(inner, 1));
  MlirOperation slice = definer(view.root);
  if (!has_window(b, slice, "tensor.extract_slice", w) || rank_of(view.root) != w.sizes.count ||
      !same_value(operand(slice, 0), operand(op, 1)))
    return;
  Window part = read_window(b, inner);
  Ints loops = COPY(b, view.dims);
  for (int i = 0; i < loops.count; i++)
    if (loops.at[i] < 0 ? shape_of(b, operand(inner, 0)).at[i] != 1
                        : back.dims.at[loops.at[i]] != i)
      return;
  for (int i = 0; i < loops.count; i++) {
    int64_t dim = loops.at[i];
    if (dim < 0)
      continue;
    MlirValue skipped = s_mul(b, part.offsets.at[i], w.strides.at[dim]);
    w.offsets.at[dim] = s_add(b, w.offsets.at[dim], skipped);
    w.sizes.at[dim] = part.sizes.at[i];
    w.strides.at[dim] = s_mul(b, w.strides.at[dim], part.strides.at[i]);
  }
  MlirValue source = operand(inner, 0);
  Generator copy = begin_generator(b, w.sizes, element_of(source), VALUES(source), &loops);
  source = end_generate(b, &copy, copy.in.at[0]);
  mlirValueReplaceAllUsesOfWith(result(op, 0), build_insertion(b, source, operand(op, 1), w));
}

void fold_updates(Builder *b, Map *known, MlirOperation function) {
  Ops ops = only_listed(b, ops_under(b, function), "tensor.extract_slice tensor.insert_slice");
  if (!only_listed(b, ops, "tensor.insert_slice").count)
    return;
  for (int i = 0; i < ops.count; i++) {
    MlirOperation op = ops.at[i];
    int whole = op_is(op, "tensor.insert_slice");
    mlirOperationSetOperand(op, whole, without_round_trips(b, known, operand(op, whole)));
    if (!whole)
      continue;
    move_before(b, op);
    MlirValue given = operand(op, 1);
    narrow_to_change(b, op, read_window(b, op));
    if (has_window(b, definer(given), "tensor.insert_slice", read_window(b, op)))
      mlirOperationSetOperand(op, 1, operand(definer(given), 1)); // it overwrites that update
  }
}
