// Checks sequences, and matches them with what the cache holds.
#include "generate/slots.h"
#include "base/system.h"
#include "base/tensor.h"

#include <stdlib.h>
#include <string.h>

enum { UNASSIGNED = -1 };

// A checked copy of a sequence's source.
typedef struct {
  TallowTensor tensor;
  bool *mask;
} Source;

Slot *new_slots(const Model *model) {
  Slot *slots = new_array(model->info.max_batch, sizeof *slots);
  for (int64_t i = 0; slots && i < model->info.max_batch; i++) {
    slots[i].tokens = new_array(model->info.max_length, sizeof *slots[i].tokens);
    slots[i].logits = new_array(model->info.vocabulary_size, sizeof *slots[i].logits);
    int64_t scores = model->samples_on_device ? model->info.vocabulary_size : 0;
    slots[i].scores = new_array(scores, sizeof *slots[i].scores);
    if (!slots[i].tokens || !slots[i].logits || !slots[i].scores) {
      free_slots(model, slots);
      return NULL;
    }
  }
  return slots;
}

void free_slots(const Model *model, Slot *slots) {
  for (int64_t i = 0; slots && i < model->info.max_batch; i++) {
    free(slots[i].tokens);
    free(slots[i].logits);
    free(slots[i].scores);
    free(slots[i].source.data);
    free(slots[i].source_mask);
  }
  free(slots);
}

//===- Checks ---------------------------------------------------------------------------------===//

static TallowStatus check_tokens(const Model *model, const char *what, TallowTokens tokens,
                                 int64_t ids, int64_t new_tokens) {
  if (tokens.count < 1 || !tokens.ids)
    return report(TALLOW_INVALID_ARGUMENT, "its %s is empty", what);
  long long limit = model->info.max_length;
  if (tokens.count > limit)
    return report(TALLOW_INVALID_ARGUMENT,
                  "its %s has %lld tokens, but the generator was compiled with max_length=%lld",
                  what, (long long)tokens.count, limit);
  if (new_tokens > limit - tokens.count)
    return report(TALLOW_INVALID_ARGUMENT,
                  "its %s has %lld tokens, which leaves room for %lld new ones and not for %lld, "
                  "since the generator was compiled with max_length=%lld",
                  what, (long long)tokens.count, limit - tokens.count, (long long)new_tokens,
                  limit);
  for (int64_t i = 0; i < tokens.count; i++)
    if (tokens.ids[i] < 0 || tokens.ids[i] >= ids)
      return report(TALLOW_INVALID_ARGUMENT,
                    "its %s has the id %lld, which is outside the vocabulary of %lld", what,
                    (long long)tokens.ids[i], (long long)ids);
  return TALLOW_OK;
}

static TallowStatus copy_mask(const bool *given, int64_t length, bool **mask) {
  *mask = new_array(length, sizeof **mask);
  if (!*mask)
    return out_of_memory();
  for (int64_t i = 0; i < length; i++)
    (*mask)[i] = !given || given[i];
  return is_zero(*mask, length) ? report(TALLOW_INVALID_ARGUMENT, "its source is all masked")
                                : TALLOW_OK;
}

static TallowStatus copy_source(const Model *model, const TallowSequence *s, Source *source) {
  if (!s->source != !model->info.source)
    return report(TALLOW_INVALID_ARGUMENT, s->source ? "it has a source, but the model no encoder"
                                                     : "it has no source for the model's encoder");
  if (s->source_mask && !model->source_ids)
    return report(TALLOW_INVALID_ARGUMENT, "only a source of tokens can have a mask");
  if (!s->source)
    return TALLOW_OK;
  TallowTensor tensor;
  if (from_dlpack(s->source, &tensor))
    return report(TALLOW_INVALID_ARGUMENT, "its source %s", tallow_last_error());
  TallowTensor expected = tensor_for(model->info.source);
  expected.sizes[0] = 1;
  if (model->source_ids && tensor.rank == 2)
    expected.sizes[1] = tensor.sizes[1];
  if (tensor.dtype != expected.dtype || !same_shape(&tensor, &expected) || count_bytes(&tensor) < 0)
    return report(TALLOW_INVALID_ARGUMENT, "its source is %s, but must be %s",
                  type_text(&tensor).text, type_text(&expected).text);
  if (!is_host_memory(s->source->device) || (count_bytes(&tensor) && !tensor.data))
    return report(TALLOW_INVALID_ARGUMENT, "its source has no data on the CPU");
  TallowView view = strided_view(&tensor, s->source->strides);
  TallowStatus status = clone_view(&view, &source->tensor);
  if (status || !model->source_ids)
    return status;
  TallowTokens tokens = {source->tensor.data, tensor.sizes[1]};
  status = check_tokens(model, "source", tokens, model->source_ids, 0);
  return status ? status : copy_mask(s->source_mask, tokens.count, &source->mask);
}

