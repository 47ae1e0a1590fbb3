// Turns the options into the arguments of python/tallow/importer/generation/sampling.py's
// functions, and reads what those give.
#include "generate/device_sampler.h"
#include "base/tensor.h"
#include "module/context.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { PENALTY, TEMPERATURE, TOP_K, TAIL, LOG_MIN_P, UNIFORM, SETTINGS }; // of each row
enum { NAN_LOGITS = -1, NOTHING_TO_DRAW = -2 };                           // in place of a token
enum { MIN_RUNS = 8, SKIPPED_AT_ONCE = 64 };

// The rules of all rows' tokens, as `first * RULE_COUNT + rule` for each run of equal ones.
typedef struct {
  int64_t *at;
  int64_t count, capacity;
} Runs;

static bool add_run(Runs *runs, int64_t first, int rule) {
  if (runs->count == runs->capacity) {
    runs->capacity = runs->capacity ? 2 * runs->capacity : MIN_RUNS;
    int64_t *grown = realloc(runs->at, (size_t)runs->capacity * sizeof *grown);
    if (!grown)
      return false;
    runs->at = grown;
  }
  runs->at[runs->count++] = first * RULE_COUNT + rule;
  return true;
}

static bool add_row(Runs *runs, const Sampler *s, int64_t row) {
  int64_t size = s->vocabulary_size;
  bool has_room = add_run(runs, row * size, s->rules[0]);
  for (int64_t i = 1; s->has_rules && i < size && has_room; i++) {
    while (i + SKIPPED_AT_ONCE < size && !memcmp(s->rules + i - 1, s->rules + i, SKIPPED_AT_ONCE))
      i += SKIPPED_AT_ONCE;
    if (s->rules[i] != s->rules[i - 1])
      has_room = add_run(runs, row * size + i, s->rules[i]);
  }
  return has_room;
}

// The last run is repeated up to a power of two, so that most steps have the same commands.
static bool list_runs(Runs *runs, Sampler *s, const TallowGenerateOptions *o,
                      const History *histories, int64_t rows) {
  for (int64_t row = 0; row < rows; row++) {
    find_rules(s, o, histories[row]);
    if (!add_row(runs, s, row))
      return false;
  }
  for (; runs->at && runs->count < runs->capacity; runs->count++)
    runs->at[runs->count] = runs->at[runs->count - 1];
  return true;
}

// A GPU may take a subnormal temperature for 0.
static void fill_settings(float *settings, const TallowGenerateOptions *o, History history,
                          int64_t vocabulary_size) {
  settings[PENALTY] = o->repetition_penalty > 0 ? (float)o->repetition_penalty : 1;
  settings[TEMPERATURE] = fmaxf((float)o->temperature, FLT_MIN);
  settings[TOP_K] = (float)(o->top_k && o->top_k < vocabulary_size ? o->top_k : vocabulary_size);
  settings[TAIL] = o->top_p > 0 ? (float)(1 - o->top_p) : 0;
  settings[LOG_MIN_P] = o->min_p > 0 ? (float)log(o->min_p) : -INFINITY;
  settings[UNIFORM] = (float)uniform_for(history);
}

static TallowStatus check_token(const Model *model, int64_t token) {
  if (token == NAN_LOGITS)
    return report_nan_logits();
  if (token == NOTHING_TO_DRAW)
    return report_nothing_to_draw();
  return token >= 0 && token < model->info.vocabulary_size
             ? TALLOW_OK
             : report(TALLOW_INVALID_MODULE, "the generator's sampler gave no token");
}

// `arrays` has all rows' logits and then their scores, unless it is null.
static TallowStatus hand_out(const Model *model, Rows batch, int64_t length, const int64_t *tokens,
                             const float *arrays) {
  int64_t size = model->info.vocabulary_size;
  TallowStatus status = TALLOW_OK;
  for (int64_t i = 0; i < batch.count && !status; i++) {
    Slot *slot = &batch.all[batch.positions[i]];
    status = check_token(model, slot->next_token = tokens[i]);
    slot->cached += length;
    if (!arrays)
      continue;
    memcpy(slot->logits, arrays + i * size, (size_t)size * sizeof *arrays);
    memcpy(slot->scores, arrays + (batch.count + i) * size, (size_t)size * sizeof *arrays);
  }
  return status;
}

TallowStatus run_step_and_sample(const Model *model, Rows batch, int64_t length, Sampler *sampler,
                                 const TallowGenerateOptions *o, const History *histories) {
  int64_t rows = batch.count;
  int64_t size = model->info.vocabulary_size;
  bool wants_arrays = o->on_token && !o->tokens_only;
  Runs runs = {0};
  float *settings = new_array(rows * SETTINGS, sizeof *settings);
  int64_t *tokens = new_array(rows, sizeof *tokens);
  float *arrays = wants_arrays ? new_array(2 * rows * size, sizeof *arrays) : NULL;
  bool has_room = settings && tokens && (arrays || !wants_arrays) &&
                  list_runs(&runs, sampler, o, histories, rows);
  TallowStatus status = has_room ? TALLOW_OK : out_of_memory();
  if (has_room) {
    for (int64_t i = 0; i < rows; i++)
      fill_settings(settings + i * SETTINGS, o, histories[i], size);
    const TallowTensor arguments[] = {{NULL, TALLOW_F32, 2, {rows, size}},
                                      {runs.at, TALLOW_I64, 1, {runs.count}},
                                      {settings, TALLOW_F32, 2, {rows, SETTINGS}}};
    const TallowTensor outputs[] = {
        {tokens, TALLOW_I64, 2, {rows, 1}},
        {arrays ? arrays + rows * size : NULL, TALLOW_F32, 2, {rows, size}}};
    ChainedCall sampling = {o->temperature > 0 ? model->draw : model->choose, arguments, outputs};
    status = run_step_into(model, batch, length, arrays, &sampling);
    status = status ? status : hand_out(model, batch, length, tokens, arrays);
  }
  free(arrays);
  free(tokens);
  free(settings);
  free(runs.at);
  return status;
}
