// tallow-merge-kernels: makes one kernel of many that differ only in the offsets of their slices
// and in scalar constants, as the steps of an unrolled loop do. What differs becomes arguments.
#include "Analysis/Dataflow.h"
#include "Analysis/Kernels.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Pass.h"
#include "Support/Scalar.h"
#include "Transforms/Fusion/Outlining.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>

// Fewer cost little to compile, and known offsets may give them better code.
enum { MIN_KERNELS = 6 };

// A number in a kernel that could be an argument.
typedef struct {
  MlirOperation op;
  int dim; // of a slice's offsets
  MlirAttribute value;
} Parameter;

typedef LIST(Parameter) Parameters;

typedef struct {
  MlirOperation kernel;
  Parameters parameters;
  struct Family *family;
} Member;

typedef struct Family {
  LIST(Member *) members; // the first stands for them all
  Ints varying;           // positions among the parameters
} Family;

// Constants of type index are sizes and bounds, which shape the loops.
static Parameters find_parameters(Builder *b, MlirOperation kernel) {
  Parameters found = {0};
  Ops ops = ops_under(b, kernel);
  for (int i = 0; i < ops.count; i++) {
    MlirOperation op = ops.at[i];
    MlirType type = op_is(op, "arith.constant") ? type_of(result(op, 0)) : (MlirType){0};
    if (type.ptr && (mlirTypeIsAFloat(type) || (mlirTypeIsAInteger(type) && bit_width(type) > 1)))
      PUSH(b, found, (Parameter){op, -1, get_attr(op, "value")});
    Ints offsets = attr_ints(b, get_attr(op, "static_offsets"));
    for (int dim = 0; op_in_dialect(op, "tensor") && dim < offsets.count; dim++)
      if (offsets.at[dim] != DYNAMIC)
        PUSH(b, found, (Parameter){op, dim, mlirIntegerAttrGet(index_type(b), offsets.at[dim])});
  }
  return found;
}

static void set_offset(Builder *b, Parameter p, int64_t offset) {
  Ints offsets = attr_ints(b, get_attr(p.op, "static_offsets"));
  offsets.at[p.dim] = offset;
  set_attr(p.op, "static_offsets", dense_i64_attr(b, offsets));
}

static void set_parameter(Builder *b, Parameter p, MlirAttribute value) {
  if (p.dim < 0)
    set_attr(p.op, "value", value);
  else
    set_offset(b, p, attr_int(value));
}

// The kernel's fingerprint while its name and its parameters are blank.
static MlirAttribute family_key(Builder *b, const Member *member) {
  MlirAttribute name = get_attr(member->kernel, "sym_name");
  set_attr(member->kernel, "sym_name", string_attr(b, "kernel"));
  for (int i = 0; i < member->parameters.count; i++) {
    MlirType type = mlirAttributeGetType(member->parameters.at[i].value);
    set_parameter(b, member->parameters.at[i],
                  is_float(type) ? mlirFloatAttrDoubleGet(b->context, type, 0)
                                 : mlirIntegerAttrGet(type, 0));
  }
  MlirAttribute key = kernel_fingerprint(b, member->kernel);
  set_attr(member->kernel, "sym_name", name);
  for (int i = 0; i < member->parameters.count; i++)
    set_parameter(b, member->parameters.at[i], member->parameters.at[i].value);
  return key;
}

// The emitters of attention, SpMMs and quantised products read the constants in them.
static bool can_merge(Builder *b, MlirOperation kernel) {
  KernelKind kind = classify_kernel(b, kernel);
  Ops ops = ops_in(b, body_of(kernel));
  for (int i = 0; i < ops.count; i++)
    if (get_attr(ops.at[i], ATTR_DECODE).ptr || get_attr(ops.at[i], ATTR_DOT).ptr)
      return false;
  return kind != ATTENTION_KERNEL && kind != SPARSE_KERNEL && kind != LOOPS_KERNEL &&
         !get_attr(kernel, ATTR_CONFIG).ptr;
}

