// Runs the threads of a block as fibers. Each warp runs as far as it can before the next starts,
// which is the schedule that is least kind to a missing barrier.
#undef _FORTIFY_SOURCE // its longjmp refuses to change stacks
#include "Machine.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { STACK_BYTES = 512 * 1024 };

typedef enum { READY, AT_WARP, AT_BARRIER, DONE } FiberState;

typedef struct {
  jmp_buf resume; // swapcontext would make a system call at every switch
  void *stack;
  bool is_parked; // between kernels, so that it can be resumed for the next
  FiberState state;
} Fiber;

static struct {
  const Launch *launch;
  uint32_t block;
  int threads, current;
  Fiber fibers[MAX_THREADS];
  Execution *waiting[MAX_THREADS];
  int arrivals[MAX_THREADS / WARP];
  jmp_buf scheduler, escape;
  char *error;
} machine;

const Launch *current_launch(void) { return machine.launch; }
int thread_number(void) { return machine.current; }
uint32_t block_number(void) { return machine.block; }

_Noreturn void fault(const char *format, ...) {
  int used = snprintf(machine.error, MESSAGE_BYTES,
                      "%.200s, block %u, thread %d: ", machine.launch->kernel->name, machine.block,
                      machine.current);
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(machine.error + used, (size_t)(MESSAGE_BYTES - used), format, arguments);
  va_end(arguments);
  _longjmp(machine.escape, 1);
}

static void suspend(FiberState state) {
  Fiber *fiber = &machine.fibers[machine.current];
  fiber->state = state;
  fiber->is_parked = state == DONE;
  if (!_setjmp(fiber->resume))
    _longjmp(machine.scheduler, 1);
}

static void run_kernels(void) {
  for (;;) {
    suspend(DONE);
    machine.launch->kernel->run(machine.launch->parameter);
  }
}

// A fiber that a fault left in the middle of a kernel starts afresh too.
static void park_fiber(int thread) {
  Fiber *fiber = &machine.fibers[thread];
  machine.current = thread;
  if (!fiber->stack)
    fiber->stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ucontext_t context;
  if (fiber->stack == MAP_FAILED || getcontext(&context))
    abort();
  context.uc_stack = (stack_t){.ss_sp = fiber->stack, .ss_size = STACK_BYTES};
  context.uc_link = NULL;
  makecontext(&context, run_kernels, 0);
  if (!_setjmp(machine.scheduler))
    setcontext(&context);
}

static void resume(int thread) {
  machine.current = thread;
  machine.fibers[thread].is_parked = false;
  if (!_setjmp(machine.scheduler))
    _longjmp(machine.fibers[thread].resume, 1);
}

void block_barrier(void) { suspend(AT_BARRIER); }

void with_warp(Execution *execution, void (*work)(Execution *const lanes[WARP])) {
  int warp = machine.current / WARP;
  Execution **lanes = &machine.waiting[warp * WARP];
  machine.waiting[machine.current] = execution;
  if (++machine.arrivals[warp] < WARP) {
    suspend(AT_WARP);
    return;
  }
  machine.arrivals[warp] = 0;
  for (int lane = 0; lane < WARP; lane++) {
    if (lanes[lane]->site != execution->site)
      fault("the lanes of a warp are at different instructions: %s", execution->text);
    machine.fibers[warp * WARP + lane].state = READY;
  }
  work(lanes);
}

static void run_warp(int warp) {
  int end = (warp + 1) * WARP < machine.threads ? (warp + 1) * WARP : machine.threads;
  for (bool has_run = true; has_run;) {
    has_run = false;
    for (int thread = end - 1; thread >= warp * WARP; thread--)
      if (machine.fibers[thread].state == READY) {
        resume(thread);
        has_run = true;
      }
  }
  if (machine.arrivals[warp])
    fault("only %d lanes of the warp reach an instruction that needs all", machine.arrivals[warp]);
}

// Lets the threads past their barrier, and says whether they were at one.
static bool open_barrier(void) {
  int waiting = 0;
  for (int thread = 0; thread < machine.threads; thread++)
    if (machine.fibers[thread].state == AT_BARRIER) {
      machine.fibers[thread].state = READY;
      waiting++;
    }
  if (waiting && waiting < machine.threads)
    fault("only %d of %d threads reach a barrier", waiting, machine.threads);
  order_shared_memory();
  return waiting;
}

static void run_block(void) {
  const Launch *launch = machine.launch;
  int warps = (machine.threads + WARP - 1) / WARP;
  reset_shared_memory(launch->shared_bytes);
  for (int thread = 0; thread < machine.threads; thread++) {
    if (!machine.fibers[thread].is_parked)
      park_fiber(thread);
    machine.fibers[thread].state = READY;
    machine.arrivals[thread / WARP] = 0;
  }
  do {
    for (int warp = 0; warp < warps; warp++)
      run_warp(warp);
  } while (open_barrier());
}

bool run_launch(const Launch *launch, char error[MESSAGE_BYTES]) {
  machine.launch = launch;
  machine.error = error;
  machine.threads = (int)launch->threads;
  if (_setjmp(machine.escape))
    return false;
  // Backwards, since a kernel must not count on the order of its blocks.
  for (machine.block = launch->blocks; machine.block--;)
    run_block();
  return true;
}
