// Valid torch IR gives a result or a diagnostic from every pipeline. The mutator changes the IR
// itself rather than its text, so nearly all that it makes gets past the parser.
#include "Conversion/Driver/Driver.h"
#include "Modules.h"
#include "Support/Inspect.h"

#include <math.h>
#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/Pass.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

//===- The mutator ----------------------------------------------------------------------------===//

typedef struct {
  unsigned seed;
  MlirOperation function;
} Mutator;

static int below(Builder *b, int count) { return rand_r(&((Mutator *)b->state)->seed) % count; }

#define ONE_OF(b, choices) (choices)[below(b, COUNT(choices))]

static int64_t any_size(Builder *b) {
  static const int64_t usual[] = {0, 1, 1, 2, 3, 4, 7, 16, 33, DYNAMIC, DYNAMIC};
  static const int64_t rare[] = {1000, 1 << 20, INT64_C(1) << 31, INT64_C(1) << 55, INT64_MAX};
  return below(b, 6) ? ONE_OF(b, usual) : ONE_OF(b, rare);
}

static int64_t any_int(Builder *b) {
  static const int64_t edges[] = {INT32_MAX,     INT32_MIN, INT64_C(1) << 32, INT64_C(1) << 62,
                                  INT64_MAX - 1, INT64_MAX, INT64_MIN + 1,    INT64_MIN};
  return below(b, 4) ? below(b, 12) - 4 : below(b, 2) ? any_size(b) : ONE_OF(b, edges);
}

// Changes a size, the rank or the dtype.
static MlirType vary_type(Builder *b, MlirType type) {
  TensorInfo info = tensor_info(type);
  int kind = below(b, 6), at = below(b, info.sizes.count + 1);
  Ints sizes = {0};
  for (int dim = 0; dim <= info.sizes.count; dim++) {
    if (dim == at && kind <= 2)
      PUSH(b, sizes, any_size(b));
    while (dim == at && kind == 0 && !below(b, 8) && sizes.count < 12)
      APPEND(b, sizes, INTS(1, 2, 1, 1, 1, 1));
    if (dim < info.sizes.count && (dim != at || kind == 0 || kind > 3))
      PUSH(b, sizes, info.sizes.at[dim]);
  }
  info.sizes = sizes;
  Dtype dtype = (Dtype)below(b, DTYPE_BF16 + 1);
  if (kind > 3)
    info.dtype = dtype;
  return torch_tensor_type(b->context, TORCH_VTENSOR, info);
}

// Arguments of one type mostly change together, so that they go on agreeing.
static void vary_argument(Builder *b, MlirValue argument) {
  MlirType old = type_of(argument), type = vary_type(b, old);
  Values arguments = below(b, 3) ? arguments_of(b, block_of(argument)) : VALUES(argument);
  for (int i = 0; i < arguments.count; i++)
    if (same_type(type_of(arguments.at[i]), old))
      mlirValueSetType(arguments.at[i], type);
}

static MlirValue build_constant(Builder *b, const char *name, TorchKind kind, MlirAttribute value) {
  return build_value_with(b, name, torch_type(b->context, kind), (Values){0},
                          ATTRS({"value", value}));
}

// Another value that could stand where `value` does: a constant, or else an argument.
static MlirValue vary_value(Builder *b, MlirValue value) {
  static const double floats[] = {0, -0.0, 0.5, 1, 2, -1, 1e-300, 1e19, -1e300, INFINITY, NAN};
  MlirType type = type_of(value);
  MlirBlock entry = body_of(((Mutator *)b->state)->function);
  int choice = below(b, 12);
  if (choice == 0)
    return build_torch_none(b);
  if (choice == 1 || is_torch_tensor(type))
    return mlirBlockAddArgument(entry, type, b->loc);
  if (choice == 2 || torch_kind(type) == TORCH_FLOAT)
    return build_constant(b, "torch.constant.float", TORCH_FLOAT,
                          mlirFloatAttrDoubleGet(b->context, f64_type(b), ONE_OF(b, floats)));
  if (choice == 3 || torch_kind(type) == TORCH_BOOL)
    return build_constant(b, "torch.constant.bool", TORCH_BOOL,
                          mlirBoolAttrGet(b->context, below(b, 2)));
  return build_constant(b, "torch.constant.int", TORCH_INT, int_attr(b, 64, any_int(b)));
}

static void vary_operand_count(Builder *b, MlirOperation op, int position) {
  Values operands = operands_of(b, op);
  if (below(b, 2))
    PUSH(b, operands, operands.at[position]);
  else
    operands.at[position] = operands.at[--operands.count];
  mlirOperationSetOperands(op, operands.count, operands.at);
}

