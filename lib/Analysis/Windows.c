// Goes between lists of values and MLIR's mixture of attributes and operands.
#include "Analysis/Windows.h"
#include "Analysis/Generate.h"
#include "Analysis/Structured.h"

Window read_window(Builder *b, MlirOperation op) {
  int first = op_is(op, "tensor.insert_slice") ? 2 : 1;
  Window w = {mixed_values(b, op, "static_offsets", operand_segment(b, op, first))};
  w.sizes = mixed_values(b, op, "static_sizes", operand_segment(b, op, first + 1));
  w.strides = mixed_values(b, op, "static_strides", operand_segment(b, op, first + 2));
  return w;
}

MlirAttribute split_list(Builder *b, Values list, Values *operands, Ints *segments) {
  Ints numbers = {0};
  int before = operands->count;
  for (int i = 0; i < list.count; i++) {
    PUSH(b, numbers, DYNAMIC);
    if (!constant_int(list.at[i], &numbers.at[i]))
      PUSH(b, *operands, list.at[i]);
  }
  PUSH(b, *segments, operands->count - before);
  return dense_i64_attr(b, numbers);
}

static MlirValue build_with_window(Builder *b, const char *name, Values tensors, Window w,
                                   MlirType type) {
  Values operands = COPY(b, tensors);
  Ints segments = {0};
  while (segments.count < tensors.count)
    PUSH(b, segments, 1);
  Attrs attrs = {0};
  PUSH(b, attrs, (Attr){"static_offsets", split_list(b, w.offsets, &operands, &segments)});
  PUSH(b, attrs, (Attr){"static_sizes", split_list(b, w.sizes, &operands, &segments)});
  PUSH(b, attrs, (Attr){"static_strides", split_list(b, w.strides, &operands, &segments)});
  return result(build_op(b, (OpSpec){name, operands, TYPES(type), attrs, segments}), 0);
}

MlirValue build_extraction(Builder *b, MlirValue tensor, Window w) {
  return build_with_window(b, "tensor.extract_slice", VALUES(tensor), w,
                           sized_type(b, w.sizes, element_of(tensor)));
}

MlirValue build_insertion(Builder *b, MlirValue source, MlirValue destination, Window w) {
  return build_with_window(b, "tensor.insert_slice", VALUES(source, destination), w,
                           type_of(destination));
}
