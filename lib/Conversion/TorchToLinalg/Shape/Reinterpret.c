// Views of a tensor's bytes as another dtype. Every target is little-endian.
#include "Conversion/Lowering.h"

#include <string.h>

static Tensor view_as_real(Builder *b, Tensor x) {
  int last = x.shape.rank;
  Tensor column = t_unsqueeze(b, x, last);
  Tensor real = t_apply(b, "aten.real", TENSORS(column));
  return t_cat(b, TENSORS(real, t_apply(b, "aten.imag", TENSORS(column))), last);
}

static Tensor view_as_complex(Builder *b, Tensor x) {
  int last = x.shape.rank - 1;
  Tensor real = t_select(b, x, last, fixed(0));
  Tensor imag = t_select(b, x, last, fixed(1));
  return t_apply(b, "aten.complex", TENSORS(real, imag));
}

static Tensor to_parts(Builder *b, const Args *a) {
  Tensor x = arg_tensor(b, a, "self");
  require_dtype(b, x.dtype, COMPLEXES);
  return view_as_real(b, x);
}

static Tensor from_parts(Builder *b, const Args *a) {
  Tensor x = arg_ranked(b, a, "self", 1, MAX_RANK);
  require(b, x.shape.at[x.shape.rank - 1], EQ, fixed(2), "the last dim must hold the two parts");
  return view_as_complex(b, x);
}

//===- Words --------------------------------------------------------------------------------===//

static int stored_bits(Dtype dtype) { return dtype == DTYPE_BOOL ? 8 : dtype_info(dtype)->bits; }

// The integers that hold the bits of an element, or of one part of a complex element.
static Dtype word_of(Dtype dtype) {
  int bits = stored_bits(real_dtype(dtype));
  return bits == 8 ? DTYPE_I8 : bits == 16 ? DTYPE_I16 : bits == 32 ? DTYPE_I32 : DTYPE_I64;
}

// Between dtypes of one width. Any byte but 0 is true.
static Tensor bitcast(Builder *b, Tensor x, Dtype dtype) {
  if (x.dtype == DTYPE_BOOL || dtype == DTYPE_BOOL)
    return t_cast(b, x, dtype);
  if (same_type(dtype_type(b, dtype), dtype_type(b, x.dtype)))
    return (Tensor){x.value, dtype, x.shape};
  Loops loops = begin_map(b, x.shape, dtype, TENSORS(x));
  return end_map(b, &loops, s_cast(b, "arith.bitcast", loops.in[0], dtype_type(b, dtype)));
}

static Tensor merge_last_dims(Builder *b, Tensor x) {
  return t_flatten(b, x, x.shape.rank - 2, x.shape.rank);
}

static Tensor group_last_dim(Builder *b, Tensor x, int count) {
  Shape shape = x.shape;
  shape.at[shape.rank - 1] = size_div(b, shape.at[shape.rank - 1], fixed(count));
  shape_push(b, &shape, fixed(count));
  return t_reshape(b, x, shape);
}

static Tensor split_words(Builder *b, Tensor x, Dtype narrow) {
  int last = x.shape.rank;
  Tensor column = t_unsqueeze(b, x, last);
  Shape shape = shape_insert(b, x.shape, last, fixed(stored_bits(x.dtype) / stored_bits(narrow)));
  Loops loops = begin_map(b, shape, narrow, TENSORS(column));
  MlirValue shift = s_from_index(b, s_times(b, loop_index(b, last), stored_bits(narrow)), x.dtype);
  MlirValue part = s_binary(b, "arith.shrui", loops.in[0], shift);
  return merge_last_dims(b, end_map(b, &loops, s_convert(b, part, x.dtype, narrow)));
}

static Tensor join_words(Builder *b, Tensor x, Dtype wide) {
  int count = stored_bits(wide) / stored_bits(x.dtype);
  Tensor groups = group_last_dim(b, x, count);
  Tensors parts = {0};
  for (int i = 0; i < count; i++)
    PUSH(b, parts, t_select(b, groups, x.shape.rank, fixed(i)));
  Loops loops = begin_map(b, parts.at[0].shape, wide, parts);
  MlirValue word = s_int(b, dtype_type(b, wide), 0);
  for (int i = 0; i < count; i++) {
    MlirValue part = s_cast(b, "arith.extui", loops.in[i], dtype_type(b, wide));
    word = s_or(b, word, s_with_int(b, "arith.shli", part, (int64_t)i * stored_bits(x.dtype)));
  }
  return end_map(b, &loops, word);
}

static Tensor reinterpret(Builder *b, Tensor x, Dtype dtype) {
  if (x.dtype == dtype)
    return x;
  if (x.shape.rank == 0 && dtype_in(x.dtype, COMPLEXES) != dtype_in(dtype, COMPLEXES))
    return t_reshape(b, reinterpret(b, t_at_least_1d(b, x), dtype), x.shape);
  if (dtype_in(x.dtype, COMPLEXES))
    return reinterpret(b, merge_last_dims(b, view_as_real(b, x)), dtype);
  if (dtype_in(dtype, COMPLEXES))
    return view_as_complex(b, group_last_dim(b, reinterpret(b, x, real_dtype(dtype)), 2));
  if (stored_bits(x.dtype) == stored_bits(dtype))
    return bitcast(b, x, dtype);
  bool narrows = stored_bits(dtype) < stored_bits(x.dtype);
  Tensor words = bitcast(b, x, word_of(x.dtype));
  return bitcast(b, (narrows ? split_words : join_words)(b, words, word_of(dtype)), dtype);
}

