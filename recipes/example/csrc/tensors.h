#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

namespace fusedops {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

template <typename Element>
Element* elements(const Tensor& tensor) {
  return static_cast<Element*>(tensor.data_ptr());
}

inline void require(const Tensor& tensor, ScalarType type, int64_t dimensions) {
  STD_TORCH_CHECK(tensor.scalar_type() == type, "fusedops: wrong dtype");
  STD_TORCH_CHECK(tensor.dim() == dimensions, "fusedops: wrong number of dimensions");
  STD_TORCH_CHECK(tensor.is_contiguous(), "fusedops: tensors must be contiguous");
}

}  // namespace fusedops
