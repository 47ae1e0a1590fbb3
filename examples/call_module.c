// Calls a saved module from several threads, each with a column of one matrix. The threads share
// the module's code and weights, and each has a context with its own copy of any state.
//
//   cc examples/call_module.c -Iinclude -Lbuild/lib -lTallowRuntime -Wl,-rpath,$PWD/build/lib
//   ./a.out FOLDER
//
// The module's function must take a float32 vector of length 4, and give one float32 tensor.
#include <tallow/runtime.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { THREADS = 3, LENGTH = 4 };

typedef struct {
  TallowContext *context;
  int64_t function;
  float *column;
  double sum;
  TallowStatus status;
} Task;

static double sum_of(const DLTensor *tensor) {
  int64_t count = 1;
  for (int dim = 0; dim < tensor->ndim; dim++)
    count *= tensor->shape[dim];
  double sum = 0;
  for (int64_t i = 0; i < count; i++)
    sum += ((const float *)tensor->data)[i];
  return sum;
}

static void *call(void *data) {
  Task *task = data;
  // The input is one column of a matrix, so its elements lie a row apart.
  DLTensor input = {.data = task->column,
                    .device = {kDLCPU, 0},
                    .ndim = 1,
                    .dtype = {kDLFloat, 32, 1},
                    .shape = (int64_t[]){LENGTH},
                    .strides = (int64_t[]){THREADS}};
  DLManagedTensor *output = NULL;
  TallowCallOptions options = {.threads = 1};
  task->status = tallow_context_invoke(task->context, task->function, &input, 1, &output, &options);
  if (task->status != TALLOW_OK) {
    (void)fprintf(stderr, "%s\n", tallow_last_error()); // each thread has its own
    return NULL;
  }
  task->sum = sum_of(&output->dl_tensor);
  output->deleter(output);
  return NULL;
}

static int fail(const char *message, TallowModule *module) {
  (void)fprintf(stderr, "%s\n", message);
  tallow_module_free(module);
  return EXIT_FAILURE;
}

int main(int argc, char **argv) {
  if (argc != 2)
    return fail("usage: call_module FOLDER", NULL);
  TallowModule *module = NULL;
  int64_t function = 0;
  if (tallow_module_open(argv[1], &module) || tallow_module_find(module, NULL, &function))
    return fail(tallow_last_error(), module);
  const TallowSignature *signature = tallow_module_signature(module, function);
  if (signature->output_count != 1 || signature->outputs[0].dtype != TALLOW_F32)
    return fail("the function must give one float32 tensor", module);

  float matrix[LENGTH][THREADS] = {{1, 5, 9}, {2, 6, 10}, {3, 7, 11}, {4, 8, 12}};
  Task tasks[THREADS];
  pthread_t threads[THREADS];
  int started = 0;
  for (; started < THREADS; started++) {
    Task *task = &tasks[started];
    *task = (Task){.function = function, .column = &matrix[0][started]};
    if (tallow_context_create(module, &task->context) ||
        pthread_create(&threads[started], NULL, call, task)) {
      tallow_context_free(task->context);
      break;
    }
  }
  int succeeded = 0;
  for (int i = 0; i < started; i++) {
    pthread_join(threads[i], NULL);
    tallow_context_free(tasks[i].context);
    if (tasks[i].status == TALLOW_OK)
      succeeded += printf("column %d: the outputs add up to %g\n", i, tasks[i].sum) > 0;
  }
  tallow_module_free(module);
  return succeeded == THREADS ? EXIT_SUCCESS : EXIT_FAILURE;
}
