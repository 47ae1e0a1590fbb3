// TorchScript's ops on lists, strings and None, all of which exist only at compile time.
#include "Conversion/Lowering.h"

#include <inttypes.h>
#include <string.h>

enum { MAX_LIST_LENGTH = 1 << 16 }; // a few ops that each double a list would fill the memory

static Items list_operand(Builder *b, const Args *a, int position) {
  return operand_item(b, a, position).items;
}

static void give_items(Builder *b, Args *a, Items items) {
  give_item(b, a, (Item){ITEM_LIST, .items = items});
}

static void give_truth(Builder *b, Args *a, MlirValue truth) {
  give(b, a, t_number(truth, DTYPE_BOOL));
}

static void require_length(Builder *b, int64_t length) {
  if (length > MAX_LIST_LENGTH)
    fail(b, "a joined list may have at most %d elements", MAX_LIST_LENGTH);
}

//===- Taking lists apart and joining them ---------------------------------------------------===//

static void unpack(Builder *b, Args *a) { a->results = list_operand(b, a, 0); }

static void length(Builder *b, Args *a) {
  Item x = operand_item(b, a, 0);
  give_size(b, a, fixed(x.kind == ITEM_TEXT ? (int64_t)strlen(x.text) : x.items.count));
}

static Item pick_at_run_time(Builder *b, Items items, Size index) {
  Tensors parts = {0};
  Item chosen = items.count ? items.at[0] : (Item){ITEM_NONE};
  for (int i = 0; i < items.count; i++) {
    Item x = items.at[i];
    if (x.kind != chosen.kind || x.tensor.dtype != chosen.tensor.dtype || x.items.count ||
        (x.kind != ITEM_INT && x.kind != ITEM_NUMBER && x.kind != ITEM_TENSOR))
      fail(b, "an index that is known at run time needs numbers or tensors of one type");
    MlirValue is_it = size_compare(b, index, EQ, fixed(i));
    if (x.kind == ITEM_TENSOR)
      PUSH(b, parts, t_unsqueeze(b, x.tensor, 0));
    else if (i > 0 && x.kind == ITEM_INT)
      chosen.size = size_select(b, is_it, x.size, chosen.size);
    else if (i > 0)
      chosen.tensor.value = s_select(b, is_it, x.tensor.value, chosen.tensor.value);
  }
  return parts.count ? tensor_item(b, t_select(b, t_cat(b, parts, 0), 0, index)) : chosen;
}

static void element(Builder *b, Args *a) {
  Items items = list_operand(b, a, 0);
  Size index = wrap_position(b, arg_size(b, a, "idx|i"), fixed(items.count));
  if (is_fixed(index) && index.constant >= 0 && index.constant < items.count) {
    give_item(b, a, items.at[index.constant]);
    return;
  }
  if (is_fixed(index))
    fail(b, "index %" PRId64 " is out of range for %d elements", arg_int(b, a, "idx|i"),
         items.count);
  require(b, index, GE, fixed(0), "the index must be in range");
  require(b, index, LT, fixed(items.count), "the index must be in range");
  give_item(b, a, pick_at_run_time(b, items, index));
}

static void concatenate(Builder *b, Args *a) {
  Items items = COPY(b, list_operand(b, a, 0));
  APPEND(b, items, list_operand(b, a, 1));
  require_length(b, items.count);
  give_items(b, a, items);
}

static void repeat(Builder *b, Args *a) {
  Items once = arg_item(b, a, "l").items, items = {0};
  int64_t times = once.count ? arg_int(b, a, "n") : 0;
  require_length(b, times > MAX_LIST_LENGTH ? times : times > 0 ? times * once.count : 0);
  for (int64_t i = 0; i < times; i++)
    APPEND(b, items, once);
  give_items(b, a, items);
}

// As in Python, a bound beyond either end moves to the last place that the step can reach.
static int64_t slice_bound(Builder *b, const Args *a, const char *name, int count, int64_t step) {
  int64_t low = step > 0 ? 0 : -1, high = count + low;
  if (!has_arg(b, a, name))
    return (strcmp(name, "start") == 0) == (step > 0) ? low : high;
  int64_t bound = arg_int(b, a, name);
  bound += bound < 0 ? count : 0;
  return bound < low ? low : bound > high ? high : bound;
}