//===- Matching -------------------------------------------------------------------------------===//

static bool holds_source(const Slot *slot, const Source *source) {
  const TallowTensor *x = &source->tensor;
  if (!x->data)
    return true;
  return slot->is_encoded && same_shape(&slot->source, x) &&
         memcmp(slot->source.data, x->data, (size_t)count_bytes(x)) == 0 &&
         (!source->mask || memcmp(slot->source_mask, source->mask, (size_t)x->sizes[1]) == 0);
}

// How many tokens need not run again, or -1 if even the source is another. The last token always
// runs, for its logits.
static int64_t shared_prefix(const Slot *slot, TallowTokens prompt, const Source *source) {
  int64_t length = 0;
  while (length < slot->cached && length < prompt.count - 1 &&
         slot->tokens[length] == prompt.ids[length])
    length++;
  return holds_source(slot, source) ? length : -1;
}

// Leaves in `source` what the caller is to free.
static void occupy(Slot *slot, TallowTokens prompt, Source *source) {
  int64_t shared = shared_prefix(slot, prompt, source);
  slot->cached = shared > 0 ? shared : 0;
  slot->count = prompt.count;
  memmove(slot->tokens, prompt.ids, (size_t)prompt.count * sizeof *prompt.ids);
  if (shared >= 0)
    return;
  Source old = {slot->source, slot->source_mask};
  slot->source = source->tensor;
  slot->source_mask = source->mask;
  slot->is_encoded = false;
  *source = old;
}

// Among slots that hold as much of it, the one that has the least to lose.
static int64_t best_slot(const Model *model, const Slot *slots, const bool *is_taken,
                         TallowTokens prompt, const Source *source) {
  int64_t best = UNASSIGNED;
  int64_t most = 0;
  for (int64_t i = 0; i < model->info.max_batch; i++) {
    int64_t shared = is_taken[i] ? 0 : shared_prefix(&slots[i], prompt, source);
    if (!is_taken[i] && (best == UNASSIGNED || shared > most ||
                         (shared == most && slots[i].cached < slots[best].cached))) {
      best = i;
      most = shared;
    }
  }
  return best;
}

TallowStatus assign_slots(const Model *model, Slot *slots, const TallowSequence *sequences,
                          int64_t count, int64_t new_tokens, int64_t *positions) {
  if (count < 0 || count > model->info.max_batch || (count && !sequences))
    return report(
        TALLOW_INVALID_ARGUMENT,
        "the batch has %lld sequences, but the generator was compiled with max_batch=%lld",
        (long long)count, (long long)model->info.max_batch);
  Source *sources = new_array(count, sizeof *sources);
  bool *is_taken = new_array(model->info.max_batch, sizeof *is_taken);
  TallowStatus status = sources && is_taken ? TALLOW_OK : out_of_memory();
  for (int64_t i = 0; sources && i < count && !status; i++) {
    status = check_tokens(model, "prompt", sequences[i].prompt, model->input_ids, new_tokens);
    status = status ? status : copy_source(model, &sequences[i], &sources[i]);
    if (status)
      report(status, "sequence %lld: %s", (long long)i, tallow_last_error());
  }
  for (int64_t i = 0; sources && is_taken && i < count && !status; i++) {
    positions[i] = best_slot(model, slots, is_taken, sequences[i].prompt, &sources[i]);
    is_taken[positions[i]] = true;
    occupy(&slots[positions[i]], sequences[i].prompt, &sources[i]);
  }
  for (int64_t i = 0; sources && i < count; i++) {
    free(sources[i].tensor.data);
    free(sources[i].mask);
  }
  free(sources);
  free(is_taken);
  return status;
}
