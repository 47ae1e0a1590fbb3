// Finds each element's aligned chunk by the index algebra, and each code's field by its known bits.
#include "Target/GPU/WideLoads.h"
#include "Target/Codegen/Formula.h"

enum { WORD_BYTES = 4, WORD_BITS = 32 };

typedef struct {
  const Buffer *buffer;
  const Index *number; // among the buffer's chunks of this size
  MlirBlock block;
  Values words;
} Chunk;

typedef struct WideLoads {
  LIST(Chunk) chunks;
} WideLoads;

static Values chunk_at(GpuKernel *k, const Buffer *buffer, const Index *number, const Index *count,
                       int words) {
  Emitter *e = &k->e;
  for (int i = 0; i < k->wide_loads->chunks.count; i++) {
    const Chunk *old = &k->wide_loads->chunks.at[i];
    if (old->buffer == buffer && old->number == number && old->words.count == words &&
        old->block.ptr == e->b->cursor.block.ptr)
      return old->words;
  }
  MlirValue position = ix_value(e->a, safe_position(e, number, count));
  Values loaded = k->target->load_words(&k->f, buffer->data, position, words);
  PUSH(e->b, k->wide_loads->chunks, (Chunk){buffer, number, e->b->cursor.block, loaded});
  return loaded;
}

static MlirValue part_of(Builder *b, Values words, int64_t byte, MlirType type) {
  MlirValue word = words.at[byte / WORD_BYTES];
  if (bit_width(type) == WORD_BITS)
    return is_float(type) ? from_bits(b, word) : word;
  word = s_with_int(b, "arith.shrui", word, byte % WORD_BYTES * 8);
  return s_cast(b, "arith.trunci", word, type);
}

// A chunk has to lie wholly inside its tensor, so the tensor must hold a whole number of them.
static MlirValue load_from_chunk(Emitter *e, const Buffer *buffer, const Index *offset) {
  GpuKernel *k = (GpuKernel *)e;
  int64_t bytes = stored_bytes(e, buffer);
  if (bytes > WORD_BYTES || buffer->start ||
      !same_type(type_of(buffer->data), e->memory->data_type(e->b)))
    return (MlirValue){0};
  const Index *elements = ix_product(e->a, buffer->sizes);
  for (int size = TALLOW_GPU_ALIGNMENT; size >= WORD_BYTES && size > bytes; size /= 2) {
    const Index *length = ix_constant(e->a, size / bytes);
    int64_t place = ix_static(ix_mod(e->a, offset, length));
    if (place == DYNAMIC || ix_static(ix_mod(e->a, elements, length)) != 0)
      continue;
    Values words = chunk_at(k, buffer, ix_div(e->a, offset, length), ix_div(e->a, elements, length),
                            size / WORD_BYTES);
    return part_of(e->b, words, place * bytes, stored_word(e, buffer));
  }
  return (MlirValue){0};
}

void begin_wide_loads(GpuKernel *k) {
  k->wide_loads = NEW(k->e.b, WideLoads, 1);
  k->e.load_wide = load_from_chunk;
}

void end_wide_loads(GpuKernel *k) { k->e.load_wide = NULL; }

//===- Codes ----------------------------------------------------------------------------------===//

// A shift's amount may be a constant index that has been truncated.
static bool has_constant_operand(MlirOperation op, int64_t *number) {
  MlirValue x = operand(op, 1);
  return constant_int(op_is(definer(x), "arith.trunci") ? operand(definer(x), 0) : x, number);
}

static bool is_shift(MlirOperation op, const char *name, int64_t *amount) {
  return op_is(op, name) && has_constant_operand(op, amount) && *amount >= 0 && *amount < WORD_BITS;
}

