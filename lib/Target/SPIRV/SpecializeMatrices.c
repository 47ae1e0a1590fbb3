// tallow-spirv-specialize-matrices: makes the sizes of the cooperative matrix types in each binary
// its specialization constants. SPIR-V allows that, but the SPIR-V dialect has no way to say it.
#include "Support/Inspect.h"
#include "Support/Pass.h"

#include "tallow/gpu_abi.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/Dialect/GPU.h>
#include <string.h>

enum { MAGIC = 0x07230203, HEADER_WORDS = 5 };
enum {
  OP_CONSTANT = 43,
  OP_SPEC_CONSTANT = 50,
  OP_DECORATE = 71,
  OP_TYPE_COOPERATIVE_MATRIX = 4456,
  SPEC_ID = 1
};
enum { ROWS = 4, COLUMNS, USE, TYPE_WORDS }; // the last operands of such a type

// The sizes of the lhs, the rhs and the accumulators.
static const TallowMatrixConstant sizes_by_use[][2] = {{TALLOW_MATRIX_M, TALLOW_MATRIX_K},
                                                       {TALLOW_MATRIX_K, TALLOW_MATRIX_N},
                                                       {TALLOW_MATRIX_M, TALLOW_MATRIX_N}};

// Decorations and constants come ahead of the types that use them. Says whether there were any.
static bool specialize(Builder *b, uint32_t *words, size_t count) {
  uint32_t constants[TALLOW_MATRIX_CONSTANTS] = {0}; // their ids, and those of each use's number
  uint32_t uses[COUNT(sizes_by_use)] = {0};
  uint32_t size_type = 0;
  bool has_changed = false;
  for (size_t at = HEADER_WORDS, length = 0; at < count; at += length) {
    uint32_t *op = words + at;
    uint32_t opcode = op[0] & UINT16_MAX;
    length = op[0] >> 16;
    if (!length || length > count - at)
      fail(b, "this SPIR-V is damaged");
    if (opcode == OP_DECORATE && length == 4 && op[2] == SPEC_ID && op[3] < COUNT(constants))
      constants[op[3]] = op[1];
    if (opcode == OP_SPEC_CONSTANT && length == 4)
      size_type = op[1];
    if (opcode == OP_CONSTANT && length == 4 && op[1] == size_type && op[3] < COUNT(uses))
      uses[op[3]] = op[2];
    if (opcode != OP_TYPE_COOPERATIVE_MATRIX || length != TYPE_WORDS)
      continue;
    int use = 0;
    while (use < COUNT(uses) && uses[use] != op[USE])
      use++;
    if (use == COUNT(uses))
      fail(b, "this cooperative matrix is not from tallow-spirv-codegen");
    op[ROWS] = constants[sizes_by_use[use][0]];
    op[COLUMNS] = constants[sizes_by_use[use][1]];
    has_changed = true;
  }
  return has_changed;
}

static MlirAttribute specialized(Builder *b, MlirAttribute object) {
  MlirStringRef code = mlirGPUObjectAttrGetObject(object);
  uint32_t *words = allocate(b, code.length + sizeof *words);
  memcpy(words, code.data, code.length);
  if (words[0] != MAGIC || !specialize(b, words, code.length / sizeof *words))
    return object;
  return mlirGPUObjectAttrGet(
      b->context, mlirGPUObjectAttrGetTarget(object), mlirGPUObjectAttrGetFormat(object),
      (MlirStringRef){(const char *)words, code.length}, (MlirAttribute){0});
}

static void specialize_binary(Builder *b, MlirOperation binary) {
  MlirAttribute objects = get_attr(binary, "objects");
  Attributes changed = {0};
  b->loc = mlirOperationGetLocation(binary);
  for (int i = 0; i < mlirArrayAttrGetNumElements(objects); i++)
    PUSH(b, changed, specialized(b, mlirArrayAttrGetElement(objects, i)));
  set_attr(binary, "objects", array_attr(b, changed));
}

static Ops binaries(Builder *b, MlirOperation module) {
  return only_listed(b, ops_in(b, body_of(module)), "gpu.binary");
}

const PassInfo spirv_specialize_matrices_pass = {
    "tallow-spirv-specialize-matrices",
    .summary = "Leave the shape of each binary's cooperative matrices for the device to choose",
    .for_each = binaries, .apply = specialize_binary, .needs_module = true};
