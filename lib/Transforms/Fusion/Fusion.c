// Goes through a block backwards. When it reaches an op it knows every way in which the op is read,
// and either computes it inside its readers or stores it, which starts a new kernel.
#include "Transforms/Fusion/Fusion.h"
#include "Analysis/Contraction.h"
#include "Analysis/Dataflow.h"
#include "Analysis/LayoutPropagation.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Integers.h"
#include "Transforms/Fusion/Roles.h"

enum {
  MAX_KERNEL_OPS = 96,        // bounds the depth and the compile time of one kernel
  MAX_FRAMES = 2,             // how often an element may be computed, rather than stored
  MAX_ROW_ELEMENTS = 1 << 18, // a longer row leaves the cache, and is too much for one thread
};

typedef struct {
  LIST(Read) reads;
  bool by_host;
} Demand;

typedef struct {
  Builder *b;
  const Map *constant_ops, *layouts;
  bool stores_stages;
  Map demands; // by op
  Roles roles;
  Kernels kernels;
  Map bases;   // from each view to the tensor that it is a view of
  Map writers; // from each tensor that is updated in place to the kernel that does so
} Fusion;

static Demand *demand_on(Fusion *f, MlirOperation op) {
  Demand *demand = map_get(&f->demands, op.ptr);
  if (!demand) {
    demand = NEW(f->b, Demand, 1);
    map_put(f->b, &f->demands, op.ptr, demand);
  }
  return demand;
}

static void read_inputs(Fusion *f, MlirOperation op, Read read) {
  Values inputs = values_used_by(f->b, op);
  for (int i = 0; i < inputs.count; i++) {
    if (!is_tensor(inputs.at[i]) || !definer(inputs.at[i]).ptr)
      continue;
    Read next = read_through(f->b, op, i, inputs.at[i], read);
    Demand *demand = demand_on(f, definer(inputs.at[i]));
    bool is_new = true;
    for (int j = 0; j < demand->reads.count; j++)
      is_new &= demand->reads.at[j].frame != next.frame;
    if (is_new)
      PUSH(f->b, demand->reads, next);
  }
}

static void join(Fusion *f, Kernel *kernel, MlirOperation op, OpKind kind) {
  if (!kernel->ops.count || kernel->ops.at[kernel->ops.count - 1].ptr != op.ptr)
    PUSH(f->b, kernel->ops, op);
  kernel->has_contraction |= kind == CONTRACTION;
  kernel->has_reduction |= kind == REDUCTION;
}

static Kernel *only_reader(const Demand *demand) {
  for (int i = 1; i < demand->reads.count; i++)
    if (demand->reads.at[i].kernel != demand->reads.at[0].kernel)
      return NULL;
  return demand->by_host ? NULL : demand->reads.at[0].kernel;
}

// tallow-update-in-place has put the one just after the other.
static MlirOperation update_from(Builder *b, MlirOperation op) {
  MlirOperation next = mlirOperationGetNextInBlock(op);
  bool is_source = op_is(next, "tensor.insert_slice") && get_attr(next, ATTR_IN_PLACE).ptr &&
                   result_count(op) == 1 && same_value(operand(next, 0), result(op, 0)) &&
                   users_of(b, result(op, 0)).count == 1;
  return is_source ? next : (MlirOperation){0};
}

static void start_kernel(Fusion *f, MlirOperation op, OpKind kind, const Demand *demand) {
  MlirOperation update = update_from(f->b, op);
  Kernel *kernel = NEW(f->b, Kernel, 1);
  *kernel =
      (Kernel){.row_rank = -1,
               .number = f->kernels.count,
               .is_constant = map_get(f->constant_ops, update.ptr ? update.ptr : op.ptr) != NULL,
               .is_read_by_host = demand->by_host,
               .only_reader = only_reader(demand),
               .update = update};
  if (update.ptr && !is_constant(f->constant_ops, operand(update, 1)))
    map_put(f->b, &f->writers, operand(update, 1).ptr, kernel);
  PUSH(f->b, f->kernels, kernel);
  join(f, kernel, op, kind);
  Read read = {kernel, kernel, .one_to_one = kind != PACK && result_count(op) == 1};
  for (int dim = 0; dim < rank_of(result(op, 0)); dim++)
    PUSH(f->b, read.axes, dim);
  read_inputs(f, op, read);
}

