// The syntax of formulas, which is a part of Python's: see Decomposition.h.
#ifndef TALLOW_CONVERSION_DECOMPOSE_SYNTAX_H
#define TALLOW_CONVERSION_DECOMPOSE_SYNTAX_H

#include "Support/Builder.h"

// The comments show `text` and the numbered `parts`.
typedef enum {
  EXPR_NUMBER,        // text
  EXPR_STRING,        // 'text'
  EXPR_NAME,          // text
  EXPR_LIST,          // [0, 1, ...], or the same without brackets
  EXPR_STARRED,       // *0, in a list
  EXPR_COMPREHENSION, // [0 for text in 1 if 2]
  EXPR_CALL,          // text(0, 1, ...)
  EXPR_KEYWORD,       // text=0, in a call
  EXPR_ATTRIBUTE,     // 0.text
  EXPR_INDEX,         // 0[1]
  EXPR_SLICE,         // 0[1:2]
  EXPR_UNARY,         // text 0
  EXPR_BINARY,        // 0 text 1
  EXPR_CONDITIONAL,   // 0 if 1 else 2
  EXPR_ASSIGNMENT,    // 0 = 1
  EXPR_ASSERTION,     // assert 0, 1
  EXPR_SEQUENCE,      // 0; 1; ...
} ExprKind;

typedef LIST(struct Expr) Exprs;

typedef struct Expr {
  ExprKind kind;
  const char *text;
  Exprs parts;
} Expr;

Expr parse_formula(Builder *b, const char *text);

#endif
