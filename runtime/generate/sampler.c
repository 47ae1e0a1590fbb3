// Logits processors with the meaning and the order that Transformers gives them, and the draw.
#include "generate/sampler.h"
#include "base/system.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { NO_TOKEN = -1 };

TallowStatus check_options(const TallowGenerateOptions *o, int64_t vocabulary_size) {
  const struct {
    const char *name;
    double value, most;
  } numbers[] = {
      {"max_new_tokens", .value = (double)o->max_new_tokens, .most = INFINITY},
      {"min_new_tokens", .value = (double)o->min_new_tokens, .most = INFINITY},
      {"repetition_penalty", .value = o->repetition_penalty, .most = INFINITY},
      {"no_repeat_ngram_size", .value = (double)o->no_repeat_ngram_size, .most = INFINITY},
      {"temperature", .value = o->temperature, .most = INFINITY},
      {"top_k", .value = (double)o->top_k, .most = INFINITY},
      {"top_p", .value = o->top_p, .most = 1},
      {"min_p", .value = o->min_p, .most = 1},
      {"threads", .value = (double)o->threads, .most = INFINITY},
  };
  for (int i = 0; i < COUNT(numbers); i++)
    if (!isfinite(numbers[i].value) || numbers[i].value < 0 || numbers[i].value > numbers[i].most)
      return report(TALLOW_INVALID_ARGUMENT, "`%s` is %g, but must be %s", numbers[i].name,
                    numbers[i].value, numbers[i].most == 1 ? "from 0 to 1" : "0 or more");
  // A token that is only to be ruled out, or to be waited for, need not exist.
  const struct {
    const char *name;
    TallowTokens tokens;
    int64_t least, end;
  } lists[] = {
      {"end_tokens", o->end_tokens, .least = INT64_MIN, .end = INT64_MAX},
      {"bad_words", o->bad_words, .least = NO_TOKEN, .end = vocabulary_size},
      {"forced", o->forced, .least = NO_TOKEN, .end = vocabulary_size},
      {"forced_last", o->forced_last, .least = 0, .end = vocabulary_size},
      {"suppressed", o->suppressed, .least = INT64_MIN, .end = INT64_MAX},
      {"suppressed_first", o->suppressed_first, .least = INT64_MIN, .end = INT64_MAX},
  };
  for (int i = 0; i < COUNT(lists); i++) {
    TallowTokens tokens = lists[i].tokens;
    if (tokens.count < 0 || (tokens.count && !tokens.ids))
      return report(TALLOW_INVALID_ARGUMENT, "`%s` has a bad count or no ids", lists[i].name);
    for (int64_t j = 0; j < tokens.count; j++)
      if (tokens.ids[j] < lists[i].least || tokens.ids[j] >= lists[i].end)
        return report(TALLOW_INVALID_ARGUMENT,
                      "`%s` has the id %lld, outside the vocabulary of %lld", lists[i].name,
                      (long long)tokens.ids[j], (long long)vocabulary_size);
  }
  return TALLOW_OK;
}

bool has_token(TallowTokens tokens, int64_t token) {
  for (int64_t i = 0; i < tokens.count; i++)
    if (tokens.ids[i] == token)
      return true;
  return false;
}

//===- Constraints ----------------------------------------------------------------------------===//

static void set_rules(Sampler *s, TallowTokens tokens, Rule rule) {
  s->has_rules |= tokens.count > 0;
  for (int64_t i = 0; i < tokens.count; i++)
    if (tokens.ids[i] >= 0 && tokens.ids[i] < s->vocabulary_size)
      s->rules[tokens.ids[i]] = (uint8_t)rule;
}

static void force(Sampler *s, TallowTokens choices) {
  memset(s->rules, BANNED, (size_t)s->vocabulary_size);
  set_rules(s, choices, FORCED);
}

