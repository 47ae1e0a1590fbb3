// Climbs from each kernel's config, a move at a time, for as long as the budget lasts.
//
// A round compiles some variants, more of them for the kernels that take longer, and screens them
// with a few samples. Each kernel's quickest then has to win a duel, on fresh samples, since the
// least of many noisy times is too low. At the end the winners have to beat the module's own code.
#include "Support/Integers.h"
#include "Tuning/Tuner.h"

#include <string.h>

enum {
  FIRST_ROUND_VARIANTS = 8,
  ROUND_VARIANTS = 48,
  KERNEL_VARIANTS = 6, // in a round
  MIN_SCREENING_SAMPLES = 3,
  MAX_SAMPLES = 40, // of one choice, in a screening or a duel
  FINAL_DUELS = 2,
};
static const double MIN_SHARE = 0.004;     // of the time, for a kernel to be worth tuning
static const double HOPELESS_RATIO = 1.03; // a move that cost a kernel so much is not made again
static const double UNTRIED_RATIO = 0.99;
static const double TIMING_SHARE = 1.0 / 80; // of the budget, for a screening or a duel

typedef struct {
  double share; // of the time
  LIST(Config) seen;
  double *ratios; // for each move: the time after it over that before, or 0 if it is untried
  Variants round;
} Climb;

typedef struct {
  Tuner *t;
  Climb *climbs; // for each kernel
  Choice best;
  double *ratios; // for each move: the sum of those of all kernels
  int *ratio_counts;
  double reserve;         // seconds, for the final duels
  double variant_seconds; // to compile one
} Search;

static Choice copy_choice(const Search *s, Choice choice) {
  Choice copy = (Choice)allocate(s->t->b, sizeof *copy * (size_t)s->t->kernels.count);
  for (int i = 0; choice && i < s->t->kernels.count; i++)
    copy[i] = choice[i];
  return copy;
}

// Of each of so many choices. More than the least are taken if they are cheap.
static int sample_count(const Tuner *t, int choices, int least) {
  double affordable = TIMING_SHARE * t->options.seconds / (choices * t->sample_seconds + 1e-6);
  return (int)clamp((int64_t)affordable, least, MAX_SAMPLES);
}

//===- Proposing ------------------------------------------------------------------------------===//

static bool was_seen(const Climb *climb, const Config *config) {
  for (int i = 0; i < climb->seen.count; i++)
    if (memcmp(&climb->seen.at[i], config, sizeof *config) == 0)
      return true;
  return false;
}

// What the move did to this kernel or, if it is untried, to the others. Then it is never hopeless.
static double expected_ratio(const Search *s, const Climb *climb, int move) {
  if (climb->ratios[move] > 0)
    return climb->ratios[move];
  double mean = (UNTRIED_RATIO + s->ratios[move]) / (1 + s->ratio_counts[move]);
  return mean < 1 ? mean : HOPELESS_RATIO - (HOPELESS_RATIO - 1) / mean;
}

// The most promising neighbour of the kernel's best config that is new, or null.
static Variant *propose(Search *s, int kernel) {
  Builder *b = s->t->b;
  Climb *climb = &s->climbs[kernel];
  MlirOperation op = s->t->kernels.at[kernel];
  const MoveTable *moves = s->t->moves;
  Variant *best = NULL;
  double least = HOPELESS_RATIO;
  for (int move = 0; move < moves->count; move++) {
    double ratio = expected_ratio(s, climb, move);
    Config config = s->best[kernel] ? s->best[kernel]->config : climb->seen.at[0];
    if (ratio >= least || !moves->make(b, op, &s->t->rules, move, &config) ||
        was_seen(climb, &config))
      continue;
    best = best ? best : NEW(b, Variant, 1);
    *best = (Variant){kernel, config, .move = move};
    least = ratio;
  }
  return best;
}

static Variants propose_round(Search *s, int most) {
  Builder *b = s->t->b;
  int count = s->t->kernels.count;
  bool *is_closed = NEW(b, bool, count);
  for (int i = 0; i < count; i++) {
    s->climbs[i].round = (Variants){0};
    is_closed[i] = s->climbs[i].share < MIN_SHARE;
  }
  Variants variants = {0};
  while (variants.count < most) {
    int next = -1;
    for (int i = 0; i < count; i++)
      if (!is_closed[i] && (next < 0 || s->climbs[i].share * s->climbs[next].seen.count >
                                            s->climbs[next].share * s->climbs[i].seen.count))
        next = i;
    if (next < 0)
      break;
    Climb *climb = &s->climbs[next];
    Variant *variant = propose(s, next);
    if (variant) {
      PUSH(b, climb->seen, variant->config);
      PUSH(b, climb->round, variant);
      PUSH(b, variants, variant);
    }
    is_closed[next] = !variant || climb->round.count == KERNEL_VARIANTS;
  }
  return variants;
}

//===- Screening ------------------------------------------------------------------------------===//

// The best so far, but with each kernel's variant of this number in the round, if it has so many.
static Choice choice_of_round(const Search *s, int number) {
  Choice choice = copy_choice(s, s->best);
  for (int i = 0; i < s->t->kernels.count; i++)
    if (number < s->climbs[i].round.count)
      choice[i] = s->climbs[i].round.at[number];
  return choice;
}

// Moves keep the bits by design. This holds each variant to that, on the examples.
static void drop_differing(Search *s, Choice choice) {
  for (int kernel = 0; (kernel = find_difference(s->t, choice)) >= 0; s->t->report.differing++)
    choice[kernel] = NULL;
}

