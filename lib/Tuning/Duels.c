// Decides whether one choice of variants is faster than another, in spite of noise. The two take
// turns, and the challenger must win nearly every pair of samples, and by a margin.
#include "Tuning/Tuner.h"

#include <stdlib.h>

static const double MIN_KERNEL_GAIN = 0.01, MIN_TOTAL_GAIN = 0.002;

static int by_value(const void *x, const void *y) {
  return (*(const double *)x > *(const double *)y) - (*(const double *)x < *(const double *)y);
}

double median(double *values, int count) {
  qsort(values, (size_t)count, sizeof *values, by_value);
  return values[count / 2];
}

// The last of a sample's times becomes their sum.
static double *sample(Tuner *t, Choice choice) {
  double *seconds = time_choice(t, choice);
  for (int i = 0; i < t->kernels.count; i++)
    seconds[t->kernels.count] += seconds[i];
  return seconds;
}

// Wins must be two standard deviations above what chance gives.
static double verdict(double *ratios, int pairs, double least_gain) {
  int lead = 0;
  for (int i = 0; i < pairs; i++)
    lead += ratios[i] < 1 ? 1 : -1;
  double ratio = median(ratios, pairs);
  return lead > 0 && lead * lead >= 4 * pairs && ratio < 1 - least_gain ? ratio : 1;
}

double *duel(Tuner *t, Choice holder, Choice challenger, int pairs, double reserve) {
  int count = t->kernels.count + 1;
  double *ratios = NEW(t->b, double, count *pairs);
  int done = 0;
  for (; done < pairs && seconds_left(t) > reserve; done++) {
    double *first = sample(t, done % 2 ? challenger : holder);
    double *second = sample(t, done % 2 ? holder : challenger);
    for (int i = 0; i < count; i++)
      ratios[i * pairs + done] = first[i] > 0 && second[i] > 0
                                     ? done % 2 ? first[i] / second[i] : second[i] / first[i]
                                     : 1;
  }
  double *verdicts = NEW(t->b, double, count);
  for (int i = 0; i < count; i++)
    verdicts[i] = verdict(&ratios[(ptrdiff_t)i * pairs], done,
                          i < t->kernels.count ? MIN_KERNEL_GAIN : MIN_TOTAL_GAIN);
  return verdicts;
}
