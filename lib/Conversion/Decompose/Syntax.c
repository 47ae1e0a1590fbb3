// Parses a formula by recursive descent, with Python's precedence.
#include "Conversion/Decompose/Syntax.h"

#include <ctype.h>
#include <string.h>

typedef struct {
  Builder *b;
  const char *token; // the next one; empty at the end
  const char *rest;
} Parser;

//===- Tokens -------------------------------------------------------------------------------===//

static bool is_letter(char c) { return isalnum((unsigned char)c) || c == '_'; }

static size_t token_length(const char *text) {
  static const char *const compounds[] = {"is not ", "not in ", "**", "//", "==", "!=", "<=", ">="};
  for (int i = 0; i < COUNT(compounds); i++)
    if (strncmp(text, compounds[i], strlen(compounds[i])) == 0)
      return strlen(compounds[i]) - is_letter(*text);
  if (*text == '\'')
    return strcspn(text + 1, "'") + 2;
  bool is_number = isdigit((unsigned char)*text);
  size_t length = 0;
  while (is_letter(text[length]) ||
         (is_number && (text[length] == '.' || (text[length] == '-' && text[length - 1] == 'e'))))
    length++;
  return length ? length : *text != '\0';
}

static const char *take(Parser *p) {
  const char *taken = p->token;
  p->rest += strspn(p->rest, " ");
  size_t length = token_length(p->rest);
  p->token = memcpy(allocate(p->b, length + 1), p->rest, length);
  p->rest += length;
  return taken;
}

static bool is_next(const Parser *p, const char *token) { return strcmp(p->token, token) == 0; }
static bool accept(Parser *p, const char *token) { return is_next(p, token) && take(p); }

static _Noreturn void reject(const Parser *p) {
  fail(p->b, "internal error: a formula cannot go on with \"%s%s\"", p->token, p->rest);
}

static void expect(Parser *p, const char *token) {
  if (!accept(p, token))
    reject(p);
}

//===- Expressions --------------------------------------------------------------------------===//

#define NODE(p, kind, text, ...)                                                                   \
  ((Expr){kind, text, COPY((p)->b, LITERAL(Exprs, Expr, __VA_ARGS__))})

static Expr expression(Parser *p);
static Expr operation(Parser *p, int level);

// One of a list or of a call.
static Expr element(Parser *p) {
  bool is_starred = accept(p, "*");
  Expr x = expression(p);
  if (x.kind == EXPR_NAME && accept(p, "=")) {
    Expr value = expression(p);
    return NODE(p, EXPR_KEYWORD, x.text, value);
  }
  return is_starred ? NODE(p, EXPR_STARRED, "", x) : x;
}

static Exprs elements(Parser *p, const char *end) {
  Exprs parts = {0};
  while (!is_next(p, end) && (parts.count == 0 || accept(p, ",")))
    PUSH(p->b, parts, element(p));
  return parts;
}

static Expr list(Parser *p) {
  Expr x = {EXPR_LIST, "", elements(p, "]")};
  if (x.parts.count == 1 && accept(p, "for")) {
    x.kind = EXPR_COMPREHENSION;
    x.text = take(p);
    expect(p, "in");
    PUSH(p->b, x.parts, operation(p, 0));
    PUSH(p->b, x.parts, accept(p, "if") ? operation(p, 0) : (Expr){EXPR_NAME, "True"});
  }
  expect(p, "]");
  return x;
}

static Expr atom(Parser *p) {
  if (accept(p, "["))
    return list(p);
  if (accept(p, "(")) {
    Expr x = expression(p);
    expect(p, ")");
    return x;
  }
  if (*p->token == '\'') {
    const char *quoted = take(p);
    return (Expr){EXPR_STRING, format(p->b, "%.*s", (int)strlen(quoted) - 2, quoted + 1)};
  }
  if (!is_letter(*p->token))
    reject(p);
  ExprKind kind = isdigit((unsigned char)*p->token) ? EXPR_NUMBER : EXPR_NAME;
  return (Expr){kind, take(p)};
}

