// Matmuls and other products, determinants, and Fourier transforms.
#include "Conversion/Decompose/Decomposition.h"

// clang-format off
static const Definition definitions[] = {
    // With a beta of 0, even NaNs in the addend are ignored.
    {"accumulated(addend, products, beta, alpha)",
     "products * alpha if beta == 0 else products * alpha + addend * beta"},
    {"turned(x, dim, steps)", "index_select(x, dim, (arange(3) + steps) % 3)"},

    // Each dim of an einsum's tensors has a label.
    {"summed_to(x, labels, kept)",
     "sum_over(x, [d for d in range(x.ndim) if labels[d] not in kept], False),"
     "  [l for l in labels if l in kept]"},
    {"arranged(x, labels, order)", "permuted(x, [position(labels, l) for l in order])"},
    {"sizes_of(x, labels, chosen)", "[x.shape[position(labels, l)] for l in chosen]"},
    {"as_matrices(x, labels, batch, rows, columns)",
     "reshape(arranged(x, labels, batch + rows + columns),"
     "  [*sizes_of(x, labels, batch), product(sizes_of(x, labels, rows)),"
     "  product(sizes_of(x, labels, columns))])"},
    {"contracted(x, xs, y, ys, needed)",
     "x, xs = summed_to(x, xs, needed + ys); y, ys = summed_to(y, ys, needed + xs);"
     "batch = [l for l in xs if l in ys and l in needed];"
     "inner = [l for l in xs if l not in needed]; rows = [l for l in xs if l not in ys];"
     "columns = [l for l in ys if l not in xs];"
     "z = as_matrices(x, xs, batch, rows, inner) @ as_matrices(y, ys, batch, inner, columns);"
     "reshape(z, [*z.shape[:-2], *sizes_of(x, xs, rows), *sizes_of(y, ys, columns)]),"
     "  batch + rows + columns"},
    {"joined(lists)", "lists[0] + joined(lists[1:]) if lists else []"},
    // Multiplies `x` by the other tensors in turn. The last term is the result's.
    {"chain(x, labels, others, terms)",
     "x, labels = contracted(x, labels, others[0], terms[0], joined(terms[1:])) if others else"
     "  summed_to(x, labels, terms[0]);"
     "chain(x, labels, others[1:], terms[1:]) if others else arranged(x, labels, terms[0])"},
    {"outside(dims, rank)",
     "[d for d in range(rank) if d not in [wrap(other, rank) for other in dims]]"},

    {"resized(x, n, dim)",
     "x = cast(x, float32) if is_integral(x) else x; size = x.shape[dim];"
     "n = given(n, size);"
     "assert n > 0, 'there must be a point to transform';"
     "x if known(n == size) else"
     "  constant_pad_nd(x, [0, 0] * (x.ndim - 1 - wrap(dim, x.ndim)) + [0, n - size])"},
    // The power of the root of the length by which a transform divides.
    {"scaling(norm, divides_by_default)",
     "assert norm in [None, 'backward', 'ortho', 'forward'],"
     "  '`norm` must be backward, ortho or forward';"
     "1 if norm == 'ortho' else 2 * int((norm == 'forward') != divides_by_default)"},
    {"fourier_dims(x, sizes, dims)",
     "chosen = given(dims, range(x.ndim)[x.ndim - len(given(sizes, x.shape)):]);"
     "assert sizes is None or len(sizes) == len(chosen), 'it needs a size for each dim';"
     "[wrap(d, x.ndim) for d in chosen]"},
    {"size_at(sizes, i)", "None if sizes is None or known(sizes[i] == -1) else sizes[i]"},
    {"resized_all(x, sizes, dims)",
     "resized_all(resized(x, size_at(sizes, len(dims) - 1), dims[-1]), sizes, dims[:-1]) if dims "
     "else x"},
    {"as_complex(x)", "x = cast(x, float32) if is_integral(x) else x;"
                      "x if is_complex(x) else complex(x, zeros_like(x))"},
    // The input has only the first half of the last dim's frequencies.
    {"to_signal(x, last, dims, norm)",
     "keep_whole(); n = given(last, 2 * (x.shape[dims[-1]] - 1));"
     "assert n > 0, 'there must be a point to transform';"
     "_fft_c2r(as_complex(resized(x, n // 2 + 1, dims[-1])), dims, scaling(norm, True), n)"},
    {"shifted(x, dims, rounding)",
     "keep_whole(); dims = given(dims, range(x.ndim));"
     "roll(x, [(x.shape[d] + rounding) // 2 for d in dims], dims) if dims else x"},
    {"transformed(x, dims, power, is_forward)",
     "keep_whole(); dims = [wrap(d, x.ndim) for d in dims];"
     "as_complex(x) if not dims else "
     "_fft_c2c(x, dims, power, is_forward) if is_complex(x) else"
     "  _fft_r2c(x, dims, power, False) if is_forward else conj(_fft_r2c(x, dims, power, False))"},
    {"padded_ends(x, count, mode)",
     "x if known(count == 0) else"
     "  reshape(pad(with_rank(x, 2), [count, count], mode),"
     "  [*x.shape[:-1], x.shape[-1] + 2 * count])"},
};

