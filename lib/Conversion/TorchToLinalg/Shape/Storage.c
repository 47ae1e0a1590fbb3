// Replays PyTorch's rules for strides over the ops that lead to a tensor.
#include "Conversion/TorchToLinalg/Shape/Storage.h"
#include "Conversion/Driver/Driver.h"

#include <string.h>

enum { MAX_DEPTH = 200 }; // of the recursion, which must not overflow the host's stack

// As `torch.memory_format` numbers them.
enum { CONTIGUOUS, PRESERVE, CHANNELS_LAST, CHANNELS_LAST_3D };

typedef struct {
  Conversion *conversion;
  Map known; // a torch value to its StorageView
  int depth;
} Trace;

// One op on the way.
typedef struct {
  Trace *trace;
  Args args;
  Tensor result;
} TracedOp;

static const StorageView *locate(Builder *b, Trace *trace, MlirValue value);

static _Noreturn void refuse(Builder *b, const TracedOp *step) {
  const char *name = torch_op_name(step->args.op);
  fail(b,
       "it reads the storage of the result of %s, whose layout is not known: clone that result "
       "with torch.contiguous_format",
       name ? name : op_name(step->args.op));
}

static StorageView source_of(Builder *b, const TracedOp *step) {
  return *locate(b, step->trace, operand(step->args.op, 0));
}

//===- Tensors that own their storage -------------------------------------------------------===//

static StorageView owned(Builder *b, Tensor x, Ints order) {
  StorageView stored = {{x.shape, x.shape}, x, order};
  Size stride = fixed(1);
  for (int i = order.count - 1; i >= 0; i--) {
    stored.view.strides.at[order.at[i]] = stride;
    stride = size_mul(b, stride, x.shape.at[order.at[i]]);
  }
  return stored;
}

static StorageView row_major(Builder *b, const TracedOp *step) {
  return owned(b, step->result, dims_list(b, all_dims(step->result.shape.rank)));
}

// The dims that a step through memory tells apart.
static Ints moving_dims(Builder *b, const View *view) {
  Ints dims = {0};
  for (int d = 0; d < view->shape.rank; d++)
    if (!size_is(view->shape.at[d], 1) && !size_is(view->strides.at[d], 0))
      PUSH(b, dims, d);
  return dims;
}

static bool is_longer(Builder *b, Size stride, Size other) {
  bool is_multiple = !is_fixed(stride) && size_is(size_mod(b, stride, other), 0);
  return !same_size(stride, other) && (is_multiple || surely(b, stride, GT, other));
}

static bool is_row_major(Builder *b, const View *view) {
  Ints dims = moving_dims(b, view);
  for (int i = 1; i < dims.count; i++)
    if (!is_longer(b, view->strides.at[dims.at[i - 1]], view->strides.at[dims.at[i]]))
      return false;
  return true;
}

// A dense copy keeps its source's dims in the order of their strides.
static StorageView in_order_of(Builder *b, const TracedOp *step, const View *view) {
  if (is_row_major(b, view))
    return row_major(b, step);
  Ints dims = moving_dims(b, view);
  Ints order = dims_list(b, all_dims(view->shape.rank));
  Dims placed = 0;
  for (int i = 0; i < dims.count; i++) {
    int longer = 0;
    for (int j = 0; j < dims.count; j++)
      longer += is_longer(b, view->strides.at[dims.at[j]], view->strides.at[dims.at[i]]);
    order.at[dims.at[longer]] = dims.at[i];
    placed |= one_dim((int)dims.at[longer]);
  }
  for (int d = 0; d < order.count; d++)
    if (!has_dim(placed, d) && !size_is(view->shape.at[d], 1))
      refuse(b, step);
  if (!same_shape(view->shape, step->result.shape))
    refuse(b, step);
  return owned(b, step->result, order);
}

static StorageView in_format(Builder *b, const TracedOp *step, int64_t format) {
  int rank = step->result.shape.rank;
  if (format == CONTIGUOUS)
    return row_major(b, step);
  if (!(format == CHANNELS_LAST && rank == 4) && !(format == CHANNELS_LAST_3D && rank == 5))
    refuse(b, step);
  Ints order = dims_list(b, all_dims(rank) & ~one_dim(1));
  PUSH(b, order, 1);
  return owned(b, step->result, order);
}

static StorageView copy(Builder *b, const TracedOp *step) {
  int64_t format = arg_int_or(b, &step->args, "memory_format", PRESERVE);
  if (format != PRESERVE)
    return in_format(b, step, format);
  StorageView source = source_of(b, step);
  return in_order_of(b, step, &source.view);
}

