// Checks each op against its schema, and the structural ops against their further rules.
#include "Dialect/Torch/Ops.h"
#include "Shim/Resources.h"
#include "Support/Inspect.h"

#include <inttypes.h>
#include <mlir-c/AffineMap.h>
#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <string.h>

//===- Schemas ------------------------------------------------------------------------------===//

static bool accepts(Parameter wanted, MlirType type) {
  TorchKind kind = torch_kind(type);
  Types inner = contained_types(type);
  if (wanted.kind == TORCH_ANY && !wanted.is_list)
    return kind != NOT_TORCH;
  if (wanted.is_optional && kind == TORCH_NONE)
    return true;
  if (wanted.is_optional && kind == TORCH_OPTIONAL)
    return accepts(wanted, inner.at[0]);
  if (wanted.is_list) {
    Parameter element = {.kind = wanted.kind, .is_optional = wanted.has_optional_elements};
    return kind == TORCH_LIST && accepts(element, inner.at[0]);
  }
  if (wanted.kind == TORCH_VTENSOR)
    return is_torch_tensor(type);
  if (wanted.kind == TORCH_NUMBER)
    return is_subtype(type, torch_type(mlirTypeGetContext(type), TORCH_NUMBER));
  return kind == wanted.kind;
}

// PyTorch takes a number as `self` here, and torch-mlir's importer leaves it so in `n - x`.
static bool is_wrapped_number(MlirOperation op, Values values, int position) {
  return is_listed(op, "torch.aten.add.Tensor torch.aten.sub.Tensor torch.aten.mul.Tensor "
                       "torch.aten.div.Tensor torch.aten.div.Tensor_mode") &&
         position == 0 && values.count > 1 && is_torch_tensor(type_of(values.at[1])) &&
         accepts((Parameter){.kind = TORCH_NUMBER}, type_of(values.at[0]));
}

static void verify_values(Builder *b, MlirOperation op, const char *role, Values values,
                          const char *list) {
  Parameters wanted = parse_parameters(b, list);
  bool is_open = wanted.count && strcmp(wanted.at[wanted.count - 1].type, "...") == 0;
  int fixed = wanted.count - is_open;
  // PT2E's ops gained this operand late, and torch-mlir's IR often has them without it.
  if (values.count == fixed - 1 && strcmp(wanted.at[values.count].name, "out_dtype") == 0 &&
      strncmp(torch_op_name(op), "quantized_decomposed.", strlen("quantized_decomposed.")) == 0)
    fixed--;
  if (values.count < fixed || (values.count > fixed && !is_open))
    REJECT(b, op, "expects %s%d %s%s (%s), but has %d", is_open ? "at least " : "", fixed, role,
           fixed == 1 ? "" : "s", list ? list : "", values.count);
  for (int i = 0; i < values.count; i++) {
    Parameter parameter = wanted.at[i < fixed ? i : fixed];
    // A backward op leaves out the gradients that were not asked for.
    parameter.is_optional |= strcmp(role, "result") == 0 && fixed > 1;
    if (accepts(parameter, type_of(values.at[i])) || is_wrapped_number(op, values, i))
      continue;
    const char *which = *parameter.name ? format(b, "'%s'", parameter.name) : format(b, "#%d", i);
    REJECT(b, op, "%s %s must be %s, but is %s", role, which,
           i < fixed ? parameter.type : "of a torch type", type_text(b, type_of(values.at[i])));
  }
}

static void verify_signature(Builder *b, MlirOperation op, const char *arguments,
                             const char *results, int regions) {
  verify_values(b, op, "operand", operands_of(b, op), arguments);
  verify_values(b, op, "result", results_of(b, op), results);
  if (regions >= 0 && mlirOperationGetNumRegions(op) != regions)
    REJECT(b, op, "expects %d region(s), but has %d", regions, (int)mlirOperationGetNumRegions(op));
}

static void verify_step(Builder *b, void *data) {
  MlirOperation op = *(MlirOperation *)data;
  const StructuralOp *structural = find_structural_op(op_name(op));
  if (structural) {
    verify_signature(b, op, structural->arguments, structural->results, structural->regions);
    if (structural->verify)
      structural->verify(b, op);
  }
  const char *name = torch_op_name(op);
  const SchemaRow *row = name ? find_schema_row(name) : NULL;
  if (row)
    verify_signature(b, op, row->arguments, row->results, 0);
  if (changes_list(op))
    verify_list_change(b, op);
}

