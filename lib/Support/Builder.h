// The state of one pass run: its arena, its error exit, and its insertion point.
#ifndef TALLOW_SUPPORT_BUILDER_H
#define TALLOW_SUPPORT_BUILDER_H

#include <mlir-c/IR.h>
#include <setjmp.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// An insertion point: in `block`, ahead of `before`, or at the end when `before` is null.
typedef struct {
  MlirBlock block;
  MlirOperation before;
} Cursor;

typedef struct Builder {
  MlirContext context;
  Cursor cursor;
  MlirLocation loc;    // of new ops and of errors
  const char *subject; // what errors are about, such as an op's name; or null
  bool is_quiet;       // `fail` reports nothing, since a failure is only an answer
  void *state;         // the running pass's own
  struct ArenaChunk *chunks;
  size_t unchecked_bytes; // allocated since the last `has_room_for_ops`
  jmp_buf *escape;
} Builder;

//===- Errors --------------------------------------------------------------------------------===//

// Reports an error at `b->loc` and longjmps to the innermost `attempt`, so callers check nothing.
// It must not be called below a C++ frame, such as an `mlirOperationWalk` callback.
_Noreturn void fail(Builder *b, const char *pattern, ...) __attribute__((format(printf, 2, 3)));

// Unwinds as `fail` does, but reports nothing: for an error that has been reported already.
_Noreturn void give_up(Builder *b);

// Runs `step`, and says whether it finished without `fail`. The cursor, the location, the
// subject and `is_quiet` are restored.
bool attempt(Builder *b, void (*step)(Builder *b, void *data), void *data);

// Runs `step` with a fresh builder, located at `op`, whose memory is freed afterwards.
bool with_builder(MlirOperation op, void (*step)(Builder *b, void *data), void *data);

//===- Memory that lasts as long as the builder ----------------------------------------------===//

void *allocate(Builder *b, size_t bytes); // zeroed
#define NEW(b, Type, count) ((Type *)allocate(b, sizeof(Type) * (size_t)(count)))

const char *format(Builder *b, const char *format, ...) __attribute__((format(printf, 2, 3)));

// A growable array. `{0}` is an empty one. Copies share their items, so push to only one of them.
#define LIST(Type)                                                                                 \
  struct {                                                                                         \
    Type *at;                                                                                      \
    int count, capacity;                                                                           \
  }
void *list_reserve(Builder *b, void *items, int count, int *capacity, size_t item_bytes);
#define PUSH(b, list, ...)                                                                         \
  do {                                                                                             \
    __typeof__(*(list).at) pushed = __VA_ARGS__;                                                   \
    (list).at = (__typeof__((list).at))list_reserve(b, (void *)(list).at, (list).count,            \
                                                    &(list).capacity, sizeof(__typeof__(pushed))); \
    (list).at[(list).count++] = pushed;                                                            \
  } while (0)
#define APPEND(b, list, more)                                                                      \
  do {                                                                                             \
    __typeof__(more) appended = more;                                                              \
    for (int item = 0; item < appended.count; item++)                                              \
      PUSH(b, list, appended.at[item]);                                                            \
  } while (0)
// A list with items of its own, which outlasts a literal.
#define COPY(b, list)                                                                              \
  ({                                                                                               \
    __typeof__(((void)0, list)) copied = {0}; /* the comma drops a const */                        \
    APPEND(b, copied, list);                                                                       \
    copied;                                                                                        \
  })

typedef struct {
  const char *name;
  MlirAttribute value;
} Attr;

typedef LIST(MlirValue) Values;
typedef LIST(MlirType) Types;
typedef struct Ops { // a LIST with a tag, for Pass.h to name
  MlirOperation *at;
  int count, capacity;
} Ops;
typedef LIST(MlirBlock) Blocks;
typedef LIST(MlirAttribute) Attributes;
typedef LIST(Attr) Attrs;
typedef LIST(int64_t) Ints;

