// The arithmetic instructions in which libdevice is written.
//
// An approximate one rounds its exact result toward zero. That is within the error that the PTX ISA
// allows, and differs from a correctly rounded result about half of the time, so tests notice it.
#include "Machine.h"

#include <fenv.h>
#include <math.h>
#include <string.h>

__extension__ typedef unsigned __int128 Wide;

static int32_t low_word(double x) { return (int32_t)(Operand){.wide = x}.word; }
static int32_t high_word(double x) { return (int32_t)((Operand){.wide = x}.address >> 32); }

static double from_words(uint32_t low, uint32_t high) {
  return (Operand){.address = (uint64_t)high << 32 | low}.wide;
}

//===- Exact ----------------------------------------------------------------------------------===//

static double directed_fma(int direction, double x, double y, double z, bool is_single) {
  volatile double operands[] = {x, y, z};
  fesetround(direction);
  volatile double sum = is_single ? fmaf((float)operands[0], (float)operands[1], (float)operands[2])
                                  : fma(operands[0], operands[1], operands[2]);
  fesetround(FE_TONEAREST);
  return sum;
}

static float fma_rz(float x, float y, float z) {
  return (float)directed_fma(FE_TOWARDZERO, x, y, z, true);
}

static float fma_rm(float x, float y, float z) {
  return (float)directed_fma(FE_DOWNWARD, x, y, z, true);
}

static float add_rz(float x, float y) { return fma_rz(x, 1, y); }
static float mul_rz(float x, float y) { return fma_rz(x, y, -0.0F); }
static double add_rz_f64(double x, double y) { return directed_fma(FE_TOWARDZERO, x, 1, y, false); }
static float add(float x, float y) { return x + y; }
static float multiply(float x, float y) { return x * y; }
static float divide(float x, float y) { return x / y; }
static double add_f64(double x, double y) { return x + y; }
static double multiply_f64(double x, double y) { return x * y; }
static float saturate(float x) { return fminf(fmaxf(x, 0), 1); }

static int32_t nearest_integer_f64(double x) {
  return (int32_t)fmin(fmax(rint(x), INT32_MIN), INT32_MAX);
}

static int32_t nearest_integer(float x) { return isnan(x) ? 0 : nearest_integer_f64(x); }

// Ties go away from zero.
static uint32_t to_tf32(float x) {
  enum { DROPPED = 0x1FFF };
  return isnan(x) ? INT32_MAX - DROPPED : ((Operand){.real = x}.word + DROPPED / 2 + 1) & ~DROPPED;
}

//===- Approximate ----------------------------------------------------------------------------===//

static float roughly(double exact) {
  float nearest = (float)exact;
  return isfinite(nearest) && fabsf(nearest) > fabs(exact) ? nextafterf(nearest, 0) : nearest;
}

static float flushed(float x) { return fpclassify(x) == FP_SUBNORMAL ? copysignf(0, x) : x; }

static float rough_sqrt(float x) { return roughly(sqrt((double)x)); }
static float rough_rsqrt(float x) { return roughly(1 / sqrt((double)x)); }
static float rough_exp2(float x) { return roughly(exp2((double)x)); }
static float rough_log2(float x) { return roughly(log2((double)x)); }
static float rough_rcp_ftz(float x) { return flushed(roughly(1 / (double)flushed(x))); }
static float rough_rsqrt_ftz(float x) { return rough_rsqrt(flushed(x)); }
static float rough_exp2_ftz(float x) { return flushed(rough_exp2(x)); }
static float rough_log2_ftz(float x) { return rough_log2(flushed(x)); }
static float rough_divide(float x, float y) { return x * flushed(roughly(1 / (double)y)); }
static double rough_rsqrt_f64(double x) { return 1 / sqrt(x); }

// The two that flush an f64 read and write only its upper word.
static double upper(double x) {
  return fpclassify(x) == FP_SUBNORMAL ? copysign(0, x) : from_words(0, (uint32_t)high_word(x));
}

static double rough_rcp_ftz_f64(double x) { return upper(1 / upper(x)); }

