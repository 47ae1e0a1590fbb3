// Gives each sequence of a batch a slot of the KV cache.
#ifndef TALLOW_RUNTIME_GENERATE_SLOTS_H
#define TALLOW_RUNTIME_GENERATE_SLOTS_H

#include "generate/model.h"

// `max_batch` empty ones, or null if memory runs out. `free_slots` may be given that.
Slot *new_slots(const Model *model);
void free_slots(const Model *model, Slot *slots);

// Refuses sequences that the model cannot take, or that leave no room for `new_tokens`. Otherwise
// it puts each in the slot that holds the most of it already, and writes its position there.
TallowStatus assign_slots(const Model *model, Slot *slots, const TallowSequence *sequences,
                          int64_t count, int64_t new_tokens, int64_t *positions);

#endif
