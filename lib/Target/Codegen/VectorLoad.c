// Loads a vector in the cheapest way that its lanes' offsets allow. If they follow a short pattern,
// as in a reversal, a small stride or a repetition, whole vectors are loaded and shuffled, which is
// several times as quick as a gather.
#include "Target/Codegen/Emitter.h"
#include "Target/Codegen/IndexExpr.h"

enum {
  MAX_LOADS = 4,
  // A gather of so many lanes is slower even than the loads for one tap of some 3×3 filters.
  MANY_LANES = 16,
  MAX_LOADS_OF_MANY = 9,
};

static bool evaluate(const Index *x, int lane, int64_t *value);

// These two fail unless the value depends on nothing but the lane.
static bool evaluate_term(const Term *term, int lane, int64_t *value) {
  *value = term->coefficient;
  for (int i = 0; i < MAX_FACTORS && term->factors[i]; i++) {
    const Atom *atom = term->factors[i];
    int64_t factor = lane;
    if (atom->kind == VARIABLE ||
        (atom->kind == QUOTIENT &&
         (ix_static(atom->denominator) <= 0 || !evaluate(atom->numerator, lane, &factor))))
      return false;
    if (atom->kind == QUOTIENT)
      factor /= ix_static(atom->denominator);
    if (__builtin_mul_overflow(*value, factor, value))
      return false;
  }
  return true;
}

static bool evaluate(const Index *x, int lane, int64_t *value) {
  *value = 0;
  for (int i = 0; i < x->terms.count; i++) {
    int64_t term = 0;
    if (!evaluate_term(&x->terms.at[i], lane, &term) || __builtin_add_overflow(*value, term, value))
      return false;
  }
  return true;
}

// The lowest of the lanes' offsets, and how far beyond it each one is.
typedef struct {
  const Index *first;
  Ints distances;
  int64_t span;
} Pattern;

// The least distance from `from` on, or the span if there is none.
static int64_t next_distance(const Pattern *p, int64_t from) {
  int64_t next = p->span;
  for (int lane = 0; lane < p->distances.count; lane++)
    if (p->distances.at[lane] >= from && p->distances.at[lane] < next)
      next = p->distances.at[lane];
  return next;
}

static bool find_pattern(Emitter *e, const Index *offset, Pattern *p) {
  Terms of_lane = {0};
  for (int i = 0; i < offset->terms.count; i++)
    if (evaluate_term(&offset->terms.at[i], 0, &(int64_t){0}))
      PUSH(e->b, of_lane, offset->terms.at[i]);
  const Index *varying = from_terms(e->a, of_lane);
  const Index *uniform = ix_sub(e->a, offset, varying);
  int64_t least = INT64_MAX;
  for (int lane = 0; lane < e->lanes; lane++) {
    int64_t value = 0;
    if (ix_varies(uniform) || !evaluate(varying, lane, &value) || value > INT32_MAX ||
        value < INT32_MIN)
      return false;
    PUSH(e->b, p->distances, value);
    least = value < least ? value : least;
  }
  for (int lane = 0; lane < e->lanes; lane++) {
    p->distances.at[lane] -= least;
    p->span = p->distances.at[lane] < p->span ? p->span : p->distances.at[lane] + 1;
  }
  p->first = ix_offset(e->a, uniform, least);
  int loads = 0;
  for (int64_t done = 0; done < p->span; done = next_distance(p, done + e->lanes))
    loads++;
  bool is_dense =
      p->span <= (int64_t)(e->lanes < MANY_LANES ? MAX_LOADS : MAX_LOADS_OF_MANY) * e->lanes;
  return p->span > 1 && (is_dense || (loads <= MAX_LOADS && 4 * loads <= e->lanes));
}

// Which of `width` elements from `start` an active lane reads. Several lanes may read the same one.
static MlirValue mask_of_elements(Emitter *e, const Pattern *p, int64_t start, int width) {
  Builder *b = e->b;
  MlirValue none = s_int(b, type_of(e->mask), 0);
  bool *is_counted = NEW(b, bool, e->lanes);
  for (MlirValue mask = {0};;) {
    Ints readers = {0};
    bool has_reader = false;
    for (int i = 0; i < width; i++) {
      int lane = 0;
      while (lane < e->lanes && (is_counted[lane] || p->distances.at[lane] != start + i))
        lane++;
      if (lane < e->lanes)
        has_reader = is_counted[lane] = true;
      PUSH(b, readers, lane);
    }
    if (!has_reader && mask.ptr)
      return mask;
    MlirValue more = shuffle_lanes(b, e->mask, none, readers);
    mask = mask.ptr ? s_or(b, mask, more) : more;
  }
}

// The last load overlaps the one before it, so that nothing beyond the lanes' offsets is read.
static MlirValue load_pattern(Emitter *e, MlirType type, MlirValue data, const Pattern *p) {
  Builder *b = e->b;
  int width = p->span < e->lanes ? (int)p->span : e->lanes;
  MlirValue all = {0};
  for (int64_t done = 0; done < p->span; done = next_distance(p, done + width)) {
    int64_t start = done + width <= p->span ? done : p->span - width;
    MlirValue mask = e->mask.ptr ? mask_of_elements(e, p, start, width) : e->mask;
    MlirValue offset = ix_value(e->a, ix_offset(e->a, p->first, start));
    MlirValue part = e->memory->load(b, vector_type(width, type), data, offset, mask);
    Ints picks = {0};
    for (int lane = 0; lane < e->lanes; lane++) {
      int64_t distance = p->distances.at[lane];
      bool is_here = distance >= done && distance < done + width;
      PUSH(b, picks, is_here ? distance - start : all.ptr ? width + lane : 0);
    }
    all = shuffle_lanes(b, part, all.ptr ? all : part, picks);
  }
  return all;
}

MlirValue load_lanes(Emitter *e, MlirType type, MlirValue data, const Index *offset) {
  if (!ix_varies(offset))
    return e->memory->load(e->b, type, data, ix_value(e->a, offset), (MlirValue){0});
  const Index *first = ix_first_lane(e->a, offset);
  Pattern pattern = {0};
  if (!first && find_pattern(e, offset, &pattern))
    return load_pattern(e, type, data, &pattern);
  return e->memory->load(e->b, with_lanes(type, e->lanes), data,
                         ix_value(e->a, first ? first : offset), e->mask);
}

const Index *start_of_run(Emitter *e, const Index *offset) {
  Pattern pattern = {0};
  if (!ix_varies(offset) || ix_first_lane(e->a, offset))
    return ix_first_lane(e->a, offset);
  return find_pattern(e, offset, &pattern) && pattern.span < e->lanes ? pattern.first : NULL;
}

MlirValue load_lane_pairs(Emitter *e, MlirType type, MlirValue data, const Index *offset) {
  Pattern pairs = {0};
  if (!ix_varies(offset) || !find_pattern(e, offset, &pairs))
    return (MlirValue){0};
  Pattern words = {ix_scale(e->a, pairs.first, 2), .span = 2 * pairs.span};
  for (int lane = 0; lane < 2 * e->lanes; lane++)
    PUSH(e->b, words.distances, 2 * pairs.distances.at[lane / 2] + lane % 2);
  MlirValue mask = e->mask;
  e->mask = mask.ptr ? interleave_lanes(e->b, mask, mask) : mask;
  e->lanes *= 2;
  MlirValue loaded = load_pattern(e, type, data, &words);
  e->lanes /= 2;
  e->mask = mask;
  return loaded;
}