static void slice(Builder *b, Args *a) {
  Items all = list_operand(b, a, 0), items = {0};
  int64_t step = arg_int(b, a, "step");
  if (step == 0)
    fail(b, "the step must not be zero");
  step = step > all.count ? all.count + 1 : step < -all.count ? -all.count - 1 : step;
  int64_t end = slice_bound(b, a, "end", all.count, step);
  for (int64_t i = slice_bound(b, a, "start", all.count, step); step > 0 ? i < end : i > end;
       i += step)
    PUSH(b, items, all.at[i]);
  give_items(b, a, items);
}

static void copy(Builder *b, Args *a) { give_item(b, a, operand_item(b, a, 0)); }

static void join_texts(Builder *b, Args *a) {
  const char *joined = format(b, "%s%s", arg_text(b, a, "a"), arg_text(b, a, "b"));
  require_length(b, (int64_t)strlen(joined));
  give_item(b, a, (Item){ITEM_TEXT, .text = joined});
}

static void name_device(Builder *b, Args *a) {
  const char *name = format(b, "%s:%" PRId64, arg_text(b, a, "type"), arg_int(b, a, "index"));
  give_item(b, a, (Item){ITEM_TEXT, .text = name});
}

// A rank of None stands for a Python number.
static void promote_dtypes(Builder *b, Args *a) {
  Items ranks = list_operand(b, a, 0), dtypes = list_operand(b, a, 1);
  Tensors operands = {0};
  for (int i = 0; i < ranks.count && ranks.count == dtypes.count; i++) {
    Size rank = ranks.at[i].size, dtype = dtypes.at[i].size;
    if (!is_fixed(rank) || !is_fixed(dtype) || !dtype_info(dtype.constant))
      fail(b, "it needs ranks and dtypes that are known at compile time");
    Tensor x = t_empty(b, rank.constant ? SHAPE(fixed(0)) : (Shape){0}, (Dtype)dtype.constant);
    x.is_number = ranks.at[i].kind == ITEM_NONE;
    PUSH(b, operands, x);
  }
  if (operands.count == 0)
    fail(b, "it needs a rank for each dtype, and at least one");
  give_size(b, a, fixed(result_dtype(b, operands)));
}

//===- Comparisons and reductions ------------------------------------------------------------===//

static MlirValue are_equal(Builder *b, Item x, Item y) {
  if (x.kind == ITEM_TEXT && y.kind == ITEM_TEXT)
    return s_bool(b, strcmp(x.text, y.text) == 0);
  if (x.kind == ITEM_INT && y.kind == ITEM_INT)
    return size_compare(b, x.size, EQ, y.size);
  if (x.kind != ITEM_LIST || y.kind != ITEM_LIST) {
    MlirValue left = t_item(b, item_operand(b, x), DTYPE_F64);
    return s_compare(b, EQ, left, t_item(b, item_operand(b, y), DTYPE_F64));
  }
  MlirValue all = s_bool(b, x.items.count == y.items.count);
  for (int i = 0; i < x.items.count && i < y.items.count; i++)
    all = s_and(b, all, are_equal(b, x.items.at[i], y.items.at[i]));
  return all;
}

enum { NEGATED = 1 };

static void equal(Builder *b, Args *a) {
  Item x = operand_item(b, a, 0);
  MlirValue holds = are_equal(b, x, operand_item(b, a, 1));
  give_truth(b, a, a->variant == NEGATED ? s_not(b, holds) : holds);
}

static bool is_bool(Item x) { return x.kind == ITEM_NUMBER && x.tensor.dtype == DTYPE_BOOL; }

static void is_same(Builder *b, Args *a) {
  Item x = operand_item(b, a, 0), y = operand_item(b, a, 1);
  if (x.kind == ITEM_NONE || y.kind == ITEM_NONE)
    give_truth(b, a, s_bool(b, (x.kind == y.kind) != (a->variant == NEGATED)));
  else if (is_bool(x) && is_bool(y))
    equal(b, a);
  else
    fail(b, "only None and bools can be compared by identity");
}

