// Starts and joins OpenMP's threads, in a process that may fork or may have been forked.
#include "base/openmp.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

// This pair, unlike the pragma, lets the calling thread carry on with its own code in between.
void GOMP_parallel_start(void (*function)(void *), void *data, unsigned threads);
void GOMP_parallel_end(void);
int omp_pause_resource_all(int kind);

enum {
  OMP_PAUSE_SOFT = 1,
  STAT_FLAGS_FIELD = 7,  // of /proc/self/stat, counted from the one after the name
  FORKED_NO_EXEC = 0x40, // the kernel's PF_FORKNOEXEC
};

// The process was forked before this library was loaded, so nothing released the pool of the thread
// that became its first. Whether that thread had one cannot be told.
static bool first_pool_may_be_stale;
static _Thread_local bool forks_stale_pool;

// A thread that lends its own pool to the first thread, which alone uses these fields.
static struct {
  bool exists, is_busy;
  sem_t started, ended;
  void (*work)(void *);
  void *data;
  int count;
} deputy;

static bool pool_may_be_stale(void) {
  return first_pool_may_be_stale && syscall(SYS_gettid) == getpid();
}

static void await(sem_t *event) {
  while (sem_wait(event)) { // a signal came
  }
}

static void *deputise(void *unused) {
  for (;;) {
    await(&deputy.started);
    GOMP_parallel_start(deputy.work, deputy.data, (unsigned)deputy.count);
    deputy.work(deputy.data);
    GOMP_parallel_end();
    sem_post(&deputy.ended);
  }
  return unused;
}

static bool has_deputy(void) {
  if (deputy.exists)
    return true;
  sem_init(&deputy.started, 0, 0);
  sem_init(&deputy.ended, 0, 0);
  pthread_t thread;
  deputy.exists = !pthread_create(&thread, NULL, deputise, NULL) && !pthread_detach(thread);
  return deputy.exists;
}

Workers start_workers(void (*work)(void *), void *data, int count) {
  if (!pool_may_be_stale()) {
    GOMP_parallel_start(work, data, (unsigned)count + 1);
    return OWN_POOL;
  }
  if (deputy.is_busy || !has_deputy())
    return NO_WORKERS;
  deputy.is_busy = true;
  deputy.work = work;
  deputy.data = data;
  deputy.count = count;
  sem_post(&deputy.started);
  return DEPUTYS_POOL;
}

void join_workers(Workers workers) {
  if (workers == OWN_POOL)
    GOMP_parallel_end();
  if (workers == DEPUTYS_POOL) {
    await(&deputy.ended);
    deputy.is_busy = false;
  }
}

void find_stale_pool(void) {
  FILE *file = fopen("/proc/self/stat", "re");
  if (!file)
    return;
  char text[256] = "";
  (void)fread(text, 1, sizeof text - 1, file);
  (void)fclose(file);
  const char *field = strrchr(text, ')');
  for (int i = 0; field && i < STAT_FLAGS_FIELD; i++)
    field = strchr(field + 1, ' ');
  first_pool_may_be_stale = field && strtoul(field, NULL, 10) & FORKED_NO_EXEC;
}

// Parent and child each make a new pool when they next need one, and PyTorch's ops work in both.
void release_pool(void) {
  forks_stale_pool = pool_may_be_stale();
  if (!forks_stale_pool)
    omp_pause_resource_all(OMP_PAUSE_SOFT);
}

void reset_pool_in_child(void) {
  first_pool_may_be_stale = forks_stale_pool;
  deputy.exists = deputy.is_busy = false;
}
