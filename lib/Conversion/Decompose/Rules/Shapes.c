// Views, casts, joins and other rearrangements.
#include "Conversion/Decompose/Decomposition.h"

// clang-format off
static const Definition definitions[] = {
    {"squeezed(x, dims)",
     "squeezed(squeeze(x, dims[-1]) if x.shape[dims[-1]] == 1 else x, dims[:-1]) if dims else x"},
    // The copies form a new dim at `place`, which is `dim` or the next, and then the two merge.
    {"copied(x, dim, place, count)",
     "x if known(count == 1) else"
     "  flatten(expand(unsqueeze(x, place), [*x.shape[:place], count, *x.shape[place:]]), dim,"
     "  dim + 1)"},
    {"tiled(x, counts)",
     "dim = x.ndim - len(counts);"
     "tiled(copied(x, dim, dim, counts[0]), counts[1:]) if counts else x"},
    {"rotated(x, shift, dim)",
     "size = x.shape[dim]; moved = shift % sym_max(size, 1);"
     "x if known(moved == 0) else"
     "  cat([narrow(x, dim, size - moved, moved), narrow(x, dim, 0, size - moved)], dim)"},
    {"rolled(x, shifts, dims)",
     "rolled(rotated(x, shifts[0], dims[0]), shifts[1:], dims[1:]) if dims else x"},
    {"parts(x, sizes, dim)",
     "starts = offsets(sizes); [narrow(x, dim, starts[i], sizes[i]) for i in range(len(sizes))]"},
    {"even_parts(x, size, dim)",
     "whole = x.shape[dim];"
     "[narrow(x, dim, i * size, sym_min(size, whole - i * size))"
     "  for i in range(sym_max((whole + size - 1) // sym_max(size, 1), 1))]"},
    {"on_last(x, order)",
     "permute(x, range(x.ndim - len(order)) + [x.ndim - len(order) + d for d in order])"},

    // A negative amount crops, and the other side then wraps around what is left.
    {"wrapped_along(x, dim, before, after)",
     "size = x.shape[dim] + sym_min(before, 0) + sym_min(after, 0);"
     "middle = narrow(x, dim, sym_max(-before, 0), size);"
     "before = sym_max(before, 0); after = sym_max(after, 0);"
     "assert before <= size and after <= size, 'the padding must not wrap more than once';"
     "cat([narrow(middle, dim, size - before, before), middle, narrow(middle, dim, 0, after)],"
     "  dim)"},
    {"wrapped(x, pad)",
     "wrapped(wrapped_along(x, x.ndim - len(pad) // 2, pad[-2], pad[-1]), pad[:-2]) if pad else x"},
    {"reflected(x, pad)",
     "reflection_pad1d(x, pad) if len(pad) == 2 else"
     "  reflection_pad2d(x, pad) if len(pad) == 4 else reflection_pad3d(x, pad)"},
    {"replicated(x, pad)",
     "replication_pad1d(x, pad) if len(pad) == 2 else"
     "  replication_pad2d(x, pad) if len(pad) == 4 else replication_pad3d(x, pad)"},
};

