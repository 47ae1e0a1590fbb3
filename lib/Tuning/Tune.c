// The tuner's entry point: its options, its budget, and the configs that it leaves in the IR.
#include "Analysis/Dataflow.h"
#include "Dialect/Tallow/Attributes.h"
#include "Tuning/Tuner.h"

#include <string.h>
#include <time.h>

static const double MAX_SECONDS = 1e9;
enum { CONFIG_BYTES = 1024 };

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

static void configure_for_target(Tuner *t, MlirOperation module) {
  Builder *b = t->b;
  const char *target = target_with_pipeline(t->options.pipeline);
  if (!target)
    fail(b, "cannot tune: the pipeline must be one that `tallow_target_pipeline` gave");
  bool is_cpu = strcmp(target, "cpu") == 0;
  if (is_cpu && t->options.reorders_sums)
    fail(b, "the tuner reorders sums only on a GPU");
  if (is_cpu)
    choose_cpu(t, module);
  if (!is_planned(b, module))
    run_pipeline(
        b, t->program, module,
        format(b, "builtin.module(tallow-torch-to-linalg-pipeline,tallow-%s-kernels-pipeline)",
               is_cpu ? "cpu" : "gpu"));
  if (is_cpu) {
    t->rules = (MoveRules){select_cpu_target(b, module, "")};
    t->moves = &cpu_moves;
    configure_for_cpu(b, module, t->rules.cpu);
    return;
  }
  const char *colon = strchr(target, ':');
  const Chip *chip = strcmp(target, vulkan_chip.name) == 0
                         ? &vulkan_chip
                         : select_chip(b, module, colon ? colon + 1 : "");
  t->cpu = find_cpu(b, "generic", NULL);
  t->rules = (MoveRules){.chip = chip, t->options.reorders_sums};
  t->moves = &gpu_moves;
  configure_for_gpu(b, module, chip);
}

static void note_change(Tuner *t, MlirOperation kernel) {
  const char *class = t->rules.chip ? kernel_class(t->b, kernel, t->rules.chip) : NULL;
  if (!class)
    return;
  char config[CONFIG_BYTES] = "";
  FILE *stream = fmemopen(config, sizeof config - 1, "w");
  if (!stream)
    fail(t->b, "out of memory");
  mlirAttributePrint(get_attr(kernel, ATTR_CONFIG), write_chunk, stream);
  (void)fclose(stream);
  t->changes = format(t->b, "%s%s\t%s\t%s\n", t->changes, t->rules.chip->name, class, config);
}

static void tune_kernels(Builder *b, void *data) {
  Tuner *t = data;
  MlirOperation module = mlirModuleGetOperation(t->program->module);
  configure_for_target(t, module);
  Ops kernels = kernels_in(b, module);
  for (int i = 0; i < kernels.count; i++)
    if (t->moves->is_tunable(b, kernels.at[i]))
      PUSH(b, t->kernels, kernels.at[i]);
  load_module(t);
  t->start = clock_seconds();
  begin_trials(t);
  Choice best = search(t);
  for (int i = 0; i < t->kernels.count; i++)
    if (best[i]) {
      write_config(b, t->kernels.at[i], &best[i]->config);
      note_change(t, t->kernels.at[i]);
      t->report.changed++;
    }
  if (t->options.changes)
    *t->options.changes = attr_string(string_attr(b, t->changes));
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
  Tuner t = {.program = program, .report.speedup = 1, .changes = ""};
  for (size_t i = sizeof t.options; options && i < options_bytes; i++)
    if (((const char *)options)[i])
      return begin_call(program) && refuse(program, "error: this library lacks a tuning option");
  if (options)
    memcpy(&t.options, options,
           options_bytes < sizeof t.options ? options_bytes : sizeof t.options);
  if (t.options.seconds == 0)
    t.options.seconds = TALLOW_DEFAULT_TUNING_SECONDS;
  if (!t.options.pipeline)
    t.options.pipeline = tallow_target_pipeline("cpu");
  bool succeeded = with_module(program, tune, &t);
  if (report)
    *report = t.report;
  return succeeded;
}
