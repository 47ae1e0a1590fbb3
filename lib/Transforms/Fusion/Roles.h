// What each op of a block is computed from, which fusion cannot see as it goes backwards.
#ifndef TALLOW_TRANSFORMS_FUSION_ROLES_H
#define TALLOW_TRANSFORMS_FUSION_ROLES_H

#include "Support/Map.h"
#include "Transforms/Fusion/Reads.h"

// Sets of ops.
typedef struct {
  Map statistics; // reductions, and what is computed from one at its size
  Map normalized; // computed from a statistic of their rows, and after that from no new data
  Map epilogues;  // contractions, and what else is computed from one element by element
} Roles;

Roles find_roles(Builder *b, Ops ops, const OpKind *kinds);

#endif