static const char *dotted_name(const Parser *p, Expr x) {
  if (x.kind == EXPR_ATTRIBUTE)
    return format(p->b, "%s.%s", dotted_name(p, x.parts.at[0]), x.text);
  if (x.kind != EXPR_NAME)
    reject(p);
  return x.text;
}

static Expr subscript(Parser *p, Expr x) {
  Expr none = {EXPR_NAME, "None"};
  Expr start = is_next(p, ":") ? none : expression(p);
  if (!accept(p, ":"))
    return NODE(p, EXPR_INDEX, "", x, start);
  Expr end = is_next(p, "]") ? none : expression(p);
  return NODE(p, EXPR_SLICE, "", x, start, end);
}

static Expr postfixed(Parser *p) {
  for (Expr x = atom(p);;) {
    if (accept(p, ".")) {
      const char *name = take(p);
      x = NODE(p, EXPR_ATTRIBUTE, name, x);
    } else if (accept(p, "(")) {
      const char *name = dotted_name(p, x);
      x = (Expr){EXPR_CALL, name, elements(p, ")")};
      expect(p, ")");
    } else if (accept(p, "[")) {
      x = subscript(p, x);
      expect(p, "]");
    } else {
      return x;
    }
  }
}

// From the loosest to the tightest.
static const struct {
  const char *operators[11];
  bool is_prefix;
} levels[] = {
    {{"or"}},
    {{"and"}},
    {{"not"}, .is_prefix = true},
    {{"==", "!=", "<", "<=", ">", ">=", "is", "is not", "in", "not in"}},
    {{"|"}},
    {{"&"}},
    {{"+", "-"}},
    {{"*", "/", "//", "%", "@"}},
    {{"-", "~"}, .is_prefix = true},
    {{"**"}},
};

static const char *take_operator(Parser *p, int level) {
  for (const char *const *symbol = levels[level].operators; *symbol; symbol++)
    if (accept(p, *symbol))
      return *symbol;
  return NULL;
}

static Expr operation(Parser *p, int level) {
  if (level == COUNT(levels))
    return postfixed(p);
  if (levels[level].is_prefix) {
    const char *symbol = take_operator(p, level);
    Expr x = operation(p, symbol ? level : level + 1);
    return symbol ? NODE(p, EXPR_UNARY, symbol, x) : x;
  }
  Expr x = operation(p, level + 1);
  for (const char *symbol; (symbol = take_operator(p, level));) {
    Expr y = operation(p, level + 1);
    x = NODE(p, EXPR_BINARY, symbol, x, y);
  }
  return x;
}

static Expr expression(Parser *p) {
  Expr x = operation(p, 0);
  if (!accept(p, "if"))
    return x;
  Expr condition = operation(p, 0);
  expect(p, "else");
  Expr otherwise = expression(p);
  return NODE(p, EXPR_CONDITIONAL, "", x, condition, otherwise);
}

//===- Statements ---------------------------------------------------------------------------===//

static Expr tuple(Parser *p) {
  Expr x = {EXPR_LIST, ""};
  do
    PUSH(p->b, x.parts, expression(p));
  while (accept(p, ","));
  return x.parts.count == 1 ? x.parts.at[0] : x;
}

static Expr statement(Parser *p) {
  if (accept(p, "assert")) {
    Expr condition = expression(p);
    expect(p, ",");
    Expr message = expression(p);
    return NODE(p, EXPR_ASSERTION, "", condition, message);
  }
  Expr x = tuple(p);
  if (!accept(p, "="))
    return x;
  Expr value = tuple(p);
  return NODE(p, EXPR_ASSIGNMENT, "", x, value);
}

Expr parse_formula(Builder *b, const char *text) {
  Parser p = {b, "", text};
  take(&p);
  Expr formula = {EXPR_SEQUENCE, ""};
  do
    PUSH(b, formula.parts, statement(&p));
  while (accept(&p, ";"));
  expect(&p, "");
  return formula;
}
