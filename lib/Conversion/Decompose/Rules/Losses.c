// Loss functions and their gradients.
#include "Conversion/Decompose/Decomposition.h"

// clang-format off
static const Definition definitions[] = {
    {"weighted(x, weight)", "affine(x, weight, None)"},
    {"floored_log(logarithm)", "clamp_min(logarithm, -100)"},
    {"stirling(x)", "zero_where(x <= 1, x * log(x) - x + log(x * (2 * pi)) * 0.5)"},

    {"class_dim(x)", "0 if x.ndim == 1 else 1"},
    // Gives the classes in the shape of `x`, but for a 1, which are ignored, and their weights.
    {"read_targets(x, target, weight, ignore_index)",
     "dim = class_dim(x);"
     "assert is_integral(target), 'the target must hold classes';"
     "target = reshape(target, []) if x.ndim == 1 and target.ndim == 1 else target;"
     "assert [*x.shape[:dim], *x.shape[dim + 1:]] == target.shape, 'each sample needs one target';"
     "assert weight is None or weight.shape == [x.shape[dim]], 'each class needs one weight';"
     "classes = unsqueeze(cast(target, int64), dim); ignored = classes == ignore_index;"
     "classes = zero_where(ignored, classes);"
     "weights = None if weight is None else"
     "  reshape(index_select(weight, 0, raveled(classes)), classes.shape);"
     "classes, ignored, weights"},
    {"likelihood_loss(x, target, weight, reduction, ignore_index)",
     "classes, ignored, weights = read_targets(x, target, weight, ignore_index);"
     "loss = zero_where(ignored, weighted(-gather(x, class_dim(x), classes), weights));"
     "counted = sum(cast(~ignored, x.dtype) if weights is None else zero_where(ignored, weights));"
     "loss = reduced(squeeze(loss, class_dim(x)), 2 if reduction == 1 else reduction);"
     "loss / counted if reduction == 1 else loss,"
     "  constant(0, x) if reduction == 0 and x.ndim > 1 else counted"},
    {"soft_entropy(logs, target, weight, reduction, smoothing)",
     "dim = class_dim(logs); count = logs.shape[dim];"
     "target = target if known(smoothing == 0) else target * (1 - smoothing) + smoothing / count;"
     "reduced(-sum(weighted(logs * target, per_channel(weight, logs)), [dim]), reduction)"},
    {"smoothed(loss, counted, logs, target, weight, reduction, ignore_index, smoothing)",
     "dim = class_dim(logs);"
     "even = -sum(weighted(logs, per_channel(weight, logs)), [dim]);"
     "even = zero_where(reshape(target, even.shape) == ignore_index, even);"
     "even = sum(even) / counted if reduction == 1 else reduced(even, reduction);"
     "loss * (1 - smoothing) + even * (smoothing / logs.shape[dim])"},
    {"hard_entropy(logs, target, weight, reduction, ignore_index, smoothing)",
     "loss, counted = likelihood_loss(logs, target, weight, reduction, ignore_index);"
     "loss if smoothing <= 0 else"
     "  smoothed(loss, counted, logs, target, weight, reduction, ignore_index, smoothing)"},
};

static const Decomposition rows[] = {
    {"aten.l1_loss", "reduced(abs(self - target), reduction)", COMMON},
    {"aten.mse_loss", "reduced(square(self - target), reduction)", COMMON, FLOATS},
    {"aten.mse_loss_backward",
     "cast((self - target) * spread(2., self, reduction) * grad_output, self.dtype)",
     AS_GIVEN, FLOATS},
    {"aten.kl_div",
     "reduced(exp(target) * (target - self) if log_target else"
     "  xlogy(target, target) - target * self, reduction)",
     COMMON, FLOATS},
    {"aten.poisson_nll_loss",
     "loss = exp(input) - target * input if log_input else input - target * log(input + eps);"
     "reduced(loss + stirling(target) if full else loss, reduction)",
     COMMON_FLOAT},
    {"aten.cosine_embedding_loss",
     "assert input1.ndim == target.ndim + 1 and input2.ndim == input1.ndim and target.ndim < 2,"
     "  'the inputs must be vectors or matrices, and the target must have one dim less';"
     "sizes = (sum(input1 * input1, [-1]) + 1e-12) * (sum(input2 * input2, [-1]) + 1e-12);"
     "cosine = sum(input1 * input2, [-1]) / sqrt(sizes);"
     "reduced(zero_where(target != 1, 1 - cosine) +"
     "  zero_where(target != -1, clamp_min(cosine - margin, 0)), reduction)",
     WIDENED, REALS},

    {"aten.binary_cross_entropy",
     "assert (self >= 0) & (self <= 1) & (target >= 0) & (target <= 1),"
     "  'a probability must be from 0 to 1';"
     "loss = (target - 1) * floored_log(log1p(-self)) - target * floored_log(log(self));"
     "reduced(weighted(loss, weight), reduction)",
     WIDENED, FLOATS},
    {"aten.binary_cross_entropy_backward",
     "slope = (self - target) / clamp_min((1 - self) * self, 1e-12);"
     "spread(weighted(grad_output * slope, weight), self, reduction)",
     WIDENED, FLOATS},
    {"aten.binary_cross_entropy_with_logits",
     "logs = weighted(log_sigmoid(widen(self)), None if pos_weight is None else"
     "  (widen(pos_weight) - 1) * target + 1);"
     "loss = weighted((1 - widen(target)) * self - logs, weight);"
     "cast(reduced(loss, reduction), target.dtype)",
     AS_GIVEN, FLOATS},

    {"aten.nll_loss_forward aten.nll_loss2d_forward",
     "likelihood_loss(self, target, weight, reduction, ignore_index)", WIDENED, FLOATS},
    {"aten.nll_loss_backward aten.nll_loss2d_backward",
     "classes, ignored, weights = read_targets(self, target, weight, ignore_index);"
     "dim = class_dim(self);"
     "gradient = grad_output / total_weight if reduction == 1 else grad_output;"
     "gradient = unsqueeze(gradient, dim) if reduction == 0 and self.ndim > 1 else gradient;"
     "gradient = zero_where(ignored, weighted(-gradient, weights));"
     "zero_where(per_channel(arange(self.shape[dim]), self) != classes, gradient)",
     WIDENED, FLOATS},
    {"aten.cross_entropy_loss",
     "assert label_smoothing <= 1, '`label_smoothing` must be at most 1';"
     "logs = log_softmax(self, class_dim(self));"
     "soft_entropy(logs, target, weight, reduction, label_smoothing)"
     "  if is_floating_point(target) else"
     "  hard_entropy(logs, target, weight, reduction, ignore_index, label_smoothing)",
     WIDENED, FLOATS},
};
// clang-format on

const DecompositionTable loss_decompositions = {DECOMPOSITIONS("losses", rows),
                                                DEFINITIONS(definitions)};
