// torch-scalarize-shapes: ONNX keeps sizes and dims in small tensors. Where an int is read from
// one, this computes it from ints instead, so that it can be a constant or a symbolic size.
#include "Conversion/TorchToTorch/Build.h"
#include "Conversion/TorchToTorch/Passes.h"
#include "Shim/Resources.h"
#include "Support/Map.h"

#include <mlir-c/BuiltinAttributes.h>
#include <string.h>

enum { MAX_ELEMENTS_TRACED = 64, MAX_TRACE_DEPTH = 64 };

typedef struct {
  Map known; // a tensor to its elements, which are none if they are not known
  int depth;
} Tracer;

static Values elements_of(Builder *b, Tracer *t, MlirValue tensor);

// The size of a vector, or 1 for a tensor with one element, of int64 or bool. Else 0.
static int64_t traced_count(MlirValue tensor) {
  TensorInfo info = tensor_info(type_of(tensor));
  if (torch_kind(type_of(tensor)) != TORCH_VTENSOR || !info.ranked || info.sizes.count > 1 ||
      (info.dtype != DTYPE_I64 && info.dtype != DTYPE_BOOL))
    return 0;
  int64_t count = info.sizes.count ? info.sizes.at[0] : 1;
  return count > 0 && count <= MAX_ELEMENTS_TRACED ? count : 0;
}

static bool is_int(MlirValue value) { return torch_kind(type_of(value)) == TORCH_INT; }

//===- Sources -------------------------------------------------------------------------------===//

static Values literal(Builder *b, Tracer *t, MlirOperation op) {
  (void)t;
  MlirAttribute value = get_attr(op, "value");
  bool holds_bools = tensor_info(type_of(result(op, 0))).dtype == DTYPE_BOOL;
  const char *bytes = resource_name(value) ? resource_bytes(value).data : NULL;
  Values elements = {0};
  for (int64_t i = 0; i < traced_count(result(op, 0)) && (bytes || !resource_name(value)); i++) {
    int64_t number = 0;
    if (holds_bools)
      number = bytes ? bytes[i] != 0 : mlirDenseElementsAttrGetBoolValue(value, i);
    else if (bytes)
      memcpy(&number, bytes + (i * sizeof number), sizeof number);
    else
      number = mlirDenseElementsAttrGetInt64Value(value, i);
    PUSH(b, elements, build_torch_int(b, number));
  }
  return elements;
}

static Values repeated(Builder *b, MlirValue number, int64_t count) {
  Values elements = {0};
  while (is_int(number) && elements.count < count)
    PUSH(b, elements, number);
  return elements;
}

static Values from_number(Builder *b, Tracer *t, MlirOperation op) {
  (void)t;
  return repeated(b, operand(op, torch_op_is(op, "aten.full")), traced_count(result(op, 0)));
}

static Values from_list(Builder *b, Tracer *t, MlirOperation op) {
  (void)t;
  MlirOperation list = list_constructor(operand(op, 0));
  bool has_ints = list.ptr && operand_count(list) && is_int(operand(list, 0));
  return has_ints ? operands_of(b, list) : (Values){0};
}

static Values sizes(Builder *b, Tracer *t, MlirOperation op) {
  (void)t;
  TensorInfo info = tensor_info(type_of(operand(op, 0)));
  Values elements = {0};
  for (int d = 0; d < info.sizes.count && !is_mutable(operand(op, 0)); d++) {
    MlirValue size = build_torch_int(b, info.sizes.at[d] == DYNAMIC ? d : info.sizes.at[d]);
    if (info.sizes.at[d] == DYNAMIC)
      size = build_int_op(b, "aten.size.int", VALUES(operand(op, 0), size));
    PUSH(b, elements, size);
  }
  return elements;
}

//===- Movement ------------------------------------------------------------------------------===//

static Values same(Builder *b, Tracer *t, MlirOperation op) {
  return elements_of(b, t, operand(op, 0));
}