static void note_ratio(Search *s, const Variant *variant, double ratio) {
  s->climbs[variant->kernel].ratios[variant->move] = ratio;
  s->ratios[variant->move] += ratio;
  s->ratio_counts[variant->move]++;
}

// Gives each kernel's quickest variant, or else its best so far.
static Choice screen(Search *s) {
  Tuner *t = s->t;
  int count = t->kernels.count;
  int width = 0;
  for (int i = 0; i < count; i++)
    width = width > s->climbs[i].round.count ? width : s->climbs[i].round.count;
  Choice choices[KERNEL_VARIANTS + 1] = {0};
  for (int j = 0; j <= width; j++) {
    choices[j] = choice_of_round(s, j);
    if (j < width)
      drop_differing(s, choices[j]);
  }
  int most = sample_count(t, width + 1, MIN_SCREENING_SAMPLES);
  int samples = 0;
  double *times[KERNEL_VARIANTS + 1][MAX_SAMPLES];
  for (; samples < most && seconds_left(t) > s->reserve; samples++)
    for (int j = 0; j <= width; j++)
      times[j][samples] = time_choice(t, choices[j]);

  Choice quickest = copy_choice(s, s->best);
  for (int i = 0; i < count && samples; i++) {
    double typical[KERNEL_VARIANTS + 1];
    for (int j = 0; j <= width; j++) {
      double own[MAX_SAMPLES];
      for (int k = 0; k < samples; k++)
        own[k] = times[j][k][i];
      typical[j] = median(own, samples);
    }
    double least = 1;
    for (int j = 0; j < s->climbs[i].round.count; j++) {
      double ratio = choices[j][i] ? typical[j] / typical[width] : HOPELESS_RATIO;
      note_ratio(s, s->climbs[i].round.at[j], ratio);
      quickest[i] = ratio < least ? choices[j][i] : quickest[i];
      least = ratio < least ? ratio : least;
    }
  }
  return quickest;
}

//===- Rounds ---------------------------------------------------------------------------------===//

static double seconds_to_judge(const Tuner *t) {
  int width = KERNEL_VARIANTS + 1;
  int screenings = width * (1 + sample_count(t, width, MIN_SCREENING_SAMPLES));
  return t->sample_seconds * (screenings + 2 * sample_count(t, 2, DUEL_PAIRS));
}

// Gives how many variants are left in the round.
static int drop_uncompiled(Search *s) {
  int left = 0;
  for (int i = 0; i < s->t->kernels.count; i++) {
    Variants *round = &s->climbs[i].round;
    int kept = 0;
    for (int j = 0; j < round->count; j++)
      if (round->at[j]->launcher)
        round->at[kept++] = round->at[j];
    left += round->count = kept;
  }
  return left;
}

static bool play_round(Search *s) {
  Tuner *t = s->t;
  s->reserve = FINAL_DUELS * 2 * sample_count(t, 2, DUEL_PAIRS) * t->sample_seconds;
  double spare = seconds_left(t) - s->reserve - seconds_to_judge(t);
  double affordable = s->variant_seconds > 0 ? spare / s->variant_seconds : FIRST_ROUND_VARIANTS;
  if (spare <= 0 || affordable < 1)
    return false;

  double start = clock_seconds();
  Variants variants = propose_round(s, (int)smaller((int64_t)affordable, ROUND_VARIANTS));
  if (!variants.count)
    return false;
  compile_variants(t, variants);
  int compiled = drop_uncompiled(s);
  if (!compiled)
    return true;
  s->variant_seconds = (clock_seconds() - start) / variants.count;
  t->report.tried += compiled;

  Choice challenger = screen(s);
  double *ratios = duel(t, s->best, challenger, sample_count(t, 2, DUEL_PAIRS), s->reserve);
  for (int i = 0; i < t->kernels.count; i++)
    if (ratios[i] < 1)
      s->best[i] = challenger[i];
  release_variants(t, s->best);
  return true;
}

// A kernel's gain may be its neighbour's loss, so the winners must also be faster together.
static Choice confirm(Search *s) {
  Tuner *t = s->t;
  Choice own = copy_choice(s, NULL);
  for (int number = 1;
       memcmp((void *)own, (void *)s->best, sizeof *own * (size_t)t->kernels.count) != 0;
       number++) {
    double *ratios = duel(t, own, s->best, sample_count(t, 2, DUEL_PAIRS), -s->reserve);
    bool stands = true;
    for (int i = 0; i < t->kernels.count && number < FINAL_DUELS; i++)
      if (s->best[i] && ratios[i] == 1) {
        s->best[i] = NULL;
        stands = false;
      }
    if (stands) {
      t->report.speedup = 1 / ratios[t->kernels.count];
      return t->report.speedup > 1 ? s->best : own;
    }
  }
  return own;
}

Choice search(Tuner *t) {
  Builder *b = t->b;
  int move_count = t->moves->count;
  Search s = {t, NEW(b, Climb, t->kernels.count), .ratios = NEW(b, double, move_count),
              NEW(b, int, move_count)};
  s.best = copy_choice(&s, NULL);
  double *shares = time_choice(t, NULL);
  for (int i = 0; i < t->kernels.count; i++) {
    s.climbs[i] = (Climb){shares[i], .ratios = NEW(b, double, move_count)};
    PUSH(b, s.climbs[i].seen, read_config(b, t->kernels.at[i]));
  }
  while (play_round(&s)) {
  }
  return confirm(&s);
}
