// The formula for one element of each op that makes a tensor.
#include "Analysis/Sizes.h"
#include "Dialect/Tallow/Attributes.h"
#include "Target/Codegen/Emitter.h"

#include <mlir-c/AffineExpr.h>
#include <mlir-c/BuiltinAttributes.h>
#include <string.h>

typedef struct Element {
  MlirValue tensor;
  const Index **at; // null for any place
  Val val;
  struct Element *next;
} Element;

static Indices copy_of(Emitter *e, Indices indices) {
  Indices copy = {NEW(e->b, const Index *, indices.count + 1), indices.count, 0};
  for (int i = 0; i < indices.count; i++)
    copy.at[i] = indices.at[i];
  return copy;
}

Indices extents_of(Emitter *e, MlirValue tensor) {
  return complete_sizes(e, tensor, indices_of(e, dynamic_sizes_of(e->b, &e->known_sizes, tensor)));
}

// A list such as a slice's offsets, from an attribute and a segment of operands.
static Indices mixed_indices(Emitter *e, MlirOperation op, const char *attr, int segment) {
  Ints numbers = attr_ints(e->b, get_attr(op, attr));
  Values dynamic = operand_segment(e->b, op, segment);
  Indices indices = {0};
  for (int i = 0, next = 0; i < numbers.count; i++)
    PUSH(e->b, indices,
         numbers.at[i] == DYNAMIC ? index_of(e, dynamic.at[next++])
                                  : ix_constant(e->a, numbers.at[i]));
  return indices;
}

static Val zero_of(Emitter *e, MlirType element) {
  MlirType type = held_type(e, element);
  if (!is_complex(type))
    return (Val){s_int(e->b, type, 0)};
  MlirValue part = s_float(e->b, bit_width(type) == 64 ? f32_type(e->b) : f64_type(e->b), 0);
  return (Val){build_value(e->b, "complex.create", type, VALUES(part, part))};
}

static Val from_region(Emitter *e, MlirOperation op, Indices at) {
  Vals arguments = {0};
  for (int i = 0; i < at.count; i++)
    PUSH(e->b, arguments, integer_val(at.at[i]));
  return yielded_by(e, emit_block(e, body_of(op), arguments, (Indices){0}), body_of(op)).at[0];
}

//===- linalg.generic -------------------------------------------------------------------------===//

static const Index *evaluate_affine(Emitter *e, MlirAffineExpr expr, Indices loops) {
  if (mlirAffineExprIsADim(expr))
    return loops.at[mlirAffineDimExprGetPosition(expr)];
  if (mlirAffineExprIsAConstant(expr))
    return ix_constant(e->a, mlirAffineConstantExprGetValue(expr));
  if (!mlirAffineExprIsABinary(expr))
    fail(e->b, "cannot compile an indexing map with symbols");
  const Index *x = evaluate_affine(e, mlirAffineBinaryOpExprGetLHS(expr), loops);
  const Index *y = evaluate_affine(e, mlirAffineBinaryOpExprGetRHS(expr), loops);
  if (mlirAffineExprIsAAdd(expr))
    return ix_add(e->a, x, y);
  if (mlirAffineExprIsAMul(expr))
    return ix_mul(e->a, x, y);
  // Adding a multiple of the divisor makes a negative numerator safe, and the algebra takes it
  // out again when the numerator was never negative.
  int64_t bias = ix_is_natural(x) ? 0 : INT64_C(1) << 32;
  x = ix_add(e->a, x, ix_scale(e->a, y, bias));
  if (mlirAffineExprIsAMod(expr))
    return ix_mod(e->a, x, y);
  if (mlirAffineExprIsACeilDiv(expr))
    x = ix_add(e->a, x, ix_offset(e->a, y, -1));
  return ix_offset(e->a, ix_div(e->a, x, y), -bias);
}

Indices operand_index(Emitter *e, const Generic *g, int position, Indices loops) {
  Indices at = {0};
  for (int dim = 0; dim < rank_of(g->operands.at[position]); dim++)
    PUSH(e->b, at, evaluate_affine(e, mlirAffineMapGetResult(g->maps[position], dim), loops));
  return at;
}

Indices loops_touching(Emitter *e, const Generic *g, int position, Indices at) {
  Indices loops = {0};
  for (int loop = 0; loop < g->loops; loop++) {
    int dim = dim_with(g, position, loop);
    PUSH(e->b, loops, dim < 0 ? ix_constant(e->a, 0) : at.at[dim]);
  }
  return loops;
}

