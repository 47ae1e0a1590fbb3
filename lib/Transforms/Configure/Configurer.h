// What the CPU's and the GPUs' rules for configs share.
#ifndef TALLOW_TRANSFORMS_CONFIGURE_CONFIGURER_H
#define TALLOW_TRANSFORMS_CONFIGURE_CONFIGURER_H

#include "Analysis/Contraction.h"
#include "Support/Integers.h"
#include "Transforms/Configure/Configure.h"

typedef struct {
  Builder *b;
  const CpuTarget *cpu; // one of these two is null
  const Chip *chip;
  MlirOperation kernel;
  Ops ops, contractions; // see `contractions_in`
  MlirValue stored;      // the kernel's first result, if it has any
  int64_t calls_at_load; // if it has no others; else 0
  Config given;          // the keys from the IR that no rule has taken yet
  Config config;
} Configurer;

// Sets a key to its value in the IR or, if that has none, to `fallback`. Gives the value.
#define CHOOSE(c, key, fallback) ((c)->config.key = take_key(&(c)->given.key, fallback))
int take_key(int *given, int64_t fallback);
// Refuses the config unless `holds`. The message says what is needed.
void expect(const Configurer *c, bool holds, const char *pattern, ...)
    __attribute__((format(printf, 3, 4)));

// Chooses and checks the keys of one kind of kernel. A target has a table of them, by kind.
typedef void ConfigRule(Configurer *c);
void configure_kernel(Configurer *c, ConfigRule *const *rules);
void configure_kernels(Configurer target, MlirOperation module, ConfigRule *const *rules);

void configure_cpu_kernel(Builder *b, MlirOperation kernel, const CpuTarget *cpu);
void configure_gpu_kernel(Builder *b, MlirOperation kernel, const Chip *chip);
// Completes `config` if the target's kernel could have it. The IR stays as it is.
bool try_config(Configurer target, Config *config);
// Gives kernels that have no config the one that was tuned for their class, if there is one.
void use_tuned_configs(Builder *b, MlirOperation module, const Chip *chip);

// Such attention never reads the keys that are hidden from a block of queries. Other blocks would
// change whether a NaN among their values is seen.
bool skips_blindly(Ops ops);

// GemvConfigs.c. The first two say whether a static M is small enough for the kind for few rows.
// The rules configure a kernel of that kind, or add its keys to the tiled kind's if M is dynamic.
bool prefers_gemv(const Configurer *c);
bool prefers_decode_attention(const Configurer *c);
ConfigRule configure_gemv, configure_decode_attention;

// A contraction's static sizes, each of which may be DYNAMIC.
typedef struct {
  Generic g;
  Contraction c;
  int64_t batch, m, n, k;
  int acc_bytes;
} MatmulShape;

MatmulShape matmul_shape(Builder *b, MlirOperation op);

#endif