static Values pick(Builder *b, Tracer *t, MlirOperation op) {
  Values all = same(b, t, op), picked = {0};
  MlirValue index = operand(op, 2);
  Values indices = is_int(index) ? VALUES(index) : elements_of(b, t, index);
  for (int i = 0; i < indices.count; i++) {
    int64_t position = 0;
    if (!match_torch_int(indices.at[i], &position) || position >= all.count ||
        position < (is_int(index) ? -all.count : 0))
      return (Values){0};
    PUSH(b, picked, all.at[position < 0 ? position + all.count : position]);
  }
  return picked;
}

static Values slice(Builder *b, Tracer *t, MlirOperation op) {
  Values all = same(b, t, op);
  int64_t start = 0, step = 0, count = traced_count(result(op, 0));
  bool has_start =
      match_torch_int(operand(op, 2), &start) || torch_kind(type_of(operand(op, 2))) == TORCH_NONE;
  if (!has_start || !match_torch_int(operand(op, 4), &step) || step != 1)
    return (Values){0};
  start = start >= 0 ? start : start < -all.count ? 0 : start + all.count;
  return start <= all.count - count ? (Values){all.at + start, (int)count} : (Values){0};
}

static Values join(Builder *b, Tracer *t, MlirOperation op) {
  MlirOperation list = list_constructor(operand(op, 0));
  Values joined = {0};
  for (int i = 0; list.ptr && i < operand_count(list); i++)
    APPEND(b, joined, elements_of(b, t, operand(list, i)));
  return joined;
}

//===- Arithmetic ----------------------------------------------------------------------------===//

// Each of an operand's elements, broadcast to the result's size.
static Values broadcast(Builder *b, Tracer *t, MlirOperation op, int position) {
  MlirValue value = operand(op, position);
  Values elements = is_int(value) ? VALUES(value) : elements_of(b, t, value);
  int64_t count = traced_count(result(op, 0));
  if (elements.count == 1)
    return repeated(b, elements.at[0], count);
  return elements.count == count ? elements : (Values){0};
}

// A tensor's arithmetic wraps, and an int's does not. They agree on sizes and on small constants.
static bool is_small(MlirValue number, int depth) {
  enum { LIMIT = 1 << 30, MAX_DEPTH = 6 };
  int64_t constant = 0;
  if (match_torch_int(number, &constant))
    return constant > -LIMIT && constant < LIMIT;
  MlirOperation op = definer(number);
  if (is_listed(op, "torch.aten.add.int torch.aten.sub.int torch.aten.mul.int") &&
      depth < MAX_DEPTH)
    return is_small(operand(op, 0), depth + 1) && is_small(operand(op, 1), depth + 1);
  return is_listed(op, "torch.aten.size.int torch.aten.dim torch.aten.numel torch.aten.Int.bool");
}

static MlirValue compute(Builder *b, const char *stem, MlirValue x, MlirValue y) {
  bool compares = find_word("add sub mul", stem) < 0;
  if (!compares && (!is_small(x, 0) || !is_small(y, 0)))
    return (MlirValue){0};
  int64_t p = 0, q = 0;
  if (match_torch_int(x, &p) && match_torch_int(y, &q)) {
    const int64_t answers[] = {compares ? 0 : p + q,
                               compares ? 0 : p - q,
                               compares ? 0 : p * q,
                               p == q,
                               p != q,
                               p<q, p <= q, p>
                                   q,
                               p >= q};
    return build_torch_int(b, answers[find_word("add sub mul eq ne lt le gt ge", stem)]);
  }
  const char *name = format(b, "aten.%s.int", stem);
  if (!compares)
    return build_int_op(b, name, VALUES(x, y));
  return build_int_op(b, "aten.Int.bool", VALUES(build_bool_op(b, name, VALUES(x, y))));
}

static Values binary(Builder *b, Tracer *t, MlirOperation op) {
  const char *stem = torch_op_name(op) + strlen("aten.");
  stem = format(b, "%.*s", (int)strcspn(stem, "."), stem);
  bool gives_bools = tensor_info(type_of(result(op, 0))).dtype == DTYPE_BOOL;
  int64_t alpha = 1;
  if (operand_count(op) > 2 && (!match_torch_int(operand(op, 2), &alpha) || alpha != 1))
    return (Values){0};
  Values x = broadcast(b, t, op, 0), y = broadcast(b, t, op, 1), elements = {0};
  for (int i = 0; i < x.count && i < y.count && gives_bools == (find_word("add sub mul", stem) < 0);
       i++) {
    MlirValue element = compute(b, stem, x.at[i], y.at[i]);
    if (element.ptr)
      PUSH(b, elements, element);
  }
  return elements;
}

