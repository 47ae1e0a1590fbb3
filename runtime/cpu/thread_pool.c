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

static void take_tasks(Team *team, int member) {
  const Job *job = &team->job;
  char *scratch = job->scratch + member * job->scratch_bytes;
  for (int i = 0; i < team->threads; i++) {
    Share *share = &team->shares[(member + i) % team->threads];
    for (int64_t left = tasks_left(share); left > 0; left = tasks_left(share)) {
      int64_t batch = left / BATCHES_OF_REST > team->batch ? left / BATCHES_OF_REST : team->batch;
      int64_t begin = atomic_fetch_add_explicit(&share->next, batch, memory_order_relaxed);
      int64_t end = begin + batch < share->end ? begin + batch : share->end;
      const char *error = begin < end ? job->kernel(job->arguments, begin, end, scratch) : NULL;
      if (error)
        team->error = error;
    }
  }
}

// A worker declares itself busy before it checks that the job is still open, and the leader closes
// the job before it waits for the busy ones. So the leader never waits for a thread that has not
// been scheduled yet, and no worker touches a job that is over.
static void serve(void *data) {
  Team *team = data;
  int member = ++team->members;
  int64_t served = 0;
  for (int spins = 0;; wait_a_moment(&spins)) {
    int64_t phase = team->phase;
    if (phase < 0)
      return;
    if (phase == served || phase % 2 == 0)
      continue;
    team->busy++;
    if (team->phase == phase)
      take_tasks(team, member);
    team->busy--;
    served = phase;
    spins = 0;
  }
}

// OpenMP ends the process if it cannot make a thread, as under a cap on memory.
static bool has_room_for_stacks(Team *team) {
  if (team->threads <= team->threads_with_room)
    return true;
  pthread_attr_t defaults;
  size_t bytes = 0;
  pthread_attr_init(&defaults);
  pthread_attr_getstacksize(&defaults, &bytes);
  pthread_attr_destroy(&defaults);
  bytes *= (size_t)team->threads;
  void *room =
      mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (room == MAP_FAILED)
    return false;
  munmap(room, bytes);
  team->threads_with_room = team->threads;
  return true;
}

void team_begin(Team *team, int threads) {
  threads = threads > 0 ? threads : tallow_default_threads();
  team->threads = threads < MAX_THREADS ? threads : MAX_THREADS;
  team->is_started = false;
}

const char *team_run(Team *team, Job job) {
  if (job.tasks <= 0)
    return NULL;
  if (team->threads == 1 || job.tasks == 1 || job.tasks < MIN_SHARED_CYCLES / job.cost ||
      !has_room_for_stacks(team))
    return job.kernel(job.arguments, 0, job.tasks, job.scratch);
  if (!team->is_started) {
    team->phase = team->members = team->busy = 0;
    team->is_started = true;
    team->workers = start_workers(serve, team, team->threads - 1);
  }
  team->job = job;
  team->error = NULL;
  int64_t each = (job.tasks + team->threads - 1) / team->threads;
  team->batch = BATCH_CYCLES / job.cost < each ? BATCH_CYCLES / job.cost + 1 : each;
  for (int i = 0; i < team->threads; i++) {
    atomic_store_explicit(&team->shares[i].next, i * each, memory_order_relaxed);
    team->shares[i].end = (i + 1) * each < job.tasks ? (i + 1) * each : job.tasks;
  }
  team->phase++;
  take_tasks(team, 0);
  team->phase++;
  for (int spins = 0; team->busy;)
    wait_a_moment(&spins);
  return team->error;
}

void team_end(Team *team) {
  if (!team->is_started)
    return;
  team->phase = -1;
  join_workers(team->workers);
}