static const Decomposition rows[] = {
    // Values have no device.
    {"aten.cpu aten.cuda aten.lift_fresh aten.lift_fresh_copy", "self"},
    {"aten._to_copy aten.to.device aten.to.dtype_layout aten.to.prim_Device", "cast(self, dtype)"},
    {"aten.to.other aten.type_as", "cast(self, other.dtype)"},
    {"aten._cast_Float", "cast(self, float32)"},
    {"aten._cast_Long", "cast(self, int64)"},
    {"prims.convert_element_type", "cast(a, dtype)"},
    {"aten.size aten.sym_size", "self.shape"},
    {"aten.sym_size.int", "size(self, dim)"},
    {"aten.sym_numel", "numel(self)"},
    {"aten._assert_scalar", "assert self != 0, assert_msg"},
    {"aten.sym_constrain_range_for_size",
     "assert size >= given(min, 0) and size <= given(max, size), 'the size is out of range'"},

    {"aten.reshape", "view(self, shape)"},
    {"aten._unsafe_view aten._reshape_alias aten._reshape_alias_copy", "view(self, size)"},
    {"aten.reshape_as aten.view_as", "view(self, other.shape)"},
    {"aten.flatten.using_ints",
     "first = wrap(start_dim, self.ndim); end = wrap(end_dim, self.ndim) + 1;"
     "sizes = self.shape;"
     "self if end == first + 1 and sizes else"
     "  view(self, [*sizes[:first], product(sizes[first:end]), *sizes[end:]])"},
    {"aten.unflatten.int",
     "at = wrap(dim, self.ndim);"
     "others = product([n for n in sizes if not known(n == -1)]);"
     "sizes = [self.shape[at] // others if known(n == -1) else n for n in sizes];"
     "view(self, [*self.shape[:at], *sizes, *self.shape[at + 1:]])"},
    {"prims.collapse", "flatten(a, start, end)"},
    {"prims.split_dim", "unflatten(a, dim, [outer_length, -1])"},
    {"aten.squeeze.dims", "squeezed(self, reduced_dims(self, dim)) if dim else self"},
    {"prims.squeeze",
     "view(a, [a.shape[d] for d in dims_except(a, [wrap(d, a.ndim) for d in dimensions])])"},
    {"aten.atleast_1d", "with_rank(self, 1)"},
    {"aten.atleast_2d", "with_rank(self, 2)"},

    {"aten.t", "transpose(self, 0, 1) if self.ndim == 2 else self"},
    {"aten.numpy_T", "permuted(self, [self.ndim - 1 - d for d in range(self.ndim)])"},
    {"aten.movedim.int",
     "moved = wrap(source, self.ndim); at = wrap(destination, self.ndim);"
     "others = dims_except(self, [moved]);"
     "permuted(self, [*others[:at], moved, *others[at:]]) if self.ndim else self"},
    {"aten.flipud", "assert self.ndim >= 1, 'it needs a dim'; flip(self, [0])"},
    {"aten.fliplr", "assert self.ndim >= 2, 'it needs 2 dims'; flip(self, [1])"},
    {"aten.rot90",
     "first, second = dims;"
     "assert self.ndim > 1 and wrap(first, self.ndim) != wrap(second, self.ndim),"
     "  'it needs 2 different dims';"
     "self if k % 4 == 0 else flip(self, dims) if k % 4 == 2 else"
     "  transpose(flip(self, [second]) if k % 4 == 1 else flip(self, [first]), first, second)"},
    {"aten.roll",
     "rolled(self, shifts, dims) if dims else"
     "  reshape(rotated(raveled(self), shifts[0], 0), self.shape)"},
    {"aten.pixel_shuffle",
     "n = upscale_factor; channels, height, width = self.shape[-3:];"
     "batch = self.shape[:-3];"
     "assert n > 0, 'the factor must be positive';"
     "assert channels % (n * n) == 0, 'the square of the factor must divide the channels';"
     "blocks = reshape(self, [*batch, channels // (n * n), n, n, height, width]);"
     "reshape(on_last(blocks, [2, 0, 3, 1]),"
     "  [*batch, channels // (n * n), height * n, width * n])"},
    {"aten.pixel_unshuffle",
     "n = downscale_factor; channels, height, width = self.shape[-3:];"
     "batch = self.shape[:-3];"
     "assert n > 0, 'the factor must be positive';"
     "assert height % n == 0 and width % n == 0, 'the factor must divide the height and the width';"
     "blocks = reshape(self, [*batch, channels, height // n, n, width // n, n]);"
     "reshape(on_last(blocks, [1, 3, 0, 2]), [*batch, channels * n * n, height // n, width // n])"},
    {"aten.channel_shuffle",
     "assert self.ndim > 2 and groups > 0, 'it needs 3 dims or more, and a group';"
     "flatten(transpose(unflatten(self, 1, [groups, self.shape[1] // groups]), 1, 2), 1, 2)"},

    {"aten.expand", "broadcast_to(self, size)"},
    {"aten.expand_as", "broadcast_to(self, other.shape)"},
    {"aten.broadcast_tensors", "broadcasted(tensors) if tensors else []"},
    {"aten.meshgrid aten.meshgrid.indexing",
     "assert indexing in [None, 'ij', 'xy'], '`indexing` must be ij or xy';"
     "assert tensors and not [x for x in tensors if x.ndim > 1 or x.dtype != tensors[0].dtype],"
     "  'it needs vectors of one dtype';"
     "count = len(tensors);"
     "order = [1, 0, *range(2, count)] if indexing == 'xy' and count > 1 else range(count);"
     "[expand(with_trailing_ones(raveled(tensors[i]), count - 1 - order[i]), [numel(tensors[j])"
     "  for j in order]) for i in range(count)]"},
    {"aten.repeat", "tiled(with_rank(self, len(repeats)), repeats)"},
    {"aten.tile", "tiled(with_rank(self, len(dims)), dims)"},
    {"aten.repeat_interleave.self_int",
     "x = raveled(self) if dim is None or self.ndim == 0 else self;"
     "at = wrap(given(dim, 0), x.ndim);"
     "copied(x, at, at + 1, repeats)"},

    {"aten.narrow aten.narrow_copy",
     "size = self.shape[dim]; first = from_end(start, size);"
     "assert first >= 0 and length >= 0 and first + length <= size,"
     "  'the part must lie within the dim';"
     "slice(self, dim, first, first + length)"},
    {"aten.narrow.Tensor",
     "assert is_integral(start), '`start` must be an integer';"
     "narrow(self, dim, Int(start), length)"},
    {"aten.select.int", "squeeze(narrow(self, dim, index, 1), dim)"},
    {"aten.select_scatter",
     "at = wrap(dim, self.ndim); first = from_end(index, self.shape[at]);"
     "slice_scatter(self, unsqueeze(src, at), at, first, first + 1)"},
    {"aten.split_with_sizes aten.split_with_sizes_copy",
     "assert total(split_sizes) == self.shape[dim], 'the sizes must add up to that of the dim';"
     "parts(self, split_sizes, dim)"},
    {"aten.split.sizes", "parts(self, split_size, dim)"},
    {"aten.split.Tensor aten.split_copy.Tensor",
     "assert split_size > 0 or self.shape[dim] == 0, 'the size must be positive';"
     "even_parts(self, split_size, dim)"},
    {"aten.tensor_split.sections",
     "assert sections > 0, 'there must be a section';"
     "size = self.shape[dim];"
     "parts(self, [(size + sections - 1 - i) // sections for i in range(sections)], dim)"},
    {"aten.unbind.int aten.unbind_copy.int",
     "[select(self, dim, i) for i in range(self.shape[dim])]"},

    {"aten.stack", "cat([unsqueeze(x, dim) for x in tensors], dim)"},
    {"aten.hstack",
     "parts = [with_rank(x, 1) for x in tensors]; cat(parts, 0 if parts[0].ndim == 1 else 1)"},
    {"aten.column_stack", "cat([with_trailing_ones(x, 2 - x.ndim) for x in tensors], 1)"},
    {"aten.pad",
     "count = len(pad) // 2;"
     "assert mode in ['constant', 'reflect', 'replicate', 'circular'], 'there is no such mode';"
     "assert mode == 'constant' or len(pad) in [2, 4, 6] and self.ndim - count in [1, 2] and"
     "  given(value, 0) == 0,"
     "  'this mode takes no value, and two amounts for each of 1 to 3 spatial dims';"
     "constant_pad_nd(self, pad, given(value, 0)) if mode == 'constant' else"
     "  reflected(self, pad) if mode == 'reflect' else"
     "  replicated(self, pad) if mode == 'replicate' else wrapped(self, pad)"},

    {"aten.diag",
     "assert self.ndim in [1, 2], 'it needs a vector or a matrix';"
     "diag_embed(self, diagonal) if self.ndim == 1 else diagonal(self, diagonal)"},
    {"aten.diag_embed",
     "row = wrap(dim1, self.ndim + 1); column = wrap(dim2, self.ndim + 1);"
     "assert self.ndim > 0 and row != column, 'it needs a vector, and 2 different dims';"
     "padded = self if known(offset == 0) else"
     "  constant_pad_nd(self, [sym_max(offset, 0), sym_max(-offset, 0)]);"
     "at = arange(padded.shape[-1]);"
     "x = zero_where(at - unsqueeze(at, 1) != offset, unsqueeze(padded, -2));"
     "order = dims_except(x, [row, column]) + [row, column];"
     "permuted(x, [position(order, d) for d in range(x.ndim)])"},
};
// clang-format on

const DecompositionTable shape_decompositions = {DECOMPOSITIONS("shapes", rows),
                                                 DEFINITIONS(definitions)};
