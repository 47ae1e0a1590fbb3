// tallow-check-limits: refuses IR that would exhaust the stack, the memory or the user's patience.
#include "Analysis/Dataflow.h"
#include "Support/Limits.h"
#include "Support/Pass.h"

#include <mlir-c/BuiltinAttributes.h>
#include <string.h>

// What lies under an op, once its calls are inlined.
typedef struct {
  int64_t ops;
  int depth;
} Extent;

typedef struct {
  Map functions;
  Map extents;         // of the functions that have been reached; a recursive call finds zeros
  int64_t inlined_ops; // in the whole module
} Survey;

static void check_depth(Builder *b, int depth) {
  if (depth > MAX_REGION_NESTING)
    fail(b, "regions and calls nest deeper than the limit of %d", MAX_REGION_NESTING);
}

static void include(Extent *whole, Extent part) {
  whole->ops += part.ops;
  whole->depth = whole->depth > part.depth ? whole->depth : part.depth;
}

static Extent measure_op(Builder *b, Survey *s, MlirOperation op, int depth);

static Extent measure_regions(Builder *b, Survey *s, MlirOperation op, int depth) {
  Extent extent = {0};
  for (int region = 0; region < mlirOperationGetNumRegions(op); region++)
    for (MlirBlock block = region_block(op, region); block.ptr;
         block = mlirBlockGetNextInRegion(block)) {
      b->loc = mlirOperationGetLocation(op);
      check_depth(b, depth + 1);
      for (MlirOperation inner = mlirBlockGetFirstOperation(block); inner.ptr;
           inner = mlirOperationGetNextInBlock(inner))
        include(&extent, measure_op(b, s, inner, depth + 1));
    }
  return (Extent){extent.ops, extent.depth + (mlirOperationGetNumRegions(op) > 0)};
}

// The C API, the runtime and the manifest hold a name as a C string.
static void check_name(Builder *b, MlirOperation function) {
  MlirStringRef name = mlirStringAttrGetValue(get_attr(function, "sym_name"));
  if (name.length && memchr(name.data, '\0', name.length))
    fail(b, "a function's name must not hold a null character");
}

static Extent measure_function(Builder *b, Survey *s, MlirOperation function, int depth) {
  Extent *extent = map_get(&s->extents, function.ptr);
  if (!extent) {
    check_name(b, function);
    map_put(b, &s->extents, function.ptr, extent = NEW(b, Extent, 1));
    *extent = measure_regions(b, s, function, depth);
  }
  return *extent;
}

static Extent measure_call(Builder *b, Survey *s, MlirOperation call, int depth) {
  MlirOperation callee = find_function(b, &s->functions, get_attr(call, "callee"));
  Extent extent = callee.ptr ? measure_function(b, s, callee, depth) : (Extent){0};
  b->loc = mlirOperationGetLocation(call);
  check_depth(b, depth + extent.depth);
  s->inlined_ops += extent.ops;
  if (s->inlined_ops > MAX_INLINED_OPS)
    fail(b, "inlining would make more ops than the limit of %d", MAX_INLINED_OPS);
  return extent;
}

static Extent measure_op(Builder *b, Survey *s, MlirOperation op, int depth) {
  b->loc = mlirOperationGetLocation(op);
  for (int i = 0; i < result_count(op); i++)
    check_shape(b, result(op, i));
  Extent extent = op_is(op, "func.func")   ? measure_function(b, s, op, depth)
                  : op_is(op, "func.call") ? measure_call(b, s, op, depth)
                                           : measure_regions(b, s, op, depth);
  return (Extent){extent.ops + 1, extent.depth};
}

static void run(Builder *b, MlirOperation module) {
  Survey survey = {functions_by_name(b, module)};
  measure_op(b, &survey, module, -1); // the module's own region does not count
  if (!has_room_for_ops(survey.inlined_ops))
    fail(b, OUT_OF_MEMORY);
}

const PassInfo check_limits_pass = {
    "tallow-check-limits",
    .summary = "Refuse IR that is past the limits on shape, nesting and inlining", .apply = run,
    .needs_module = true, .only_reads = true};
