// Calls the examples with some choice of variants, and observes the kernels' times or outputs.
#include "Support/Integers.h"
#include "Tuning/Tuner.h"

#include "tallow/spans.h"

#include <stdlib.h>
#include <string.h>

static const double MIN_SAMPLE_SECONDS = 2e-3; // so that a switch of variants is a small part of it
enum { MAX_REPEATS = 200, BASELINE_CALLS = 3 };

typedef struct {
  const Tuner *t;
  Trial *trial;
  double *seconds; // as `time_choice` gives them
  double scale;
  int64_t runs; // of kernels that can be tuned, so far
  int differing;
  bool sees_outputs; // of the variants or, if there are none, of all kernels that can be tuned
} Observer;

// Results of static shape keep their memory from call to call, as PyTorch's allocator would.
static void free_results(Trial *trial, bool keeps_static) {
  for (int64_t i = 0; i < trial->entry_point->result_count; i++) {
    const TallowPort *port = &trial->entry_point->results[i];
    bool stays = keeps_static;
    for (int dim = 0; dim < port->rank; dim++)
      stays &= port->sizes[dim] != TALLOW_DYNAMIC;
    if (!stays) {
      free(trial->results[i].data);
      trial->results[i].data = NULL;
    }
  }
}

static TallowStatus call(Observer *o, Choice choice, bool (*observe)(void *, const TallowEvent *)) {
  Trial *trial = o->trial;
  for (int64_t i = 0; i < trial->entry_point->launch_count; i++) {
    const Variant *variant = choice && trial->kernels[i] >= 0 ? choice[trial->kernels[i]] : NULL;
    trial->launchers[i] = variant ? variant->launcher : NULL;
    trial->variants[i] = variant ? variant->module : NULL;
    trial->downloads[i] = o->sees_outputs && (choice ? variant != NULL : trial->kernels[i] >= 0);
  }
  TallowCallOptions options = {(int)o->t->options.threads,    .user = o,       .observe = observe,
                               .launchers = trial->launchers, trial->variants, trial->downloads};
  TallowStatus status =
      tallow_module_call(o->t->module, trial->function, trial->inputs,
                         trial->entry_point->input_count, trial->results, &options);
  free_results(trial, true);
  return status;
}

static void require(Tuner *t, TallowStatus status) {
  if (status)
    fail(t->b, "cannot tune, because a call of an example fails: %s", tallow_last_error());
}

//===- Times ----------------------------------------------------------------------------------===//

static bool add_time(void *data, const TallowEvent *event) {
  Observer *o = data;
  int kernel = o->trial->kernels[event->position];
  o->seconds[kernel >= 0 ? kernel : o->t->kernels.count] += o->scale * event->seconds;
  o->runs += kernel >= 0;
  return true;
}

double *time_choice(Tuner *t, Choice choice) {
  double *seconds = NEW(t->b, double, t->kernels.count + 1);
  double start = clock_seconds();
  for (Trial *trial = t->trials.at; trial != t->trials.at + t->trials.count; trial++)
    for (int i = 0; i < t->repeats && trial->seconds > 0; i++) {
      Observer o = {t, trial, seconds, 1 / (trial->seconds * t->repeats * t->trials.count)};
      require(t, call(&o, choice, add_time));
    }
  // One stall must not make all later samples look too dear to take.
  double taken = clock_seconds() - start;
  taken = taken < 2 * t->sample_seconds ? taken : 2 * t->sample_seconds;
  t->sample_seconds += (taken - t->sample_seconds) / 4;
  return seconds;
}

//===- Outputs --------------------------------------------------------------------------------===//

static uint64_t hash_outputs(const TallowEvent *event) {
  uint64_t hash = 0;
  for (int64_t i = 0; i < event->launch->output_count; i++) {
    TallowSpan span = {event->outputs[i].tensor.data, bytes_of(&event->outputs[i].tensor)};
    tallow_hash_spans(&span, 1);
    hash ^= span.hash << i % 64 | span.hash >> (64 - i % 64) % 64;
  }
  return hash;
}

static bool keep_hash(void *data, const TallowEvent *event) {
  Observer *o = data;
  if (o->trial->kernels[event->position] >= 0 && o->runs < o->trial->run_count)
    o->trial->hashes[o->runs++] = hash_outputs(event);
  return true;
}

static bool check_hash(void *data, const TallowEvent *event) {
  Observer *o = data;
  const Trial *trial = o->trial;
  int kernel = trial->kernels[event->position];
  if (kernel < 0)
    return true;
  int64_t run = o->runs++;
  if (trial->launchers[event->position] &&
      (run >= trial->run_count || trial->hashes[run] != hash_outputs(event)))
    o->differing = kernel;
  return o->differing < 0;
}

