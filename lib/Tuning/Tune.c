// The tuner's entry point: its options, its budget, and the configs that it leaves in the IR.
#include "Analysis/Dataflow.h"
#include "Dialect/Tallow/Attributes.h"
#include "Transforms/Configure/Moves.h"
#include "Tuning/Tuner.h"

#include <string.h>
#include <time.h>

static const char TO_KERNELS[] = "builtin.module(tallow-torch-to-linalg-pipeline,"
                                 "tallow-cpu-kernels-pipeline)";
static const double MAX_SECONDS = 1e9;

double clock_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

double seconds_left(Tuner *t) {
  const TallowTuningOptions *o = &t->options;
  double spent = clock_seconds() - t->start;
  if (o->progress)
    o->progress(o->user, (int64_t)(1e3 * (spent < o->seconds ? spent : o->seconds)),
                (int64_t)(1e3 * o->seconds));
  if (o->progress && o->stop && *o->stop)
    fail(t->b, "the tuning was stopped");
  return o->seconds - spent;
}

static void choose_cpu(Tuner *t, MlirOperation module) {
  Builder *b = t->b;
  const CpuTarget *host = find_cpu(b, "host", NULL).target;
  t->cpu = find_cpu(b, t->options.cpu, t->options.triple);
  const CpuTarget *target = t->cpu.target;
  if (target->architecture != host->architecture ||
      !has_features(b, host, without_dots(target)->features))
    fail(b, "cannot tune for %s, because this CPU cannot run that code: tune on one that can",
         target->name);
  tile_for(b, module, t->options.cpu, t->options.triple);
}

static void tune_kernels(Builder *b, void *data) {
  Tuner *t = data;
  MlirOperation module = mlirModuleGetOperation(t->program->module);
  choose_cpu(t, module);
  run_pipeline(b, t->program, module,
               is_planned(b, module) ? "builtin.module(tallow-configure-kernels)" : TO_KERNELS);
  Ops kernels = kernels_in(b, module);
  for (int i = 0; i < kernels.count; i++)
    if (is_tunable(b, kernels.at[i]))
      PUSH(b, t->kernels, kernels.at[i]);
  load_module(t);
  t->start = clock_seconds();
  begin_trials(t);
  Choice best = search(t);
  for (int i = 0; i < t->kernels.count; i++)
    if (best[i]) {
      write_config(b, t->kernels.at[i], &best[i]->config);
      t->report.changed++;
    }
}

static void tune(Builder *b, void *data) {
  Tuner *t = data;
  t->b = b;
  if (!(t->options.seconds > 0 && t->options.seconds <= MAX_SECONDS))
    fail(b, "the budget for tuning must be a positive number of seconds");
  bool succeeded = attempt(b, tune_kernels, t);
  end_trials(t);
  release_code(t);
  if (!succeeded)
    give_up(b);
}

bool tallow_program_tune_sized(TallowProgram *program, const TallowTuningOptions *options,
                               TallowTuningReport *report, size_t options_bytes) {
  Tuner t = {.program = program, .report.speedup = 1};
  for (size_t i = sizeof t.options; options && i < options_bytes; i++)
    if (((const char *)options)[i])
      return begin_call(program) && refuse(program, "error: this library lacks a tuning option");
  if (options)
    memcpy(&t.options, options,
           options_bytes < sizeof t.options ? options_bytes : sizeof t.options);
  if (t.options.seconds == 0)
    t.options.seconds = TALLOW_DEFAULT_TUNING_SECONDS;
  bool succeeded = with_module(program, tune, &t);
  if (report)
    *report = t.report;
  return succeeded;
}
