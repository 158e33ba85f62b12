#include "linalg/sparse_root.hpp"

#include <ranges>

namespace ridgekit {
namespace {

// An entry of a list costs as much as this many of a dense product.
constexpr Index kPlacesPerRootEntry = 16;
// Zeros are passed over in runs of this many.
constexpr Index kZeroRun = 64;

}  // namespace

std::shared_ptr<const SparseRoot> SparseRoot::of(const Matrix& root) {
  const Index p = root.cols();
  auto sparse = std::make_shared<SparseRoot>();
  sparse->rows.resize(root.rows());
  std::vector<bool> is_in_later_row(p), is_pivot(p);
  for (Index i = root.rows() - 1; i >= 0; --i) {
    std::vector<Entry>& row = sparse->rows[i];
    for (Index first = 0; first < p; first += kZeroRun) {
      const Index count = std::min(kZeroRun, p - first);
      if (root.row(i).segment(first, count).cwiseAbs().sum() == 0) continue;
      for (Index j = first; j < first + count; ++j)
        if (root(i, j) != 0) row.push_back({j, root(i, j)});
    }
    sparse->n_entries += std::ssize(row);
    const auto pivot = std::ranges::max_element(row, {}, [&](const Entry& entry) {
      return is_in_later_row[entry.column] ? 0 : std::abs(entry.value);
    });
    if (row.empty() || is_in_later_row[pivot->column] ||
        sparse->n_entries * kPlacesPerRootEntry > p * p)
      return nullptr;
    std::iter_swap(row.begin(), pivot);
    is_pivot[row[0].column] = true;
    for (const Entry& entry : row) is_in_later_row[entry.column] = true;
  }
  for (Index j = 0; j < p; ++j)
    if (!is_pivot[j]) sparse->free.push_back(j);
  return sparse;
}

void SparseRoot::solve(MatrixRef columns) const {
  for (const std::vector<Entry>& row : rows | std::views::reverse) {
    auto own = columns.row(row[0].column);
    for (const auto& [j, value] : std::span(row).subspan(1)) own -= value * columns.row(j);
    own *= 1 / row[0].value;
  }
}

void SparseRoot::solve_transposed(MatrixRef columns) const {
  for (const std::vector<Entry>& row : rows) {
    auto own = columns.row(row[0].column);
    own *= 1 / row[0].value;
    for (const auto& [j, value] : std::span(row).subspan(1)) columns.row(j) -= value * own;
  }
}

Matrix SparseRoot::gram_times(ConstMatrixRef columns) const {
  Matrix result = Matrix::Zero(columns.rows(), columns.cols());
  Vector image(columns.cols());
  for (const std::vector<Entry>& row : rows) {
    image.setZero();
    for (const auto& [j, value] : row) image += value * columns.row(j);
    for (const auto& [j, value] : row) result.row(j) += value * image;
  }
  return result;
}

}  // namespace ridgekit
