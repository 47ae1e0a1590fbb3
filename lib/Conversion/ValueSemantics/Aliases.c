// Finds the storage that each tensor of a function views, and where each is read and written.
#include "Conversion/TorchToLinalg/Shape/Storage.h"
#include "Conversion/ValueSemantics/ValueSemantics.h"

#include <limits.h>

// An op with regions that the walk is in.
typedef struct Scope {
  struct Scope *outer;
  MlirOperation op;
  int start, end; // its position, and the one after all that it holds
  Storages *carried;
} Scope;

typedef struct {
  Aliases *aliases;
  int position;
  Scope *scope;
} Analysis;

static const char casts[] =
    "torch.tensor_static_info_cast torch.derefine torch.prim.unchecked_cast "
    "torch.aten.detach_ torch.aten.requires_grad_";
static const char constructors[] = "torch.prim.ListConstruct torch.prim.TupleConstruct";
static const char unpackers[] = "torch.prim.ListUnpack torch.prim.TupleUnpack";
static const char look_ups[] = "torch.aten.__getitem__.t torch.prim.TupleIndex";
static const char size_queries[] = "torch.aten.size torch.aten.size.int torch.aten.sym_size.int "
                                   "torch.aten.dim torch.aten.numel torch.prim.dtype "
                                   "torch.prim.device torch.bind_symbolic_shape";

bool holds_tensors(MlirType type) {
  return holds_kind(type, TORCH_VTENSOR) || holds_kind(type, TORCH_TENSOR);
}

static bool has_tensors(MlirValue value) { return holds_tensors(type_of(value)); }

//===- References ----------------------------------------------------------------------------===//

static Reference *stand_for(Builder *b, Analysis *an, MlirValue value, Reference *reference) {
  map_put(b, &an->aliases->references, value.ptr, reference);
  return reference;
}

static Reference *new_reference(Builder *b, Analysis *an, MlirValue value, Reference fields) {
  Reference *reference = NEW(b, Reference, 1);
  *reference = fields;
  reference->value = value;
  return value.ptr ? stand_for(b, an, value, reference) : reference;
}

static Reference *reference_of(Builder *b, Analysis *an, MlirValue value) {
  Reference *known = map_get(&an->aliases->references, value.ptr);
  return known ? known : new_reference(b, an, value, (Reference){0});
}

static void link_to(Builder *b, Storage *storage, Storages others) {
  for (int i = 0; i < others.count; i++) {
    PUSH(b, storage->may_be, others.at[i]);
    storage->is_linked = others.at[i]->is_linked = true;
  }
}

static Storage *new_storage(Builder *b, Analysis *an, MlirValue value, Storages may_be) {
  Storage *storage = NEW(b, Storage, 1);
  storage->born = storage->last_read = an->position;
  storage->whole = new_reference(b, an, value, (Reference){.storage = storage});
  link_to(b, storage, may_be);
  storage->whole->is_shared = may_be.count > 0;
  PUSH(b, an->aliases->storages, storage);
  return storage;
}

static Reference *new_view(Builder *b, Analysis *an, MlirValue value, Reference *parent) {
  return new_reference(
      b, an, value,
      (Reference){.storage = parent->storage, .parent = parent, .view = definer(value)});
}

// The storages of the tensors in `values`. With `shares`, something else may now stand for those.
static Storages storages_in(Builder *b, Analysis *an, Values values, bool shares) {
  Storages found = {0};
  Map seen = {0};
  Values pending = COPY(b, values);
  while (pending.count) {
    MlirValue value = pending.at[--pending.count];
    Reference *reference = has_tensors(value) ? reference_of(b, an, value) : NULL;
    if (!reference || map_get(&seen, reference))
      continue;
    reference->is_shared |= shares;
    if (reference->storage) {
      PUSH(b, found, reference->storage);
    } else if (is_listed(definer(reference->value), constructors)) {
      map_put(b, &seen, reference, reference);
      APPEND(b, pending, operands_of(b, definer(reference->value)));
    }
  }
  return found;
}

