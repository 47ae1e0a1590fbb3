// torch-decompose-complex-ops: replaces each op that is not legal by the ops of its formula.
//
// An op stays if its formula cannot be run: where a type is unknown, a dim is not a constant, or
// the op is invalid. Whatever lowers it later then says why.
#include "Conversion/Decompose/Decomposition.h"
#include "Conversion/Decompose/Terms.h"
#include "Conversion/TorchToLinalg/Shape/Storage.h"
#include "Support/DeadCode.h"

#include <string.h>

// One try at one op. All that it builds lies in `scratch`, until it has succeeded.
typedef struct {
  MlirOperation op;
  MlirModule scratch;
  MlirBlock output;
  Map operands; // a torch value to its Term
} Trial;

//===- Operands -----------------------------------------------------------------------------===//

static bool is_fully_typed(MlirValue value) {
  TensorInfo info = tensor_info(type_of(value));
  return info.ranked && info.dtype != DTYPE_UNKNOWN;
}

// Looks through the casts that only hide what is known.
static MlirValue uncast(MlirValue value) {
  while (op_is(definer(value), "torch.derefine") ||
         (op_is(definer(value), "torch.tensor_static_info_cast") && !is_fully_typed(value)))
    value = operand(definer(value), 0);
  return value;
}

static bool is_constant_op(MlirOperation op) {
  return op.ptr && strncmp(op_name(op), "torch.constant.", strlen("torch.constant.")) == 0;
}

// A value that is no constant stands in the trial as an argument of its type.
static Item stand_in(Expansion *e, MlirValue value) {
  Builder *b = e->b;
  MlirType type = type_of(value);
  if (is_constant_op(definer(value)) || torch_kind(type) == TORCH_NONE)
    return item_of(b, e->args->conversion, value);
  if (torch_kind(type) == TORCH_DEVICE)
    return (Item){ITEM_TEXT, .text = ""};
  MlirValue argument = mlirBlockAddArgument(b->cursor.block, convert_type(b, type), b->loc);
  Item item = item_from_builtin(b, argument, type);
  if (item.kind == ITEM_SPARSE || (item.kind == ITEM_TENSOR && is_quantized(item.tensor.dtype)))
    give_up(b);
  return item;
}

static Term read_element(Expansion *e, Trial *t, MlirValue value) {
  value = uncast(value);
  Term *term = map_get(&t->operands, value.ptr);
  if (!term) {
    term = NEW(e->b, Term, 1);
    *term = (Term){stand_in(e, value), value};
    map_put(e->b, &t->operands, value.ptr, term);
  }
  return *term;
}

static Term read_operand(Expansion *e, Trial *t, MlirValue value) {
  MlirOperation list = list_constructor(uncast(value));
  if (!list.ptr)
    return read_element(e, t, value);
  Terms elements = {0};
  for (int i = 0; i < operand_count(list); i++)
    PUSH(e->b, elements, read_element(e, t, operand(list, i)));
  return list_term(e, elements);
}

// Opens a function for the lowerings that infer the types, and reads the op's operands into it.
static Terms begin_lowering(Expansion *e, Trial *t) {
  Builder *b = e->b;
  begin_scratch_function(b, t->scratch, t->op);
  *e->args->conversion = (Conversion){{ALL_STAGES, .complete = true, .dry_run = true}};
  t->operands = (Map){0};
  Terms operands = {0};
  for (int i = 0; i < operand_count(t->op); i++)
    PUSH(b, operands, read_operand(e, t, operand(t->op, i)));
  return operands;
}

//===- Results ------------------------------------------------------------------------------===//

// Gives the value the declared type: outright if it is new and that adds to what is known of it,
// and else by a cast.
static MlirValue as_declared(Expansion *e, MlirValue value, MlirType declared) {
  Builder *b = e->b;
  if (!is_subtype(type_of(value), declared) || torch_kind(declared) == TORCH_TENSOR)
    give_up(b);
  TensorInfo wanted = tensor_info(declared);
  bool is_refinement = block_of(value).ptr == e->output.ptr && !is_used(value) && wanted.ranked &&
                       wanted.dtype != DTYPE_UNKNOWN && !wanted.encoding.ptr;
  for (int d = 0; d < wanted.sizes.count; d++)
    is_refinement &=
        wanted.sizes.at[d] != DYNAMIC || tensor_info(type_of(value)).sizes.at[d] == DYNAMIC;
  if (is_refinement)
    mlirValueSetType(value, declared);
  Cursor saved = move_to_end(b, e->output);
  value = build_torch_cast(b, value, declared);
  b->cursor = saved;
  return value;
}

typedef struct {
  Values old, fresh;
} Replacements;

static void plan_replacement(Expansion *e, MlirValue old, Term x, Parameter wanted,
                             Replacements *all) {
  if (!is_used(old))
    return;
  Ops users = users_of(e->b, old);
  for (int u = 0; u < users.count; u++)
    if (op_is(users.at[u], "torch.prim.ListUnpack") &&
        result_count(users.at[u]) == x.elements.count)
      for (int i = 0; i < x.elements.count; i++)
        plan_replacement(e, result(users.at[u], i), x.elements.at[i], wanted, all);
  Term given = torch_kind(type_of(old)) == TORCH_NONE ? (Term){0} : x;
  MlirValue value = term_value(e, given, wanted);
  PUSH(e->b, all->old, old);
  PUSH(e->b, all->fresh, as_declared(e, value, type_of(old)));
}

