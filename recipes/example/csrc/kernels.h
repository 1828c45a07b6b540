// nvcc cannot use libc++, so only C types cross from the .cpp files to kernels.cu.
// Each function returns null, or CUDA's message for the error.
#pragma once

#include <stdint.h>

extern "C" {
const char* fusedops_rms_norm(const float* x, const float* weight, float* out, int64_t rows, int64_t columns, float eps,
                              void* stream);
const char* fusedops_cross_entropy(const float* logits, const int64_t* labels, float* out, int64_t rows,
                                   int64_t columns, void* stream);
const char* fusedops_batched_qr(const float* matrices, float* out, int64_t count, void* stream);
const char* fusedops_read_back(const void* device, void* host, int64_t bytes, void* stream);
}