const Index *loop_extent(Emitter *e, const Generic *g, int loop) {
  int position = 0;
  int dim = 0;
  find_extent(e->b, g, loop, &position, &dim);
  return extents_of(e, g->operands.at[position]).at[dim];
}

static Val operand_element(Emitter *e, const Generic *g, int position, Indices loops) {
  MlirValue value = g->operands.at[position];
  return is_tensor(value) ? element_at(e, value, operand_index(e, g, position, loops))
                          : look_up(e, e->scope, value);
}

Scope *emit_iteration(Emitter *e, const Generic *g, Indices loops, Vals accs) {
  Vals arguments = {0};
  for (int i = 0; i < g->inputs; i++)
    PUSH(e->b, arguments, operand_element(e, g, i, loops));
  APPEND(e->b, arguments, accs);
  return emit_block(e, g->body, arguments, loops);
}

static Val of_generic(Emitter *e, MlirOperation op, MlirValue tensor, Indices at) {
  Generic g = read_generic(e->b, op);
  int number = (int)mlirOpResultGetResultNumber(tensor);
  Indices loops = loops_touching(e, &g, g.inputs + number, at);
  if (get_attr(op, ATTR_QUADS).ptr) {
    Val first = operand_element(e, &g, 0, loops);
    Val quad = load_as_quad(e, first, operand_element(e, &g, g.inputs - 1, loops));
    if (quad.value.ptr)
      return quad;
  }
  Vals vals = {0};
  for (int i = g.inputs; i < g.operands.count; i++)
    PUSH(e->b, vals, operand_element(e, &g, i, loops));
  vals = g.reductions ? (e->reduce ? e->reduce : emit_reduction)(e, &g, loops, vals)
                      : yielded_by(e, emit_iteration(e, &g, loops, vals), g.body);
  for (int i = 0; i < vals.count; i++) {
    Indices place = operand_index(e, &g, g.inputs + i, loops);
    remember_element(e, result(op, i), &place, vals.at[i]);
  }
  return vals.at[number];
}

//===- Views ----------------------------------------------------------------------------------===//

Indices reshape_index(Emitter *e, MlirOperation op, Indices at, bool to_result) {
  bool expands = op_is(op, "tensor.expand_shape");
  Indices wide = extents_of(e, expands ? result(op, 0) : operand(op, 0));
  int groups = rank_of(expands ? operand(op, 0) : result(op, 0));
  Indices other = {0};
  for (int narrow = 0; narrow < groups; narrow++) {
    Ints group = reassociation_group(e->b, op, narrow);
    Indices sizes = {wide.at + group.at[0], group.count, 0};
    if (to_result == expands)
      APPEND(e->b, other, ix_split(e->a, at.at[narrow], sizes));
    else
      PUSH(e->b, other, ix_join(e->a, (Indices){at.at + group.at[0], group.count, 0}, sizes));
  }
  while (to_result == expands && other.count < wide.count) // all ones, from or to rank 0
    PUSH(e->b, other, ix_constant(e->a, 0));
  return other;
}

static Val of_reshape(Emitter *e, MlirOperation op, MlirValue tensor, Indices at) {
  (void)tensor;
  return element_at(e, operand(op, 0), reshape_index(e, op, at, false));
}

static Val of_cast(Emitter *e, MlirOperation op, MlirValue tensor, Indices at) {
  (void)tensor;
  return element_at(e, operand(op, 0), at);
}

static Indices slice_index(Emitter *e, MlirOperation op, Indices at) {
  Indices source = mixed_indices(e, op, "static_offsets", 1);
  Indices strides = mixed_indices(e, op, "static_strides", 3);
  Ints kept = kept_dims(e->b, op, result(op, 0));
  for (int i = 0; i < kept.count; i++) {
    const Index *step = ix_mul(e->a, at.at[i], strides.at[kept.at[i]]);
    source.at[kept.at[i]] = ix_add(e->a, source.at[kept.at[i]], step);
  }
  return source;
}

static Val of_slice(Emitter *e, MlirOperation op, MlirValue tensor, Indices at) {
  (void)tensor;
  return element_at(e, operand(op, 0), slice_index(e, op, at));
}

Indices picked_index(Emitter *e, MlirOperation op, Indices at) {
  if (op_is(op, "tensor.extract_slice"))
    return slice_index(e, op, at);
  at = copy_of(e, at);
  at.at[0] = as_index(e, element_at(e, operand(op, 0), (Indices){at.at, 1}));
  return at;
}

