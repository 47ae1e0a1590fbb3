// Decides whether one choice of variants is faster than another, in spite of noise. The two take
// turns, and the challenger must win clearly, and by a margin.
#include "Tuning/Tuner.h"

#include <stdlib.h>

static const double MIN_KERNEL_GAIN = 0.01, MIN_TOTAL_GAIN = 0.002;
enum { QUICKEST_SAMPLES = 5 }; // that one side has all of them has a chance of 1 in 32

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

// Chance must be two standard deviations away: the challenger wins nearly every pair or, since
// other processes only ever add time, has all of the quickest samples.
static double verdict(double *held, double *challenged, int pairs, double least_gain) {
  if (!pairs)
    return 1;
  int lead = 0;
  for (int i = 0; i < pairs; i++)
    lead += challenged[i] < held[i] ? 1 : -1;
  double ratio = median(challenged, pairs) / median(held, pairs);
  bool leads = lead > 0 && lead * lead >= 4 * pairs;
  int rank = pairs / 2 > QUICKEST_SAMPLES ? pairs / 2 : QUICKEST_SAMPLES;
  bool is_quickest = rank <= pairs && challenged[rank - 1] < held[0];
  return (leads || is_quickest) && ratio < 1 - least_gain ? ratio : 1;
}

double *duel(Tuner *t, Choice holder, Choice challenger, int pairs, double reserve) {
  ptrdiff_t count = t->kernels.count + 1;
  const Choice sides[] = {holder, challenger};
  double *times[] = {NEW(t->b, double, count *pairs), NEW(t->b, double, count *pairs)};
  int done = 0;
  for (; done < pairs && seconds_left(t) > reserve; done++)
    for (int turn = 0; turn < 2; turn++) {
      int side = (done + turn) % 2;
      const double *seconds = sample(t, sides[side]);
      for (ptrdiff_t i = 0; i < count; i++)
        times[side][i * pairs + done] = seconds[i];
    }
  double *verdicts = NEW(t->b, double, count);
  for (ptrdiff_t i = 0; i < count; i++)
    verdicts[i] = verdict(&times[0][i * pairs], &times[1][i * pairs], done,
                          i < t->kernels.count ? MIN_KERNEL_GAIN : MIN_TOTAL_GAIN);
  return verdicts;
}
