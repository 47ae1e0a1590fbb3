// Products, the public ops of `torch.linalg`, and the Fourier transforms of symmetric signals.
#include "Conversion/Decompose/Decomposition.h"

// clang-format off
static const Definition definitions[] = {
    {"checked(info)",
     "assert info == 0, 'the matrix is singular, or not positive definite'"},
    {"products(tensors)", "products(tensors[:-1]) @ tensors[-1] if tensors[1:] else tensors[0]"},
    {"raised(x, n)",
     "root = x if n < 2 else raised(x, n // 2);"
     "x if n == 1 else root @ root @ x if n % 2 else root @ root"},
    {"sizes_at(x, dims)", "[x.shape[d] for d in dims]"},
    // Each tensor becomes a matrix, whose rows or columns are the dims that are summed over.
    {"contraction(x, y, left, right)",
     "assert sizes_at(x, left) == sizes_at(y, right), 'the summed dims must have equal sizes';"
     "rows = dims_except(x, left); columns = dims_except(y, right); inner = count_over(x, left);"
     "reshape(reshape(permuted(x, rows + left), [count_over(x, rows), inner]) @"
     "  reshape(permuted(y, right + columns), [inner, count_over(y, columns)]),"
     "  sizes_at(x, rows) + sizes_at(y, columns))"},
    {"nuclear(x, dims, keepdim)",
     "first, second = [wrap(d, x.ndim) for d in dims];"
     "order = dims_except(x, [first, second]) + [first, second];"
     "y = sum(linalg_svdvals(permuted(x, order)), [-1]);"
     "reshape(y, replaced(replaced(x.shape, first, 1), second, 1)) if keepdim else y"},
    {"opposite(norm)",
     "'forward' if given(norm, 'backward') == 'backward' else 'backward' if norm == 'forward' else"
     "  norm"},
    // Sums frames that start `hop` apart.
    {"overlapped(frames, hop)",
     "count, width = frames.shape[-2:];"
     "at = raveled(unsqueeze(arange(count) * hop, 1) + arange(width));"
     "index_add(zeros([*frames.shape[:-2], (count - 1) * hop + width], frames.dtype), -1, at,"
     "  flatten(frames, -2))"},
};

