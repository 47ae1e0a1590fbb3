// Shares a kernel's tasks among threads.
#include "cpu/thread_pool.h"

#include "tallow/runtime.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stddef.h>
#include <sys/mman.h>

enum {
  MIN_SHARED_CYCLES = 8000, // less work is done before another thread could have joined
  // Batches shrink towards the end of a share, so that there are few, yet all threads end together.
  BATCHES_OF_REST = 4,
  BATCH_CYCLES = 10000, // the least
  WORKER_CYCLES = 64,   // of the leader's, to offer a job to one more worker and to see it end
  REVERSED_BATCHES = 8, // for one thread
  ARGUMENT_LINES = 3,
  SPINS_BEFORE_YIELDING = 2000,
};

enum { IDLE, OFFERED, BUSY, DISMISSED }; // a worker's states

static void wait_a_moment(int *spins) {
  if (*spins >= SPINS_BEFORE_YIELDING) {
    sched_yield();
    return;
  }
  ++*spins;
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

// Where a thread's range starts. The ranges differ by one task at most.
static int64_t first_task(const ThreadPool *pool, int thread) {
  int64_t rest = pool->job.tasks % pool->width;
  return pool->job.tasks / pool->width * thread + (thread < rest ? thread : rest);
}

static int64_t tasks_left(Share *share) {
  return atomic_load_explicit(&share->left, memory_order_relaxed);
}

static void take_tasks(ThreadPool *pool, int thread, int victims) {
  const Job *job = &pool->job;
  char *scratch = job->scratch + thread * job->scratch_bytes;
  for (int i = 0, owner = thread; i <= victims;
       i++, owner = owner + 1 < pool->width ? owner + 1 : 0) {
    Share *share = &pool->shares[owner];
    for (int64_t left = tasks_left(share); left > 0; left = tasks_left(share)) {
      int64_t batch = left / BATCHES_OF_REST > pool->batch ? left / BATCHES_OF_REST : pool->batch;
      left = atomic_fetch_sub_explicit(&share->left, batch, memory_order_relaxed);
      if (left <= 0)
        break;
      batch = batch < left ? batch : left;
      int64_t begin = job->is_reversed ? first_task(pool, owner) + left - batch
                                       : first_task(pool, owner + 1) - left;
      const char *error = job->kernel(job->arguments, begin, begin + batch, scratch);
      if (error)
        pool->error = error;
    }
  }
}

static bool change_state(Share *share, int from, int to) {
  return atomic_compare_exchange_strong(&share->state, &from, to);
}

// A worker has to accept a job before the leader takes the offer back. So the leader never waits
// for a thread that has not been scheduled yet, and no worker touches a job that is over.
static void serve(void *data) {
  ThreadPool *pool = data;
  int thread = ++pool->joined;
  Share *own = &pool->shares[thread];
  for (int spins = 0;; wait_a_moment(&spins)) {
    int state = atomic_load_explicit(&own->state, memory_order_acquire);
    if (state == DISMISSED)
      return;
    if (state != OFFERED)
      continue;
    // Each of these is a miss that takes 250 ns between two dies, so they overlap.
    const char *arguments = atomic_load_explicit(&own->arguments, memory_order_relaxed);
    for (int line = 0; line < ARGUMENT_LINES; line++)
      __builtin_prefetch(arguments + (ptrdiff_t)line * TALLOW_ALIGNMENT);
    __builtin_prefetch(&pool->job);
    if (!change_state(own, OFFERED, BUSY))
      continue;
    take_tasks(pool, thread, pool->victims);
    atomic_store_explicit(&own->state, IDLE, memory_order_release);
    spins = 0;
  }
}

// OpenMP ends the process if it cannot make a thread, as under a cap on memory.
static bool has_room_for_stacks(ThreadPool *pool) {
  if (pool->threads <= pool->threads_with_room)
    return true;
  pthread_attr_t defaults;
  size_t bytes = 0;
  pthread_attr_init(&defaults);
  pthread_attr_getstacksize(&defaults, &bytes);
  pthread_attr_destroy(&defaults);
  bytes *= (size_t)pool->threads;
  void *room =
      mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (room == MAP_FAILED)
    return false;
  munmap(room, bytes);
  pool->threads_with_room = pool->threads;
  return true;
}

bool is_worth_sharing(const Job *job) {
  return job->tasks > 1 && job->tasks >= MIN_SHARED_CYCLES / job->cost;
}

void thread_pool_begin(ThreadPool *pool, int threads) {
  threads = threads > 0 ? threads : tallow_default_threads();
  pool->threads = threads < MAX_THREADS ? threads : MAX_THREADS;
  pool->is_started = false;
}

// Each worker costs the leader a little, so the best number grows as the root of the work. Looking
// into another's range is a cache miss, so a worker tries one for each batch in its own.
static void plan_job(ThreadPool *pool, Job job) {
  double cycles = (double)job.tasks * (double)job.cost;
  int width = job.tasks < pool->threads ? (int)job.tasks : pool->threads;
  if (cycles < (double)width * width * WORKER_CYCLES)
    width = (int)sqrt(cycles / WORKER_CYCLES);
  double victims = cycles / width / BATCH_CYCLES;
  pool->job = job;
  pool->width = width;
  pool->victims = victims < width - 1 ? (int)victims : width - 1;
  pool->batch = BATCH_CYCLES / job.cost + 1;
}

static void set_states(ThreadPool *pool, int state) {
  for (int i = 1; i < pool->threads; i++)
    atomic_store_explicit(&pool->shares[i].state, state, memory_order_release);
}

static const char *run_alone(Job job) {
  int64_t batch =
      job.is_reversed && is_worth_sharing(&job) ? job.tasks / REVERSED_BATCHES + 1 : job.tasks;
  const char *error = NULL;
  for (int64_t end = job.tasks; end > 0 && !error; end -= batch)
    error = job.kernel(job.arguments, end > batch ? end - batch : 0, end, job.scratch);
  return error;
}

const char *thread_pool_run(ThreadPool *pool, Job job) {
  if (job.tasks <= 0)
    return NULL;
  if (pool->threads == 1 || !is_worth_sharing(&job) || !has_room_for_stacks(pool))
    return run_alone(job);
  if (!pool->is_started) {
    set_states(pool, IDLE);
    pool->joined = 0;
    pool->error = NULL;
    pool->is_started = true;
    pool->workers = start_workers(serve, pool, pool->threads - 1);
  }
  plan_job(pool, job);
  // A range that has not been written yet looks empty, as the last job left it.
  for (int i = 0; i < pool->width; i++) {
    Share *share = &pool->shares[i];
    atomic_store_explicit(&share->left, first_task(pool, i + 1) - first_task(pool, i),
                          memory_order_relaxed);
    atomic_store_explicit(&share->arguments, job.arguments, memory_order_relaxed);
    atomic_store_explicit(&share->state, OFFERED, memory_order_release);
  }
  take_tasks(pool, 0, pool->width - 1);
  for (int i = 1, spins = 0; i < pool->width; i++) {
    Share *share = &pool->shares[i];
    for (int state = 0;
         (state = atomic_load_explicit(&share->state, memory_order_acquire)) != IDLE;)
      if (state == BUSY || !change_state(share, OFFERED, IDLE))
        wait_a_moment(&spins);
  }
  return pool->error;
}

void thread_pool_end(ThreadPool *pool) {
  if (!pool->is_started)
    return;
  set_states(pool, DISMISSED);
  join_workers(pool->workers);
}