static Ints outer_permutation(Emitter *e, MlirOperation op, int rank) {
  Ints order = attr_ints(e->b, get_attr(op, "outer_dims_perm"));
  return order.count ? order : storage_order(e->b, rank, -1);
}

static Indices tile_sizes(Emitter *e, MlirOperation op) {
  Indices packed = extents_of(e, op_is(op, "linalg.pack") ? result(op, 0) : operand(op, 0));
  int count = attr_ints(e->b, get_attr(op, "inner_dims_pos")).count;
  return (Indices){packed.at + packed.count - count, count, 0};
}

Indices packed_index(Emitter *e, MlirOperation op, Indices at) {
  Ints tiled = attr_ints(e->b, get_attr(op, "inner_dims_pos"));
  Indices tiles = tile_sizes(e, op);
  Indices outer = copy_of(e, at);
  for (int i = 0; i < tiled.count; i++)
    outer.at[tiled.at[i]] = ix_div(e->a, at.at[tiled.at[i]], tiles.at[i]);
  Ints order = outer_permutation(e, op, at.count);
  Indices packed = {0};
  for (int i = 0; i < order.count; i++)
    PUSH(e->b, packed, outer.at[order.at[i]]);
  for (int i = 0; i < tiled.count; i++)
    PUSH(e->b, packed, ix_mod(e->a, at.at[tiled.at[i]], tiles.at[i]));
  return packed;
}

static Val of_unpack(Emitter *e, MlirOperation op, MlirValue tensor, Indices at) {
  (void)tensor;
  return element_at(e, operand(op, 0), packed_index(e, op, at));
}

//===- Ops that take each element from one of several places ----------------------------------===//

static MlirValue both(Emitter *e, MlirValue x, MlirValue y) {
  int64_t known = 0;
  if (constant_int(x, &known))
    return known ? y : x;
  if (constant_int(y, &known))
    return known ? x : y;
  match_lanes(e->b, &x, &y);
  return s_and(e->b, x, y);
}

MlirValue is_within(Emitter *e, const Index *x, const Index *size) {
  MlirValue is_natural = s_not(e->b, ix_less(e->a, x, ix_constant(e->a, 0)));
  return both(e, is_natural, ix_less(e->a, x, size));
}

// The element of `tensor` in the lanes where `condition` holds, and `otherwise` in the rest.
// Nothing is read for the rest, where `at` may lie outside the tensor.
static Val element_where(Emitter *e, MlirValue condition, MlirValue tensor, Indices at,
                         Val otherwise) {
  Builder *b = e->b;
  int64_t known = 0;
  if (constant_int(condition, &known))
    return known ? element_at(e, tensor, at) : otherwise;
  MlirValue fallback = broadcast_to(b, held_value(e, otherwise), e->lanes);
  MlirValue mask = e->mask;
  Element *elements = e->elements;
  bool varies = lanes_of(condition) > 1;
  if (varies)
    e->mask = mask.ptr ? s_and(b, mask, condition) : condition;
  Control branch =
      begin_if(b, varies ? reduce_lanes(b, "or", e->mask) : condition, TYPES(type_of(fallback)));
  Val val = element_at(e, tensor, at);
  MlirValue value = broadcast_to(b, held_value(e, val), e->lanes);
  begin_else(b, &branch, VALUES(varies ? s_select(b, condition, value, fallback) : value));
  e->mask = mask;
  e->elements = elements;
  return (Val){end_control(b, &branch, VALUES(fallback)).at[0],
               .is_unrounded = val.is_unrounded || otherwise.is_unrounded};
}

static Val of_pad(Emitter *e, MlirOperation op, MlirValue tensor, Indices at) {
  Indices low = mixed_indices(e, op, "static_low", 1);
  Indices sizes = extents_of(e, operand(op, 0));
  Indices padded = extents_of(e, tensor);
  Indices source = copy_of(e, at);
  MlirValue inside = s_bool(e->b, true);
  for (int dim = 0; dim < at.count; dim++) {
    if (sizes.at[dim] == padded.at[dim] && ix_static(low.at[dim]) == 0)
      continue;
    source.at[dim] = ix_sub(e->a, at.at[dim], low.at[dim]);
    inside = both(e, inside, is_within(e, source.at[dim], sizes.at[dim]));
  }
  return element_where(e, inside, operand(op, 0), source, from_region(e, op, at));
}

