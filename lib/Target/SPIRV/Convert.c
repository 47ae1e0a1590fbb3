// tallow-convert-to-spirv: turns the function of each gpu.module into a spirv.module with one entry
// point, and finds the capabilities that it needs. What control flow carries goes through
// variables, which every driver turns back into registers.
//
// Upstream's conversions are not used. They let the driver reorder float arithmetic, and they leave
// signed remainders, the rounding of f16, and the results of loops that never run undefined.
#include "Dialect/Tallow/Attributes.h"
#include "Support/Map.h"
#include "Support/Pass.h"
#include "Target/SPIRV/Ops.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <string.h>

typedef struct {
  Builder *b;
  MlirBlock entry;
  Map values;
} Converter;

//===- Control flow ---------------------------------------------------------------------------===//

static Values new_variables(Converter *c, Values like) {
  Builder *b = c->b;
  Cursor saved = move_to_start(b, c->entry);
  Values variables = {0};
  for (int i = 0; i < like.count; i++) {
    MlirType type = pointer_to(b, type_text(b, spirv_type(b, type_of(like.at[i]))), "Function");
    PUSH(b, variables,
         build_value_with(b, "spirv.Variable", type, (Values){0},
                          ATTRS({"storage_class", spirv_enum(b, "storage_class", "Function")})));
  }
  b->cursor = saved;
  return variables;
}

static void store_all(Converter *c, Values variables, Values values) {
  for (int i = 0; i < variables.count; i++)
    build_effect(c->b, "spirv.Store", VALUES(variables.at[i], values.at[i]));
}

static void load_all(Converter *c, Values variables, Values sources) {
  for (int i = 0; i < sources.count; i++) {
    MlirType type = spirv_type(c->b, type_of(sources.at[i]));
    MlirValue value = build_value(c->b, "spirv.Load", type, VALUES(variables.at[i]));
    map_put(c->b, &c->values, sources.at[i].ptr, value.ptr);
  }
}

static void branch(Builder *b, MlirBlock to) {
  build_op(b, (OpSpec){"spirv.Branch", .successors = BLOCKS(to)});
}

static void branch_if(Builder *b, MlirValue condition, MlirBlock to, MlirBlock otherwise) {
  build_op(b, (OpSpec){"spirv.BranchConditional", VALUES(condition), .segments = INTS(1, 0, 0),
                       .successors = BLOCKS(to, otherwise)});
}

// A selection or a loop with this many blocks, of which the last merges. The cursor stays outside.
static MlirBlock *build_construct(Builder *b, const char *kind, int count) {
  const char *control = format(b, "%s_control", kind);
  MlirOperation op =
      build_op(b, (OpSpec){format(b, "spirv.mlir.%s", kind), .regions = 1,
                           .attrs = ATTRS({control, spirv_enum(b, control, "None")})});
  MlirBlock *blocks = NEW(b, MlirBlock, count);
  for (int i = 0; i < count; i++)
    blocks[i] = add_block(b, op, 0, (Types){0});
  Cursor outside = move_to_end(b, blocks[count - 1]);
  build_effect(b, "spirv.mlir.merge", (Values){0});
  b->cursor = outside;
  return blocks;
}

static Values convert_block(Converter *c, MlirBlock block);

static void convert_if(Converter *c, MlirOperation op) {
  enum { CHOICE, THEN, ELSE, JOIN, BLOCK_COUNT };
  Builder *b = c->b;
  Values variables = new_variables(c, results_of(b, op));
  MlirBlock *blocks = build_construct(b, "selection", BLOCK_COUNT);
  Cursor outside = move_to_end(b, blocks[CHOICE]);
  branch_if(b, map_get_value(&c->values, operand(op, 0)), blocks[THEN], blocks[ELSE]);
  for (int region = 0; region < 2; region++) {
    move_to_end(b, blocks[THEN + region]);
    if (region_block(op, region).ptr)
      store_all(c, variables, convert_block(c, region_block(op, region)));
    branch(b, blocks[JOIN]);
  }
  b->cursor = outside;
  load_all(c, variables, results_of(b, op));
}

