// The thread pool of one call. Its threads are started at the first kernel that is worth sharing,
// and stay until the call ends, so that a kernel costs no more than a few cache misses to hand out.
#ifndef TALLOW_RUNTIME_CPU_THREAD_POOL_H
#define TALLOW_RUNTIME_CPU_THREAD_POOL_H

#include "base/openmp.h"

#include "tallow/abi.h"

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>

enum { MAX_THREADS = 256 };

typedef struct {
  TallowKernel kernel;
  const void *arguments;
  int64_t tasks, cost;
  char *scratch; // `scratch_bytes` for each thread
  int64_t scratch_bytes;
  bool is_reversed; // each thread takes the batches of its range from the end
} Job;

// One thread's cache line. No line is written by all threads, so a job's cost grows only slowly
// with their number.
typedef struct {
  // The tasks at the end of its own range that nobody has taken. Others help once they are done.
  alignas(TALLOW_ALIGNMENT) _Atomic int64_t left;
  _Atomic int state;
  _Atomic(const char *) arguments; // of the job that is on offer, to prefetch
} Share;

typedef struct {
  int threads;
  int threads_with_room; // for their stacks, as far as has been seen
  bool is_started;
  Workers workers;
  _Atomic int joined;
  _Atomic(const char *) error;
  alignas(TALLOW_ALIGNMENT) Job job;
  int width;     // the threads that share it
  int victims;   // how many others' ranges a worker helps with
  int64_t batch; // the fewest tasks that a thread takes at once
  Share shares[MAX_THREADS];
} ThreadPool;

bool is_worth_sharing(const Job *job);

void thread_pool_begin(ThreadPool *pool, int threads);
const char *thread_pool_run(ThreadPool *pool, Job job);
void thread_pool_end(ThreadPool *pool);

#endif