bool verify_torch_op(MlirOperation op) { return with_builder(op, verify_step, &op); }

//===- Attributes ---------------------------------------------------------------------------===//

static MlirAttribute require_attr(Builder *b, MlirOperation op, const char *name,
                                  bool (*is_right)(MlirAttribute), const char *description) {
  MlirAttribute attr = get_attr(op, name);
  if (!attr.ptr || !is_right(attr))
    REJECT(b, op, "attribute '%s' must be %s", name, description);
  return attr;
}

static bool is_i64_attr(MlirAttribute attr) {
  return mlirAttributeIsAInteger(attr) &&
         same_type(mlirAttributeGetType(attr),
                   mlirIntegerTypeGet(mlirAttributeGetContext(attr), 64));
}

static bool is_f64_attr(MlirAttribute attr) {
  return mlirAttributeIsAFloat(attr) && mlirTypeIsAF64(mlirAttributeGetType(attr));
}

static bool is_number_attr(MlirAttribute attr) { return is_i64_attr(attr) || is_f64_attr(attr); }

static bool is_tensor_attr(MlirAttribute attr) {
  return (mlirAttributeIsADenseElements(attr) || resource_name(attr)) &&
         mlirTypeIsARankedTensor(mlirAttributeGetType(attr)) &&
         mlirShapedTypeHasStaticShape(mlirAttributeGetType(attr));
}

void verify_constant(Builder *b, MlirOperation op) {
  static const struct {
    bool (*is_right)(MlirAttribute);
    const char *description;
  } rules[] = {
      [TORCH_INT] = {.is_right = is_i64_attr, .description = "an i64"},
      [TORCH_FLOAT] = {.is_right = is_f64_attr, .description = "an f64"},
      [TORCH_BOOL] = {.is_right = mlirAttributeIsABool, .description = "true or false"},
      [TORCH_NUMBER] = {.is_right = is_number_attr, .description = "an i64 or an f64"},
      [TORCH_STR] = {.is_right = mlirAttributeIsAString, .description = "a string"},
      [TORCH_DEVICE] = {.is_right = mlirAttributeIsAString, .description = "a string"},
  };
  MlirType type = type_of(result(op, 0));
  if (!constant_op_for(type) || !op_is(op, constant_op_for(type)))
    REJECT(b, op, "cannot give %s", type_text(b, type));
  TorchKind kind = torch_kind(type);
  require_attr(b, op, "value", rules[kind].is_right, rules[kind].description);
}

// Whether a builtin tensor type could hold the same tensor as a torch one. Signless integers
// match either signedness.
static bool mirrors_tensor(Builder *b, MlirType builtin, MlirType torch) {
  if (!mlirTypeIsATensor(builtin))
    return false;
  TensorInfo info = tensor_info(torch);
  TensorInfo mirror = {mlirTypeIsARankedTensor(builtin), .dtype = info.dtype};
  if (mirror.ranked)
    mirror.sizes = shape_of_type(b, builtin);
  if (!same_type(element_type(builtin), builtin_element_type(b->context, info.dtype)))
    mirror.dtype = dtype_of_element(element_type(builtin));
  return mirror.dtype != DTYPE_UNKNOWN && tensors_compatible(mirror, info);
}

static void verify_resource_size(Builder *b, MlirOperation op, MlirAttribute value) {
  MlirStringRef blob = resource_bytes(value);
  MlirType type = mlirAttributeGetType(value);
  Ints shape = shape_of_type(b, type);
  size_t bytes = ((size_t)dtype_info(dtype_of_element(element_type(type)))->bits + 7) / 8;
  for (int i = 0; i < shape.count; i++)
    if (__builtin_mul_overflow(bytes, shape.at[i], &bytes))
      REJECT(b, op, "holds too many elements");
  if (blob.data && blob.length != bytes)
    REJECT(b, op, "needs %zu bytes for %s, but resource '%s' has %zu", bytes, type_text(b, type),
           resource_name(value), blob.length);
}

void verify_literal(Builder *b, MlirOperation op) {
  MlirAttribute value = require_attr(b, op, "value", is_tensor_attr, "a dense tensor or resource");
  MlirType held = mlirAttributeGetType(value), type = type_of(result(op, 0));
  TorchKind kind = op_is(op, "torch.vtensor.literal") ? TORCH_VTENSOR : TORCH_TENSOR;
  if (torch_kind(type) != kind || !mirrors_tensor(b, held, type))
    REJECT(b, op, "holds %s, so it cannot give %s", type_text(b, held), type_text(b, type));
  verify_resource_size(b, op, value);
}

