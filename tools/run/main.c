// tallow-run: calls the functions of a saved module, with the tensors in .npy files.
#include "Run.h"
#include "module/module.h"

#include "tallow/saving.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MIN_TIMED_CALLS = 3, MAX_TIMED_CALLS = 1000000 };

// One step, as it runs.
typedef struct {
  const Options *options;
  const Step *step;
  TallowModule *module;
  int64_t function;
  const TallowSignature *signature;
  Watcher watcher;
  int64_t calls;       // so far
  uint64_t *next_seed; // which all steps share
  TallowView *inputs;
  DLTensor *arguments;
  DLManagedTensor **returned;
} Run;

typedef struct {
  TallowTensor *at;
  int64_t count;
} TensorList;

void die(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)fputs("tallow-run: ", stderr);
  (void)vfprintf(stderr, format, arguments);
  (void)fputc('\n', stderr);
  va_end(arguments);
  exit(EXIT_FAILURE);
}

void require(TallowStatus status) {
  if (status)
    die("%s", tallow_last_error());
}

void *must_allocate(int64_t count, size_t item_bytes) {
  void *memory = new_array(count, item_bytes);
  if (!memory)
    require(out_of_memory());
  return memory;
}

//===- Inputs ---------------------------------------------------------------------------------===//

static void print_signature(FILE *out, const TallowSignature *signature) {
  (void)fprintf(out, "%s(", signature->name);
  for (int64_t i = 0; i < signature->input_count; i++) {
    const TallowPort *parameter = &signature->inputs[i];
    TallowTensor type = tensor_for(parameter);
    (void)fprintf(out, "%s%s%s%s%s", i ? ", " : "", parameter->name, *parameter->name ? ": " : "",
                  type_text(&type).text, signature->is_written[i] ? " written" : "");
  }
  (void)fputs(") -> (", out);
  for (int64_t i = 0; i < signature->output_count; i++) {
    TallowTensor type = tensor_for(&signature->outputs[i]);
    (void)fprintf(out, "%s%s", i ? ", " : "", type_text(&type).text);
  }
  (void)fputs(")\n", out);
}

static void read_inputs(Run *run) {
  Texts texts = run->step->input;
  int64_t count = run->signature->input_count;
  if (texts.count != count && texts.count != count * run->step->calls) {
    print_signature(stderr, run->signature);
    die("%s takes %lld input(s), but --input was given %d time(s)", run->signature->name,
        (long long)count, texts.count);
  }
  run->inputs = must_allocate(texts.count, sizeof *run->inputs);
  run->arguments = must_allocate(texts.count, sizeof *run->arguments);
  for (int i = 0; i < texts.count; i++) {
    run->inputs[i] = read_input(run->options, &run->module->interfaces.functions[run->function],
                                texts.at[i], i % count);
    run->arguments[i] = to_dlpack(&run->inputs[i]);
  }
}

//===- Calls ----------------------------------------------------------------------------------===//

// Where the inputs of a call start. Calls beyond the last set of them repeat it.
static int64_t first_input(const Run *run, int64_t call) {
  int64_t count = run->signature->input_count;
  return call * count < run->step->input.count ? call * count : run->step->input.count - count;
}

// Says whether the call ran to its end.
static bool call_once(Run *run) {
  const Options *options = run->options;
  for (int64_t i = 0; i < run->signature->output_count; i++)
    if (run->returned[i])
      run->returned[i]->deleter(run->returned[i]);
  bool is_watched = run->step->stop_after || options->find_nonfinite || options->time_kernels;
  TallowCallOptions how = {.threads =
                               options->threads ? (int)options->threads : options->device.threads,
                           .user = &run->watcher,
                           .observe = is_watched ? watch_kernel : NULL,
                           .seed = (int64_t)(*run->next_seed)++};
  const DLTensor *inputs = &run->arguments[first_input(run, run->calls++)];
  run->watcher.may_stop = run->calls == run->step->calls;
  TallowStatus status = tallow_module_invoke(run->module, run->function, inputs,
                                             run->signature->input_count, run->returned, &how);
  if (status != TALLOW_STOPPED)
    require(status);
  return !status;
}

// What the function returned, and then copies of the inputs that it wrote to.
static TensorList outputs_of(const Run *run) {
  const TallowSignature *signature = run->signature;
  TensorList outputs = {
      must_allocate(signature->output_count + signature->input_count, sizeof(TallowTensor))};
  for (int64_t i = 0; i < signature->output_count; i++)
    require(from_dlpack(&run->returned[i]->dl_tensor, &outputs.at[outputs.count++]));
  for (int64_t i = 0; i < signature->input_count; i++)
    if (signature->is_written[i])
      outputs.at[outputs.count++] = dense_copy(&run->inputs[first_input(run, run->calls - 1) + i]);
  return outputs;
}

// Says whether each output is what was expected of it.
static bool deliver(const Run *run, TensorList outputs, bool may_compare) {
  Texts files = run->step->output;
  Texts expected = may_compare ? run->step->expected_output : (Texts){0};
  if (may_compare && (files.count > outputs.count || expected.count > outputs.count))
    die("there are %lld output(s), but --output or --expected_output was given more often",
        (long long)outputs.count);
  bool matches = true;
  for (int64_t i = 0; i < outputs.count; i++) {
    if (i < files.count)
      require(write_npy(without_at(files.at[i]), &outputs.at[i]));
    if (i < expected.count) {
      TallowTensor wanted = read_tensor(expected.at[i], outputs.at[i].dtype);
      matches &= compare_tensors(i, &outputs.at[i], &wanted, run->options);
      free(wanted.data);
    } else if (i >= files.count) {
      printf("output %lld: ", (long long)i);
      print_elements(&outputs.at[i]);
    }
  }
  return matches;
}

