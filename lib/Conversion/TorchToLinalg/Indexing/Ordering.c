// Finds the order of the elements in each row of a matrix. Equal elements keep their order.
#include "Conversion/TorchToLinalg/Indexing/Indexing.h"
#include "Dialect/Tallow/Attributes.h"

enum {
  MAX_RANKED_LENGTH = 128,    // up to here, comparing all pairs in vectors is quickest
  MAX_INSERTION_LENGTH = 128, // and inserting into a list of the best so far beats sorting the row
  LEAST_DIGIT_BITS = 4,
  MOST_DIGIT_BITS = 11, // whose counters fit the first-level cache
  CHUNK = 16384,        // of a row, which one thread counts and moves
  MOST_IN_GROUP = 64,
};

static Dtype key_dtype(Dtype dtype) {
  return dtype_info(dtype)->bits == 64 ? DTYPE_I64 : DTYPE_I32;
}

// A signed integer in the order that is wanted, so that one algorithm serves every dtype.
static MlirValue s_key(Builder *b, MlirValue x, Dtype from, SortOrder direction) {
  Dtype dtype = key_dtype(from);
  MlirValue key;
  if (dtype_in(from, FLOATS)) {
    MlirValue number = s_convert(b, x, from, compute_dtype(from));
    MlirValue size = s_bits(b, s_abs(b, number));
    MlirValue is_negative = s_is(b, number, LT, 0);
    key = s_select(b, is_negative, s_neg(b, size), size);
    MlirValue is_nan = s_is_nan(b, number);
    key = s_select(b, is_nan, s_highest(b, dtype), key);
  } else {
    key = s_convert(b, x, from, dtype);
    if (from == DTYPE_U32 || from == DTYPE_U64)
      key = s_xor(b, key, s_lowest(b, dtype));
  }
  return direction == DESCENDING ? s_not(b, key) : key;
}

static Tensor sort_keys(Builder *b, Tensor x, SortOrder direction) {
  require_dtype(b, x.dtype, REALS);
  Loops loops = begin_map(b, x.shape, key_dtype(x.dtype), TENSORS(x));
  return end_map(b, &loops, s_key(b, loops.in[0], x.dtype, direction));
}

// Keys, with the position in its row that each came from.
typedef struct {
  Tensor keys, indices;
} SortEntries;

typedef struct {
  MlirValue key, index;
} SortEntry;

// The entries are the first two values that a loop carries.
static SortEntries carried_entries(SortEntries entries, Values carried) {
  return (SortEntries){t_carried(entries.keys, carried.at[0]),
                       t_carried(entries.indices, carried.at[1])};
}

static SortEntry read_entry(Builder *b, SortEntries entries, MlirValue row, MlirValue column) {
  MlirValue key = t_extract(b, entries.keys, VALUES(row, column));
  return (SortEntry){key, t_extract(b, entries.indices, VALUES(row, column))};
}

// Gives the two values to carry on.
static Values write_entry(Builder *b, SortEntries entries, MlirValue row, MlirValue column,
                          SortEntry entry) {
  MlirValue keys = t_insert(b, entries.keys, VALUES(row, column), entry.key).value;
  MlirValue indices = t_insert(b, entries.indices, VALUES(row, column), entry.index).value;
  return COPY(b, VALUES(keys, indices));
}

//===- Short rows ---------------------------------------------------------------------------===//

// An element's rank is the number of those that precede it.
static Tensor order_by_ranks(Builder *b, Tensor keys) {
  Shape shape = keys.shape;
  Loops loops =
      begin_loops(b, SHAPE(shape.at[0], shape.at[1], shape.at[1]),
                  ACCESSES(access_along(b, keys, INTS(0, 1)), access_along(b, keys, INTS(0, 2))),
                  ACCESSES(access_along(b, t_full(b, shape, DTYPE_I32, 0), INTS(0, 1))));
  MlirValue own = s_from_index(b, loop_index(b, 1), DTYPE_I32);
  MlirValue is_earlier = s_compare(b, LT, s_from_index(b, loop_index(b, 2), DTYPE_I32), own);
  MlirValue precedes = s_and(b, is_earlier, s_compare(b, EQ, loops.in[1], loops.in[0]));
  precedes = s_or(b, precedes, s_compare(b, LT, loops.in[1], loops.in[0]));
  MlirValue rank = s_add(b, loops.out[0], s_convert(b, precedes, DTYPE_BOOL, DTYPE_I32));
  Tensor ranks = end_map(b, &loops, rank);

  Tensor order = t_empty(b, shape, DTYPE_I64);
  Nest nest = begin_nest(b, shape, VALUES(order.value));
  set_attr(nest.loops.at[0].op, ATTR_INVERSION, unit_attr(b));
  Values at = position_with(b, nest.at, 1, s_to_index(b, t_extract(b, ranks, nest.at)));
  order = t_insert(b, t_carried(order, nest.carried.at[0]), at,
                   s_from_index(b, nest.at.at[1], DTYPE_I64));
  return t_carried(order, end_nest(b, &nest, VALUES(order.value)).at[0]);
}

