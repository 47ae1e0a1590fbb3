// Loops that keep every thread's FMA units, or the memory, as busy as they can be.
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

#if defined(__AVX512F__)
enum { LANES = 16, ACCUMULATORS = 24 };
#elif defined(__aarch64__)
enum { LANES = 4, ACCUMULATORS = 24 };
#else
enum { LANES = 8, ACCUMULATORS = 12 };
#endif
enum { STEPS = 1 << 23, STREAMS = 4 };

typedef float Vector __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float))));

typedef struct {
  const Vector *data;
  int64_t count;
  Vector sink; // so that the work is not dead
  pthread_t thread;
} Probe;

// The accumulators are independent, and outnumber the multiplications that can be in flight at
// once.
static void *multiply_and_add(void *data) {
  Probe *probe = data;
  Vector factor = probe->sink + 0.5F, accumulators[ACCUMULATORS];
  for (int i = 0; i < ACCUMULATORS; i++)
    accumulators[i] = factor + (float)i;
  for (int step = 0; step < STEPS; step++)
#pragma unroll
    for (int i = 0; i < ACCUMULATORS; i++)
      accumulators[i] = accumulators[i] * factor + factor;
  for (int i = 0; i < ACCUMULATORS; i++)
    probe->sink += accumulators[i];
  return NULL;
}

// One stream does not keep enough reads in flight.
static void *sum(void *data) {
  Probe *probe = data;
  Vector accumulators[STREAMS] = {0};
  int64_t length = probe->count / STREAMS;
  for (int64_t at = 0; at < length; at++)
#pragma unroll
    for (int i = 0; i < STREAMS; i++)
      accumulators[i] += probe->data[i * length + at];
  for (int i = 0; i < STREAMS; i++)
    probe->sink += accumulators[i];
  return NULL;
}

// Gives the number of threads that ran.
static int on_threads(void *(*work)(void *), int threads, const Vector *data, int64_t count) {
  Probe *probes = calloc((size_t)threads, sizeof *probes);
  int started = 0;
  for (; probes && started < threads; started++) {
    probes[started] = (Probe){count ? data + started * count : NULL, count};
    if (pthread_create(&probes[started].thread, NULL, work, &probes[started]))
      break;
  }
  for (int i = 0; i < started; i++)
    pthread_join(probes[i].thread, NULL);
  free(probes);
  return started;
}

// Gives the FLOPs that it did.
int64_t saturate_fma(int threads) {
  return (int64_t)on_threads(multiply_and_add, threads, NULL, 0) * STEPS * ACCUMULATORS * LANES * 2;
}

// Gives the bytes that it read.
int64_t saturate_memory(int threads, const void *data, int64_t bytes) {
  int64_t count = bytes / (int64_t)sizeof(Vector) / threads / STREAMS * STREAMS;
  return on_threads(sum, threads, data, count) * count * (int64_t)sizeof(Vector);
}
