// Hashes the functions' types, and each constant's type and the weights that it comes from. How a
// constant is computed is left out, since each CPU has its own kernels for the same work.
#include "Analysis/Dataflow.h"
#include "Dialect/Tallow/Attributes.h"
#include "Target/Host/Host.h"
#include "Target/Host/LlvmOps.h"

#include "tallow/abi.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/Dialect/LLVM.h>
#include <string.h>

static const uint64_t FNV_BASIS = 0xcbf29ce484222325;
static const uint64_t FNV_PRIME = 0x100000001b3;

static uint64_t add_text(uint64_t hash, const char *text) {
  for (size_t i = 0, length = strlen(text); i <= length; i++)
    hash = (hash ^ (unsigned char)text[i]) * FNV_PRIME;
  return hash;
}

static uint64_t add_types(Builder *b, uint64_t hash, Values values) {
  for (int i = 0; i < values.count; i++)
    hash = add_text(hash, type_text(b, type_of(values.at[i])));
  return add_text(hash, "");
}

// The least and the greatest hash of their names stand for a set of weights, in whatever order and
// however often they are met.
typedef struct {
  uint64_t least, greatest;
} Sources;

static Sources *sources_of(Builder *b, const Map *known, Values values) {
  Sources *all = NEW(b, Sources, 1);
  all->least = UINT64_MAX;
  for (int i = 0; i < values.count; i++) {
    const Sources *own = map_get(known, values.at[i].ptr);
    all->least = own->least < all->least ? own->least : all->least;
    all->greatest = own->greatest > all->greatest ? own->greatest : all->greatest;
  }
  return all;
}

static uint64_t hash_constants(Builder *b, MlirOperation prepare) {
  Map known = {0};
  Values weights = arguments_of(b, body_of(prepare));
  for (int i = 0; i < weights.count; i++) {
    MlirAttribute name = get_signature_attr(prepare, "arg_attrs", i, ATTR_NAME);
    Sources *own = NEW(b, Sources, 1);
    own->least = own->greatest =
        add_text(FNV_BASIS, name.ptr && mlirAttributeIsAString(name) ? attr_string(name) : "");
    map_put(b, &known, weights.at[i].ptr, own);
  }
  Ops ops = ops_in(b, body_of(prepare));
  for (int i = 0; i < ops.count; i++) {
    const Sources *sources = sources_of(b, &known, values_used_by(b, ops.at[i]));
    for (int j = 0; j < result_count(ops.at[i]); j++)
      map_put(b, &known, result(ops.at[i], j).ptr, sources);
  }
  Values constants = operands_of(b, ops.at[ops.count - 1]);
  uint64_t hash = add_types(b, FNV_BASIS, constants);
  for (int i = 0; i < constants.count; i++) {
    const Sources *sources = map_get(&known, constants.at[i].ptr);
    hash = ((hash ^ sources->least) * FNV_PRIME ^ sources->greatest) * FNV_PRIME;
  }
  return hash;
}

void define_fingerprint(Builder *b, MlirOperation module, MlirOperation prepare, Ops functions) {
  uint64_t hash = prepare.ptr ? hash_constants(b, prepare) : FNV_BASIS;
  for (int i = 0; i < functions.count; i++) {
    MlirBlock body = body_of(functions.at[i]);
    Values inputs = arguments_of(b, body);
    inputs.count = input_count(functions.at[i]);
    hash = add_text(hash, attr_string(get_attr(functions.at[i], "sym_name")));
    hash = add_types(b, add_types(b, hash, inputs), yielded_values(b, body));
  }
  const char *digits = format(b, "%016llx", (unsigned long long)hash);
  MlirStringRef text = {digits, strlen(digits) + 1};
  define_global(b, module, TALLOW_FINGERPRINT_SYMBOL,
                mlirLLVMArrayTypeGet(int_type(b, 8), (unsigned)text.length),
                mlirStringAttrGet(b->context, text), true);
}
