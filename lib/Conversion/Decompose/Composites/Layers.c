// What `torch.nn.functional` calls: dropouts, norms, recurrent cells and losses.
#include "Conversion/Decompose/Decomposition.h"

// clang-format off
static const Definition definitions[] = {
    {"channels_of(x)",
     "assert x.ndim >= 2, 'it needs a batch and channels'; x.shape[:2] + [1] * (x.ndim - 2)"},
    // The dropped elements go to SELU's limit, and then all regain their mean and variance.
    {"alpha_dropped(x, sizes, p)",
     "limit = 1.7580993408473766; scale = ((limit * limit * p + 1) * (1 - p)) ** (-0.5);"
     "kept = bernoulli.p(zeros(sizes, x.dtype), 1 - p);"
     "x * 0 if p == 1 else x * (kept * scale) + (kept + (p - 1)) * (limit * scale)"},
    {"gates(x, weight, bias, count)",
     "y = linear(x, weight, bias); size = y.shape[-1] // count;"
     "[narrow(y, -1, i * size, size) for i in range(count)]"},
    {"base_grid(count, align_corners, like)",
     "steps = arange(count, like.dtype) * 2 + (1 - count);"
     "steps / (sym_max(count - 1, 1) if align_corners else count)"},
};

static const Decomposition rows[] = {
    {"aten.feature_dropout",
     "input * dropout(ones(channels_of(input), input.dtype), p, True) if train else input"},
    {"aten.alpha_dropout", "alpha_dropped(input, input.shape, p) if train and p > 0 else input"},
    {"aten.feature_alpha_dropout",
     "alpha_dropped(input, channels_of(input), p) if train and p > 0 else input"},

    {"aten._batch_norm_with_update_functional",
     "found = _native_batch_norm_legit_functional(input, weight, bias, running_mean, running_var,"
     "  True, momentum, eps);"
     "[*found[:3], zeros([0], uint8), *found[3:]]"},
    {"aten.norm_except_dim",
     "linalg_vector_norm(v, pow) if dim == -1 else abs(v) if v.ndim == 1 else"
     "  linalg_vector_norm(v, pow, dims_except(v, [wrap(dim, v.ndim)]), True)"},
    {"aten._weight_norm", "v * (g / norm_except_dim(v, 2, dim))", WIDENED},
    {"aten._masked_softmax",
     "hidden = unsqueeze(unsqueeze(mask, 1), 1) if mask_type == 1 and mask.ndim == 2 and"
     "  self.ndim == 4 else mask;"
     "softmax(masked_fill(self, hidden, -inf), given(dim, -1))"},
    {"aten.pairwise_distance", "linalg_vector_norm(x1 - x2 + eps, p, [-1], keepdim)", COMMON_FLOAT},
    {"aten.affine_grid_generator",
     "n = len(size) - 2;"
     "assert n in [2, 3] and theta.shape == [size[0], n, n + 1], '`theta` must suit the size';"
     "axes = [expand(with_trailing_ones(base_grid(size[-1 - d], align_corners, theta), d),"
     "  size[2:]) for d in range(n)];"
     "points = flatten(stack([*axes, ones(size[2:], theta.dtype)], -1), 0, n - 1);"
     "reshape(points @ transpose(theta, 1, 2), [size[0], *size[2:], n])",
     WIDENED, FLOATS},

    {"aten.rnn_tanh_cell", "tanh(linear(input, w_ih, b_ih) + linear(hx, w_hh, b_hh))"},
    {"aten.rnn_relu_cell", "relu(linear(input, w_ih, b_ih) + linear(hx, w_hh, b_hh))"},
    {"aten.gru_cell",
     "x = gates(input, w_ih, b_ih, 3); h = gates(hx, w_hh, b_hh, 3);"
     "fresh = tanh(x[2] + sigmoid(x[0] + h[0]) * h[2]);"
     "(hx - fresh) * sigmoid(x[1] + h[1]) + fresh"},
    {"aten.lstm_cell",
     "hidden, cell = hx; x = gates(input, w_ih, b_ih, 4); h = gates(hidden, w_hh, b_hh, 4);"
     "cell = sigmoid(x[1] + h[1]) * cell + sigmoid(x[0] + h[0]) * tanh(x[2] + h[2]);"
     "sigmoid(x[3] + h[3]) * tanh(cell), cell"},

    {"aten.nll_loss aten.nll_loss2d aten.nll_loss_nd",
     "nll_loss_forward(self, target, weight, reduction, ignore_index)[0]"},
    {"aten.huber_loss",
     "assert delta > 0, '`delta` must be positive'; gap = abs(self - target);"
     "reduced(where(gap < delta, gap * gap * 0.5, (gap - delta * 0.5) * delta), reduction)",
     COMMON, FLOATS},
    {"aten.huber_loss_backward",
     "spread(clamp(self - target, -delta, delta) * grad_output, self, reduction)", COMMON, FLOATS},
    {"aten.smooth_l1_loss",
     "assert beta >= 0, '`beta` must not be negative'; gap = abs(self - target);"
     "reduced(where(gap < beta, gap * gap * 0.5 / beta, gap - beta * 0.5), reduction)",
     COMMON, FLOATS},
    {"aten.smooth_l1_loss_backward",
     "gap = self - target;"
     "spread(where(abs(gap) < beta, gap / beta, sign(gap)) * grad_output, self, reduction)",
     COMMON, FLOATS},
    {"aten.soft_margin_loss", "reduced(log1p(exp(-self * target)), reduction)", COMMON, FLOATS},
    {"aten.hinge_embedding_loss",
     "reduced(zero_where(target == 1, clamp_min(margin - self, 0)) +"
     "  zero_where(target == -1, self), reduction)",
     WIDENED, FLOATS},
    {"aten.margin_ranking_loss",
     "reduced(clamp_min(margin - target * (input1 - input2), 0), reduction)", COMMON},
    {"aten.triplet_margin_loss",
     "far = pairwise_distance(anchor, negative, p, eps);"
     "far = minimum(far, pairwise_distance(positive, negative, p, eps)) if swap else far;"
     "reduced(clamp_min(pairwise_distance(anchor, positive, p, eps) - far + margin, 0), reduction)",
     COMMON_FLOAT},
    {"aten.multi_margin_loss",
     "assert p in [1, 2], '`p` must be 1 or 2';"
     "x = with_rank(self, 2); classes = reshape(target, [x.shape[0], 1]);"
     "gaps = clamp_min(x - gather(x, 1, classes) + margin, 0) ** p;"
     "gaps = gaps if weight is None else gaps * index(with_rank(weight, 1), [classes]);"
     "loss = mean(zero_where(arange(x.shape[1]) == classes, gaps), [1]);"
     "reduced(loss if target.ndim else reshape(loss, []), reduction)",
     WIDENED, FLOATS},
    // A sample's classes end at its first -1.
    {"aten.multilabel_margin_loss_forward",
     "x = with_rank(self, 2); classes = with_rank(target, 2); count = x.shape[1];"
     "is_listed = cumsum(cast(classes < 0, int64), 1) == 0;"
     "is_target = any(unsqueeze(is_listed, 2) & (unsqueeze(classes, 2) == arange(count)), 1);"
     "wanted = gather(x, 1, zero_where(~is_listed, classes));"
     "gaps = clamp_min(1 - unsqueeze(wanted, 2) + unsqueeze(x, 1), 0);"
     "loss = sum(zero_where(~unsqueeze(is_listed, 2) | unsqueeze(is_target, 1), gaps), [1, 2]);"
     "loss = reduced((loss if self.ndim == 2 else reshape(loss, [])) / count, reduction);"
     "loss, reshape(cast(is_target, x.dtype), target.shape)",
     WIDENED, FLOATS},
    {"aten.multilabel_margin_loss", "multilabel_margin_loss_forward(self, target, reduction)[0]"},
};
// clang-format on

const DecompositionTable layer_composites = {DECOMPOSITIONS("layers", rows),
                                             DEFINITIONS(definitions)};