// If the operands differ in their order, which one wins depends on the op.
static StorageView pointwise(Builder *b, const TracedOp *step) {
  const StorageView *stored = NULL;
  for (int i = 0; i < operand_count(step->args.op); i++) {
    Item item = operand_item(b, &step->args, i);
    if (item.kind != ITEM_TENSOR || item.tensor.shape.rank < 2)
      continue;
    StorageView *like = NEW(b, StorageView, 1);
    *like = in_order_of(b, step, &locate(b, step->trace, operand(step->args.op, i))->view);
    if (stored && !same_shape(stored->view.strides, like->view.strides))
      refuse(b, step);
    stored = like;
  }
  return stored ? *stored : row_major(b, step);
}

// `to` gives its operand if that has the dtype already, and so does dropout outside training.
static bool changes_nothing(Builder *b, const TracedOp *step) {
  const Args *a = &step->args;
  if (has_arg(b, a, "train"))
    return !arg_flag(b, a, "train") || arg_float(b, a, "p") == 0;
  bool keeps_dtype = arg_tensor(b, a, "self").dtype == step->result.dtype;
  if (!keeps_dtype || arg_flag(b, a, "copy"))
    return false;
  if (arg_int_or(b, a, "memory_format", PRESERVE) != PRESERVE ||
      (has_arg(b, a, "device") && strcmp(arg_text(b, a, "device"), "cpu") != 0))
    refuse(b, step);
  return true;
}

static StorageView convert(Builder *b, const TracedOp *step) {
  return changes_nothing(b, step) ? source_of(b, step) : copy(b, step);
}

// The result has the strides of `self`, which must fill its storage.
static StorageView overwritten(Builder *b, const TracedOp *step) {
  StorageView source = source_of(b, step);
  if (!same_shape(source.owner.shape, step->result.shape) || !size_is(source.view.offset, 0))
    refuse(b, step);
  StorageView stored = owned(b, step->result, source.order);
  if (!same_shape(source.view.strides, stored.view.strides))
    refuse(b, step);
  return stored;
}

static bool has_fixed_layout(const View *view) {
  for (int d = 0; d < view->shape.rank; d++)
    if (!is_fixed(view->shape.at[d]) || !is_fixed(view->strides.at[d]))
      return false;
  return true;
}

// It copies only if it has to.
static StorageView contiguous(Builder *b, const TracedOp *step) {
  StorageView source = source_of(b, step);
  StorageView wanted = in_format(b, step, arg_int(b, &step->args, "memory_format"));
  bool fits = true;
  for (int d = 0; d < source.view.shape.rank; d++)
    fits &= size_is(source.view.shape.at[d], 1) ||
            same_size(source.view.strides.at[d], wanted.view.strides.at[d]);
  if (!fits && !has_fixed_layout(&source.view))
    refuse(b, step);
  return fits ? source : wanted;
}

//===- Views --------------------------------------------------------------------------------===//

static StorageView permute(Builder *b, const TracedOp *step) {
  StorageView stored = source_of(b, step);
  Shape old = stored.view.strides;
  Ints dims = arg_ints(b, &step->args, "dims");
  for (int d = 0; d < old.rank && d < dims.count; d++)
    stored.view.strides.at[d] = old.at[wrap_dim(b, dims.at[d], old.rank)];
  return stored;
}

static StorageView transpose(Builder *b, const TracedOp *step) {
  StorageView stored = source_of(b, step);
  Shape old = stored.view.strides;
  int dim = wrap_dim(b, arg_int_or(b, &step->args, "dim0", 0), old.rank);
  int other = wrap_dim(b, arg_int_or(b, &step->args, "dim1", -1), old.rank);
  stored.view.strides.at[dim] = old.at[other];
  stored.view.strides.at[other] = old.at[dim];
  return stored;
}

static StorageView move_dim(Builder *b, const TracedOp *step) {
  StorageView stored = source_of(b, step);
  Shape old = stored.view.strides;
  int from = arg_dim(b, &step->args, "source", old.rank);
  int to = arg_dim(b, &step->args, "destination", old.rank);
  if (old.rank > 0)
    stored.view.strides = shape_insert(b, shape_without(old, one_dim(from)), to, old.at[from]);
  return stored;
}

static StorageView unfold(Builder *b, const TracedOp *step) {
  StorageView stored = source_of(b, step);
  Shape *strides = &stored.view.strides;
  int dim = arg_dim(b, &step->args, "dimension", strides->rank);
  Size stride = strides->rank ? strides->at[dim] : fixed(1);
  strides->at[dim] = size_times(b, stride, arg_int(b, &step->args, "step"));
  shape_push(b, strides, stride);
  return stored;
}