// An allocation that fails must not unwind through the runtime, so the copies are not in the arena.
static bool keep_first_outputs(void *data, const TallowEvent *event) {
  const Observer *o = data;
  int kernel = o->trial->kernels[event->position];
  if (kernel < 0 || o->trial->first_outputs[kernel])
    return true;
  int64_t count = event->launch->output_count;
  size_t bytes = (size_t)count * sizeof(TallowTensor);
  for (int64_t i = 0; i < count; i++)
    bytes += (size_t)bytes_of(&event->outputs[i].tensor);
  TallowTensor *kept = o->trial->first_outputs[kernel] = malloc(bytes + 1);
  char *next = kept ? (char *)(kept + count) : NULL;
  for (int64_t i = 0; kept && i < count; next += bytes_of(&kept[i++])) {
    kept[i] = event->outputs[i].tensor;
    kept[i].data = memcpy(next, kept[i].data, (size_t)bytes_of(&kept[i]));
  }
  return kept != NULL;
}

// It stops at the variant's first run, since later ones get inputs that it has changed.
static bool check_first_outputs(void *data, const TallowEvent *event) {
  Observer *o = data;
  int kernel = o->trial->kernels[event->position];
  if (!o->trial->launchers[event->position])
    return true;
  const TallowTensor *kept = o->trial->first_outputs[kernel];
  for (int64_t i = 0; i < event->launch->output_count; i++)
    if (!kept || !is_close(&event->outputs[i].tensor, &kept[i]))
      o->differing = kernel;
  return false;
}

static int find_distant(Tuner *t, Choice choice) {
  Choice alone = (Choice)NEW(t->b, Variant *, t->kernels.count);
  for (int kernel = 0; kernel < t->kernels.count; alone[kernel++] = NULL) {
    alone[kernel] = choice[kernel];
    if (!choice[kernel] || choice[kernel]->is_checked)
      continue;
    for (int i = 0; i < t->trials.count; i++) {
      Observer o = {t, &t->trials.at[i], .differing = -1, .sees_outputs = true};
      TallowStatus status = call(&o, alone, check_first_outputs);
      if (o.differing >= 0)
        return kernel;
      require(t, status == TALLOW_STOPPED ? TALLOW_OK : status);
    }
    choice[kernel]->is_checked = true;
  }
  return -1;
}

int find_difference(Tuner *t, Choice choice) {
  if (t->rules.reorders_sums)
    return find_distant(t, choice);
  for (int i = 0; i < t->trials.count; i++) {
    Observer o = {t, &t->trials.at[i], .differing = -1, .sees_outputs = true};
    TallowStatus status = call(&o, choice, check_hash);
    if (o.differing >= 0)
      return o.differing;
    require(t, status);
  }
  return -1;
}

//===- The baseline ---------------------------------------------------------------------------===//

// Each keeps the least time that its kernels have taken.
static TallowStatus time_own_code(Tuner *t) {
  for (Trial *trial = t->trials.at; trial != t->trials.at + t->trials.count; trial++) {
    Observer o = {t, trial, NEW(t->b, double, t->kernels.count + 1), 1};
    TallowStatus status = call(&o, NULL, add_time);
    if (status)
      return status;
    double sum = 0;
    for (int i = 0; i <= t->kernels.count; i++)
      sum += o.seconds[i];
    trial->seconds = trial->seconds > 0 && trial->seconds < sum ? trial->seconds : sum;
    trial->run_count = o.runs;
  }
  return TALLOW_OK;
}

// Ones make a mask that hides nothing, and a divisor. Zeros are the safer index.
void begin_trials(Tuner *t) {
  bind_examples(t, 1);
  if (time_own_code(t)) {
    end_trials(t);
    bind_examples(t, 0);
  }
  for (int i = 0; i < BASELINE_CALLS && (!i || seconds_left(t) > 0); i++) {
    double start = clock_seconds();
    require(t, time_own_code(t));
    double seconds = clock_seconds() - start;
    t->sample_seconds = i && t->sample_seconds < seconds ? t->sample_seconds : seconds;
  }
  t->repeats =
      (int)clamp((int64_t)(MIN_SAMPLE_SECONDS / (t->sample_seconds + 1e-9)), 1, MAX_REPEATS);
  t->sample_seconds *= t->repeats;
  for (Trial *trial = t->trials.at; trial != t->trials.at + t->trials.count; trial++) {
    trial->hashes = NEW(t->b, uint64_t, trial->run_count);
    trial->first_outputs = NEW(t->b, TallowTensor *, t->kernels.count);
    require(t, call(&(Observer){t, trial, .sees_outputs = true}, NULL,
                    t->rules.reorders_sums ? keep_first_outputs : keep_hash));
  }
}

void end_trials(Tuner *t) {
  for (Trial *trial = t->trials.at; trial != t->trials.at + t->trials.count; trial++) {
    free_results(trial, false);
    for (int i = 0; trial->first_outputs && i < t->kernels.count; i++)
      free(trial->first_outputs[i]);
  }
}
