// The handlers that run around a fork, and the locks that survive one.
#include "base/fork.h"
#include "base/openmp.h"

static int generation = 1;
static pthread_rwlock_t forks = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

int process_generation(void) { return generation; }

void delay_forks(void) { pthread_rwlock_rdlock(&forks); }

void allow_forks(void) { pthread_rwlock_unlock(&forks); }

static void exclude_others(void) { pthread_rwlock_wrlock(&forks); }

static void before_fork(void) {
  release_pool();
  exclude_others();
}

static void in_child(void) {
  forks = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
  generation++;
  reset_pool_in_child();
}

__attribute__((constructor)) static void watch_forks(void) {
  find_stale_pool();
  pthread_atfork(before_fork, allow_forks, in_child);
}

void acquire_lock(Lock *lock) {
  if (lock->generation != generation) {
    exclude_others();
    if (lock->generation != generation)
      pthread_mutex_init(&lock->mutex, NULL);
    lock->generation = generation;
    allow_forks();
  }
  pthread_mutex_lock(&lock->mutex);
}

void release_lock(Lock *lock) { pthread_mutex_unlock(&lock->mutex); }
