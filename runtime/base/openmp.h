// Borrows threads from OpenMP's pool. PyTorch uses the same pool, so the two never spin on a core
// against each other.
#ifndef TALLOW_RUNTIME_BASE_OPENMP_H
#define TALLOW_RUNTIME_BASE_OPENMP_H

#include <stdbool.h>

typedef enum { NO_WORKERS, OWN_POOL, DEPUTYS_POOL } Workers;

// Starts `work` on up to `count` other threads, and lets the calling one carry on.
Workers start_workers(void (*work)(void *), void *data, int count);
void join_workers(Workers workers);

// A fork copies a thread's pool but none of its threads, and OpenMP would wait for them for ever.
// The first runs when the library is loaded, and the others on the thread that forks.
void find_stale_pool(void);
void release_pool(void);
void reset_pool_in_child(void);

#endif
