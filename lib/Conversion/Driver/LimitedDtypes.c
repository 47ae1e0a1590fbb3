// PyTorch computes little in the 8-bit floats and the wider unsigned integers. This says which ops
// take them, so that no other lowering has to think of them.
#include "Conversion/Driver/Driver.h"

#include <string.h>

// Each name stands for all its overloads. A family that only moves elements needs no entry here.
static const char for_all[] =
    "empty empty_strided empty_permuted empty_like new_empty new_empty_strided zeros zeros_like "
    "new_zeros zero ones ones_like new_ones full full_like new_full fill scalar_tensor tensor eye "
    "tril triu _shape_as_tensor index_put _index_put_impl _unsafe_index_put "
    "index_copy index_fill masked_fill masked_scatter masked_select where real conj _conj "
    "conj_physical _conj_physical mul eq ne isnan isinf isfinite any all sum softmax "
    "log_softmax";
static const char for_float8[] = "abs matmul mm addmm linear";
static const char for_unsigned[] =
    "bitwise_and bitwise_or bitwise_xor __and__ __or__ __xor__ floor ceil round trunc signbit "
    "nan_to_num prod cumsum cumprod sort argsort _unique _unique2 unique_dim unique_consecutive "
    "unique_dim_consecutive randint randint_like random logsumexp polygamma";

void require_kernel(Builder *b, const char *op, Dtype dtype) {
  if (!dtype_info(dtype)->is_limited)
    return;
  const char *name = strchr(op, '.') + 1;
  name = format(b, "%.*s", (int)strcspn(name, "."), name);
  if (find_word(for_all, name) < 0 &&
      find_word(is_float8(dtype) ? for_float8 : for_unsigned, name) < 0)
    fail(b, "it does not take %s tensors", dtype_name(dtype));
}

static void check_tensors(Builder *b, const char *op, Item item) {
  if (holds_tensor(item))
    require_kernel(b, op, item.tensor.dtype);
  for (int i = 0; item.kind == ITEM_LIST && i < item.items.count; i++)
    check_tensors(b, op, item.items.at[i]);
}

void check_limited_dtypes(Builder *b, const Args *a, Rule rule) {
  if (!a->schema || rule.family->takes_limited_dtypes || is_pointwise(rule))
    return;
  for (int i = 0; i < a->schema->arguments.count; i++) {
    const Parameter *parameter = &a->schema->arguments.at[i];
    if (parameter->kind == TORCH_VTENSOR)
      check_tensors(b, a->schema->name, operand_item(b, a, i));
    else if (strcmp(parameter->name, "dtype") == 0 && has_arg(b, a, "dtype"))
      require_kernel(b, a->schema->name, arg_dtype(b, a, "dtype", DTYPE_UNKNOWN));
  }
}