//===- Stages: values that are computed once for each row of the kernel's result --------------===//

static MlirValue result_of(const Kernel *kernel) { return result(kernel->ops.at[0], 0); }

// The number of leading dimensions of the kernel's result that select one element of `value`.
static int row_rank_for(Builder *b, MlirValue value, const Read *read) {
  Ints shape = shape_of(b, value);
  int rank = 0;
  for (int dim = 0; dim < shape.count; dim++) {
    if (shape.at[dim] == 1)
      continue;
    if (read->axes.at[dim] == OTHER_AXIS)
      return -1;
    rank = read->axes.at[dim] < rank ? rank : (int)read->axes.at[dim] + 1;
  }
  return rank;
}

// Finds ATTR_STAGE's entries. Every read has to stay within the current row, and no two rows may
// compute the same thing.
static bool find_stage(Builder *b, MlirValue value, const Demand *demand, int rank, Ints *axes) {
  Ints shape = shape_of(b, value);
  Ints rows = shape_of(b, result_of(demand->reads.at[0].kernel));
  double elements = 1;
  for (int dim = 0; dim < shape.count; dim++) {
    int64_t axis = demand->reads.at[0].axes.at[dim];
    axis = axis < rank && shape.at[dim] != 1 ? axis : OTHER_AXIS;
    for (int i = 1; i < demand->reads.count && axis != OTHER_AXIS; i++)
      if (demand->reads.at[i].axes.at[dim] != axis)
        return false;
    if (axis != OTHER_AXIS)
      rows.at[axis] = 1;
    else if (shape.at[dim] != DYNAMIC)
      elements *= (double)shape.at[dim];
    PUSH(b, *axes, axis);
  }
  for (int dim = 0; dim < rank; dim++)
    if (rows.at[dim] != 1)
      return false;
  return elements <= MAX_ROW_ELEMENTS;
}

// A statistic of a whole matrix of unknown size, such as its range, would leave a single row of any
// length, and so a single thread.
static bool is_one_unbounded_row(Ints shape, int rank) {
  int dims = 0;
  bool is_dynamic = false;
  for (int dim = 0; dim < shape.count; dim++) {
    dims += shape.at[dim] != 1;
    is_dynamic |= shape.at[dim] == DYNAMIC;
  }
  return rank == 0 && dims > 1 && is_dynamic;
}

static bool can_have_rows(Fusion *f, const Kernel *kernel, int rank) {
  MlirValue stored = result_of(kernel);
  Ints shape = shape_of(f->b, stored);
  int64_t elements = 1;
  for (int dim = rank; dim < shape.count && elements <= MAX_ROW_ELEMENTS; dim++)
    elements *= shape.at[dim] == DYNAMIC ? 1 : shape.at[dim];
  return !kernel->has_contraction && !op_is(kernel->ops.at[0], "linalg.pack") &&
         elements <= MAX_ROW_ELEMENTS && !is_one_unbounded_row(shape, rank) &&
         innermost_dim(f->b, f->layouts, stored) < 0;
}

// A row would be one channel, and take a single element from each cache line.
static bool reduces_pixels(const Fusion *f, MlirOperation op) {
  Generic g = read_generic(f->b, op);
  int dim = is_tensor(operand(op, 0)) ? innermost_dim(f->b, f->layouts, operand(op, 0)) : -1;
  return dim >= 0 && loop_at(&g, 0, dim) >= 0 && !g.is_reduction[loop_at(&g, 0, dim)];
}

