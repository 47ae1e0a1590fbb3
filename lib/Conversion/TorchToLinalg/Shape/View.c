// Ops that keep a tensor's elements and change their arrangement or their dtype.
#include "Conversion/TorchToLinalg/Shape/Storage.h"

//===- Copies and casts ---------------------------------------------------------------------===//

// Values have no identity, no strides and no device.
static Tensor same(Builder *b, const Args *a) { return arg_tensor(b, a, "self|a"); }

static Tensor to(Builder *b, const Args *a) {
  Tensor x = same(b, a);
  Tensor model = arg_optional(b, a, "other");
  return t_cast(b, x, arg_tensor_options(b, a, is_given(model) ? model.dtype : x.dtype));
}

static Tensor copy(Builder *b, const Args *a) {
  Tensor x = same(b, a);
  Tensor source = arg_tensor(b, a, "src");
  if (get_attr(a->op, IN_PLACE_ATTR).ptr) {
    b->subject = "an in-place op";
    if (category_of(source.dtype) > category_of(x.dtype))
      fail(b, "its result, of dtype %s, cannot be cast to %s", dtype_name(source.dtype),
           dtype_name(x.dtype));
  }
  if (get_attr(a->op, SAME_SHAPE_ATTR).ptr) {
    require_same_shape(b, x.shape, source.shape, "a tensor must keep its sizes");
    source = t_with_shape(b, source, x.shape);
  }
  return t_expand(b, t_cast(b, source, x.dtype), x.shape);
}

//===- Reshapes -----------------------------------------------------------------------------===//

// An int that is no tensor's size, such as an argument, may turn out to be the -1. A tracer,
// which makes sizes strict, has ruled that out.
static bool may_be_minus_one(Builder *b, Size x) {
  return dynamic_sizes_broadcast(b) && depends_on_data(x) && !surely(b, x, GE, fixed(0));
}

static void infer_at_run_time(Builder *b, Sizes sizes, Size count) {
  Sizes given = COPY(b, sizes);
  for (int d = 0; d < given.count; d++) {
    if (!may_be_minus_one(b, given.at[d]))
      continue;
    Size others = fixed(1);
    for (int i = 0; i < given.count; i++)
      others = i == d ? others : size_mul(b, others, given.at[i]);
    MlirValue is_unknown = size_compare(b, given.at[d], EQ, fixed(-1));
    require_true(b, s_or(b, s_not(b, is_unknown), size_compare(b, others, GT, fixed(0))),
                 "a size of -1 needs other sizes that are positive");
    sizes.at[d] = size_select(b, is_unknown, size_div(b, count, others), given.at[d]);
  }
}

// One of the sizes may be -1, and is then whatever makes `count` elements.
static Shape infer_shape(Builder *b, Sizes sizes, Size count) {
  int unknown = -1;
  for (int d = 0; d < sizes.count; d++)
    if (size_is(sizes.at[d], -1)) {
      if (unknown >= 0)
        fail(b, "only one size may be -1");
      unknown = d;
      sizes.at[d] = fixed(1);
    }
  if (unknown < 0)
    infer_at_run_time(b, sizes, count);
  Shape shape = shape_from(b, sizes);
  if (unknown >= 0) {
    Size known = shape_count(b, shape);
    require(b, known, NE, fixed(0), "a size of -1 needs other sizes that are not 0");
    shape.at[unknown] = size_div(b, count, known);
  }
  return shape;
}

static Tensor reshape(Builder *b, const Args *a) {
  Tensor x = same(b, a);
  return t_reshape(b, x, infer_shape(b, arg_sizes(b, a, "size|shape"), shape_count(b, x.shape)));
}

static Tensor reshape_as(Builder *b, const Args *a) {
  Tensor x = same(b, a);
  return t_reshape(b, x, arg_tensor(b, a, "other").shape);
}

static Tensor flatten(Builder *b, const Args *a) {
  Tensor x = same(b, a);
  int first = arg_dim(b, a, "start_dim", x.shape.rank);
  int last = arg_dim(b, a, "end_dim", x.shape.rank);
  if (first > last)
    fail(b, "`start_dim` must not come after `end_dim`");
  return t_flatten(b, x, first, last + 1);
}

static Tensor unflatten(Builder *b, const Args *a) {
  Tensor x = arg_ranked(b, a, "self", 1, MAX_RANK);
  int dim = arg_dim(b, a, "dim", x.shape.rank);
  Shape parts = infer_shape(b, arg_sizes(b, a, "sizes"), x.shape.at[dim]);
  require(b, shape_count(b, parts), EQ, x.shape.at[dim], "the sizes must multiply to the dim's");
  Shape head = shape_join(b, shape_head(x.shape, dim), parts);
  return t_reshape(b, x, shape_join(b, head, shape_tail(x.shape, dim + 1)));
}

