#include "data/sparse_matrix.hpp"

#include "data/run_products.hpp"
#include "data/subset.hpp"
#include "linalg/row_operations.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"

namespace ridgekit {
namespace {

using One = BlockRow<double, 1>;

void copy_runs(const Compressed& runs, Index run, Index first, MatrixRef out) {
  for (Index i = 0; i < out.rows(); ++i) {
    std::fill_n(&out(i, 0), out.cols(), 0.0);
    const std::int32_t* const end = runs.indices + runs.starts[run + i + 1];
    for (auto* at = std::lower_bound(runs.indices + runs.starts[run + i], end, first);
         at != end && *at < first + out.cols(); ++at)
      out(i, *at - first) = runs.values[at - runs.indices];
  }
}

// into += scale * (the run's entries times those rows of `right`), with the sums in registers.
void add_run_product(double scale, const Compressed& runs, Index run, const double* right, Index k,
                     double* into) {
  using namespace simd;
  constexpr int kMostVectors = 8;
  for (Index first = 0; first < k; first += kMostVectors * kLanes) {
    const Index width = std::min<Index>(kMostVectors * kLanes, k - first);
    with_constant<kMostVectors>(
        ceil_div(width, kLanes), [&](auto n_vectors) __attribute__((always_inline)) {
          constexpr int kVectors = n_vectors;
          const auto lanes = [&](int v) { return v < kVectors - 1 ? kLanes : width - v * kLanes; };
          Vec sums[kVectors] = {};
          for (Index e = runs.starts[run], end = runs.starts[run + 1]; e < end; ++e) {
            const double* const row = right + runs.indices[e] * k + first;
            const Vec value = splat(runs.values[e]);
            RIDGEKIT_UNROLL
            for (int v = 0; v < kVectors; ++v)
              sums[v] = fma(value, load_first(row + v * kLanes, lanes(v)), sums[v]);
          }
          RIDGEKIT_UNROLL
          for (int v = 0; v < kVectors; ++v) {
            double* const at = into + first + v * kLanes;
            store_first(at, fma(splat(scale), sums[v], load_first(at, lanes(v))), lanes(v));
          }
        });
  }
}

// Ranges of runs with about equal numbers of entries.
void share_runs(const Compressed& runs, Index first, Index count, Index n_parts,
                FunctionRef<void(Index, Index, Index)> body) {
  const auto begin = runs.starts.begin() + first, end = begin + count;
  const auto edge = [&](Index part) {
    return part == n_parts
               ? first + count
               : std::lower_bound(begin, end, *begin + (*end - *begin) * part / n_parts) -
                     runs.starts.begin();
  };
  parallel_for(n_parts, n_parts, [&](Index part) { body(part, edge(part), edge(part + 1)); });
}

// The transpose of runs whose indices rise. Where the runs are long, each would sweep the whole
// result, so that is filled a band at a time, which stays in the cache.
Compressed turned(const Compressed& runs, Index width) {
  constexpr Index kBandEntries = 1 << 15, kLeastBands = 8, kLeastEntriesPerVisit = 4;
  const Index n_bands = std::min(runs.size() / kBandEntries,
                                 runs.size() / (kLeastEntriesPerVisit * runs.n_runs() + 1));
  if (n_bands < kLeastBands) return runs.transposed(width);
  require_memory(1.5 * runs.size() + 2.0 * width, "the sparse matrix in its other orientation",
                 "use fewer rows");
  Compressed other;
  other.starts.assign(width + 1, 0);
  for (Index e = 0; e < runs.size(); ++e) ++other.starts[runs.indices[e] + 1];
  std::partial_sum(other.starts.begin(), other.starts.end(), other.starts.begin());
  other.allocate(runs.size());
  Indices places = other.starts;
  const Index band_size = runs.size() / n_bands;
  other.for_even_ranges(threads_for(kEntryCost * runs.size()), [&](Index, Index begin, Index end) {
    Indices next(runs.n_runs());
    for (Index run = 0; run < runs.n_runs(); ++run)
      next[run] = std::lower_bound(runs.indices + runs.starts[run],
                                   runs.indices + runs.starts[run + 1], begin) -
                  runs.indices;
    for (Index top = begin, bottom; top < end; top = bottom) {
      check_interrupt();
      bottom = std::lower_bound(other.starts.begin() + top + 1, other.starts.begin() + end,
                                other.starts[top] + band_size) -
               other.starts.begin();
      for (Index run = 0; run < runs.n_runs(); ++run) {
        Index e = next[run];
        for (const Index stop = runs.starts[run + 1]; e < stop && runs.indices[e] < bottom; ++e) {
          const Index at = places[runs.indices[e]]++;
          other.owned_indices[at] = static_cast<std::int32_t>(run);
          other.owned_values[at] = runs.values[e];
        }
        next[run] = e;
      }
    }
  });
  return other;
}

}  // namespace

void Compressed::own() {
  indices = owned_indices.data();
  values = owned_values.data();
}

void Compressed::allocate(Index n_entries) {
  reserve_huge(owned_indices, n_entries);
  reserve_huge(owned_values, n_entries);
  owned_indices.resize(n_entries);
  owned_values.resize(n_entries);
  own();
}

void Compressed::for_even_ranges(Index n_parts, FunctionRef<void(Index, Index, Index)> body) const {
  share_runs(*this, 0, n_runs(), n_parts, body);
}

Compressed Compressed::transposed(Index width, std::span<const std::int32_t> places) const {
  require_memory(1.5 * size() + 4.0 * width, "the sparse matrix in its other orientation",
                 "use fewer rows");
  const Index n_indices = places.empty() ? width : std::ssize(places);
  const Index n_parts =
      std::min(threads_for(4 * kEntryCost * size()), 1 + size() / (2 * n_indices + 1));
  // First each thread's count of each index, then where its next such entry goes.
  std::vector<Indices> cursors(n_parts, Indices(n_indices));
  for_even_ranges(n_parts, [&](Index part, Index begin, Index end) {
    Index* const counts = cursors[part].data();
    Run(*this, starts[begin], starts[end]).for_each_few(1, [&](const auto& few) {
      for (const Index j : few.places) ++counts[j];
    });
  });
  const auto place_of = [&](Index j) -> Index { return places.empty() ? j : places[j]; };
  Compressed other;
  other.starts.assign(width + 1, 0);
  for (Index j = 0; j < n_indices; ++j)
    for (const Indices& counts : cursors)
      if (place_of(j) >= 0) other.starts[place_of(j) + 1] += counts[j];
  std::partial_sum(other.starts.begin(), other.starts.end(), other.starts.begin());
  // Entries that are left out overwrite a spare one of their thread, which spares a branch.
  constexpr Index kSpareGap = 32;
  other.allocate(other.size() + kSpareGap * (n_parts + 1));
  for (Index j = 0; j < n_indices; ++j) {
    Index next = place_of(j) < 0 ? 0 : other.starts[place_of(j)];
    for (Index part = 0; part < n_parts; ++part)
      next += std::exchange(cursors[part][j],
                            place_of(j) < 0 ? other.size() + kSpareGap * (part + 1) : next);
  }
  for_even_ranges(n_parts, [&](Index part, Index begin, Index end) {
    Index* const cursor = cursors[part].data();
    std::int32_t* const new_indices = other.owned_indices.data();
    double* const new_values = other.owned_values.data();
    const Index n_kept = other.size();
    for (Index run = begin; run < end; ++run) {
      if (run % 4096 == 4095) check_interrupt();
      Run(*this, run).for_each_few(1, [&]<int Count>(const FewEntries<Count>& few) {
        for (int e = 0; e < Count; ++e) {
          const Index at = cursor[few.places[e]];
          cursor[few.places[e]] = at + (at < n_kept);
          new_indices[at] = static_cast<std::int32_t>(run);
          new_values[at] = few.values[e];
        }
      });
    }
  });
  other.allocate(other.size());
  return other;
}

Compressed Compressed::select(std::span<const std::int32_t> places) const {
  const Index n_parts = threads_for(2 * kEntryCost * size());
  Compressed kept;
  kept.starts.resize(n_runs() + 1);
  for_even_ranges(n_parts, [&](Index, Index begin, Index end) {
    for (Index run = begin; run < end; ++run) {
      Index count = 0;
      for (Index e = starts[run], stop = starts[run + 1]; e < stop; ++e)
        count += places[indices[e]] >= 0;
      kept.starts[run + 1] = count;
    }
  });
  std::partial_sum(kept.starts.begin(), kept.starts.end(), kept.starts.begin());
  kept.allocate(kept.size());
  for_even_ranges(n_parts, [&](Index, Index begin, Index end) {
    std::int32_t* const new_indices = kept.owned_indices.data();
    double* const new_values = kept.owned_values.data();
    // The next entry overwrites one that is left out.
    for (Index e = starts[begin], at = kept.starts[begin], stop = kept.starts[end]; at < stop;
         ++e) {
      const std::int32_t place = places[indices[e]];
      new_indices[at] = place;
      new_values[at] = values[e];
      at += place >= 0;
    }
  });
  return kept;
}

SparseMatrix::SparseMatrix(Index n_rows, Index n_cols, Compressed entries, bool is_by_rows)
    : LazyMatrix(n_rows, n_cols), is_by_rows_(is_by_rows) {
  traits.is_sparse = true;
  runs_[is_by_rows] = std::move(entries);
}

const Compressed& SparseMatrix::oriented(bool by_rows) const {
  if (by_rows == is_by_rows_ && !is_in_parts_) return *runs_[by_rows];
  if (is_in_parts_ && parts_->dense_columns.empty()) return parts_->scattered->oriented(by_rows);
  const std::lock_guard lock(mutex_);
  if (!runs_[by_rows])
    runs_[by_rows] =
        is_in_parts_ && by_rows ? join_parts() : turned(oriented(!by_rows), by_rows ? rows : cols);
  return *runs_[by_rows];
}

void SparseMatrix::copy_block(Index row, Index col, MatrixRef out) const {
  if (!is_in_parts_) return copy_runs(by_rows(), row, col, out);
  parts_->scattered->copy_block(row, col, out);
  const Indices& dense = parts_->dense_columns;
  const Index end = std::ranges::lower_bound(dense, col + out.cols()) - dense.begin();
  for (Index first = std::ranges::lower_bound(dense, col) - dense.begin(), next; first < end;
       first = next) {
    for (next = first + 1; next < end && dense[next] == dense[next - 1] + 1;) ++next;
    parts_->dense.block(row, first, out.rows(), next - first)
        .copy_to(out.data() + dense[first] - col, out.outerStride());
  }
}

void SparseMatrix::copy_transposed(Index row, Index col, MatrixRef out) const {
  if (!is_in_parts_) return copy_runs(by_columns(), col, row, out);
  parts_->scattered->copy_transposed(row, col, out);
  const Indices& dense = parts_->dense_columns;
  for (Index d = std::ranges::lower_bound(dense, col) - dense.begin();
       d < std::ssize(dense) && dense[d] < col + out.rows(); ++d)
    parts_->dense.block(row, d, out.cols(), 1).copy_to(out.row(dense[d] - col).data(), 1);
}

bool SparseMatrix::add_product(double scale, const ArrayView& part, const ArrayView& b,
                               MatrixRef c) const {
  if (part.cols < (part.is_flipped ? rows : cols)) return false;
  const bool is_whole = part.rows == (part.is_flipped ? cols : rows);
  if (is_in_parts_ && (is_whole || !part.is_flipped))
    return add_product_by_parts(scale, part, b, c), true;
  const Index k = b.cols;
  const Matrix copy = b.is_dense_rows() ? Matrix() : b.to_matrix();
  const double* const right =
      b.is_dense_rows() ? reinterpret_cast<const double*>(b.data) : copy.data();
  // One product does not repay turning the matrix round.
  if (is_whole && !has(!part.is_flipped)) {
    const Compressed& given = as_given().first;
    for (Index run = 0; run < given.n_runs(); ++run) {
      if (run % 4096 == 4095) check_interrupt();
      if (k == 1) {
        Run(given, run).scatter(One::all(scale * right[run]), c.data(), c.outerStride());
        continue;
      }
      for (Index e = given.starts[run]; e < given.starts[run + 1]; ++e)
        add_scaled(scale * given.values[e], right + run * k, k, &c(given.indices[e], 0));
    }
    return true;
  }
  const Compressed& runs = oriented(!part.is_flipped);
  const Index first = part.first_row,
              n_entries = runs.starts[first + part.rows] - runs.starts[first];
  share_runs(runs, first, part.rows, threads_for(n_entries * (kEntryCost + k)),
             [&](Index, Index begin, Index end) {
               const std::int32_t* const indices = runs.indices;
               const double* const values = runs.values;
               for (Index run = begin; run < end; ++run) {
                 if (run % 4096 == 4095) check_interrupt();
                 const Index stop = runs.starts[run + 1];
                 if (k > 1) {
                   add_run_product(scale, runs, run, right, k, &c(run - first, 0));
                   continue;
                 }
                 c(run - first, 0) +=
                     scale * sparse_dot(indices + runs.starts[run], values + runs.starts[run],
                                        stop - runs.starts[run], right);
               }
             });
  return true;
}

bool SparseMatrix::has(bool by_rows) const {
  const std::lock_guard lock(mutex_);
  return runs_[by_rows].has_value();
}

bool SparseMatrix::is_finite() const {
  if (!is_in_parts_) return !has_non_finite(as_given().first.values, as_given().first.size());
  return parts_->scattered->is_finite() &&
         !find_entry(parts_->dense, [](double value) { return !std::isfinite(value); }, true);
}

bool SparseMatrix::mark_faults(const ArrayView& part, Fault* faults) const {
  if (part.is_flipped || part.cols < cols) return false;
  if (is_in_parts_) {
    parts_->dense.middle_rows(part.first_row, part.rows).mark_faults(faults);
    return parts_->scattered->mark_faults(part, faults);
  }
  if (part.rows == rows && is_finite()) return true;
  const Compressed& runs = by_rows();
  const Index* const starts = &runs.starts[part.first_row];
  for (Index i = 0; i < part.rows; ++i)
    faults[i] = std::max(faults[i], fault_of(runs.values + starts[i], starts[i + 1] - starts[i]));
  return true;
}

bool SparseMatrix::visit_row(Index row, FunctionRef<void(Index, double)> visit) const {
  const Compressed& runs = by_rows();
  for (Index e = runs.starts[row]; e < runs.starts[row + 1]; ++e)
    visit(runs.indices[e], runs.values[e]);
  return true;
}

std::unique_ptr<LazyMatrix> SparseMatrix::pick_rows(std::span<const Index> picks) const {
  const auto pick_entries = [&](const SparseMatrix& from) {
    return std::make_unique<SparseMatrix>(std::ssize(picks), cols, from.by_rows().pick(picks),
                                          true);
  };
  // Dense columns that hold most of the entries stay where they are.
  if (2.0 * profile().n_dense * rows <= profile().n_entries) return pick_entries(*this);
  auto scattered = pick_entries(*parts().scattered);
  Picked dense = ridgekit::pick_rows(parts().dense, picks);
  return std::make_unique<SparseMatrix>(SparseParts{parts().dense_columns,
                                                    dense.view,
                                                    scattered.get(),
                                                    {},
                                                    std::move(dense.owned),
                                                    std::move(scattered)});
}

std::unique_ptr<LazyMatrix> SparseMatrix::pick_columns(std::span<const Index> picks) const {
  return std::make_unique<SparseMatrix>(rows, std::ssize(picks), by_columns().pick(picks), false);
}

Compressed Compressed::pick(std::span<const Index> runs) const {
  Compressed picked;
  picked.starts.reserve(runs.size() + 1);
  for (const Index i : runs) picked.starts.push_back(picked.size() + starts[i + 1] - starts[i]);
  picked.allocate(picked.size());
  picked.for_even_ranges(
      threads_for(kEntryCost * picked.size()), [&](Index, Index begin, Index end) {
        for (Index r = begin, at = picked.starts[begin]; r < end; ++r) {
          for (Index e = starts[runs[r]], stop = starts[runs[r] + 1]; e < stop; ++e, ++at) {
            picked.owned_indices[at] = indices[e];
            picked.owned_values[at] = values[e];
          }
        }
      });
  return picked;
}

SparseProfile profile_of(const ArrayView& x) {
  if (x.is_sparse()) return x.entries().profile();
  return {double(x.rows) * x.cols, kInfinity, kInfinity, x.cols};
}

bool is_worth_sparse_gram(const Compressed& runs, Index width) {
  double pairs = 0;
  for (Index run = 0; run < runs.n_runs(); ++run)
    pairs += std::pow(runs.starts[run + 1] - runs.starts[run], 2);
  return is_worth_sparse_gram(pairs, runs.n_runs(), width);
}

bool is_worth_sparse_gram(double n_pairs, Index n_runs, Index width) {
  return kEntryCost * n_pairs < double(n_runs) * width * (width + 64);
}

void add_sparse_gram(const Compressed& runs, const Vector& weights, MatrixRef gram) {
  // Each task takes a band of the result that fits the cache, and picks its entries from every run.
  const Index width = gram.rows(), per_run = 1 + runs.size() / (1 + runs.n_runs());
  const Index n_threads = threads_for(kEntryCost * runs.size() * per_run);
  const Index n_bands = round_up(std::clamp<Index>(width * width / 250'000, 1, per_run), n_threads);
  const auto edge = [&](Index band) {
    return width - static_cast<Index>(width * std::sqrt(1 - double(band) / n_bands));
  };
  parallel_for(n_bands, n_threads, [&](Index band) {
    const Index top = edge(band), bottom = edge(band + 1);
    const std::int32_t* const indices = runs.indices;
    const double* const values = runs.values;
    for (Index run = 0; run < runs.n_runs(); ++run) {
      if (run % 1024 == 1023) check_interrupt();
      if (weights[run] == 0) continue;  // an omitted row holds NaN
      const Index end = runs.starts[run + 1];
      Index e = runs.starts[run];
      while (e < end && indices[e] < top) ++e;
      for (; e < end && indices[e] < bottom; ++e)
        Run(runs, e, end).scatter(One::all(weights[run] * values[e]), &gram(indices[e], 0), 1);
    }
  });
}

}  // namespace ridgekit