// For an op whose one attribute is a string.
void verify_text(Builder *b, MlirOperation op) {
  const char *name = find_structural_op(op_name(op))->info.attributes[0];
  require_attr(b, op, name, mlirAttributeIsAString, "a string");
}

void verify_flex_attention(Builder *b, MlirOperation op) {
  static const char *const functions[] = {"score_mod_fn", "mask_mod_fn"};
  for (int i = 0; i < COUNT(functions); i++)
    if (get_attr(op, functions[i]).ptr)
      require_attr(b, op, functions[i], mlirAttributeIsAFlatSymbolRef, "a function's name");
}

void verify_object_graph(Builder *b, MlirOperation op) { REJECT(b, op, OBJECT_GRAPH_REFUSAL); }

void verify_symbolic_int(Builder *b, MlirOperation op) {
  require_attr(b, op, "symbol_name", mlirAttributeIsAString, "a string");
  int64_t least = mlirIntegerAttrGetValueInt(require_attr(b, op, "min_val", is_i64_attr, "an i64"));
  int64_t most = mlirIntegerAttrGetValueInt(require_attr(b, op, "max_val", is_i64_attr, "an i64"));
  if (least > most)
    REJECT(b, op, "has the empty range from %" PRId64 " to %" PRId64, least, most);
}

void verify_symbolic_shape(Builder *b, MlirOperation op) {
  MlirAffineMap map = mlirAffineMapAttrGetValue(
      require_attr(b, op, "shape_expressions", mlirAttributeIsAAffineMap, "an affine map"));
  int symbols = operand_count(op) - 1;
  if (mlirAffineMapGetNumDims(map) != 0 || mlirAffineMapGetNumSymbols(map) != symbols)
    REJECT(b, op, "needs a map with no dimensions and %d symbol(s)", symbols);
  for (int i = 1; i <= symbols; i++)
    if (!op_is(definer(operand(op, i)), "torch.symbolic_int"))
      REJECT(b, op, "symbol #%d must come from torch.symbolic_int", i - 1);
  TensorInfo info = tensor_info(type_of(operand(op, 0)));
  if (info.ranked && mlirAffineMapGetNumResults(map) != info.sizes.count)
    REJECT(b, op, "gives %d size(s) for a tensor of rank %d", (int)mlirAffineMapGetNumResults(map),
           info.sizes.count);
}

//===- Lists and tuples ---------------------------------------------------------------------===//

static void require_fit(Builder *b, MlirOperation op, const char *what, Types given, Types wanted) {
  if (given.count != wanted.count)
    REJECT(b, op, "expects %d %s(s), but has %d", wanted.count, what, given.count);
  for (int i = 0; i < given.count; i++)
    if (!is_subtype(given.at[i], wanted.at[i]))
      REJECT(b, op, "%s #%d is %s, which does not fit %s", what, i, type_text(b, given.at[i]),
             type_text(b, wanted.at[i]));
}

static Types operand_types(Builder *b, MlirOperation op, int first) {
  return types_of(b, operands_from(b, op, first));
}

static Types result_types(Builder *b, MlirOperation op) { return types_of(b, results_of(b, op)); }

// The types of a tuple's elements, or of `count` elements of a list.
static Types element_types(Builder *b, MlirOperation op, MlirValue container, int count) {
  MlirType type = type_of(container);
  if (torch_kind(type) == TORCH_TUPLE)
    return contained_types(type);
  if (strstr(op_name(op), "Tuple"))
    REJECT(b, op, "expects a tuple, but has %s", type_text(b, type));
  Types types = {0};
  for (int i = 0; i < count; i++)
    PUSH(b, types, contained_types(type).at[0]);
  return types;
}

void verify_construct(Builder *b, MlirOperation op) {
  require_fit(b, op, "element", operand_types(b, op, 0),
              element_types(b, op, result(op, 0), operand_count(op)));
}

void verify_unpack(Builder *b, MlirOperation op) {
  require_fit(b, op, "result", result_types(b, op),
              element_types(b, op, operand(op, 0), result_count(op)));
}

//===- Control flow -------------------------------------------------------------------------===//

