// The table of CPU targets. One row's tiles are right on any CPU, and quickest on its own kind.
#include "Target/Description/Cpus.h"
#include "Dialect/Tallow/Attributes.h"
#include "Shim/Processors.h"
#include "Support/Inspect.h"
#include "Support/LlvmBackends.h"

#include <ctype.h>
#include <elf.h>
#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>
#include <llvm/Config/llvm-config.h>
#include <string.h>

static const Architecture x86_64 = {"x86_64", .baseline = "x86-64", .elf_machine = EM_X86_64};
static const Architecture aarch64 = {"aarch64", .baseline = "generic", .elf_machine = EM_AARCH64};

#define X86_64_V3 "sse3,ssse3,sse4.1,sse4.2,popcnt,avx,avx2,bmi,bmi2,f16c,fma,lzcnt"
#define X86_64_V4 X86_64_V3 ",avx512f,avx512bw,avx512cd,avx512dq,avx512vl"

// The registers beyond the accumulators hold a row of one operand, and an element of the other.
// LLVM gives NEON an element for every row at once, and with 24 accumulators it spills.
#define ZMM_TILE                                                                                   \
  .vector_bytes = 64, .registers = 32, .accumulators = 24, .tile_vectors = 3, .prefetch = 512
#define SIXTEEN_REGISTERS .registers = 16, .accumulators = 12, .tile_vectors = 2
#define NEON_TILE .vector_bytes = 16, .registers = 32, .accumulators = 20, .tile_vectors = 4

// The best first.
static const CpuTarget targets[] = {
    {"avx512vnni", &x86_64, .features = X86_64_V4 ",avx512vnni", ZMM_TILE, .only_adds_dots = true},
    {"avx512", &x86_64, .features = X86_64_V4, ZMM_TILE},
    {"avxvnni", &x86_64, .features = X86_64_V3 ",avxvnni", .vector_bytes = 32, SIXTEEN_REGISTERS,
     .only_adds_dots = true},
    {"avx2", &x86_64, .features = X86_64_V3, .vector_bytes = 32, SIXTEEN_REGISTERS},
    {"i8mm", &aarch64, .features = "neon,dotprod,i8mm", NEON_TILE, .only_adds_dots = true},
    {"dotprod", &aarch64, .features = "neon,dotprod", NEON_TILE, .only_adds_dots = true},
    {"neon", &aarch64, .features = "neon", NEON_TILE},
    {"generic", &x86_64, .features = "sse2", .vector_bytes = 16, SIXTEEN_REGISTERS},
};

const CpuTarget *without_dots(const CpuTarget *target) {
  while (target->only_adds_dots)
    target++;
  return target;
}

bool has_features(Builder *b, const CpuTarget *target, const char *features) {
  const char *implied = target->architecture == &x86_64 ? "sse2" : "";
  const char *present = format(b, ",%s,%s,", implied, target->features);
  bool has_all = true;
  for (const char *at = features; *at && has_all; at += strspn(at, ",")) {
    int length = (int)strcspn(at, ",");
    has_all = strstr(present, format(b, ",%.*s,", length, at)) != NULL;
    at += length;
  }
  return has_all;
}

static const char *take_message(Builder *b, char *message) {
  const char *copy = format(b, "%s", message);
  LLVMDisposeMessage(message);
  return copy;
}

static const char *lower_case(Builder *b, const char *text) {
  char *copy = allocate(b, strlen(text) + 1);
  for (size_t i = 0; text[i]; i++)
    copy[i] = (char)tolower((unsigned char)text[i]);
  return copy;
}

static const char *with_plus_signs(Builder *b, const char *features) {
  int length = (int)strcspn(features, ",");
  const char *rest = features[length] ? with_plus_signs(b, features + length + 1) : "";
  return format(b, "+%.*s%s%s", length, features, *rest ? "," : "", rest);
}

