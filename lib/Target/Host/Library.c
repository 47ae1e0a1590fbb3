// Lays out the TallowLibrary of abi.h as constants.
#include "Analysis/Dataflow.h"
#include "Dialect/Tallow/Attributes.h"
#include "Target/Host/ArgumentBuffer.h"
#include "Target/Host/Host.h"
#include "Target/Host/LlvmOps.h"

#include "tallow/abi.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <string.h>

static Field define_name(Builder *b, ModuleCode *module, MlirAttribute name) {
  return define_text(b, module, name.ptr && mlirAttributeIsAString(name) ? attr_string(name) : "");
}

static TallowDType dtype_of(Builder *b, MlirType element) {
  int log_bytes = __builtin_ctz((unsigned)element_bytes(b, element, false));
  if (is_complex(element))
    return bit_width(element) == 64 ? TALLOW_COMPLEX64 : TALLOW_COMPLEX128;
  if (is_half(element))
    return mlirTypeIsAF16(element) ? TALLOW_F16 : TALLOW_BF16;
  if (is_float(element))
    return bit_width(element) == 32 ? TALLOW_F32 : TALLOW_F64;
  return bit_width(element) == 1 ? TALLOW_BOOL : (TallowDType)(TALLOW_I8 + log_bytes);
}

// The dtype that a caller sees, which attributes give where the IR has only an integer.
static TallowDType port_dtype(Builder *b, MlirOperation function, const char *list, int position,
                              MlirType element) {
  static const struct {
    bool (*is)(MlirType type);
    TallowDType dtype;
  } float8s[] = {
      {mlirTypeIsAFloat8E4M3FN, TALLOW_F8E4M3FN},
      {mlirTypeIsAFloat8E5M2, TALLOW_F8E5M2},
      {mlirTypeIsAFloat8E4M3FNUZ, TALLOW_F8E4M3FNUZ},
      {mlirTypeIsAFloat8E5M2FNUZ, TALLOW_F8E5M2FNUZ},
      {mlirTypeIsAFloat8E8M0FNU, TALLOW_F8E8M0FNU},
  };
  MlirAttribute float8 = get_signature_attr(function, list, position, ATTR_FLOAT8);
  for (int i = 0; float8.ptr && i < COUNT(float8s); i++)
    if (float8s[i].is(mlirTypeAttrGetValue(float8)))
      return float8s[i].dtype;
  if (float8.ptr)
    fail(b, "a function cannot take or give %s", type_text(b, mlirTypeAttrGetValue(float8)));
  TallowDType dtype = dtype_of(b, element);
  bool is_unsigned = dtype >= TALLOW_I8 && dtype <= TALLOW_I64 &&
                     get_signature_attr(function, list, position, ATTR_UNSIGNED).ptr;
  return is_unsigned ? (TallowDType)(TALLOW_U8 + (dtype - TALLOW_I8)) : dtype;
}

// Appends the count and the address of an array of TallowPort.
static void append_types(Builder *b, ModuleCode *module, Fields *entry_point,
                         MlirOperation function, const char *list, Values values) {
  Fields types = {0};
  int inputs = input_count(function);
  for (int i = 0; i < values.count; i++) {
    Ints shape = shape_of(b, values.at[i]);
    if (shape.count > TALLOW_MAX_RANK)
      fail(b, "a function cannot take or give a tensor of a rank above %d", TALLOW_MAX_RANK);
    for (int dim = 0; dim < shape.count; dim++)
      shape.at[dim] = shape.at[dim] == DYNAMIC ? TALLOW_DYNAMIC : shape.at[dim];
    PUSH(b, shape, 0); // so that rank 0 has an address too
    PUSH(b, types, define_name(b, module, get_signature_attr(function, list, i, ATTR_NAME)));
    PUSH(b, types, (Field){.number = port_dtype(b, function, list, i, element_of(values.at[i]))});
    PUSH(b, types, (Field){.number = shape.count - 1});
    PUSH(b, types, define_data(b, module, shape.at, (size_t)shape.count * sizeof(int64_t)));
    PUSH(b, types, (Field){.number = !is_tensor(values.at[i])});
    int input = strcmp(list, "res_attrs") == 0 ? overwritable_input(b, function, i) : -1;
    if (module->is_for_gpu && !is_public(function) && strcmp(list, "res_attrs") == 0)
      input = unchanged_input(function, i); // so that a weight is not on the device twice
    PUSH(b, types, (Field){.number = input < inputs ? input : -1});
  }
  PUSH(b, *entry_point, (Field){.number = values.count});
  PUSH(b, *entry_point, define_table(b, module, NULL, types));
}