//===- Bytes that a move would change -------------------------------------------------------===//
// A bool keeps only its truth, and a float16 that passes through float32 loses the bit that marks a
// signalling NaN. So the moves that lead up to a view of either are made again, on integers.

static const char moves[] =
    "aten.alias aten.cat aten.clone aten.constant_pad_nd aten.contiguous aten.copy "
    "aten.expand aten.flatten.using_ints aten.flip aten.gather aten.index.Tensor aten.index_select "
    "aten.movedim.int aten.narrow aten.pad aten.permute aten.repeat aten.reshape aten.roll "
    "aten.select.int aten.select_scatter aten.slice.Tensor aten.slice_scatter aten.squeeze "
    "aten.squeeze.dim aten.squeeze.dims aten.stack aten.t aten.tile aten.transpose.int "
    "aten.unflatten.int aten._unsafe_view aten.unsqueeze aten.view aten.where.self";

typedef struct {
  const Args *view;
  int budget; // of ops, since a value that is read twice is followed twice
} Replay;

static Tensor words_of(Builder *b, Replay *r, MlirValue value, Tensor x);

// Replaces the tensor, or each of a list, by its words. False if one has another dtype.
static bool take_words(Builder *b, Replay *r, MlirValue value, Dtype dtype, Item *item) {
  if (item->kind == ITEM_TENSOR && item->tensor.dtype == dtype) {
    item->tensor = words_of(b, r, value, item->tensor);
    return true;
  }
  if (item->kind != ITEM_LIST || !op_is(definer(value), "torch.prim.ListConstruct"))
    return false;
  Items parts = item->items = COPY(b, item->items);
  for (int i = 0; i < parts.count; i++)
    if (!take_words(b, r, operand(definer(value), i), dtype, &parts.at[i]))
      return false;
  return true;
}

static Tensor words_of(Builder *b, Replay *r, MlirValue value, Tensor x) {
  MlirOperation op = definer(value);
  const char *name = op.ptr ? torch_op_name(op) : NULL;
  bool is_view = torch_op_is(op, "aten.view.dtype");
  Tensor plain = bitcast(b, x, word_of(x.dtype));
  if (!name || !(is_view || find_word(moves, name) >= 0) || r->budget-- <= 0)
    return plain;
  Args move = {op, find_schema(b, name), .conversion = r->view->conversion};
  if (is_view) {
    Tensor source = arg_tensor(b, &move, "self");
    if (source.dtype == DTYPE_F16 || source.dtype == DTYPE_BOOL)
      source = words_of(b, r, operand(op, 0), source);
    return t_with_shape(b, reinterpret(b, source, plain.dtype), x.shape);
  }
  Items operands = {0};
  for (int i = 0; i < operand_count(op); i++) {
    const char *argument = move.schema->arguments.at[i].name;
    Item item = operand_item(b, &move, i);
    if (find_word("self|src|other|tensors", argument) >= 0 &&
        !take_words(b, r, operand(op, i), x.dtype, &item))
      return plain;
    if (strcmp(argument, "value") == 0 && item.kind != ITEM_NONE) {
      MlirValue filler = t_item(b, item_operand(b, item), x.dtype);
      filler =
          x.dtype == DTYPE_BOOL ? s_convert(b, filler, x.dtype, plain.dtype) : s_bits(b, filler);
      item = tensor_item(b, t_number(s_convert(b, filler, plain.dtype, DTYPE_I64), DTYPE_I64));
    }
    PUSH(b, operands, item);
  }
  return t_with_shape(b, apply_op(b, &move, name, operands).at[0].tensor, x.shape);
}

//===- The op -------------------------------------------------------------------------------===//

static Tensor view_dtype(Builder *b, const Args *a) {
  Tensor x = arg_tensor(b, a, "self");
  Dtype dtype = arg_dtype(b, a, "dtype", x.dtype);
  require_dtype(b, dtype, ALL_DTYPES);
  if (stored_bits(dtype) != stored_bits(x.dtype))
    require_rank(b, x, "a tensor that is viewed at another width", 1, MAX_RANK);
  int count = stored_bits(dtype) / stored_bits(x.dtype);
  if (count > 1)
    require(b, size_mod(b, x.shape.at[x.shape.rank - 1], fixed(count)), EQ, fixed(0),
            format(b, "the last dim must be a multiple of %d", count));
  enum { MAX_REPLAYED_OPS = 256 };
  if (x.dtype == DTYPE_F16 || x.dtype == DTYPE_BOOL)
    x = words_of(b, &(Replay){a, MAX_REPLAYED_OPS}, operand(a->op, 0), x);
  return reinterpret(b, x, dtype);
}

static const Lowering rows[] = {
    {"aten.view.dtype aten.view_copy.dtype", .lower = view_dtype},
    {"aten.view_as_real", .lower = to_parts},
    {"aten.view_as_complex", .lower = from_parts},
};

const Family reinterpret_family = {"views as another dtype", .stages = TO_LINALG, ROWS(rows),
                                   .takes_limited_dtypes = true};
