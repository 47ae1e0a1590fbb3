// Folds ops whose result is a constant or an existing value, and removes decided control flow.
#include "Dialect/Torch/Ops.h"
#include "Support/Inspect.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>

static const Folded no_fold = {0};

static Folded to_value(MlirValue value) { return (Folded){.value = value}; }

static Folded to_size(MlirOperation op, int64_t size) {
  MlirType i64 = mlirIntegerTypeGet(mlirOperationGetContext(op), 64);
  return size == DYNAMIC ? no_fold : (Folded){mlirIntegerAttrGet(i64, size)};
}

static Folded to_bool(MlirOperation op, bool truth) {
  return (Folded){mlirBoolAttrGet(mlirOperationGetContext(op), truth)};
}

static TensorInfo self_of(MlirOperation op) { return tensor_info(type_of(operand(op, 0))); }

// Reads a constant index that may count from the end, and says whether it is in range.
static bool match_index(MlirValue value, int count, int64_t *index) {
  if (!match_torch_int(value, index) || *index < -count || *index >= count)
    return false;
  *index += *index < 0 ? count : 0;
  return true;
}

//===- What types know ----------------------------------------------------------------------===//

static Folded size_at(MlirOperation op, TensorInfo tensor, MlirValue dim) {
  int64_t index = 0;
  return match_index(dim, tensor.sizes.count, &index) ? to_size(op, tensor.sizes.at[index])
                                                      : no_fold;
}

static Folded fold_size(MlirOperation op) { return size_at(op, self_of(op), operand(op, 1)); }

static Folded fold_rank(MlirOperation op) {
  return self_of(op).ranked ? to_size(op, self_of(op).sizes.count) : no_fold;
}

static Folded fold_numel(MlirOperation op) {
  TensorInfo self = self_of(op);
  int64_t product = 1;
  for (int i = 0; i < self.sizes.count; i++)
    if (self.sizes.at[i] == DYNAMIC || __builtin_mul_overflow(product, self.sizes.at[i], &product))
      return no_fold;
  return self.ranked ? to_size(op, product) : no_fold;
}

static Folded fold_dtype(MlirOperation op) {
  return self_of(op).dtype == DTYPE_UNKNOWN ? no_fold : to_size(op, self_of(op).dtype);
}

static Folded fold_is_floating(MlirOperation op) {
  const DtypeInfo *dtype = dtype_info(self_of(op).dtype);
  return dtype ? to_bool(op, dtype->category == CATEGORY_FLOAT) : no_fold;
}

// The kind of what an optional, a union or an `any` holds, where a derefine shows it.
static TorchKind held_kind(MlirValue value) {
  if (op_is(definer(value), "torch.derefine"))
    value = operand(definer(value), 0);
  TorchKind kind = torch_kind(type_of(value));
  return kind == TORCH_OPTIONAL || kind == TORCH_UNION || kind == TORCH_ANY ? NOT_TORCH : kind;
}

static Folded fold_is_none(MlirOperation op) {
  TorchKind x = held_kind(operand(op, 0)), y = held_kind(operand(op, 1));
  if (!x || !y || (x != TORCH_NONE && y != TORCH_NONE))
    return no_fold;
  return to_bool(op, (x == y) == torch_op_is(op, "aten.__is__"));
}

//===- Lists and tuples ---------------------------------------------------------------------===//

// The op that lists the elements of the first operand, or null.
static MlirOperation constructor_of(MlirOperation op) {
  MlirOperation source = definer(operand(op, 0));
  bool lists =
      op_is(source, "torch.prim.ListConstruct") || op_is(source, "torch.prim.TupleConstruct");
  return lists ? source : (MlirOperation){0};
}

static Folded fold_length(MlirOperation op) {
  MlirOperation source = definer(operand(op, 0));
  if (torch_op_is(source, "aten.size"))
    return fold_rank(source);
  return constructor_of(op).ptr ? to_size(op, operand_count(source)) : no_fold;
}

