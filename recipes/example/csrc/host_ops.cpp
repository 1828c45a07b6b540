// Data-loading operations whose speed is that of the C++ standard library.
#include <algorithm>
#include <sstream>
#include <string>
#include <unordered_set>
#include <vector>

#include "tensors.h"

namespace fusedops {

Tensor to_tensor(const Tensor& like, const std::vector<int64_t>& values) {
  Tensor result = torch::stable::new_empty(like, {static_cast<int64_t>(values.size())}, ScalarType::Long);
  std::copy(values.begin(), values.end(), elements<int64_t>(result));
  return result;
}

Tensor line_lengths(Tensor text) {
  require(text, ScalarType::Byte, 1);
  std::istringstream stream(std::string(elements<char>(text), text.numel()));
  std::vector<int64_t> lengths;
  for (std::string line; std::getline(stream, line);) lengths.push_back(line.size());
  return to_tensor(text, lengths);
}

int64_t count_distinct(Tensor ids) {
  require(ids, ScalarType::Long, 1);
  std::unordered_set<int64_t> seen;
  std::for_each_n(elements<int64_t>(ids), ids.numel(), [&](int64_t id) { seen.insert(id); });
  return seen.size();
}

Tensor sorted_copy(Tensor ids) {
  require(ids, ScalarType::Long, 1);
  std::vector<int64_t> values(elements<int64_t>(ids), elements<int64_t>(ids) + ids.numel());
  std::sort(values.begin(), values.end());
  return to_tensor(ids, values);
}

STABLE_TORCH_LIBRARY_FRAGMENT(fusedops, m) {
  m.def("line_lengths(Tensor text) -> Tensor");
  m.def("count_distinct(Tensor ids) -> int");
  m.def("sorted_copy(Tensor ids) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(fusedops, CPU, m) {
  m.impl("line_lengths", TORCH_BOX(&line_lengths));
  m.impl("count_distinct", TORCH_BOX(&count_distinct));
  m.impl("sorted_copy", TORCH_BOX(&sorted_copy));
}

}  // namespace fusedops
