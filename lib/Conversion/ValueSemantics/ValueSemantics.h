// Takes mutable tensors and in-place ops out of a function. An analysis finds the storage that each
// tensor views, and a rewrite then keeps each storage's contents as a value. A view is computed
// from those contents when it is read, and a write to it is carried back to them.
#ifndef TALLOW_CONVERSION_VALUESEMANTICS_VALUESEMANTICS_H
#define TALLOW_CONVERSION_VALUESEMANTICS_VALUESEMANTICS_H

#include "Conversion/TorchToTorch/Build.h"
#include "Conversion/TorchToTorch/Pieces.h"
#include "Support/Map.h"

//===- InPlace.c -----------------------------------------------------------------------------===//

// An op that writes to operands, as a functional op whose results are their new values.
typedef struct {
  const Schema *twin; // null if the op writes to nothing
  Ints operands;      // for each of the twin's arguments, the position of the op's, or -1
  Ints targets;       // for each of the twin's results, the operand that it is written to, or -1
  bool changes_view;  // it changes the sizes or strides of `self`, not its elements
} Mutation;

bool writes_to_operand(Builder *b, MlirOperation op);
Mutation mutation_of(Builder *b, MlirOperation op); // fails if the op has no twin
// Given the values of the op's operands, gives the twin's results. One that is written to an
// operand has that operand's type.
Values build_twin(Builder *b, MlirOperation op, Mutation mutation, Values operands);
// The results of a like op that takes and gives values.
Values build_on_values(Builder *b, MlirOperation op, Values operands);
void reduce_op_variants(Builder *b, MlirOperation root);

//===- Views.c -------------------------------------------------------------------------------===//

typedef enum {
  NOT_A_VIEW,
  ALWAYS_A_VIEW,
  VIEW_OR_COPY, // by its operand's strides or dtype, as `reshape` and `to` are
  VIEW_PIECES,  // it gives a list of views, as `split` does
} ViewKind;

ViewKind view_kind(MlirOperation op);
MlirValue replay_view(Builder *b, MlirOperation view, MlirValue source);
// Each of `views` takes the result of the one before. `sources` has the old operand of each. Gives
// the first one's new operand, such that the last one's result is `written`.
MlirValue write_through(Builder *b, Ops views, Values sources, MlirValue written,
                        bool allows_repeats);

//===- Aliases.c and Hazards.c ---------------------------------------------------------------===//
// An op's position is its place in the function in pre-order, from 1.

typedef LIST(struct Storage *) Storages;

typedef struct Storage {
  struct Reference *whole;
  int born, last_read; // positions; a read in a loop lasts to the loop's end
  Storages may_be;     // earlier ones whose memory it may or may not share
  bool is_linked;      // by its own `may_be`, or another's
  bool is_written;
  int visit;          // of the latest search that reached it
  MlirValue contents; // at the rewrite's cursor
} Storage;

// What a value with tensors in it stands for: a storage, a view of one, or a list or a tuple.
typedef struct Reference {
  MlirValue value;               // the first that stands for it
  Storage *storage;              // null for a list or a tuple, and for a value with no tensors
  struct Reference *parent;      // of a view
  MlirOperation view;            // the op that takes it from its parent
  struct Reference *successor;   // the same tensor, after an op such as `unsqueeze_`
  bool is_shared;                // other values may stand for this very tensor
  MlirValue cached, cached_from; // its latest value, and the parent's that gave it
} Reference;

typedef struct {
  Storage *storage;
  MlirOperation op;
  int position;
} Write;

typedef enum { UNDECIDED, GIVES_VIEW, GIVES_COPY } Decision;

typedef struct {
  const Decision *decisions; // by position, for each VIEW_OR_COPY op; or null
  Map references;            // a value to its Reference
  Map forwarders;            // the casts and list ops that only pass on existing values
  Map mutations;             // an op that writes to elements to its Mutation
  Map carried;               // a branch or a loop to the earlier Storages that it writes to
  Storages storages;         // in the order of their birth
  LIST(Write) writes;
  int visits;
  bool reads_strides; // some op's result depends on the layout in memory
} Aliases;

bool holds_tensors(MlirType type);
void find_aliases(Builder *b, Aliases *aliases, MlirOperation function);

// Gives these storages and all that they may be, and marks each with a new number in `visit`.
Storages reach(Builder *b, Aliases *aliases, Storages from);
// The first write whose effect depends on whether two storages are one; or null.
const Write *find_hazard(Builder *b, Aliases *aliases);
// Lowers a function whose writes have been dropped. `candidates` has its VIEW_OR_COPY ops, each at
// one less than its position. Those whose operand has a known layout get a decision.
void decide_views(Builder *b, MlirOperation function, Ops candidates, Decision *decisions);

//===- Rewrite.c -----------------------------------------------------------------------------===//

typedef enum {
  KEEP_SIGNATURE,  // a mutable argument is copied on entry, and overwritten at the end
  VALUE_SIGNATURE, // the new value of one that is written to becomes a further result
  DROP_WRITES,     // as that, for a function that only shows the layouts
} RewriteMode;

void rewrite_function(Builder *b, Aliases *aliases, MlirOperation function, RewriteMode mode);

//===- Functionalize.c -----------------------------------------------------------------------===//

void maximize_value_semantics(Builder *b, MlirOperation root);
void functionalize(Builder *b, MlirOperation module);

#endif