// Checks a region's one block, whose terminator yields the op's results after `skipped` operands.
static void verify_region(Builder *b, MlirOperation op, int region, Types arguments,
                          const char *terminator_name, int skipped) {
  MlirBlock block = region_block(op, region);
  if (!block.ptr || mlirBlockGetNextInRegion(block).ptr)
    REJECT(b, op, "region #%d must have one block", region);
  require_fit(b, op, "block argument", types_of(b, arguments_of(b, block)), arguments);
  MlirOperation terminator = mlirBlockGetTerminator(block);
  if (!op_is(terminator, terminator_name))
    REJECT(b, op, "region #%d must end in %s", region, terminator_name);
  require_fit(b, op, "yielded value", operand_types(b, terminator, skipped), result_types(b, op));
}

void verify_if(Builder *b, MlirOperation op) {
  for (int region = 0; region < 2; region++)
    verify_region(b, op, region, (Types){0}, "torch.prim.If.yield", 0);
}

void verify_loop(Builder *b, MlirOperation op) {
  require_fit(b, op, "initial value", operand_types(b, op, 2), result_types(b, op));
  Types arguments = {0};
  PUSH(b, arguments, torch_type(b->context, TORCH_INT));
  APPEND(b, arguments, result_types(b, op));
  verify_region(b, op, 0, arguments, "torch.prim.Loop.condition", 1);
}

void verify_calculation(Builder *b, MlirOperation op) {
  verify_region(b, op, 0, (Types){0}, format(b, "%s.yield", op_name(op)), 0);
}

// A terminator's name is that of its parent, and a suffix.
void verify_terminator(Builder *b, MlirOperation op) {
  MlirOperation parent = mlirOperationGetParentOperation(op);
  if (!op_in_dialect(parent, "torch") ||
      strncmp(op_name(op), op_name(parent), strlen(op_name(parent))) != 0)
    REJECT(b, op, "cannot end a region of %s", parent.ptr ? op_name(parent) : "nothing");
  if (mlirOperationGetNextInBlock(op).ptr)
    REJECT(b, op, "must be the last op in its block");
}

//===- Casts --------------------------------------------------------------------------------===//

static void require_castable(Builder *b, MlirOperation op, bool is_castable) {
  if (!is_castable)
    REJECT(b, op, "cannot turn %s into %s", type_text(b, type_of(operand(op, 0))),
           type_text(b, type_of(result(op, 0))));
}

void verify_widening(Builder *b, MlirOperation op) {
  require_castable(b, op, is_subtype(type_of(operand(op, 0)), type_of(result(op, 0))));
}

void verify_narrowing(Builder *b, MlirOperation op) {
  require_castable(b, op, is_subtype(type_of(result(op, 0)), type_of(operand(op, 0))));
}

void verify_copy(Builder *b, MlirOperation op) {
  MlirType from = type_of(operand(op, 0)), to = type_of(result(op, 0));
  TorchKind kind = op_is(op, "torch.copy.to_vtensor") ? TORCH_VTENSOR : TORCH_TENSOR;
  require_castable(b, op, torch_kind(to) == kind && same_type(twin_tensor_type(from), to));
}

void verify_overwrite(Builder *b, MlirOperation op) {
  MlirType value = type_of(operand(op, 0)), target = type_of(operand(op, 1));
  if (torch_kind(target) != TORCH_TENSOR || !is_subtype(twin_tensor_type(value), target))
    REJECT(b, op, "cannot write %s into %s", type_text(b, value), type_text(b, target));
}

static bool mirrors(Builder *b, MlirType builtin, MlirType torch) {
  switch (torch_kind(torch)) {
  case TORCH_BOOL:
    return same_type(builtin, int_type(b, 1));
  case TORCH_INT:
  case TORCH_GENERATOR:
    return same_type(builtin, int_type(b, 64));
  case TORCH_FLOAT:
    return same_type(builtin, f64_type(b));
  default:
    return torch_kind(torch) == TORCH_VTENSOR && mirrors_tensor(b, builtin, torch);
  }
}

void verify_seed(Builder *b, MlirOperation op) {
  if (!same_type(type_of(result(op, 0)), int_type(b, 64)))
    REJECT(b, op, "must give an i64");
}

void verify_builtin_cast(Builder *b, MlirOperation op) {
  MlirType from = type_of(operand(op, 0)), to = type_of(result(op, 0));
  require_castable(b, op, mirrors(b, from, to) || mirrors(b, to, from));
}
