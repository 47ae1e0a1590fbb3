// Keeps narrow weights narrow. What decodes one is copied to each reader and marked, so that it is
// not hoisted, and the tensors that it starts from are stored in the layout that the reader needs.
// The first ops stay, for readers that run at load.
#include "Analysis/Dataflow.h"
#include "Analysis/Decoding.h"
#include "Dialect/Tallow/Attributes.h"
#include "Transforms/DataTiling/Codes.h"

#include <mlir-c/BuiltinAttributes.h>

// Where a matmul's N and innermost K are in a tensor. Another reader has NO_DIM for both.
typedef struct {
  int n, k;
} Axes;

typedef struct {
  DataTiler *p;
  int64_t panel; // its width, for a matmul
} Decoder;

const void *origin_key(DataTiler *p, MlirValue tensor) {
  Builder *b = p->b;
  MlirValue origin = tensor;
  while (definer(origin).ptr && operand_count(definer(origin)) &&
         is_tensor(operand(definer(origin), 0)))
    origin = operand(definer(origin), 0);
  if (!op_is(definer(origin), "arith.constant"))
    return tensor.ptr;
  MlirAttribute parts[] = {get_attr(definer(origin), "value"), mlirTypeAttrGet(type_of(tensor))};
  return array_attr(b, (Attributes){parts, COUNT(parts)}).ptr;
}

static Axes axes_of_operand(const Decoder *d, MlirOperation op, int position, Axes axes) {
  Builder *b = d->p->b;
  // No tile is a multiple of this, so an operand is followed however its blocks lie along K.
  int k = source_dim(b, op, position, axes.k, INT64_MAX);
  return (Axes){source_dim(b, op, position, axes.n, d->panel), k < 0 ? NO_DIM : k};
}

// The range of an operand, if it holds codes that can be packed at load.
static Ints range_of_operand(DataTiler *p, MlirOperation op, int position) {
  bool has_codes = position == 0 && get_attr(op, ATTR_RANGE).ptr && is_tensor(operand(op, 0)) &&
                   !is_float(type_of(operand(op, 0))) && bit_width(type_of(operand(op, 0))) == 8 &&
                   is_constant(&p->constant_ops, operand(op, 0)) &&
                   has_static_shape(operand(op, 0)) && rank_of(operand(op, 0));
  return has_codes ? attr_ints(p->b, get_attr(op, ATTR_RANGE)) : (Ints){0};
}

// A tile reads past the last column, so whatever varies along N has to be padded with it.
static bool can_have_panels(Decoder *d, MlirValue tensor, Axes axes, bool is_stored) {
  MlirOperation op = definer(tensor);
  if (axes.n == MIXED_DIM)
    return false;
  if (axes.n == NO_DIM || is_stored || !is_step_of_decoding(&d->p->inflation, tensor))
    return true;
  if (op_is(op, "linalg.generic") && may_trap(d->p->b, op))
    return false;
  for (int i = 0; i < operand_count(op); i++)
    if (!can_have_panels(d, operand(op, i), axes_of_operand(d, op, i, axes),
                         range_of_operand(d->p, op, i).count))
      return false;
  return true;
}

// There, CSE finds it equal to what readers in other regions have asked for.
static MlirValue repack_at_definition(DataTiler *p, MlirValue tensor, Packing packing) {
  Cursor reader = definer(tensor).ptr ? move_after(p->b, definer(tensor)) : p->b->cursor;
  MlirValue unpacked = repack(p, tensor, packing);
  p->b->cursor = reader;
  return unpacked;
}

// A reader that is no matmul takes the panels that one has made, such as a tied output layer.
static MlirValue stored_for(Decoder *d, MlirValue tensor, Axes axes) {
  DataTiler *p = d->p;
  Builder *b = p->b;
  const Packing *known = map_get(p->decoded_packings, origin_key(p, tensor));
  if (axes.n < 0)
    return known && !d->panel ? repack_at_definition(p, tensor, *known) : tensor;
  Packing *packing = NEW(b, Packing, 1);
  *packing = (Packing){COPY(b, INTS(axes.n)), axes.n, d->panel};
  for (int dim = 0; dim < rank_of(tensor); dim++)
    if (dim != axes.n && dim != axes.k)
      PUSH(b, packing->order, dim);
  if (axes.k >= 0 && axes.k != axes.n)
    PUSH(b, packing->order, axes.k);
  if (!known)
    map_put(b, p->decoded_packings, origin_key(p, tensor), packing);
  return repack_at_definition(p, tensor, *packing);
}

// Stores the planes behind an op of Codes.c.
static void store_planes(Decoder *d, MlirOperation op, Axes axes) {
  Builder *b = d->p->b;
  Cursor saved = move_before(b, op);
  for (int i = 0; i < operand_count(op) - 1; i++)
    if (get_attr(definer(operand(op, i)), ATTR_DECODE).ptr)
      store_planes(d, definer(operand(op, i)), axes);
    else
      mlirOperationSetOperand(op, i, stored_for(d, operand(op, i), axes));
  b->cursor = saved;
}

static MlirValue decoded_codes(Decoder *d, MlirValue codes, CodeLayout layout, Axes axes) {
  MlirValue decoded = from_quads(d->p, codes, layout);
  store_planes(d, definer(decoded), axes);
  return decoded;
}

