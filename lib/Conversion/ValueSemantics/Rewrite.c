// Rewrites a function whose aliases are known, so that all of its tensors are values.
#include "Conversion/Driver/Driver.h"
#include "Conversion/TorchToLinalg/Shape/Storage.h"
#include "Conversion/ValueSemantics/ValueSemantics.h"
#include "Dialect/Tallow/Attributes.h"
#include "tallow/abi.h"

typedef struct {
  Aliases *aliases;
  RewriteMode mode;
  Ops replaced;
  int list_depth; // of the `read_now` in progress
  int lists_built;
} Rewrite;

typedef LIST(Reference *) References;

static Reference *reference_of(const Rewrite *r, MlirValue value) {
  return map_get(&r->aliases->references, value.ptr);
}

static MlirType value_type(Builder *b, MlirValue value) {
  return with_value_semantics(b, type_of(value));
}

static bool tracks_layouts(const Rewrite *r) {
  return r->mode == DROP_WRITES || r->aliases->reads_strides;
}

//===- Reads ---------------------------------------------------------------------------------===//

static bool is_in_scope(Builder *b, MlirValue value) {
  for (MlirBlock block = b->cursor.block; block.ptr;
       block = mlirOperationGetBlock(mlirBlockGetParentOperation(block)))
    if (block.ptr == block_of(value).ptr)
      return true;
  return false;
}

// The views that lead from a storage to `reference`, and the value that each is taken from.
typedef struct {
  Ops views;
  Values sources;
} Path;

static MlirValue current_value(Builder *b, Reference *reference, Path *path) {
  References steps = {0};
  for (Reference *step = reference; step->parent; step = step->parent)
    PUSH(b, steps, step);
  MlirValue value = reference->storage->contents;
  for (int i = steps.count - 1; i >= 0; i--) {
    Reference *step = steps.at[i];
    if (path) {
      PUSH(b, path->views, step->view);
      PUSH(b, path->sources, value);
    }
    if (!same_value(step->cached_from, value) || !is_in_scope(b, step->cached)) {
      step->cached = replay_view(b, step->view, value);
      step->cached_from = value;
    }
    value = step->cached;
  }
  return value;
}

static MlirValue read_now(Builder *b, Rewrite *r, MlirValue value);

static MlirValue rebuild_list(Builder *b, Rewrite *r, MlirOperation list) {
  enum { MAX_LISTS = 1024 }; // lists that hold each other could take exponential time
  r->lists_built = r->list_depth ? r->lists_built + 1 : 1;
  if (r->lists_built > MAX_LISTS)
    fail(b, "an operand is made of more than %d lists", MAX_LISTS);
  r->list_depth++;
  Values elements = operands_of(b, list);
  for (int i = 0; i < elements.count; i++)
    elements.at[i] = read_now(b, r, elements.at[i]);
  r->list_depth--;
  return build_on_values(b, list, elements).at[0];
}

// What `value` holds at the cursor.
static MlirValue read_now(Builder *b, Rewrite *r, MlirValue value) {
  Reference *reference = reference_of(r, value);
  if (!reference)
    return value;
  MlirOperation source = definer(reference->value);
  MlirValue now = reference->value;
  if (reference->storage)
    now = current_value(b, reference, NULL);
  else if (map_get(&r->aliases->forwarders, source.ptr))
    now = rebuild_list(b, r, source);
  return build_torch_cast(b, now, value_type(b, value));
}

static Values read_all(Builder *b, Rewrite *r, Values values) {
  for (int i = 0; i < values.count; i++)
    values.at[i] = read_now(b, r, values.at[i]);
  return values;
}

//===- Writes --------------------------------------------------------------------------------===//

static void set_contents(Builder *b, Storage *storage, MlirValue contents) {
  storage->contents = build_torch_cast(b, contents, value_type(b, storage->whole->value));
}

// `value` is the first that stands for a storage, or it is another name for one.
static void begin_storage(Builder *b, Rewrite *r, MlirValue value, MlirValue contents) {
  Reference *reference = reference_of(r, value);
  if (reference && reference->storage && same_value(reference->storage->whole->value, value))
    set_contents(b, reference->storage, contents);
}

