// The CPU back end's passes, and the pipeline that ends in the LLVM dialect.
#include "Support/Pass.h"

const PassInfo *const cpu_passes[] = {NULL};
const PipelineInfo *const cpu_pipelines[] = {NULL};
