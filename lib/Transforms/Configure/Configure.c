// tallow-configure-kernels: writes each kernel's kind and sizes into the IR, or checks a user's.
#include "Analysis/Dataflow.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Pass.h"
#include "Transforms/Configure/Configurer.h"

#include <mlir-c/Diagnostics.h>
#include <stdarg.h>
#include <stdio.h>
#include <strings.h>

int take_key(int *given, int64_t fallback) {
  int value = *given ? *given : (int)fallback;
  *given = 0;
  return value;
}

void expect(const Configurer *c, bool holds, const char *pattern, ...) {
  if (holds)
    return;
  char need[160];
  va_list arguments;
  va_start(arguments, pattern);
  (void)vsnprintf(need, sizeof need, pattern, arguments);
  va_end(arguments);
  fail(c->b, "the config of @%s does not suit %s: %s", attr_string(get_attr(c->kernel, "sym_name")),
       c->cpu ? c->cpu->name : c->chip->name, need);
}

MatmulShape matmul_shape(Builder *b, MlirOperation op) {
  MatmulShape s = {read_generic(b, op), .acc_bytes = bit_width(type_of(result(op, 0))) / 8};
  s.c = read_contraction(b, &s.g);
  s.batch = static_iterations(b, &s.g, s.c.batch);
  s.m = static_iterations(b, &s.g, s.c.m);
  s.n = static_extent(b, &s.g, s.c.n);
  s.k = static_iterations(b, &s.g, s.c.k);
  return s;
}

void configure_kernel(Configurer *c, ConfigRule *const *rules) {
  Builder *b = c->b;
  b->loc = mlirOperationGetLocation(c->kernel);
  c->ops = ops_in(b, body_of(c->kernel));
  c->contractions = contractions_in(b, c->ops);
  Values results = kernel_results(b, c->kernel);
  c->stored = results.count ? results.at[0] : (MlirValue){0};
  c->given = read_config(b, c->kernel);

  // Any contraction is also a reduction, which is slow but has no conditions.
  int own = (int)classify_kernel(b, c->kernel);
  bool is_contraction =
      own == CONTRACTION_KERNEL || own == WINOGRAD_KERNEL || own == DEPTHWISE_KERNEL;
  int kind = c->config.kind = c->given.kind ? c->given.kind : own;
  int few = c->chip ? (int)kind_for_few_rows((KernelKind)own) : NO_KERNEL;
  expect(c, kind == own || kind == few || (is_contraction && kind == REDUCTION_KERNEL),
         "its kind must be \"%s\"%s%s", kernel_kinds[own],
         few ? format(b, " or \"%s\"", kernel_kinds[few]) : "",
         is_contraction ? " or \"reduction\"" : "");
  expect(c, rules[kind] || kind == LOOPS_KERNEL, "that has no kernels of the kind \"%s\"",
         kernel_kinds[kind]);
  expect(c, !stored_stage_count(b, c->kernel) || (c->cpu && kind == ROWS_KERNEL),
         "only a CPU's row reduction can store its stages");
  if (rules[kind])
    rules[kind](c);
  c->given.kind = 0;
  expect(c, !first_key(&c->given), "this kernel has no use for '%s'", first_key(&c->given));
  write_config(b, c->kernel, &c->config);
}

static MlirLogicalResult ignore_diagnostic(MlirDiagnostic diagnostic, void *data) {
  (void)diagnostic;
  (void)data;
  return mlirLogicalResultSuccess();
}

bool attempt_quietly(Builder *b, void (*step)(Builder *b, void *data), void *data) {
  MlirDiagnosticHandlerID silence =
      mlirContextAttachDiagnosticHandler(b->context, ignore_diagnostic, NULL, NULL);
  bool succeeded = attempt(b, step, data);
  mlirContextDetachDiagnosticHandler(b->context, silence);
  return succeeded;
}

static void check_config(Builder *b, void *data) {
  const Configurer *c = data;
  if (c->cpu)
    configure_cpu_kernel(b, c->kernel, c->cpu);
  else
    configure_gpu_kernel(b, c->kernel, c->chip);
}