const char *enabled_features(Builder *b, const CpuTarget *target) {
  return with_plus_signs(b, target->features);
}

//===- Triples --------------------------------------------------------------------------------===//

static bool is_triple_of(Builder *b, const char *triple, const Architecture *architecture) {
  return strstr(triple, format(b, "%s-", architecture->name)) == triple;
}

static bool is_host_architecture(Builder *b, const Architecture *architecture) {
  return is_triple_of(b, LLVM_HOST_TRIPLE, architecture);
}

static const char *default_triple(Builder *b, const CpuTarget *target) {
  return format(b, "%s-unknown-linux-gnu", target->architecture->name);
}

// The plainest row of a triple's architecture.
static const CpuTarget *baseline_of(Builder *b, const char *triple) {
  const char *system = strstr(triple, "-linux");
  if (system && (strcmp(system, "-linux") == 0 || strcmp(system, "-linux-gnu") == 0))
    for (int i = COUNT(targets) - 1; i >= 0; i--)
      if (is_triple_of(b, triple, targets[i].architecture))
        return &targets[i];
  fail(b, "cannot compile for '%s': the triples are x86_64-linux-gnu and aarch64-linux-gnu",
       triple);
}

//===- Names ----------------------------------------------------------------------------------===//

// The host's name does not settle its features, because a virtual machine may hide some.
static Cpu host_cpu(Builder *b) {
  const char *present = format(b, "%s,", take_message(b, LLVMGetHostCPUFeatures()));
  for (const CpuTarget *target = targets; target != targets + COUNT(targets); target++) {
    bool has_all = is_host_architecture(b, target->architecture);
    for (const char *at = enabled_features(b, target); at && has_all; at = strchr(at + 1, '+'))
      has_all = strstr(present, format(b, "%.*s,", (int)strcspn(at, ","), at)) != NULL;
    if (has_all)
      return (Cpu){target, .tuning = take_message(b, LLVMGetHostCPUName())};
  }
  fail(b, "this CPU fits none of the targets");
}

static Cpu named_cpu(Builder *b, const char *name) {
  if (strcmp(name, "host") == 0)
    return host_cpu(b);
  const char *names = "host";
  for (const CpuTarget *target = targets; target != targets + COUNT(targets); target++) {
    if (strcmp(name, target->name) == 0)
      return (Cpu){target};
    names = format(b, "%s, %s", names, target->name);
  }
  for (const CpuTarget *target = targets; target != targets + COUNT(targets); target++)
    if (processor_has_features(default_triple(b, target), name, enabled_features(b, target)))
      return (Cpu){target, .tuning = name};
  fail(b, "there is no CPU target '%s': the targets are %s, and LLVM's names for CPUs", name,
       names);
}

Cpu find_cpu(Builder *b, const char *name, const char *triple) {
  register_backends();
  name = lower_case(b, name ? name : "");
  if (!triple || !*triple) {
    Cpu cpu = named_cpu(b, *name ? name : "host");
    cpu.triple = default_triple(b, cpu.target);
    return cpu;
  }
  const char *normal = take_message(b, LLVMNormalizeTargetTriple(lower_case(b, triple)));
  const CpuTarget *baseline = baseline_of(b, normal);
  Cpu cpu = !*name || strcmp(name, "generic") == 0 ? (Cpu){baseline} : named_cpu(b, name);
  if (cpu.target->architecture != baseline->architecture)
    fail(b, "the CPU '%s' is %s, but the triple is %s", name, cpu.target->architecture->name,
         triple);
  cpu.triple = normal;
  return cpu;
}

const CpuTarget *select_cpu_target(Builder *b, MlirOperation module, const char *name) {
  MlirAttribute own = get_attr(module, ATTR_TARGET);
  const CpuTarget *target = find_cpu(b, !*name && own.ptr ? attr_string(own) : name, NULL).target;
  set_attr(module, ATTR_TARGET, string_attr(b, target->name));
  return target;
}
