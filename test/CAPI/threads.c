// Eight threads compile and call at once, from the first use of the library on. Each has modules of
// its own, and all share one.
// RUN: test-threads %t
#include "Check.h"

#include <limits.h>
#include <pthread.h>

enum { THREADS = 8, CALLS = 10, SHARED_LENGTH = 1 << 17 }; // which is enough to start a team

typedef struct {
  const char *prefix;
  pthread_barrier_t barrier;
  TallowModule *module;
} Shared;

typedef struct {
  Shared *shared;
  int number;
} Worker;

static void refuse_alone(int number) {
  char name[32], text[96];
  (void)snprintf(name, sizeof name, "worker%d", number);
  (void)snprintf(text, sizeof text, "func.func private @f(!torch.%s)", name);
  TallowProgram *program = tallow_program_create();
  CHECK(!parse(program, text) && reports(program, name));
  tallow_program_free(program);
  TallowModule *module = NULL;
  CHECK(tallow_module_open(name, &module) && strstr(tallow_last_error(), name));
}

static void *work(void *data) {
  const Worker *worker = data;
  Shared *shared = worker->shared;
  float weight = (float)worker->number + 2;
  char path[PATH_MAX];
  for (int round = 0; round < 2; round++) {
    (void)snprintf(path, sizeof path, "%s.%d.%d.so", shared->prefix, worker->number, round);
    pthread_barrier_wait(&shared->barrier);
    TallowModule *own = compile_scaling(path, weight);
    refuse_alone(worker->number);
    for (int i = 0; i < CALLS; i++) {
      call_scaling(own, weight, 1 + i, 1);
      if (round)
        call_scaling(shared->module, 2, SHARED_LENGTH + worker->number, 1 + i % 2);
    }
    if (!round && !worker->number)
      shared->module = own;
    else
      tallow_module_free(own);
  }
  return NULL;
}

int main(int argc, char **argv) {
  CHECK(argc == 2);
  Shared shared = {argv[1]};
  pthread_barrier_init(&shared.barrier, NULL, THREADS);
  Worker workers[THREADS];
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++) {
    workers[i] = (Worker){&shared, i};
    CHECK(!pthread_create(&threads[i], NULL, work, &workers[i]));
  }
  for (int i = 0; i < THREADS; i++)
    CHECK(!pthread_join(threads[i], NULL));
  tallow_module_free(shared.module);
  return EXIT_SUCCESS;
}