bool try_config(Configurer target, Config *config) {
  MlirAttribute own = get_attr(target.kernel, ATTR_CONFIG);
  write_config(target.b, target.kernel, config);
  bool is_valid = attempt_quietly(target.b, check_config, &target);
  if (is_valid)
    *config = read_config(target.b, target.kernel);
  if (own.ptr)
    set_attr(target.kernel, ATTR_CONFIG, own);
  else
    mlirOperationRemoveAttributeByName(target.kernel, string_ref(ATTR_CONFIG));
  return is_valid;
}

bool skips_blindly(Ops ops) {
  for (int i = 0; i < ops.count; i++)
    if (get_attr(ops.at[i], ATTR_CAUSAL).ptr || get_attr(ops.at[i], ATTR_KEY_RANGE).ptr)
      return true;
  return false;
}

typedef struct {
  int64_t at_load, others;
} CallCounts;

// By kernel.
static Map count_calls(Builder *b, MlirOperation module) {
  Ops hosts = host_functions(b, module);
  Map functions = functions_by_name(b, module);
  MlirOperation prepare = {0};
  for (int i = 0; i < hosts.count; i++)
    if (get_attr(hosts.at[i], ATTR_PREPARE).ptr)
      prepare = find_function(b, &functions, get_attr(hosts.at[i], ATTR_PREPARE));
  Map counts = {0};
  for (int i = 0; i < hosts.count; i++) {
    Ops calls = only_listed(b, ops_under(b, hosts.at[i]), "func.call");
    for (int j = 0; j < calls.count; j++) {
      MlirOperation callee = find_function(b, &functions, get_attr(calls.at[j], "callee"));
      if (callee.ptr && !map_get(&counts, callee.ptr))
        map_put(b, &counts, callee.ptr, NEW(b, CallCounts, 1));
      CallCounts *own = callee.ptr ? map_get(&counts, callee.ptr) : &(CallCounts){0};
      ++*(hosts.at[i].ptr == prepare.ptr ? &own->at_load : &own->others);
    }
  }
  return counts;
}

void configure_kernels(Configurer target, MlirOperation module, ConfigRule *const *rules) {
  Ops kernels = kernels_in(target.b, module);
  Map counts = count_calls(target.b, module);
  for (int i = 0; i < kernels.count; i++) {
    Configurer c = target;
    c.kernel = kernels.at[i];
    const CallCounts *calls = map_get(&counts, c.kernel.ptr);
    c.calls_at_load = calls && !calls->others ? calls->at_load : 0;
    configure_kernel(&c, rules);
  }
}

static void allow_tf32_in_kernels(Builder *b, MlirOperation module) {
  Ops kernels = kernels_in(b, module);
  for (int i = 0; i < kernels.count; i++) {
    Ops contractions = contractions_in(b, ops_in(b, body_of(kernels.at[i])));
    for (int j = 0; j < contractions.count; j++)
      allow_tf32(b, contractions.at[j]);
  }
}

static void run(Builder *b, MlirOperation module, const char *const *options) {
  if (option_is(b, "tf32", options[2], "true", "false"))
    allow_tf32_in_kernels(b, module);
  if (strcasecmp(options[0], vulkan_chip.name) == 0)
    configure_for_gpu(b, module, &vulkan_chip);
  else if (strcasecmp(options[0], "cuda") == 0)
    configure_for_gpu(b, module, select_chip(b, module, options[1]));
  else
    configure_for_cpu(b, module, select_cpu_target(b, module, options[0]));
}

const PassInfo configure_kernels_pass = {
    .name = "tallow-configure-kernels",
    .summary = "Write each kernel's kind, tile, blocking and split, or check those that it has",
    .run = run,
    .needs_module = true,
    .options = {
        {"target", "vulkan, cuda or a CPU target; by default the module's, else host", ""},
        {"chip", "for cuda: sm_75 to sm_90, or sm_90a; by default the module's, else sm_80", ""},
        {"tf32", "for cuda: true lets every f32 matmul and convolution use TF32", "false"}}};