static const Decomposition rows[] = {
    {"aten.mm.dtype aten.bmm.dtype", "namesake(cast(self, out_dtype), cast(mat2, out_dtype))"},
    {"aten.addmm.dtype aten.baddbmm.dtype",
     "namesake(*[cast(x, out_dtype) for x in [self, given(mat1, batch1), given(mat2, batch2)]],"
     "  beta=beta, alpha=alpha)"},
    {"aten._addmm_activation",
     "y = addmm(self, mat1, mat2, beta=beta, alpha=alpha); gelu(y) if use_gelu else relu(y)"},
    {"aten.addr",
     "y = outer(vec1, vec2) * alpha; y if beta == 0 else y + self * beta", COMMON, NUMBERS},
    {"aten.vdot", "dot(conjugate(self), other)"},
    {"aten.linalg_vecdot", "sum(conjugate(x) * y, [dim])", COMMON, INEXACT},
    {"aten.inner",
     "contraction(self, other, [self.ndim - 1], [other.ndim - 1]) if self.ndim and other.ndim else"
     "  self * other"},
    {"aten.tensordot",
     "contraction(self, other, [wrap(d, self.ndim) for d in dims_self],"
     "  [wrap(d, other.ndim) for d in dims_other])"},
    {"aten.cross",
     "linalg_cross(self, other, dim=position(self.shape, 3) if dim is None else dim)"},
    {"aten.linalg_multi_dot", "products(tensors)"},
    {"aten.linalg_matrix_power",
     "assert self.shape[-1] == self.shape[-2], 'the matrices must be square';"
     "expand(eye(self.shape[-1], dtype=self.dtype), self.shape) if n == 0 else"
     "  raised(self, n) if n > 0 else raised(linalg_inv(self), -n)"},

    {"aten._linalg_check_errors", "checked(info)"},
    {"aten.linalg_inv", "y, info = linalg_inv_ex(A); checked(info); y"},
    {"aten.linalg_solve", "y, info = linalg_solve_ex(A, B, left=left); checked(info); y"},
    {"aten.linalg_solve_ex",
     "found = _linalg_solve_ex(A, B, left=left, check_errors=check_errors); found[0], found[3]"},
    {"aten.linalg_lu_factor",
     "found = linalg_lu_factor_ex(A, pivot=pivot); checked(found[2]); found[:2]"},
    {"aten.linalg_eigvalsh", "_linalg_eigh(self, UPLO, False)[0]"},
    {"aten.linalg_svdvals", "_linalg_svd(A, compute_uv=False)[1]"},
    {"aten.logdet", "phase, size = linalg_slogdet(self); size + log(phase)"},
    {"aten.linalg_matrix_norm",
     "assert len(dim) == 2, 'it takes 2 dims'; linalg_norm(self, ord, dim, keepdim, dtype=dtype)"},
    {"aten.linalg_matrix_norm.str_ord aten.linalg_norm.ord_str",
     "dims = given(dim, range(self.ndim));"
     "assert ord in ['fro', 'nuc'] and len(dims) == 2, 'it takes fro or nuc, and 2 dims';"
     "linalg_vector_norm(self, 2, dims, keepdim, dtype=dtype) if ord == 'fro' else"
     "  nuclear(cast(self, dtype), dims, keepdim)",
     AS_GIVEN, INEXACT},
    {"aten.nuclear_norm aten.nuclear_norm.dim", "nuclear(self, given(dim, [0, 1]), keepdim)"},

    {"aten.fft_hfft", "fft_irfft(conjugate(self), n, dim, opposite(norm))"},
    {"aten.fft_hfft2 aten.fft_hfftn", "fft_irfftn(conjugate(self), s, dim, opposite(norm))"},
    {"aten.fft_ihfft", "conjugate(fft_rfft(self, n, dim, opposite(norm)))"},
    {"aten.fft_ihfft2 aten.fft_ihfftn", "conjugate(fft_rfftn(self, s, dim, opposite(norm)))"},
    {"aten.istft",
     "assert self.ndim in [2, 3], 'it needs a spectrogram or a batch of them';"
     "hop = given(hop_length, n_fft // 4); width = given(win_length, n_fft);"
     "assert hop > 0 and hop <= width and width <= n_fft,"
     "  'the hop must be from 1 to `win_length`, and that at most `n_fft`';"
     "assert self.shape[-2] == n_fft and not onesided or"
     "  self.shape[-2] == n_fft // 2 + 1 and given(onesided, True) and not return_complex,"
     "  'the frequencies must suit `n_fft`';"
     "x = transpose(self, -1, -2); norm = 'ortho' if normalized else None;"
     "frames = fft_ifft(x, n_fft, norm=norm) if return_complex else fft_irfft(x, n_fft, norm=norm);"
     "before = (n_fft - width) // 2;"
     "shape = constant_pad_nd(given(window, ones([width], real(frames).dtype)),"
     "  [before, n_fft - width - before]);"
     "y = overlapped(frames * shape, hop); start = n_fft // 2 * int(center);"
     "end = y.shape[-1] - start if length is None else start + length;"
     "envelope = slice(overlapped(expand(shape * shape, frames.shape[-2:]), hop), 0, start, end);"
     "assert abs(envelope) >= 1e-11, 'the windows must cover each sample';"
     "constant_pad_nd(slice(y, -1, start, end) / envelope, [0, end - start - envelope.shape[0]])",
     AS_GIVEN, COMPLEXES},
};
// clang-format on

const DecompositionTable algebra_composites = {DECOMPOSITIONS("algebra", rows),
                                               DEFINITIONS(definitions)};
