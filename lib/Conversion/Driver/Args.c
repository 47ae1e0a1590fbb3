// Reads an op's arguments by their names in its schema, and collects its results.
#include "Conversion/Driver/Driver.h"
#include "Support/SparseEncoding.h"

#include <inttypes.h>
#include <string.h>

static int position_of(Builder *b, const Args *a, const char *name) {
  if (!a->schema)
    fail(b, "PyTorch has no schema for this op");
  return argument_position(a->schema, name);
}

Item operand_item(Builder *b, const Args *a, int position) {
  if (position >= (a->operands.at ? a->operands.count : operand_count(a->op)))
    fail(b, "it needs at least %d operands", position + 1);
  return a->operands.at ? a->operands.at[position]
                        : item_of(b, a->conversion, operand(a->op, position));
}

Items all_operands(Builder *b, const Args *a) {
  Items operands = {0};
  for (int i = 0; i < (a->operands.at ? a->operands.count : operand_count(a->op)); i++)
    PUSH(b, operands, operand_item(b, a, i));
  return operands;
}

Item arg_item(Builder *b, const Args *a, const char *name) {
  int position = position_of(b, a, name);
  return position < 0 ? (Item){ITEM_NONE} : operand_item(b, a, position);
}

bool has_arg(Builder *b, const Args *a, const char *name) {
  return arg_item(b, a, name).kind != ITEM_NONE;
}

//===- Tensors ------------------------------------------------------------------------------===//

Tensor item_operand(Builder *b, Item item) {
  if (item.kind == ITEM_SPARSE)
    fail(b, "this op cannot take a sparse tensor here: call to_dense() if that is what you mean");
  if (item.kind == ITEM_TEXT || item.kind == ITEM_LIST)
    fail(b, "it needs a tensor or a number, not a string or a list");
  return item.kind == ITEM_INT ? t_int(b, item.size) : item.tensor;
}

static Tensor item_tensor(Builder *b, Item item) {
  Tensor x = item_operand(b, item);
  return x.is_number ? t_filled(b, x.shape, x.dtype, x.value) : x;
}

static Item required_item(Builder *b, const Args *a, const char *name) {
  Item item = arg_item(b, a, name);
  if (item.kind == ITEM_NONE)
    fail(b, "`%s` must not be None", name);
  return item;
}

Tensor arg_tensor(Builder *b, const Args *a, const char *name) {
  return item_tensor(b, required_item(b, a, name));
}

Tensor arg_ranked(Builder *b, const Args *a, const char *name, int least_rank, int most_rank) {
  Tensor x = arg_tensor(b, a, name);
  const char *actual = a->schema->arguments.at[position_of(b, a, name)].name;
  require_rank(b, x, format(b, "`%s`", actual), least_rank, most_rank);
  return x;
}

Tensor arg_optional(Builder *b, const Args *a, const char *name) {
  return item_tensor(b, arg_item(b, a, name));
}

Tensor arg_operand(Builder *b, const Args *a, const char *name) {
  return item_operand(b, required_item(b, a, name));
}

Tensor arg_number_or(Builder *b, const Args *a, const char *name, double otherwise) {
  return has_arg(b, a, name) ? arg_operand(b, a, name) : t_float(b, otherwise);
}

Tensors arg_tensors(Builder *b, const Args *a, const char *name) {
  Items items = required_item(b, a, name).items;
  bool may_be_absent = a->schema->arguments.at[position_of(b, a, name)].has_optional_elements;
  Tensors tensors = {0};
  for (int i = 0; i < items.count; i++) {
    if (items.at[i].kind == ITEM_NONE && !may_be_absent)
      fail(b, "`%s` must not hold None", name);
    PUSH(b, tensors, item_tensor(b, items.at[i]));
  }
  return tensors;
}

//===- Integers -----------------------------------------------------------------------------===//

static Size item_size(Builder *b, Item item, const char *name) {
  if (item.kind == ITEM_NUMBER && item.tensor.dtype == DTYPE_BOOL)
    return size_of(b, t_item(b, item.tensor, DTYPE_I64));
  if (item.kind != ITEM_INT)
    fail(b, "`%s` must be an integer", name);
  return item.size;
}

static int64_t require_constant(Builder *b, Size size, const char *name) {
  if (!is_fixed(size))
    fail(b, "`%s` must be known at compile time", name);
  return size.constant;
}

Size arg_size(Builder *b, const Args *a, const char *name) {
  return item_size(b, required_item(b, a, name), name);
}

Size arg_size_or(Builder *b, const Args *a, const char *name, Size otherwise) {
  return has_arg(b, a, name) ? arg_size(b, a, name) : otherwise;
}

Sizes arg_sizes(Builder *b, const Args *a, const char *name) {
  Item item = arg_item(b, a, name);
  Sizes sizes = {0};
  if (item.kind == ITEM_NONE)
    return sizes;
  if (item.kind != ITEM_LIST)
    PUSH(b, sizes, item_size(b, item, name));
  for (int i = 0; i < item.items.count; i++)
    PUSH(b, sizes, item_size(b, item.items.at[i], name));
  if (sizes.count == 1)
    while (sizes.count < a->schema->arguments.at[position_of(b, a, name)].length)
      PUSH(b, sizes, sizes.at[0]);
  return sizes;
}

Shape arg_shape(Builder *b, const Args *a, const char *name) {
  return shape_from(b, arg_sizes(b, a, name));
}

