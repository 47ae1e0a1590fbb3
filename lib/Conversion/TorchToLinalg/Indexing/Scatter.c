// The scatter ops, and those that write whole slices along one dim.
#include "Conversion/TorchToLinalg/Indexing/Indexing.h"

#include <mlir-c/AffineMap.h>
#include <mlir-c/BuiltinAttributes.h>

Tensor t_update(Builder *b, Tensor target, Values at, MlirValue x, ReductionType type) {
  if (type != REPLACE && is_float8(target.dtype)) {
    MlirValue old = s_widen(b, t_extract(b, target, at), target.dtype);
    x = s_narrow(b, s_reduce(b, type, old, s_widen(b, x, target.dtype)), target.dtype);
  } else if (type != REPLACE) {
    x = s_reduce(b, type, t_extract(b, target, at), x);
  }
  return t_insert(b, target, at, x);
}

// Reads through an expansion, so that it is neither stored nor hides which loops it varies along.
static Access access_unexpanded(Builder *b, Tensor x, Shape space) {
  Access access = access_broadcast(b, x, space);
  MlirOperation op = definer(access.tensor.value);
  if (!op_is(op, "linalg.generic") || operand_count(op) != 2 || !is_tensor(operand(op, 0)) ||
      ops_in(b, body_of(op)).count != 1 ||
      !same_value(yielded_values(b, body_of(op)).at[0], mlirBlockGetArgument(body_of(op), 0)))
    return access;
  MlirAttribute maps = get_attr(op, "indexing_maps");
  MlirAffineMap map = mlirAffineMapAttrGetValue(mlirArrayAttrGetElement(maps, 0));
  if (!mlirAffineMapIsIdentity(mlirAffineMapAttrGetValue(mlirArrayAttrGetElement(maps, 1))))
    return access;
  Access inner = {t_wrap(b, operand(op, 0), x.dtype)};
  for (int d = 0; d < inner.tensor.shape.rank; d++) {
    inner.at[d] = mlirAffineMapGetResult(map, d);
    if (mlirAffineExprIsADim(inner.at[d]))
      inner.at[d] = access.at[mlirAffineDimExprGetPosition(inner.at[d])];
    else if (!size_is(inner.tensor.shape.at[d], 1))
      return access;
  }
  return inner;
}

Tensor t_scatter(Builder *b, Tensor target, const Indexing *to, Tensor source, ReductionType type) {
  Dtype dtype = target.dtype;
  // An 8-bit float is so coarse that PyTorch's rounding after each update decides the result.
  if (type != REPLACE && dtype != DTYPE_BOOL && !is_float8(dtype))
    target = t_widen(b, target);
  Access elements = access_unexpanded(b, source, to->space);
  Access *indices = NEW(b, Access, target.shape.rank);
  for (int d = 0; d < target.shape.rank; d++)
    if (is_given(to->index[d]))
      indices[d] = access_unexpanded(b, to->index[d], to->space);

  Nest nest = begin_nest(b, to->space, VALUES(target.value));
  Values at = {0};
  for (int d = 0; d < target.shape.rank; d++)
    PUSH(b, at,
         is_given(to->index[d]) ? checked_index(b, read_access(b, &indices[d], nest.at),
                                                target.shape.at[d], to->negatives)
                                : nest.at.at[to->loop[d]]);
  MlirValue x = s_convert(b, read_access(b, &elements, nest.at), source.dtype, target.dtype);
  target = t_update(b, t_carried(target, nest.carried.at[0]), at, x, type);
  target.value = end_nest(b, &nest, VALUES(target.value)).at[0];
  return t_narrow(b, target, dtype);
}

static Indexing along(Shape space, int dim, Tensor index, Negatives negatives) {
  Indexing indexing = {space, .negatives = negatives};
  for (int d = 0; d < space.rank; d++)
    indexing.loop[d] = d;
  indexing.index[dim] = index;
  return indexing;
}

Tensor t_scatter_along(Builder *b, Tensor target, int dim, Tensor index, Tensor source,
                       ReductionType type) {
  Indexing to = along(index.shape, dim, index, NO_NEGATIVES);
  return t_scatter(b, target, &to, source, type);
}

//===- Reducing -----------------------------------------------------------------------------===//

static ReductionType read_reduction_type(Builder *b, const Args *a) {
  static const ReductionType named[] = {SUM,     SUM,     PRODUCT, PRODUCT, MEAN,
                                        MAXIMUM, MAXIMUM, MINIMUM, MINIMUM};
  if (!has_arg(b, a, "reduce"))
    return (ReductionType)a->variant;
  return named[arg_choice(b, a, "reduce", "sum|add|prod|multiply|mean|amax|max|amin|min")];
}