static MlirValue stored_codes(Decoder *d, MlirValue codes, Ints range, Axes axes) {
  DataTiler *p = d->p;
  const CodeLayout *known = d->panel ? NULL : known_layout(p, codes);
  int dim = known ? known->dim : axes.k >= 0 ? axes.k : rank_of(codes) - 1;
  CodeLayout layout = code_layout(p->b, codes, range, dim, known ? known->length : QUAD);
  if (known && known->bits == 8 && layout.bits == 8 &&
      (!known->is_paired || is_weight(definer(codes))) &&
      (known->range_bits == 8 ||
       (range.at[0] >= known->least && range.at[1] < known->least + (1 << known->range_bits))))
    layout = *known;
  else if (layout.bits == 8 || dim == axes.n)
    return stored_for(d, codes, axes);
  remember_layout(p, codes, layout);
  return decoded_codes(d, codes, layout, axes);
}

static MlirValue copy_decoding(Decoder *d, MlirValue tensor, Axes axes) {
  Builder *b = d->p->b;
  MlirOperation op = definer(tensor);
  if (!is_tensor(tensor))
    return tensor;
  if (op_is(op, "tensor.empty")) // from another block, it would have to be allocated
    return result(insert_op(b, mlirOperationClone(op)), 0);
  if (!is_step_of_decoding(&d->p->inflation, tensor))
    return stored_for(d, tensor, axes);
  Values operands = {0};
  for (int i = 0; i < operand_count(op); i++) {
    Ints range = range_of_operand(d->p, op, i);
    Axes next = axes_of_operand(d, op, i, axes);
    PUSH(b, operands,
         range.count ? stored_codes(d, operand(op, i), range, next)
                     : copy_decoding(d, operand(op, i), next));
  }
  MlirOperation copy = insert_op(b, mlirOperationClone(op));
  for (int i = 0; i < operands.count; i++)
    mlirOperationSetOperand(copy, i, operands.at[i]);
  set_attr(copy, ATTR_DECODE, unit_attr(b));
  return result(copy, 0);
}

bool can_decode_from_panels(DataTiler *p, MlirValue tensor, int n_dim, int64_t panel) {
  Decoder d = {p, panel};
  return can_have_panels(&d, tensor, (Axes){n_dim, NO_DIM}, false);
}

MlirValue decode_from_panels(DataTiler *p, MlirValue tensor, int n_dim, int k_dim, int64_t panel) {
  return copy_decoding(&(Decoder){p, panel}, tensor, (Axes){n_dim, k_dim});
}

// And on the host, which an op in the body of a linalg.generic does not.
static bool runs_at_each_call(DataTiler *p, MlirOperation op) {
  MlirOperation parent = mlirOperationGetParentOperation(op);
  return !map_get(&p->constant_ops, op.ptr) &&
         (op_is(parent, "func.func") ||
          (op_in_dialect(parent, "scf") && runs_at_each_call(p, parent)));
}

// A weight that is read as it is, such as the codes of an embedding, is taken from a matmul's copy.
static MlirValue from_matmuls_copy(DataTiler *p, MlirValue weight) {
  const CodeLayout *layout = known_layout(p, weight);
  Axes none = {NO_DIM, NO_DIM};
  return layout ? decoded_codes(&(Decoder){p}, weight, *layout, none)
                : stored_for(&(Decoder){p}, weight, none);
}

static bool decode_inputs(DataTiler *p, MlirOperation op) {
  Builder *b = p->b;
  // An op on tensors computes the elements that it reads. For any other they have to be stored.
  bool fuses = is_listed(op, "linalg. tensor.") && result_count(op) && is_tensor(result(op, 0));
  Values inputs = fuses ? values_used_by(b, op) : operands_of(b, op);
  Map copies = {0};
  for (int i = 0; i < inputs.count; i++) {
    MlirValue input = inputs.at[i];
    MlirValue copy = input;
    if (!is_constant(&p->constant_ops, input) || map_get(&copies, input.ptr))
      continue;
    if (!fuses)
      move_after(b, definer(input));
    if (is_decoded(&p->inflation, input))
      copy = copy_decoding(&(Decoder){p}, input, (Axes){NO_DIM, NO_DIM});
    else if (fuses && is_weight(definer(input)) && !op_is(op, "linalg.pack") &&
             !get_attr(op, ATTR_DECODE).ptr)
      copy = from_matmuls_copy(p, input);
    if (!same_value(copy, input))
      map_put(b, &copies, input.ptr, copy.ptr);
  }
  replace_inputs(b, op, &copies);
  return copies.count;
}

// Rows that are gathered by constant indices, as of positions, could be stored at load. That is
// worth it only if they are few.
bool keep_gathers_narrow(DataTiler *p, MlirOperation op) {
  Builder *b = p->b;
  if (!op_is(op, "linalg.generic") || !map_get(&p->constant_ops, op.ptr) ||
      !has_static_shape(result(op, 0)))
    return false;
  Ops extracts = only_listed(b, ops_under(b, op), "tensor.extract");
  for (int i = 0; i < extracts.count; i++) {
    MlirValue table = operand(extracts.at[i], 0);
    if (is_decoded(&p->inflation, table) &&
        element_count(b, result(op, 0)) > element_count(b, table) / bit_width(type_of(table)))
      return decode_inputs(p, op);
  }
  return false;
}

bool keep_weights_narrow(DataTiler *p, MlirOperation op) {
  return runs_at_each_call(p, op) && decode_inputs(p, op);
}