// Gives a storage's new contents the symbolic sizes and the layout of its old ones.
static MlirValue in_place_of(Builder *b, MlirValue old, MlirValue contents) {
  MlirValue blocks = build_torch_bool(b, false);
  return build_value_with(b, "torch.aten.copy", type_of(old), VALUES(old, contents, blocks),
                          ATTRS({SAME_SHAPE_ATTR, unit_attr(b)}));
}

static void write_to(Builder *b, Rewrite *r, MlirValue target, MlirValue written, bool is_uniform) {
  if (r->mode == DROP_WRITES)
    return;
  Reference *reference = reference_of(r, target);
  Path path = {0};
  current_value(b, reference, &path);
  written = write_through(b, path.views, path.sources, written, is_uniform);
  if (tracks_layouts(r))
    written = in_place_of(b, reference->storage->contents, written);
  set_contents(b, reference->storage, written);
}

static void rewrite_mutation(Builder *b, Rewrite *r, MlirOperation op, Mutation mutation) {
  Values values = build_twin(b, op, mutation, read_all(b, r, operands_of(b, op)));
  bool is_uniform =
      is_listed(op, "torch.aten.zero_ torch.aten.fill_.Scalar torch.aten.fill_.Tensor");
  for (int i = 0; i < values.count; i++)
    if (mutation.targets.at[i] >= 0)
      write_to(b, r, operand(op, (int)mutation.targets.at[i]), values.at[i], is_uniform);
    else if (i < result_count(op))
      begin_storage(b, r, result(op, i), values.at[i]);
}

// A value needs no copy, except that a copy has a dense storage of its own.
static MlirValue copy_of(Builder *b, Rewrite *r, MlirValue tensor) {
  MlirValue value = read_now(b, r, tensor);
  if (!tracks_layouts(r))
    return value;
  MlirValue format = build_torch_none(b);
  return build_typed_op(b, "aten.clone", type_of(value), VALUES(value, format));
}

// Each use of a result with tensors reads what that stands for.
static void forward_plain_results(Builder *b, Rewrite *r, MlirOperation op) {
  for (int i = 0; i < result_count(op); i++)
    if (!holds_tensors(type_of(result(op, i))))
      mlirValueReplaceAllUsesOfWith(result(op, i), read_now(b, r, result(op, i)));
}

//===- Ops that stay -------------------------------------------------------------------------===//

static void give_values(Builder *b, Rewrite *r, Values values) {
  for (int i = 0; i < values.count; i++) {
    mlirValueSetType(values.at[i], value_type(b, values.at[i]));
    begin_storage(b, r, values.at[i], values.at[i]);
  }
}

// `as_strided` views the whole storage, from its operand's offset unless it is given one.
static void make_absolute(Builder *b, Reference *view, Values operands) {
  if (torch_kind(type_of(operands.at[3])) == TORCH_NONE)
    operands.at[3] = build_int_op(b, "aten.sym_storage_offset", VALUES(operands.at[0]));
  operands.at[0] = view->storage->contents;
}

static void rewrite_in_place(Builder *b, Rewrite *r, MlirOperation op) {
  Reference *first = result_count(op) ? reference_of(r, result(op, 0)) : NULL;
  Reference *parent = first ? first->parent : NULL;
  Values operands = read_all(b, r, operands_of(b, op));
  if (parent && torch_op_is(op, "aten.as_strided"))
    make_absolute(b, first, operands);
  bool is_piece = parent && view_kind(op) == NOT_A_VIEW;
  MlirOperation cut = is_piece ? reference_of(r, operand(op, 0))->view : (MlirOperation){0};
  MlirValue source = parent ? current_value(b, parent, NULL) : (MlirValue){0};
  mlirOperationSetOperands(op, operands.count, operands.at);
  give_values(b, r, results_of(b, op));
  move_after(b, op);
  Ops pieces = is_piece ? build_pieces(b, cut, op) : (Ops){0};
  for (int i = 0; parent && i < result_count(op); i++) {
    Reference *view = reference_of(r, result(op, i));
    if (is_piece)
      view->view = pieces.at[i];
    if (is_piece && tracks_layouts(r)) // only the slice shows a piece's layout
      continue;
    view->cached = result(op, i);
    view->cached_from = source;
  }
}

