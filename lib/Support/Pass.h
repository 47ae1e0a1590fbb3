// How a pass or a pipeline is described in C. The shim registers these rows with MLIR.
#ifndef TALLOW_SUPPORT_PASS_H
#define TALLOW_SUPPORT_PASS_H

#include <mlir-c/IR.h>

#ifdef __cplusplus
extern "C" {
#endif

struct Builder;
struct Ops;

enum { MAX_PASS_OPTIONS = 8 };

typedef struct {
  const char *name, *summary, *default_value;
} PassOption;

typedef struct PassInfo {
  const char *name, *summary;
  // `options` holds the value of each option below, in order. An error is reported with `fail`.
  void (*run)(struct Builder *b, MlirOperation root, const char *const *options);
  bool needs_module; // else it runs on a function too
  PassOption options[MAX_PASS_OPTIONS];
  bool only_reads; // so the IR need not be verified again
  void *state;     // the initial `b->state`
  // A pass without options has `apply` for `run`. It takes the root, or each op of `for_each`.
  void (*apply)(struct Builder *b, MlirOperation op);
  struct Ops (*for_each)(struct Builder *b, MlirOperation root);
} PassInfo;

typedef struct {
  const char *name, *summary;
  // Textual pipeline steps for a module, ending in null. "{}" after a step's name, or "..." after
  // its own options, stands for the options that were given to the pipeline. "$name" stands for the
  // value of one of them, and a step that starts with "$name? " is left out if that is false.
  const char *const *steps;
  // Options of torch-mlir's pipeline of this name that change nothing here, separated by spaces.
  const char *ignored_options;
} PipelineInfo;

// Runs a pass with a builder of its own, and says whether it succeeded.
bool run_pass(const PassInfo *pass, MlirOperation root, const char *const *options);

// Whether an option that has two values, in any letter case, has the first.
bool option_is(struct Builder *b, const char *name, const char *value, const char *first,
               const char *second);

// Each stage lists what it offers, and CAPI/Passes.c lists those lists. All end in null.
extern const PassInfo *const *const pass_lists[];
extern const PipelineInfo *const *const pipeline_lists[];
extern const PassInfo *const conversion_passes[];
extern const PipelineInfo *const conversion_pipelines[];
extern const PassInfo *const transform_passes[];
extern const PipelineInfo *const transform_pipelines[];
extern const PassInfo *const llvm_passes[];
extern const PipelineInfo *const llvm_pipelines[];
extern const PassInfo *const cpu_passes[];
extern const PipelineInfo *const cpu_pipelines[];
extern const PassInfo *const gpu_passes[];
extern const PipelineInfo *const gpu_pipelines[];
extern const PassInfo *const spirv_passes[];
extern const PipelineInfo *const spirv_pipelines[];
extern const PassInfo *const nvvm_passes[];
extern const PipelineInfo *const nvvm_pipelines[];

#ifdef __cplusplus
}
#endif

#endif