static void new_storages(Builder *b, Analysis *an, Values values, Storages may_be) {
  for (int i = 0; i < values.count; i++)
    if (has_tensors(values.at[i]))
      new_storage(b, an, values.at[i], may_be);
}

//===- Reads and writes ----------------------------------------------------------------------===//

static void note_reads(Builder *b, Analysis *an, Values values) {
  Storages storages = storages_in(b, an, values, false);
  for (int i = 0; i < storages.count; i++) {
    Storage *storage = storages.at[i];
    int until = an->position;
    for (Scope *scope = an->scope; scope && scope->start > storage->born; scope = scope->outer)
      if (!op_is(scope->op, "torch.prim.If"))
        until = scope->end;
    storage->last_read = until > storage->last_read ? until : storage->last_read;
  }
}

static void carry(Builder *b, Scope *scope, Storage *storage) {
  if (!is_listed(scope->op, "torch.prim.If torch.prim.Loop"))
    fail(b, "it writes to a tensor from outside %s", op_name(scope->op));
  for (int i = 0; i < scope->carried->count; i++)
    if (scope->carried->at[i] == storage)
      return;
  PUSH(b, *scope->carried, storage);
}

// As the count of a batch norm's batches is, when torch-mlir has imported it as a constant. No call
// can tell what an earlier one wrote there.
static bool is_never_read(Builder *b, MlirOperation write, MlirValue tensor) {
  return users_of(b, tensor).count == 1 && !any_value(results_of(b, write), is_used);
}

static void note_write(Builder *b, Analysis *an, MlirOperation op, MlirValue target) {
  Storage *storage = reference_of(b, an, target)->storage;
  if (!storage)
    fail(b, "it must be given a tensor to write to");
  if (op_is(definer(storage->whole->value), "torch.vtensor.literal") &&
      !(same_value(target, storage->whole->value) && is_never_read(b, op, target)))
    fail(b, "it writes to a constant: copy that with torch.copy.to_tensor first");
  storage->is_written = true;
  PUSH(b, an->aliases->writes, (Write){storage, op, an->position});
  for (Scope *scope = an->scope; scope && scope->start > storage->born; scope = scope->outer)
    carry(b, scope, storage);
}

//===- Ops -----------------------------------------------------------------------------------===//

// The values that the op passes on as its results, if it does nothing else.
static Values forwarded_by(Builder *b, Analysis *an, MlirOperation op) {
  if (is_listed(op, casts))
    return COPY(b, VALUES(operand(op, 0)));
  if (!is_listed(op, unpackers) && !is_listed(op, look_ups))
    return (Values){0};
  Reference *list = reference_of(b, an, operand(op, 0));
  if (list->storage || !is_listed(definer(list->value), constructors))
    return (Values){0};
  Values elements = operands_of(b, definer(list->value));
  if (is_listed(op, unpackers))
    return elements.count == result_count(op) ? elements : (Values){0};
  int64_t index = 0;
  if (!match_torch_int(operand(op, 1), &index) || index < -elements.count ||
      index >= elements.count)
    return (Values){0};
  return (Values){elements.at + (index < 0 ? index + elements.count : index), 1};
}

static bool visit_forwarder(Builder *b, Analysis *an, MlirOperation op) {
  if (is_listed(op, constructors)) {
    storages_in(b, an, operands_of(b, op), true);
    reference_of(b, an, result(op, 0));
  } else {
    Values sources = forwarded_by(b, an, op);
    if (!sources.count)
      return false;
    for (int i = 0; i < sources.count; i++)
      stand_for(b, an, result(op, i), reference_of(b, an, sources.at[i]));
  }
  map_put(b, &an->aliases->forwarders, op.ptr, op.ptr);
  return true;
}

