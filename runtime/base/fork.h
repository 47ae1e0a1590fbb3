// Keeps the runtime usable in a forked child, which has only the thread that forked.
#ifndef TALLOW_RUNTIME_BASE_FORK_H
#define TALLOW_RUNTIME_BASE_FORK_H

#include <pthread.h>
#include <stdatomic.h>

// 1 in the process that loaded the library, and one more in each child.
int process_generation(void);

// No fork happens between these two. That must be brief, and must not call the host's code.
void delay_forks(void);
void allow_forks(void);

// A mutex that a child finds unlocked, whichever thread held it. `{0}` is a new one.
typedef struct {
  pthread_mutex_t mutex;
  atomic_int generation; // in which the mutex was made
} Lock;

// One whose first use need not wait for the threads that delay forks.
static inline Lock new_lock(void) {
  return (Lock){PTHREAD_MUTEX_INITIALIZER, process_generation()};
}
void acquire_lock(Lock *lock);
void release_lock(Lock *lock);

#endif
