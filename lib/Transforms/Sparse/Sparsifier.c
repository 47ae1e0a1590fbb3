// Has upstream's sparsifier write the loops of a linalg.generic with sparse inputs and a dense
// result. Its loops work on memrefs, so they are copied back as loops that carry a tensor.
#include "Analysis/Dataflow.h"
#include "Analysis/Generate.h"
#include "Analysis/Sizes.h"
#include "Analysis/Structured.h"
#include "Support/Scalar.h"
#include "Support/SparseEncoding.h"
#include "Transforms/Sparse/Matrix.h"

#include <mlir-c/AffineExpr.h>
#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <mlir-c/Dialect/SparseTensor.h>
#include <mlir-c/Pass.h>

typedef struct {
  Builder *b;
  Generic g;
  Matrix *matrices;
  MlirOperation module, function; // which hold the op while the sparsifier works on it
  Map mapping;                    // from their values; a memref goes to a tensor
  Map sizes;
  MlirValue output; // the memref of the result
  MlirValue tensor; // the result so far
} Sparsifier;

//===- The way there --------------------------------------------------------------------------===//

// The function has an argument for each operand, and then for each scalar that the body captures.
static void build_function_for(Sparsifier *s) {
  Builder *b = s->b;
  const Generic *g = &s->g;
  Values inputs = values_used_by(b, g->op);
  Types types = types_of(b, inputs);
  Attributes maps = {0};
  for (int i = 0; i < g->operands.count; i++) {
    MlirAffineMap map = g->maps[i];
    if (!mlirAffineMapIsProjectedPermutation(map))
      fail(b, "cannot compile an op on a sparse tensor unless each index is a loop of its own");
    if (is_sparse(inputs.at[i])) {
      Matrix m = s->matrices[i] = canonical_matrix(b, s->matrices[i]);
      bool swaps = loop_at(g, i, 0) > loop_at(g, i, 1);
      Ints shape = shape_of(b, inputs.at[i]);
      types.at[i] = sparse_type(b, INTS(shape.at[swaps], shape.at[!swaps]), element_of(m.values),
                                (SparseFormat){1, 1, 64, bit_width(type_of(m.columns))});
      MlirAffineExpr loops[] = {mlirAffineMapGetResult(map, swaps),
                                mlirAffineMapGetResult(map, !swaps)};
      map = mlirAffineMapGet(b->context, g->loops, 0, 2, loops);
    }
    PUSH(b, maps, mlirAffineMapAttrGet(map));
  }
  Cursor saved = move_to_end(b, body_of(s->module));
  s->function = build_function(b, "sparsified", types, TYPES(type_of(result(g->op, 0))), true);
  Values arguments = arguments_of(b, body_of(s->function));
  move_to_end(b, body_of(s->function));
  Map inward = {0};
  for (int i = 0; i < inputs.count; i++) {
    map_put(b, &s->mapping, arguments.at[i].ptr, inputs.at[i].ptr);
    if (i < g->operands.count || map_get(&inward, inputs.at[i].ptr))
      continue;
    // The sparsifier can skip zeros past a constant only if it sees the constant.
    if (op_is(definer(inputs.at[i]), "arith.constant") && !is_tensor(inputs.at[i]))
      clone_mapped(b, definer(inputs.at[i]), &inward);
    else
      map_put(b, &inward, inputs.at[i].ptr, arguments.at[i].ptr);
  }
  MlirOperation copy = clone_mapped(b, g->op, &inward);
  mlirOperationSetOperands(copy, g->operands.count, arguments.at);
  set_attr(copy, "indexing_maps", array_attr(b, maps));
  build_effect(b, "func.return", results_of(b, copy));
  b->cursor = saved;
}

static void run_sparsifier(Builder *b, MlirOperation module) {
  MlirPassManager manager = mlirPassManagerCreate(b->context);
  mlirPassManagerAddOwnedPass(manager, mlirCreateSparseTensorSparseReinterpretMap());
  mlirPassManagerAddOwnedPass(manager, mlirCreateSparseTensorSparsificationPass());
  MlirLogicalResult outcome = mlirPassManagerRunOnOp(manager, module);
  mlirPassManagerDestroy(manager);
  if (mlirLogicalResultIsFailure(outcome))
    give_up(b);
}

//===- The way back ---------------------------------------------------------------------------===//

static Values mapped_operands(Sparsifier *s, MlirOperation op, int first) {
  return map_get_values(s->b, &s->mapping, operands_from(s->b, op, first));
}

static _Noreturn void refuse(Sparsifier *s, MlirOperation op) {
  fail(s->b, "cannot compile this op on a sparse tensor: the sparsifier needs '%s' for it",
       op_name(op));
}

static Matrix matrix_read_by(Sparsifier *s, MlirOperation op) {
  if (definer(operand(op, 0)).ptr)
    refuse(s, definer(operand(op, 0)));
  return s->matrices[mlirBlockArgumentGetArgNumber(operand(op, 0))];
}

static MlirValue copy_list(Sparsifier *s, MlirOperation op) {
  Matrix m = matrix_read_by(s, op);
  if (op_is(op, "sparse_tensor.values"))
    return m.values;
  return op_is(op, "sparse_tensor.positions") ? m.positions : m.columns;
}

static MlirValue copy_dim(Sparsifier *s, MlirOperation op) {
  int64_t dim = 0;
  if (!constant_int(operand(op, 1), &dim))
    refuse(s, op);
  if (!is_sparse(operand(op, 0)))
    return sizes_of(s->b, &s->sizes, map_get_value(&s->mapping, operand(op, 0))).at[dim];
  Matrix m = matrix_read_by(s, op);
  return dim ? m.column_count : m.row_count;
}