static void mutate_once(Builder *b, MlirOperation function) {
  Ops ops = ops_under(b, function);
  MlirOperation op = ops.at[below(b, ops.count)];
  for (int tries = 0; tries < 20 && (!operand_count(op) || !torch_op_name(op)); tries++)
    op = ops.at[below(b, ops.count)];
  if (!operand_count(op))
    return;
  int position = below(b, operand_count(op));
  MlirValue value = operand(op, position);
  move_before(b, op);
  if (!below(b, op_is(op, "torch.prim.ListConstruct") ? 3 : 50))
    vary_operand_count(b, op, position);
  else if (!definer(value).ptr && is_torch_tensor(type_of(value)) && below(b, 8))
    vary_argument(b, value);
  else
    mlirOperationSetOperand(op, position, vary_value(b, value));
}

// The declared types would contradict most changes, so they are left to be inferred.
static void forget_result_types(Builder *b, MlirOperation function) {
  Ops ops = ops_under(b, function);
  for (int i = 0; i < ops.count; i++)
    for (int n = 0; n < result_count(ops.at[i]); n++)
      if (find_schema(b, torch_op_name(ops.at[i])) &&
          is_torch_tensor(type_of(result(ops.at[i], n))))
        mlirValueSetType(result(ops.at[i], n), torch_type(b->context, TORCH_VTENSOR));
}

static void mutate(Builder *b, void *data) {
  Mutator *m = b->state = data;
  Ops functions = functions_in(b, m->function);
  if (!functions.count)
    return;
  m->function = functions.at[below(b, functions.count)];
  for (int count = 1 + below(b, 3); count > 0; count--)
    mutate_once(b, m->function);
  if (below(b, 8))
    forget_result_types(b, m->function);
  update_function_type(b, m->function);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
  MlirModule module = parse_module(data, size);
  if (!module.ptr)
    return size;
  MlirOperation root = mlirModuleGetOperation(module);
  with_builder(root, mutate, &(Mutator){seed, root});
  char *text = print_module(module);
  size_t length = strlen(text);
  if (length <= capacity)
    memcpy(data, text, size = length); // NOLINT(bugprone-not-null-terminated-result)
  free(text);
  mlirModuleDestroy(module);
  return size;
}

//===- The check ------------------------------------------------------------------------------===//

// The compiler's own messages, and the verifiers' about the ops that it made.
static bool blames_the_compiler(const char *errors) {
  regex_t pattern;
  check(!regcomp(&pattern,
                 "internal error|does not dominate|"
                 "'(arith|math|complex|tensor|linalg|scf|cf|vector|llvm|func)\\.[a-z_.0-9]+' op",
                 REG_EXTENDED | REG_NOSUB),
        "the pattern is valid");
  bool matches = !regexec(&pattern, errors, 0, NULL, 0);
  regfree(&pattern);
  return matches;
}

static void run_pipeline(MlirModule module, const char *pipeline) {
  MlirPassManager manager = mlirPassManagerCreate(mlirModuleGetContext(module));
  check(mlirLogicalResultIsSuccess(mlirOpPassManagerAddPipeline(
            mlirPassManagerGetAsOpPassManager(manager), string_ref(pipeline), print_chunk, stderr)),
        "the pipeline exists");
  bool succeeded =
      mlirLogicalResultIsSuccess(mlirPassManagerRunOnOp(manager, mlirModuleGetOperation(module)));
  mlirPassManagerDestroy(manager);
  check(succeeded || *reported_errors(), "a refusal has a diagnostic");
  check(!blames_the_compiler(reported_errors()), reported_errors());
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  // The back ends are slow, so they get half of the inputs between them.
  static const char *const pipelines[] = {
      "tallow-cpu-pipeline{target=avx2}",
      "tallow-cpu-pipeline{target=avx512}",
      "tallow-spirv-pipeline",
      "tallow-nvvm-pipeline",
      "torch-backend-to-linalg-on-tensors-backend-pipeline",
      "torch-backend-to-linalg-on-tensors-backend-pipeline",
      "torchdynamo-export-to-torch-backend-pipeline",
      "canonicalize,torch-refine-types,convert-torch-to-scf,convert-torch-to-linalg",
  };
  MlirModule module = parse_module(data, size);
  if (!module.ptr)
    return -1; // which keeps it out of the corpus
  // The choice depends on the input alone, so that a finding can be repeated.
  run_pipeline(module, pipelines[size % COUNT(pipelines)]);
  mlirModuleDestroy(module);
  return 0;
}
