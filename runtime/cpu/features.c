// Looks for the CPU features that lib/Target/LLVMCPU/Native.c lets generated code use.
#include "cpu/features.h"
#include "base/system.h"

#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>

enum { EAX, EBX, ECX, EDX };
// Vector registers are of use only if the operating system saves them. These are bits of XCR0.
enum { YMM = 0x6, ZMM = 0xe6 };

typedef struct {
  const char *name;
  unsigned leaf, word, bit, saved_registers;
} Feature;

static const Feature osxsave = {"osxsave", 1, ECX, 27};
static const Feature features[] = {
    {"sse2", 1, EDX, 26},
    {"sse3", 1, ECX, 0},
    {"ssse3", 1, ECX, 9},
    {"sse4.1", 1, ECX, 19},
    {"sse4.2", 1, ECX, 20},
    {"popcnt", 1, ECX, 23},
    {"bmi", 7, EBX, 3},
    {"bmi2", 7, EBX, 8},
    {"lzcnt", 0x80000001, ECX, 5},
    {"avx", 1, ECX, 28, YMM},
    {"f16c", 1, ECX, 29, YMM},
    {"fma", 1, ECX, 12, YMM},
    {"avx2", 7, EBX, 5, YMM},
    {"avx512f", 7, EBX, 16, ZMM},
    {"avx512dq", 7, EBX, 17, ZMM},
    {"avx512cd", 7, EBX, 28, ZMM},
    {"avx512bw", 7, EBX, 30, ZMM},
    {"avx512vl", 7, EBX, 31, ZMM},
};

static bool is_listed(const Feature *feature) {
  unsigned words[4] = {0};
  __get_cpuid_count(feature->leaf, 0, &words[EAX], &words[EBX], &words[ECX], &words[EDX]);
  return words[feature->word] >> feature->bit & 1;
}

static bool are_saved(unsigned registers) {
  unsigned saved = 0;
  if (is_listed(&osxsave))
    __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  return (saved & registers) == registers;
}

const char *cpu_architecture(void) { return "x86_64"; }

static bool has_feature(const char *name) {
  for (int i = 0; i < COUNT(features); i++)
    if (strcmp(features[i].name, name) == 0)
      return is_listed(&features[i]) && are_saved(features[i].saved_registers);
  return false;
}

#elif defined(__aarch64__)

const char *cpu_architecture(void) { return "aarch64"; }

static bool has_feature(const char *name) { return strcmp(name, "neon") == 0; }

#else
#error "Tallow runs on x86-64 and AArch64"
#endif

TallowStatus require_cpu_features(const json_t *names, const char *subject) {
  TallowStatus status = TALLOW_OK;
  for (size_t i = 0; i < json_array_size(names); i++) {
    const char *name = json_string_value(json_array_get(names, i));
    if (name && has_feature(name))
      continue;
    if (!status)
      report(TALLOW_INVALID_MODULE, "%s needs CPU features that this CPU lacks:", subject);
    status = report(TALLOW_INVALID_MODULE, "%s %s", tallow_last_error(), name ? name : "(no name)");
  }
  return status;
}