static const Decomposition rows[] = {
    {"aten.matmul",
     "mm(self, other) if self.ndim == 2 and other.ndim == 2 else"
     "  bmm(self, other) if self.ndim == 3 and other.ndim == 3 and"
     "  known(self.shape[0] == other.shape[0]) else NotImplemented"},
    {"aten.mv", "self @ vec"},
    {"aten.dot", "sum(self * tensor, self.dtype)", WIDENED},
    {"aten.outer",
     "assert self.ndim == 1 and vec2.ndim == 1, 'it needs two vectors'; unsqueeze(self, 1) * vec2"},
    {"aten.linear", "affine(input @ t(weight), None, bias)"},
    {"aten.addmm", "accumulated(self, mm(mat1, mat2), beta, alpha)"},
    {"aten.addmv", "accumulated(self, mv(mat, vec), beta, alpha)"},
    {"aten.baddbmm", "accumulated(self, bmm(batch1, batch2), beta, alpha)"},
    // The batch joins K, which makes one matmul of them all.
    {"aten.addbmm",
     "assert batch1.ndim == 3 and batch2.ndim == 3, 'it needs two batches of matrices';"
     "assert batch1.shape[0] == batch2.shape[0], 'the batch sizes must be equal';"
     "assert batch1.shape[2] == batch2.shape[1], 'the inner sizes must be equal';"
     "addmm(self, flatten(transpose(batch1, 0, 1), 1), flatten(batch2, 0, 1), beta=beta,"
     "  alpha=alpha)"},
    {"aten.bilinear",
     "assert weight.shape[1:] == [input1.shape[-1], input2.shape[-1]],"
     "  'the weight must suit the inputs';"
     "linear(flatten(unsqueeze(input1, -1) * unsqueeze(input2, -2), -2), flatten(weight, 1),"
     "  bias)"},
    {"aten.einsum",
     "terms = subscripts(equation, tensors);"
     "widens = len(tensors) == 1 and is_integral(tensors[0]) and len(terms[0]) > len(terms[1]);"
     "NotImplemented if [t for t in terms if [d for d in range(len(t)) if t[d] in t[:d]]] else"
     "  chain(cast(tensors[0], int64 if widens else None), terms[0], tensors[1:], terms[1:])"},
    {"aten._trilinear",
     "terms = [outside(dims, i1.ndim + len(expand1))"
     "  for dims in [expand1, expand2, expand3, sumdim]];"
     "chain(i1, terms[0], [i2, i3], terms[1:])"},
    {"aten.linalg_cross",
     "assert self.ndim == other.ndim, 'the tensors must have one rank';"
     "assert self.shape[dim] == 3 and other.shape[dim] == 3, 'the dim must have size 3';"
     "turned(self, dim, 1) * turned(other, dim, 2) - turned(self, dim, 2) * turned(other, dim, 1)",
     COMMON, NUMBERS},

    {"aten.linalg_det", "keep_whole(); _linalg_det(A)[0]"},
    {"aten.linalg_slogdet", "keep_whole(); _linalg_slogdet(A)[:2]"},

    {"aten.fft_fft", "transformed(resized(self, n, dim), [dim], scaling(norm, False), True)"},
    {"aten.fft_ifft", "transformed(resized(self, n, dim), [dim], scaling(norm, True), False)"},
    {"aten.fft_rfft",
     "keep_whole();"
     "_fft_r2c(resized(self, n, dim), [wrap(dim, self.ndim)], scaling(norm, False), True)",
     AS_GIVEN, REALS},
    {"aten.fft_irfft", "to_signal(self, n, [wrap(dim, self.ndim)], norm)"},
    {"aten.fft_fftn aten.fft_fft2",
     "dims = fourier_dims(self, s, dim);"
     "transformed(resized_all(self, s, dims), dims, scaling(norm, False), True)"},
    {"aten.fft_ifftn aten.fft_ifft2",
     "dims = fourier_dims(self, s, dim);"
     "transformed(resized_all(self, s, dims), dims, scaling(norm, True), False)"},
    {"aten.fft_rfftn aten.fft_rfft2",
     "keep_whole(); dims = fourier_dims(self, s, dim);"
     "_fft_r2c(resized_all(self, s, dims), dims, scaling(norm, False), True)",
     AS_GIVEN, REALS},
    {"aten.fft_irfftn aten.fft_irfft2",
     "dims = fourier_dims(self, s, dim);"
     "to_signal(resized_all(self, s, dims[:-1]), size_at(s, -1), dims, norm)"},
    {"aten.fft_fftshift", "shifted(self, dim, 0)"},
    {"aten.fft_ifftshift", "shifted(self, dim, 1)"},
    {"aten.stft aten.stft.center",
     "assert self.ndim in [1, 2], 'it needs a signal or a batch of them';"
     "width = given(win_length, n_fft); before = (n_fft - width) // 2;"
     "assert width > 0 and width <= n_fft, '`win_length` must be from 1 to `n_fft`';"
     "assert window is None or window.shape == [width],"
     "  'the window must have `win_length` elements';"
     "x = padded_ends(self, n_fft // 2, pad_mode) if center else"
     "  padded_ends(self, before, 'constant') if align_to_window else self;"
     "frames = unfold(x, x.ndim - 1, n_fft, given(hop_length, n_fft // 4));"
     "frames = frames if window is None and known(width == n_fft) else"
     "  frames * constant_pad_nd(given(window, ones([width], self.dtype)),"
     "  [before, n_fft - width - before]);"
     "norm = 'ortho' if normalized else None;"
     "y = fft_rfft(frames, norm=norm) if given(onesided, not is_complex(frames)) else"
     "  fft_fft(frames, norm=norm);"
     "y = transpose(y, -1, -2);"
     "y if given(return_complex, is_complex(frames)) else view_as_real(y)",
     AS_GIVEN, INEXACT},
};
// clang-format on

const DecompositionTable linear_algebra_decompositions = {DECOMPOSITIONS("linear algebra", rows),
                                                          DEFINITIONS(definitions)};
