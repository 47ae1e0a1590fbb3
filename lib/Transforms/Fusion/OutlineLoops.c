// Moves the loops that read and write single elements, such as scatters and scans, into kernels. It
// comes after tallow-plan-memory, which has made it safe to update their tensors in place, so such
// a kernel has no results. A scalar comes back in a tensor of rank 0.
#include "Analysis/Dataflow.h"
#include "Analysis/InPlace.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Scalar.h"
#include "Transforms/Fusion/Outlining.h"

typedef struct {
  Builder *b;
  KernelTable kernels;
  MlirOperation host;
  LoopChooser *choose;
} LoopOutliner;

static bool touches_elements(Builder *b, MlirOperation loop) {
  Ops ops = ops_under(b, loop);
  for (int i = 0; i < ops.count; i++)
    if (op_is(ops.at[i], "tensor.extract") || op_is(ops.at[i], "tensor.insert"))
      return true;
  return false;
}

// The bounds of inner loops decide the grid, so the host has to know them. Division may trap.
static void hoist_sizes(Builder *b, MlirOperation loop) {
  static const char *const harmless[] = {"arith.constant",  "arith.addi",  "arith.subi",
                                         "arith.muli",      "arith.minsi", "arith.maxsi",
                                         "arith.index_cast"};
  Ops ops = ops_under(b, loop);
  for (int i = 0; i < ops.count; i++) {
    bool can_move = false;
    for (int j = 0; j < COUNT(harmless); j++)
      can_move |= op_is(ops.at[i], harmless[j]);
    for (int j = 0; can_move && j < operand_count(ops.at[i]); j++)
      can_move = !is_inside(mlirBlockGetParentOperation(block_of(operand(ops.at[i], j))), loop);
    if (can_move)
      mlirOperationMoveBefore(ops.at[i], loop);
  }
}

static Ints pass_sizes(Builder *b, MlirValue tensor, Values *passed) {
  Ints shape = shape_of(b, tensor);
  Ints positions = {0};
  for (int dim = 0; dim < shape.count; dim++)
    if (shape.at[dim] == DYNAMIC) {
      MlirValue size = build_value(b, "tensor.dim", index_type(b), VALUES(tensor, s_index(b, dim)));
      PUSH(b, positions, position_in(b, passed, size));
    }
  return positions;
}

static void mark_updates(Builder *b, MlirOperation function, MlirOperation region) {
  Ops ops = ops_under(b, region);
  for (int i = 0; i < ops.count; i++)
    if (op_is(ops.at[i], "tensor.insert"))
      set_signature_attr(
          b, function, "arg_attrs",
          (int)mlirBlockArgumentGetArgNumber(memory_of(region, operand(ops.at[i], 1))),
          (Attr){ATTR_UPDATED, unit_attr(b)});
}

// `cells` has an entry for each result of the loop, which is null unless it is a scalar in use.
static MlirOperation build_kernel(LoopOutliner *o, MlirOperation loop, Values passed, Values copied,
                                  Values cells) {
  Builder *b = o->b;
  b->cursor = (Cursor){mlirOperationGetBlock(o->host), o->host};
  MlirOperation function = build_function(b, "kernel", types_of(b, passed), (Types){0}, false);
  set_attr(function, ATTR_KERNEL, unit_attr(b));
  Map mapping = begin_kernel_body(b, function, passed, copied);
  MlirOperation region = build_op(b, (OpSpec){"scf.execute_region", .regions = 1});
  build_effect(b, "func.return", (Values){0});
  move_to_end(b, add_block(b, region, 0, (Types){0}));
  MlirOperation copy = clone_mapped(b, loop, &mapping);
  for (int i = 0; i < cells.count; i++)
    if (cells.at[i].ptr)
      build_value(b, "tensor.insert", type_of(cells.at[i]),
                  VALUES(result(copy, i), map_get_value(&mapping, cells.at[i])));
  build_effect(b, "scf.yield", (Values){0});
  mark_updates(b, function, region);
  return function;
}

static void outline(LoopOutliner *o, MlirOperation loop) {
  Builder *b = o->b;
  hoist_sizes(b, loop);
  move_before(b, loop);
  Values inputs = values_used_by(b, loop);
  Values passed = {0};
  Values copied = {0};
  for (int i = 0; i < inputs.count; i++)
    position_in(b, is_scalar_constant(inputs.at[i]) ? &copied : &passed, inputs.at[i]);
  Values cells = {NEW(b, MlirValue, result_count(loop)), result_count(loop)};
  for (int i = 0; i < cells.count; i++)
    if (!is_tensor(result(loop, i)) && is_used(result(loop, i))) {
      MlirType type = tensor_type((Ints){0}, type_of(result(loop, i)));
      cells.at[i] = build_value(b, "tensor.empty", type, (Values){0});
      PUSH(b, passed, cells.at[i]);
    }
  int count = passed.count;
  Ints *sizes = NEW(b, Ints, count);
  for (int i = 0; i < count; i++)
    sizes[i] = pass_sizes(b, passed.at[i], &passed);

  MlirOperation function = build_kernel(o, loop, passed, copied, cells);
  for (int i = 0; i < count; i++)
    if (sizes[i].count)
      set_signature_attr(b, function, "arg_attrs", i,
                         (Attr){ATTR_SIZES, dense_i64_attr(b, sizes[i])});
  MlirAttribute callee = symbol_attr(b, share_or_name(b, &o->kernels, function));
  move_before(b, loop);
  build_op(b, (OpSpec){"func.call", passed, .attrs = ATTRS({"callee", callee})});
  for (int i = 0; i < cells.count; i++) {
    MlirValue old = result(loop, i);
    if (is_tensor(old))
      mlirValueReplaceAllUsesOfWith(old, memory_of(loop, old));
    if (!cells.at[i].ptr)
      continue;
    mlirValueReplaceAllUsesOfWith(
        old, build_value(b, "tensor.extract", type_of(old), VALUES(cells.at[i])));
    build_effect(b, "bufferization.dealloc_tensor", VALUES(cells.at[i]));
  }
  mlirOperationDestroy(loop);
}

static void outline_block(LoopOutliner *o, MlirBlock block) {
  Ops ops = ops_in(o->b, block);
  for (int i = 0; i < ops.count; i++) {
    MlirOperation op = ops.at[i];
    bool can_move = is_loop(op) && touches_elements(o->b, op) && stays_in_place(o->b, op);
    LoopChoice choice = can_move ? o->choose(o->b, op) : LOOK_INSIDE;
    if (choice == OUTLINE)
      outline(o, op);
    for (int region = 0; choice == LOOK_INSIDE && region < mlirOperationGetNumRegions(op); region++)
      if (region_block(op, region).ptr)
        outline_block(o, region_block(op, region));
  }
}

static void outline_module(Builder *b, void *data) {
  LoopOutliner *o = data;
  Ops hosts = host_functions(b, o->host);
  for (int i = 0; i < hosts.count; i++) {
    o->host = hosts.at[i];
    if (!get_attr(o->host, ATTR_ARENA_BYTES).ptr)
      fail(b, "this function has no plan: run tallow-plan-memory first");
    outline_block(o, body_of(o->host));
  }
}

void outline_loops(Builder *b, MlirOperation module, LoopChooser *choose) {
  LoopOutliner o = {b, .host = module, choose};
  with_kernel_table(b, module, &o.kernels, outline_module, &o);
}
