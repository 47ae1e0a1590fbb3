// Says which torch ops have a lowering. The answers come from the families' tables.
#ifndef TALLOW_CONVERSION_REGISTRY_H
#define TALLOW_CONVERSION_REGISTRY_H

// Calls `visit` with each op's name, such as "aten.add.Tensor", and its family's. The op's name
// lasts only as long as that call.
typedef void (*OpVisitor)(const char *op, const char *family, void *data);
void for_each_lowered_op(OpVisitor visit, void *data);
void for_each_composite_op(OpVisitor visit, void *data); // which the former leaves out

#endif