static Folded fold_item(MlirOperation op) {
  MlirOperation source = definer(operand(op, 0));
  if (torch_op_is(source, "aten.size"))
    return size_at(op, self_of(source), operand(op, 1));
  int64_t index = 0;
  if (!constructor_of(op).ptr || !match_index(operand(op, 1), operand_count(source), &index))
    return no_fold;
  return to_value(operand(source, (int)index));
}

//===- Ops that change nothing --------------------------------------------------------------===//

static Folded fold_constant(MlirOperation op) {
  MlirAttribute value = get_attr(op, "value");
  return (Folded){value.ptr ? value : mlirTypeAttrGet(type_of(result(op, 0)))};
}

// A new reference to a mutable tensor is not the old one, so only values are forwarded.
static Folded fold_identity(MlirOperation op) {
  return torch_kind(type_of(operand(op, 0))) == TORCH_TENSOR ? no_fold : to_value(operand(op, 0));
}

// A cast gives its operand if that has the type, or else what a cast before it started from.
static Folded fold_cast(MlirOperation op) {
  MlirValue value = operand(op, 0);
  MlirOperation source = definer(value);
  bool undoes = op_is(source, "torch.tensor_static_info_cast") || op_is(source, "torch.derefine") ||
                (op_in_dialect(source, "torch_c") && op_in_dialect(op, "torch_c"));
  return to_value(
      same_type(type_of(value), type_of(result(op, 0))) || !undoes ? value : operand(source, 0));
}

static Folded fold_to_dtype(MlirOperation op) {
  int64_t dtype = 0;
  bool copies = true;
  bool keeps = match_torch_int(operand(op, 1), &dtype) && dtype_info(dtype) &&
               dtype == self_of(op).dtype && match_torch_bool(operand(op, 3), &copies) && !copies &&
               torch_kind(type_of(operand(op, 4))) == TORCH_NONE;
  return keeps ? fold_identity(op) : no_fold;
}

// Whether the second operand lists, for each dimension of the first, its size or its number.
static bool lists_each(MlirOperation op, bool sizes) {
  TensorInfo self = self_of(op);
  MlirOperation list = definer(operand(op, 1));
  if (!self.ranked || !op_is(list, "torch.prim.ListConstruct") ||
      operand_count(list) != self.sizes.count)
    return false;
  for (int i = 0; i < self.sizes.count; i++) {
    int64_t number = 0;
    if (!match_torch_int(operand(list, i), &number) || number < 0 ||
        number != (sizes ? self.sizes.at[i] : i))
      return false;
  }
  return true;
}

static Folded fold_view(MlirOperation op) {
  return lists_each(op, true) ? fold_identity(op) : no_fold;
}

static Folded fold_permute(MlirOperation op) {
  return lists_each(op, false) ? fold_identity(op) : no_fold;
}

//===- The folder ---------------------------------------------------------------------------===//

// Proposes what an op's one result is. A value is taken only if it has the result's type.
typedef Folded Folder(MlirOperation op);

static const struct {
  const char *ops;
  Folder *fold;
} folders[] = {
    {"aten.size.int aten.sym_size.int", .fold = fold_size},
    {"aten.dim", .fold = fold_rank},
    {"aten.numel aten.sym_numel", .fold = fold_numel},
    {"prim.dtype", .fold = fold_dtype},
    {"aten.is_floating_point", .fold = fold_is_floating},
    {"aten.__is__ aten.__isnot__", .fold = fold_is_none},
    {"aten.len.t", .fold = fold_length},
    {"aten.__getitem__.t prim.TupleIndex", .fold = fold_item},
    {"derefine prim.unchecked_cast tensor_static_info_cast", .fold = fold_cast},
    {"aten.alias aten.detach aten.Int.Scalar aten.Float.Scalar", .fold = fold_identity},
    {"aten.to.dtype", .fold = fold_to_dtype},
    {"aten.view aten._unsafe_view aten.reshape aten.expand aten.broadcast_to", .fold = fold_view},
    {"aten.permute", .fold = fold_permute},
};

