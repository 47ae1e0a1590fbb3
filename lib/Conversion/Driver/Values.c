// Maps torch values to what they stand for, checks them against their declared types, and builds
// the torch_c casts that a partial conversion leaves between converted and unconverted ops.
#include "Conversion/Driver/Driver.h"
#include "Shim/Dialect.h"
#include "Support/SparseEncoding.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>

//===- Types --------------------------------------------------------------------------------===//

typedef struct {
  TorchKind kind;
  Dtype dtype; // of a scalar
  const char *to_builtin, *from_builtin;
} Materialization;

static const Materialization materializations[] = {
    {TORCH_VTENSOR, .dtype = DTYPE_UNKNOWN, .to_builtin = "torch_c.to_builtin_tensor",
     .from_builtin = "torch_c.from_builtin_tensor"},
    {TORCH_INT, .dtype = DTYPE_I64, .to_builtin = "torch_c.to_i64",
     .from_builtin = "torch_c.from_i64"},
    {TORCH_FLOAT, .dtype = DTYPE_F64, .to_builtin = "torch_c.to_f64",
     .from_builtin = "torch_c.from_f64"},
    {TORCH_BOOL, .dtype = DTYPE_BOOL, .to_builtin = "torch_c.to_i1",
     .from_builtin = "torch_c.from_i1"},
    // As in torch-mlir, a generator is a handle that can only be passed on.
    {TORCH_GENERATOR, .dtype = DTYPE_I64, .to_builtin = "torch_c.generator_to_i64",
     .from_builtin = "torch_c.i64_to_generator"},
};

static const Materialization *find_materialization(MlirType type) {
  for (int i = 0; i < COUNT(materializations); i++)
    if (materializations[i].kind == torch_kind(type))
      return &materializations[i];
  return NULL;
}

bool is_torch_type(MlirType type) { return torch_kind(type) != NOT_TORCH; }

static bool is_fully_known(MlirType type) {
  if (torch_kind(type) != TORCH_VTENSOR)
    return find_materialization(type) != NULL;
  return tensor_info(type).ranked && tensor_info(type).dtype != DTYPE_UNKNOWN;
}

MlirType convert_type(Builder *b, MlirType torch_type) {
  if (!is_fully_known(torch_type))
    fail(b, "a value of type %s cannot be converted%s", type_text(b, torch_type),
         find_materialization(torch_type) ? ": its rank and dtype must be known" : "");
  if (torch_kind(torch_type) != TORCH_VTENSOR)
    return dtype_type(b, find_materialization(torch_type)->dtype);
  TensorInfo info = tensor_info(torch_type);
  if (!is_quantized(info.dtype))
    require_dtype(b, info.dtype, ALL_DTYPES);
  MlirType type = mlirRankedTensorTypeGet(info.sizes.count, info.sizes.at,
                                          dtype_type(b, info.dtype), info.encoding);
  if (info.encoding.ptr)
    read_format(b, type);
  return type;
}

MlirType inferred_type(Builder *b, Tensor x) {
  TensorInfo info = {true, static_sizes(b, x.shape), x.dtype};
  if (is_sparse(x.value))
    info.encoding = mlirRankedTensorTypeGetEncoding(type_of(x.value));
  return torch_tensor_type(b->context, TORCH_VTENSOR, info);
}

//===- Between items and builtin values -----------------------------------------------------===//

Item item_from_builtin(Builder *b, MlirValue value, MlirType torch_type) {
  MlirType expected = convert_type(b, torch_type);
  if (!same_type(type_of(value), expected))
    fail(b, "%s must come from %s, not from %s", type_text(b, torch_type), type_text(b, expected),
         type_text(b, type_of(value)));
  if (torch_kind(torch_type) == TORCH_VTENSOR)
    return tensor_item(b, t_wrap(b, value, tensor_info(torch_type).dtype));
  return tensor_item(b, t_number(value, find_materialization(torch_type)->dtype));
}

static _Noreturn void contradiction(Builder *b, MlirType declared, const char *actual) {
  fail(b, "the declared type is %s, but PyTorch's rules give %s", type_text(b, declared), actual);
}

// Takes the more static of the two shapes. A type with no encoding leaves the layout open.
static Tensor reconcile_tensor(Builder *b, Tensor x, MlirType declared) {
  MlirType inferred = inferred_type(b, x);
  if (torch_kind(declared) != TORCH_VTENSOR ||
      (tensor_info(declared).encoding.ptr && !is_sparse(x.value)) ||
      !tensors_compatible(tensor_info(declared), tensor_info(inferred)))
    contradiction(b, declared, type_text(b, inferred));
  Ints sizes = tensor_info(declared).sizes;
  Shape shape = x.shape;
  for (int d = 0; d < sizes.count; d++)
    if (sizes.at[d] != DYNAMIC && !is_fixed(shape.at[d]))
      shape.at[d] = require_equal(b, shape.at[d], fixed(sizes.at[d]),
                                  "the result must have its declared size");
  return t_with_shape(b, x, shape);
}

