// Operations with a CUDA kernel, and a CPU path through the same arithmetic.
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/csrc/stable/accelerator.h>

#include "arithmetic.h"
#include "kernels.h"
#include "tensors.h"

namespace fusedops {

// The CPU path splits rows too, so that merging is tested with it.
constexpr int kHostLanes = 2;

template <typename Launch>
void on_gpu(const Tensor& tensor, Launch launch) {
  const torch::stable::accelerator::DeviceGuard guard(tensor.get_device_index());
  void* stream = nullptr;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(tensor.get_device_index(), &stream));
  const char* error = launch(stream);
  STD_TORCH_CHECK(error == nullptr, "CUDA error: ", error);
}

void require_beside(const Tensor& tensor, const Tensor& other, int64_t length) {
  STD_TORCH_CHECK(tensor.device() == other.device(), "fusedops: tensors must be on one device");
  STD_TORCH_CHECK(tensor.numel() == length, "fusedops: shapes do not match");
}

Tensor rms_norm(Tensor x, Tensor weight, double eps) {
  require(x, ScalarType::Float, 2);
  require(weight, ScalarType::Float, 1);
  const int64_t rows = x.size(0), columns = x.size(1);
  require_beside(weight, x, columns);
  Tensor result = torch::stable::empty_like(x);
  const float *in = elements<float>(x), *weights = elements<float>(weight);
  float* out = elements<float>(result);
  if (x.is_cuda()) {
    on_gpu(x, [&](void* stream) { return fusedops_rms_norm(in, weights, out, rows, columns, eps, stream); });
    return result;
  }
  for (int64_t row = 0; row < rows; ++row, in += columns, out += columns) {
    float squares = 0.f;
    for (int lane = 0; lane < kHostLanes; ++lane) squares += sum_of_squares(in, columns, lane, kHostLanes);
    scale_row(in, weights, out, columns, squares, eps, 0, 1);
  }
  return result;
}

Tensor cross_entropy(Tensor logits, Tensor labels) {
  require(logits, ScalarType::Float, 2);
  require(labels, ScalarType::Long, 1);
  const int64_t rows = logits.size(0), columns = logits.size(1);
  require_beside(labels, logits, rows);
  Tensor result = torch::stable::new_empty(logits, {rows});
  const float* in = elements<float>(logits);
  const int64_t* label = elements<int64_t>(labels);
  float* out = elements<float>(result);
  if (logits.is_cuda()) {
    on_gpu(logits, [&](void* stream) { return fusedops_cross_entropy(in, label, out, rows, columns, stream); });
    return result;
  }
  for (int64_t row = 0; row < rows; ++row, in += columns) {
    LogSumExp total{-INFINITY, 0.f};
    for (int lane = 0; lane < kHostLanes; ++lane) total = merge(total, log_sum_exp(in, columns, lane, kHostLanes));
    out[row] = row_loss(in, columns, label[row], total);
  }
  return result;
}

Tensor batched_qr(Tensor matrices) {
  require(matrices, ScalarType::Float, 3);
  STD_TORCH_CHECK(matrices.size(1) == kOrder && matrices.size(2) == kOrder, "fusedops: matrices must be 8 by 8");
  Tensor result = torch::stable::empty_like(matrices);
  const int64_t count = matrices.size(0);
  const float* in = elements<float>(matrices);
  float* out = elements<float>(result);
  if (matrices.is_cuda()) {
    on_gpu(matrices, [&](void* stream) { return fusedops_batched_qr(in, out, count, stream); });
    return result;
  }
  for (int64_t i = 0; i < count; ++i) triangular_factor(in + i * kOrder * kOrder, out + i * kOrder * kOrder);
  return result;
}

Tensor read_back(Tensor values) {
  require(values, ScalarType::Float, 1);
  const torch::stable::Device host(torch::headeronly::DeviceType::CPU);
  Tensor result = torch::stable::empty({values.numel()}, ScalarType::Float, std::nullopt, host);
  on_gpu(values, [&](void* stream) {
    return fusedops_read_back(values.data_ptr(), result.data_ptr(), values.numel() * sizeof(float), stream);
  });
  return result;
}

STABLE_TORCH_LIBRARY(fusedops, m) {
  m.def("rms_norm(Tensor x, Tensor weight, float eps) -> Tensor");
  m.def("cross_entropy(Tensor logits, Tensor labels) -> Tensor");
  m.def("batched_qr(Tensor matrices) -> Tensor");
  m.def("read_back(Tensor values) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(fusedops, CPU, m) {
  m.impl("rms_norm", TORCH_BOX(&rms_norm));
  m.impl("cross_entropy", TORCH_BOX(&cross_entropy));
  m.impl("batched_qr", TORCH_BOX(&batched_qr));
}

STABLE_TORCH_LIBRARY_IMPL(fusedops, CUDA, m) {
  m.impl("rms_norm", TORCH_BOX(&rms_norm));
  m.impl("cross_entropy", TORCH_BOX(&cross_entropy));
  m.impl("batched_qr", TORCH_BOX(&batched_qr));
  m.impl("read_back", TORCH_BOX(&read_back));
}

}  // namespace fusedops