static Values choose(Builder *b, Tracer *t, MlirOperation op) {
  Values conditions = broadcast(b, t, op, 0), chosen = {0};
  for (int i = 0; i < conditions.count; i++) {
    int64_t holds = 0;
    Values side = match_torch_int(conditions.at[i], &holds) ? broadcast(b, t, op, holds ? 1 : 2)
                                                            : (Values){0};
    if (side.count)
      PUSH(b, chosen, side.at[i]);
  }
  return chosen;
}

//===- The pass ------------------------------------------------------------------------------===//

// A rule that gives fewer elements than the result has does not know them.
static const struct {
  const char *ops;
  Values (*trace)(Builder *b, Tracer *t, MlirOperation op);
  bool gives_bools; // else it is used only for a result of int64
} rules[] = {
    {"vtensor.literal", .trace = literal, .gives_bools = true},
    {"prim.NumToTensor.Scalar aten.tensor.int aten.full", .trace = from_number},
    {"aten.tensor", .trace = from_list},
    {"aten._shape_as_tensor", .trace = sizes},
    {"tensor_static_info_cast aten.unsqueeze aten.squeeze aten.squeeze.dim aten.view aten.reshape "
     "aten.flatten.using_ints aten.clone aten.to.dtype",
     .trace = same},
    {"aten.select.int aten.index_select", .trace = pick},
    {"aten.slice.Tensor", .trace = slice},
    {"aten.cat", .trace = join},
    {"aten.add.Tensor aten.add.Scalar aten.sub.Tensor aten.sub.Scalar aten.mul.Tensor "
     "aten.mul.Scalar aten.eq.Tensor aten.eq.Scalar aten.ne.Tensor aten.ne.Scalar aten.lt.Tensor "
     "aten.lt.Scalar aten.le.Tensor aten.le.Scalar aten.gt.Tensor aten.gt.Scalar aten.ge.Tensor "
     "aten.ge.Scalar",
     .trace = binary, .gives_bools = true},
    {"aten.where.self", .trace = choose},
};

// The ints are built where the tensor is, so they can stand wherever it does.
static Values elements_of(Builder *b, Tracer *t, MlirValue tensor) {
  Values *elements = map_get(&t->known, tensor.ptr);
  MlirOperation op = definer(tensor);
  const char *name = torch_op_name(op);
  if (elements || !name || !traced_count(tensor) || t->depth == MAX_TRACE_DEPTH)
    return elements ? *elements : (Values){0};
  elements = NEW(b, Values, 1);
  Cursor saved = move_before(b, op);
  t->depth++;
  for (int i = 0; i < COUNT(rules); i++)
    if (find_word(rules[i].ops, name) >= 0 &&
        (rules[i].gives_bools || tensor_info(type_of(tensor)).dtype == DTYPE_I64))
      *elements = rules[i].trace(b, t, op);
  t->depth--;
  b->cursor = saved;
  if (elements->count != traced_count(tensor))
    *elements = (Values){0};
  map_put(b, &t->known, tensor.ptr, elements);
  return *elements;
}

void scalarize_shapes(Builder *b, MlirOperation root) {
  Ops reads = only_listed(b, ops_under(b, root),
                          "torch.aten.item torch.aten.Int.Tensor torch.aten._local_scalar_dense");
  Tracer tracer = {0};
  Ops replaced = {0};
  for (int i = 0; i < reads.count; i++) {
    MlirValue number = result(reads.at[i], 0);
    Values elements =
        is_int(number) ? elements_of(b, &tracer, operand(reads.at[i], 0)) : (Values){0};
    if (elements.count != 1)
      continue;
    mlirValueReplaceAllUsesOfWith(number, elements.at[0]);
    PUSH(b, replaced, reads.at[i]);
  }
  for (int i = 0; i < replaced.count; i++)
    mlirOperationDestroy(replaced.at[i]);
}
