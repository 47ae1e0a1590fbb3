// The NVVM intrinsics, inline PTX and libdevice functions that kernels use, as C functions.
#include "Machine.h"

#include <dlfcn.h>
#include <math.h>
#include <string.h>

static void read_thread(Step *step) { step->results[0] = (uint32_t)thread_number(); }
static void read_block(Step *step) { step->results[0] = block_number(); }

static void barrier(Step *step) {
  (void)step;
  block_barrier();
}

static void nothing(Step *step) { (void)step; }

// An empty piece of PTX, which only keeps its operands in place.
static void pass_through(Step *step) {
  for (int i = 0; i < MAX_OPERANDS; i++)
    step->results[i] = step->operands[i].word;
}

//===- Warps ----------------------------------------------------------------------------------===//

static void shuffle_lanes(Step *const lanes[WARP]) {
  for (uint32_t lane = 0; lane < WARP; lane++) {
    const Operand *operands = lanes[lane]->operands;
    if (operands[0].word != UINT32_MAX || operands[3].word != WARP - 1)
      fault("shuffles are only emulated for whole warps");
    lanes[lane]->results[0] = lanes[lane ^ operands[2].word % WARP]->operands[1].word;
  }
}

static void shuffle(Step *step) { with_warp(step, shuffle_lanes); }

//===- Asynchronous work ----------------------------------------------------------------------===//

static void copy_async(Step *step) {
  begin_copy(step->operands[0].address, step->operands[1].address, 16, step->operands[2].word);
}

static void commit_copy_group(Step *step) {
  (void)step;
  commit_copies();
}

static void wait_for_copy_groups(Step *step) { wait_for_copies(step->operands[0].word); }

static void fence_proxy(Step *step) {
  (void)step;
  fence_async_proxy();
}

static void commit_for_warp(Step *const lanes[WARP]) {
  (void)lanes;
  commit_async_reads();
}

static void wait_for_warp(Step *const lanes[WARP]) {
  wait_for_async_reads(lanes[0]->operands[0].word);
}

static void commit_products(Step *step) { with_warp(step, commit_for_warp); }
static void wait_for_products(Step *step) { with_warp(step, wait_for_warp); }

//===- Arithmetic -----------------------------------------------------------------------------===//

static void approximate_exp2(Step *step) {
  float power = exp2f(step->operands[0].real);
  step->results[0] = (Operand){.real = fpclassify(power) == FP_SUBNORMAL ? 0 : power}.word;
}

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
static void pack_halves(Step *step) {
  uint32_t (*rounded)(Operand) = strstr(step->text, "bf16") ? rounded_to_bf16 : rounded_to_f16;
  step->results[0] = rounded(step->operands[0]) << 16 | rounded(step->operands[1]);
}

static float reciprocal_root_f32(float x) { return 1 / sqrtf(x); }
static double reciprocal_root_f64(double x) { return 1 / sqrt(x); }

//===- Tables ---------------------------------------------------------------------------------===//

static const struct {
  const char *prefix;
  Instruction *run;
} instructions[] = {
    {"llvm.nvvm.read.ptx.sreg.tid.x", read_thread},
    {"llvm.nvvm.read.ptx.sreg.ctaid.x", read_block},
    {"llvm.nvvm.barrier.cta.sync.aligned.all", barrier},
    {"llvm.nvvm.shfl.sync.bfly.", shuffle},
    {"llvm.nvvm.cp.async.cg.shared.global.16.s", copy_async},
    {"llvm.nvvm.cp.async.commit.group", commit_copy_group},
    {"llvm.nvvm.cp.async.wait.group", wait_for_copy_groups},
    {"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4.", load_matrices},
    {"llvm.nvvm.mma.m16n8k16.row.col.f32.f32", multiply_in_warp},
    {"llvm.nvvm.mma.m16n8k16.row.col.bf16", multiply_in_warp},
    {"llvm.nvvm.fence.proxy.async", fence_proxy},
    {"llvm.nvvm.wgmma.fence.sync.aligned", nothing},
    {"llvm.nvvm.wgmma.commit_group.sync.aligned", commit_products},
    {"llvm.nvvm.wgmma.wait_group.sync.aligned", wait_for_products},
    {"wgmma.mma_async.sync.aligned.m64n", multiply_in_warpgroup},
    {"llvm.nvvm.ex2.approx.ftz.f32", approximate_exp2},
    {"llvm.nvvm.ff2f16x2.rn", pack_halves},
    {"llvm.nvvm.ff2bf16x2.rn", pack_halves},
};

Instruction *find_instruction(const char *text) {
  for (int i = 0; i < COUNT(instructions); i++)
    if (strncmp(text, instructions[i].prefix, strlen(instructions[i].prefix)) == 0)
      return instructions[i].run;
  return *text ? NULL : pass_through;
}

// The functions of libdevice that libm lacks, or has under other names.
static const struct {
  const char *name, *alias;
  void *function;
} maths[] = {
    {"rsqrtf", .function = (void *)reciprocal_root_f32},
    {"rsqrt", .function = (void *)reciprocal_root_f64},
    {"isnand", "isnan"},
    {"isinfd", "isinf"},
    {"isfinited", "finite"},
};

void *find_maths(const char *libdevice_name) {
  const char *name = libdevice_name + strlen("__nv_");
  for (int i = 0; i < COUNT(maths); i++)
    if (strcmp(name, maths[i].name) == 0)
      return maths[i].alias ? dlsym(RTLD_DEFAULT, maths[i].alias) : maths[i].function;
  return dlsym(RTLD_DEFAULT, name);
}
