#include <cuda_runtime.h>

#include "arithmetic.h"
#include "kernels.h"

namespace fusedops {

constexpr int kLanes = 256;

struct Add {
  __device__ float operator()(float a, float b) const { return a + b; }
};

struct Merge {
  __device__ LogSumExp operator()(LogSumExp a, LogSumExp b) const { return merge(a, b); }
};

// Combines one value from each lane of the block; every lane gets the result.
template <typename Value, typename Combine>
__device__ Value reduce_block(Value value, Combine combine) {
  __shared__ Value partial[kLanes];
  partial[threadIdx.x] = value;
  __syncthreads();
  for (int half = kLanes / 2; half > 0; half /= 2) {
    if (threadIdx.x < half) partial[threadIdx.x] = combine(partial[threadIdx.x], partial[threadIdx.x + half]);
    __syncthreads();
  }
  return partial[0];
}

__global__ void rms_norm_kernel(const float* x, const float* weight, float* out, int64_t columns, float eps) {
  const int64_t start = blockIdx.x * columns;
  const float squares = reduce_block(sum_of_squares(x + start, columns, threadIdx.x, kLanes), Add{});
  scale_row(x + start, weight, out + start, columns, squares, eps, threadIdx.x, kLanes);
}

__global__ void cross_entropy_kernel(const float* logits, const int64_t* labels, float* out, int64_t columns) {
  const float* row = logits + blockIdx.x * columns;
  const LogSumExp total = reduce_block(log_sum_exp(row, columns, threadIdx.x, kLanes), Merge{});
  if (threadIdx.x == 0) out[blockIdx.x] = row_loss(row, columns, labels[blockIdx.x], total);
}

__global__ void batched_qr_kernel(const float* matrices, float* out, int64_t count) {
  const int64_t index = static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index < count) triangular_factor(matrices + index * kOrder * kOrder, out + index * kOrder * kOrder);
}

static const char* message(cudaError_t error) { return error == cudaSuccess ? nullptr : cudaGetErrorString(error); }

}  // namespace fusedops

using namespace fusedops;

const char* fusedops_rms_norm(const float* x, const float* weight, float* out, int64_t rows, int64_t columns, float eps,
                              void* stream) {
  if (rows) rms_norm_kernel<<<rows, kLanes, 0, static_cast<cudaStream_t>(stream)>>>(x, weight, out, columns, eps);
  return message(cudaGetLastError());
}

const char* fusedops_cross_entropy(const float* logits, const int64_t* labels, float* out, int64_t rows,
                                   int64_t columns, void* stream) {
  if (rows) cross_entropy_kernel<<<rows, kLanes, 0, static_cast<cudaStream_t>(stream)>>>(logits, labels, out, columns);
  return message(cudaGetLastError());
}

const char* fusedops_batched_qr(const float* matrices, float* out, int64_t count, void* stream) {
  constexpr int threads = 128;
  const int64_t blocks = (count + threads - 1) / threads;
  if (count) batched_qr_kernel<<<blocks, threads, 0, static_cast<cudaStream_t>(stream)>>>(matrices, out, count);
  return message(cudaGetLastError());
}

const char* fusedops_read_back(const void* device, void* host, int64_t bytes, void* stream) {
  const auto queue = static_cast<cudaStream_t>(stream);
  const cudaError_t error = cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, queue);
  return message(error == cudaSuccess ? cudaStreamSynchronize(queue) : error);
}