// List literals. Like all compound literals, they last until the end of the enclosing block.
#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define LITERAL(List, Type, ...) ((List){(Type[]){__VA_ARGS__}, COUNT(((Type[]){__VA_ARGS__})), 0})
#define VALUES(...) LITERAL(Values, MlirValue, __VA_ARGS__)
#define TYPES(...) LITERAL(Types, MlirType, __VA_ARGS__)
#define BLOCKS(...) LITERAL(Blocks, MlirBlock, __VA_ARGS__)
#define ATTRS(...) LITERAL(Attrs, Attr, __VA_ARGS__)
#define INTS(...) LITERAL(Ints, int64_t, __VA_ARGS__)

//===- Ops -----------------------------------------------------------------------------------===//

typedef struct {
  const char *name;
  Values operands;
  Types results;
  Attrs attrs;   // inherent and discardable alike; one with a null value is left out
  Ints segments; // operandSegmentSizes, for ops that have it
  Blocks successors;
  int regions; // they start empty: see `add_block`
} OpSpec;

MlirOperation build_op(Builder *b, OpSpec spec);
MlirValue build_value(Builder *b, const char *name, MlirType type, Values operands);
MlirValue build_value_with(Builder *b, const char *name, MlirType type, Values operands,
                           Attrs attrs);
void build_effect(Builder *b, const char *name, Values operands); // an op with no results

// An op with the name and attributes of `model`, empty regions, and other operands and results.
MlirOperation build_like(Builder *b, MlirOperation model, Values operands, Types results);
// Places a detached op, such as a clone, at the cursor.
MlirOperation insert_op(Builder *b, MlirOperation op);
// A `func.func` with an entry block, which `body_of` gives.
MlirOperation build_function(Builder *b, const char *name, Types inputs, Types results,
                             bool is_public);
void set_function_type(Builder *b, MlirOperation function, Types inputs, Types results);
void update_function_type(Builder *b, MlirOperation function); // to suit its body

MlirBlock add_block(Builder *b, MlirOperation op, int region, Types arguments);
void set_attr(MlirOperation op, const char *name, MlirAttribute value);
// Sets one attribute of a function's argument (`list` is "arg_attrs") or result ("res_attrs").
void set_signature_attr(Builder *b, MlirOperation function, const char *list, int position,
                        Attr attr);
void replace_op(MlirOperation op, Values replacements);

// Each returns the cursor that it replaces, for `b->cursor = saved`.
Cursor move_to_end(Builder *b, MlirBlock block);
Cursor move_to_start(Builder *b, MlirBlock block);
Cursor move_before(Builder *b, MlirOperation op); // takes the op's location too
Cursor move_after(Builder *b, MlirOperation op);  // takes the op's location too

//===- Types and attributes ------------------------------------------------------------------===//

#define DYNAMIC INT64_MIN // a size that is known only at run time, as MLIR spells it

MlirType index_type(Builder *b);
MlirType int_type(Builder *b, int bits);
MlirType f32_type(Builder *b);
MlirType f64_type(Builder *b);
MlirType tensor_type(Ints shape, MlirType element);
MlirType vector_type(int64_t lanes, MlirType element);
// `element` in the shape of `like`, which may be a scalar, a vector, a tensor or a memref.
MlirType with_element(Builder *b, MlirType like, MlirType element);

MlirAttribute unit_attr(Builder *b);
MlirAttribute int_attr(Builder *b, int bits, int64_t value);
MlirAttribute string_attr(Builder *b, const char *text);
MlirAttribute symbol_attr(Builder *b, const char *name);
MlirAttribute array_attr(Builder *b, Attributes items);
MlirAttribute dictionary_attr(Builder *b, Attrs entries);
MlirAttribute dense_i32_attr(Builder *b, Ints values); // array<i32: ...>
MlirAttribute dense_i64_attr(Builder *b, Ints values); // array<i64: ...>
// For enum attributes that have no C constructor, such as "#arith.fastmath<contract>".
MlirAttribute parse_attr(Builder *b, const char *text);

static inline MlirStringRef string_ref(const char *text) {
  return mlirStringRefCreateFromCString(text);
}

#endif
