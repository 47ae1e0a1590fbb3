// Carries forward how many stored bits each element of a constant tensor stands on.
#include "Analysis/Decoding.h"
#include "Analysis/Dataflow.h"
#include "Dialect/Tallow/Attributes.h"

#include <math.h>
#include <mlir-c/AffineExpr.h>
#include <mlir-c/BuiltinAttributes.h>

enum { MAX_DECODING_OPS = 64 };
static const double MIN_INFLATION = 1.5;

typedef struct {
  double bits;
  Values sources; // the stored tensors that it is computed from, each once
  int ops;        // that do so
  bool has_data, has_narrow_weight, is_inflated;
  bool is_computed; // it is inflated, or may be on the way there: nibbles, or a transposition
} Inflation;

bool is_view(Builder *b, MlirOperation op) {
  if (!op_is(op, "linalg.generic"))
    return is_reshape(op) || op_is(op, "tensor.extract_slice");
  Generic g = read_generic(b, op);
  return g.inputs == 1 && only_copies(&g) && is_used(mlirBlockGetArgument(g.body, 0)) &&
         is_tensor(operand(op, 0)) && mlirAffineMapIsPermutation(g.maps[0]) &&
         mlirAffineMapIsPermutation(g.maps[1]);
}

// Biases and the like are too small to matter.
static bool is_narrow_matrix(Builder *b, MlirValue tensor) {
  Ints shape = shape_of(b, tensor);
  int sized = 0;
  for (int dim = 0; dim < shape.count; dim++)
    sized += shape.at[dim] > 1;
  return sized >= 2 && (bit_width(type_of(tensor)) == 8 || bit_width(type_of(tensor)) == 16);
}

static bool holds_data(MlirOperation op) {
  return op_is(op, "arith.constant") && (!mlirAttributeIsADenseElements(get_attr(op, "value")) ||
                                         !mlirDenseElementsAttrIsSplat(get_attr(op, "value")));
}

static bool is_elementwise(Builder *b, MlirOperation op) {
  if (!op_is(op, "linalg.generic"))
    return is_listed(op, "tensor.concat tensor.splat") ||
           (op_is(op, "arith.constant") && !holds_data(op));
  return !read_generic(b, op).reductions &&
         !only_listed(b, ops_under(b, op), "tensor. scf. cf.").count;
}

static void add_sources(Builder *b, Values *sources, Values more) {
  for (int i = 0; i < more.count; i++) {
    bool is_new = true;
    for (int j = 0; j < sources->count; j++)
      is_new &= !same_value(sources->at[j], more.at[i]);
    if (is_new)
      PUSH(b, *sources, more.at[i]);
  }
}

static double total_bits(Builder *b, Values tensors) {
  double bits = 0;
  for (int i = 0; i < tensors.count; i++)
    bits += (double)element_count(b, tensors.at[i]) * bit_width(type_of(tensors.at[i]));
  return bits;
}

static Inflation add_up_inputs(Builder *b, const Map *found, MlirOperation op) {
  Inflation sum = {.ops = 1, .has_data = holds_data(op)};
  Values inputs = values_used_by(b, op);
  for (int i = 0; i < inputs.count; i++) {
    const Inflation *input = map_get(found, inputs.at[i].ptr);
    if (!input || op_is(definer(inputs.at[i]), "tensor.empty"))
      continue;
    sum.bits += input->bits * (double)element_count(b, inputs.at[i]);
    add_sources(b, &sum.sources, input->is_computed ? input->sources : VALUES(inputs.at[i]));
    if (i || !get_attr(op, ATTR_RANGE).ptr) // codes are packed anew, however they were made
      sum.ops += input->ops;
    sum.has_data |= input->has_data;
    sum.has_narrow_weight |= input->has_narrow_weight;
  }
  // The first counts a source twice that is read twice, and the second all of one that is sliced.
  sum.bits = fmin(sum.bits, total_bits(b, sum.sources)) / (double)element_count(b, result(op, 0));
  return sum;
}

static Inflation measure_constant(Builder *b, const Map *found, MlirOperation op) {
  MlirValue tensor = result(op, 0);
  int width = bit_width(type_of(tensor));
  Inflation sum = add_up_inputs(b, found, op);
  sum.is_inflated =
      sum.bits * MIN_INFLATION <= width || (get_attr(op, ATTR_RANGE).ptr && sum.has_narrow_weight);
  sum.is_computed = sum.is_inflated || (width == 8 && sum.bits <= width) ||
                    (sum.has_narrow_weight && is_view(b, op));
  if (sum.is_computed && is_elementwise(b, op) && sum.ops <= MAX_DECODING_OPS)
    return sum;
  return (Inflation){width, .has_data = sum.has_data,
                     .has_narrow_weight = sum.has_data && is_narrow_matrix(b, tensor)};
}

