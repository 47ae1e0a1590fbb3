// Checks, sorts and pads the blocks of a sparse matrix. For a weight, all of this runs at load.
// The loops are scatters, scans and a sort, which a GPU knows how to run in parallel.
#include "Transforms/Sparse/Matrix.h"
#include "Analysis/Generate.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Control.h"
#include "Support/Scalar.h"

static MlirValue next_index(Builder *b, MlirValue index) { return s_add(b, index, s_index(b, 1)); }

static MlirValue zeros(Builder *b, MlirValue count, MlirType integer) {
  return build_splat(b, VALUES(count), s_int(b, integer, 0));
}

// Holds every number up to `count`, and spares memory where that is known to be small.
static MlirType coordinate_type(Builder *b, MlirValue count) {
  int64_t known = 0;
  return int_type(b, constant_int(count, &known) && known <= INT32_MAX ? 32 : 64);
}

static MlirValue end_of_row(Builder *b, Matrix m, MlirValue row) {
  return read_index(b, m.positions, s_min(b, next_index(b, row), m.row_count));
}

// How often each number from 0 to `last` is among the first `count` keys.
static MlirValue tally(Builder *b, MlirValue keys, MlirValue count, MlirValue last) {
  MlirValue counts = zeros(b, next_index(b, last), coordinate_type(b, count));
  Control loop = begin_count(b, count, VALUES(counts));
  Values at = VALUES(read_index(b, keys, loop.counter));
  MlirValue more = s_with_int(b, "arith.addi", read_at(b, loop.carried.at[0], at), 1);
  return end_control(b, &loop, VALUES(write_at(b, loop.carried.at[0], at, more))).at[0];
}

typedef enum { ACC_BEFORE, ONE_LESS_THAN_ACC } Running;

static MlirValue running_accs(Builder *b, MlirValue terms, MlirValue count, MlirType type,
                              Running running) {
  MlirValue first = s_index(b, running == ACC_BEFORE ? 0 : -1);
  Control loop = begin_count(b, count, VALUES(build_empty(b, VALUES(count), type), first));
  set_attr(loop.op, ATTR_SCAN, unit_attr(b));
  MlirValue before = loop.carried.at[1];
  MlirValue after = s_add(b, before, read_index(b, terms, loop.counter));
  MlirValue accs =
      write_index(b, loop.carried.at[0], loop.counter, running == ACC_BEFORE ? before : after);
  return end_control(b, &loop, VALUES(accs, after)).at[0];
}

//===- Checks ---------------------------------------------------------------------------------===//

static MlirValue checked_coordinates(Builder *b, MlirValue coordinates, MlirValue length,
                                     MlirValue count, const char *subject) {
  MlirType type = coordinate_type(b, count);
  Generator g = begin_generate(b, VALUES(length), type);
  MlirValue index = read_index(b, coordinates, g.position.at[0]);
  MlirValue fits = s_compare(b, ULT, index, count);
  build_assert(b, fits, format(b, "%s has an index that is out of range", subject));
  return end_generate(b, &g, index_as(b, s_select(b, fits, index, s_index(b, 0)), type));
}

static MlirValue checked_positions(Builder *b, Matrix m, const char *subject) {
  Generator g = begin_generate(b, VALUES(next_index(b, m.row_count)), int_type(b, 64));
  MlirValue zero = s_index(b, 0);
  MlirValue row = g.position.at[0];
  MlirValue position = read_index(b, m.positions, row);
  MlirValue next = end_of_row(b, m, row);
  MlirValue least = s_select(b, s_compare(b, EQ, row, m.row_count), m.block_count, zero);
  MlirValue most = s_select(b, s_compare(b, EQ, row, zero), zero, m.block_count);
  MlirValue fits = s_compare(b, ULE, position, most);
  MlirValue ascends = s_compare(b, ULE, position, next);
  ascends = s_and(b, ascends, s_compare(b, ULE, least, position));
  build_assert(b, s_and(b, fits, ascends),
               format(b,
                      "%s has compressed indices that do not rise from 0 to its number of values",
                      subject));
  position = s_max(b, s_select(b, fits, position, most), least);
  return end_generate(b, &g, index_as(b, position, int_type(b, 64)));
}

