// Chooses tokens on a GPU, with the module's functions `choose` and `draw`, so that a step's logits
// need not leave it.
#ifndef TALLOW_RUNTIME_GENERATE_DEVICE_SAMPLER_H
#define TALLOW_RUNTIME_GENERATE_DEVICE_SAMPLER_H

#include "generate/model.h"
#include "generate/sampler.h"

// As `run_step`, but gives each slot its `next_token`. It gets its logits and scores only if the
// options' callback wants them. `histories` has an entry for each row.
TallowStatus run_step_and_sample(const Model *model, Rows batch, int64_t length, Sampler *sampler,
                                 const TallowGenerateOptions *options, const History *histories);

#endif