// A loop's header may hold no control flow of its own, so the test has a block after it.
enum { ENTRY, HEADER, TEST, BODY, CONTINUE, MERGE, LOOP_BLOCKS };

static MlirBlock *begin_loop(Builder *b) {
  MlirBlock *blocks = build_construct(b, "loop", LOOP_BLOCKS);
  Blocks sources = BLOCKS(blocks[ENTRY], blocks[HEADER], blocks[CONTINUE]);
  for (int i = 0; i < sources.count; i++) {
    move_to_end(b, sources.at[i]);
    branch(b, blocks[i == HEADER ? TEST : HEADER]);
  }
  move_to_end(b, blocks[TEST]);
  return blocks;
}

static void convert_while(Converter *c, MlirOperation op) {
  Builder *b = c->b;
  Values before = new_variables(c, operands_of(b, op));
  Values after = new_variables(c, results_of(b, op));
  store_all(c, before, map_get_values(b, &c->values, operands_of(b, op)));
  Cursor outside = b->cursor;
  MlirBlock *blocks = begin_loop(b);
  load_all(c, before, arguments_of(b, body_of(op)));
  Values tested = convert_block(c, body_of(op));
  store_all(c, after, (Values){tested.at + 1, after.count});
  branch_if(b, tested.at[0], blocks[BODY], blocks[MERGE]);
  move_to_end(b, blocks[BODY]);
  load_all(c, after, arguments_of(b, region_block(op, 1)));
  store_all(c, before, convert_block(c, region_block(op, 1)));
  branch(b, blocks[CONTINUE]);
  b->cursor = outside;
  load_all(c, after, results_of(b, op));
}

static void convert_for(Converter *c, MlirOperation op) {
  enum { FIRST, LIMIT, STEP, CARRIED };
  Builder *b = c->b;
  Values operands = map_get_values(b, &c->values, operands_of(b, op));
  Values arguments = arguments_of(b, body_of(op));
  Values counter = new_variables(c, (Values){arguments.at, 1});
  Values carried = new_variables(c, results_of(b, op));
  store_all(c, counter, operands);
  store_all(c, carried, (Values){operands.at + CARRIED, carried.count});
  Cursor outside = b->cursor;
  MlirBlock *blocks = begin_loop(b);
  load_all(c, counter, (Values){arguments.at, 1});
  MlirValue count = map_get_value(&c->values, arguments.at[0]);
  const char *less = get_attr(op, "unsignedCmp").ptr ? "spirv.ULessThan" : "spirv.SLessThan";
  branch_if(b, build_value(b, less, int_type(b, 1), VALUES(count, operands.at[LIMIT])),
            blocks[BODY], blocks[MERGE]);
  move_to_end(b, blocks[BODY]);
  load_all(c, carried, (Values){arguments.at + 1, carried.count});
  store_all(c, carried, convert_block(c, body_of(op)));
  store_all(c, counter,
            VALUES(build_value(b, "spirv.IAdd", type_of(count), VALUES(count, operands.at[STEP]))));
  branch(b, blocks[CONTINUE]);
  b->cursor = outside;
  load_all(c, carried, results_of(b, op));
}

static void convert_op(Converter *c, MlirOperation op) {
  Builder *b = c->b;
  b->loc = mlirOperationGetLocation(op);
  Values operands = map_get_values(b, &c->values, operands_of(b, op));
  Values results = results_of(b, op);
  if (op_is(op, "scf.if"))
    convert_if(c, op);
  else if (op_is(op, "scf.while"))
    convert_while(c, op);
  else if (op_is(op, "scf.for"))
    convert_for(c, op);
  else if (op_in_dialect(op, "spirv"))
    map_put_values(b, &c->values, results,
                   results_of(b, build_like(b, op, operands, types_of(b, results))));
  else if (results.count == 1)
    map_put_values(b, &c->values, results, VALUES(convert_scalar_op(b, op, operands)));
  else
    fail(b, "cannot compile '%s' for Vulkan", op_name(op));
}