Map measure_inflation(Builder *b, MlirOperation function, const Map *constant_ops) {
  Map found = {0};
  Ops ops = ops_under(b, function);
  for (int i = 0; i < ops.count; i++) {
    MlirOperation op = ops.at[i];
    if (result_count(op) != 1 || !is_tensor(result(op, 0)))
      continue;
    b->loc = mlirOperationGetLocation(op);
    const Inflation *source = operand_count(op) ? map_get(&found, operand(op, 0).ptr) : NULL;
    Inflation *entry = NEW(b, Inflation, 1);
    if (get_attr(op, ATTR_DECODE).ptr)
      *entry = (Inflation){.has_narrow_weight = true, .is_inflated = true, .is_computed = true};
    else if (source && source->is_computed &&
             (is_view(b, op) || is_listed(op, "linalg.pack linalg.unpack")))
      *entry = *source;
    else if (map_get(constant_ops, op.ptr) && element_count(b, result(op, 0)) > 0)
      *entry = measure_constant(b, &found, op);
    else
      continue;
    entry->ops += entry->is_computed;
    entry->is_computed &= entry->ops <= 2 * MAX_DECODING_OPS;
    map_put(b, &found, result(op, 0).ptr, entry);
  }
  return found;
}

bool is_step_of_decoding(const Map *inflation, MlirValue tensor) {
  const Inflation *entry = map_get(inflation, tensor.ptr);
  return entry && entry->is_computed;
}

bool is_decoded(const Map *inflation, MlirValue tensor) {
  const Inflation *entry = map_get(inflation, tensor.ptr);
  return entry && entry->is_computed && entry->is_inflated && entry->has_narrow_weight;
}

//===- Dimensions -----------------------------------------------------------------------------===//

static int through_generic(Builder *b, MlirOperation op, int position, int dim, int64_t tile) {
  Generic g = read_generic(b, op);
  int loop = loop_at(&g, g.inputs, dim);
  int found = NO_DIM;
  for (int i = 0; loop >= 0 && i < rank_of(operand(op, position)); i++) {
    MlirAffineExpr index = mlirAffineMapGetResult(g.maps[position], i);
    int64_t block = block_of_index(index);
    if (!mlirAffineExprIsFunctionOfDim(index, loop) || (block > 1 && block % tile == 0))
      continue;
    found = found == NO_DIM && mlirAffineExprIsADim(index) ? i : MIXED_DIM;
  }
  return found;
}

static int through_reshape(Builder *b, MlirOperation op, int dim) {
  bool expands = op_is(op, "tensor.expand_shape");
  for (int narrow = 0; narrow < rank_of(expands ? operand(op, 0) : result(op, 0)); narrow++) {
    Ints sized = sized_dims(b, op, narrow);
    if (sized.count == 1 && (expands ? sized.at[0] : narrow) == dim)
      return expands ? narrow : (int)sized.at[0];
  }
  return MIXED_DIM;
}

int source_dim(Builder *b, MlirOperation op, int position, int dim, int64_t tile) {
  if (dim < 0 || !is_tensor(operand(op, position)) ||
      op_is(definer(operand(op, position)), "tensor.empty"))
    return NO_DIM;
  if (op_is(op, "linalg.generic"))
    return through_generic(b, op, position, dim, tile);
  if (op_is(op, "tensor.cast") ||
      (op_is(op, "tensor.concat") && attr_int(get_attr(op, "dim")) != dim))
    return dim;
  if (is_reshape(op))
    return through_reshape(b, op, dim);
  if (!op_is(op, "tensor.extract_slice"))
    return MIXED_DIM;
  int source = (int)kept_dims(b, op, result(op, 0)).at[dim];
  int64_t offset = attr_ints(b, get_attr(op, "static_offsets")).at[source];
  bool is_aligned = offset != DYNAMIC && offset % tile == 0 &&
                    attr_ints(b, get_attr(op, "static_strides")).at[source] == 1;
  return is_aligned ? source : MIXED_DIM;
}

static double stored_bits(Builder *b, MlirOperation unpack) {
  return (double)element_count(b, operand(unpack, 0)) * bit_width(type_of(operand(unpack, 0)));
}

MlirOperation largest_unpack(Builder *b, MlirValue tensor) {
  MlirOperation op = definer(tensor);
  if (op_is(op, "linalg.unpack"))
    return op;
  MlirOperation largest = {0};
  if (!op.ptr || (!get_attr(op, ATTR_DECODE).ptr && !is_reshape(op)))
    return largest;
  for (int i = 0; i < operand_count(op); i++) {
    MlirOperation unpack = largest_unpack(b, operand(op, i));
    if (unpack.ptr && (!largest.ptr || stored_bits(b, unpack) > stored_bits(b, largest)))
      largest = unpack;
  }
  return largest;
}