static TallowKernelOutput describe_output(Builder *b, MlirOperation call, MlirOperation kernel,
                                          int position) {
  Ints shape = shape_of(b, result(call, position));
  Ints size_slots = attr_ints(b, get_signature_attr(kernel, "res_attrs", position, ATTR_SIZES));
  MlirAttribute innermost = get_signature_attr(kernel, "res_attrs", position, ATTR_INNERMOST_DIM);
  TallowKernelOutput output = {
      .dtype = dtype_of(b, element_of(result(call, position))),
      .is_wide = get_signature_attr(kernel, "res_attrs", position, ATTR_PROMOTED).ptr != NULL,
      .minor_dim = innermost.ptr ? attr_int(innermost) : -1,
      .slot = operand_count(call) + position,
      .rank = shape.count};
  for (int dim = 0, next = 0; dim < shape.count; dim++)
    output.sizes[dim] = shape.at[dim] == DYNAMIC ? -1 - size_slots.at[next++] : shape.at[dim];
  return output;
}

// Appends the count and the address of an array of TallowLaunch.
static void append_launches(Builder *b, ModuleCode *module, Fields *entry_point, Ops calls) {
  Fields launches = {0};
  for (int i = 0; i < calls.count; i++) {
    MlirAttribute callee = get_attr(calls.at[i], "callee");
    MlirOperation kernel = find_function(b, &module->functions, callee);
    // The last entry is spare, so that a kernel without outputs has an address too.
    TallowKernelOutput *outputs = NEW(b, TallowKernelOutput, result_count(calls.at[i]) + 1);
    int count = 0;
    for (int j = 0; j < result_count(calls.at[i]); j++)
      if (rank_of(result(calls.at[i], j)) <= TALLOW_MAX_RANK)
        outputs[count++] = describe_output(b, calls.at[i], kernel, j);
    const char *source = source_line(b, mlirOperationGetLocation(calls.at[i]));
    PUSH(b, launches, define_text(b, module, attr_string(callee)));
    PUSH(b, launches, define_text(b, module, source));
    PUSH(b, launches, (Field){.number = count});
    PUSH(b, launches,
         define_data(b, module, outputs, (size_t)(count ? count : 1) * sizeof *outputs));
  }
  PUSH(b, *entry_point, (Field){.number = calls.count});
  PUSH(b, *entry_point, define_table(b, module, NULL, launches));
}

// Returns the launches that it has listed.
static Ops append_entry_point(Builder *b, ModuleCode *module, Fields *fields,
                              MlirOperation function) {
  if (!function.ptr) {
    for (size_t i = 0; i < sizeof(TallowRoutine) / sizeof(int64_t); i++)
      PUSH(b, *fields, (Field){0});
    return (Ops){0};
  }
  b->loc = mlirOperationGetLocation(function);
  MlirAttribute arena_bytes = get_attr(function, ATTR_ARENA_BYTES);
  if (!arena_bytes.ptr)
    fail(b, "this function has no plan: run tallow-plan-memory first");
  // The user's name stays out of the symbol, where it could be taken for one of the C library's.
  const char *symbol = format(b, ENTRY_POINT_PREFIX "%d", module->global_count++);
  Ops launches = emit_host_function(b, module, function, symbol);
  PUSH(b, *fields, (Field){symbol});
  PUSH(b, *fields, (Field){.number = attr_int(arena_bytes)});
  Values inputs = arguments_of(b, body_of(function));
  inputs.count = input_count(function);
  append_types(b, module, fields, function, "arg_attrs", inputs);
  append_types(b, module, fields, function, "res_attrs", yielded_values(b, body_of(function)));
  if (!is_public(function))
    launches.count = 0;
  append_launches(b, module, fields, launches);
  return launches;
}