// Rules out a word's last token, if the sequence ends with the others.
static void forbid_word(Sampler *s, TallowTokens seen, TallowTokens word) {
  int64_t start = word.count - 1;
  if (start >= 0 && start <= seen.count &&
      memcmp(seen.ids + seen.count - start, word.ids, (size_t)start * sizeof *word.ids) == 0)
    set_rules(s, (TallowTokens){word.ids + start, 1}, BANNED);
}

void find_rules(Sampler *s, const TallowGenerateOptions *o, History h) {
  if (s->has_rules)
    memset(s->rules, UNCHANGED, (size_t)s->vocabulary_size);
  s->has_rules = false;
  TallowTokens seen = h.tokens;
  if (o->repetition_penalty > 0 && o->repetition_penalty != 1)
    set_rules(s, seen, PENALISED);
  for (int64_t i = 0; o->no_repeat_ngram_size && i <= seen.count - o->no_repeat_ngram_size; i++)
    forbid_word(s, seen, (TallowTokens){seen.ids + i, o->no_repeat_ngram_size});
  for (int64_t begin = 0, end = 0; begin < o->bad_words.count; begin = ++end) {
    while (end < o->bad_words.count && o->bad_words.ids[end] != NO_TOKEN)
      end++;
    forbid_word(s, seen, (TallowTokens){o->bad_words.ids + begin, end - begin});
  }
  if (h.new_count < o->min_new_tokens)
    set_rules(s, o->end_tokens, BANNED);
  if (h.new_count < o->forced.count && o->forced.ids[h.new_count] != NO_TOKEN)
    force(s, (TallowTokens){o->forced.ids + h.new_count, 1});
  if (h.new_count == o->max_new_tokens - 1 && o->forced_last.count)
    force(s, o->forced_last);
  set_rules(s, o->suppressed, BANNED);
  if (h.new_count == o->forced.count)
    set_rules(s, o->suppressed_first, BANNED);
}

// Most tokens have no rule, so they are passed over in blocks.
static void apply_rules(Sampler *s, float penalty) {
  enum { BLOCK = 64 };
  static const uint8_t none[BLOCK];
  for (int64_t i = 0; s->has_rules && i < s->vocabulary_size; i++) {
    while (i % BLOCK == 0 && i + BLOCK < s->vocabulary_size && !memcmp(s->rules + i, none, BLOCK))
      i += BLOCK;
    if (s->rules[i] == PENALISED)
      s->scores[i] = s->scores[i] < 0 ? s->scores[i] * penalty : s->scores[i] / penalty;
    else if (s->rules[i] != UNCHANGED)
      s->scores[i] = s->rules[i] == FORCED ? 0 : -INFINITY;
  }
}

//===- Narrowing the choice -------------------------------------------------------------------===//

static void drop_below(Sampler *s, float least) {
  for (int64_t i = 0; i < s->vocabulary_size; i++)
    s->scores[i] = s->scores[i] < least ? -INFINITY : s->scores[i];
}

// Ties with the last of them stay too. The best scores so far are a heap, with the least on top.
static void keep_top_k(Sampler *s, int64_t k) {
  Candidate *heap = s->candidates;
  for (int64_t i = 0; i < k; i++)
    heap[i].score = -INFINITY;
  for (int64_t i = 0; i < s->vocabulary_size; i++) {
    if (s->scores[i] <= heap[0].score)
      continue;
    int64_t at = 0;
    for (int64_t child = 1; child < k; at = child, child = 2 * at + 1) {
      child += child + 1 < k && heap[child + 1].score < heap[child].score;
      if (heap[child].score >= s->scores[i])
        break;
      heap[at] = heap[child];
    }
    heap[at].score = s->scores[i];
  }
  drop_below(s, heap[0].score);
}

// In proportion to the probability.
static double weight_of(float score, float best) {
  return score > -INFINITY ? expf(score - best) : 0;
}

static double total_weight(const Sampler *s, float best) {
  double total = 0;
  for (int64_t i = 0; i < s->vocabulary_size; i++)
    total += weight_of(s->scores[i], best);
  return total;
}

