#include "summary/data_rows.hpp"

#include <string_view>
#include <unordered_map>
#include <utility>

#include "runtime/errors.hpp"
#include "runtime/parallel.hpp"
#include "summary/split_summary.hpp"

namespace ridgekit {

DataRows::DataRows(const Data& data, Indices targets)
    : RowSource(data.n_samples(), data.n_features(),
                targets.empty() ? data.n_targets() : std::ssize(targets)),
      data_(data),
      targets_(std::move(targets)),
      weights_(data.weights.cols > 1 ? data.weights.column(target(0)) : data.weights) {}

void DataRows::read_targets(Index first, MatrixRef targets) const {
  const ArrayView y = data_.y.middle_rows(first, targets.rows());
  if (targets_.empty()) return y.copy_to(targets.data(), targets.outerStride());
  for (Index t = 0; t < n_targets; ++t)
    y.column(targets_[t]).copy_to(targets.data() + t, targets.outerStride());
}

bool DataRows::read(Index first, MatrixRef rows, double* weights) const {
  const Index count = rows.rows();
  data_.x.middle_rows(first, count).copy_to(rows.data(), rows.outerStride());
  read_targets(first, rows.rightCols(n_targets));
  if (!weights_.empty()) weights_.middle_rows(first, count).copy_to(weights, 1);
  if (!data_.omit_nan) return !weights_.empty();
  if (weights_.empty()) std::fill_n(weights, count, 1.0);
  for (Index i = 0; i < count; ++i) {
    if (!has_non_finite(&rows(i, 0), rows.cols())) continue;
    if (rows.row(i).array().isInf().any() || !(weights[i] >= 0 && weights[i] < kInfinity))
      explain_non_finite();
    rows.row(i).setZero();
    weights[i] = 0;
  }
  return true;
}

std::optional<StoredRows> DataRows::stored() const {
  if (data_.omit_nan || !targets_.empty()) return {};
  return StoredRows{data_.x, data_.y, weights_};
}

void DataRows::announce(Index first, Index count, Lookahead& ahead) const {
  for (const ArrayView* array : {&data_.x, &data_.y, &weights_})
    if (!array->empty()) array->middle_rows(first, count).announce(ahead);
}

std::string DataRows::column_name(Index column) const {
  return column < n_features ? "column " + std::to_string(column) + " of X"
                             : "column " + std::to_string(target(column - n_features)) + " of Y";
}

Vector DataRows::all_weights() const {
  data_.check_weights();
  Vector weights = Vector::Ones(n_rows);
  weights_.copy_to(weights.data(), 1);
  if (!data_.omit_nan) return weights;
  std::vector<Fault> faults(n_rows);
  data_.x.mark_faults(faults.data());
  if (targets_.empty()) data_.y.mark_faults(faults.data());
  for (const Index t : targets_) data_.y.column(t).mark_faults(faults.data());
  for (Index i = 0; i < n_rows; ++i) {
    if (faults[i] == Fault::infinity) explain_non_finite();
    if (faults[i] != Fault::none) weights[i] = 0;
  }
  return weights;
}

std::vector<Indices> target_patterns(const Data& data) {
  // Enough rows to tell most targets apart at once.
  const Index k = data.n_targets(), step = std::max<Index>(ceil_div(4096, k), 32);
  const bool has_entry_weights = data.weights.cols > 1;
  std::vector<Indices> groups{index_range(k)};
  // No fit reads the weight of a missing entry.
  if (has_entry_weights && data.omit_nan) data.check_weights();
  // Each block of rows splits the groups that it can tell apart.
  for (Index first = 0; first < data.n_samples() && std::ssize(groups) < k; first += step) {
    check_interrupt();
    const Index count = std::min(step, data.n_samples() - first);
    Matrix keys = has_entry_weights
                      ? data.weights.middle_rows(first, count).transposed().to_matrix()
                      : Matrix(Matrix::Ones(k, count));
    if (data.omit_nan) {
      const Matrix y = data.y.middle_rows(first, count).transposed().to_matrix();
      keys = y.array().isNaN().select(-1, keys);
    }
    keys.array() += 0.0;  // so that equal keys have equal bytes: -0 becomes 0
    for (size_t g = 0, n_groups = groups.size(); g < n_groups; ++g) {
      const auto agrees = [&](Index t) { return keys.row(t) == keys.row(groups[g][0]); };
      if (std::ranges::all_of(groups[g], agrees)) continue;
      const auto key = [&](Index t) {
        return std::string_view(reinterpret_cast<const char*>(&keys(t, 0)), count * sizeof(double));
      };
      std::unordered_map<std::string_view, size_t> places{{key(groups[g][0]), g}};
      for (const Index t : std::exchange(groups[g], {})) {
        const auto [place, is_new] = places.try_emplace(key(t), groups.size());
        if (is_new) groups.emplace_back();
        groups[place->second].push_back(t);
      }
    }
  }
  return groups;
}

void DataRows::put_back_origin(Moments& moments) const {
  if (!data_.x_origin) return;
  const Vector &origin = *data_.x_origin, mean = moments.mean().head(n_features);
  auto raw = moments.raw_squares.head(n_features);
  raw = (raw + moments.total_weight * origin.cwiseProduct(origin + 2 * mean)).cwiseAbs();
  for (Index j = 0; j < n_features; ++j)
    if (!(raw[j] < kGreatestSquare)) throw out_of_range(column_name(j), "too large");
}

bool DataRows::summarise_itself(bool centre, Extent extent, Moments& moments) const {
  if (data_.x_origin) {
    DataRows plain = *this;
    plain.data_.x_origin = nullptr;
    moments = summarise(plain, centre, extent, moments.is_rounded);
    put_back_origin(moments);
    return true;
  }
  if (extent == Extent::none ||
      !is_worth_sparse_gram(profile_of(data_.x).n_pairs, n_rows, n_features))
    return false;
  moments = SplitSummary(*this, centre, extent).with_gram();
  return true;
}

double DataRows::log_weights() const {
  if (weights_.empty()) return 0;
  constexpr Index kStep = 1024;
  const Vector kept = data_.omit_nan ? all_weights() : Vector();
  const ArrayView weights = data_.omit_nan ? ArrayView(kept).transposed() : weights_;
  double sum = 0;
  for (Index first = 0; first < n_rows; first += kStep) {
    Matrix block = weights.middle_rows(first, std::min(kStep, n_rows - first)).to_matrix();
    block = (block.array() > 0).select(block, 1);
    sum += block.array().log().sum();
  }
  return sum;
}

}  // namespace ridgekit