// Returns what the terminator is given.
static Values convert_block(Converter *c, MlirBlock block) {
  Ops ops = ops_in(c->b, block);
  for (int i = 0; i + 1 < ops.count; i++)
    convert_op(c, ops.at[i]);
  return map_get_values(c->b, &c->values, yielded_values(c->b, block));
}

//===- Modules --------------------------------------------------------------------------------===//

#define LHS_MATRIX(element) "!spirv.coopmatrix<16x16x" element ", Subgroup, MatrixA>"
#define MATRICES                                                                                   \
  "CooperativeMatrixKHR, GroupNonUniform, VulkanMemoryModel, VulkanMemoryModelDeviceScope"

// A kernel needs a capability if it has such an op, or any op, with a value of such a type, or any.
static const struct {
  const char *capability, *op, *type, *extension;
} needs[] = {
    {"Int8", .type = "i8"},
    {"Int16", .type = "i16"},
    {"Float64", .type = "f64"},
    {"StorageBuffer8BitAccess", .type = "!spirv.ptr<i8, PhysicalStorageBuffer>"},
    {"StorageBuffer16BitAccess", .type = "!spirv.ptr<i16, PhysicalStorageBuffer>"},
    {"Int64Atomics", .op = "spirv.AtomicCompareExchange", .type = "i64"},
    {"GroupNonUniformShuffle", .op = "spirv.GroupNonUniformShuffleXor", .type = "i32"},
    {MATRICES ", Float16", .type = LHS_MATRIX("f16"), .extension = "SPV_KHR_cooperative_matrix"},
    {MATRICES ", BFloat16TypeKHR, BFloat16CooperativeMatrixKHR", .type = LHS_MATRIX("bf16"),
     .extension = "SPV_KHR_cooperative_matrix, SPV_KHR_bfloat16"},
};

static const char *requirements(Builder *b, Ops ops) {
  const char *list = "Shader, Int64, PhysicalStorageBufferAddresses, SignedZeroInfNanPreserve";
  const char *extensions = "";
  for (int i = 0; i < COUNT(needs); i++)
    if (has_value(b, ops, needs[i].op, needs[i].type)) {
      list = format(b, "%s, %s", list, needs[i].capability);
      extensions = needs[i].extension ? needs[i].extension : extensions;
    }
  return format(b, "#spirv.vce<v1.5, [%s], [%s]>", list, extensions);
}

// Cooperative matrices need Vulkan's own memory model. In that, a barrier passes on only the
// accesses that are marked as shared.
static void use_vulkan_memory_model(Builder *b, MlirOperation module, Ops ops) {
  MlirAttribute shared = spirv_enum(b, "memory_access", "NonPrivatePointer");
  set_attr(module, "memory_model", spirv_enum(b, "memory_model", "Vulkan"));
  for (int i = 0; i < ops.count; i++) {
    MlirOperation op = ops.at[i];
    if (is_listed(op, "spirv.Load spirv.Store") &&
        strstr(type_text(b, type_of(operand(op, 0))), "Workgroup"))
      set_attr(op, "memory_access", shared);
    else if (is_listed(op, "spirv.KHR.CooperativeMatrixLoad spirv.KHR.CooperativeMatrixStore"))
      set_attr(op, "memory_operand", shared);
    else if (op_is(op, "spirv.ControlBarrier"))
      set_attr(op, "memory_semantics",
               spirv_enum(b, "memory_semantics",
                          "AcquireRelease|WorkgroupMemory|MakeAvailable|MakeVisible"));
  }
}

