// Writes out torch.hop_flex_attention as ordinary ops. Its `score_mod_fn` and `mask_mod_fn` work on
// one score and its position. They are inlined on whole tensors, which broadcast.
#include "Conversion/Lowering.h"
#include "Conversion/TorchToTorch/Build.h"
#include "Conversion/TorchToTorch/Passes.h"
#include "Support/Map.h"

#include <math.h>
#include <mlir-c/BuiltinAttributes.h>
#include <string.h>

enum { RANK = 4, HEADS = 1, LAST = RANK - 1 };
enum { QUERY, KEY, VALUE, SCALE };

static MlirValue build_number(Builder *b, double number) {
  MlirAttribute value = mlirFloatAttrDoubleGet(b->context, f64_type(b), number);
  return build_value_with(b, "torch.constant.float", torch_type(b->context, TORCH_FLOAT),
                          (Values){0}, ATTRS({"value", value}));
}

static MlirValue build_size(Builder *b, MlirValue x, int dim) {
  return build_int_op(b, "aten.size.int", VALUES(x, build_torch_int(b, dim)));
}

static MlirValue build_conversion(Builder *b, MlirValue x, Dtype dtype) {
  return build_tensor_op(b, "prims.convert_element_type", VALUES(x, build_torch_int(b, dtype)));
}

//===- The two functions --------------------------------------------------------------------===//

static bool is_scalar_tensor(MlirValue value) {
  TensorInfo info = tensor_info(type_of(value));
  return torch_kind(type_of(value)) == TORCH_VTENSOR && info.ranked && info.sizes.count == 0;
}

// Whether an op that gives one element gives each element when its operands are whole tensors.
static bool broadcasts(MlirOperation op) {
  static const char others[] =
      "aten.to.dtype aten._to_copy aten.type_as prims.convert_element_type aten.clone aten.alias "
      "aten.detach aten.index.Tensor aten.new_ones aten.new_zeros aten.new_full aten.ones_like "
      "aten.zeros_like aten.full_like";
  const char *name = torch_op_name(op);
  return op_is(op, "torch.prim.ListConstruct") ||
         (name && result_count(op) == 1 && is_scalar_tensor(result(op, 0)) &&
          (is_pointwise(find_rule(name)) || find_word(others, name) >= 0));
}

// An operand of rank 0 would count for less in promotion than the whole tensors beside it.
static void widen_op(Builder *b, MlirOperation op, Map *whole) {
  move_before(b, op);
  if (!broadcasts(op))
    fail(b, "its functions may apply only pointwise ops and indexing to their arguments, not %s",
         op_name(op));
  bool is_list = op_is(op, "torch.prim.ListConstruct");
  for (int i = 0; i < operand_count(op) && !is_list; i++)
    if (is_scalar_tensor(operand(op, i)))
      mlirOperationSetOperand(op, i, build_tensor_op(b, "aten.atleast_1d", VALUES(operand(op, i))));
  if (!is_list)
    mlirValueSetType(result(op, 0), torch_type(b->context, TORCH_VTENSOR));
  map_put(b, whole, result(op, 0).ptr, op.ptr);
}

static MlirOperation find_function(Builder *b, Ops functions, MlirAttribute symbol, int arguments) {
  for (int i = 0; i < functions.count; i++) {
    MlirBlock body = body_of(functions.at[i]);
    if (strcmp(attr_string(get_attr(functions.at[i], "sym_name")), attr_string(symbol)) != 0)
      continue;
    MlirOperation last = mlirBlockGetTerminator(body);
    if (mlirBlockGetNumArguments(body) != arguments || !op_is(last, "func.return") ||
        operand_count(last) != 1 || ops_under(b, functions.at[i]).count != ops_in(b, body).count)
      fail(b, "@%s must take %d tensors, give one, and have no control flow", attr_string(symbol),
           arguments);
    return functions.at[i];
  }
  fail(b, "the module has no function @%s", attr_string(symbol));
}

static MlirValue inline_on_tensors(Builder *b, MlirOperation function, Values arguments) {
  Cursor cursor = b->cursor;
  MlirOperation copy = mlirOperationClone(function);
  Map whole = {0};
  for (int i = 0; i < arguments.count; i++) {
    mlirValueReplaceAllUsesOfWith(mlirBlockGetArgument(body_of(copy), i), arguments.at[i]);
    map_put(b, &whole, arguments.at[i].ptr, copy.ptr);
  }
  Ops ops = ops_in(b, body_of(copy));
  MlirValue value = operand(ops.at[--ops.count], 0);
  for (int i = 0; i < ops.count; i++)
    mlirOperationMoveBefore(ops.at[i], cursor.before);
  mlirOperationDestroy(copy);
  for (int i = 0; i < ops.count; i++) {
    bool reads_whole = false;
    for (int n = 0; n < operand_count(ops.at[i]); n++)
      reads_whole |= map_get(&whole, operand(ops.at[i], n).ptr) != NULL;
    if (torch_op_is(ops.at[i], "aten._assert_tensor_metadata"))
      mlirOperationDestroy(ops.at[i]);
    else if (reads_whole)
      widen_op(b, ops.at[i], &whole);
  }
  move_before(b, cursor.before);
  return value;
}

