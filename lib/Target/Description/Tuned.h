// Configs that a tuner found on a GPU, and that replace the rules' own for kernels of that class.
#ifndef TALLOW_TARGET_DESCRIPTION_TUNED_H
#define TALLOW_TARGET_DESCRIPTION_TUNED_H

typedef struct {
  const char *chip;
  const char *kernels; // a `kernel_class`
  const char *config;  // as the attribute is printed
} TunedConfig;

extern const TunedConfig tuned_configs[]; // the last is all null

#endif