//===- Radix sort ---------------------------------------------------------------------------===//

// Only the bits in which the keys' distances from the least of them differ need a pass.
typedef struct {
  MlirValue least, first_bit, end_bit, bits; // of the keys' dtype; `bits` is of one digit
  Size chunks, buckets;
} Digits;

static MlirValue bit_length(Builder *b, MlirValue x) {
  return s_from(b, bit_width(type_of(x)), s_math(b, "ctlz", x));
}

static MlirValue divide_up(Builder *b, MlirValue x, MlirValue divisor) {
  divisor = s_max(b, divisor, s_like(b, divisor, 1));
  return s_div(b, s_plus(b, s_add(b, x, divisor), -1), divisor);
}

static Digits choose_digits(Builder *b, Tensor keys) {
  Dtype dtype = keys.dtype;
  Digits d = {t_item(b, t_amin(b, keys, all_dims(2), DROPDIM), dtype)};
  Tensor none = t_number(s_like(b, d.least, 0), dtype);
  Loops loops = begin_reduce(b, TENSORS(keys), all_dims(2), TENSORS(none));
  Tensor any = end_map(b, &loops, s_or(b, loops.out[0], s_sub(b, loops.in[0], d.least)));
  MlirValue varying = t_item(b, any, dtype);
  d.end_bit = bit_length(b, varying);
  d.first_bit = s_min(b, s_math(b, "cttz", varying), d.end_bit);

  // There are no more buckets than elements.
  Size length = keys.shape.at[1];
  Size most_buckets = size_min(b, length, fixed(1 << MOST_DIGIT_BITS));
  most_buckets = size_max(b, most_buckets, fixed(1 << LEAST_DIGIT_BITS));
  MlirValue most_bits = s_plus(b, bit_length(b, s_size(b, most_buckets, dtype)), -1);
  MlirValue span = s_sub(b, d.end_bit, d.first_bit);
  d.bits = divide_up(b, span, divide_up(b, span, most_bits));
  d.buckets = size_of(b, s_binary(b, "arith.shli", s_like(b, span, 1), d.bits));
  d.chunks = size_ceil_div(b, length, fixed(CHUNK));
  return d;
}

// Goes through each row by chunks. Its counters are the row, the chunk and the column.
static Nest begin_chunks(Builder *b, const Digits *d, Shape shape, Values carried) {
  Nest nest = begin_nest(b, SHAPE(shape.at[0], d->chunks), carried);
  MlirValue start = s_times(b, nest.at.at[1], CHUNK);
  MlirValue end = s_plus(b, start, CHUNK);
  end = s_min(b, end, size_value(b, shape.at[1]));
  nest_loop(b, &nest, start, end, size_value(b, fixed(1)));
  return nest;
}

// Adds 1 to the counter of the current key's digit, and gives what it held.
static MlirValue count_key(Builder *b, const Digits *d, const Nest *nest, MlirValue key,
                           MlirValue shift, Tensor *counters) {
  MlirValue digit = s_binary(b, "arith.shrui", s_sub(b, key, d->least), shift);
  MlirValue mask = s_plus(b, s_binary(b, "arith.shli", s_like(b, key, 1), d->bits), -1);
  Values at = position_with(b, nest->at, 2, s_to_index(b, s_and(b, digit, mask)));
  MlirValue count = t_extract(b, *counters, at);
  *counters = t_insert(b, *counters, at, s_plus(b, count, 1));
  return count;
}