// Whether a result may hold an operand's tensors, as that of any op on `t[]` does.
static bool may_pass_on(Builder *b, MlirOperation op) {
  const Schema *schema = find_schema(b, torch_op_name(op));
  if (!schema)
    return is_listed(op, unpackers);
  return may_give_alias(schema->name) ||
         (schema->results.count && schema->results.at[0].kind == TORCH_ANY);
}

static void visit_results(Builder *b, Analysis *an, MlirOperation op) {
  ViewKind kind = view_kind(op);
  const Decision *decisions = an->aliases->decisions;
  Decision decision = kind == VIEW_OR_COPY && decisions ? decisions[an->position] : UNDECIDED;
  if (kind == ALWAYS_A_VIEW || kind == VIEW_PIECES || decision == GIVES_VIEW) {
    Reference *source = reference_of(b, an, operand(op, 0));
    if (!source->storage)
      fail(b, "it must be given a tensor to view");
    bool is_absolute = torch_op_is(op, "aten.as_strided");
    Reference *view = new_view(b, an, result(op, 0), is_absolute ? source->storage->whole : source);
    view->is_shared = decision == GIVES_VIEW; // it may be the very same tensor
    source->is_shared |= view->is_shared;
  } else if (operand_count(op) && picks_pieces(reference_of(b, an, operand(op, 0))->view, op)) {
    Reference *whole = reference_of(b, an, operand(op, 0))->parent;
    for (int i = 0; i < result_count(op); i++)
      new_view(b, an, result(op, i), whole)->is_shared = true;
  } else {
    Values sources = kind == VIEW_OR_COPY ? VALUES(operand(op, 0)) : operands_of(b, op);
    bool is_fresh = decision == GIVES_COPY || !may_pass_on(b, op);
    new_storages(b, an, results_of(b, op),
                 is_fresh ? (Storages){0} : storages_in(b, an, sources, true));
  }
}

// `resize_` reads its storage in order, and the functional op reads the tensor's elements in order.
static void require_contiguous(Builder *b, MlirValue tensor) {
  MlirValue format = build_torch_int(b, 0);
  build_torch_assert(b, build_bool_op(b, "aten.sym_is_contiguous", VALUES(tensor, format)),
                     "a tensor that is resized must be contiguous");
}

// Puts the plain view op in place of one such as `unsqueeze_`. Later uses of `self` take its
// result.
static void visit_view_change(Builder *b, Analysis *an, MlirOperation op, Mutation mutation) {
  Reference *old = reference_of(b, an, operand(op, 0));
  bool resizes = torch_op_is(op, "aten.resize_");
  bool is_callers = !definer(old->value).ptr && torch_kind(type_of(old->value)) != TORCH_VTENSOR;
  if (!old->storage || old->is_shared || is_callers || (resizes && old->parent) ||
      block_of(old->value).ptr != mlirOperationGetBlock(op).ptr)
    fail(b, "it changes the shape of a tensor that is visible elsewhere: use %s",
         mutation.twin->name);
  if (resizes)
    require_contiguous(b, operand(op, 0));
  MlirValue changed = build_twin(b, op, mutation, operands_of(b, op)).at[0];
  mlirValueSetType(changed, type_of(result(op, 0)));
  replace_op(op, VALUES(changed));
  if (resizes)
    new_storage(b, an, changed, LITERAL(Storages, Storage *, old->storage))->whole->is_shared =
        false;
  else
    visit_results(b, an, definer(changed));
  old->successor = reference_of(b, an, changed);
}

static void visit_mutation(Builder *b, Analysis *an, MlirOperation op, Mutation mutation) {
  Mutation *kept = NEW(b, Mutation, 1);
  *kept = mutation;
  map_put(b, &an->aliases->mutations, op.ptr, kept);
  for (int i = 0; i < mutation.targets.count; i++) {
    MlirValue target =
        mutation.targets.at[i] < 0 ? (MlirValue){0} : operand(op, (int)mutation.targets.at[i]);
    if (target.ptr)
      note_write(b, an, op, target);
    if (i < result_count(op) && target.ptr)
      stand_for(b, an, result(op, i), reference_of(b, an, target));
    else if (i < result_count(op))
      new_storage(b, an, result(op, i), (Storages){0});
  }
}