static int by_value(const void *x, const void *y) {
  return (*(const double *)x > *(const double *)y) - (*(const double *)x < *(const double *)y);
}

static int64_t benchmark(Run *run) {
  double *times = must_allocate(MAX_TIMED_CALLS, sizeof *times);
  double now = seconds_now();
  double deadline = now + run->options->benchmark;
  int count = 0;
  while (count < MIN_TIMED_CALLS || (now < deadline && count < MAX_TIMED_CALLS)) {
    double start = now;
    call_once(run);
    now = seconds_now();
    times[count++] = 1e3 * (now - start);
  }
  qsort(times, (size_t)count, sizeof *times, by_value);
  const char *device = NULL;
  require(tallow_module_start(run->module, NULL, &device));
  printf("benchmark: %d calls, median %.4f ms, fastest %.4f ms, slowest %.4f ms, on %s\n", count,
         times[count / 2], times[0], times[count - 1], device);
  free(times);
  return count;
}

//===- Steps ----------------------------------------------------------------------------------===//

static void begin_report(const Run *run) {
  if (run->options->step_count > 1)
    printf("%s:\n", run->signature->name);
}

static void reset_watcher(Run *run) {
  run->watcher =
      new_watcher(run->module, run->function, run->options->find_nonfinite, run->step->stop_after);
}

// Says whether its calls ran to their end. Outputs that are not as expected clear `*succeeded`.
static bool run_step(Run *run, bool *succeeded) {
  const Watcher *watcher = &run->watcher;
  Search search = run->options->find_nonfinite;
  begin_report(run);
  bool has_ended = true;
  while (has_ended && run->calls < run->step->calls)
    has_ended = call_once(run);
  if (has_ended && run->step->stop_after)
    die("the kernel '%s' did not run", run->step->stop_after);
  if (search && !watcher->has_found)
    printf("no kernel gives %s\n", search == FIND_NAN ? "NaN" : "NaN or infinity");

  TensorList outputs =
      has_ended ? outputs_of(run) : (TensorList){watcher->outputs, watcher->output_count};
  *succeeded &= deliver(run, outputs, !watcher->has_found) && !watcher->has_found;
  for (int64_t i = run->signature->output_count; has_ended && i < outputs.count; i++)
    free(outputs.at[i].data);
  free(outputs.at);
  return has_ended;
}

static void time_step(Run *run) {
  const Options *options = run->options;
  if (options->benchmark > 0 || options->time_kernels)
    begin_report(run);
  int64_t timed_calls = run->calls;
  if (options->benchmark > 0) {
    reset_watcher(run); // the first calls were slowed by cold memory
    timed_calls = benchmark(run);
  }
  if (options->time_kernels)
    print_kernel_times(&run->watcher, timed_calls);
}

// All inputs are read and checked ahead of the first call.
static bool run_steps(Run *runs, const Options *options, TallowModule *module) {
  for (Run *run = runs; run != runs + options->step_count; run++) {
    read_inputs(run);
    reset_watcher(run);
    run->returned = (DLManagedTensor **)must_allocate(run->signature->output_count, sizeof(void *));
  }
  check_states(module, options->final_state);
  read_states(module, options->state);
  bool succeeded = true;
  int count = 0;
  for (bool goes_on = true; goes_on && count < options->step_count;)
    goes_on = run_step(&runs[count++], &succeeded);
  write_states(module, options->final_state);
  if (options->save)
    require(tallow_module_save(module, options->save, NULL));
  for (int i = 0; i < count; i++)
    time_step(&runs[i]);
  return succeeded;
}

//===- The module -----------------------------------------------------------------------------===//

static TallowModule *open_module(const Options *options) {
  TallowModule *module = NULL;
  TallowOpenOptions opening = {options->skip_weights_checksum, options->cpu};
  require(tallow_module_open_with(options->module, &opening, &module));
  DeviceName device = options->device;
  const char *target = tallow_module_target(module);
  if (device.target && strcmp(device.target, target) != 0)
    die("%s was compiled for the target %s, so it cannot run on --device=%s: leave that option "
        "out, or compile it again with the target %s",
        options->module, target, device.name, device.target);
  return module;
}

// Says whether anything was to be listed.
static bool list_contents(const Options *options, const TallowModule *module) {
  for (int64_t i = 0; options->list_functions && i < module->library->function_count; i++)
    print_signature(stdout, tallow_module_signature(module, i));
  if (options->list_state)
    list_state(module);
  for (int64_t i = 0; options->list_cpus && i < module->build_count; i++)
    printf("%s%s\n", module->builds[i].name,
           &module->builds[i] == module->running ? " (runs here)" : "");
  return options->list_functions || options->list_state || options->list_cpus;
}

int main(int argc, char **argv) {
  Options options = read_options(argc, argv);
  TallowModule *module = open_module(&options);
  if (list_contents(&options, module))
    return EXIT_SUCCESS;
  uint64_t next_seed = (uint64_t)options.seed;
  Run *runs = must_allocate(options.step_count, sizeof *runs);
  for (int i = 0; i < options.step_count; i++) {
    Run *run = &runs[i];
    *run = (Run){&options, &options.steps[i], module, .next_seed = &next_seed};
    require(tallow_module_find(module, run->step->function, &run->function));
    run->signature = tallow_module_signature(module, run->function);
    if (options.list_kernels) {
      begin_report(run);
      list_kernels(module, run->function);
    }
  }
  return options.list_kernels || run_steps(runs, &options, module) ? EXIT_SUCCESS : EXIT_FAILURE;
}
