// The table of dot instructions.
#include "Target/Description/Dots.h"

#include <string.h>

// The best first.
static const Dot dots[] = {
    {VPDPBUSD, "avx512vnni", 64, MIXED_QUADS, .intrinsic = "llvm.x86.avx512.vpdpbusd.512"},
    {VPDPBUSD, "avxvnni", 32, MIXED_QUADS, .intrinsic = "llvm.x86.avx512.vpdpbusd.256"},
    {VPMADDUBSW, "avx512bw", 64, PAIRS_OF_BYTES, "llvm.x86.avx512.pmaddubs.w.512",
     .spare_registers = 6},
    {VPMADDUBSW, "avx2", 32, PAIRS_OF_BYTES, "llvm.x86.avx2.pmadd.ub.sw", .spare_registers = 4},
    {VPMADDWD, "avx512bw", 64, PAIRS_OF_WORDS, "llvm.x86.avx512.pmaddw.d.512",
     .spare_registers = 3},
    {VPMADDWD, "avx2", 32, PAIRS_OF_WORDS, "llvm.x86.avx2.pmadd.wd", .spare_registers = 2},
    {VPMADDWD, "sse2", 16, PAIRS_OF_WORDS, "llvm.x86.sse2.pmadd.wd", .spare_registers = 4},
    {USDOT, "i8mm", 16, MIXED_QUADS, .intrinsic = "llvm.aarch64.neon.usdot"},
    {SDOT, "dotprod", 16, SIGNED_QUADS, "llvm.aarch64.neon.sdot", .spare_registers = 4},
    {PORTABLE, .form = AS_WRITTEN},
};

int pairs_that_fit(int64_t greatest) { return (int)(INT16_MAX / greatest); }

const Dot *find_dot(Builder *b, const CpuTarget *target, int instruction, int64_t greatest) {
  for (const Dot *dot = dots; dot != dots + COUNT(dots); dot++)
    if ((!instruction || instruction == (int)dot->instruction) &&
        (!dot->needs ||
         (has_features(b, target, dot->needs) && dot->vector_bytes == target->vector_bytes)) &&
        (dot->form != PAIRS_OF_BYTES || pairs_that_fit(greatest)))
      return dot;
  return NULL;
}

const Dot *dot_with_intrinsic(const char *name) {
  for (const Dot *dot = dots; dot != dots + COUNT(dots); dot++)
    if (dot->intrinsic && strcmp(name, dot->intrinsic) == 0)
      return dot;
  return NULL;
}
