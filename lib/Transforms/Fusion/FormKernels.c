// tallow-form-kernels: moves each group of fused ops into a function, and shares equal functions.
#include "Analysis/Contraction.h"
#include "Analysis/Dataflow.h"
#include "Analysis/Kernels.h"
#include "Analysis/LayoutPropagation.h"
#include "Analysis/Sizes.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Pass.h"
#include "Transforms/Fusion/Attention.h"
#include "Transforms/Fusion/Fusion.h"
#include "Transforms/Fusion/Outlining.h"
#include "Transforms/Fusion/Reads.h"

typedef struct {
  int innermost_dim;
  bool is_promoted;
} Storage;

typedef struct {
  Builder *b;
  KernelTable kernels;
  MlirOperation host;
  Map constant_ops, layouts, sizes;
  Map storage; // of the results of calls
  bool promotes_halves, stores_stages;
} Outliner;

// What a kernel uses from outside. Scalar constants are copied into it, and the rest is passed.
static void find_inputs(Builder *b, const Kernel *kernel, Values *passed, Values *copied) {
  Map members = {0};
  if (kernel->previous) {
    find_inputs(b, kernel->previous, passed, copied);
    map_put(b, &members, kernel->previous->ops.at[0].ptr, kernel);
  }
  for (int i = kernel->ops.count - 1; i >= 0; i--) {
    Values inputs = values_used_by(b, kernel->ops.at[i]);
    for (int j = 0; j < inputs.count; j++) {
      MlirOperation source = definer(inputs.at[j]);
      if (!source.ptr || !map_get(&members, source.ptr))
        position_in(b, is_scalar_constant(inputs.at[j]) ? copied : passed, inputs.at[j]);
    }
    map_put(b, &members, kernel->ops.at[i].ptr, kernel);
  }
}

// Adds a tensor's dynamic sizes to the arguments, and returns their positions.
static Ints pass_sizes(Outliner *o, MlirValue tensor, Values *passed) {
  Values sizes = dynamic_sizes_of(o->b, &o->sizes, tensor);
  Ints positions = {0};
  for (int i = 0; i < sizes.count; i++)
    PUSH(o->b, positions, position_in(o->b, passed, sizes.at[i]));
  return positions;
}

static Storage storage_for(Outliner *o, const Kernel *kernel, MlirValue stored) {
  MlirOperation root = kernel->update.ptr ? kernel->update : kernel->ops.at[0];
  bool is_root = definer(stored).ptr == root.ptr;
  if ((kernel->is_read_by_host && is_root) || kernel->is_constant)
    return (Storage){-1, false};
  return (Storage){innermost_dim(o->b, &o->layouts, stored),
                   o->promotes_halves && is_half(type_of(stored))};
}

static void describe_storage(Outliner *o, MlirOperation function, const char *list, int position,
                             Ints sizes, const Storage *storage) {
  Builder *b = o->b;
  if (sizes.count)
    set_signature_attr(b, function, list, position, (Attr){ATTR_SIZES, dense_i64_attr(b, sizes)});
  if (storage && storage->innermost_dim >= 0)
    set_signature_attr(b, function, list, position,
                       (Attr){ATTR_INNERMOST_DIM, int_attr(b, 64, storage->innermost_dim)});
  if (storage && storage->is_promoted)
    set_signature_attr(b, function, list, position, (Attr){ATTR_PROMOTED, unit_attr(b)});
}

static void copy_ops(Builder *b, const Kernel *kernel, Map *mapping) {
  if (kernel->previous)
    copy_ops(b, kernel->previous, mapping);
  MlirOperation copy = {0};
  for (int i = kernel->ops.count - 1; i >= 0; i--)
    copy = clone_mapped(b, kernel->ops.at[i], mapping);
  if (kernel->row_rank >= 0)
    set_attr(copy, ATTR_ROW_RANK, int_attr(b, 64, kernel->row_rank));
  if (kernel->has_next_phase)
    set_attr(copy, ATTR_PHASE_END, unit_attr(b));
}

static void copy_body(Builder *b, const Kernel *kernel, MlirOperation function, Values passed,
                      Values copied, Values stored) {
  Map mapping = begin_kernel_body(b, function, passed, copied);
  copy_ops(b, kernel, &mapping);
  if (kernel->update.ptr)
    mlirOperationSetOperand(clone_mapped(b, kernel->update, &mapping), 1,
                            mlirBlockGetArgument(body_of(function), 0));
  Values returned = {0};
  for (int i = 0; i < stored.count; i++)
    PUSH(b, returned, map_get_value(&mapping, stored.at[i]));
  build_effect(b, "func.return", returned);
}

