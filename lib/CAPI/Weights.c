// Reads and attaches the bytes of a program's `dense_resource`s.
#include "Analysis/Dataflow.h"
#include "CAPI/Program.h"
#include "Dialect/Tallow/Attributes.h"
#include "Dialect/Torch/Torch.h"
#include "Shim/Resources.h"
#include "Support/Inspect.h"
#include "Support/Map.h"

#include <mlir-c/BuiltinTypes.h>
#include <string.h>

static const struct {
  Dtype dtype;
  TallowDType code;
} codes[] = {
    {DTYPE_BOOL, TALLOW_BOOL},
    {DTYPE_U8, TALLOW_U8},
    {DTYPE_I8, TALLOW_I8},
    {DTYPE_I16, TALLOW_I16},
    {DTYPE_I32, TALLOW_I32},
    {DTYPE_I64, TALLOW_I64},
    {DTYPE_F16, TALLOW_F16},
    {DTYPE_BF16, TALLOW_BF16},
    {DTYPE_F32, TALLOW_F32},
    {DTYPE_F64, TALLOW_F64},
    {DTYPE_C64, TALLOW_COMPLEX64},
    {DTYPE_C128, TALLOW_COMPLEX128},
    {DTYPE_U16, TALLOW_U16},
    {DTYPE_U32, TALLOW_U32},
    {DTYPE_U64, TALLOW_U64},
    {DTYPE_F8E4M3FN, TALLOW_F8E4M3FN},
    {DTYPE_F8E5M2, TALLOW_F8E5M2},
    {DTYPE_F8E4M3FNUZ, TALLOW_F8E4M3FNUZ},
    {DTYPE_F8E5M2FNUZ, TALLOW_F8E5M2FNUZ},
    {DTYPE_F8E8M0FNU, TALLOW_F8E8M0FNU},
};

typedef struct {
  MlirModule module;
  TallowWeightVisitor visit;
  void *user;
  const char *name;
  MlirStringRef bytes;
} Request;

// The ops whose value is a resource.
static Ops resource_holders(Builder *b, MlirModule module) {
  Ops ops = ops_under(b, mlirModuleGetOperation(module)), holders = {0};
  for (int i = 0; i < ops.count; i++)
    if (held_resource(ops.at[i]).ptr)
      PUSH(b, holders, ops.at[i]);
  return holders;
}

static TallowWeight describe(Builder *b, const char *name, MlirType type, MlirStringRef bytes) {
  TallowWeight weight = {name, {.data = (void *)bytes.data}};

  Dtype dtype = dtype_of_element(element_type(type));
  int row = 0;
  while (row < COUNT(codes) && codes[row].dtype != dtype)
    row++;
  if (row == COUNT(codes) || !mlirShapedTypeHasStaticShape(type) ||
      mlirShapedTypeGetRank(type) > TALLOW_MAX_RANK)
    fail(b, "the weight '%s' has the unsupported type %s", weight.name, type_text(b, type));

  Ints shape = shape_of_type(b, type);
  weight.tensor.dtype = codes[row].code;
  weight.tensor.rank = shape.count;
  size_t needed = (size_t)(dtype_info(dtype)->bits + 7) / 8;
  bool overflows = false;
  for (int i = 0; i < shape.count; i++) {
    weight.tensor.sizes[i] = shape.at[i];
    overflows |= __builtin_mul_overflow(needed, shape.at[i], &needed);
  }
  if (bytes.data && (overflows || needed != bytes.length))
    fail(b, "the weight '%s' has %zu bytes, which is not the size of a %s", weight.name,
         bytes.length, type_text(b, type));
  return weight;
}

// The resource that `holder` holds, as it would be with these bytes.
static TallowWeight describe_resource(Builder *b, MlirOperation holder, MlirStringRef bytes) {
  MlirAttribute attr = held_resource(holder);
  b->loc = mlirOperationGetLocation(holder);
  return describe(b, resource_name(attr), mlirAttributeGetType(attr), bytes);
}

static void visit_once(Builder *b, const Request *request, Map *seen, TallowWeight weight) {
  if (!map_get(seen, weight.name))
    request->visit(&weight, request->user);
  map_put(b, seen, weight.name, weight.name);
}

static void list_weights(Builder *b, void *data) {
  const Request *request = data;
  Ops holders = resource_holders(b, request->module);
  Map seen = {0};
  for (int i = 0; i < holders.count; i++)
    visit_once(b, request, &seen,
               describe_resource(b, holders.at[i], resource_bytes(held_resource(holders.at[i]))));
  // Once constants are hoisted, the weights are the arguments of the function that prepares them.
  MlirOperation module = mlirModuleGetOperation(request->module);
  Map by_name = functions_by_name(b, module);
  Ops functions = functions_in(b, module);
  for (int i = 0; i < functions.count; i++) {
    MlirAttribute symbol = get_attr(functions.at[i], ATTR_PREPARE);
    MlirOperation prepare = symbol.ptr ? find_function(b, &by_name, symbol) : (MlirOperation){0};
    Values weights = prepare.ptr ? arguments_of(b, body_of(prepare)) : (Values){0};
    for (int j = 0; j < weights.count; j++) {
      MlirAttribute name = get_signature_attr(prepare, "arg_attrs", j, ATTR_NAME);
      if (name.ptr && is_tensor(weights.at[j]))
        visit_once(b, request, &seen,
                   describe(b, attr_string(name), type_of(weights.at[j]), (MlirStringRef){0}));
    }
  }
}

bool tallow_program_for_each_weight(TallowProgram *program, TallowWeightVisitor visit, void *user) {
  return with_module(program, list_weights, &(Request){program->module, visit, user});
}

static void attach_weight(Builder *b, void *data) {
  const Request *request = data;
  Ops holders = resource_holders(b, request->module);
  for (int i = 0; i < holders.count; i++) {
    MlirAttribute attr = held_resource(holders.at[i]);
    if (strcmp(resource_name(attr), request->name) != 0)
      continue;
    (void)describe_resource(b, holders.at[i], request->bytes);
    attach_resource(attr, request->bytes.data, request->bytes.length);
    return;
  }
  fail(b, "there is no weight named '%s'", request->name);
}

bool tallow_program_attach_weight(TallowProgram *program, const char *name, const void *data,
                                  size_t bytes) {
  return with_module(program, attach_weight,
                     &(Request){program->module, .name = name, .bytes = {data, bytes}});
}
