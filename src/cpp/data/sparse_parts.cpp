// The members of SparseMatrix that split it into dense and scattered columns, or join those.
#include "data/sparse_matrix.hpp"
#include "linalg/product.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

// From this share of the rows on, a column takes less time and little more memory when dense.
constexpr double kFilledShare = 1.0 / 3;

// `next[j]` is the first later column that shares a row with column j.
ColumnRange longest_disjoint(const std::vector<std::int32_t>& next) {
  ColumnRange best;
  for (Index end = std::ssize(next), j = end - 1; j >= 0; --j) {
    end = std::min<Index>(end, next[j]);
    if (end - j >= best.size()) best = {j, end};
  }
  return best;
}

}  // namespace

SparseMatrix::SparseMatrix(SparseParts parts)
    : LazyMatrix(parts.scattered->rows, parts.scattered->cols),
      is_in_parts_(true),
      parts_(std::move(parts)) {
  traits.is_sparse = true;
}

const SparseProfile& SparseMatrix::profile() const {
  const std::lock_guard lock(mutex_);
  if (profile_) return *profile_;
  const Compressed& runs = is_in_parts_ ? parts_->scattered->by_rows() : by_rows();
  struct Column {
    std::int32_t next, count;
  };
  const Index n_parts =
      std::min(threads_for(kEntryCost * runs.size()), 1 + runs.size() / (cols + 1));
  std::vector<std::vector<Column>> found(n_parts);
  Vector pairs = Vector::Zero(n_parts);
  parallel_ranges(rows, 1, n_parts, [&](Index part, Index begin, Index end) {
    found[part].assign(cols, {static_cast<std::int32_t>(cols), 0});
    Column* const columns = found[part].data();
    const std::int32_t* const indices = runs.indices;
    double own_pairs = 0;
    for (Index i = begin; i < end; ++i) {
      const Index first = runs.starts[i], last = runs.starts[i + 1] - 1;
      for (Index e = first; e < last; ++e) {
        Column& column = columns[indices[e]];
        column = {std::min(column.next, indices[e + 1]), column.count + 1};
      }
      if (first <= last) ++columns[indices[last]].count;
      own_pairs += double(last + 1 - first) * (last + 1 - first);
    }
    pairs[part] = own_pairs;
  });
  std::vector<std::int32_t> next(cols, static_cast<std::int32_t>(cols));
  Indices& counts = counts_ = Indices(cols);
  for (const auto& columns : found) {
    for (Index j = 0; j < cols; ++j) {
      next[j] = std::min(next[j], columns[j].next);
      counts[j] += columns[j].count;
    }
  }
  SparseProfile profile{double(runs.size()), pairs.sum()};
  for (const Index count : counts) profile.n_column_pairs += double(count) * count;
  if (is_in_parts_) {
    for (const Index j : parts_->dense_columns) {
      next[j] = static_cast<std::int32_t>(j);
      counts[j] = rows;
    }
    profile.n_dense = parts_->dense.cols;
    profile.n_entries += double(rows) * profile.n_dense;
    profile.n_column_pairs += double(rows) * rows * profile.n_dense;
  }
  profile.disjoint = longest_disjoint(next);
  if (is_in_parts_) return profile_.emplace(profile);
  double n_left = profile.n_entries;
  for (Index j = 0; j < cols; ++j) {
    if (counts[j] <= kFilledShare * rows || profile.disjoint.holds(j)) continue;
    filled_columns_.push_back(j);
    n_left -= counts[j];
  }
  profile.n_dense = std::ssize(filled_columns_);
  if (profile.n_dense > 0) profile.n_pairs *= std::pow(n_left / profile.n_entries, 2);
  return profile_.emplace(profile);
}

const SparseParts& SparseMatrix::parts() const {
  const std::lock_guard lock(mutex_);
  if (!parts_) {
    profile();
    parts_ = with_dense_columns(filled_columns_);
  }
  return *parts_;
}

SparseParts SparseMatrix::with_dense_columns(Indices columns) const {
  const Index width = std::ssize(columns);
  SparseParts parts{std::move(columns), ArrayView().middle_rows(0, rows), this};
  if (width == 0) return parts;
  require_memory(double(rows) * width, "the dense columns of the sparse X", "use fewer rows");
  const Compressed& runs = by_rows();
  std::vector<std::int32_t> places(cols, -1);
  for (Index d = 0; d < width; ++d) places[parts.dense_columns[d]] = static_cast<std::int32_t>(d);
  parts.owned_values = uninitialised(rows, width);
  parts.dense = parts.owned_values;
  runs.for_even_ranges(threads_for(kEntryCost * runs.size()), [&](Index, Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      if (i % 4096 == 4095) check_interrupt();
      double* const row = &parts.owned_values(i, 0);
      std::fill_n(row, width, 0.0);
      for (Index e = runs.starts[i], stop = runs.starts[i + 1]; e < stop; ++e)
        if (const Index place = places[runs.indices[e]]; place >= 0) row[place] = runs.values[e];
    }
  });
  for (std::int32_t j = 0; j < cols; ++j) places[j] = places[j] < 0 ? j : -1;
  auto scattered = std::make_unique<SparseMatrix>(rows, cols, runs.select(places), true);
  parts.scattered = scattered.get();
  parts.owned_scattered = std::move(scattered);
  return parts;
}

Compressed SparseMatrix::join_parts() const {
  constexpr Index kStep = 128;
  const Compressed& rest = parts_->scattered->by_rows();
  const Indices& columns = parts_->dense_columns;
  const Index width = std::ssize(columns);
  require_memory(1.5 * (rest.size() + double(rows) * width), "X as a sparse matrix",
                 "use fewer rows");
  Compressed whole;
  whole.starts.resize(rows + 1);
  for (Index i = 0; i <= rows; ++i) whole.starts[i] = rest.starts[i] + i * width;
  whole.allocate(whole.size());
  parallel_blocks(rows, kStep, threads_for(kEntryCost * whole.size()),
                  [&](Index first, Index count) {
                    const Matrix dense = parts_->dense.middle_rows(first, count).to_matrix();
                    Index at = whole.starts[first];
                    const auto append = [&](Index j, double value) {
                      whole.owned_indices[at] = static_cast<std::int32_t>(j);
                      whole.owned_values[at++] = value;
                    };
                    for (Index i = 0; i < dense.rows(); ++i) {
                      Index d = 0;
                      for (Index e = rest.starts[first + i]; e < rest.starts[first + i + 1]; ++e) {
                        for (; d < width && columns[d] < rest.indices[e]; ++d)
                          append(columns[d], dense(i, d));
                        append(rest.indices[e], rest.values[e]);
                      }
                      for (; d < width; ++d) append(columns[d], dense(i, d));
                    }
                  });
  return whole;
}

void SparseMatrix::add_product_by_parts(double scale, const ArrayView& part, const ArrayView& b,
                                        MatrixRef c) const {
  const Indices& columns = parts_->dense_columns;
  ArrayView scattered = part;
  scattered.lazy = parts_->scattered;
  ridgekit::add_product(scale, scattered, b, c);
  if (columns.empty()) return;
  if (part.is_flipped) {
    Matrix sums = take_rows(c, columns);
    ridgekit::add_product(scale, parts_->dense.transposed(), b, sums);
    return put_rows(sums, columns, c);
  }
  Matrix right(std::ssize(columns), b.cols);
  b.copy_rows_to(columns, right.data(), b.cols, 1);
  ridgekit::add_product(scale, parts_->dense.middle_rows(part.first_row, part.rows), right, c);
}

}  // namespace ridgekit