// The batch, the head, the query's position and the key's, each along its own dim.
static Values build_positions(Builder *b, MlirValue scores, MlirOperation function, int first) {
  Values positions = {0};
  MlirValue none = build_torch_none(b);
  for (int d = 0; d < RANK; d++) {
    MlirValue size = build_size(b, scores, d);
    MlirValue x = build_tensor_op(b, "aten.arange", VALUES(size, none, none, none, none));
    for (int added = d; added < LAST; added++)
      x = build_tensor_op(b, "aten.unsqueeze", VALUES(x, build_torch_int(b, 1)));
    MlirType wanted = type_of(mlirBlockGetArgument(body_of(function), first + d));
    PUSH(b, positions, build_conversion(b, x, tensor_info(wanted).dtype));
  }
  return positions;
}

//===- The op -------------------------------------------------------------------------------===//

static MlirValue for_each_query_head(Builder *b, MlirValue x, MlirValue query) {
  MlirValue heads = build_size(b, query, HEADS);
  MlirValue group = build_int_op(b, "aten.floordiv.int", VALUES(heads, build_size(b, x, HEADS)));
  MlirValue dim = build_torch_int(b, HEADS);
  return build_tensor_op(b, "aten.repeat_interleave.self_int",
                         VALUES(x, group, dim, build_torch_none(b)));
}

static MlirValue build_scores(Builder *b, MlirOperation op, Dtype dtype) {
  MlirValue query = build_conversion(b, operand(op, QUERY), dtype);
  MlirValue key = for_each_query_head(b, build_conversion(b, operand(op, KEY), dtype), query);
  key = build_tensor_op(b, "aten.mT", VALUES(key));
  MlirValue scores = build_tensor_op(b, "aten.matmul", VALUES(query, key));
  if (torch_kind(type_of(operand(op, SCALE))) != TORCH_NONE)
    return build_tensor_op(b, "aten.mul.Scalar", VALUES(scores, operand(op, SCALE)));
  MlirValue root = build_typed_op(b, "aten.sqrt.int", torch_type(b->context, TORCH_FLOAT),
                                  VALUES(build_size(b, query, LAST)));
  return build_tensor_op(b, "aten.div.Scalar", VALUES(scores, root));
}

static MlirValue modify_scores(Builder *b, MlirOperation op, Ops functions, MlirValue scores,
                               Dtype dtype) {
  MlirValue original = scores;
  if (get_attr(op, "score_mod_fn").ptr) {
    MlirOperation function = find_function(b, functions, get_attr(op, "score_mod_fn"), 1 + RANK);
    Values arguments = COPY(b, VALUES(scores));
    APPEND(b, arguments, build_positions(b, original, function, 1));
    scores = build_conversion(b, inline_on_tensors(b, function, arguments), dtype);
    scores = build_tensor_op(b, "aten.expand_as", VALUES(scores, original));
  }
  if (!get_attr(op, "mask_mod_fn").ptr)
    return scores;
  MlirOperation function = find_function(b, functions, get_attr(op, "mask_mod_fn"), RANK);
  MlirValue shown = inline_on_tensors(b, function, build_positions(b, original, function, 0));
  return build_tensor_op(b, "aten.where.ScalarOther",
                         VALUES(shown, scores, build_number(b, -INFINITY)));
}

// PyTorch's op gives its two statistics as logarithms to base 2.
static MlirValue build_statistic(Builder *b, const char *name, MlirValue scores, MlirValue old) {
  if (!is_used(old) || !is_torch_tensor(type_of(old)))
    return build_torch_none(b);
  MlirValue dims = build_int_list(b, INTS(LAST));
  MlirValue x = build_tensor_op(b, name, VALUES(scores, dims, build_torch_bool(b, false)));
  return build_typed_op(b, "aten.div.Scalar", type_of(old), VALUES(x, build_number(b, M_LN2)));
}

static void expand_op(Builder *b, MlirOperation op, Ops functions) {
  move_before(b, op);
  b->subject = torch_op_name(op);
  for (int i = QUERY; i <= VALUE; i++) {
    TensorInfo info = tensor_info(type_of(operand(op, i)));
    if (info.sizes.count != RANK || info.dtype == DTYPE_UNKNOWN || !dtype_in(info.dtype, FLOATS))
      fail(b, "the query, the key and the value must be floats with %d dims", RANK);
  }
  Dtype dtype = tensor_info(type_of(operand(op, QUERY))).dtype, wide = compute_dtype(dtype);
  MlirValue scores = modify_scores(b, op, functions, build_scores(b, op, wide), wide);
  MlirValue last = build_torch_int(b, LAST);
  MlirValue weights =
      build_tensor_op(b, "aten._safe_softmax", VALUES(scores, last, build_torch_none(b)));
  MlirValue value = build_conversion(b, operand(op, VALUE), wide);
  value = for_each_query_head(b, value, operand(op, QUERY));
  MlirValue output = build_tensor_op(b, "aten.matmul", VALUES(weights, value));
  output = build_torch_cast(b, build_conversion(b, output, dtype), type_of(result(op, 0)));
  MlirValue total = build_statistic(b, "aten.logsumexp", scores, result(op, 1));
  replace_op(op, VALUES(output, total, build_statistic(b, "aten.amax", scores, result(op, 2))));
}

void expand_flex_attention(Builder *b, MlirOperation module) {
  Ops ops = only_listed(b, ops_under(b, module), "torch.hop_flex_attention");
  for (int i = 0; i < ops.count; i++)
    expand_op(b, ops.at[i], functions_in(b, module));
}