static Tensor divide_by_count(Builder *b, Tensor sum, Tensor count) {
  require_dtype(b, sum.dtype, NUMBERS);
  Loops loops = begin_map(b, sum.shape, sum.dtype, TENSORS(sum, count));
  MlirValue x = s_widen(b, loops.in[0], sum.dtype);
  MlirValue n = s_max(b, loops.in[1], s_like(b, loops.in[1], 1));
  n = s_convert(b, n, DTYPE_I64, compute_dtype(sum.dtype));
  MlirValue mean = (dtype_in(sum.dtype, INTEGERS) ? s_floor_quotient : s_div)(b, x, n);
  return end_map(b, &loops, s_narrow(b, mean, sum.dtype));
}

// The dims that are written whole, and along which no index varies.
static Dims uniform_dims(Builder *b, Tensor self, const Indexing *to) {
  Dims varying = 0; // as loops
  for (int d = 0; d < self.shape.rank; d++) {
    Access index =
        is_given(to->index[d]) ? access_unexpanded(b, to->index[d], to->space) : (Access){0};
    for (int i = 0; i < index.tensor.shape.rank; i++)
      if (mlirAffineExprIsADim(index.at[i]))
        varying |= one_dim((int)mlirAffineDimExprGetPosition(index.at[i]));
  }
  Dims uniform = 0;
  for (int d = 0; d < self.shape.rank; d++)
    if (!is_given(to->index[d]) && !has_dim(varying, d) &&
        same_size(to->space.at[d], self.shape.at[d]))
      uniform |= one_dim(d);
  return uniform;
}

// How many updates each element gets, in a shape that broadcasts to that of `self`. Each dim of
// `self` has the loop of its own number.
static Tensor count_updates(Builder *b, Tensor self, Indexing to, Dims uniform) {
  for (int d = 0; d < self.shape.rank; d++)
    if (has_dim(uniform, d))
      to.space.at[d] = size_min(b, to.space.at[d], fixed(1));
  for (int d = 0; d < self.shape.rank; d++)
    if (is_given(to.index[d])) {
      Box box = whole_box(to.index[d].shape);
      for (int i = 0; i < self.shape.rank; i++)
        box.length.at[i] = has_dim(uniform, i) && !size_is(box.length.at[i], 1) ? to.space.at[i]
                                                                                : box.length.at[i];
      to.index[d] = t_extract_box(b, to.index[d], box);
    }
  Tensor zeros = t_full(b, shape_with_ones(self.shape, uniform), DTYPE_I64, 0);
  return t_scatter(b, zeros, &to, t_int(b, fixed(1)), SUM);
}

static Tensor scatter_as_asked(Builder *b, const Args *a, Tensor self, Indexing to, Tensor source) {
  ReductionType type = read_reduction_type(b, a);
  if (type == MAXIMUM || type == MINIMUM)
    require_dtype(b, self.dtype, REALS);
  bool includes_self = !has_arg(b, a, "include_self") || arg_flag(b, a, "include_self");
  Dims uniform = includes_self && type != MEAN ? 0 : uniform_dims(b, self, &to);
  Tensor count = type == MEAN || uniform ? count_updates(b, self, to, uniform) : (Tensor){0};
  if (!includes_self) {
    Tensor identity = t_number(s_identity(b, type, self.dtype), self.dtype);
    self = is_given(count) ? t_where(b, t_cast(b, count, DTYPE_BOOL), identity, self)
                           : t_scatter(b, self, &to, identity, REPLACE);
  }
  if (type != MEAN)
    return t_scatter(b, self, &to, source, type);
  Tensor sum =
      t_scatter(b, dtype_in(self.dtype, FLOATS) ? t_widen(b, self) : self, &to, source, SUM);
  count = t_add(b, count, t_int(b, fixed(includes_self)));
  return t_narrow(b, divide_by_count(b, sum, count), self.dtype);
}

//===- The ops ------------------------------------------------------------------------------===//

static Tensor read_value(Builder *b, const Args *a, Dtype dtype) {
  return t_number(t_checked_item(b, arg_operand(b, a, "value"), dtype), dtype);
}

static Tensor read_source(Builder *b, const Args *a, Tensor self) {
  Tensor source = t_at_least_1d(b, arg_tensor(b, a, "src|source"));
  require_same_dtype(b, self, source);
  require_rank(b, source, "the source", self.shape.rank, self.shape.rank);
  return source;
}

// An index with no elements asks for nothing, whatever its other sizes are.
static void require_room(Builder *b, Tensor index, Tensor x, Dims dims, const char *name) {
  Size used = size_min(b, shape_count(b, index.shape), fixed(1));
  for (int d = 0; d < x.shape.rank; d++)
    if (has_dim(dims, d) && !surely(b, index.shape.at[d], LE, x.shape.at[d]))
      require(b, size_mul(b, used, index.shape.at[d]), LE, x.shape.at[d],
              format(b, "`index` must be no larger than %s", name));
}

