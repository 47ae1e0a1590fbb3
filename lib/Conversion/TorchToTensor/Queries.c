// Ops that read a tensor's sizes, its properties, or its one element.
#include "Conversion/Lowering.h"

static Tensor subject(Builder *b, const Args *a) { return arg_tensor(b, a, "self|a|t"); }

static int queried_dim(Builder *b, const Args *a, Tensor x) {
  require_rank(b, x, "the tensor", 1, MAX_RANK);
  return wrap_dim(b, arg_int_or(b, a, "dim", 0), x.shape.rank);
}

static void size(Builder *b, Args *a) {
  Tensor x = subject(b, a);
  give_size(b, a, x.shape.at[queried_dim(b, a, x)]);
}

static void sizes(Builder *b, Args *a) {
  Shape shape = subject(b, a).shape;
  Item list = {ITEM_LIST};
  for (int d = 0; d < shape.rank; d++)
    PUSH(b, list.items, (Item){ITEM_INT, .size = shape.at[d]});
  give_item(b, a, list);
}

static void numel(Builder *b, Args *a) { give_size(b, a, shape_count(b, subject(b, a).shape)); }
static void rank(Builder *b, Args *a) { give_size(b, a, fixed(subject(b, a).shape.rank)); }
static void dtype(Builder *b, Args *a) { give_size(b, a, fixed(subject(b, a).dtype)); }

// Programs see one device, whatever the target.
static void device(Builder *b, Args *a) { give_item(b, a, (Item){ITEM_TEXT, .text = "cpu"}); }

static void layout(Builder *b, Args *a) {
  subject(b, a); // which refuses a sparse tensor
  give_size(b, a, fixed(0));
}

static Tensor has_category(Builder *b, const Args *a) {
  return t_number(s_bool(b, dtype_in(subject(b, a).dtype, a->variant)), DTYPE_BOOL);
}

static Tensor item(Builder *b, const Args *a) {
  Tensor x = subject(b, a);
  Dtype wanted = a->variant == DTYPE_UNKNOWN ? x.dtype : (Dtype)a->variant;
  MlirValue element = t_item(b, x, wanted);
  if (x.dtype == DTYPE_U64 && dtype_in(wanted, INTEGERS))
    require_true(b, s_is(b, element, GE, 0), "the element needs over 64 bits as an int");
  return t_number(element, wanted);
}

static void assert_element(Builder *b, Args *a) {
  const char *message = arg_text(b, a, "assert_msg");
  require_true(b, t_item(b, subject(b, a), DTYPE_BOOL), *message ? message : "the tensor is zero");
}

// Strides, devices and layouts do not exist here, so only the sizes and the dtype are checked.
static void assert_metadata(Builder *b, Args *a) {
  Tensor x = subject(b, a);
  if (has_arg(b, a, "size"))
    require_same_shape(b, x.shape, arg_shape(b, a, "size"), "the tensor must have the given size");
  if (arg_dtype(b, a, "dtype", x.dtype) != x.dtype)
    fail(b, "the tensor must have the given dtype, not %s", dtype_name(x.dtype));
}

static const Lowering rows[] = {
    {"aten.size.int aten.sym_size.int aten.len.Tensor", .general = size},
    {"aten.size aten.sym_size", .general = sizes},
    {"aten.numel aten.sym_numel", .general = numel},
    {"aten.dim", .general = rank},
    {"prim.dtype", .general = dtype},
    {"prim.device", .general = device},
    {"prim.layout", .general = layout},
    {"aten.is_floating_point", .lower = has_category, .variant = FLOATS},
    {"aten.is_complex", .lower = has_category, .variant = COMPLEXES},
    {"aten.item aten._local_scalar_dense aten.ScalarImplicit", .lower = item,
     .variant = DTYPE_UNKNOWN},
    {"aten.Bool.Tensor aten.is_nonzero", .lower = item, .variant = DTYPE_BOOL},
    {"aten.Int.Tensor aten.IntImplicit", .lower = item, .variant = DTYPE_I64},
    {"aten.Float.Tensor aten.FloatImplicit", .lower = item, .variant = DTYPE_F64},
    {"aten._assert_async aten._assert_async.msg", .general = assert_element},
    {"aten._assert_tensor_metadata", .general = assert_metadata},
};

const Family query_family = {"tensor queries", .stages = TO_TENSOR, ROWS(rows),
                             .takes_limited_dtypes = true};
