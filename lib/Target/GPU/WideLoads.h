// Reads memory in aligned chunks of up to 16 bytes, and takes the elements apart in registers.
#ifndef TALLOW_TARGET_GPU_WIDELOADS_H
#define TALLOW_TARGET_GPU_WIDELOADS_H

#include "Target/GPU/Kernel.h"

// Between these two, an element of device memory whose place in a chunk is known comes from one
// load of that chunk, which its neighbours share. Nothing may be stored meanwhile.
void begin_wide_loads(GpuKernel *k);
void end_wide_loads(GpuKernel *k);

// Rewrites each conversion of a quantised code to f32, so that it takes one logical op on the word
// that holds the code, and one subtraction. Shifting, extending and converting take five or more.
void convert_codes_in_place(GpuKernel *k);

#endif