static void use_argument(Builder *b, Parameter p, MlirValue argument) {
  if (p.dim < 0) {
    replace_op(p.op, VALUES(argument));
    return;
  }
  int segment = op_is(p.op, "tensor.insert_slice") ? 2 : 1;
  int position = segment;
  Ints offsets = attr_ints(b, get_attr(p.op, "static_offsets"));
  for (int dim = 0; dim < p.dim; dim++)
    position += offsets.at[dim] == DYNAMIC;
  Values operands = operands_of(b, p.op);
  operands.count = position;
  PUSH(b, operands, argument);
  APPEND(b, operands, operands_from(b, p.op, position));
  Ints segments = attr_ints(b, get_attr(p.op, "operandSegmentSizes"));
  segments.at[segment]++;
  mlirOperationSetOperands(p.op, operands.count, operands.at);
  set_attr(p.op, "operandSegmentSizes", dense_i32_attr(b, segments));
  set_offset(b, p, DYNAMIC);
}

static void generalize(Builder *b, Family *family) {
  const Member *first = family->members.at[0];
  for (int i = 0; i < first->parameters.count; i++) {
    Parameter p = first->parameters.at[i];
    bool varies = false;
    for (int j = 1; j < family->members.count && !varies; j++)
      varies = !mlirAttributeEqual(family->members.at[j]->parameters.at[i].value, p.value);
    if (!varies)
      continue;
    PUSH(b, family->varying, i);
    use_argument(b, p,
                 mlirBlockAddArgument(body_of(first->kernel), mlirAttributeGetType(p.value),
                                      mlirOperationGetLocation(p.op)));
  }
  update_function_type(b, first->kernel);
  MlirAttribute old = get_attr(first->kernel, "arg_attrs");
  Attributes dictionaries = {0};
  for (intptr_t i = 0; old.ptr && i < mlirBlockGetNumArguments(body_of(first->kernel)); i++)
    PUSH(b, dictionaries,
         i < mlirArrayAttrGetNumElements(old) ? mlirArrayAttrGetElement(old, i)
                                              : dictionary_attr(b, (Attrs){0}));
  if (old.ptr)
    set_attr(first->kernel, "arg_attrs", array_attr(b, dictionaries));
}

static void redirect(Builder *b, MlirOperation call, const Member *member) {
  move_before(b, call);
  Values operands = operands_of(b, call);
  for (int i = 0; i < member->family->varying.count; i++) {
    MlirAttribute value = member->parameters.at[member->family->varying.at[i]].value;
    PUSH(b, operands,
         build_value_with(b, "arith.constant", mlirAttributeGetType(value), (Values){0},
                          ATTRS({"value", value})));
  }
  mlirOperationSetOperands(call, operands.count, operands.at);
  MlirAttribute name = get_attr(member->family->members.at[0]->kernel, "sym_name");
  set_attr(call, "callee", symbol_attr(b, attr_string(name)));
}

static void merge_kernels(Builder *b, MlirOperation module) {
  Ops kernels = kernels_in(b, module);
  Member *members = NEW(b, Member, kernels.count);
  Map families = {0};
  for (int i = 0; i < kernels.count && kernels.count >= MIN_KERNELS; i++) {
    members[i] = (Member){kernels.at[i], find_parameters(b, kernels.at[i])};
    if (!members[i].parameters.count || !can_merge(b, kernels.at[i]))
      continue;
    MlirAttribute key = family_key(b, &members[i]);
    if (!map_get(&families, key.ptr))
      map_put(b, &families, key.ptr, NEW(b, Family, 1));
    members[i].family = map_get(&families, key.ptr);
    PUSH(b, members[i].family->members, &members[i]);
  }
  Map merged = {0}; // by name
  Ops replaced = {0};
  for (int i = 0; i < kernels.count; i++) {
    Family *family = members[i].family;
    if (!family || family->members.count < MIN_KERNELS)
      continue;
    map_put(b, &merged, get_attr(kernels.at[i], "sym_name").ptr, &members[i]);
    if (family->members.at[0] == &members[i])
      generalize(b, family);
    else
      PUSH(b, replaced, kernels.at[i]);
  }
  Ops calls = merged.count ? only_listed(b, ops_under(b, module), "func.call") : (Ops){0};
  for (int i = 0; i < calls.count; i++) {
    const char *callee = attr_string(get_attr(calls.at[i], "callee"));
    const Member *member = map_get(&merged, string_attr(b, callee).ptr);
    if (member)
      redirect(b, calls.at[i], member);
  }
  for (int i = 0; i < replaced.count; i++)
    mlirOperationDestroy(replaced.at[i]);
}

const PassInfo merge_kernels_pass = {
    "tallow-merge-kernels",
    .summary = "Make one kernel of many that differ only in offsets and scalar constants",
    .apply = merge_kernels, .needs_module = true};