//===- Control flow --------------------------------------------------------------------------===//

static void rewrite_ops(Builder *b, Rewrite *r, Ops ops);

static Values contents_of(Builder *b, Storages storages) {
  Values contents = {0};
  for (int i = 0; i < storages.count; i++)
    PUSH(b, contents, storages.at[i]->contents);
  return contents;
}

static void append_operands(Builder *b, MlirOperation op, Values more) {
  Values operands = operands_of(b, op);
  APPEND(b, operands, more);
  mlirOperationSetOperands(op, operands.count, operands.at);
}

// A value with no tensors has a reference if a list or a cast passes it on.
static void replace_plain(Rewrite *r, MlirValue old, MlirValue value) {
  Reference *reference = reference_of(r, old);
  if (reference)
    reference->value = value;
  mlirValueReplaceAllUsesOfWith(old, value);
}

// A value that has crossed a region's border has only what its type says.
static MlirValue after_crossing(Builder *b, Rewrite *r, MlirValue old, MlirValue contents) {
  TensorInfo info = tensor_info(type_of(old));
  bool is_static = info.ranked;
  for (int d = 0; d < info.sizes.count; d++)
    is_static &= info.sizes.at[d] != DYNAMIC;
  return is_static && !tracks_layouts(r) ? contents : in_place_of(b, old, contents);
}

// The storages that a branch or a loop writes to become further results, and a loop carries them.
static void rewrite_regions(Builder *b, Rewrite *r, MlirOperation op) {
  Storages carried = *(Storages *)map_get(&r->aliases->carried, op.ptr);
  bool loops = op_is(op, "torch.prim.Loop");
  if (r->mode == DROP_WRITES)
    carried.count = 0;
  Values initial = contents_of(b, carried);
  Values operands = read_all(b, r, operands_of(b, op));
  if (loops)
    APPEND(b, operands, initial);
  Types types = {0};
  for (int i = 0; i < result_count(op); i++)
    PUSH(b, types, value_type(b, result(op, i)));
  APPEND(b, types, types_of(b, initial));
  MlirOperation longer = build_like(b, op, operands, types);

  for (int region = 0; region < mlirOperationGetNumRegions(op); region++) {
    mlirRegionTakeBody(mlirOperationGetRegion(longer, region), mlirOperationGetRegion(op, region));
    for (MlirBlock block = region_block(longer, region); block.ptr;
         block = mlirBlockGetNextInRegion(block)) {
      give_values(b, r, arguments_of(b, block));
      Ops ops = ops_in(b, block);
      move_to_start(b, block);
      for (int i = 0; i < carried.count; i++) {
        MlirValue old = initial.at[i];
        carried.at[i]->contents =
            loops ? after_crossing(b, r, old, mlirBlockAddArgument(block, type_of(old), b->loc))
                  : old;
      }
      rewrite_ops(b, r, ops);
      if (carried.count)
        append_operands(b, mlirBlockGetTerminator(block), contents_of(b, carried));
    }
  }
  move_after(b, longer);
  for (int i = 0; i < result_count(op); i++)
    if (holds_tensors(types.at[i]))
      begin_storage(b, r, result(op, i), result(longer, i));
    else
      replace_plain(r, result(op, i), result(longer, i));
  for (int i = 0; i < carried.count; i++)
    carried.at[i]->contents =
        after_crossing(b, r, initial.at[i], result(longer, result_count(op) + i));
}

//===- The function's border -----------------------------------------------------------------===//

static void rewrite_arguments(Builder *b, Rewrite *r, Values arguments) {
  for (int i = 0; i < arguments.count; i++) {
    MlirValue argument = arguments.at[i];
    if (!is_mutable(argument) || r->mode != KEEP_SIGNATURE) {
      give_values(b, r, VALUES(argument));
      continue;
    }
    if (torch_kind(type_of(argument)) != TORCH_TENSOR)
      fail(b, "argument %d holds mutable tensors", i);
    begin_storage(
        b, r, argument,
        build_value(b, "torch.copy.to_vtensor", value_type(b, argument), VALUES(argument)));
  }
}