static bool try_stage(Fusion *f, MlirOperation op, OpKind kind, const Demand *demand) {
  Kernel *kernel = demand->reads.at[0].kernel;
  MlirValue value = result(op, 0);
  int rank = kernel->row_rank;
  if (kind == REDUCTION && reduces_pixels(f, op))
    return false;
  if (rank < 0 && map_get(&f->roles.statistics, op.ptr)) {
    rank = row_rank_for(f->b, value, &demand->reads.at[0]);
    if (rank >= 0 && !can_have_rows(f, kernel, rank))
      return false;
  }
  Ints axes = {0};
  if (rank < 0 || !find_stage(f->b, value, demand, rank, &axes))
    return false;
  kernel->row_rank = rank;
  set_attr(op, ATTR_STAGE, dense_i64_attr(f->b, axes));
  join(f, kernel, op, kind);
  read_inputs(f, op, (Read){kernel, axes.at ? (void *)axes.at : op.ptr, axes});
  return true;
}

// So that the kernel's rows, between them, compute all of it.
static bool is_read_whole(const Demand *demand) {
  for (int i = 0; i < demand->reads.count; i++) {
    const Read *read = &demand->reads.at[i];
    for (int dim = 0; dim < read->axes.count; dim++)
      for (int other = 0; other < dim; other++)
        if (read->axes.at[dim] != OTHER_AXIS && read->axes.at[dim] == read->axes.at[other])
          return false;
    if (read->is_sliced || read->from_memory)
      return false;
  }
  return true;
}

// What several kernels read can be a stage of the first of them, which stores it for the others.
// So one pass over a row normalises it, finds its scale and quantises it.
static bool try_stored_stage(Fusion *f, MlirOperation op, OpKind kind, const Demand *demand) {
  Kernel *first = demand->reads.at[0].kernel;
  for (int i = 1; i < demand->reads.count; i++)
    if (demand->reads.at[i].kernel->number > first->number)
      first = demand->reads.at[i].kernel;
  Demand own = {0};
  bool is_repeated = false;
  for (int i = 0; i < demand->reads.count; i++)
    if (demand->reads.at[i].kernel == first) {
      PUSH(f->b, own.reads, demand->reads.at[i]);
      is_repeated |= demand->reads.at[i].repeated;
    }
  bool has_rows = first->row_rank >= 0;
  bool is_worth_it = map_get(&f->roles.statistics, op.ptr)
                         ? is_repeated || has_rows
                         : map_get(&f->roles.normalized, op.ptr) && has_rows;
  if (!f->stores_stages || !is_worth_it || kind == CONTRACTION || strategy_of(op) ||
      !is_read_whole(&own) || first->ops.count >= MAX_KERNEL_OPS ||
      first->is_constant != (map_get(f->constant_ops, op.ptr) != NULL) ||
      innermost_dim(f->b, f->layouts, result(op, 0)) >= 0 || !try_stage(f, op, kind, &own))
    return false;
  PUSH(f->b, first->stored_stages, result(op, 0));
  return true;
}

//===- The decision for each op ---------------------------------------------------------------===//

// A matmul that reads its lhs transposed takes one cache line from each row of the source. That
// beats a copy if they all stay in the cache, of which a stride with many twos uses only a part.
static bool is_transposed_in_cache(const Fusion *f, MlirOperation op) {
  enum { CACHE_BYTES = 2 << 20, LINE_BYTES = 64 };
  if (!op_is(op, "linalg.generic") || operand_count(op) != 2 || !is_tensor(operand(op, 0)) ||
      !has_static_shape(operand(op, 0)) || !same_type(element_of(operand(op, 0)), f32_type(f->b)))
    return false;
  Generic g = read_generic(f->b, op);
  Ints shape = shape_of(f->b, operand(op, 0));
  int last = shape.count - 1;
  if (last < 1 || shape.count != g.loops || !only_copies(&g) ||
      innermost_dim(f->b, f->layouts, operand(op, 0)) >= 0)
    return false;
  for (int dim = 0; dim <= last; dim++)
    if (loop_at(&g, 0, dim) != loop_at(&g, 1, dim < last - 1 ? dim : 2 * last - 1 - dim))
      return false;
  int64_t stride = common_divisor(shape.at[last] * (int64_t)sizeof(float), CACHE_BYTES);
  return shape.at[last - 1] <= CACHE_BYTES / clamp(stride, LINE_BYTES, CACHE_BYTES);
}

