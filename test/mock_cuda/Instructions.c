// The NVVM intrinsics and inline PTX that kernels use, as C functions.
#include "Machine.h"

#include <math.h>
#include <string.h>

static void read_thread(Execution *execution) { execution->results[0] = (uint32_t)thread_number(); }
static void read_block(Execution *execution) { execution->results[0] = block_number(); }

static void barrier(Execution *execution) {
  (void)execution;
  block_barrier();
}

static void nothing(Execution *execution) { (void)execution; }

// An empty piece of PTX, which only keeps its operands in place.
static void pass_through(Execution *execution) {
  for (int i = 0; i < MAX_OPERANDS; i++)
    execution->results[i] = execution->operands[i].word;
}

//===- Warps ----------------------------------------------------------------------------------===//

static void shuffle_lanes(Execution *const lanes[WARP]) {
  for (uint32_t lane = 0; lane < WARP; lane++) {
    const Operand *operands = lanes[lane]->operands;
    if (operands[0].word != UINT32_MAX || operands[3].word != WARP - 1)
      fault("shuffles are only emulated for whole warps");
    lanes[lane]->results[0] = lanes[lane ^ operands[2].word % WARP]->operands[1].word;
  }
}

static void shuffle(Execution *execution) { with_warp(execution, shuffle_lanes); }

//===- Asynchronous work ----------------------------------------------------------------------===//

static void copy_async(Execution *execution) {
  begin_copy(execution->operands[0].address, execution->operands[1].address, 16,
             execution->operands[2].word);
}

static void commit_copy_group(Execution *execution) {
  (void)execution;
  commit_copies();
}

static void wait_for_copy_groups(Execution *execution) {
  wait_for_copies(execution->operands[0].word);
}

static void fence_proxy(Execution *execution) {
  (void)execution;
  fence_async_proxy();
}

static void commit_for_warp(Execution *const lanes[WARP]) {
  (void)lanes;
  commit_async_reads();
}

static void wait_for_warp(Execution *const lanes[WARP]) {
  wait_for_async_reads(lanes[0]->operands[0].word);
}

static void commit_mmas(Execution *execution) { with_warp(execution, commit_for_warp); }
static void wait_for_mmas(Execution *execution) { with_warp(execution, wait_for_warp); }

//===- Arithmetic -----------------------------------------------------------------------------===//

static uint32_t rounded_to_bf16(Operand x) {
  return isnan(x.real) ? 0x7FFF : (x.word + 0x7FFF + (x.word >> 16 & 1)) >> 16;
}

static uint32_t rounded_to_f16(Operand x) {
  union {
    _Float16 real;
    uint16_t bits;
  } half = {(_Float16)x.real};
  return half.bits;
}

// The first operand goes to the upper half.
static void pack_halves(Execution *execution) {
  uint32_t (*rounded)(Operand) = strstr(execution->text, "bf16") ? rounded_to_bf16 : rounded_to_f16;
  execution->results[0] = rounded(execution->operands[0]) << 16 | rounded(execution->operands[1]);
}

//===- Tables ---------------------------------------------------------------------------------===//

static const struct {
  const char *prefix;
  Instruction *run;
} instructions[] = {
    {"llvm.nvvm.read.ptx.sreg.tid.x", .run = read_thread},
    {"llvm.nvvm.read.ptx.sreg.ctaid.x", .run = read_block},
    {"llvm.nvvm.barrier.cta.sync.aligned.all", .run = barrier},
    {"llvm.nvvm.shfl.sync.bfly.", .run = shuffle},
    {"llvm.nvvm.cp.async.cg.shared.global.16.s", .run = copy_async},
    {"llvm.nvvm.cp.async.commit.group", .run = commit_copy_group},
    {"llvm.nvvm.cp.async.wait.group", .run = wait_for_copy_groups},
    {"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4.", .run = load_matrices},
    {"llvm.nvvm.mma.m16n8k16.row.col.f32.f32", .run = multiply_in_warp},
    {"llvm.nvvm.mma.m16n8k16.row.col.bf16", .run = multiply_in_warp},
    {"llvm.nvvm.mma.m16n8k8.row.col.tf32", .run = multiply_tf32_in_warp},
    {"llvm.nvvm.fence.proxy.async", .run = fence_proxy},
    {"llvm.nvvm.wgmma.fence.sync.aligned", .run = nothing},
    {"llvm.nvvm.wgmma.commit_group.sync.aligned", .run = commit_mmas},
    {"llvm.nvvm.wgmma.wait_group.sync.aligned", .run = wait_for_mmas},
    {"wgmma.mma_async.sync.aligned.m64n", .run = multiply_in_warpgroup},
    {"llvm.nvvm.ff2f16x2.rn", .run = pack_halves},
    {"llvm.nvvm.ff2bf16x2.rn", .run = pack_halves},
};

Instruction *find_instruction(const char *text) {
  for (int i = 0; i < COUNT(instructions); i++)
    if (strncmp(text, instructions[i].prefix, strlen(instructions[i].prefix)) == 0)
      return instructions[i].run;
  return *text ? find_inline_arithmetic(text) : pass_through;
}