static Folder *find_folder(MlirOperation op) {
  if (op_in_dialect(op, "torch_c"))
    return operand_count(op) ? fold_cast : NULL;
  const char *name = torch_op_name(op);
  for (int i = 0; i < COUNT(folders); i++)
    if (find_word(folders[i].ops, name) >= 0)
      return folders[i].fold;
  const StructuralOp *structural = find_structural_op(op_name(op));
  return structural && (structural->info.traits & TRAIT_CONSTANT) ? fold_constant : NULL;
}

static bool fold_unpack(MlirOperation op, Folded *results) {
  MlirOperation source = constructor_of(op);
  bool fits = source.ptr && operand_count(source) == result_count(op);
  for (int i = 0; fits && i < result_count(op); i++) {
    results[i] = to_value(operand(source, i));
    fits = same_type(type_of(results[i].value), type_of(result(op, i)));
  }
  return fits;
}

bool fold_torch_op(MlirOperation op, const MlirAttribute *constants, Folded *results) {
  for (int i = 0; i < operand_count(op); i++)
    if (is_changed_list(operand(op, i)))
      return false;
  if (op_in_dialect(op, "torch")) {
    results[0].constant = fold_scalar_op(op, constants);
    if (results[0].constant.ptr)
      return true;
  }
  if (op_is(op, "torch.prim.ListUnpack") || op_is(op, "torch.prim.TupleUnpack"))
    return fold_unpack(op, results);
  Folder *fold = find_folder(op);
  *results = fold ? fold(op) : no_fold;
  return results->constant.ptr ||
         (results->value.ptr && same_type(type_of(results->value), type_of(result(op, 0))));
}

//===- Decided control flow -----------------------------------------------------------------===//

typedef struct {
  MlirOperation op;
  MlirRewriterBase rewriter;
  bool changed;
} Rewrite;

// Replaces the op with the operands of `source` from `first` on, each cast to its result's type.
static void replace_with_operands(Builder *b, Rewrite *rewrite, MlirOperation source, int first) {
  move_before(b, rewrite->op);
  Values values = {0};
  for (int i = 0; i < result_count(rewrite->op); i++)
    PUSH(b, values,
         build_torch_cast(b, operand(source, first + i), type_of(result(rewrite->op, i))));
  mlirRewriterBaseReplaceOpWithValues(rewrite->rewriter, rewrite->op, values.count, values.at);
  rewrite->changed = true;
}

static void simplify_step(Builder *b, void *data) {
  Rewrite *rewrite = data;
  MlirOperation op = rewrite->op;
  bool truth = true;
  if (op_is(op, "torch.prim.Loop")) {
    int64_t trips = 1;
    match_torch_int(operand(op, 0), &trips);
    match_torch_bool(operand(op, 1), &truth);
    if (trips <= 0 || !truth)
      replace_with_operands(b, rewrite, op, 2);
  } else if (op_is(op, "torch.prim.If") && match_torch_bool(operand(op, 0), &truth)) {
    Ops taken = ops_in(b, region_block(op, truth ? 0 : 1));
    for (int i = 0; i + 1 < taken.count; i++)
      mlirRewriterBaseMoveOpBefore(rewrite->rewriter, taken.at[i], op);
    replace_with_operands(b, rewrite, taken.at[taken.count - 1], 0);
  } else if (op_is(op, "torch.runtime.assert") && match_torch_bool(operand(op, 0), &truth) &&
             truth) {
    replace_with_operands(b, rewrite, op, 0);
  }
}

bool simplify_torch_op(MlirOperation op, MlirRewriterBase rewriter) {
  Rewrite rewrite = {op, rewriter};
  return with_builder(op, simplify_step, &rewrite) && rewrite.changed;
}