// Padding that changes the layout is better stored.
static bool is_address_arithmetic(const Fusion *f, MlirOperation op, const Read *read) {
  if (get_attr(op, ATTR_DECODE).ptr && read->takes_decoding)
    return true;
  if (!op_is(op, "tensor.pad"))
    return op_in_dialect(op, "tensor") || op_is(op, "linalg.unpack") ||
           get_attr(op, ATTR_QUADS).ptr || get_attr(op, ATTR_BATCH_GATHER).ptr ||
           keeps_innermost_dim(f->b, f->layouts, op) || is_transposed_in_cache(f, op);
  return read->takes_padding && innermost_dim(f->b, f->layouts, operand(op, 0)) ==
                                    innermost_dim(f->b, f->layouts, result(op, 0));
}

// Whether a view can be repeated in every kernel that reads it.
static bool can_copy_view(const Fusion *f, MlirOperation op, const Demand *demand) {
  for (int i = 0; i < demand->reads.count; i++) {
    const Read *read = &demand->reads.at[i];
    if (read->from_memory ? !is_address_arithmetic(f, op, read)
                          : read->kernel->ops.count >= 2 * MAX_KERNEL_OPS &&
                                !get_attr(op, ATTR_DECODE).ptr && !op_is(op, "linalg.unpack"))
      return false;
  }
  return true;
}

// Whether one kernel holds every reader of an op, and has room for it.
static bool has_one_reader(const Fusion *f, MlirOperation op, const Demand *demand) {
  const Kernel *kernel = only_reader(demand);
  for (int i = 0; i < demand->reads.count; i++)
    if (!kernel || demand->reads.at[i].from_memory)
      return false;
  // A constant is stored, so that it can be computed once, when the module is loaded.
  bool is_constant = map_get(f->constant_ops, op.ptr) != NULL;
  return is_constant == kernel->is_constant && kernel->ops.count < MAX_KERNEL_OPS;
}

// Whether computing an op's elements where they are read costs little more than storing them.
static bool can_inline(OpKind kind, const Demand *demand) {
  const Read *read = &demand->reads.at[0];
  const Kernel *kernel = read->kernel;
  for (int i = 0; i < demand->reads.count; i++)
    if (demand->reads.at[i].repeated)
      return false;
  if (kind == ELEMENTWISE)
    return demand->reads.count <= (kernel->row_rank < 0 ? MAX_FRAMES : 1);
  if (demand->reads.count > 1 || read->in_reduction || kernel->has_contraction)
    return false;
  return kind == REDUCTION || (read->one_to_one && !kernel->has_reduction && kernel->row_rank < 0);
}

// A convolution's lanes are its channels. They would not be if it ran inside a pass over a row, or
// made a result that the host needs in another order. Nor would those of a sum of its parts.
static bool would_lose_lanes(const Fusion *f, MlirOperation op, OpKind kind, const Demand *demand) {
  bool is_convolution = vector_loop(f->b, op) >= 0;
  bool has_lanes =
      is_convolution || (kind == REDUCTION && innermost_dim(f->b, f->layouts, result(op, 0)) >= 0);
  const Kernel *kernel = has_lanes ? only_reader(demand) : NULL;
  return kernel &&
         ((is_convolution && kernel->row_rank >= 0) ||
          (kernel->is_read_by_host && innermost_dim(f->b, f->layouts, result_of(kernel)) >= 0));
}

// A contraction's result that its epilogue can quantise is stored as codes, and not as sums for a
// reader, such as padding, to which that epilogue cannot reach.
static bool ends_narrowing_epilogue(const Fusion *f, MlirOperation op, const Demand *demand) {
  return map_get(&f->roles.epilogues, op.ptr) && bit_width(type_of(result(op, 0))) == 8 &&
         demand->reads.count && !demand->reads.at[0].one_to_one &&
         !demand->reads.at[0].in_reduction;
}