// Where the first key of each chunk and digit goes.
static Tensor bucket_starts(Builder *b, const Digits *d, Tensor keys, MlirValue shift) {
  Tensor counts = t_full(b, SHAPE(keys.shape.at[0], d->chunks, d->buckets), DTYPE_I64, 0);
  Nest nest = begin_chunks(b, d, keys.shape, VALUES(counts.value));
  counts.value = nest.carried.at[0];
  count_key(b, d, &nest, t_extract(b, keys, VALUES(nest.at.at[0], nest.at.at[2])), shift, &counts);
  counts.value = end_nest(b, &nest, VALUES(counts.value)).at[0];

  Nest row = begin_nest(b, SHAPE(keys.shape.at[0]), VALUES(counts.value));
  MlirValue zero = t_int(b, fixed(0)).value;
  Nest sums = begin_nest(b, SHAPE(d->buckets, d->chunks), VALUES(row.carried.at[0], zero));
  Values at = VALUES(row.at.at[0], sums.at.at[1], sums.at.at[0]);
  counts.value = sums.carried.at[0];
  MlirValue sum = s_add(b, sums.carried.at[1], t_extract(b, counts, at));
  counts = t_insert(b, counts, at, sums.carried.at[1]);
  counts.value = end_nest(b, &sums, VALUES(counts.value, sum)).at[0];
  return t_carried(counts, end_nest(b, &row, VALUES(counts.value)).at[0]);
}

static Values sort_by_digit(Builder *b, const Digits *d, SortEntries from, MlirValue shift) {
  Shape shape = from.keys.shape;
  Tensor places = bucket_starts(b, d, from.keys, shift);
  SortEntries to = {t_empty(b, shape, from.keys.dtype)};
  to.indices = t_empty(b, shape, from.indices.dtype);
  Nest nest = begin_chunks(b, d, shape, VALUES(to.keys.value, to.indices.value, places.value));
  set_attr(nest.loops.at[1].op, ATTR_DISJOINT, unit_attr(b));
  SortEntry entry = read_entry(b, from, nest.at.at[0], nest.at.at[2]);
  places.value = nest.carried.at[2];
  MlirValue place = s_to_index(b, count_key(b, d, &nest, entry.key, shift, &places));
  Values next = write_entry(b, carried_entries(to, nest.carried), nest.at.at[0], place, entry);
  PUSH(b, next, places.value);
  return position_part(b, end_nest(b, &nest, next), 0, 2);
}

static Tensor order_by_digits(Builder *b, Tensor keys) {
  Digits digits = choose_digits(b, keys);
  bool is_narrow = surely(b, keys.shape.at[1], LE, fixed(INT32_MAX));
  Tensor columns = t_cast(b, t_iota(b, keys.shape.at[1]), is_narrow ? DTYPE_I32 : DTYPE_I64);
  SortEntries entries = {keys, t_expand(b, columns, keys.shape)};
  Control passes = begin_while(b, VALUES(keys.value, entries.indices.value, digits.first_bit));
  set_attr(passes.op, ATTR_SORT, unit_attr(b));
  begin_do(b, &passes, s_compare(b, LT, passes.carried.at[2], digits.end_bit));
  MlirValue shift = passes.carried.at[2];
  Values next = sort_by_digit(b, &digits, carried_entries(entries, passes.carried), shift);
  PUSH(b, next, s_add(b, shift, digits.bits));
  return t_cast(b, carried_entries(entries, end_control(b, &passes, next)).indices, DTYPE_I64);
}

static Tensor order_of_keys(Builder *b, Tensor keys) {
  MlirValue is_short = size_compare(b, keys.shape.at[1], LE, fixed(MAX_RANKED_LENGTH));
  int64_t known = 0;
  if (constant_int(is_short, &known))
    return (known ? order_by_ranks : order_by_digits)(b, keys);
  Control branch = begin_if(b, is_short, TYPES(builtin_type(b, keys.shape, DTYPE_I64)));
  begin_else(b, &branch, VALUES(order_by_ranks(b, keys).value));
  Tensor order = order_by_digits(b, keys);
  return t_carried(order, end_control(b, &branch, VALUES(order.value)).at[0]);
}

Tensor t_argsort(Builder *b, Tensor rows, SortOrder direction) {
  return order_of_keys(b, sort_keys(b, rows, direction));
}

//===- The element of one rank --------------------------------------------------------------===//