static void set_mode(Builder *b, MlirAttribute function, const char *mode, Ints numbers) {
  Attributes values = {0};
  for (int i = 0; i < numbers.count; i++)
    PUSH(b, values, int_attr(b, 32, numbers.at[i]));
  build_op(b, (OpSpec){"spirv.ExecutionMode",
                       .attrs = ATTRS({"fn", function}, {"values", array_attr(b, values)},
                                      {"execution_mode", spirv_enum(b, "execution_mode", mode)})});
}

static MlirOperation convert_function(Builder *b, MlirOperation source) {
  MlirOperation function = build_op(
      b, (OpSpec){"spirv.func", .regions = 1,
                  .attrs = ATTRS({"sym_name", get_attr(source, "sym_name")},
                                 {"function_type", get_attr(source, "function_type")},
                                 {"function_control", spirv_enum(b, "function_control", "None")})});
  Converter c = {b, add_block(b, function, 0, (Types){0})};
  Cursor outside = move_to_end(b, c.entry);
  convert_block(&c, body_of(source));
  build_effect(b, "spirv.Return", (Values){0});
  b->cursor = outside;
  return function;
}

static void convert_module(Builder *b, MlirOperation source) {
  MlirOperation container = mlirOperationGetParentOperation(source);
  move_before(b, source);
  MlirAttribute threads = get_attr(source, ATTR_THREADS);
  if (!threads.ptr || !mlirAttributeIsAInteger(threads) ||
      mlirBlockGetNumArguments(body_of(source)))
    fail(b, "this function is not from tallow-spirv-codegen");
  Ops globals =
      only_listed(b, ops_in(b, body_of(container)), "spirv.GlobalVariable spirv.SpecConstant");
  MlirOperation module = build_op(
      b, (OpSpec){"spirv.module", .regions = 1,
                  .attrs = ATTRS({"addressing_model",
                                  spirv_enum(b, "addressing_model", "PhysicalStorageBuffer64")},
                                 {"memory_model", spirv_enum(b, "memory_model", "GLSL450")})});
  move_to_end(b, add_block(b, module, 0, (Types){0}));
  Attributes interface = {0};
  for (int i = 0; i < globals.count; i++) {
    mlirOperationRemoveFromParent(globals.at[i]);
    insert_op(b, globals.at[i]);
    if (op_is(globals.at[i], "spirv.GlobalVariable"))
      PUSH(b, interface, symbol_attr(b, attr_string(get_attr(globals.at[i], "sym_name"))));
  }
  Ops ops = ops_under(b, convert_function(b, source));
  MlirAttribute name = symbol_attr(b, attr_string(get_attr(source, "sym_name")));
  build_op(
      b, (OpSpec){"spirv.EntryPoint",
                  .attrs = ATTRS({"execution_model", spirv_enum(b, "execution_model", "GLCompute")},
                                 {"fn", name}, {"interface", array_attr(b, interface)})});
  set_mode(b, name, "LocalSize", INTS(attr_int(threads), 1, 1));
  set_mode(b, name, "SignedZeroInfNanPreserve", INTS(32));
  if (has_value(b, ops, NULL, "f64"))
    set_mode(b, name, "SignedZeroInfNanPreserve", INTS(64));
  if (only_listed(b, ops, "spirv.KHR.CooperativeMatrixMulAdd").count)
    use_vulkan_memory_model(b, module, ops);

  const char *triple = requirements(b, ops);
  set_attr(module, "vce_triple", parse_attr(b, triple));
  set_attr(container, "targets",
           parse_attr(b, format(b, "[#spirv.target_env<%s, #spirv.resource_limits<>>]", triple)));
  mlirOperationDestroy(source);
}

const PassInfo convert_to_spirv_pass = {
    "tallow-convert-to-spirv", .summary = "Turn each device function into a SPIR-V module",
    .for_each = device_functions, .apply = convert_module, .needs_module = true};