//===- Control flow --------------------------------------------------------------------------===//

static void visit_block(Builder *b, Analysis *an, MlirBlock block);

static void visit_branch(Builder *b, Analysis *an, MlirOperation op) {
  visit_block(b, an, region_block(op, 0));
  visit_block(b, an, region_block(op, 1));
  Values first = yielded_values(b, region_block(op, 0));
  Values second = yielded_values(b, region_block(op, 1));
  for (int i = 0; i < result_count(op); i++) {
    if (!has_tensors(result(op, i)))
      continue;
    Reference *one = reference_of(b, an, first.at[i]);
    if (one == reference_of(b, an, second.at[i]))
      stand_for(b, an, result(op, i), one);
    else
      new_storage(b, an, result(op, i),
                  storages_in(b, an, VALUES(first.at[i], second.at[i]), true));
  }
}

// Whether `value` is sure to be the tensor `origin`, through casts, writes and control flow.
static bool is_same_tensor(Builder *b, MlirValue value, MlirValue origin, int depth) {
  enum { MAX_DEPTH = 8 };
  while (!same_value(value, origin)) {
    MlirOperation op = definer(value);
    int position = op.ptr ? (int)mlirOpResultGetResultNumber(value) : 0;
    if (op_is(op, "torch.prim.If") && depth < MAX_DEPTH &&
        is_same_tensor(b, yielded_values(b, region_block(op, 0)).at[position], origin, depth + 1)) {
      value = yielded_values(b, region_block(op, 1)).at[position];
    } else if (op_is(op, "torch.prim.Loop") && depth < MAX_DEPTH &&
               is_same_tensor(b, yielded_values(b, body_of(op)).at[1 + position],
                              mlirBlockGetArgument(body_of(op), 1 + position), depth + 1)) {
      value = operand(op, 2 + position);
    } else {
      Mutation m = op.ptr ? mutation_of(b, op) : (Mutation){0};
      if (!is_listed(op, casts) && !(m.twin && !m.changes_view && m.targets.at[position] == 0))
        return false;
      value = operand(op, 0);
    }
  }
  return true;
}

// A carried tensor that each trip hands on is the initial one. Any other may be an initial one, or
// an outer one that a trip yields, or another that is carried.
static void visit_loop(Builder *b, Analysis *an, MlirOperation op) {
  MlirBlock body = body_of(op);
  Storage *any_carried = new_storage(b, an, (MlirValue){0}, (Storages){0});
  Storages shared = LITERAL(Storages, Storage *, any_carried);
  Ints varying = {0};
  for (int i = 0; i < result_count(op); i++) {
    MlirValue argument = mlirBlockGetArgument(body, 1 + i);
    if (!has_tensors(argument))
      continue;
    if (is_same_tensor(b, yielded_values(b, body).at[1 + i], argument, 0)) {
      stand_for(b, an, argument,
                stand_for(b, an, result(op, i), reference_of(b, an, operand(op, 2 + i))));
      continue;
    }
    PUSH(b, varying, i);
    link_to(b, any_carried, storages_in(b, an, VALUES(operand(op, 2 + i)), true));
    new_storage(b, an, argument, shared);
  }
  visit_block(b, an, body);
  for (int i = 0; i < varying.count; i++) {
    MlirValue yielded = yielded_values(b, body).at[1 + varying.at[i]];
    Storages reached = reach(b, an->aliases, storages_in(b, an, VALUES(yielded), true));
    for (int j = 0; j < reached.count; j++)
      if (reached.at[j]->born < an->scope->start)
        link_to(b, any_carried, (Storages){reached.at + j, 1});
    new_storage(b, an, result(op, (int)varying.at[i]), shared);
  }
}

