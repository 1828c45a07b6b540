// The arithmetic of every kernel, shared by the CPU and GPU paths so that it is tested without a GPU.
#pragma once

#include <math.h>
#include <stdint.h>

#ifdef __CUDACC__
#define SHARED __host__ __device__ __forceinline__
#else
#define SHARED inline
#endif
#ifdef __CUDA_ARCH__
#define UNROLL _Pragma("unroll")
#else
#define UNROLL
#endif

namespace fusedops {

// A row is split between lanes: each takes every `lanes`-th column, and their results are merged.
SHARED float sum_of_squares(const float* row, int64_t columns, int lane, int lanes) {
  float sum = 0.f;
  for (int64_t i = lane; i < columns; i += lanes) sum += row[i] * row[i];
  return sum;
}

SHARED void scale_row(const float* row, const float* weight, float* out, int64_t columns, float squares, float eps,
                      int lane, int lanes) {
  const float scale = 1.f / sqrtf(squares / columns + eps);
  for (int64_t i = lane; i < columns; i += lanes) out[i] = row[i] * scale * weight[i];
}

// log(sum(exp(x))) in one pass, kept as a running maximum and a sum relative to it.
struct LogSumExp {
  float max;
  float sum;
};

SHARED LogSumExp merge(LogSumExp a, LogSumExp b) {
  const float max = fmaxf(a.max, b.max);
  if (isnan(a.max) || isnan(b.max)) return {NAN, NAN};  // fmaxf would drop it
  if (max == -INFINITY) return {max, 0.f};
  return {max, a.sum * expf(a.max - max) + b.sum * expf(b.max - max)};
}

SHARED LogSumExp log_sum_exp(const float* row, int64_t columns, int lane, int lanes) {
  LogSumExp total{-INFINITY, 0.f};
  for (int64_t i = lane; i < columns; i += lanes) total = merge(total, {row[i], 1.f});
  return total;
}

SHARED float row_loss(const float* row, int64_t columns, int64_t label, LogSumExp total) {
  if (label < 0 || label >= columns) return NAN;
  return total.max + logf(total.sum) - row[label];
}

constexpr int kOrder = 8;

// Householder QR of one matrix, giving R with a non-negative diagonal. Unrolled, it lives in registers.
SHARED void triangular_factor(const float* matrix, float* out) {
  float a[kOrder][kOrder];
  UNROLL for (int i = 0; i < kOrder * kOrder; ++i) a[i / kOrder][i % kOrder] = matrix[i];
  UNROLL for (int k = 0; k < kOrder; ++k) {
    float squares = 0.f;
    UNROLL for (int i = k; i < kOrder; ++i) squares += a[i][k] * a[i][k];
    const float diagonal = -copysignf(sqrtf(squares), a[k][k]);
    const float half_norm = squares - a[k][k] * diagonal;
    const float scale = half_norm > 0.f ? 1.f / half_norm : 0.f;
    a[k][k] -= diagonal;
    UNROLL for (int j = k + 1; j < kOrder; ++j) {
      float dot = 0.f;
      UNROLL for (int i = k; i < kOrder; ++i) dot += a[i][k] * a[i][j];
      UNROLL for (int i = k; i < kOrder; ++i) a[i][j] -= scale * dot * a[i][k];
    }
    a[k][k] = diagonal;
    const float sign = copysignf(1.f, diagonal);
    UNROLL for (int j = 0; j < kOrder; ++j) out[k * kOrder + j] = j < k ? 0.f : sign * a[k][j];
  }
}

}  // namespace fusedops
