// Turns ops on tensors into loops on vectors, one element at a time.
//
// `element_at` gives the code for one element of a tensor. If the tensor is in memory, that is a
// load. If not, it is the defining op's formula over the elements of that op's operands. So any
// group of ops is fused simply by asking for the elements of the last.
#ifndef TALLOW_TARGET_CODEGEN_EMITTER_H
#define TALLOW_TARGET_CODEGEN_EMITTER_H

#include "Analysis/Structured.h"
#include "Support/Control.h"
#include "Support/Map.h"
#include "Support/Scalar.h"
#include "Target/Codegen/Index.h"
#include "Target/Codegen/Vectors.h"

// A scalar of the source program, across the current lanes. Index is held as i64, and f16 and bf16
// as f32. An integer may exist only as an index expression until `held_value` builds it.
typedef struct {
  MlirValue value;
  const Index *index;
  bool is_unrounded; // an f16 or bf16 that still has the precision of f32
  // Where it was loaded from, if it is an element of a buffer just as it lies there.
  const struct Buffer *buffer;
  const Index *offset;
} Val;
typedef LIST(Val) Vals;

typedef struct Buffer {
  MlirValue data;
  MlirType element; // of the tensor
  bool is_promoted; // see ATTR_PROMOTED
  Indices sizes, strides;
  const Index *start; // the offset of its first element, if it is a slice; or else null
} Buffer;

// What the source's scalars stand for, in one region and those around it.
typedef struct Scope {
  Map values;
  Indices loops; // of a linalg.generic
  struct Scope *parent;
} Scope;

typedef struct Emitter Emitter;

// The target's memory. Offsets count elements of `type`, which has lanes if the access does.
// An offset with lanes is a gather or a scatter. A null mask means all lanes.
typedef struct {
  MlirType (*data_type)(Builder *b);
  MlirValue (*load)(Builder *b, MlirType type, MlirValue data, MlirValue offset, MlirValue mask);
  void (*store)(Builder *b, MlirValue value, MlirValue data, MlirValue offset, MlirValue mask);
} MemoryHooks;

struct Emitter {
  Builder *b;
  Algebra *a;
  const MemoryHooks *memory;
  int vector_lanes; // how many f32 fit a register; 1 to emit no vectors
  // Takes the ops that only a host function or an outlined loop has, and says whether it did.
  bool (*emit_host_op)(Emitter *e, MlirOperation op);
  // Takes the place of `emit_reduction`, unless it is null.
  Vals (*reduce)(Emitter *e, const Generic *g, Indices loops, Vals initial);
  // May give an element's stored word out of a wider load, or else null. It may be null itself.
  MlirValue (*load_wide)(Emitter *e, const Buffer *buffer, const Index *offset);
  // Is told of each load of neighbouring elements, unless it is null.
  void (*on_vector_load)(Emitter *e, const Buffer *buffer, const Index *offset, void *data);
  void *on_load_data;
  // A failed check does not stop the code, so what follows it must be safe with any data.
  bool outlives_checks;
  bool has_aliased_tensors; // so control flow need not carry them: see `alias_tensors`
  bool has_unchecked_index; // the current load depends on such data

  Map buffers;     // by tensor
  Map known_sizes; // for `sizes_of`
  Scope *scope;
  struct Element *elements;         // those that are computed already and may be used at the cursor
  int lanes;                        // of the loop that the cursor is in
  MlirValue mask;                   // its active lanes, or null for all
  const Index *row_begin, *row_end; // see `row_span`
};

Emitter new_emitter(Builder *b, const MemoryHooks *memory, int vector_lanes);

//===- Values (Value.c) -----------------------------------------------------------------------===//

MlirType held_type(Emitter *e, MlirType type);
Val integer_val(const Index *index);
MlirValue held_value(Emitter *e, Val val);
MlirValue exact_value(Emitter *e, Val val, MlirType type); // rounded to `type` if it was not yet
const Index *as_index(Emitter *e, Val val);

void bind_val(Emitter *e, MlirValue source, Val val);
Val look_up(Emitter *e, const Scope *scope, MlirValue source);
const Index *index_of(Emitter *e, MlirValue source);
Indices indices_of(Emitter *e, Values sources);

//===- Memory (Buffer.c) ----------------------------------------------------------------------===//

int element_bytes(Builder *b, MlirType element, bool is_promoted);
int stored_bytes(Emitter *e, const Buffer *buffer); // of one element
// Row-major, except that `innermost_dim` is innermost unless it is -1.
Buffer *new_buffer(Emitter *e, MlirValue data, MlirValue tensor, Indices sizes, int innermost_dim);
Buffer *buffer_of_elements(Emitter *e, MlirValue data, MlirType element, Indices sizes,
                           int innermost_dim);