// The bits of an i32 that may be set.
static uint32_t possible_bits(MlirValue x) {
  MlirOperation op = definer(x);
  int64_t number = 0;
  if (constant_int(x, &number))
    return (uint32_t)number;
  if (op_is(op, "arith.andi"))
    return possible_bits(operand(op, 0)) & possible_bits(operand(op, 1));
  if (op_is(op, "arith.ori"))
    return possible_bits(operand(op, 0)) | possible_bits(operand(op, 1));
  if (is_shift(op, "arith.shrui", &number))
    return possible_bits(operand(op, 0)) >> number;
  return is_shift(op, "arith.shli", &number) ? possible_bits(operand(op, 0)) << number : UINT32_MAX;
}

// The number `((word >> shift) & mask ^ flip) + bias`.
typedef struct {
  MlirValue word;
  int64_t shift, bias;
  uint32_t mask, flip;
} Code;

// Takes the shifts and masks ahead of the word into the code's own.
static Code with_first_word(Code code) {
  code.mask &= possible_bits(code.word);
  for (int64_t number = 0;; code.word = operand(definer(code.word), 0)) {
    MlirOperation op = definer(code.word);
    if (is_shift(op, "arith.shrui", &number) && code.shift + number < WORD_BITS)
      code.shift += number;
    else if (!op_is(op, "arith.andi") || !has_constant_operand(op, &number))
      return code;
  }
}

// For a byte that has been cut out of a word, and extended. Any other value gets a null word.
static Code match_code(MlirValue x) {
  MlirOperation extension = definer(x);
  if (!op_is(extension, "arith.extsi") && !op_is(extension, "arith.extui"))
    return (Code){0};
  MlirOperation cut = definer(operand(extension, 0));
  if (!op_is(cut, "arith.trunci") || bit_width(type_of(result(cut, 0))) != 8 ||
      bit_width(type_of(operand(cut, 0))) != WORD_BITS)
    return (Code){0};
  int64_t least = op_is(extension, "arith.extsi") ? INT8_MIN : 0;
  MlirOperation sum = definer(operand(cut, 0));
  int64_t bias = 0;
  if (op_is(sum, "arith.addi") && has_constant_operand(sum, &bias) && bias >= least &&
      bias + possible_bits(operand(sum, 0)) <= least + UINT8_MAX)
    return with_first_word((Code){operand(sum, 0), .bias = bias, .mask = UINT8_MAX});
  return with_first_word((Code){operand(cut, 0), .bias = least, UINT8_MAX, (uint32_t)-least});
}

// The field stays where it is, as digits of a float whose exponent gives them their worth.
static MlirValue code_as_float(Builder *b, Code code) {
  enum { DIGITS = 23, EXPONENT_BIAS = 127, HALF = 16 };
  int digits = WORD_BITS - __builtin_clz(code.mask | code.flip | 1);
  if (code.shift + digits > DIGITS) {
    code.word = s_with_int(b, "arith.shrui", code.word, HALF);
    code.shift -= HALF;
  }
  int64_t exponent = DIGITS - code.shift;
  MlirValue field = s_with_int(b, "arith.andi", code.word, (int64_t)code.mask << code.shift);
  int64_t others = (EXPONENT_BIAS + exponent) << DIGITS | (int64_t)code.flip << code.shift;
  MlirValue lifted = from_bits(b, s_with_int(b, "arith.xori", field, others));
  return plus(b, lifted, (double)(code.bias - (INT64_C(1) << exponent)));
}

void convert_codes_in_place(GpuKernel *k) {
  Builder *b = k->e.b;
  Cursor saved = b->cursor;
  Ops conversions = only_listed(b, ops_under(b, k->f.op), "arith.sitofp");
  for (int i = 0; i < conversions.count; i++) {
    MlirOperation op = conversions.at[i];
    Code code = match_code(operand(op, 0));
    if (!code.word.ptr || !same_type(type_of(result(op, 0)), f32_type(b)))
      continue;
    move_before(b, op);
    mlirValueReplaceAllUsesOfWith(result(op, 0), code_as_float(b, code));
  }
  b->cursor = saved;
}
