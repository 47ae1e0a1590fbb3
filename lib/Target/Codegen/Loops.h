// Counted loops, vector loops, and the choice among ways to write them.
#ifndef TALLOW_TARGET_CODEGEN_LOOPS_H
#define TALLOW_TARGET_CODEGEN_LOOPS_H

#include "Target/Codegen/Emitter.h"

// The positions from `begin` up to `end`, of a dimension that has `extent` of them.
typedef struct {
  const Index *begin, *end, *extent;
} Span;

Span whole_span(Emitter *e, const Index *extent);
// The part of a dimension that the block with this number covers.
Span block_span(Emitter *e, const Index *extent, const Index *block, int64_t block_size);
Span block_span_of(Emitter *e, const Index *extent, const Index *block, const Index *block_size);

// A dimension from `e->row_begin` up to `e->row_end`, if those are set: the rest of each row is
// known not to matter. Each is the extent itself, or a multiple of ROW_END_VECTORS registers'
// lanes.
enum { ROW_END_VECTORS = 4 };
Span row_span(Emitter *e, const Index *extent);
// The numbers of the blocks that a span touches, and what one of them covers of it.
Span blocks_touching(Emitter *e, Span span, int64_t block_size);
Span block_within(Emitter *e, Span span, const Index *block, int64_t block_size);

typedef struct {
  const Index *number, *count;
} Part;

Span share_of(Emitter *e, Span span, Part part); // the parts' shares are as equal as can be

typedef struct {
  Control control; // with a null op if the loop runs just once
  const Index *counter;
  Values carried;
  struct Element *elements;
} Loop;

Loop open_loop(Emitter *e, Span span, Values carried);
Values close_loop(Emitter *e, Loop *loop, Values yielded);

// The body of a vector loop. Carried values have as many lanes as the loop.
typedef Values LaneBody(Emitter *e, const Index *position, Values carried, void *data);

// Covers as much of `*span` as whole vectors can, and leaves the rest in it. The span has to begin
// at a multiple of `lanes`.
Values emit_whole_vectors(Emitter *e, Span *span, int lanes, Values carried, LaneBody *body,
                          void *data);
// Covers all of it, ending with a masked vector if need be.
Values emit_vectors(Emitter *e, Span span, int lanes, Values carried, LaneBody *body, void *data);
// Covers all of it with two loops: one over the vectors that no edge of a padding or a join runs
// through, which needs no masks, and one over the others. False, with no code, if it has no edges.
bool emit_interior_and_edges(Emitter *e, Span span, int lanes, LaneBody *body, void *data);

// One way to write a nest: its last `merged` dimensions become one loop of `lanes` lanes.
typedef struct {
  int merged, lanes;
  bool pairs; // the even lanes are computed apart from the odd ones
  // Trying it finds these out.
  bool gathers;
  double cycles;
} Schedule;
typedef LIST(Schedule) Schedules;

typedef void ScheduledNest(Emitter *e, Schedule schedule, void *data);

// Emits the nest aside, looks at its code, and throws that away.
Schedule try_schedule(Emitter *e, Schedule schedule, ScheduledNest *emit, void *data);
// Tries each candidate, and returns the one whose code looks quickest.
Schedule choose_schedule(Emitter *e, Schedules candidates, ScheduledNest *emit, void *data);
// The candidates for a nest of this depth, at each of these lane counts.
Schedules list_schedules(Emitter *e, int depth, Ints lane_counts);

#endif