static const struct {
  const char *name; // after "llvm.nvvm."
  void *function;
} intrinsics[] = {
    {"add.rn.d", (void *)add_f64},
    {"add.rn.f", (void *)add},
    {"add.rz.d", (void *)add_rz_f64},
    {"add.rz.f", (void *)add_rz},
    {"ceil.d", (void *)ceil},
    {"ceil.f", (void *)ceilf},
    {"d2i.hi", (void *)high_word},
    {"d2i.lo", (void *)low_word},
    {"d2i.rn", (void *)nearest_integer_f64},
    {"div.approx.f", (void *)rough_divide},
    {"div.rn.f", (void *)divide},
    {"ex2.approx.f32", (void *)rough_exp2},
    {"ex2.approx.ftz.f32", (void *)rough_exp2_ftz},
    {"f2i.rn", (void *)nearest_integer},
    {"f2tf32.rna", (void *)to_tf32},
    {"fabs.f32", (void *)fabsf},
    {"fabs.f64", (void *)fabs},
    {"floor.d", (void *)floor},
    {"floor.f", (void *)floorf},
    {"fma.rm.f", (void *)fma_rm},
    {"fma.rn.d", (void *)fma},
    {"fma.rn.f", (void *)fmaf},
    {"fma.rz.f", (void *)fma_rz},
    {"fmax.d", (void *)fmax},
    {"fmax.f", (void *)fmaxf},
    {"fmin.d", (void *)fmin},
    {"fmin.f", (void *)fminf},
    {"lg2.approx.f", (void *)rough_log2},
    {"lg2.approx.ftz.f", (void *)rough_log2_ftz},
    {"lohi.i2d", (void *)from_words},
    {"mul.rn.d", (void *)multiply_f64},
    {"mul.rn.f", (void *)multiply},
    {"mul.rz.f", (void *)mul_rz},
    {"rcp.approx.ftz.d", (void *)rough_rcp_ftz_f64},
    {"round.d", (void *)rint},
    {"round.f", (void *)rintf},
    {"rsqrt.approx.d", (void *)rough_rsqrt_f64},
    {"rsqrt.approx.f", (void *)rough_rsqrt},
    {"rsqrt.approx.ftz.f", (void *)rough_rsqrt_ftz},
    {"saturate.f", (void *)saturate},
    {"sqrt.approx.f", (void *)rough_sqrt},
    {"sqrt.rn.d", (void *)sqrt},
    {"sqrt.rn.f", (void *)sqrtf},
    {"trunc.d", (void *)trunc},
    {"trunc.f", (void *)truncf},
};

void *find_arithmetic(const char *intrinsic) {
  for (int i = 0; i < COUNT(intrinsics); i++)
    if (strcmp(intrinsic + strlen("llvm.nvvm."), intrinsics[i].name) == 0)
      return intrinsics[i].function;
  return NULL;
}

//===- Inline PTX -----------------------------------------------------------------------------===//

static void inline_rcp(Execution *e) {
  e->results[0] = (Operand){.real = rough_rcp_ftz(e->operands[0].real)}.word;
}

static void inline_rsqrt_f64(Execution *e) {
  double root = upper(1 / sqrt(upper(e->operands[0].wide)));
  memcpy(e->results, &root, sizeof root);
}

// The rest reduce the angles of sines and cosines, in integers of twice a register's width.
static void give_wide(Execution *e, Wide x) { memcpy(e->results, &x, sizeof x); }
static Wide wide_at(const Execution *e, int i) {
  return (Wide)e->operands[i + 1].address << 64 | e->operands[i].address;
}

static Wide wide_product(const Execution *e) {
  return (Wide)e->operands[0].address * e->operands[1].address;
}

static void mad_32(Execution *e) {
  give_wide(e, (Wide)e->operands[0].word * e->operands[1].word + e->operands[2].word);
}

static void mad_64(Execution *e) { give_wide(e, wide_product(e) + e->operands[2].address); }
static void mul_64(Execution *e) { give_wide(e, wide_product(e)); }
static void add_128(Execution *e) { give_wide(e, wide_at(e, 0) + wide_at(e, 2)); }
static void sub_128(Execution *e) { give_wide(e, wide_at(e, 0) - wide_at(e, 2)); }

// Each piece is known by a part of its text that none below it has.
static const struct {
  const char *part;
  Instruction *run;
} pieces[] = {
    {"rcp.approx.ftz.f32", inline_rcp},
    {"rsqrt.approx.ftz.f64", inline_rsqrt_f64},
    {"$0, $2, $3, $4", mad_32},
    {"{clo,chi}", mad_64},
    {"mul.lo.u32", mul_64},
    {"\tadd.cc.u32", add_128},
    {"\tsub.cc.u32", sub_128},
};

Instruction *find_inline_arithmetic(const char *ptx) {
  for (int i = 0; i < COUNT(pieces); i++)
    if (strstr(ptx, pieces[i].part))
      return pieces[i].run;
  return NULL;
}