static MlirValue to_mutable(Builder *b, Rewrite *r, MlirValue returned, MlirValue value,
                            MlirType declared) {
  if (torch_kind(declared) != TORCH_TENSOR)
    fail(b, "a result holds mutable tensors");
  MlirValue origin = reference_of(r, returned)->value;
  if (!definer(origin).ptr) // the caller gets its own tensor back
    return build_torch_cast(b, origin, declared);
  value = build_torch_cast(b, value, with_value_semantics(b, declared));
  return build_value(b, "torch.copy.to_tensor", declared, VALUES(value));
}

static void rewrite_return(Builder *b, Rewrite *r, MlirOperation function, Types declared,
                           Ints written) {
  MlirBlock entry = body_of(function);
  MlirOperation op = mlirBlockGetTerminator(entry);
  move_before(b, op);
  Values results = operands_of(b, op);
  int count = results.count;
  for (int i = 0; i < count; i++) {
    MlirValue value = read_now(b, r, results.at[i]);
    if (r->mode == KEEP_SIGNATURE && holds_kind(declared.at[i], TORCH_TENSOR))
      value = to_mutable(b, r, results.at[i], value, declared.at[i]);
    results.at[i] = value;
  }
  for (int i = 0; i < written.count; i++) {
    MlirValue argument = mlirBlockGetArgument(entry, written.at[i]);
    MlirValue contents = reference_of(r, argument)->storage->contents;
    if (r->mode == KEEP_SIGNATURE)
      build_effect(b, "torch.overwrite.tensor.contents", VALUES(contents, argument));
    else
      PUSH(b, results, contents);
  }
  mlirOperationSetOperands(op, results.count, results.at);
  update_function_type(b, function);
  for (int i = count; i < results.count; i++) {
    const char *name = format(b, TALLOW_UPDATE_PREFIX "%d", (int)written.at[i - count]);
    set_signature_attr(b, function, "res_attrs", i, (Attr){ATTR_NAME, string_attr(b, name)});
  }
}

//===- The walk ------------------------------------------------------------------------------===//

static void rewrite_op(Builder *b, Rewrite *r, MlirOperation op) {
  move_before(b, op);
  b->subject = torch_op_name(op) ? torch_op_name(op) : op_name(op);
  const Mutation *mutation = map_get(&r->aliases->mutations, op.ptr);
  if (map_get(&r->aliases->forwarders, op.ptr)) {
    forward_plain_results(b, r, op);
  } else if (mutation) {
    rewrite_mutation(b, r, op, *mutation);
  } else if (op_is(op, "torch.overwrite.tensor.contents")) {
    write_to(b, r, operand(op, 1), read_now(b, r, operand(op, 0)), false);
  } else if (is_listed(op, "torch.copy.to_tensor torch.copy.to_vtensor")) {
    begin_storage(b, r, result(op, 0), copy_of(b, r, operand(op, 0)));
  } else if (op_is(op, "torch.tensor.literal")) {
    begin_storage(b, r, result(op, 0), build_on_values(b, op, (Values){0}).at[0]);
  } else if (mlirOperationGetNumRegions(op) > 0) {
    rewrite_regions(b, r, op);
  } else {
    if (!op_is(op, "func.return"))
      rewrite_in_place(b, r, op);
    return;
  }
  PUSH(b, r->replaced, op);
}

static void rewrite_ops(Builder *b, Rewrite *r, Ops ops) {
  for (int i = 0; i < ops.count; i++)
    rewrite_op(b, r, ops.at[i]);
}

void rewrite_function(Builder *b, Aliases *aliases, MlirOperation function, RewriteMode mode) {
  Rewrite r = {aliases, mode};
  MlirBlock entry = body_of(function);
  Values arguments = arguments_of(b, entry);
  Types declared = types_of(b, yielded_values(b, entry));
  Ints written = {0};
  for (int i = 0; i < arguments.count; i++)
    if (is_mutable(arguments.at[i]) && reference_of(&r, arguments.at[i])->storage->is_written)
      PUSH(b, written, i);
  Ops ops = ops_in(b, entry);
  move_to_start(b, entry);
  rewrite_arguments(b, &r, arguments);
  rewrite_ops(b, &r, ops);
  rewrite_return(b, &r, function, declared, written);
  erase_replaced(r.replaced);
}