int64_t arg_int(Builder *b, const Args *a, const char *name) {
  return require_constant(b, arg_size(b, a, name), name);
}

int64_t arg_int_or(Builder *b, const Args *a, const char *name, int64_t otherwise) {
  return require_constant(b, arg_size_or(b, a, name, fixed(otherwise)), name);
}

Ints arg_ints(Builder *b, const Args *a, const char *name) {
  Sizes sizes = arg_sizes(b, a, name);
  Ints numbers = {0};
  for (int i = 0; i < sizes.count; i++)
    PUSH(b, numbers, require_constant(b, sizes.at[i], name));
  return numbers;
}

int arg_dim(Builder *b, const Args *a, const char *name, int rank) {
  return wrap_dim(b, arg_int(b, a, name), rank);
}

Dims arg_dims(Builder *b, const Args *a, const char *name, int rank) {
  Ints dims = arg_ints(b, a, name);
  return dims.count ? wrap_dims(b, dims, rank) : all_dims(rank);
}

int spatial_dims(const Args *a) {
  const char *digit = a->schema ? strpbrk(a->schema->name, "123") : NULL;
  return digit && digit[1] == 'd' ? *digit - '0' : 0;
}

Dtype arg_dtype(Builder *b, const Args *a, const char *name, Dtype otherwise) {
  if (!has_arg(b, a, name))
    return otherwise;
  Dtype declared =
      result_count(a->op) == 1 ? tensor_info(type_of(result(a->op, 0))).dtype : DTYPE_UNKNOWN;
  Size given = arg_size(b, a, name);
  if (!is_fixed(given) && declared != DTYPE_UNKNOWN)
    given = require_equal(b, given, fixed(declared), "the dtype must be the declared one");
  int64_t code = require_constant(b, given, name);
  // torch-mlir's importer numbers complex64 as PyTorch does complex128.
  if (code == DTYPE_C128 && !a->operands.at && declared == DTYPE_C64)
    code = DTYPE_C64;
  if (!dtype_info(code))
    fail(b, "%" PRId64 " is not a dtype", code);
  require_dtype(b, (Dtype)code, ALL_DTYPES);
  return (Dtype)code;
}

Dtype arg_tensor_options(Builder *b, const Args *a, Dtype otherwise) {
  if (arg_int_or(b, a, "layout", 0) != 0)
    fail(b, "only the layout torch.strided is supported");
  return arg_dtype(b, a, "dtype", otherwise);
}

//===- Other constants ----------------------------------------------------------------------===//

double arg_float(Builder *b, const Args *a, const char *name) {
  double number = 0;
  if (!constant_float(arg_operand(b, a, name).value, &number))
    fail(b, "`%s` must be a real number that is known at compile time", name);
  return number;
}

double arg_float_or(Builder *b, const Args *a, const char *name, double otherwise) {
  return has_arg(b, a, name) ? arg_float(b, a, name) : otherwise;
}

bool arg_flag(Builder *b, const Args *a, const char *name) {
  return arg_float_or(b, a, name, 0) != 0;
}

const char *arg_text(Builder *b, const Args *a, const char *name) {
  Item item = arg_item(b, a, name);
  if (item.kind != ITEM_TEXT && item.kind != ITEM_NONE)
    fail(b, "`%s` must be a string", name);
  return item.text ? item.text : "";
}

int arg_choice(Builder *b, const Args *a, const char *name, const char *choices) {
  const char *text = arg_text(b, a, name);
  int position = find_word(choices, text);
  if (position < 0)
    fail(b, "`%s` must be one of %s, not \"%s\"", name, choices, text);
  return position;
}

//===- Results ------------------------------------------------------------------------------===//

Item tensor_item(Builder *b, Tensor x) {
  if (is_given(x) && is_sparse(x.value))
    return (Item){ITEM_SPARSE, x};
  if (!x.is_number)
    return (Item){is_given(x) ? ITEM_TENSOR : ITEM_NONE, x};
  if (dtype_in(x.dtype, INTEGERS))
    return (Item){ITEM_INT, .size = size_of(b, t_item(b, x, DTYPE_I64))};
  Dtype dtype =
      dtype_in(x.dtype, BOOLS) ? DTYPE_BOOL : promote_types(compute_dtype(x.dtype), DTYPE_F64);
  return (Item){ITEM_NUMBER, t_number(t_item(b, x, dtype), dtype)};
}

void give_item(Builder *b, Args *a, Item item) { PUSH(b, a->results, item); }
void give(Builder *b, Args *a, Tensor x) { give_item(b, a, tensor_item(b, x)); }
void give_size(Builder *b, Args *a, Size x) { give_item(b, a, (Item){ITEM_INT, .size = x}); }

void give_gradients(Builder *b, Args *a, Tensors gradients) {
  Ints mask = arg_ints(b, a, "output_mask");
  if (mask.count != gradients.count)
    fail(b, "`output_mask` must have %d entries", gradients.count);
  for (int i = 0; i < mask.count; i++)
    give(b, a, mask.at[i] ? gradients.at[i] : (Tensor){0});
}

void give_list(Builder *b, Args *a, Tensors list) {
  Item item = {ITEM_LIST};
  for (int i = 0; i < list.count; i++)
    PUSH(b, item.items, tensor_item(b, list.at[i]));
  give_item(b, a, item);
}
