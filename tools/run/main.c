// tallow-run: calls a function of a saved module, with the tensors in .npy files.
#include "Run.h"
#include "module/module.h"

#include "tallow/saving.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MIN_TIMED_CALLS = 3, MAX_TIMED_CALLS = 1000000 };

typedef struct {
  Options options;
  TallowModule *module;
  int64_t function;
  const TallowSignature *signature;
  Watcher watcher;
  int64_t calls; // so far
  TallowView *inputs;
  DLTensor *arguments;
  DLManagedTensor **returned;
} Run;

typedef struct {
  TallowTensor *at;
  int64_t count;
} Tensors;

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
    const TallowPort *port = &signature->inputs[i];
    TallowTensor type = tensor_for(port);
    (void)fprintf(out, "%s%s%s%s%s", i ? ", " : "", port->name, *port->name ? ": " : "",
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
  Texts texts = run->options.inputs;
  int64_t count = run->signature->input_count;
  if (texts.count != count && texts.count != count * run->options.calls) {
    print_signature(stderr, run->signature);
    die("%s takes %lld input(s), but --input was given %d time(s)", run->signature->name,
        (long long)count, texts.count);
  }
  run->inputs = must_allocate(texts.count, sizeof *run->inputs);
  run->arguments = must_allocate(texts.count, sizeof *run->arguments);
  for (int i = 0; i < texts.count; i++) {
    run->inputs[i] = read_input(&run->options, &run->module->functions[run->function].interface,
                                texts.at[i], i % count);
    run->arguments[i] = to_dlpack(&run->inputs[i]);
  }
}

//===- Calls ----------------------------------------------------------------------------------===//

// Where the inputs of a call start. Calls beyond the last set of them repeat it.
static int64_t first_input(const Run *run, int64_t call) {
  int64_t count = run->signature->input_count;
  return call * count < run->options.inputs.count ? call * count
                                                  : run->options.inputs.count - count;
}

// Says whether the call ran to its end.
static bool call_once(Run *run) {
  const Options *options = &run->options;
  for (int64_t i = 0; i < run->signature->output_count; i++)
    if (run->returned[i])
      run->returned[i]->deleter(run->returned[i]);
  bool is_watched = options->stop_after || options->search || options->time_kernels;
  TallowCallOptions how = {.threads =
                               options->threads ? (int)options->threads : options->device.threads,
                           .user = &run->watcher,
                           .observe = is_watched ? watch_kernel : NULL,
                           .seed = (int64_t)((uint64_t)options->seed + (uint64_t)run->calls)};
  const DLTensor *inputs = &run->arguments[first_input(run, run->calls++)];
  run->watcher.may_stop = run->calls == options->calls;
  TallowStatus status = tallow_module_invoke(run->module, run->function, inputs,
                                             run->signature->input_count, run->returned, &how);
  if (status != TALLOW_STOPPED)
    require(status);
  return !status;
}

// What the function returned, and then copies of the inputs that it wrote to.
static Tensors outputs_of(const Run *run) {
  const TallowSignature *signature = run->signature;
  Tensors outputs = {
      must_allocate(signature->output_count + signature->input_count, sizeof(TallowTensor))};
  for (int64_t i = 0; i < signature->output_count; i++) {
    const DLTensor *tensor = &run->returned[i]->dl_tensor;
    TallowTensor *output = &outputs.at[outputs.count++];
    *output = (TallowTensor){tensor->data, signature->outputs[i].dtype, tensor->ndim};
    memcpy(output->sizes, tensor->shape, (size_t)tensor->ndim * sizeof(int64_t));
  }
  for (int64_t i = 0; i < signature->input_count; i++)
    if (signature->is_written[i])
      outputs.at[outputs.count++] = dense_copy(&run->inputs[first_input(run, run->calls - 1) + i]);
  return outputs;
}

// Says whether each output is what was expected of it.
static bool deliver(const Options *options, Tensors outputs, bool may_compare) {
  Texts files = options->outputs;
  Texts expected = may_compare ? options->expected_outputs : (Texts){0};
  if (may_compare && (files.count > outputs.count || expected.count > outputs.count))
    die("there are %lld output(s), but --output or --expected_output was given more often",
        (long long)outputs.count);
  bool matches = true;
  for (int64_t i = 0; i < outputs.count; i++) {
    if (i < files.count)
      require(write_npy(without_at(files.at[i]), &outputs.at[i]));
    if (i < expected.count) {
      TallowTensor wanted = read_tensor(expected.at[i], outputs.at[i].dtype);
      matches &= compare_tensors(i, &outputs.at[i], &wanted, options);
      free(wanted.data);
    } else if (i >= files.count) {
      print_tensor(i, &outputs.at[i]);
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
  double deadline = now + run->options.benchmark_seconds;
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

static bool run_function(Run *run, const TallowRoutine *routine) {
  const Options *options = &run->options;
  Watcher *watcher = &run->watcher;
  read_inputs(run);
  *watcher = new_watcher(routine, options);
  run->returned = (DLManagedTensor **)must_allocate(run->signature->output_count, sizeof(void *));
  bool has_ended = true;
  while (has_ended && run->calls < options->calls)
    has_ended = call_once(run);
  if (has_ended && options->stop_after)
    die("the kernel '%s' did not run", options->stop_after);
  if (options->search && !watcher->has_found)
    printf("no kernel gives %s\n", options->search == FIND_NAN ? "NaN" : "NaN or infinity");

  Tensors outputs =
      has_ended ? outputs_of(run) : (Tensors){watcher->outputs, watcher->output_count};
  bool succeeded = deliver(options, outputs, !watcher->has_found) && !watcher->has_found;
  for (int64_t i = run->signature->output_count; has_ended && i < outputs.count; i++)
    free(outputs.at[i].data);
  free(outputs.at);
  if (options->save)
    require(tallow_module_save(run->module, options->save, NULL));
  int64_t timed_calls = run->calls;
  if (options->benchmark_seconds > 0) {
    *watcher = new_watcher(routine, options); // the first calls were slowed by cold memory
    timed_calls = benchmark(run);
  }
  if (options->time_kernels)
    print_kernel_times(watcher, timed_calls);
  return succeeded;
}

static void check_device(const Run *run) {
  DeviceName device = run->options.device;
  const char *target = tallow_module_target(run->module);
  if (device.target && strcmp(device.target, target) != 0)
    die("%s was compiled for the target %s, so it cannot run on --device=%s: leave that option "
        "out, or compile it again with the target %s",
        run->options.module, target, device.name, device.target);
}

int main(int argc, char **argv) {
  Run run = {read_options(argc, argv)};
  TallowOpenOptions opening = {run.options.skip_weights_checksum};
  require(tallow_module_open_with(run.options.module, &opening, &run.module));
  check_device(&run);
  const TallowLibrary *library = tallow_module_library(run.module);
  if (run.options.list_functions) {
    for (int64_t i = 0; i < library->function_count; i++)
      print_signature(stdout, tallow_module_signature(run.module, i));
    return EXIT_SUCCESS;
  }
  require(tallow_module_find(run.module, run.options.function, &run.function));
  run.signature = tallow_module_signature(run.module, run.function);
  const TallowRoutine *routine = &library->functions[run.function].main;
  if (run.options.list_kernels) {
    list_kernels(routine);
    return EXIT_SUCCESS;
  }
  return run_function(&run, routine) ? EXIT_SUCCESS : EXIT_FAILURE;
}
