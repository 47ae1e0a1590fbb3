// Shares a kernel's tasks among threads.
#include "cpu/thread_pool.h"

#include "tallow/runtime.h"

#include <pthread.h>
#include <sched.h>
#include <stddef.h>
#include <sys/mman.h>

enum {
  MIN_SHARED_CYCLES = 8000, // less work is done before another thread could have joined
  // Batches shrink towards the end of a share, so that there are few, yet all threads end together.
  BATCHES_OF_REST = 4,
  BATCH_CYCLES = 10000, // the least
  SPINS_BEFORE_YIELDING = 2000,
};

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

static int64_t tasks_left(Share *share) {
  return share->end - atomic_load_explicit(&share->next, memory_order_relaxed);
}

static void take_tasks(ThreadPool *pool, int thread) {
  const Job *job = &pool->job;
  char *scratch = job->scratch + thread * job->scratch_bytes;
  for (int i = 0; i < pool->threads; i++) {
    Share *share = &pool->shares[(thread + i) % pool->threads];
    for (int64_t left = tasks_left(share); left > 0; left = tasks_left(share)) {
      int64_t batch = left / BATCHES_OF_REST > pool->batch ? left / BATCHES_OF_REST : pool->batch;
      int64_t begin = atomic_fetch_add_explicit(&share->next, batch, memory_order_relaxed);
      int64_t end = begin + batch < share->end ? begin + batch : share->end;
      const char *error = begin < end ? job->kernel(job->arguments, begin, end, scratch) : NULL;
      if (error)
        pool->error = error;
    }
  }
}

// A worker declares itself busy before it checks that the job is still open, and the leader closes
// the job before it waits for the busy ones. So the leader never waits for a thread that has not
// been scheduled yet, and no worker touches a job that is over.
static void serve(void *data) {
  ThreadPool *pool = data;
  int thread = ++pool->joined;
  int64_t served = 0;
  for (int spins = 0;; wait_a_moment(&spins)) {
    int64_t phase = pool->phase;
    if (phase < 0)
      return;
    if (phase == served || phase % 2 == 0)
      continue;
    pool->busy++;
    if (pool->phase == phase)
      take_tasks(pool, thread);
    pool->busy--;
    served = phase;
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

const char *thread_pool_run(ThreadPool *pool, Job job) {
  if (job.tasks <= 0)
    return NULL;
  if (pool->threads == 1 || !is_worth_sharing(&job) || !has_room_for_stacks(pool))
    return job.kernel(job.arguments, 0, job.tasks, job.scratch);
  if (!pool->is_started) {
    pool->phase = pool->joined = pool->busy = 0;
    pool->is_started = true;
    pool->workers = start_workers(serve, pool, pool->threads - 1);
  }
  pool->job = job;
  pool->error = NULL;
  int64_t each = (job.tasks + pool->threads - 1) / pool->threads;
  pool->batch = BATCH_CYCLES / job.cost < each ? BATCH_CYCLES / job.cost + 1 : each;
  for (int i = 0; i < pool->threads; i++) {
    atomic_store_explicit(&pool->shares[i].next, i * each, memory_order_relaxed);
    pool->shares[i].end = (i + 1) * each < job.tasks ? (i + 1) * each : job.tasks;
  }
  pool->phase++;
  take_tasks(pool, 0);
  pool->phase++;
  for (int spins = 0; pool->busy;)
    wait_a_moment(&spins);
  return pool->error;
}

void thread_pool_end(ThreadPool *pool) {
  if (!pool->is_started)
    return;
  pool->phase = -1;
  join_workers(pool->workers);
}
