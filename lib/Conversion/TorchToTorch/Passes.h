// The passes from torch to torch that are not about mutable tensors. Passes.c lists them.
#ifndef TALLOW_CONVERSION_TORCHTOTORCH_PASSES_H
#define TALLOW_CONVERSION_TORCHTOTORCH_PASSES_H

#include "Support/Builder.h"

void adjust_calling_conventions(Builder *b, MlirOperation module); // Conventions.c
void refine_public_return(Builder *b, MlirOperation module);
void verify_backend_contract(Builder *b, MlirOperation root); // Contracts.c
void verify_linalg_contract(Builder *b, MlirOperation root);
void drop_calculations(Builder *b, MlirOperation root);   // Calculations.c
void match_quantized_ops(Builder *b, MlirOperation root); // Quantized.c
void fuse_quantized_ops(Builder *b, MlirOperation root);
void recompose_pieces(Builder *b, MlirOperation root);
// Only those whose number depends on a dynamic size, and which therefore have no list.
void recompose_uncounted_pieces(Builder *b, MlirOperation root); // Pieces.c
void branch_on_runtime_dims(Builder *b, MlirOperation root);     // RuntimeDims.c
void scalarize_shapes(Builder *b, MlirOperation root);           // Scalarize.c
void replace_list_changes(Builder *b, MlirOperation root);       // Lists.c
void expand_flex_attention(Builder *b, MlirOperation module);    // FlexAttention.c

#endif
