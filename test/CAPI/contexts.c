// Contexts of one module keep their state apart, and its functions share that state.
//
// The module is ../e2e/Inputs/cache.mlir, where w[i][j] is j % 3 and the total starts as ones.
// test_contexts.py runs this program on each target too.
// REQUIRES: x86_64
// RUN: rm -rf %t && test-contexts %S/../e2e/Inputs/shared-format-4 %t
#include "Check.h"

#include <pthread.h>
#include <sys/wait.h>

enum { PREFILL, DECODE, PEEK };
enum { ROWS = 1024, COLUMNS = 80, DEPTH = 4, THREADS = 4, STEPS = 12 };
static const float ROW_SUM = DEPTH * 79; // of x @ w, where x is all ones

static DLTensor floats(float *data, int rank, int64_t *shape) {
  return (DLTensor){data, {kDLCPU, 0}, rank, {kDLFloat, 32, 1}, shape};
}

// Calls `prefill` or `decode` with rows that are all `value`, for the places from `first` on.
static TallowStatus append(TallowContext *context, int function, int64_t first, int64_t rows,
                           float value) {
  float x[STEPS * DEPTH];
  int64_t at[STEPS];
  for (int i = 0; i < rows * DEPTH; i++) {
    x[i] = value;
    at[i / DEPTH] = first + i / DEPTH;
  }
  DLTensor inputs[] = {floats(x, 2, (int64_t[]){rows, DEPTH}),
                       {at, {kDLCPU, 0}, 1, {kDLInt, 64, 1}, &rows}};
  DLManagedTensor *output = NULL;
  TallowStatus status = tallow_context_invoke(context, function, inputs, 2, &output,
                                              &(TallowCallOptions){.threads = 1});
  if (!status)
    output->deleter(output);
  return status;
}

// Checks both tensors of state, after rows whose values add up to `sum`.
static void expect(TallowContext *context, float sum) {
  DLManagedTensor *output = NULL;
  CHECK(!tallow_context_invoke(context, PEEK, NULL, 0, &output, NULL));
  CHECK(*(float *)output->dl_tensor.data == sum * ROW_SUM);
  output->deleter(output);
  float total[COLUMNS];
  DLTensor target = floats(total, 1, (int64_t[]){COLUMNS});
  CHECK(!tallow_context_read(context, "total", &target));
  for (int j = 0; j < COLUMNS; j++)
    CHECK(total[j] == 1 + sum * DEPTH * (float)(j % 3));
}

static TallowContext *create(TallowModule *module) {
  TallowContext *context = NULL;
  CHECK(!tallow_context_create(module, &context));
  return context;
}

static void list_state(TallowModule *module) {
  int64_t count = 0;
  const TallowPort *state = tallow_module_state(module, &count);
  CHECK(count == 2 && strcmp(state[0].name, "cache") == 0 && strcmp(state[1].name, "total") == 0);
  CHECK(state[0].dtype == TALLOW_F32 && state[0].rank == 2 && state[0].sizes[0] == ROWS);
}

static void clone_and_reset(TallowModule *module) {
  TallowContext *first = create(module);
  TallowContext *second = NULL;
  CHECK(!append(first, PREFILL, 0, 3, 2) && !append(first, DECODE, 3, 1, 1));
  CHECK(!tallow_context_clone(first, &second) && !append(second, DECODE, 4, 1, 5));
  CHECK(append(second, DECODE, ROWS, 1, 1) == TALLOW_PROGRAM_ERROR);
  expect(first, 7);
  CHECK(!tallow_context_reset(first));
  expect(first, 0);
  CHECK(!append(first, DECODE, 0, 1, 3));
  expect(first, 3);
  CHECK(!tallow_context_reset(second) && !append(second, PREFILL, 9, 2, 1));
  expect(second, 2);
  expect(tallow_module_context(module), 0);
  tallow_context_free(first);
  tallow_context_free(second);
}