// Slices, narrows and selects.
static StorageView slice(Builder *b, const TracedOp *step) {
  StorageView stored = source_of(b, step);
  View *view = &stored.view;
  int dim = arg_dim(b, &step->args, "dim", view->shape.rank);
  Size size = view->shape.at[dim];
  Size start = wrap_position(b, arg_size_or(b, &step->args, "start|index", fixed(0)), size);
  start = size_min(b, size_max(b, start, fixed(0)), size);
  view->offset = size_add(b, view->offset, size_mul(b, start, view->strides.at[dim]));
  Size every = arg_size_or(b, &step->args, "step", fixed(1));
  view->strides.at[dim] = size_mul(b, view->strides.at[dim], every);
  if (step->result.shape.rank < view->shape.rank)
    view->strides = shape_without(view->strides, one_dim(dim));
  return stored;
}

static StorageView expand(Builder *b, const TracedOp *step) {
  StorageView stored = source_of(b, step);
  View old = stored.view;
  Shape shape = step->result.shape;
  int added = shape.rank - old.shape.rank;
  stored.view.strides = (Shape){shape.rank};
  for (int d = 0; d < old.shape.rank; d++) {
    MlirValue stays = size_compare(b, old.shape.at[d], EQ, shape.at[added + d]);
    stored.view.strides.at[added + d] = size_select(b, stays, old.strides.at[d], fixed(0));
  }
  return stored;
}

static StorageView diagonal(Builder *b, const TracedOp *step) {
  StorageView stored = source_of(b, step);
  View *view = &stored.view;
  int row = arg_dim(b, &step->args, "dim1", view->shape.rank);
  int column = arg_dim(b, &step->args, "dim2", view->shape.rank);
  int64_t offset = arg_int(b, &step->args, "offset");
  if (!surely(b, shape_count(b, step->result.shape), GT, fixed(0)) && offset != 0)
    refuse(b, step); // an empty diagonal does not move the offset
  Size toward = offset < 0 ? size_times(b, view->strides.at[row], -1) : view->strides.at[column];
  view->offset = size_add(b, view->offset, size_times(b, toward, offset));
  Size stride = size_add(b, view->strides.at[row], view->strides.at[column]);
  view->strides = shape_without(view->strides, one_dim(row) | one_dim(column));
  shape_push(b, &view->strides, stride);
  return stored;
}

// Finds strides for `shape`, if each of its dims lies within an evenly spaced run of the old ones.
static bool regroup(Builder *b, View *view, Shape shape) {
  Shape strides = {shape.rank};
  int next = shape.rank - 1;
  for (int d = view->shape.rank - 1; d >= 0;) {
    Size unit = view->strides.at[d];
    Size run = view->shape.at[d--];
    if (size_is(run, 1))
      continue;
    for (; d >= 0 && (size_is(view->shape.at[d], 1) ||
                      same_size(view->strides.at[d], size_mul(b, unit, run)));
         d--)
      run = size_mul(b, run, view->shape.at[d]);
    for (Size covered = fixed(1); !same_size(covered, run); next--) {
      if (next < 0)
        return false;
      strides.at[next] = size_mul(b, unit, covered);
      covered = size_mul(b, covered, shape.at[next]);
    }
  }
  view->strides = strides;
  return true;
}

// It copies only if it has to.
static StorageView reshape(Builder *b, const TracedOp *step) {
  StorageView stored = source_of(b, step);
  if (regroup(b, &stored.view, step->result.shape))
    return stored;
  if (!has_fixed_layout(&stored.view) || !has_fixed_layout(&(View){step->result.shape}) ||
      is_empty_shape(step->result.shape))
    refuse(b, step);
  return row_major(b, step);
}

View read_strided_view(Builder *b, const Args *a, Size default_offset) {
  View view = {arg_shape(b, a, "size"),
               .offset = arg_size_or(b, a, "storage_offset", default_offset)};
  Sizes strides = arg_sizes(b, a, "stride");
  if (strides.count != view.shape.rank)
    fail(b, "it has %d sizes but %d strides", view.shape.rank, strides.count);
  for (int d = 0; d < strides.count; d++) {
    require(b, strides.at[d], GE, fixed(0), "a stride must not be negative");
    shape_push(b, &view.strides, strides.at[d]);
  }
  require(b, view.offset, GE, fixed(0), "the offset must not be negative");
  return view;
}

static StorageView restride(Builder *b, const TracedOp *step) {
  StorageView stored = source_of(b, step);
  stored.view = read_strided_view(b, &step->args, stored.view.offset);
  return stored;
}

//===- The walk -----------------------------------------------------------------------------===//

typedef StorageView (*StrideRule)(Builder *b, const TracedOp *step);

