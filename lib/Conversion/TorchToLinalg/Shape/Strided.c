// Ops that read and write a tensor's storage through strides of their own.
#include "Conversion/Builders/Nest.h"
#include "Conversion/TorchToLinalg/Shape/Storage.h"

static Tensor storage_of(Builder *b, const StorageView *stored) {
  return t_ravel(b, t_permute(b, stored->owner, stored->order));
}

// An empty view touches nothing. Each dim is checked against the room that is left, since the sum
// of the dims' reaches could overflow.
static void require_inside(Builder *b, const View *view, Tensor storage) {
  static const char message[] = "the view must stay inside its storage";
  Size used = fixed(1);
  for (int d = 0; d < view->shape.rank; d++)
    used = size_min(b, used, view->shape.at[d]);
  Size room = size_sub(b, size_plus(b, storage.shape.at[0], -1), view->offset);
  room = size_mul(b, used, room);
  require(b, room, GE, fixed(0), message);
  for (int d = 0; d < view->shape.rank; d++) {
    Size steps = size_mul(b, used, size_plus(b, view->shape.at[d], -1));
    Size stride = view->strides.at[d];
    if (size_is(stride, 0))
      continue;
    Size most = size_div(b, room, size_max(b, stride, fixed(1)));
    require(b, size_mul(b, steps, size_min(b, stride, fixed(1))), LE, most, message);
    room = size_sub(b, room, size_mul(b, steps, stride));
  }
}

static MlirValue address_of(Builder *b, const View *view, Values at) {
  MlirValue address = size_value(b, view->offset);
  for (int d = 0; d < at.count; d++)
    address = s_add(b, address, s_mul(b, at.at[d], size_value(b, view->strides.at[d])));
  return address;
}

static Tensor read_view(Builder *b, const View *view, Tensor storage) {
  Loops loops = begin_map(b, view->shape, storage.dtype, (Tensors){0});
  MlirValue address = address_of(b, view, loop_indices(b, view->shape.rank));
  return end_map(b, &loops, t_extract(b, storage, VALUES(address)));
}

static Tensor as_strided(Builder *b, const Args *a) {
  StorageView stored = locate_self(b, a);
  View view = read_strided_view(b, a, stored.view.offset);
  Tensor storage = storage_of(b, &stored);
  require_inside(b, &view, storage);
  return read_view(b, &view, storage);
}

static void require_distinct_elements(Builder *b, const View *view, const char *message) {
  for (int d = 0; d < view->shape.rank; d++) {
    Size repeats = size_min(b, size_plus(b, view->shape.at[d], -1), fixed(1));
    require(b, view->strides.at[d], GE, repeats, message);
  }
}

// The write goes to a copy of the whole storage, which `self` then views as before.
static Tensor as_strided_scatter(Builder *b, const Args *a) {
  StorageView stored = locate_self(b, a);
  View view = read_strided_view(b, a, stored.view.offset);
  Tensor storage = storage_of(b, &stored);
  Tensor source = t_cast(b, arg_tensor(b, a, "src"), storage.dtype);
  require_same_shape(b, view.shape, source.shape, "`src` must have the view's shape");
  require_inside(b, &view, storage);
  require_distinct_elements(b, &stored.view, "`self` must not be an expanded tensor");
  require_distinct_elements(b, &view, "a dim that is written must have a stride");
  Nest nest = begin_nest(b, view.shape, VALUES(storage.value));
  MlirValue address = address_of(b, &view, nest.at);
  storage.value = nest.carried.at[0];
  storage = t_insert(b, storage, VALUES(address), t_extract(b, source, nest.at));
  storage.value = end_nest(b, &nest, VALUES(storage.value)).at[0];
  return read_view(b, &stored.view, storage);
}

static void stride(Builder *b, Args *a) {
  View view = locate_self(b, a).view;
  require_rank(b, arg_tensor(b, a, "self"), "the tensor", 1, MAX_RANK);
  give_size(b, a, view.strides.at[arg_dim(b, a, "dim", view.shape.rank)]);
}

static void storage_offset(Builder *b, Args *a) { give_size(b, a, locate_self(b, a).view.offset); }

// The stride of a dim of size 1 does not count, and an empty tensor is always contiguous.
static Tensor is_contiguous(Builder *b, const Args *a) {
  if (arg_int_or(b, a, "memory_format", 0) != 0)
    fail(b, "only torch.contiguous_format can be asked about");
  View view = locate_self(b, a).view;
  MlirValue holds = s_bool(b, true);
  Size dense = fixed(1);
  for (int d = view.shape.rank - 1; d >= 0; d--) {
    MlirValue gap = size_value(b, size_sub(b, view.strides.at[d], dense));
    MlirValue fits = s_is(b, gap, EQ, 0);
    holds = s_and(b, holds, s_or(b, fits, s_is(b, size_value(b, view.shape.at[d]), EQ, 1)));
    dense = size_mul(b, dense, view.shape.at[d]);
  }
  return t_number(s_or(b, holds, s_is(b, size_value(b, dense), EQ, 0)), DTYPE_BOOL);
}

static const Lowering rows[] = {
    {"aten.as_strided aten.as_strided_copy", .lower = as_strided},
    {"aten.as_strided_scatter", .lower = as_strided_scatter},
    {"aten.sym_stride.int", .general = stride},
    {"aten.sym_storage_offset", .general = storage_offset},
    {"aten.sym_is_contiguous", .lower = is_contiguous},
};

const Family strided_family = {"strided views", .stages = TO_LINALG, ROWS(rows),
                               .takes_limited_dtypes = true, .reads_definers = true};
