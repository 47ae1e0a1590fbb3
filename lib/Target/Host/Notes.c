// Tells a profiler which module each launch comes from, and how much work its kernel does.
#include "Analysis/Contraction.h"
#include "Analysis/Dataflow.h"
#include "Analysis/Kernels.h"
#include "Analysis/Sizes.h"
#include "Dialect/Tallow/Attributes.h"
#include "Target/Codegen/Emitter.h"
#include "Target/Host/Host.h"

#include "tallow/abi.h"

typedef struct {
  Builder *b;
  MlirOperation kernel;
  Map sizes;
  LIST(TallowWorkTerm) terms;
} Tally;

// False unless the size is a product of constants and of the kernel's arguments.
static bool multiply_by(const Tally *t, TallowWorkTerm *term, MlirValue size) {
  int64_t number = 0;
  if (constant_int(size, &number)) {
    term->flops *= (double)number;
    term->bytes *= (double)number;
    return true;
  }
  MlirOperation op = definer(size);
  if (op.ptr)
    return op_is(op, "arith.muli") && multiply_by(t, term, operand(op, 0)) &&
           multiply_by(t, term, operand(op, 1));
  if (block_of(size).ptr != body_of(t->kernel).ptr || term->slot_count == COUNT(term->slots))
    return false;
  term->slots[term->slot_count++] = mlirBlockArgumentGetArgNumber(size);
  return true;
}

// Work that cannot be counted is left out, so the total is a lower bound.
static void add_term(Tally *t, TallowWorkTerm term, Values sizes) {
  for (int i = 0; i < sizes.count; i++)
    if (!multiply_by(t, &term, sizes.at[i]))
      return;
  PUSH(t->b, t->terms, term);
}

static void count_flops(Tally *t, MlirOperation contraction, bool is_causal) {
  Builder *b = t->b;
  Generic g = read_generic(b, contraction);
  TallowWorkTerm term = {.flops = is_causal ? 1 : 2};
  if (strategy_of(contraction) == WINOGRAD)
    term.flops *= 16.0 / 36;
  if (bit_width(type_of(result(contraction, 0))) == 64)
    term.flops *= 2;
  Values extents = {0};
  for (int loop = 0; loop < g.loops; loop++) {
    int position = 0;
    int dim = 0;
    find_extent(b, &g, loop, &position, &dim);
    PUSH(b, extents, sizes_of(b, &t->sizes, g.operands.at[position]).at[dim]);
  }
  add_term(t, term, extents);
}

static void count_bytes(Tally *t, MlirValue tensor, const char *list, int position) {
  bool is_promoted = get_signature_attr(t->kernel, list, position, ATTR_PROMOTED).ptr;
  add_term(t, (TallowWorkTerm){.bytes = element_bytes(t->b, element_of(tensor), is_promoted)},
           sizes_of(t->b, &t->sizes, tensor));
}

// The part of an argument that the kernel is sure to read, or null if it only picks from it.
static MlirValue part_read(Builder *b, MlirValue tensor) {
  Ops users = users_of(b, tensor);
  for (int i = 0; i < users.count; i++) {
    MlirOperation user = users.at[i];
    if (is_reshape(user) || op_is(user, "linalg.unpack"))
      return part_read(b, result(user, 0)).ptr ? tensor : (MlirValue){0};
    if (op_is(user, "tensor.extract_slice"))
      return result(user, 0);
    if (!is_listed(user, "tensor.dim tensor.extract") && !get_attr(user, ATTR_IN_PLACE).ptr)
      return tensor;
  }
  return (MlirValue){0};
}

static void tally_kernel(Tally *t) {
  Builder *b = t->b;
  Values arguments = arguments_of(b, body_of(t->kernel));
  for (int i = 0; i < arguments.count; i++) {
    Ints slots = attr_ints(b, get_signature_attr(t->kernel, "arg_attrs", i, ATTR_SIZES));
    Values dynamic = {0};
    for (int j = 0; j < slots.count; j++)
      PUSH(b, dynamic, arguments.at[slots.at[j]]);
    if (dynamic.count)
      set_dynamic_sizes(b, &t->sizes, arguments.at[i], dynamic);
  }
  Ops ops = ops_in(b, body_of(t->kernel));
  bool is_causal = false;
  for (int i = 0; i < ops.count; i++)
    is_causal |= get_attr(ops.at[i], ATTR_CAUSAL).ptr != NULL;
  Ops contractions = contractions_in(b, ops);
  for (int i = 0; i < contractions.count; i++)
    if (strategy_of(contractions.at[i]) != PACKED_SPMM)
      count_flops(t, contractions.at[i], is_causal);
  for (int i = 0; i < arguments.count; i++) {
    MlirValue part = is_tensor(arguments.at[i]) ? part_read(b, arguments.at[i]) : (MlirValue){0};
    if (part.ptr)
      count_bytes(t, part, "arg_attrs", i);
  }
  Values results = kernel_results(b, t->kernel);
  for (int i = 0; i < results.count; i++)
    count_bytes(t, results.at[i], "res_attrs", i);
}

// The count and the address of a kernel's TallowWorkTerms.
static const Fields *define_work(Builder *b, ModuleCode *module, MlirOperation kernel) {
  Tally t = {b, kernel};
  if (classify_kernel(b, kernel) != LOOPS_KERNEL)
    tally_kernel(&t);
  size_t bytes = (size_t)t.terms.count * sizeof *t.terms.at;
  Fields *fields = NEW(b, Fields, 1);
  PUSH(b, *fields, (Field){.number = t.terms.count});
  PUSH(b, *fields, bytes ? define_data(b, module, t.terms.at, bytes) : (Field){0});
  return fields;
}

Field define_notes(Builder *b, ModuleCode *module, Ops calls) {
  Map work = {0};
  Fields notes = {0};
  for (int i = 0; i < calls.count; i++) {
    MlirOperation kernel = find_function(b, &module->functions, get_attr(calls.at[i], "callee"));
    if (!map_get(&work, kernel.ptr))
      map_put(b, &work, kernel.ptr, define_work(b, module, kernel));
    PUSH(b, notes, define_text(b, module, module_name(mlirOperationGetLocation(calls.at[i]))));
    APPEND(b, notes, *(const Fields *)map_get(&work, kernel.ptr));
  }
  return define_table(b, module, NULL, notes);
}
