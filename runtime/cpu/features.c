// Looks for the CPU features that lib/Target/Description/Cpus.c lets generated code use.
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
  unsigned leaf, subleaf, word, bit, saved_registers;
} Feature;

static const Feature osxsave = {.name = "osxsave", .leaf = 1, .word = ECX, .bit = 27};
static const Feature features[] = {
    {.name = "sse2", .leaf = 1, .word = EDX, .bit = 26},
    {.name = "sse3", .leaf = 1, .word = ECX, .bit = 0},
    {.name = "ssse3", .leaf = 1, .word = ECX, .bit = 9},
    {.name = "sse4.1", .leaf = 1, .word = ECX, .bit = 19},
    {.name = "sse4.2", .leaf = 1, .word = ECX, .bit = 20},
    {.name = "popcnt", .leaf = 1, .word = ECX, .bit = 23},
    {.name = "bmi", .leaf = 7, .word = EBX, .bit = 3},
    {.name = "bmi2", .leaf = 7, .word = EBX, .bit = 8},
    {.name = "lzcnt", .leaf = 0x80000001, .word = ECX, .bit = 5},
    {.name = "avx", .leaf = 1, .word = ECX, .bit = 28, .saved_registers = YMM},
    {.name = "f16c", .leaf = 1, .word = ECX, .bit = 29, .saved_registers = YMM},
    {.name = "fma", .leaf = 1, .word = ECX, .bit = 12, .saved_registers = YMM},
    {.name = "avx2", .leaf = 7, .word = EBX, .bit = 5, .saved_registers = YMM},
    {.name = "avx512f", .leaf = 7, .word = EBX, .bit = 16, .saved_registers = ZMM},
    {.name = "avx512dq", .leaf = 7, .word = EBX, .bit = 17, .saved_registers = ZMM},
    {.name = "avx512cd", .leaf = 7, .word = EBX, .bit = 28, .saved_registers = ZMM},
    {.name = "avx512bw", .leaf = 7, .word = EBX, .bit = 30, .saved_registers = ZMM},
    {.name = "avx512vl", .leaf = 7, .word = EBX, .bit = 31, .saved_registers = ZMM},
    {.name = "avx512vnni", .leaf = 7, .word = ECX, .bit = 11, .saved_registers = ZMM},
    {.name = "avxvnni", .leaf = 7, .subleaf = 1, .word = EAX, .bit = 4, .saved_registers = YMM},
};

static bool is_listed(const Feature *feature) {
  unsigned words[4] = {0};
  __get_cpuid_count(feature->leaf, feature->subleaf, &words[EAX], &words[EBX], &words[ECX],
                    &words[EDX]);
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
#include <sys/auxv.h>

const char *cpu_architecture(void) { return "aarch64"; }

static bool has_feature(const char *name) {
  return strcmp(name, "neon") == 0 ||
         (strcmp(name, "dotprod") == 0 && getauxval(AT_HWCAP) & HWCAP_ASIMDDP) ||
         (strcmp(name, "i8mm") == 0 && getauxval(AT_HWCAP2) & HWCAP2_I8MM);
}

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