static Tensor scatter_elements(Builder *b, const Args *a) {
  Tensor original = arg_tensor(b, a, "self");
  Tensor self = t_at_least_1d(b, original);
  int rank = self.shape.rank;
  int dim = arg_dim(b, a, "dim", rank);
  Tensor index = t_at_least_1d(b, arg_tensor(b, a, "index"));
  if (is_empty_shape(index.shape))
    return original;
  require_index_dtype(b, index);
  require_rank(b, index, "`index`", rank, rank);
  require_room(b, index, self, ~one_dim(dim), "`self`");
  Tensor source;
  if (has_arg(b, a, "src")) {
    source = read_source(b, a, self);
    require_room(b, index, source, all_dims(rank), "`src`");
    source = t_extract_box(b, source, whole_box(index.shape));
  } else {
    source = read_value(b, a, self.dtype);
  }
  Indexing to = along(index.shape, dim, index, NO_NEGATIVES);
  return t_reshape(b, scatter_as_asked(b, a, self, to, source), original.shape);
}

static Tensor scatter_slices(Builder *b, const Args *a) {
  Tensor original = arg_tensor(b, a, "self");
  Tensor self = t_at_least_1d(b, original);
  int dim = arg_dim(b, a, "dim", self.shape.rank);
  Tensor index = arg_tensor(b, a, "index");
  require_index_dtype(b, index);
  require_rank(b, index, "`index`", 0, 1);
  Shape space = self.shape;
  space.at[dim] = dim_size(index, 0);
  index = t_reshape(b, index, shape_with_ones(space, ~one_dim(dim)));

  bool fills = has_arg(b, a, "value");
  Tensor source = fills ? read_value(b, a, self.dtype) : read_source(b, a, self);
  if (!fills) {
    require_same_shape(b, space, source.shape, "`source` must have a slice for each index");
    source = t_with_shape(b, source, space);
  }
  if (has_arg(b, a, "alpha") && !number_is(arg_operand(b, a, "alpha"), 1)) {
    MlirValue alpha = t_item(b, arg_operand(b, a, "alpha"), self.dtype);
    source = t_mul(b, source, t_number(alpha, self.dtype));
  }
  Indexing to = along(space, dim, index, fills ? WRAP_NEGATIVES : NO_NEGATIVES);
  return t_reshape(b, scatter_as_asked(b, a, self, to, source), original.shape);
}

static Tensor put(Builder *b, const Args *a) {
  Tensor self = arg_tensor(b, a, "self");
  Tensor index = t_ravel(b, arg_tensor(b, a, "index"));
  Tensor source = arg_tensor(b, a, "source");
  require_index_dtype(b, index);
  require_same_dtype(b, self, source);
  source = t_reshape(b, source, index.shape);
  Indexing to = along(index.shape, 0, index, WRAP_NEGATIVES);
  ReductionType type = arg_flag(b, a, "accumulate") ? SUM : REPLACE;
  return t_reshape(b, t_scatter(b, t_ravel(b, self), &to, source, type), self.shape);
}

// `x[mask] = value` needs no list of indices. Absent for any other assignment.
static Tensor fill_masked(Builder *b, Tensor self, Tensors indices, Tensor value) {
  if (indices.count != 1 || !is_mask(indices.at[0]) || value.shape.rank != 0)
    return (Tensor){0};
  Tensor mask = indices.at[0];
  require_rank(b, mask, "a mask", 1, MAX_RANK);
  Dims covered = all_dims(mask.shape.rank);
  require_same_shape(b, shape_only(self.shape, covered), mask.shape,
                     "a mask must match the dims that it covers");
  mask = t_reshape(b, t_cast(b, mask, DTYPE_BOOL), shape_with_ones(self.shape, ~covered));
  return t_where(b, mask, value, self);
}

static Tensor index_put(Builder *b, const Args *a) {
  Tensor self = arg_tensor(b, a, "self");
  Tensors indices = arg_tensors(b, a, "indices");
  Tensor values = arg_tensor(b, a, "values");
  require_same_dtype(b, self, values);
  ReductionType type = arg_flag(b, a, "accumulate") ? SUM : REPLACE;
  Tensor filled = type == REPLACE ? fill_masked(b, self, indices, values) : (Tensor){0};
  if (is_given(filled))
    return filled;
  Indexing to = resolve_indices(b, self, indices, WRAP_NEGATIVES);
  return t_scatter(b, self, &to, values, type);
}

static const Lowering rows[] = {
    {"aten.scatter.src aten.scatter.value aten.scatter.reduce aten.scatter.value_reduce "
     "aten.scatter_reduce.two",
     .lower = scatter_elements, .variant = REPLACE},
    {"aten.scatter_add", .lower = scatter_elements, .variant = SUM},
    {"aten.index_copy aten.index_fill.int_Scalar aten.index_fill.int_Tensor aten.index_reduce",
     .lower = scatter_slices, .variant = REPLACE},
    {"aten.index_add", .lower = scatter_slices, .variant = SUM},
    {"aten.put", .lower = put},
    {"aten.index_put aten.index_put.hacked_twin aten._index_put_impl aten._unsafe_index_put "
     "aten._unsafe_index_put.hacked_twin",
     .lower = index_put},
};

const Family scatter_family = {"scatters", .stages = TO_LINALG, ROWS(rows)};