Matrix checked_matrix(Builder *b, Matrix m, const char *subject) {
  // Index 0 stands in for one that is out of range, so it has to exist.
  MlirValue zero = s_index(b, 0);
  MlirValue has_room = s_compare(b, GT, s_min(b, m.row_count, m.column_count), zero);
  build_assert(b, s_or(b, has_room, s_compare(b, EQ, m.block_count, zero)),
               format(b, "%s is empty, but has values", subject));
  if (m.positions.ptr)
    m.positions = checked_positions(b, m, subject);
  else
    m.rows = checked_coordinates(b, m.rows, m.block_count, m.row_count, subject);
  m.columns = checked_coordinates(b, m.columns, m.block_count, m.column_count, subject);
  return m;
}

//===- Rearranging blocks ---------------------------------------------------------------------===//

static Values value_sizes(Builder *b, MlirValue blocks, int64_t height, int64_t width) {
  MlirValue rows = s_index(b, height);
  return COPY(b, VALUES(blocks, rows, s_index(b, width)));
}

// The same matrix with a row for each block, in place of positions.
static Matrix listed_matrix(Builder *b, Matrix m) {
  if (!m.positions.ptr)
    return m;
  MlirValue beginnings = tally(b, m.positions, next_index(b, m.row_count), m.block_count);
  m.rows = running_accs(b, beginnings, m.block_count, coordinate_type(b, m.row_count),
                        ONE_LESS_THAN_ACC);
  m.positions = (MlirValue){0};
  return m;
}

MlirValue transposed_blocks(Builder *b, MlirValue values, MlirValue block_count) {
  Ints shape = shape_of(b, values);
  if (shape.at[1] * shape.at[2] == 1)
    return values;
  Generator g = begin_generator(b, value_sizes(b, block_count, shape.at[2], shape.at[1]),
                                element_of(values), VALUES(values), &INTS(0, 2, 1));
  return end_generate(b, &g, g.in.at[0]);
}

Matrix transposed_matrix(Builder *b, Matrix m) {
  m = listed_matrix(b, m);
  return (Matrix){m.column_count,    m.row_count,
                  m.block_count,     .rows = m.columns,
                  .columns = m.rows, .values = transposed_blocks(b, m.values, m.block_count)};
}

// Takes `count` blocks from the places in the one row of `order`. With `pads`, a place past the end
// gives padding.
static Matrix reordered(Builder *b, Matrix m, MlirValue order, MlirValue count, bool pads) {
  MlirValue last = s_sub(b, m.block_count, s_index(b, 1));
  MlirValue *parts[] = {&m.columns, &m.values};
  for (int i = 0; i < COUNT(parts); i++) {
    MlirType element = element_of(*parts[i]);
    Values sizes = value_sizes(b, count, block_height(b, m), block_width(b, m));
    Generator g = begin_generate(b, (Values){sizes.at, rank_of(*parts[i])}, element);
    Values at = g.position;
    MlirValue place = index_from(b, read_at(b, order, VALUES(s_index(b, 0), at.at[0])));
    at.at[0] = pads ? s_min(b, place, last) : place;
    MlirValue item = read_at(b, *parts[i], at);
    if (pads) {
      MlirValue padding = i ? s_float(b, element, 0) : index_as(b, m.column_count, element);
      item = s_select(b, s_compare(b, LE, place, last), item, padding);
    }
    *parts[i] = end_generate(b, &g, item);
  }
  m.block_count = count;
  return m;
}