static Val of_concat(Emitter *e, MlirOperation op, MlirValue tensor, Indices at) {
  int64_t dim = attr_int(get_attr(op, "dim"));
  Val val = zero_of(e, element_of(tensor));
  for (int i = 0; i < operand_count(op); i++) {
    const Index *size = extents_of(e, operand(op, i)).at[dim];
    val = element_where(e, is_within(e, at.at[dim], size), operand(op, i), at, val);
    at = copy_of(e, at);
    at.at[dim] = ix_sub(e->a, at.at[dim], size);
  }
  return val;
}

static Val of_insert_slice(Emitter *e, MlirOperation op, MlirValue tensor, Indices at) {
  Indices offsets = mixed_indices(e, op, "static_offsets", 2);
  Indices sizes = mixed_indices(e, op, "static_sizes", 3);
  Indices strides = mixed_indices(e, op, "static_strides", 4);
  Indices whole = extents_of(e, tensor);
  Indices steps = copy_of(e, at);
  MlirValue inside = s_bool(e->b, true);
  for (int dim = 0; dim < at.count; dim++) {
    const Index *stride = strides.at[dim];
    if (sizes.at[dim] == whole.at[dim] && ix_static(stride) == 1)
      continue;
    if (ix_static(stride) != DYNAMIC && ix_static(stride) < 1)
      fail(e->b, "cannot compile a tensor.insert_slice whose stride is not positive");
    const Index *distance = ix_sub(e->a, at.at[dim], offsets.at[dim]);
    inside = both(e, inside, is_within(e, distance, ix_mul(e->a, sizes.at[dim], stride)));
    inside = both(e, inside, ix_less(e->a, ix_mod(e->a, distance, stride), ix_constant(e->a, 1)));
    steps.at[dim] = ix_div(e->a, distance, stride);
  }
  Ints kept = kept_dims(e->b, op, operand(op, 0));
  Indices source = {0};
  for (int i = 0; i < kept.count; i++)
    PUSH(e->b, source, steps.at[kept.at[i]]);
  return element_where(e, inside, operand(op, 0), source, element_at(e, operand(op, 1), at));
}

Buffer *inserted_part(Emitter *e, MlirOperation op, const Buffer *destination) {
  Indices sizes = mixed_indices(e, op, "static_sizes", 3);
  Indices steps = mixed_indices(e, op, "static_strides", 4);
  Buffer *part = NEW(e->b, Buffer, 1);
  *part = (Buffer){destination->data, destination->element, destination->is_promoted};
  part->start = offset_in(e, destination, mixed_indices(e, op, "static_offsets", 2));
  Ints kept = kept_dims(e->b, op, operand(op, 0));
  for (int i = 0; i < kept.count; i++) {
    int64_t dim = kept.at[i];
    PUSH(e->b, part->sizes, sizes.at[dim]);
    PUSH(e->b, part->strides,
         ix_static(sizes.at[dim]) == 1 ? ix_constant(e->a, 0)
                                       : ix_mul(e->a, destination->strides.at[dim], steps.at[dim]));
  }
  return part;
}

static Val of_pack(Emitter *e, MlirOperation op, MlirValue tensor, Indices at) {
  Ints tiled = attr_ints(e->b, get_attr(op, "inner_dims_pos"));
  Indices tiles = tile_sizes(e, op);
  Indices sizes = extents_of(e, operand(op, 0));
  Ints order = outer_permutation(e, op, sizes.count);
  Indices source = copy_of(e, sizes);
  for (int i = 0; i < order.count; i++)
    source.at[order.at[i]] = at.at[i];
  MlirValue inside = s_bool(e->b, true);
  for (int i = 0; i < tiled.count; i++) {
    const Index **x = &source.at[tiled.at[i]];
    *x = ix_add(e->a, ix_mul(e->a, *x, tiles.at[i]), at.at[order.count + i]);
    if (ix_static(ix_mod(e->a, sizes.at[tiled.at[i]], tiles.at[i])) != 0)
      inside = both(e, inside, ix_less(e->a, *x, sizes.at[tiled.at[i]]));
  }
  Values padding = operand_segment(e->b, op, 2);
  Val outside =
      padding.count ? look_up(e, e->scope, padding.at[0]) : zero_of(e, element_of(tensor));
  return element_where(e, inside, operand(op, 0), source, outside);
}

