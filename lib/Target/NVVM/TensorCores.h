// The kernels for f16 and bf16 that run on tensor cores. Each is a hook of GpuTarget.
#ifndef TALLOW_TARGET_NVVM_TENSORCORES_H
#define TALLOW_TARGET_NVVM_TENSORCORES_H

#include "Target/GPU/Target.h"

void emit_mma_matmul(GpuMatmul *p);      // Matmul.c
void emit_flash_attention(Attention *a); // FlashAttention.c

#endif