MlirType stored_word(Emitter *e, const Buffer *buffer);      // what the MemoryHooks load and store
Ints storage_order(Builder *b, int rank, int innermost_dim); // outermost first
// All sizes of a tensor, from those that its type leaves open.
Indices complete_sizes(Emitter *e, MlirValue tensor, Indices dynamic);
Buffer *buffer_of(Emitter *e, MlirValue tensor);        // which must be in memory
void emit_size_of_buffer(Emitter *e, MlirOperation op); // a tensor.dim
// Gives all versions of a tensor the same buffer, in a region that updates it in place.
void alias_tensors(Emitter *e, MlirOperation region);
const Index *offset_in(Emitter *e, const Buffer *buffer, Indices at);
// An index that may be out of range goes to the first of `count` instead, where there is always
// memory.
const Index *safe_position(Emitter *e, const Index *position, const Index *count);
MlirValue load_lanes(Emitter *e, MlirType type, MlirValue data,
                     const Index *offset); // VectorLoad.c
// The lowest offset, if the lanes read neighbouring elements, each once or repeatedly. Else null.
const Index *start_of_run(Emitter *e, const Index *offset);
// Two neighbouring words for each lane, at an offset that counts such pairs. Null if that would
// take a gather, or if the lanes agree.
MlirValue load_lane_pairs(Emitter *e, MlirType type, MlirValue data, const Index *offset);
Val load_element(Emitter *e, const Buffer *buffer, Indices at);
// The quad that starts at a byte that has been loaded, if `last` is its fourth; or else a null
// value.
Val load_as_quad(Emitter *e, Val first, Val last);
void store_element(Emitter *e, const Buffer *buffer, Indices at, Val val);

//===- Scalar ops (Body.c) --------------------------------------------------------------------===//

void emit_op(Emitter *e, MlirOperation op);
// Emits a block but for its terminator, and returns the scope that holds its values.
Scope *emit_block(Emitter *e, MlirBlock block, Vals arguments, Indices loops);
Vals yielded_by(Emitter *e, const Scope *scope, MlirBlock block);

//===- Control flow (ControlFlow.c) -----------------------------------------------------------===//

// Whether an op can run across several lanes. Complex arithmetic has to be expanded for that.
bool takes_lanes(MlirOperation op);
void emit_control_flow(Emitter *e, MlirOperation op);

//===- Tensor ops (Element.c) -----------------------------------------------------------------===//

Indices extents_of(Emitter *e, MlirValue tensor);
// The part of its destination's buffer that a tensor.insert_slice writes.
Buffer *inserted_part(Emitter *e, MlirOperation op, const Buffer *destination);
const Index *loop_extent(Emitter *e, const Generic *g, int loop);
MlirValue is_within(Emitter *e, const Index *x, const Index *size); // builds 0 <= x < size
Val element_at(Emitter *e, MlirValue tensor, Indices at);
// Makes `element_at` give `val` for the tensor: at that place, or at any if `at` is null.
void remember_element(Emitter *e, MlirValue tensor, const Indices *at, Val val);
Indices operand_index(Emitter *e, const Generic *g, int position, Indices loops);
// The loop indices that touch an element of an operand. Loops that it does not use get zero.
Indices loops_touching(Emitter *e, const Generic *g, int position, Indices at);
// Evaluates a generic's body, given the values that its results have so far.
Scope *emit_iteration(Emitter *e, const Generic *g, Indices loops, Vals accs);
// Carries an index across tensor.expand_shape or collapse_shape, in either direction.
Indices reshape_index(Emitter *e, MlirOperation op, Indices at, bool to_result);

// The place in a linalg.pack's result, or an unpack's source, of a plain tensor's element.
Indices packed_index(Emitter *e, MlirOperation op, Indices at);
// The place in `picked_from(op)` of an element of the op's result.
Indices picked_index(Emitter *e, MlirOperation op, Indices at);
Vals emit_reduction(Emitter *e, const Generic *g, Indices loops, Vals initial); // Reduction.c

//===- Positions (Epilogue.c) -----------------------------------------------------------------===//

Indices select_indices(Builder *b, Indices all, Ints dims);
// Several dimensions act as one, in row-major order: its extent, and the way from a position in it
// to those entries of `at`.
const Index *merged_extent(Emitter *e, Indices extents, Ints dims);
void delinearize(Emitter *e, const Index *position, Indices extents, Ints dims, Indices at);
// The position in another result of the same op, which may hold its dimensions in another order.
Indices index_of_sibling(Emitter *e, MlirValue first, Indices at, MlirValue sibling);

typedef struct {
  Val val;
  Indices at;
} Placed;

// An epilogue is the one-to-one ops between a contraction's result, `tensor`, and a later one,
// `end`. These give the position in `end` of an element of `tensor`, and also the value there.
Indices forward_index(Emitter *e, MlirValue tensor, Indices at, MlirValue end);
Placed emit_epilogue(Emitter *e, MlirValue tensor, Indices at, Val val, MlirValue end);

#endif
