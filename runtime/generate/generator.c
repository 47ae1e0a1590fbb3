// The generation loop: it runs the model until every sequence has logits, and then samples. On a
// GPU each step samples too.
#include "base/fork.h"
#include "base/system.h"
#include "generate/device_sampler.h"
#include "generate/slots.h"

#include <stdlib.h>
#include <string.h>

// The tokens of a step, in all its sequences together. More would take memory for little speed.
enum { CHUNK = 256 };

typedef struct {
  int64_t prompt_count, reused;
  uint64_t seed;
  bool has_ended;
} Progress;

struct TallowGenerator {
  Model model;
  Lock lock; // for the rest
  bool is_busy;
  Slot *slots;
  Sampler sampler;
  int64_t count;      // of the sequences in the latest call. Each has an entry in the arrays below
  int64_t *positions; // of their slots
  Progress *progress;
  int64_t *step;      // the positions of the slots in the current step
  History *histories; // of those sequences
};

// The innermost generator whose callback this thread may be in.
static _Thread_local const TallowGenerator *running;

TallowStatus tallow_generator_create(TallowModule *module, TallowGenerator **generator) {
  TallowGenerator *g = calloc(1, sizeof *g);
  *generator = NULL;
  if (!g)
    return out_of_memory();
  g->lock = new_lock();
  TallowStatus status = open_model(module, &g->model);
  if (!status) {
    const TallowGeneratorInfo *info = &g->model.info;
    g->slots = new_slots(&g->model);
    g->sampler = (Sampler){info->vocabulary_size, new_array(info->vocabulary_size, sizeof(float)),
                           new_array(info->vocabulary_size, sizeof(Candidate)),
                           new_array(info->vocabulary_size, 1)};
    g->positions = new_array(info->max_batch, sizeof *g->positions);
    g->progress = new_array(info->max_batch, sizeof *g->progress);
    g->step = new_array(info->max_batch, sizeof *g->step);
    g->histories = new_array(info->max_batch, sizeof *g->histories);
    if (!g->slots || !g->sampler.rules || !g->histories || !g->sampler.scores ||
        !g->sampler.candidates || !g->positions || !g->progress || !g->step)
      status = out_of_memory();
  }
  if (status)
    tallow_generator_free(g);
  else
    *generator = g;
  return status;
}

void tallow_generator_free(TallowGenerator *g) {
  if (!g)
    return;
  free_slots(&g->model, g->slots);
  close_model(&g->model);
  free(g->sampler.scores);
  free(g->sampler.candidates);
  free(g->sampler.rules);
  free(g->histories);
  free(g->positions);
  free(g->progress);
  free(g->step);
  free(g);
}

const TallowGeneratorInfo *tallow_generator_info(const TallowGenerator *generator) {
  return &generator->model.info;
}

void tallow_generator_defaults_sized(const TallowGenerator *generator,
                                     TallowGenerateOptions *options, size_t options_bytes) {
  memset(options, 0, options_bytes);
  memcpy(options, &generator->model.defaults,
         options_bytes < sizeof *options ? options_bytes : sizeof *options);
}

static Slot *slot_of(const TallowGenerator *g, int64_t sequence) {
  return &g->slots[g->positions[sequence]];
}

TallowTokens tallow_generated_tokens(const TallowGenerator *generator, int64_t sequence) {
  if (sequence < 0 || sequence >= generator->count)
    return (TallowTokens){0};
  const Slot *slot = slot_of(generator, sequence);
  int64_t prompt = generator->progress[sequence].prompt_count;
  return (TallowTokens){slot->tokens + prompt, slot->count - prompt};
}

//===- Taking turns ---------------------------------------------------------------------------===//

// Attention multiplies what lies just behind a sequence's end by zero, so no NaN may stay there.
static TallowStatus forget(TallowGenerator *g) {
  for (int64_t i = 0; i < g->model.info.max_batch; i++) {
    g->slots[i].cached = 0;
    g->slots[i].is_encoded = false;
  }
  return tallow_context_reset(g->model.context);
}

static TallowStatus begin_turn(TallowGenerator *g) {
  if (running == g)
    return report(TALLOW_INVALID_ARGUMENT, "a callback must not use the generator that called it");
  acquire_lock(&g->lock);
  // A forked child may inherit it from the middle of another thread's call.
  TallowStatus status = g->is_busy ? forget(g) : TALLOW_OK;
  g->is_busy = true;
  if (status)
    release_lock(&g->lock);
  return status;
}

static TallowStatus end_turn(TallowGenerator *g, TallowStatus status) {
  g->is_busy = false;
  release_lock(&g->lock);
  return status;
}

TallowStatus tallow_generator_reset(TallowGenerator *generator) {
  TallowStatus status = begin_turn(generator);
  return status ? status : end_turn(generator, forget(generator));
}

//===- Steps ----------------------------------------------------------------------------------===//

static int64_t tokens_waiting(const TallowGenerator *g, int64_t sequence) {
  const Slot *slot = slot_of(g, sequence);
  return g->progress[sequence].has_ended ? 0 : slot->count - slot->cached;
}