// A counting sort, so the blocks of a row keep their order. ATTR_SORT is for rows of keys, and this
// has one such row.
Matrix compressed_matrix(Builder *b, Matrix m) {
  if (m.positions.ptr)
    return m;
  MlirType i64 = int_type(b, 64);
  MlirValue lengths = tally(b, m.rows, m.block_count, m.row_count);
  m.positions = running_accs(b, lengths, next_index(b, m.row_count), i64, ACC_BEFORE);
  Values one_row = VALUES(s_index(b, 1), m.block_count);
  Generator g = begin_generator(b, one_row, element_of(m.rows), VALUES(m.rows), &INTS(1));
  MlirValue keys = end_generate(b, &g, g.in.at[0]);

  MlirValue zero = s_index(b, 0);
  Control loop = begin_count(b, m.block_count, VALUES(m.positions, build_empty(b, one_row, i64)));
  set_attr(loop.op, ATTR_SORT, unit_attr(b));
  MlirValue row = index_from(b, read_at(b, keys, VALUES(zero, loop.counter)));
  MlirValue place = read_index(b, loop.carried.at[0], row);
  MlirValue free_places = write_index(b, loop.carried.at[0], row, next_index(b, place));
  MlirValue order =
      write_at(b, loop.carried.at[1], VALUES(zero, place), index_as(b, loop.counter, i64));
  order = end_control(b, &loop, VALUES(free_places, order)).at[1];
  m.rows = (MlirValue){0};
  return reordered(b, m, order, m.block_count, false);
}

Matrix padded_matrix(Builder *b, Matrix m, int64_t multiple) {
  MlirType i64 = int_type(b, 64);
  MlirValue step = s_index(b, multiple);
  MlirValue spare = s_index(b, multiple - 1);
  MlirValue bounds = next_index(b, m.row_count);
  Generator g = begin_generate(b, VALUES(bounds), i64);
  MlirValue row = g.position.at[0];
  MlirValue end = end_of_row(b, m, row);
  MlirValue length = s_add(b, s_sub(b, end, read_index(b, m.positions, row)), spare);
  MlirValue lengths = end_generate(b, &g, index_as(b, s_mul(b, s_div(b, length, step), step), i64));

  // The lists are as long as they could have to be. What lies past the last row is padding too.
  Matrix padded = m;
  padded.positions = running_accs(b, lengths, bounds, i64, ACC_BEFORE);
  padded.block_count = s_add(b, m.block_count, s_mul(b, m.row_count, spare));
  MlirValue rows = listed_matrix(b, padded).rows;
  g = begin_generate(b, VALUES(s_index(b, 1), padded.block_count), i64);
  MlirValue slot = g.position.at[1];
  row = read_index(b, rows, slot);
  MlirValue place = s_sub(b, slot, read_index(b, padded.positions, row));
  place = s_add(b, place, read_index(b, m.positions, row));
  place = s_select(b, s_compare(b, LT, place, end_of_row(b, m, row)), place, m.block_count);
  MlirValue order = end_generate(b, &g, index_as(b, place, i64));
  m.positions = padded.positions;
  return reordered(b, m, order, padded.block_count, true);
}

MlirValue convert_float(Builder *b, MlirValue x, MlirType type) {
  if (same_type(type_of(x), type))
    return x;
  if (is_half(type_of(x)) && is_half(type))
    x = s_cast(b, "arith.extf", x, f32_type(b));
  return s_cast(b, bit_width(type) > bit_width(type_of(x)) ? "arith.extf" : "arith.truncf", x,
                type);
}

Matrix converted_matrix(Builder *b, Matrix m, MlirType element) {
  if (same_type(element_of(m.values), element))
    return m;
  if (!is_float(element_of(m.values)) || !is_float(element))
    fail(b, "a sparse tensor can change its element type only from one float to another");
  Values sizes = value_sizes(b, m.block_count, block_height(b, m), block_width(b, m));
  Generator g = begin_generator(b, sizes, element, VALUES(m.values), &INTS(0, 1, 2));
  m.values = end_generate(b, &g, convert_float(b, g.in.at[0], element));
  return m;
}