// Finds the key of that rank in each row, one bit at a time: it is the greatest number that at most
// so many keys are below. It lies less than `2 ** bits` above `least`.
static Tensor key_of_rank(Builder *b, Tensor keys, Tensor ranks, MlirValue least, MlirValue bits) {
  Tensor found = t_filled(b, ranks.shape, keys.dtype, least);
  Nest passes = begin_nest(b, SHAPE(size_of(b, bits)), VALUES(found.value));
  found.value = passes.carried.at[0];
  MlirValue bit = s_sub(b, s_plus(b, bits, -1), s_from_index(b, passes.at.at[0], keys.dtype));
  MlirValue step = s_binary(b, "arith.shli", s_like(b, bit, 1), bit);
  Tensor none = t_number(s_int(b, element_of(ranks.value), 0), ranks.dtype);
  Loops loops = begin_reduce(b, TENSORS(keys, found), one_dim(1), TENSORS(none));
  MlirValue is_below = s_compare(b, LT, loops.in[0], s_add(b, loops.in[1], step));
  MlirValue count = s_add(b, loops.out[0], s_convert(b, is_below, DTYPE_BOOL, ranks.dtype));
  Tensor counts = t_unsqueeze(b, end_map(b, &loops, count), 1);
  loops = begin_map(b, found.shape, keys.dtype, TENSORS(found, counts, ranks));
  MlirValue is_reached = s_compare(b, LE, loops.in[1], loops.in[2]);
  found = end_map(b, &loops, s_select(b, is_reached, s_add(b, loops.in[0], step), loops.in[0]));
  return t_carried(found, end_nest(b, &passes, VALUES(found.value)).at[0]);
}

Tensor t_indices_of_ranks(Builder *b, Tensor rows, Tensor ranks) {
  Tensor keys = sort_keys(b, rows, ASCENDING);
  Size length = rows.shape.at[1];
  ranks = t_expand(b, ranks, SHAPE(rows.shape.at[0], fixed(1)));
  if (surely(b, length, LE, fixed(MAX_RANKED_LENGTH)))
    return t_take_along_last(b, order_by_ranks(b, keys), ranks);
  Dtype dtype = surely(b, length, LT, fixed(INT32_MAX)) ? DTYPE_I32 : DTYPE_I64;
  ranks = t_cast(b, ranks, dtype);
  MlirValue lowest = s_lowest(b, keys.dtype);
  Tensor key = key_of_rank(b, keys, ranks, lowest, s_like(b, lowest, bit_width(type_of(lowest))));

  // The equal keys become their columns, and the others keep to their sides of those.
  Loops loops = begin_map(b, keys.shape, dtype, TENSORS(keys, key));
  MlirValue column = s_from_index(b, loop_index(b, 1), dtype);
  column = s_unless(b, s_compare(b, LT, loops.in[0], loops.in[1]), -1, column);
  column = s_select(b, s_compare(b, GT, loops.in[0], loops.in[1]), s_highest(b, dtype), column);
  Tensor columns = end_map(b, &loops, column);
  MlirValue end = s_size(b, length, dtype);
  return t_cast(b, key_of_rank(b, columns, ranks, s_like(b, end, 0), bit_length(b, end)),
                DTYPE_I64);
}

//===- The first few in order ---------------------------------------------------------------===//

// Moves the entries that `entry` precedes one slot on, starting with the free slot `hole`.
static Values insert_entry(Builder *b, SortEntries best, MlirValue row, MlirValue hole,
                           SortEntry entry) {
  Control shift = begin_while(b, VALUES(best.keys.value, best.indices.value, hole));
  hole = shift.carried.at[2];
  MlirValue before = clamp_index(b, s_plus(b, hole, -1), best.keys.shape.at[1]);
  MlirValue key = t_extract(b, carried_entries(best, shift.carried).keys, VALUES(row, before));
  MlirValue precedes = s_compare(b, LT, entry.key, key);
  begin_do(b, &shift, s_and(b, precedes, s_is(b, hole, GT, 0)));
  best = carried_entries(best, shift.carried);
  before = s_plus(b, shift.carried.at[2], -1);
  Values next = write_entry(b, best, row, shift.carried.at[2], read_entry(b, best, row, before));
  PUSH(b, next, before);
  Values done = end_control(b, &shift, next);
  return write_entry(b, carried_entries(best, done), row, done.at[2], entry);
}