static void contains(Builder *b, Args *a) {
  Items items = list_operand(b, a, 0);
  Item wanted = operand_item(b, a, 1);
  MlirValue any = s_bool(b, false);
  for (int i = 0; i < items.count; i++)
    any = s_or(b, any, are_equal(b, items.at[i], wanted));
  give_truth(b, a, any);
}

enum { ANY, ALL };

static void quantify(Builder *b, Args *a) {
  Items items = list_operand(b, a, 0);
  MlirValue holds = s_bool(b, a->variant == ALL);
  for (int i = 0; i < items.count; i++) {
    MlirValue truth = t_item(b, item_operand(b, items.at[i]), DTYPE_BOOL);
    holds = (a->variant == ALL ? s_and : s_or)(b, holds, truth);
  }
  give_truth(b, a, holds);
}

static void extreme(Builder *b, Args *a) {
  Sizes sizes = arg_sizes(b, a, "self");
  if (sizes.count == 0)
    fail(b, "the list must not be empty");
  for (int i = 1; i < sizes.count; i++)
    sizes.at[0] = (a->variant == GT ? size_max : size_min)(b, sizes.at[0], sizes.at[i]);
  give_size(b, a, sizes.at[0]);
}

//===- Ranges --------------------------------------------------------------------------------===//

static void range_length(Builder *b, Args *a) {
  Size step = arg_size(b, a, "step");
  require(b, step, NE, fixed(0), "the step must not be zero");
  Size low = arg_size(b, a, "lo");
  Size distance = size_sub(b, arg_size(b, a, "hi"), low);
  require_no_overflow(b, distance);
  give_size(b, a, size_max(b, size_ceil_div(b, distance, step), fixed(0)));
}

static void range_element(Builder *b, Args *a) {
  Size index = arg_size(b, a, "index");
  Size offset = size_mul(b, index, arg_size(b, a, "step"));
  Size value = size_add(b, offset, arg_size(b, a, "start"));
  require_no_overflow(b, value);
  give_size(b, a, value);
}

static const Lowering rows[] = {
    {"prim.ListUnpack prim.TupleUnpack", .general = unpack},
    {"aten.len.t aten.len.str", .general = length},
    {"aten.__getitem__.t prim.TupleIndex", .general = element},
    {"aten.add.t", .general = concatenate},
    {"aten.mul.left_t aten.mul.right_", .general = repeat},
    {"aten.slice.t", .general = slice},
    {"aten.list.t aten.device", .general = copy},
    {"aten.add.str", .general = join_texts},
    {"aten.device.with_index", .general = name_device},
    {"promote_dtypes", .general = promote_dtypes},
    {"aten.eq.int_list aten.eq.float_list aten.eq.bool_list aten.eq.str aten.eq.device",
     .general = equal},
    {"aten.ne.int_list aten.ne.float_list aten.ne.bool_list aten.ne.str aten.ne.device",
     .general = equal, .variant = NEGATED},
    {"aten.__is__", .general = is_same},
    {"aten.__isnot__", .general = is_same, .variant = NEGATED},
    {"aten.__contains__.int_list aten.__contains__.float_list aten.__contains__.str_list",
     .general = contains},
    {"aten.any.bool aten.any.int aten.any.float", .general = quantify, .variant = ANY},
    {"aten.all.bool aten.all.int aten.all.float", .general = quantify, .variant = ALL},
    {"prim.max.self_int", .general = extreme, .variant = GT},
    {"prim.min.self_int", .general = extreme, .variant = LT},
    {"aten.__range_length", .general = range_length},
    {"aten.__derive_index", .general = range_element},
};

// A list has no builtin type to carry it between passes, so the pass that makes one also reads it.
const Family list_family = {"lists and strings", .stages = TO_LINALG | TO_ARITH, ROWS(rows),
                            .takes_limited_dtypes = true};
