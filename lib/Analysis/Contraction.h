// Recognises a linalg.generic as a contraction: a matmul, or a convolution seen as one.
#ifndef TALLOW_ANALYSIS_CONTRACTION_H
#define TALLOW_ANALYSIS_CONTRACTION_H

#include "Analysis/Structured.h"

// The generic's loops, by their part in result[batch, M, N] += lhs[batch, M, K] * rhs[batch, K, N].
typedef struct {
  Ints batch, m;
  Ints k; // outermost first: a convolution's window or a block sum's blocks, then the channels
  int n;  // -1 if the rhs has no loop of its own, as in a depthwise convolution
} Contraction;

bool match_contraction(Builder *b, const Generic *g, Contraction *c);
// The same for any generic with two inputs and one result, whatever its body is.
bool sort_loops(Builder *b, const Generic *g, Contraction *c);
// Refuses an op that is not a contraction with an N loop.
Contraction read_contraction(Builder *b, const Generic *g);

bool has_n_innermost(const Generic *g, const Contraction *c); // in the result

// The op with the strategy BLOCK_SUM that adds up this contraction's last dimension; or null.
MlirOperation block_sum_of(MlirOperation op);
// Whether a contraction's rhs is computed from what is stored, by ops with ATTR_DECODE.
bool decodes_rhs(MlirOperation op);

// For a contraction that is packed for a CPU: the linalg.unpack through which it reads most of its
// rhs, and the columns in each panel of that. They refuse any other op.
MlirOperation rhs_unpack(Builder *b, MlirOperation op);
int panel_width(Builder *b, MlirOperation op);

// The batch loop that is a depthwise convolution's channels, if they can fill a vector; or -1.
int depthwise_loop(Builder *b, const Generic *g, const Contraction *c);
Contraction read_depthwise(Builder *b, const Generic *g); // refuses any other op
// The loop that the op's strategy runs along the vector lanes, and so along memory; or -1.
int vector_loop(Builder *b, MlirOperation op);

// The type of the elements that an operand has in memory, if it is a view of a kernel's argument
// that at most extends f16 or bf16 to f32. Otherwise its own element type.
MlirType loaded_type(Builder *b, MlirValue tensor);

// Whether an f32 contraction may round its operands to TF32. That is noted on its product, which
// outlives the op when that is rebuilt.
bool allows_tf32(Builder *b, MlirOperation op);
void allow_tf32(Builder *b, MlirOperation op);

// D, if the lhs uses these two loops only in an index `position + tap * D`. Else 0.
int64_t dilation_of(Builder *b, const Generic *g, int position, int tap);

// Winograd's F(2×2, 3×3) works on a 5×5 filter that holds the 3×3 one at its even positions.
enum { FILTER_SIDE = 3, SPREAD_FILTER_SIDE = 5 };
// Whether it is an f32 convolution whose window ends in 3×3, with no strides there. If
// so, those two slide along the last two loops of M, and are followed in K only by the channels.
bool has_winograd_form(Builder *b, const Generic *g, const Contraction *c);
static inline int window_loop(const Contraction *c, int side) {
  return (int)c->k.at[c->k.count - 3 + side];
}
int64_t window_dilation(Builder *b, const Generic *g, const Contraction *c, int side);
// The other loops of K: the taps along the depth, if there is one, and then the channels.
Ints loops_beside_window(Builder *b, const Contraction *c);

// If the op picks whole matrices from a tensor, by a slice or an ATTR_BATCH_GATHER of its first
// dimension: that tensor. Else null.
MlirValue picked_from(Builder *b, MlirOperation op);
// The linalg.unpack that the rhs is, or is picked from, if its panels suit a microkernel; or null.
MlirOperation find_panels(Builder *b, const Generic *g, const Contraction *c);

#endif