// As in Python, a bool may stand for an int, and either for a float.
static Item reconcile_number(Builder *b, Item item, MlirType declared) {
  if (item.kind == ITEM_INT && torch_kind(declared) == TORCH_INT)
    return item;
  Tensor number = item_operand(b, item);
  const Materialization *cast = find_materialization(declared);
  if (!cast || cast->kind == TORCH_VTENSOR || category_of(number.dtype) > category_of(cast->dtype))
    contradiction(b, declared, format(b, "a number of dtype %s", dtype_name(number.dtype)));
  return tensor_item(b, t_number(t_item(b, number, cast->dtype), cast->dtype));
}

static Item reconcile(Builder *b, Item item, MlirType declared) {
  TorchKind kind = torch_kind(declared);
  if (kind == TORCH_OPTIONAL && item.kind != ITEM_NONE)
    return reconcile(b, item, contained_types(declared).at[0]);
  if (kind == TORCH_TENSOR)
    fail(b, "it needs value semantics: run torch-functionalize first");
  if (holds_tensor(item)) {
    item.tensor = reconcile_tensor(b, item.tensor, declared);
    return item;
  }
  if (item.kind == ITEM_INT || item.kind == ITEM_NUMBER)
    return kind == TORCH_NUMBER ? item : reconcile_number(b, item, declared);
  if (find_materialization(declared))
    contradiction(b, declared, "neither a tensor nor a number");
  return item;
}

MlirValue item_to_builtin(Builder *b, Item item, MlirType torch_type) {
  if (item.kind == ITEM_TENSOR && !is_fully_known(torch_type))
    return item.tensor.value;
  if (!find_materialization(torch_type) && (item.kind == ITEM_INT || item.kind == ITEM_NUMBER))
    return item_operand(b, item).value; // a `number` or an optional, whose content is known
  MlirType type = convert_type(b, torch_type);
  item = reconcile(b, item, torch_type);
  bool stays_sparse = item.kind == ITEM_SPARSE && tensor_info(torch_type).encoding.ptr;
  MlirValue value = stays_sparse ? item.tensor.value : item_operand(b, item).value;
  const char *cast = stays_sparse ? "sparse_tensor.convert" : "tensor.cast";
  return same_type(type_of(value), type) ? value : build_value(b, cast, type, VALUES(value));
}

static MlirValue item_to_torch(Builder *b, Item item, MlirType type) {
  if (item.kind == ITEM_LIST && torch_kind(type) == TORCH_LIST) {
    MlirType element = contained_types(type).at[0];
    Values elements = {0};
    for (int i = 0; i < item.items.count; i++) {
      Item part = item.items.at[i];
      MlirType part_type = part.kind == ITEM_TENSOR ? inferred_type(b, part.tensor) : element;
      PUSH(b, elements, item_to_torch(b, part, part_type));
    }
    return build_torch_list(b, element, elements);
  }
  if (item.kind == ITEM_NONE && torch_kind(type) == TORCH_NONE)
    return build_torch_none(b);
  if (item.kind == ITEM_TEXT && constant_op_for(type))
    return build_value_with(b, constant_op_for(type), type, (Values){0},
                            ATTRS({"value", string_attr(b, item.text)}));
  bool hides_layout = item.kind == ITEM_SPARSE && !tensor_info(type).encoding.ptr;
  if (hides_layout || (holds_tensor(item) && !is_fully_known(type))) {
    MlirValue exact = item_to_torch(b, item, inferred_type(b, item.tensor));
    const char *cast = is_torch_tensor(type) ? "torch.tensor_static_info_cast" : "torch.derefine";
    return build_value(b, cast, type, VALUES(exact));
  }
  if (torch_kind(type) == TORCH_NUMBER) {
    bool is_bool = item.kind == ITEM_NUMBER && item.tensor.dtype == DTYPE_BOOL;
    TorchKind kind = item.kind == ITEM_INT || is_bool ? TORCH_INT : TORCH_FLOAT;
    MlirValue exact = item_to_torch(b, item, torch_type(b->context, kind));
    return build_value(b, "torch.derefine", type, VALUES(exact));
  }
  MlirValue value = item_to_builtin(b, item, type);
  return build_value(b, find_materialization(type)->from_builtin, type, VALUES(value));
}

static Item remember(Builder *b, Conversion *c, MlirValue value, Item item) {
  Item *stored = NEW(b, Item, 1);
  *stored = item;
  map_put(b, &c->items, value.ptr, stored);
  return item;
}