// The destination is an argument of its own even if the kernel also reads it, so that the memory
// plan sees both uses.
static void add_update(Builder *b, MlirOperation update, Values *passed, Values *copied) {
  Values inputs = COPY(b, VALUES(operand(update, 1)));
  APPEND(b, inputs, *passed);
  *passed = inputs;
  for (int i = 2; i < operand_count(update); i++)
    position_in(b, is_scalar_constant(operand(update, i)) ? copied : passed, operand(update, i));
}

// A launch has the source line of its last op, but the module of the op that takes the time.
static MlirLocation launch_location(Builder *b, const Kernel *kernel) {
  MlirLocation last = mlirOperationGetLocation(kernel->ops.at[0]);
  for (int i = 0; i < kernel->ops.count; i++) {
    const char *name = module_name(mlirOperationGetLocation(kernel->ops.at[i]));
    if (*name && is_reduction(b, kernel->ops.at[i]))
      return mlirLocationNameGet(b->context, mlirStringRefCreateFromCString(name),
                                 mlirLocationIsAName(last) ? mlirLocationNameGetChildLoc(last)
                                                           : last);
  }
  return last;
}

static void outline(Outliner *o, const Kernel *kernel) {
  Builder *b = o->b;
  MlirOperation root = kernel->ops.at[0];
  b->loc = mlirOperationGetLocation(root);
  Values stored = {0};
  for (int i = 0; i < result_count(root); i++)
    if (is_used(result(root, i)))
      PUSH(b, stored, result(root, i));
  APPEND(b, stored, kernel->stored_stages);
  Values passed = {0};
  Values copied = {0};
  find_inputs(b, kernel, &passed, &copied);
  if (kernel->update.ptr) {
    add_update(b, kernel->update, &passed, &copied);
    stored.at[0] = result(kernel->update, 0);
  }
  int inputs = passed.count;
  Ints *sizes = NEW(b, Ints, inputs + stored.count);
  for (int i = 0; i < inputs + stored.count; i++)
    sizes[i] = pass_sizes(o, i < inputs ? passed.at[i] : stored.at[i - inputs], &passed);

  b->cursor = (Cursor){mlirOperationGetBlock(o->host), o->host};
  Types results = types_of(b, stored);
  MlirOperation function = build_function(b, "kernel", types_of(b, passed), results, false);
  set_attr(function, ATTR_KERNEL, unit_attr(b));
  for (int i = 0; i < inputs; i++)
    describe_storage(o, function, "arg_attrs", i, sizes[i], map_get(&o->storage, passed.at[i].ptr));
  if (kernel->update.ptr)
    set_signature_attr(b, function, "arg_attrs", 0, (Attr){ATTR_UPDATED, unit_attr(b)});
  Storage *storage = NEW(b, Storage, stored.count);
  for (int i = 0; i < stored.count; i++) {
    storage[i] = storage_for(o, kernel, stored.at[i]);
    describe_storage(o, function, "res_attrs", i, sizes[inputs + i], &storage[i]);
  }
  copy_body(b, kernel, function, passed, copied, stored);
  MlirAttribute callee = symbol_attr(b, share_or_name(b, &o->kernels, function));

  move_before(b, root);
  b->loc = launch_location(b, kernel);
  MlirOperation call =
      build_op(b, (OpSpec){"func.call", passed, results, ATTRS({"callee", callee})});
  if (kernel->update.ptr)
    set_attr(call, ATTR_IN_PLACE, unit_attr(b));
  for (int i = 0; i < kernel->ops.count; i++)
    if (get_attr(kernel->ops.at[i], ATTR_DECODE).ptr)
      set_attr(call, ATTR_DECODE, unit_attr(b));
  for (int i = 0; i < stored.count; i++) {
    set_dynamic_sizes(b, &o->sizes, result(call, i), dynamic_sizes_of(b, &o->sizes, stored.at[i]));
    map_put(b, &o->storage, result(call, i).ptr, &storage[i]);
    mlirValueReplaceAllUsesOfWith(stored.at[i], result(call, i));
  }
}

static void list_after_inputs(Builder *b, MlirOperation op, Map *waiting, Ops *listed) {
  if (!op.ptr || !map_get(waiting, op.ptr))
    return;
  map_put(b, waiting, op.ptr, NULL);
  Values inputs = values_used_by(b, op);
  for (int i = 0; i < inputs.count; i++)
    list_after_inputs(b, definer(inputs.at[i]), waiting, listed);
  PUSH(b, *listed, op);
}

// The order in the block depends on what CSE has shared with earlier kernels. This one depends only
// on the dataflow, so that equal kernels come out as equal functions.
static void order_by_dataflow(Builder *b, Kernel *kernel) {
  Map waiting = {0};
  for (int i = 0; i < kernel->ops.count; i++)
    map_put(b, &waiting, kernel->ops.at[i].ptr, kernel);
  Ops listed = {0};
  list_after_inputs(b, kernel->ops.at[0], &waiting, &listed);
  kernel->ops.count = listed.count;
  for (int i = 0; i < listed.count; i++)
    kernel->ops.at[i] = listed.at[listed.count - 1 - i];
}

