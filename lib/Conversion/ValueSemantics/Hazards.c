// Deals with tensors that may or may not share memory. That matters only if one is written to and
// the other is then read. Where it does, the layouts that eager would have may settle it.
#include "Conversion/Driver/Driver.h"
#include "Conversion/TorchToLinalg/Shape/Storage.h"
#include "Conversion/ValueSemantics/ValueSemantics.h"

Storages reach(Builder *b, Aliases *aliases, Storages from) {
  int visit = ++aliases->visits;
  Storages reached = {0};
  Storages pending = COPY(b, from);
  while (pending.count) {
    Storage *storage = pending.at[--pending.count];
    if (storage->visit == visit)
      continue;
    storage->visit = visit;
    PUSH(b, reached, storage);
    APPEND(b, pending, storage->may_be);
  }
  return reached;
}

// Two storages may overlap if some storage may be either of them.
static bool is_hazard(Builder *b, Aliases *aliases, const Write *write) {
  reach(b, aliases, LITERAL(Storages, Storage *, write->storage));
  for (int i = 0; i < aliases->storages.count; i++) {
    Storage *other = aliases->storages.at[i];
    for (int j = 0; j < other->may_be.count; j++)
      if (other->may_be.at[j]->visit == aliases->visits)
        other->visit = aliases->visits;
    if (other->visit == aliases->visits && other != write->storage &&
        other->born < write->position && write->position < other->last_read)
      return true;
  }
  return false;
}

const Write *find_hazard(Builder *b, Aliases *aliases) {
  for (int i = 0; i < aliases->writes.count; i++)
    if (aliases->writes.at[i].storage->is_linked && is_hazard(b, aliases, &aliases->writes.at[i]))
      return &aliases->writes.at[i];
  return NULL;
}

typedef struct {
  Conversion *conversion;
  MlirOperation op;
  Decision *decision;
} Question;

static void decide_view(Builder *b, void *data) {
  Question *question = data;
  move_before(b, question->op);
  *question->decision =
      keeps_storage(b, question->conversion, question->op) ? GIVES_VIEW : GIVES_COPY;
}

void decide_views(Builder *b, MlirOperation function, Ops candidates, Decision *decisions) {
  Conversion c = {{ALL_STAGES, .complete = true, .dry_run = true}};
  convert_function(b, &c, function);
  for (int i = 0; i < candidates.count; i++)
    if (candidates.at[i].ptr && map_get(&c.items, result(candidates.at[i], 0).ptr))
      attempt(b, decide_view, &(Question){&c, candidates.at[i], &decisions[i + 1]});
}