static Tensor unsqueeze(Builder *b, const Args *a) {
  Tensor x = same(b, a);
  return t_unsqueeze(b, x, arg_dim(b, a, "dim", x.shape.rank + 1));
}

// Drops those of the `unsure` dims that turn out to be 1, which must leave `rank` dims.
static Shape squeezed_at_run_time(Builder *b, Shape shape, Dims unsure, int rank) {
  Shape squeezed = shape_of_ones(shape_head(shape, rank));
  Size place = fixed(0);
  for (int d = 0; d < shape.rank; d++) {
    for (int i = 0; i < rank; i++)
      squeezed.at[i] =
          size_select(b, size_compare(b, place, EQ, fixed(i)), shape.at[d], squeezed.at[i]);
    MlirValue goes =
        has_dim(unsure, d) ? size_compare(b, shape.at[d], EQ, fixed(1)) : s_bool(b, false);
    place = size_add(b, place, size_select(b, goes, fixed(0), fixed(1)));
  }
  require(b, place, EQ, fixed(rank), "the sizes of 1 must leave the result's rank");
  return squeezed;
}

// No rank can depend on a dynamic size. So here alone the declared rank decides whether such sizes
// are 1, and the choice is checked at run time.
static Tensor squeeze(Builder *b, const Args *a) {
  Tensor x = same(b, a);
  int rank = x.shape.rank;
  Dims asked = has_arg(b, a, "dim|dimensions")
                   ? wrap_dims(b, arg_ints(b, a, "dim|dimensions"), rank)
                   : all_dims(rank);
  Dims ones = 0;
  Dims unsure = 0;
  for (int d = 0; d < rank; d++)
    if (has_dim(asked, d) && size_is(x.shape.at[d], 1))
      ones |= one_dim(d);
    else if (has_dim(asked, d) && !surely(b, x.shape.at[d], NE, fixed(1)))
      unsure |= one_dim(d);
  TensorInfo declared = tensor_info(type_of(result(a->op, 0)));
  int least_rank = shape_without(x.shape, ones | unsure).rank;
  if (declared.sizes.count > least_rank && declared.sizes.count < shape_without(x.shape, ones).rank)
    return t_reshape(b, x, squeezed_at_run_time(b, x.shape, ones | unsure, declared.sizes.count));
  bool drop = declared.ranked && declared.sizes.count == least_rank;
  for (int d = 0; d < rank; d++)
    if (has_dim(unsure, d))
      require(b, x.shape.at[d], drop ? EQ : NE, fixed(1),
              format(b, "the result's rank needs dim %d %s 1", d, drop ? "to be" : "not to be"));
  return t_reshape(b, x, shape_without(x.shape, drop ? ones | unsure : ones));
}

// The old elements come first. PyTorch leaves any new ones undefined.
static Tensor resize(Builder *b, const Args *a) {
  Tensor x = same(b, a);
  Shape shape = arg_shape(b, a, "size");
  if (arg_int_or(b, a, "memory_format", 0) != 0)
    fail(b, "only torch.contiguous_format is supported");
  Tensor flat = t_ravel(b, x);
  Size growth = size_sub(b, shape_count(b, shape), flat.shape.at[0]);
  return t_reshape(b, t_pad_zeros(b, flat, SHAPE(fixed(0)), SHAPE(growth)), shape);
}

//===- Permutations -------------------------------------------------------------------------===//

static Tensor permute(Builder *b, const Args *a) {
  Tensor x = same(b, a);
  Ints order = arg_ints(b, a, "dims|permutation");
  if (order.count != x.shape.rank)
    fail(b, "it needs %d dims, not %d", x.shape.rank, order.count);
  wrap_dims(b, order, x.shape.rank); // refuses repeats
  for (int d = 0; d < order.count; d++)
    order.at[d] = wrap_dim(b, order.at[d], x.shape.rank);
  return t_permute(b, x, order);
}

static Tensor transpose(Builder *b, const Args *a) {
  Tensor x = same(b, a);
  int dim = arg_dim(b, a, "dim0", x.shape.rank);
  return t_transpose(b, x, dim, arg_dim(b, a, "dim1", x.shape.rank));
}

static Tensor transpose_matrix(Builder *b, const Args *a) {
  Tensor x = arg_ranked(b, a, "self", 0, 2);
  return x.shape.rank == 2 ? t_transpose(b, x, 0, 1) : x;
}

static Tensor move_dim(Builder *b, const Args *a) {
  Tensor x = same(b, a);
  int from = arg_dim(b, a, "source", x.shape.rank);
  return t_move_dim(b, x, from, arg_dim(b, a, "destination", x.shape.rank));
}

static Tensor flip(Builder *b, const Args *a) {
  Tensor x = same(b, a);
  return t_flip(b, x, wrap_dims(b, arg_ints(b, a, "dims"), x.shape.rank));
}

