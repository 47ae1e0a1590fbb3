// Lists Tallow's passes and pipelines, and registers other people's passes beside them.
#include "Shim/Registration.h"
#include "Support/Builder.h"
#include "Support/Pass.h"

#include "tallow/opt.h"

#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(PassOption[MAX_PASS_OPTIONS]) ==
                   sizeof(TallowPassOption[TALLOW_MAX_PASS_OPTIONS]),
               "options are copied between the two");

const PassInfo *const *const pass_lists[] = {
    conversion_passes, transform_passes, llvm_passes, cpu_passes,
    gpu_passes,        spirv_passes,     nvvm_passes, NULL,
};

const PipelineInfo *const *const pipeline_lists[] = {
    conversion_pipelines, transform_pipelines, llvm_pipelines, cpu_pipelines,
    gpu_pipelines,        spirv_pipelines,     nvvm_pipelines, NULL,
};

void tallow_register(MlirDialectRegistry registry) { register_everything(registry); }

int tallow_opt_main(int argc, char **argv, MlirDialectRegistry registry) {
  if (registry.ptr)
    return run_opt(argc, argv, registry);
  MlirDialectRegistry own = mlirDialectRegistryCreate();
  tallow_register(own);
  int status = run_opt(argc, argv, own);
  mlirDialectRegistryDestroy(own);
  return status;
}

static void run_outside_pass(Builder *b, MlirOperation root, const char *const *options) {
  const TallowPass *pass = b->state;
  if (!pass->run(root, options, pass->user))
    give_up(b);
}

bool tallow_register_pass(const TallowPass *pass) {
  PassInfo *info = pass->name && *pass->name && pass->run ? malloc(sizeof *info) : NULL;
  if (!info)
    return false;
  *info = (PassInfo){pass->name, pass->summary ? pass->summary : "", run_outside_pass,
                     pass->needs_module, .state = (void *)pass};
  memcpy(info->options, pass->options, sizeof info->options);
  if (register_another_pass(info))
    return true; // MLIR keeps it for good
  free(info);
  return false;
}

void tallow_for_each_pass(void (*visit)(const TallowPass *pass, void *user), void *user) {
  for (const PassInfo *const *const *list = pass_lists; *list; list++)
    for (const PassInfo *const *row = *list; *row; row++) {
      TallowPass pass = {(*row)->name, (*row)->summary, .needs_module = (*row)->needs_module};
      memcpy(pass.options, (*row)->options, sizeof pass.options);
      visit(&pass, user);
    }
}

void tallow_for_each_pipeline(void (*visit)(const TallowPipeline *pipeline, void *user),
                              void *user) {
  for (const PipelineInfo *const *const *list = pipeline_lists; *list; list++)
    for (const PipelineInfo *const *row = *list; *row; row++)
      visit(
          &(TallowPipeline){(*row)->name, (*row)->summary, (*row)->steps, (*row)->ignored_options},
          user);
}