void define(Builder *b, Conversion *c, MlirValue value, Item item) {
  // An op may leave out a result that nothing reads.
  if (item.kind == ITEM_NONE && !is_used(value))
    return;
  if (c->goal.dry_run && torch_kind(type_of(value)) == TORCH_TENSOR)
    return; // a later write may change what it holds
  item = reconcile(b, item, type_of(value));
  if (!c->goal.complete && is_used(value)) {
    MlirValue cast = item_to_torch(b, item, type_of(value));
    mlirValueReplaceAllUsesOfWith(value, cast);
    map_put(b, &c->originals, cast.ptr, value.ptr);
    value = cast;
  }
  remember(b, c, value, item);
}

//===- Reading a torch value ----------------------------------------------------------------===//

static Item read_constant(Builder *b, Conversion *c, MlirOperation op) {
  (void)c;
  MlirAttribute value = get_attr(op, "value");
  if (!value.ptr)
    return (Item){ITEM_NONE};
  if (mlirAttributeIsAString(value))
    return (Item){ITEM_TEXT, .text = attr_string(value)};
  if (mlirAttributeIsAFloat(value))
    return (Item){ITEM_NUMBER, t_float(b, mlirFloatAttrGetValueDouble(value))};
  if (mlirAttributeIsABool(value))
    return (Item){ITEM_NUMBER, t_number(s_bool(b, mlirBoolAttrGetValue(value)), DTYPE_BOOL)};
  return (Item){ITEM_INT, .size = fixed(mlirIntegerAttrGetValueInt(value))};
}

static Item read_value(Builder *b, Conversion *c, MlirValue value);

// Lists that hold each other could otherwise exhaust the stack, or take exponential time.
static void count_wrapper(Builder *b, Conversion *c) {
  enum { MAX_WRAPPERS = 1024 };
  if (++c->wrappers > MAX_WRAPPERS)
    fail(b, "an operand is made of more than %d lists and derefines", MAX_WRAPPERS);
}

static Item read_list(Builder *b, Conversion *c, MlirOperation op) {
  count_wrapper(b, c);
  Item list = {ITEM_LIST};
  for (int i = 0; i < operand_count(op); i++)
    PUSH(b, list.items, read_value(b, c, operand(op, i)));
  return list;
}

static Item read_operand(Builder *b, Conversion *c, MlirOperation op) {
  count_wrapper(b, c);
  return read_value(b, c, operand(op, 0));
}

static Item read_builtin(Builder *b, Conversion *c, MlirOperation op) {
  (void)c;
  return item_from_builtin(b, operand(op, 0), type_of(result(op, 0)));
}

static Item read_unbound_symbol(Builder *b, Conversion *c, MlirOperation op) {
  (void)c;
  (void)op;
  fail(b, "it uses a torch.symbolic_int that no argument's shape determines");
}

typedef Item (*Reader)(Builder *b, Conversion *c, MlirOperation op);

static Reader reader_for(MlirOperation op) {
  static const struct {
    const char *ops;
    Reader read;
  } readers[] = {
      {"torch.constant.int torch.constant.float torch.constant.bool torch.constant.number "
       "torch.constant.str torch.constant.device torch.constant.none",
       .read = read_constant},
      {"torch.prim.ListConstruct torch.prim.TupleConstruct", .read = read_list},
      {"torch.derefine", .read = read_operand},
      {"torch_c.from_i64 torch_c.from_f64 torch_c.from_i1 torch_c.from_builtin_tensor "
       "torch_c.i64_to_generator",
       .read = read_builtin},
      {"torch.symbolic_int", .read = read_unbound_symbol},
  };
  for (int i = 0; i < COUNT(readers); i++)
    if (is_listed(op, readers[i].ops))
      return readers[i].read;
  return NULL;
}

bool is_transparent(MlirOperation op) { return reader_for(op) != NULL; }

// A value from an op that stays, or that failed, is taken at its declared type.
static Item import_value(Builder *b, Conversion *c, MlirValue value) {
  MlirType type = type_of(value);
  if (torch_kind(type) == TORCH_NONE)
    return (Item){ITEM_NONE};
  if (!is_fully_known(type) && (c->failed || c->goal.dry_run)) {
    c->gave_up = true;
    give_up(b);
  }
  MlirType builtin = convert_type(b, type);
  Cursor saved = hoist_to(b, block_of(value));
  MlirValue cast = build_value(b, find_materialization(type)->to_builtin, builtin, VALUES(value));
  Item item = item_from_builtin(b, cast, type);
  b->cursor = saved;
  return remember(b, c, value, item);
}

static Item read_value(Builder *b, Conversion *c, MlirValue value) {
  if (is_changed_list(value))
    fail(b, "it uses a list that is changed: run torch-functionalize first");
  const Item *known = map_get(&c->items, value.ptr);
  if (known)
    return *known;
  Reader read = reader_for(definer(value));
  return read ? read(b, c, definer(value)) : import_value(b, c, value);
}

Item item_of(Builder *b, Conversion *c, MlirValue value) {
  c->wrappers = 0;
  return read_value(b, c, value);
}