// The second round finds the state wherever a call has moved it.
static void read_and_write(TallowModule *module) {
  static float transposed[COLUMNS][ROWS], read[ROWS][COLUMNS];
  TallowContext *context = create(module);
  DLTensor given = floats(transposed[0], 2, (int64_t[]){ROWS, COLUMNS});
  DLTensor target = floats(read[0], 2, given.shape);
  given.strides = (int64_t[]){1, ROWS};
  for (int round = 1; round <= 2; round++) {
    transposed[5][ROWS - round] = 7;
    CHECK(!tallow_context_write(context, "cache", &given) && !append(context, DECODE, 0, 1, 1));
    CHECK(!tallow_context_read(context, "cache", &target));
    CHECK(read[ROWS - round][5] == 7 && read[0][2] == 2 * DEPTH && read[1][2] == 0);
  }
  CHECK(tallow_context_read(context, "cash", &target) == TALLOW_INVALID_ARGUMENT);
  CHECK(strstr(tallow_last_error(), "no state 'cash'; it has 'cache', 'total'"));
  CHECK(tallow_context_write(context, "total", &given) == TALLOW_INVALID_ARGUMENT);
  CHECK(strstr(tallow_last_error(), "the state 'total' should have rank 1"));
  given.data = NULL;
  CHECK(tallow_context_write(context, "cache", &given) == TALLOW_INVALID_ARGUMENT);
  tallow_context_free(context);
}

typedef struct {
  TallowContext *own, *shared;
  int number;
} Task;

static void *decode_often(void *data) {
  const Task *task = data;
  for (int step = 0; step < STEPS; step++) {
    CHECK(!append(task->own, DECODE, step, 1, (float)task->number));
    CHECK(!append(task->shared, step % 2 ? PREFILL : DECODE, task->number * STEPS + step, 1, 1));
  }
  return NULL;
}

static void run_at_once(TallowModule *module) {
  TallowContext *shared = create(module);
  Task tasks[THREADS];
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++) {
    tasks[i] = (Task){create(module), shared, i};
    CHECK(!pthread_create(&threads[i], NULL, decode_often, &tasks[i]));
  }
  for (int i = 0; i < THREADS; i++) {
    CHECK(!pthread_join(threads[i], NULL));
    expect(tasks[i].own, (float)(STEPS * i));
    tallow_context_free(tasks[i].own);
  }
  expect(shared, THREADS * STEPS);
  tallow_context_free(shared);
}

static void fork_with(TallowContext *context, float sum) {
  pid_t child = fork();
  if (!child) {
    CHECK(!append(context, DECODE, 100, 1, 1));
    expect(context, sum + 1);
    _exit(EXIT_SUCCESS);
  }
  int status = 1;
  CHECK(waitpid(child, &status, 0) == child && !status);
  expect(context, sum);
}

// What a context is saved with is the first state of the new module's.
static void save_and_outlive(TallowModule *module, const char *folder) {
  TallowContext *context = create(module);
  bool is_on_cpu = strcmp(tallow_module_target(module), "cpu") == 0;
  tallow_module_free(module);
  CHECK(!append(context, PREFILL, 0, 2, 3) && !tallow_context_save(context, folder, NULL));
  if (is_on_cpu)
    fork_with(context, 6);
  tallow_context_free(context);
  CHECK(!tallow_module_open(folder, &module));
  context = tallow_module_context(module);
  CHECK(!append(context, DECODE, 2, 1, 1));
  expect(context, 7);
  CHECK(!tallow_context_reset(context));
  expect(context, 6);
  tallow_module_free(module);
}

int main(int argc, char **argv) {
  TallowModule *module = NULL;
  CHECK(argc == 3 && !tallow_module_open(argv[1], &module));
  list_state(module);
  clone_and_reset(module);
  read_and_write(module);
  run_at_once(module);
  save_and_outlive(module, argv[2]);
  return EXIT_SUCCESS;
}
