// The tensor core instructions, with the layouts of their fragments as the PTX ISA defines them.
// A lane is in group lane / 4, which selects rows, and at place lane % 4, which selects columns.
#include "Machine.h"

#include <stdlib.h>
#include <string.h>

enum { MMA_K = 16, ROW_BYTES = 16, BANK_BYTES = 128, MAX_COLUMNS = 256 };

static float half_value(uint16_t bits, bool is_bf16) {
  union {
    uint32_t word;
    float real;
  } value = {(uint32_t)bits << 16};
  if (is_bf16)
    return value.real;
  bool is_special = (bits & 0x7C00) == 0x7C00;
  value.word = (bits & 0x8000U) << 16 | (bits & 0x7FFFU) << 13 | (is_special ? 0x7F800000 : 0);
  return value.real * 0x1p112F; // the difference of the exponents' biases
}

static uint16_t half_in(uint32_t word, int half) { return (uint16_t)(word >> (16 * half)); }

//===- ldmatrix.x4 ----------------------------------------------------------------------------===//

// Eight lanes give the rows of each 8x8 matrix. Those are fetched together, so they conflict unless
// they lie in different banks.
static void load_for_warp(Execution *const lanes[WARP]) {
  bool transposes = strstr(lanes[0]->text, ".trans");
  for (int matrix = 0; matrix < 4; matrix++) {
    uint16_t rows[8][8];
    unsigned banks = 0;
    for (int row = 0; row < 8; row++) {
      uint64_t address = lanes[8 * matrix + row]->operands[0].address;
      memcpy(rows[row], shared_for_warp(address, ROW_BYTES), ROW_BYTES);
      banks |= 1U << (address % BANK_BYTES / ROW_BYTES);
    }
    mock_counters.bank_conflicts += 8 - __builtin_popcount(banks);
    for (int lane = 0; lane < WARP; lane++) {
      int row = lane / 4;
      int column = lane % 4 * 2;
      uint32_t low = transposes ? rows[column][row] : rows[row][column];
      uint32_t high = transposes ? rows[column + 1][row] : rows[row][column + 1];
      lanes[lane]->results[matrix] = low | high << 16;
    }
  }
}

void load_matrices(Execution *execution) { with_warp(execution, load_for_warp); }

//===- mma.m16n8k16 ---------------------------------------------------------------------------===//

// Accumulator `i` of a lane is operand `first + i`. Both kinds of MMA lay them out alike.
static void accumulate(Execution *const lanes[WARP], float a[16][MMA_K], float b[][MMA_K],
                       int columns, int first) {
  for (int lane = 0; lane < WARP; lane++)
    for (int i = 0; i < columns / 2; i++) {
      int row = lane / 4 + i / 2 % 2 * 8;
      int column = i / 4 * 8 + lane % 4 * 2 + i % 2;
      double sum = lanes[lane]->operands[first + i].real;
      for (int k = 0; k < MMA_K; k++)
        sum += (double)a[row][k] * b[column][k];
      lanes[lane]->results[i] = (Operand){.real = (float)sum}.word;
    }
}

static void multiply_fragments(Execution *const lanes[WARP]) {
  bool is_bf16 = strstr(lanes[0]->text, "bf16");
  float a[16][MMA_K];
  float b[8][MMA_K];
  for (int lane = 0; lane < WARP; lane++) {
    const Operand *operands = lanes[lane]->operands;
    int k = lane % 4 * 2;
    for (int i = 0; i < 8; i++)
      a[lane / 4 + i / 2 % 2 * 8][k + i % 2 + i / 4 * 8] =
          half_value(half_in(operands[i / 2].word, i % 2), is_bf16);
    for (int i = 0; i < 4; i++)
      b[lane / 4][k + i % 2 + i / 2 * 8] =
          half_value(half_in(operands[4 + i / 2].word, i % 2), is_bf16);
  }
  accumulate(lanes, a, b, 8, 6);
  mock_counters.warp_mmas++;
}

void multiply_in_warp(Execution *execution) { with_warp(execution, multiply_fragments); }

//===- mma.m16n8k8, of TF32 -------------------------------------------------------------------===//

// It ignores the last 13 bits of each operand.
static float tf32_value(Operand x) { return (Operand){.word = x.word & ~0x1FFFU}.real; }

static void multiply_tf32_fragments(Execution *const lanes[WARP]) {
  float a[16][MMA_K] = {0};
  float b[8][MMA_K] = {0};
  for (int lane = 0; lane < WARP; lane++) {
    const Operand *operands = lanes[lane]->operands;
    for (int i = 0; i < 4; i++)
      a[lane / 4 + i % 2 * 8][lane % 4 + i / 2 * 4] = tf32_value(operands[i]);
    for (int i = 0; i < 2; i++)
      b[lane / 4][lane % 4 + i * 4] = tf32_value(operands[4 + i]);
  }
  accumulate(lanes, a, b, 8, 6);
  mock_counters.tf32_mmas++;
}

void multiply_tf32_in_warp(Execution *execution) { with_warp(execution, multiply_tf32_fragments); }

//===- wgmma.m64nNk16, with both operands in shared memory ------------------------------------===//

// Reads rows `first` onwards of the matrix behind a descriptor with the 128-byte swizzle.
static void read_described(uint64_t descriptor, bool is_transposed, bool is_bf16, int first,
                           int count, float matrix[][MMA_K]) {
  uint64_t start = (descriptor & 0x3FFF) << 4;
  uint64_t leading = (descriptor >> 16 & 0x3FFF) << 4;
  uint64_t stride = (descriptor >> 32 & 0x3FFF) << 4;
  if (descriptor >> 46 != 1 << 16 || start / BANK_BYTES % 8)
    fault("the descriptor %#llx is not an aligned one with the 128-byte swizzle",
          (unsigned long long)descriptor);
  for (int row = 0; row < count; row += is_transposed ? 8 : 1)
    for (int k = 0; k < MMA_K; k += is_transposed ? 1 : 8) {
      uint64_t i = (uint64_t)first + row;
      uint64_t address = is_transposed
                             ? i % 64 * 2 + i / 64 * leading + k % 8 * 128 + k / 8 * stride
                             : i % 8 * 128 + i / 8 * stride + k * 2;
      address += start;
      const uint16_t *chunk = begin_async_read(address ^ (address >> 3 & 0x70));
      for (int j = 0; j < 8; j++)
        *(is_transposed ? &matrix[row + j][k] : &matrix[row][k + j]) =
            half_value(chunk[j], is_bf16);
    }
}

// The operands are the two descriptors and the two transposition flags, after the accumulators.
static void multiply_described(Execution *const lanes[WARP]) {
  const char *text = lanes[0]->text;
  bool is_bf16 = strstr(text, "bf16");
  int columns = (int)strtol(strstr(text, "m64n") + strlen("m64n"), NULL, 10);
  const Operand *rest = lanes[0]->operands + columns / 2;
  for (int lane = 0; lane < WARP; lane++)
    for (int i = 0; i < 2; i++)
      if (lanes[lane]->operands[columns / 2 + i].address != rest[i].address)
        fault("the lanes of a warp give different descriptors");
  float a[16][MMA_K];
  float b[MAX_COLUMNS][MMA_K];
  read_described(rest[0].address, rest[2].word, is_bf16, thread_number() / WARP % 4 * 16, 16, a);
  read_described(rest[1].address, rest[3].word, is_bf16, 0, columns, b);
  accumulate(lanes, a, b, columns, 0);
  mock_counters.warpgroup_mmas++;
}

void multiply_in_warpgroup(Execution *execution) { with_warp(execution, multiply_described); }