static bool can_share_step(const TallowGenerator *g, int64_t sequence, int64_t other) {
  const Slot *x = slot_of(g, sequence);
  const Slot *y = slot_of(g, other);
  return tokens_waiting(g, sequence) == tokens_waiting(g, other) &&
         (g->model.is_ragged ||
          (x->cached == y->cached && source_length(&g->model, x) == source_length(&g->model, y)));
}

static History history_of(const TallowGenerator *g, int64_t sequence) {
  const Slot *slot = slot_of(g, sequence);
  const Progress *p = &g->progress[sequence];
  return (History){{slot->tokens, slot->count}, slot->count - p->prompt_count, p->seed};
}

// One chunk of a sequence, together with the later ones that are as far from their logits.
static TallowStatus run_chunk(TallowGenerator *g, const TallowGenerateOptions *o, int64_t first,
                              int threads) {
  int64_t waiting = tokens_waiting(g, first);
  int64_t chunks = round_up(waiting, CHUNK) / CHUNK;
  int64_t length = round_up(waiting, chunks) / chunks;
  Rows batch = {g->slots, g->step};
  for (int64_t i = first; i < g->count && (batch.count + 1) * length <= CHUNK; i++)
    if (can_share_step(g, first, i)) {
      g->histories[batch.count] = history_of(g, i);
      g->step[batch.count++] = g->positions[i];
    }
  if (!g->model.samples_on_device)
    return run_step(&g->model, batch, length, threads);
  // In the middle of a prompt the token is of no use, but choosing one finds NaNs.
  return run_step_and_sample(&g->model, batch, length, &g->sampler,
                             chunks == 1 ? o : &(TallowGenerateOptions){0}, g->histories);
}

static TallowStatus stopped(void) { return report(TALLOW_STOPPED, "a callback ended the batch"); }

static TallowStatus compute_logits(TallowGenerator *g, const TallowGenerateOptions *o) {
  int threads = o->threads < INT_MAX ? (int)o->threads : INT_MAX;
  TallowStatus status = TALLOW_OK;
  for (int64_t i = 0; g->model.info.source && i < g->count && !status; i++) {
    if (!slot_of(g, i)->is_encoded)
      status = run_encoder(&g->model, (Rows){g->slots, &g->positions[i], 1}, threads);
    slot_of(g, i)->is_encoded = !status;
  }
  for (int64_t i = 0; i < g->count && !status; i++)
    while (tokens_waiting(g, i) && !status) {
      status = run_chunk(g, o, i, threads);
      if (!status && tokens_waiting(g, i) && o->on_chunk && !o->on_chunk(o->user))
        return stopped();
    }
  if (status)
    forget(g);
  return status;
}

static TallowStatus add_token(TallowGenerator *g, const TallowGenerateOptions *o,
                              int64_t sequence) {
  Slot *slot = slot_of(g, sequence);
  Progress *p = &g->progress[sequence];
  History history = history_of(g, sequence);
  bool is_chosen = g->model.samples_on_device;
  TallowTokenEvent event = {sequence, slot->next_token, .reused = p->reused};
  TallowStatus status =
      is_chosen ? TALLOW_OK : choose_token(&g->sampler, o, history, slot->logits, &event.token);
  if (status)
    return status;
  if (!o->tokens_only) {
    event.logits = slot->logits;
    event.scores = is_chosen ? slot->scores : g->sampler.scores;
  }
  slot->tokens[slot->count++] = event.token;
  event.is_last = has_token(o->end_tokens, event.token) ||
                  history.new_count + 1 == o->max_new_tokens ||
                  slot->count == g->model.info.max_length;
  TallowNextStep next = o->on_token ? o->on_token(o->user, &event) : TALLOW_GO_ON;
  p->has_ended = event.is_last || next != TALLOW_GO_ON;
  return next == TALLOW_END_BATCH ? stopped() : TALLOW_OK;
}

static TallowStatus run_to_the_end(TallowGenerator *g, const TallowGenerateOptions *o) {
  TallowStatus status = TALLOW_OK;
  for (bool goes_on = g->count > 0; goes_on && !status;) {
    status = compute_logits(g, o);
    goes_on = false;
    for (int64_t i = 0; i < g->count && !status; i++) {
      if (!g->progress[i].has_ended)
        status = add_token(g, o, i);
      goes_on |= !g->progress[i].has_ended;
    }
  }
  return status;
}

TallowStatus tallow_generate_sized(TallowGenerator *g, const TallowSequence *sequences,
                                   int64_t count, const TallowGenerateOptions *options,
                                   size_t options_bytes) {
  TallowGenerateOptions own;
  TallowStatus status = copy_options(&own, sizeof own, options, options_bytes);
  status = status ? status : check_options(&own, g->model.info.vocabulary_size);
  status = status ? status : begin_turn(g);
  if (status)
    return status;
  int64_t new_tokens = own.max_new_tokens ? own.max_new_tokens : 1;
  status = assign_slots(&g->model, g->slots, sequences, count, new_tokens, g->positions);
  g->count = status ? 0 : count;
  for (int64_t i = 0; i < g->count; i++)
    g->progress[i] = (Progress){slot_of(g, i)->count, slot_of(g, i)->cached, sequences[i].seed};
  const TallowGenerator *outer = running;
  running = g;
  status = status ? status : run_to_the_end(g, &own);
  running = outer;
  return end_turn(g, status);
}