// A name stands for all of its overloads. The first match counts.
static const struct {
  const char *ops;
  StrideRule rule;
} stride_rules[] = {
    {"aten.alias aten.detach aten.positive aten.lift_fresh tensor_static_info_cast",
     .rule = source_of},
    {"aten.permute", .rule = permute},
    {"aten.transpose aten.t", .rule = transpose},
    {"aten.slice aten.narrow aten.select", .rule = slice},
    {"aten.expand aten.expand_as aten.broadcast_to", .rule = expand},
    {"aten.diagonal", .rule = diagonal},
    {"aten.movedim", .rule = move_dim},
    {"aten.unfold", .rule = unfold},
    {"aten.view aten._unsafe_view aten.reshape aten.flatten aten.unflatten aten.squeeze "
     "aten.unsqueeze aten.view_as aten.reshape_as aten.ravel",
     .rule = reshape},
    {"aten.as_strided", .rule = restride},
    {"aten.contiguous", .rule = contiguous},
    {"aten.clone aten._to_copy aten.zeros_like aten.ones_like aten.full_like", .rule = copy},
    {"aten.to aten.type_as aten.dropout", .rule = convert},
    {"aten.copy", .rule = overwritten},
    {"aten.add aten.sub aten.rsub aten.mul aten.div aten.neg aten.abs aten.pow aten.sqrt aten.exp "
     "aten.log aten.sin aten.cos aten.tanh aten.sigmoid aten.relu aten.maximum aten.minimum "
     "aten.where aten.eq aten.ne aten.lt aten.le aten.gt aten.ge",
     .rule = pointwise},
    {"vtensor.literal aten.arange aten.zeros aten.ones aten.full aten.eye aten.rand aten.randn "
     "aten.mm aten.bmm aten.addmm aten.repeat aten.gather aten.index_select aten.embedding "
     "aten.linear aten.new_zeros aten.new_ones aten.new_full",
     .rule = row_major},
};

static StrideRule stride_rule_for(Builder *b, MlirOperation op) {
  const char *name = torch_op_name(op);
  if (!name || find_word("aten.view.dtype aten.view_copy.dtype aten.movedim.intlist", name) >= 0)
    return NULL;
  const char *dot = strchr(name, '.');
  int length = dot ? (int)(dot + 1 + strcspn(dot + 1, ".") - name) : (int)strlen(name);
  const char *word = format(b, "%.*s", length, name);
  for (int i = 0; i < COUNT(stride_rules); i++)
    if (find_word(stride_rules[i].ops, word) >= 0)
      return stride_rules[i].rule;
  return NULL;
}

bool reads_storage(MlirOperation op) {
  static const char readers[] =
      "aten.as_strided aten.as_strided_copy aten.as_strided_scatter "
      "aten.sym_stride.int aten.sym_storage_offset aten.sym_is_contiguous";
  return torch_op_name(op) && find_word(readers, torch_op_name(op)) >= 0;
}

bool inherits_layout(Builder *b, MlirOperation op) {
  StrideRule rule = stride_rule_for(b, op);
  return rule && rule != row_major;
}

static bool is_function_argument(MlirValue value) {
  if (op_is(definer(value), "torch_c.from_builtin_tensor"))
    value = operand(definer(value), 0);
  return !definer(value).ptr && op_is(mlirBlockGetParentOperation(block_of(value)), "func.func");
}

// `original` is the value whose place `value` has taken, or that itself.
static const TracedOp *trace_op(Builder *b, Trace *trace, MlirValue value, MlirValue original) {
  TracedOp *step = NEW(b, TracedOp, 1);
  *step = (TracedOp){
      trace, {.conversion = trace->conversion}, item_of(b, trace->conversion, value).tensor};
  MlirOperation op = definer(original);
  step->args.op = op.ptr ? op : mlirBlockGetParentOperation(block_of(original));
  step->args.schema = find_schema(b, torch_op_name(op));
  return step;
}

static const StorageView *locate(Builder *b, Trace *trace, MlirValue value) {
  StorageView *stored = map_get(&trace->known, value.ptr);
  if (stored)
    return stored;
  MlirValue original = map_get_value(&trace->conversion->originals, value);
  original = original.ptr ? original : value;
  const TracedOp *step = trace_op(b, trace, value, original);
  StrideRule rule =
      is_function_argument(original) ? row_major : stride_rule_for(b, definer(original));
  if (!rule || !is_given(step->result) || trace->depth++ == MAX_DEPTH)
    refuse(b, step);
  stored = NEW(b, StorageView, 1);
  *stored = rule(b, step);
  stored->view.shape = step->result.shape;
  if (!stored->allocator.ptr)
    stored->allocator = step->args.op;
  trace->depth--;
  map_put(b, &trace->known, value.ptr, stored);
  return stored;
}

StorageView locate_self(Builder *b, const Args *a) {
  return *locate(b, &(Trace){a->conversion}, operand(a->op, 0));
}

bool keeps_storage(Builder *b, Conversion *conversion, MlirOperation op) {
  Trace trace = {conversion};
  if (stride_rule_for(b, op) == convert)
    return changes_nothing(b, trace_op(b, &trace, result(op, 0), result(op, 0)));
  return locate(b, &trace, result(op, 0))->allocator.ptr != op.ptr;
}