Ops functions_to_compile(Builder *b, MlirOperation module) {
  Ops ops = ops_in(b, body_of(module));
  for (int i = 0; i < ops.count; i++) {
    b->loc = mlirOperationGetLocation(ops.at[i]);
    if (!op_is(ops.at[i], "func.func"))
      fail(b, "the back end cannot compile '%s' in a module", op_name(ops.at[i]));
  }
  return ops;
}

// Generated code trusts the table, so IR that was edited is held against it.
static void check_constants(Builder *b, MlirOperation function, MlirOperation prepare) {
  Values arguments = arguments_of(b, body_of(function));
  Values table = prepare.ptr ? yielded_values(b, body_of(prepare)) : (Values){0};
  Ints positions = constant_positions(b, function);
  int inputs = input_count(function);
  bool fits = inputs + positions.count == arguments.count;
  for (int i = 0; i < positions.count && fits; i++)
    fits = positions.at[i] >= 0 && positions.at[i] < table.count &&
           same_type(type_of(table.at[positions.at[i]]), type_of(arguments.at[inputs + i]));
  b->loc = mlirOperationGetLocation(function);
  if (!fits)
    fail(b,
         "the " ATTR_CONSTANTS " of this function do not match the results of its " ATTR_PREPARE);
}

// Null if no function has constants.
static MlirOperation find_prepare(Builder *b, const ModuleCode *module, Ops functions) {
  MlirOperation prepare = {0};
  for (int i = 0; i < functions.count; i++) {
    MlirAttribute name = get_attr(functions.at[i], ATTR_PREPARE);
    if (!name.ptr)
      continue;
    MlirOperation named = find_function(b, &module->functions, name);
    b->loc = mlirOperationGetLocation(functions.at[i]);
    if (!named.ptr || (prepare.ptr && prepare.ptr != named.ptr))
      fail(b, "all functions must have the same " ATTR_PREPARE ", which the module defines");
    prepare = named;
    check_constants(b, prepare, (MlirOperation){0});
  }
  return prepare;
}

static Field define_deferrals(Builder *b, ModuleCode *module, Ops calls) {
  int64_t *bytes = NEW(b, int64_t, calls.count + 1); // so that none have an address too
  for (int i = 0; i < calls.count; i++)
    if (get_attr(calls.at[i], ATTR_NO_BARRIER).ptr)
      bytes[i] = argument_buffer_bytes(calls.at[i]);
  return define_data(b, module, bytes, (size_t)(calls.count + 1) * sizeof *bytes);
}

void emit_library(Builder *b, ModuleCode *module) {
  Ops hosts = host_functions(b, module->op);
  Ops publics = {0};
  for (int i = 0; i < hosts.count; i++)
    if (is_public(hosts.at[i]))
      PUSH(b, publics, hosts.at[i]);
  MlirOperation prepare = find_prepare(b, module, publics);
  Fields prepare_fields = {0};
  append_entry_point(b, module, &prepare_fields, prepare);
  Fields functions = {0};
  Fields notes = {0};
  Fields deferrals = {0};
  for (int i = 0; i < publics.count; i++) {
    check_constants(b, publics.at[i], prepare);
    PUSH(b, functions, define_name(b, module, get_attr(publics.at[i], "sym_name")));
    APPEND(b, functions, prepare_fields);
    Ops launches = append_entry_point(b, module, &functions, publics.at[i]);
    PUSH(b, notes, define_notes(b, module, launches));
    if (!module->is_for_gpu)
      PUSH(b, deferrals, define_deferrals(b, module, launches));
  }
  if (!module->is_for_gpu)
    define_table(b, module, TALLOW_DEFERRALS_SYMBOL, deferrals);
  define_table(b, module, TALLOW_NOTES_SYMBOL, notes);
  Field library[] = {{.number = TALLOW_ABI_VERSION},
                     {.number = publics.count},
                     define_table(b, module, NULL, functions)};
  define_table(b, module, TALLOW_LIBRARY_SYMBOL, (Fields){library, COUNT(library)});
  define_fingerprint(b, module->op, prepare, publics);
}