static Tensor first_of_keys(Builder *b, Tensor keys, Size count) {
  if (!surely(b, count, LE, fixed(MAX_INSERTION_LENGTH)) ||
      surely(b, keys.shape.at[1], LE, fixed(MAX_RANKED_LENGTH)))
    return t_slice(b, order_of_keys(b, keys), 1, fixed(0), count);
  // An entry that does not make the list lands in the spare slot at its end.
  Shape shape = SHAPE(keys.shape.at[0], size_plus(b, count, 1));
  SortEntries best = {t_full(b, shape, keys.dtype, 0)};
  best.indices = t_empty(b, shape, DTYPE_I64);
  Nest nest = begin_nest(b, keys.shape, VALUES(best.keys.value, best.indices.value));
  set_attr(nest.loops.at[0].op, ATTR_SORT, unit_attr(b));
  SortEntry entry = {t_extract(b, keys, nest.at)};
  entry.index = s_from_index(b, nest.at.at[1], DTYPE_I64);
  MlirValue hole = s_min(b, nest.at.at[1], size_value(b, count));
  Values next = insert_entry(b, carried_entries(best, nest.carried), nest.at.at[0], hole, entry);
  best = carried_entries(best, end_nest(b, &nest, next));
  return t_slice(b, best.indices, 1, fixed(0), count);
}

// About the root of `length / count`, so that there are as many groups as candidates; or else 1.
static Size group_size(Builder *b, Size length, Size count) {
  enum { LEAST_IN_GROUP = 8 };
  Size ratio = size_div(b, length, size_max(b, count, fixed(1)));
  if (!is_fixed(ratio)) {
    Size size = size_div(b, ratio, fixed(LEAST_IN_GROUP));
    return surely(b, length, LE, fixed(MAX_RANKED_LENGTH))
               ? fixed(1)
               : size_max(b, size_min(b, size, fixed(MOST_IN_GROUP)), fixed(1));
  }
  int64_t size = 1;
  while (size < MOST_IN_GROUP && 2 * size * size <= ratio.constant)
    size *= 2;
  bool inserts = count.constant <= MAX_INSERTION_LENGTH; // which passes most elements quickly
  bool is_long = !surely(b, length, LE, fixed(MAX_RANKED_LENGTH));
  return fixed(is_long && size >= (inserts ? 2 * LEAST_IN_GROUP : LEAST_IN_GROUP / 2) ? size : 1);
}

// The column of a candidate. Those of a row are its chosen groups, one after another.
static MlirValue column_of(Builder *b, Tensor chosen, Size size, MlirValue candidate) {
  Values at = split_position(b, candidate, SHAPE(chosen.shape.at[1], size));
  MlirValue group = s_to_index(b, t_extract(b, chosen, VALUES(loop_index(b, 0), at.at[0])));
  return s_add(b, s_mul(b, group, size_value(b, size)), at.at[1]);
}

// The first `count` elements of a long row lie in the `count` groups whose own first come first.
Tensor t_topk_indices(Builder *b, Tensor rows, Size count, SortOrder direction) {
  Tensor keys = sort_keys(b, rows, direction);
  Size length = rows.shape.at[1];
  Size size = group_size(b, length, count);
  if (size_is(size, 1))
    return first_of_keys(b, keys, count);
  Shape groups = SHAPE(rows.shape.at[0], size_ceil_div(b, length, size), size);
  Size padded = size_mul(b, groups.at[1], size);
  MlirValue last = s_highest(b, keys.dtype);
  keys = t_pad(b, keys, (Shape){2}, SHAPE(fixed(0), size_sub(b, padded, length)), last);
  keys = t_amin(b, t_reshape(b, keys, groups), one_dim(2), DROPDIM);
  Tensor chosen = first_of_keys(b, keys, count);
  chosen = t_take_along_last(b, chosen, order_of_keys(b, chosen));

  Loops loops =
      begin_map(b, SHAPE(groups.at[0], size_mul(b, count, size)), keys.dtype, (Tensors){0});
  MlirValue column = column_of(b, chosen, size, loop_index(b, 1));
  MlirValue inside = clamp_index(b, column, length);
  MlirValue key = t_extract(b, rows, VALUES(loop_index(b, 0), inside));
  key = s_key(b, key, rows.dtype, direction);
  keys = end_map(b, &loops, s_select(b, s_compare(b, EQ, column, inside), key, last));

  Tensor winners = first_of_keys(b, keys, count);
  loops = begin_map(b, winners.shape, DTYPE_I64, TENSORS(winners));
  column = column_of(b, chosen, size, s_to_index(b, loops.in[0]));
  return end_map(b, &loops, s_from_index(b, column, DTYPE_I64));
}
