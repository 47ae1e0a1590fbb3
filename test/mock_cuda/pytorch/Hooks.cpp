// Tells a PyTorch for the CPU that it has CUDA and cuDNN, which is all that autograd and the
// composite ops need in order to trace fake CUDA tensors as they would beside a GPU.
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <new>

namespace {

struct Hooks final : at::CUDAHooksInterface {
  static constexpr long CUDNN_VERSION = 91000;

  void init() const override {}
  bool isBuilt() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex) const override { return true; }
  bool hasCuDNN() const override { return true; }
  bool compiledWithCuDNN() const override { return true; }
  bool supportsDilatedConvolutionWithCuDNN() const override { return true; }
  bool supportsDepthwiseConvolutionWithCuDNN() const override { return true; }
  bool supportsBFloat16ConvolutionWithCuDNNv8() const override { return true; }
  long versionCuDNN() const override { return CUDNN_VERSION; }
  long versionRuntimeCuDNN() const override { return CUDNN_VERSION; }
  double batchnormMinEpsilonCuDNN() const override { return 0; }
};

static_assert(sizeof(Hooks) == sizeof(at::CUDAHooksInterface));

struct Guard final : c10::impl::NoOpDeviceGuardImpl<c10::kCUDA> {
  c10::Device getDevice() const override { return {c10::kCUDA, 0}; }
  c10::Stream getStream(c10::Device) const noexcept override {
    return c10::Stream(c10::Stream::DEFAULT, {c10::kCUDA, 0});
  }
  bool isStreamCapturing(const c10::Stream &) const override { return false; }
};

} // namespace

// PyTorch has made its one object of hooks already, so that is replaced where it lies.
extern "C" __attribute__((visibility("default"))) void pretend_cuda(bool is_present) {
  static const Guard guard;
  auto *hooks = const_cast<at::CUDAHooksInterface *>(&at::detail::getCUDAHooks());
  if (is_present)
    new (hooks) Hooks;
  else
    new (hooks) at::CUDAHooksInterface;
  c10::impl::device_guard_impl_registry[static_cast<size_t>(c10::kCUDA)] =
      is_present ? &guard : nullptr;
}