//===- Repetition ---------------------------------------------------------------------------===//

static Tensor expand(Builder *b, const Args *a) {
  Tensor x = same(b, a);
  Sizes sizes = arg_sizes(b, a, "size");
  int added = sizes.count - x.shape.rank;
  for (int d = 0; d < x.shape.rank && added >= 0; d++)
    if (size_is(sizes.at[added + d], -1))
      sizes.at[added + d] = x.shape.at[d];
    else if (may_be_minus_one(b, sizes.at[added + d]))
      sizes.at[added + d] = size_select(b, size_compare(b, sizes.at[added + d], EQ, fixed(-1)),
                                        x.shape.at[d], sizes.at[added + d]);
  return t_expand(b, x, shape_from(b, sizes));
}

static Tensor expand_as(Builder *b, const Args *a) {
  Tensor x = same(b, a);
  return t_expand(b, x, arg_tensor(b, a, "other").shape);
}

// The copies form a new dim at `place`, which is `dim` or the next, and then the two merge.
static Tensor repeat_along(Builder *b, Tensor x, int dim, int place, Size copies) {
  if (size_is(copies, 1))
    return x;
  if (size_is(x.shape.at[dim], 1))
    return t_expand(b, x, shape_insert(b, shape_without(x.shape, one_dim(dim)), dim, copies));
  Shape shape = shape_insert(b, x.shape, place, copies);
  return t_flatten(b, t_expand(b, t_unsqueeze(b, x, place), shape), dim, dim + 2);
}

enum { MAY_OMIT_LEADING = 1 };

static Tensor repeat(Builder *b, const Args *a) {
  Tensor x = same(b, a);
  Shape copies = arg_shape(b, a, "repeats|dims");
  if (copies.rank < x.shape.rank && a->variant != MAY_OMIT_LEADING)
    fail(b, "it needs at least %d repeats, not %d", x.shape.rank, copies.rank);
  while (x.shape.rank < copies.rank)
    x = t_unsqueeze(b, x, 0);
  for (int i = 0, d = x.shape.rank - copies.rank; i < copies.rank; i++, d++)
    x = repeat_along(b, x, d, d, copies.at[i]);
  return x;
}

static Tensor repeat_interleave(Builder *b, const Args *a) {
  Tensor x = same(b, a);
  if (!has_arg(b, a, "dim") || x.shape.rank == 0)
    x = t_ravel(b, x);
  int dim = wrap_dim(b, arg_int_or(b, a, "dim", 0), x.shape.rank);
  x = repeat_along(b, x, dim, dim + 1, arg_shape(b, a, "repeats").at[0]);
  require(b, x.shape.at[dim], EQ, arg_size_or(b, a, "output_size", x.shape.at[dim]),
          "`output_size` must be the result's size");
  return x;
}

static const Lowering rows[] = {
    {"aten.alias aten.clone aten.contiguous aten.detach aten.lift_fresh aten.lift_fresh_copy "
     "aten.alias_copy aten.detach_copy aten.resolve_conj aten.resolve_neg prims.view_of",
     .lower = same},
    {"aten._to_copy aten.to.dtype aten.to.dtype_layout aten.to.device aten.to.other "
     "aten.to.prim_Device aten.type_as prims.convert_element_type",
     .lower = to},
    {"aten.copy", .lower = copy},
    {"aten.view aten.reshape aten._unsafe_view aten.view_copy", .lower = reshape},
    {"aten.view_as aten.reshape_as", .lower = reshape_as},
    {"aten.flatten.using_ints", .lower = flatten},
    {"aten.unflatten.int", .lower = unflatten},
    {"aten.unsqueeze aten.unsqueeze_copy", .lower = unsqueeze},
    {"aten.squeeze aten.squeeze.dim aten.squeeze.dims prims.squeeze aten.squeeze_copy "
     "aten.squeeze_copy.dim",
     .lower = squeeze},
    {"aten.resize aten.resize_", .lower = resize},
    {"aten.permute aten.permute_copy prims.transpose", .lower = permute},
    {"aten.transpose.int aten.transpose_copy.int", .lower = transpose},
    {"aten.t aten.t_copy", .lower = transpose_matrix},
    {"aten.movedim.int", .lower = move_dim},
    {"aten.flip", .lower = flip},
    {"aten.expand aten.expand_copy aten.broadcast_to", .lower = expand},
    {"aten.expand_as", .lower = expand_as},
    {"aten.repeat", .lower = repeat},
    {"aten.tile", .lower = repeat, .variant = MAY_OMIT_LEADING},
    {"aten.repeat_interleave.self_int", .lower = repeat_interleave},
};

const Family view_family = {"views and casts", .stages = TO_LINALG, ROWS(rows),
                            .takes_limited_dtypes = true};