static void visit_regions(Builder *b, Analysis *an, MlirOperation op) {
  Scope scope = {an->scope, op, an->position, an->position + ops_under(b, op).count + 1,
                 NEW(b, Storages, 1)};
  map_put(b, &an->aliases->carried, op.ptr, scope.carried);
  an->scope = &scope;
  if (op_is(op, "torch.prim.If")) {
    visit_branch(b, an, op);
  } else if (op_is(op, "torch.prim.Loop")) {
    visit_loop(b, an, op);
  } else {
    for (int region = 0; region < mlirOperationGetNumRegions(op); region++)
      for (MlirBlock block = region_block(op, region); block.ptr;
           block = mlirBlockGetNextInRegion(block)) {
        new_storages(b, an, arguments_of(b, block), (Storages){0});
        visit_block(b, an, block);
      }
    new_storages(b, an, results_of(b, op), (Storages){0});
  }
  an->scope = scope.outer;
}

//===- The walk ------------------------------------------------------------------------------===//

static bool has_known_effects(Builder *b, MlirOperation op) {
  if (op_is(op, "torch.operator"))
    return find_schema(b, torch_op_name(op)) != NULL;
  return op_is(op, "func.return") ||
         (op_in_dialect(op, "torch") && !op_is(op, "torch.operator_terminator"));
}

static void follow_view_changes(Analysis *an, MlirOperation op) {
  for (int i = 0; i < operand_count(op); i++)
    for (Reference *r = map_get(&an->aliases->references, operand(op, i).ptr); r && r->successor;
         r = r->successor)
      mlirOperationSetOperand(op, i, r->successor->value);
}

static void visit_op(Builder *b, Analysis *an, MlirOperation op) {
  an->position++;
  move_before(b, op);
  const char *name = torch_op_name(op);
  b->subject = name ? name : op_name(op);
  follow_view_changes(an, op);
  Values operands = operands_of(b, op);
  if (!has_known_effects(b, op) &&
      (any_value(operands, is_mutable) || any_value(results_of(b, op), is_mutable)))
    fail(b, "what this op does to a mutable tensor is not known");
  an->aliases->reads_strides |=
      reads_storage(op) || is_listed(op, "torch.aten.as_strided_ torch.aten.resize_");
  bool has_any = any_value(operands, has_tensors) || any_value(results_of(b, op), has_tensors);
  if (has_any && visit_forwarder(b, an, op))
    return;
  if (!is_listed(op, size_queries))
    note_reads(b, an, operands);
  Mutation mutation = mutation_of(b, op);
  if (mutation.changes_view)
    visit_view_change(b, an, op, mutation);
  else if (mutation.twin)
    visit_mutation(b, an, op, mutation);
  else if (op_is(op, "torch.overwrite.tensor.contents"))
    note_write(b, an, op, operand(op, 1));
  else if (mlirOperationGetNumRegions(op) > 0)
    visit_regions(b, an, op);
  else if (has_any)
    visit_results(b, an, op);
}

static void visit_block(Builder *b, Analysis *an, MlirBlock block) {
  Ops ops = ops_in(b, block);
  for (int i = 0; i < ops.count; i++)
    visit_op(b, an, ops.at[i]);
}

void find_aliases(Builder *b, Aliases *aliases, MlirOperation function) {
  MlirBlock entry = body_of(function);
  if (mlirBlockGetNextInRegion(entry).ptr || !op_is(mlirBlockGetTerminator(entry), "func.return"))
    fail(b, "a function with mutable tensors must be one block that ends in a return");
  Analysis an = {aliases};
  Values arguments = arguments_of(b, entry);
  for (int i = 0; i < arguments.count; i++) {
    if (!has_tensors(arguments.at[i]))
      continue;
    Storage *storage = new_storage(b, &an, arguments.at[i], (Storages){0});
    if (is_mutable(arguments.at[i]))
      storage->last_read = INT_MAX; // by the caller
  }
  visit_block(b, &an, entry);
}