static MlirValue base_of(const Fusion *f, MlirValue tensor) {
  MlirValue base = map_get_value(&f->bases, tensor);
  return base.ptr ? base : tensor;
}

// Whether a reader would get to one of the op's inputs only after that has been updated in place,
// which would cost a copy of all of it.
static bool is_read_too_late(Fusion *f, MlirOperation op, const Demand *demand) {
  Values inputs = f->writers.count ? values_used_by(f->b, op) : (Values){0};
  for (int i = 0; i < inputs.count; i++) {
    if (op_is(definer(inputs.at[i]), "tensor.empty"))
      continue;
    const Kernel *writer = map_get(&f->writers, base_of(f, inputs.at[i]).ptr);
    for (int j = 0; writer && j < demand->reads.count; j++)
      if (demand->reads.at[j].kernel->number <= writer->number)
        return true;
  }
  return false;
}

static void place(Fusion *f, MlirOperation op, OpKind kind) {
  const Demand *demand = demand_on(f, op);
  if (!demand->by_host && !demand->reads.count)
    return;
  bool is_stored = demand->by_host || kind == PACK || result_count(op) > 1 ||
                   strategy_of(op) == SPLIT_K || would_lose_lanes(f, op, kind, demand) ||
                   is_read_too_late(f, op, demand) ||
                   (kind == ELEMENTWISE && ends_narrowing_epilogue(f, op, demand));
  // The host allocates the first, and there is nothing to compute. The second is half of one
  // matmul.
  if (op_is(op, "tensor.empty") || block_sum_of(op).ptr)
    is_stored = false;
  else if (kind == VIEW)
    is_stored |= !can_copy_view(f, op, demand);
  else if (!is_stored && !has_one_reader(f, op, demand)) {
    if (!only_reader(demand) && try_stored_stage(f, op, kind, demand))
      return;
    is_stored = true;
  } else if (!is_stored && !can_inline(kind, demand)) {
    if (kind != CONTRACTION && try_stage(f, op, kind, demand))
      return;
    is_stored = true;
  }
  if (is_stored) {
    start_kernel(f, op, kind, demand);
    return;
  }
  for (int i = 0; i < demand->reads.count; i++) {
    join(f, demand->reads.at[i].kernel, op, kind);
    read_inputs(f, op, demand->reads.at[i]);
  }
}

static void keep_on_host(Fusion *f, MlirOperation op) {
  Kernel *writer = result_count(op) ? map_get(&f->writers, result(op, 0).ptr) : NULL;
  if (writer && is_reshape(op))
    map_put(f->b, &f->writers, operand(op, 0).ptr, writer);
  Values inputs = values_used_by(f->b, op);
  for (int i = 0; i < inputs.count; i++)
    if (definer(inputs.at[i]).ptr)
      demand_on(f, definer(inputs.at[i]))->by_host = true;
}

Kernels fuse_block(Builder *b, MlirBlock block, const Map *constant_ops, const Map *layouts,
                   bool stores_stages) {
  Fusion f = {b, constant_ops, layouts, stores_stages};
  Ops ops = ops_in(b, block);
  OpKind *kinds = NEW(b, OpKind, ops.count);
  for (int i = 0; i < ops.count; i++) {
    b->loc = mlirOperationGetLocation(ops.at[i]);
    kinds[i] = kind_of(b, ops.at[i]);
    if (kinds[i] == VIEW && operand_count(ops.at[i]))
      map_put(b, &f.bases, result(ops.at[i], 0).ptr, base_of(&f, operand(ops.at[i], 0)).ptr);
  }
  f.roles = find_roles(b, ops, kinds);
  for (int i = ops.count - 1; i >= 0; i--) {
    b->loc = mlirOperationGetLocation(ops.at[i]);
    if (kinds[i] == HOST_OP)
      keep_on_host(&f, ops.at[i]);
    else
      place(&f, ops.at[i], kinds[i]);
  }
  return f.kernels;
}