static void outline_block(Outliner *o, MlirBlock block) {
  Ops ops = ops_in(o->b, block);
  Kernels kernels = fuse_block(o->b, block, &o->constant_ops, &o->layouts, o->stores_stages);
  fuse_attention(o->b, kernels, &o->constant_ops, &o->sizes);
  for (int i = 0; i < kernels.count; i++)
    order_by_dataflow(o->b, kernels.at[i]);
  for (int i = kernels.count - 1; i >= 0; i--)
    if (!kernels.at[i]->has_next_phase)
      outline(o, kernels.at[i]);
  for (int i = 0; i < ops.count; i++)
    for (int region = 0;
         op_in_dialect(ops.at[i], "scf") && region < mlirOperationGetNumRegions(ops.at[i]);
         region++)
      if (region_block(ops.at[i], region).ptr)
        outline_block(o, region_block(ops.at[i], region));
}

// An unpack has to fold into its readers' addresses, but fusion stays within a block.
static void sink_unpacks(Builder *b, MlirOperation op) {
  for (int i = 0; !op_is(op, "tensor.extract") && i < operand_count(op); i++) {
    MlirOperation unpack = definer(operand(op, i));
    if (!op_is(unpack, "linalg.unpack") ||
        mlirOperationGetBlock(unpack).ptr == mlirOperationGetBlock(op).ptr)
      continue;
    move_before(b, op);
    Map copies = {0};
    if (op_is(definer(operand(unpack, 1)), "tensor.empty"))
      clone_mapped(b, definer(operand(unpack, 1)), &copies);
    mlirOperationSetOperand(op, i, result(clone_mapped(b, unpack, &copies), 0));
  }
}

// A microkernel must decode its rhs itself, even if CSE has shared those ops with a reader that
// needs their result stored.
static void copy_decoding(Builder *b, MlirOperation reader, int position) {
  MlirOperation op = definer(operand(reader, position));
  if (!op.ptr || op_is(op, "linalg.pack") ||
      !(get_attr(op, ATTR_DECODE).ptr || is_listed(op, "linalg.unpack tensor.empty")))
    return;
  move_before(b, reader);
  MlirOperation copy = clone_mapped(b, op, &(Map){0});
  mlirOperationSetOperand(reader, position, result(copy, 0));
  for (int i = 0; i < operand_count(copy); i++)
    copy_decoding(b, copy, i);
}

static void copy_decodings(Builder *b, MlirOperation op) {
  bool decodes = strategy_of(op) == BLOCK_SUM ||
                 (strategy_of(op) == PACKED_MATMUL && operand_count(op) == 3 && decodes_rhs(op));
  for (int i = 1; decodes && i < operand_count(op) - 1; i++)
    copy_decoding(b, op, i);
}

static void outline_module(Builder *b, void *data) {
  Outliner *o = data;
  Ops hosts = host_functions(b, o->host);
  for (int i = 0; i < hosts.count; i++) {
    o->host = hosts.at[i];
    Ops ops = ops_under(b, o->host);
    for (int j = 0; j < ops.count; j++)
      copy_decodings(b, ops.at[j]);
    erase_unused_ops(b, o->host);
    o->sizes = o->storage = (Map){0};
    ops = ops_under(b, o->host);
    for (int j = 0; j < ops.count; j++)
      if (op_is(ops.at[j], "tensor.dim"))
        resolve_dim(b, &o->sizes, ops.at[j]);
      else
        sink_unpacks(b, ops.at[j]);
    o->constant_ops = find_constant_ops(b, o->host);
    o->layouts = propagate_layouts(b, o->host);
    outline_block(o, body_of(o->host));
    erase_unused_ops(b, o->host);
  }
}

static void run(Builder *b, MlirOperation module, const char *const *options) {
  bool promotes_halves = option_is(b, "half-storage", options[0], "wide", "narrow");
  Outliner o = {b, .host = module, .promotes_halves = promotes_halves,
                .stores_stages = option_is(b, "store-stages", options[1], "true", "false")};
  with_kernel_table(b, module, &o.kernels, outline_module, &o);
}

const PassInfo form_kernels_pass = {
    "tallow-form-kernels",
    .summary = "Fuse linalg and tensor ops into kernels, and share the equal ones", .run = run,
    .needs_module = true,
    .options = {
        {"half-storage", "wide to pass f16 and bf16 between kernels as f32, or narrow", "wide"},
        {"store-stages", "true, for a CPU: a row reduction may store its stages for later kernels",
         "false"}}};