//===- The canonical form ---------------------------------------------------------------------===//

// Lists every element of every block as a block of its own.
static Matrix unblocked(Builder *b, Matrix m) {
  m = listed_matrix(b, m);
  int64_t area = block_height(b, m) * block_width(b, m);
  if (area == 1)
    return m;
  Values block = value_sizes(b, s_index(b, area), block_height(b, m), block_width(b, m));
  Matrix single = {0};
  single.row_count = s_mul(b, m.row_count, block.at[1]);
  single.column_count = s_mul(b, m.column_count, block.at[2]);
  single.block_count = s_mul(b, m.block_count, block.at[0]);
  const MlirValue sources[] = {m.values, m.rows, m.columns};
  MlirValue *parts[] = {&single.values, &single.rows, &single.columns};
  for (int i = 0; i < COUNT(parts); i++) {
    Values sizes = value_sizes(b, single.block_count, 1, 1);
    MlirType element = i ? int_type(b, 64) : element_of(m.values);
    Generator g = begin_generate(b, (Values){sizes.at, rank_of(sources[i])}, element);
    MlirValue number = g.position.at[0];
    MlirValue at[3] = {s_div(b, number, block.at[0])};
    at[1] = s_rem(b, s_div(b, number, block.at[2]), block.at[1]);
    at[2] = s_rem(b, number, block.at[2]);
    MlirValue item = i ? s_mul(b, read_index(b, sources[i], at[0]), block.at[i])
                       : read_at(b, m.values, (Values){at, 3});
    *parts[i] = end_generate(b, &g, i ? index_as(b, s_add(b, item, at[i]), element) : item);
  }
  return single;
}

// Adds up neighbours that are in one place. The lists keep their length, and their ends go unused.
static Matrix merged(Builder *b, Matrix m) {
  MlirValue zero = s_index(b, 0);
  MlirValue positions = zeros(b, next_index(b, m.row_count), int_type(b, 64));
  Control rows = begin_count(b, m.row_count, VALUES(m.columns, m.values, positions));
  MlirValue begin = read_index(b, rows.carried.at[2], rows.counter);
  MlirValue first = read_index(b, m.positions, rows.counter);
  MlirValue last = end_of_row(b, m, rows.counter);
  Control entries =
      begin_for(b, first, last, s_index(b, 1),
                VALUES(rows.carried.at[0], rows.carried.at[1], begin, m.column_count));
  const MlirValue *state = entries.carried.at;
  MlirValue column = read_index(b, m.columns, entries.counter);
  MlirValue value = read_at(b, m.values, VALUES(entries.counter, zero, zero));
  MlirValue repeats = s_compare(b, EQ, column, state[3]);
  MlirValue end = s_select(b, repeats, state[2], next_index(b, state[2]));
  MlirValue place = s_sub(b, end, s_index(b, 1));
  MlirValue earlier = read_at(b, state[1], VALUES(place, zero, zero));
  MlirValue sum = (bit_width(type_of(value)) == 1 ? s_or : s_add)(b, earlier, value);
  MlirValue values =
      write_at(b, state[1], VALUES(place, zero, zero), s_select(b, repeats, sum, value));
  Values row = end_control(b, &entries,
                           VALUES(write_index(b, state[0], place, column), values, end, column));
  positions = write_index(b, rows.carried.at[2], next_index(b, rows.counter), row.at[2]);
  Values all = end_control(b, &rows, VALUES(row.at[0], row.at[1], positions));
  m.columns = all.at[0];
  m.values = all.at[1];
  m.positions = all.at[2];
  return m;
}

Matrix canonical_matrix(Builder *b, Matrix m) {
  Matrix by_columns = compressed_matrix(b, transposed_matrix(b, unblocked(b, m)));
  return merged(b, compressed_matrix(b, transposed_matrix(b, by_columns)));
}