static MlirValue copy_buffer(Sparsifier *s, MlirOperation op) {
  if (same_value(operand(op, 0), mlirBlockGetArgument(body_of(s->function), s->g.inputs)))
    s->output = result(op, 0);
  return map_get_value(&s->mapping, operand(op, 0));
}

static MlirValue copy_load(Sparsifier *s, MlirOperation op) {
  MlirValue tensor = same_value(operand(op, 0), s->output)
                         ? s->tensor
                         : map_get_value(&s->mapping, operand(op, 0));
  Values at = mapped_operands(s, op, 1);
  while (at.count < rank_of(tensor)) // the values, in their blocks of 1 by 1
    PUSH(s->b, at, s_index(s->b, 0));
  return read_at(s->b, tensor, at);
}

// A store or a fill.
static MlirValue copy_write(Sparsifier *s, MlirOperation op) {
  if (!same_value(operand(op, 1), s->output))
    refuse(s, op);
  MlirValue element = map_get_value(&s->mapping, operand(op, 0));
  if (op_is(op, "memref.store"))
    return s->tensor = write_at(s->b, s->tensor, mapped_operands(s, op, 2), element);
  MlirValue filled = build_splat(s->b, sizes_of(s->b, &s->sizes, s->tensor), element);
  return s->tensor = cast_to_type(s->b, filled, type_of(s->tensor));
}

static MlirValue copy_result(Sparsifier *s, MlirOperation op) {
  (void)op;
  return s->tensor;
}

static const struct {
  const char *ops;
  MlirValue (*copy)(Sparsifier *s, MlirOperation op);
} copiers[] = {
    {"bufferization.to_buffer", .copy = copy_buffer},
    {"bufferization.to_tensor", .copy = copy_result},
    {"linalg.fill memref.store", .copy = copy_write},
    {"memref.load", .copy = copy_load},
    {"sparse_tensor.coordinates sparse_tensor.positions sparse_tensor.values", .copy = copy_list},
    {"sparse_tensor.lvl tensor.dim", .copy = copy_dim},
};

static Values copy_block(Sparsifier *s, MlirBlock block);

// The result so far becomes the last of what the op carries or yields.
static void copy_control_flow(Sparsifier *s, MlirOperation op) {
  Builder *b = s->b;
  bool is_loop = !op_is(op, "scf.if");
  MlirValue before = s->tensor;
  Values operands = mapped_operands(s, op, 0);
  Types results = types_of(b, results_of(b, op));
  if (is_loop)
    PUSH(b, operands, before);
  PUSH(b, results, type_of(before));
  int regions = (int)mlirOperationGetNumRegions(op);
  MlirOperation copy = build_op(b, (OpSpec){op_name(op), operands, results, .regions = regions});
  for (int region = 0; region < regions; region++) {
    MlirBlock source = region_block(op, region);
    Values arguments = source.ptr ? arguments_of(b, source) : (Values){0};
    Types types = types_of(b, arguments);
    if (is_loop)
      PUSH(b, types, type_of(before));
    MlirBlock block = add_block(b, copy, region, types);
    Cursor outside = move_to_end(b, block);
    map_put_values(b, &s->mapping, arguments, arguments_of(b, block));
    s->tensor = is_loop ? mlirBlockGetArgument(block, arguments.count) : before;
    Values yielded = source.ptr ? copy_block(s, source) : (Values){0};
    PUSH(b, yielded, s->tensor);
    build_effect(b, source.ptr ? op_name(mlirBlockGetTerminator(source)) : "scf.yield", yielded);
    b->cursor = outside;
  }
  map_put_values(b, &s->mapping, results_of(b, op), results_of(b, copy));
  s->tensor = result(copy, results.count - 1);
}

static void copy_op(Sparsifier *s, MlirOperation op) {
  for (int i = 0; i < COUNT(copiers); i++)
    if (is_listed(op, copiers[i].ops)) {
      map_put_values(s->b, &s->mapping, results_of(s->b, op), VALUES(copiers[i].copy(s, op)));
      return;
    }
  if (is_listed(op, "scf.for scf.while scf.if"))
    copy_control_flow(s, op);
  else if (is_listed(op, "arith. math. complex."))
    clone_mapped(s->b, op, &s->mapping);
  else
    refuse(s, op);
}

// Returns the operands of the terminator.
static Values copy_block(Sparsifier *s, MlirBlock block) {
  Ops ops = ops_in(s->b, block);
  for (int i = 0; i < ops.count - 1; i++)
    copy_op(s, ops.at[i]);
  return mapped_operands(s, ops.at[ops.count - 1], 0);
}

static void sparsify(Builder *b, void *data) {
  Sparsifier *s = data;
  build_function_for(s);
  run_sparsifier(b, s->module);
  s->tensor = s->g.operands.at[s->g.inputs];
  s->tensor = copy_block(s, body_of(s->function)).at[0];
}

MlirValue sparsify_generic(Builder *b, MlirOperation op, Matrix *matrices) {
  Generic g = read_generic(b, op);
  MlirModule module = mlirModuleCreateEmpty(b->loc);
  Sparsifier s = {b, g, matrices, mlirModuleGetOperation(module)};
  bool succeeded = attempt(b, sparsify, &s);
  mlirModuleDestroy(module);
  if (!succeeded)
    give_up(b);
  return s.tensor;
}