static void try_op(Builder *b, void *data) {
  Trial *t = data;
  b->is_quiet = true;
  Args args = {t->op, find_schema(b, torch_op_name(t->op)), .conversion = &(Conversion){0}};
  Expansion e = {b, &args};
  // A formula need not repeat the checks of the op's own lowering.
  Items checked = list_term(&e, begin_lowering(&e, t)).item.items;
  Items expected = apply_op(b, &args, args.schema->name, checked);

  e.output = t->output;
  Terms results = expand_op(&e, begin_lowering(&e, t));
  Replacements all = {0};
  for (int i = 0; i < result_count(t->op); i++) {
    Term x = results.at[i];
    if (is_tensor_term(x) && holds_tensor(expected.at[i]))
      x = convert_term(&e, x, expected.at[i].tensor.dtype);
    plan_replacement(&e, result(t->op, i), x, args.schema->results.at[i], &all);
  }
  for (int i = 0; i < all.old.count; i++)
    mlirValueReplaceAllUsesOfWith(all.old.at[i], all.fresh.at[i]);
}

//===- The walk -----------------------------------------------------------------------------===//

typedef struct {
  const char *legal_ops; // separated by spaces
  MlirOperation function;
  Map pinned;   // the ops whose layout in memory an `as_strided` reads
  Ops replaced; // erased at the end
} Walk;

// Moves the ops that are still needed ahead of the one that they replace, and lists them.
static Ops commit(Builder *b, const Trial *t) {
  Ops built = ops_in(b, t->output);
  for (int i = built.count - 1; i >= 0; i--)
    if (result_count(built.at[i]) > 0 && !any_value(results_of(b, built.at[i]), is_used))
      mlirOperationDestroy(built.at[i]);
  built = ops_in(b, t->output);
  for (int i = 0; i < built.count; i++)
    mlirOperationMoveBefore(built.at[i], t->op);
  return built;
}

static bool should_decompose(Builder *b, const Walk *w, MlirOperation op) {
  const char *name = torch_op_name(op);
  return name && find_decomposition(name).family && !map_get(&w->pinned, op.ptr) &&
         find_word(w->legal_ops, name) < 0 &&
         find_word(w->legal_ops, format(b, "torch.%s", name)) < 0;
}

static void decompose(Builder *b, Walk *w, MlirOperation op) {
  if (!should_decompose(b, w, op))
    return;
  Trial t = {op, mlirModuleCreateEmpty(b->loc)};
  move_to_end(b, mlirModuleGetBody(t.scratch));
  t.output = body_of(build_function(b, "output", (Types){0}, (Types){0}, true));
  Ops built = {0};
  if (with_builder(op, try_op, &t)) {
    built = commit(b, &t);
    PUSH(b, w->replaced, op);
  }
  mlirModuleDestroy(t.scratch);
  for (int i = 0; i < built.count; i++)
    decompose(b, w, built.at[i]);
}

// A formula gives an op's values, but not its strides.
static void pin_layouts(Builder *b, Walk *w, Ops ops) {
  for (int i = ops.count - 1; i >= 0; i--) {
    MlirOperation op = ops.at[i];
    if (reads_storage(op) || (map_get(&w->pinned, op.ptr) && inherits_layout(b, op)))
      for (int n = 0; n < operand_count(op); n++)
        if (definer(operand(op, n)).ptr && is_torch_tensor(type_of(operand(op, n))))
          map_put(b, &w->pinned, definer(operand(op, n)).ptr, op.ptr);
  }
}

//===- Tidying up ---------------------------------------------------------------------------===//

static bool is_more_than_structure(MlirOperation op, MlirOperation part) {
  (void)op;
  return !is_constant_op(part) &&
         !is_listed(part, "torch.prim.ListConstruct torch.prim.ListUnpack");
}

// Leaves one of each constant, at the function's start.
static void unify_constants(Builder *b, MlirOperation function) {
  Ops ops = ops_under(b, function);
  MlirOperation last = {0};
  Map first = {0};
  for (int i = 0; i < ops.count; i++) {
    MlirOperation op = ops.at[i];
    if (!is_constant_op(op))
      continue;
    MlirValue constant = result(op, 0);
    const void *key = get_attr(op, "value").ptr ? get_attr(op, "value").ptr : type_of(constant).ptr;
    MlirValue twin = {map_get(&first, key)};
    if (twin.ptr && same_type(type_of(twin), type_of(constant))) {
      replace_op(op, VALUES(twin));
      continue;
    }
    map_put(b, &first, key, constant.ptr);
    mlirOperationRemoveFromParent(op);
    mlirBlockInsertOwnedOperationAfter(body_of(function), last, op);
    last = op;
  }
}

static void decompose_function(Builder *b, Walk *w) {
  Ops ops = ops_under(b, w->function);
  pin_layouts(b, w, ops);
  for (int i = 0; i < ops.count; i++)
    decompose(b, w, ops.at[i]);
  if (w->replaced.count == 0)
    return;
  erase_replaced(w->replaced);
  eliminate_dead_code(b, w->function, is_more_than_structure);
  unify_constants(b, w->function);
}

void decompose_complex_ops(Builder *b, MlirOperation root, const char *const *options) {
  size_t bytes = strlen(options[0]) + 1;
  char *legal_ops = memcpy(allocate(b, bytes), options[0], bytes);
  for (char *separator = legal_ops; (separator = strpbrk(separator, ",{}\"'"));)
    *separator = ' ';
  Ops functions = functions_in(b, root);
  for (int i = 0; i < functions.count; i++)
    decompose_function(b, &(Walk){legal_ops, functions.at[i]});
}