static Val of_elements(Emitter *e, MlirOperation op, MlirValue tensor, Indices at) {
  const Index *position = ix_join(e->a, at, extents_of(e, tensor));
  MlirValue value = zero_of(e, element_of(tensor)).value;
  for (int i = operand_count(op) - 1; i >= 0; i--) {
    MlirValue is_reached = ix_less(e->a, position, ix_constant(e->a, i + 1));
    MlirValue item = exact_value(e, look_up(e, e->scope, operand(op, i)), element_of(tensor));
    match_lanes(e->b, &item, &value);
    item = broadcast_to(e->b, item, lanes_of(is_reached));
    value = s_select(e->b, is_reached, item, broadcast_to(e->b, value, lanes_of(is_reached)));
  }
  return (Val){value};
}

//===- Ops with no tensor operand -------------------------------------------------------------===//

static Val of_empty(Emitter *e, MlirOperation op, MlirValue tensor, Indices at) {
  (void)op, (void)at;
  return zero_of(e, element_of(tensor));
}

static Val of_splat(Emitter *e, MlirOperation op, MlirValue tensor, Indices at) {
  (void)tensor, (void)at;
  return look_up(e, e->scope, operand(op, 0));
}

static Val of_constant(Emitter *e, MlirOperation op, MlirValue tensor, Indices at) {
  (void)at;
  MlirAttribute all = get_attr(op, "value");
  if (!mlirAttributeIsADenseElements(all) || !mlirDenseElementsAttrIsSplat(all))
    fail(e->b, "a kernel takes a constant tensor as an argument, unless it is a splat");
  MlirAttribute one = mlirDenseElementsAttrGetSplatValue(all);
  MlirType type = held_type(e, element_of(tensor));
  return (Val){is_float(type) ? s_float(e->b, type, mlirFloatAttrGetValueDouble(one))
                              : s_int(e->b, type, attr_int(one))};
}

static Val of_generate(Emitter *e, MlirOperation op, MlirValue tensor, Indices at) {
  (void)tensor;
  return from_region(e, op, at);
}

static const struct {
  const char *op;
  Val (*formula)(Emitter *e, MlirOperation op, MlirValue tensor, Indices at);
} formulas[] = {
    {"linalg.generic", .formula = of_generic},
    {"arith.constant", .formula = of_constant},
    {"linalg.pack", .formula = of_pack},
    {"linalg.unpack", .formula = of_unpack},
    {"tensor.cast", .formula = of_cast},
    {"tensor.collapse_shape", .formula = of_reshape},
    {"tensor.concat", .formula = of_concat},
    {"tensor.empty", .formula = of_empty},
    {"tensor.expand_shape", .formula = of_reshape},
    {"tensor.extract_slice", .formula = of_slice},
    {"tensor.from_elements", .formula = of_elements},
    {"tensor.generate", .formula = of_generate},
    {"tensor.insert_slice", .formula = of_insert_slice},
    {"tensor.pad", .formula = of_pad},
    {"tensor.splat", .formula = of_splat},
};

void remember_element(Emitter *e, MlirValue tensor, const Indices *at, Val val) {
  Element *element = NEW(e->b, Element, 1);
  *element = (Element){tensor, at ? copy_of(e, *at).at : NULL, val, e->elements};
  e->elements = element;
}

static Val compute(Emitter *e, MlirValue tensor, Indices at) {
  const Buffer *buffer = map_get(&e->buffers, tensor.ptr);
  if (buffer)
    return load_element(e, buffer, at);
  MlirOperation op = definer(tensor);
  for (int i = 0; i < COUNT(formulas); i++)
    if (op_is(op, formulas[i].op)) {
      e->b->loc = mlirOperationGetLocation(op);
      return formulas[i].formula(e, op, tensor, at);
    }
  fail(e->b, "the back end cannot compile '%s' here", op.ptr ? op_name(op) : "a tensor argument");
}

Val element_at(Emitter *e, MlirValue tensor, Indices at) {
  at = copy_of(e, at);
  Ints shape = shape_of(e->b, tensor);
  for (int dim = 0; dim < at.count; dim++)
    if (shape.at[dim] == 1)
      at.at[dim] = ix_constant(e->a, 0);
  for (const Element *known = e->elements; known; known = known->next)
    if (same_value(known->tensor, tensor) &&
        (!known->at || memcmp((const void *)known->at, (const void *)at.at,
                              (size_t)at.count * sizeof(Index *)) == 0))
      return known->val;
  MlirLocation loc = e->b->loc;
  Val val = compute(e, tensor, at);
  e->b->loc = loc;
  remember_element(e, tensor, &at, val);
  return val;
}
