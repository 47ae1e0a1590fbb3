// A GPU made of host code: it runs a kernel's LLVM IR with a fiber for each thread, and reports
// what would be undefined on the real thing. The caller runs one launch at a time.
#ifndef TALLOW_TEST_MACHINE_H
#define TALLOW_TEST_MACHINE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

enum {
  WARP = 32,
  MAX_THREADS = 1024,
  MAX_SHARED_BYTES = 227 * 1024,
  MAX_PARAMETER_BYTES = 4096,
  MAX_OPERANDS = 144, // of an instruction
  MESSAGE_BYTES = 512,
};

//===- Code (Retarget.c) ----------------------------------------------------------------------===//

typedef struct {
  char *name;
  void (*run)(const void *parameter); // its only one, which a real kernel takes by value
  uint32_t parameter_bytes, max_threads, max_shared_bytes;
} MockKernel;

typedef struct {
  void *jit;
  MockKernel *kernels;
  int kernel_count;
} MockProgram;

// Compiles NVVM's LLVM IR for the host. On failure it fills in `error`, and `free_program` follows.
bool compile_program(const char *ir, size_t bytes, MockProgram *program, char error[MESSAGE_BYTES]);
void free_program(MockProgram *program);

//===- Threads (Threads.c) --------------------------------------------------------------------===//

typedef struct {
  const MockKernel *kernel;
  uint32_t blocks, threads, shared_bytes;
  _Alignas(16) char parameter[MAX_PARAMETER_BYTES];
} Launch;

// False after a fault, which is described in `error`.
bool run_launch(const Launch *launch, char error[MESSAGE_BYTES]);

// The rest of this file is for the code that a thread runs.
_Noreturn void fault(const char *format, ...) __attribute__((format(printf, 1, 2)));
const Launch *current_launch(void);
int thread_number(void); // in its block
uint32_t block_number(void);
void block_barrier(void);

// An operand of an instruction. One that is narrower lies in the first bytes.
typedef union {
  uint64_t address;
  uint32_t word;
  float real;
  double wide;
} Operand;

// One thread's execution of an NVVM intrinsic or of inline PTX.
typedef struct {
  const char *text; // the intrinsic's name, or the PTX
  uint64_t site;    // differs between any two instructions of a kernel
  Operand operands[MAX_OPERANDS];
  uint32_t results[MAX_OPERANDS];
} Execution;

// Waits until the whole warp has reached this instruction. The last lane runs `work` for all.
void with_warp(Execution *execution, void (*work)(Execution *const lanes[WARP]));

//===- Memory (Memory.c, Shared.c) ------------------------------------------------------------===//

// Device addresses are not host addresses, so host code that follows one crashes, as it would.
uint64_t device_allocate(size_t bytes); // 0 if there is no room
bool device_free(uint64_t address);
void *device_bytes(uint64_t address, size_t bytes); // null unless one allocation holds them all

typedef enum { READ, WRITE, ATOMIC } AccessKind;
// Each checks a thread's access, and gives the host's address for it.
void *global_access(uint64_t address, uint32_t bytes, uint32_t alignment, AccessKind access);
void *generic_access(uint64_t address, uint32_t bytes, uint32_t alignment, AccessKind access);
void *shared_access(uint64_t address, uint32_t bytes, uint32_t alignment, AccessKind access);

void reset_shared_memory(uint32_t bytes); // for a new block
void order_shared_memory(void);           // at a barrier
const void *shared_for_warp(uint64_t address, uint32_t bytes);

// Copies reach shared memory as late as they may, which is when their thread waits for them.
void begin_copy(uint64_t to, uint64_t from, uint32_t bytes, uint32_t source_bytes);
void commit_copies(void);
void wait_for_copies(uint32_t groups_left);

// A warpgroup's MMA reads shared memory at any time until the warp waits for it.
void fence_async_proxy(void);
const void *begin_async_read(uint64_t address); // of 16 bytes
void commit_async_reads(void);
void wait_for_async_reads(uint32_t groups_left);

//===- Instructions (Instructions.c, Matrices.c, Arithmetic.c) --------------------------------===//

typedef void Instruction(Execution *execution);
Instruction *find_instruction(const char *text);      // or null
Instruction *find_inline_arithmetic(const char *ptx); // or null
// A C function with the intrinsic's own signature, or null.
void *find_arithmetic(const char *intrinsic);

Instruction load_matrices, multiply_in_warp, multiply_tf32_in_warp, multiply_in_warpgroup;

// What has run, for tests to read.
typedef struct {
  int64_t launches, graph_launches, graphs_built, graph_updates, waits, host_copy_bytes;
  int64_t warp_mmas, tf32_mmas, warpgroup_mmas, async_copies, bank_conflicts;
  int64_t live_allocations;
} Counters;
__attribute__((visibility("default"))) extern Counters mock_counters;

#endif
