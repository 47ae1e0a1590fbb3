// The passes that take the torch dialect to upstream dialects.
#include "Support/Pass.h"

const PassInfo *const conversion_passes[] = {NULL};
const PipelineInfo *const conversion_pipelines[] = {NULL};