static int likelier_first(const void *x, const void *y) {
  const Candidate *left = x;
  const Candidate *right = y;
  if (left->score != right->score)
    return left->score > right->score ? -1 : 1;
  return right->token - left->token;
}

// Tokens below the cut-off come to less than 1 - p between them, so they need no sorting.
static void keep_top_p(Sampler *s, double p, float best) {
  double total = total_weight(s, best);
  double cut_off = best + log((1 - p) * total / (double)s->vocabulary_size);
  drop_below(s, cut_off < best ? (float)cut_off : best);
  size_t count = 0;
  for (int32_t i = 0; i < s->vocabulary_size; i++)
    if (s->scores[i] > -INFINITY)
      s->candidates[count++] = (Candidate){s->scores[i], i};
  qsort(s->candidates, count, sizeof *s->candidates, likelier_first);
  double above = 0;
  for (size_t i = 0; i < count; i++) {
    if (above >= p * total)
      s->scores[s->candidates[i].token] = -INFINITY;
    above += weight_of(s->candidates[i].score, best);
  }
}

//===- The choice -----------------------------------------------------------------------------===//

// The first, if there are several. Maxima of independent lanes let the first loop be vectorised.
static int64_t likeliest(const Sampler *s) {
  enum { LANES = 16 };
  float lanes[LANES];
  for (int lane = 0; lane < LANES; lane++)
    lanes[lane] = -INFINITY;
  int64_t i = 0;
  for (; i + LANES <= s->vocabulary_size; i += LANES)
    for (int lane = 0; lane < LANES; lane++)
      lanes[lane] = s->scores[i + lane] > lanes[lane] ? s->scores[i + lane] : lanes[lane];
  float best = -INFINITY;
  for (int lane = 0; lane < LANES; lane++)
    best = lanes[lane] > best ? lanes[lane] : best;
  for (; i < s->vocabulary_size; i++)
    best = s->scores[i] > best ? s->scores[i] : best;
  for (i = 0; s->scores[i] < best;)
    i++;
  return i;
}

double uniform_for(History h) {
  uint64_t bits = XXH3_64bits_withSeed(&h.new_count, sizeof h.new_count, h.seed);
  return ldexp((double)(bits >> 11), -53);
}

TallowStatus report_nothing_to_draw(void) {
  return report(TALLOW_INVALID_ARGUMENT,
                "no token can be drawn: the options rule all out, or the temperature is too low");
}

static int64_t draw(const Sampler *s, History h, float best) {
  double left = uniform_for(h) * total_weight(s, best);
  int64_t chosen = 0;
  for (int64_t i = 0; i < s->vocabulary_size && left >= 0; i++) {
    double weight = weight_of(s->scores[i], best);
    chosen = weight > 0 ? i : chosen;
    left -= weight;
  }
  return chosen;
}

TallowStatus choose_token(Sampler *s, const TallowGenerateOptions *o, History history,
                          const float *logits, int64_t *token) {
  memcpy(s->scores, logits, (size_t)s->vocabulary_size * sizeof *logits);
  find_rules(s, o, history);
  apply_rules(s, (float)o->repetition_penalty);
  float temperature = (float)o->temperature;
  for (int64_t i = 0; o->temperature > 0 && i < s->vocabulary_size; i++)
    s->scores[i] /= temperature;
  *token = likeliest(s);
  if (o->temperature == 0)
    return TALLOW_OK;
  float best = s->scores[*token];
  if (!isfinite(best))
    return report_nothing_to_draw();
  if (o->top_k && o->top_k < s->vocabulary_size)
    keep_top_k(s, o->top_k);
  if (o->top_p > 0 && o->top_p < 1)
    keep_top_p(s, o->top_p, best);
  if (o->min_p > 0)
    drop_below(s, best + (float)log(o->min_p));
  *token = draw(s, history, best);
  return TALLOW_OK;
}
