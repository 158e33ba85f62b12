#include "validate/leave_one_out.hpp"

#include "gram/feature_rows.hpp"
#include "gram/subset.hpp"
#include "linalg/product.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "solve/dual.hpp"
#include "solve/primal.hpp"
#include "solve/solve.hpp"

namespace ridgekit {
namespace {

constexpr Index kBlockRows = 240;

// Columns with one shift share their leverages.
struct DistinctShifts {
  explicit DistinctShifts(const Vector& all) : of_column(all.size()) {
    const std::vector<Indices> groups = group_by_shift(all);
    values.resize(std::ssize(groups));
    for (Index g = 0; g < values.size(); ++g) {
      values[g] = all[groups[g][0]];
      for (const Index c : groups[g]) of_column[c] = g;
    }
  }

  Vector values;
  Indices of_column;
};

// Each row's error has a closed form. The rows for which that would lose digits are refitted.
class LeaveOneOut {
 public:
  LeaveOneOut(const Data& data, const Model& model, const Vector& scales, MatrixRef errors)
      : data_(data),
        model_(model),
        scales_(scales),
        errors_(errors),
        rows_(data),
        sums_(scales.size(), data.n_targets()) {}

  HeldOut run(bool is_coupled) {
    if (is_coupled) {
      refit_from_rows(index_range(data_.n_samples()));
      return sums_;
    }
    weights_ = rows_.all_weights();
    const Index n_used = (weights_.array() > 0).count();
    if (n_used < 2) {
      errors_.setConstant(kNaN);
      data_.check_all();
      return sums_;
    }
    sums_.is_fitted = true;
    const Columns columns = columns_for(model_, {}, scales_);
    Job job = Job::of(rows_, model_.feature_prior, columns.shifts, Need::leverages);
    job.n_rows = n_used;
    if (const Plan route = plan(job); route.form == Form::dual)
      refit_from_rows(by_dual(columns, route.rules));
    else
      refit_from_moments(by_primal(columns, route.rules));
    return sums_;
  }

 private:
  // Takes errors of the rotated targets, with NaN in the rows that are left for later.
  void record(Index first, Matrix& errors, HeldOut& sums) {
    if (const Matrix& back = model_.rotation.back; back.size()) {
      auto by_target = Matrix::Map(errors.data(), errors.size() / back.rows(), back.rows());
      by_target = product(by_target, back);
    }
    record_targets(first, errors, sums);
  }

  void record_targets(Index first, const Matrix& errors, HeldOut& sums) {
    sums.add(data_, first, errors);
    if (errors_.rows() > 0) errors_.middleRows(first, errors.rows()) = errors;
  }

  // The residual over 1 - leverage.
  Indices by_primal(const Columns& columns, const Ladder::Rules& rules) {
    const Index p = data_.n_features();
    PrimalSystem system(Design(rows_, model_.fit_intercept), Penalty(model_.feature_prior), rules);
    const Moments& moments = system.design().moments();
    const Solution path = system.fit(columns);
    sums_.note(path);
    const DistinctShifts shifts(columns.shifts);
    const std::vector<Inverse> factors = system.inverses(shifts.values);
    const double level = model_.fit_intercept ? 1 / moments.total_weight : 0;

    const Index n_parts = threads_for_pass(rows_, p + columns.size());
    std::vector<HeldOut> sums(n_parts, sums_);
    std::vector<Indices> unsafe(n_parts);
    parallel_ranges(rows_.n_rows, 8, n_parts, [&](Index part, Index begin, Index end) {
      RowBlock block(rows_, kBlockRows);
      block.for_each(begin, end, [&](Index first) {
        block.subtract(moments.origin);
        block.subtract(moments.offset);
        Matrix errors = columns.from_targets(block.targets()),
               gains(block.size(), shifts.values.size());
        add_product(-1, block.features(), path.coef, errors);
        for (const Inverse& factor : factors) {
          const double least_slack = std::clamp(2e-8 * factor.amplification, 1e-5, 0.1);
          const Matrix forms = factor.quadratic_forms(block.features());
          for (Index i = 0; i < block.size(); ++i) {
            for (Index c = 0; c < forms.cols(); ++c) {
              const double slack =
                  block.weight(i) > 0 ? 1 - block.weight(i) * (level + forms(i, c)) : 1;
              gains(i, factor.columns[c]) = slack >= least_slack ? 1 / slack : kNaN;
            }
          }
        }
        for (Index i = 0; i < block.size(); ++i) {
          const bool is_unsafe = has_non_finite(&gains(i, 0), gains.cols());
          if (is_unsafe) unsafe[part].push_back(first + i);
          if (is_unsafe || (data_.omit_nan && block.weight(i) == 0)) gains.row(i).setConstant(kNaN);
          for (Index c = 0; c < errors.cols(); ++c) errors(i, c) *= gains(i, shifts.of_column[c]);
        }
        record(first, errors, sums[part]);
      });
    });
    Indices left;
    for (Index part = 0; part < n_parts; ++part) {
      sums_.add(sums[part]);
      left.insert(left.end(), unsafe[part].begin(), unsafe[part].end());
    }
    return left;
  }

  // With C the inverse of the dual's matrix and t the image of a row's unit vector in its space,
  // the error is t'C y / t'C t. Nothing cancels, however near 1 the leverage is.
  Indices by_dual(const Columns& columns, const Ladder::Rules& rules) {
    const Index n = data_.n_samples();
    DualSystem system(rows_, model_.feature_prior, model_.fit_intercept, rules);
    auto& [features, reduced] = system.reduction(true);
    const Index size = features.n_features;
    // Without a shift the shortest fit is Euclidean, which this form gives only for the identity.
    if (size == 0 || prior_mean_swamps(data_, model_.prior_mean) ||
        (!model_.feature_prior.is_identity() && columns.shifts.minCoeff() == 0))
      return features.samples();
    const DistinctShifts shifts(columns.shifts);
    std::vector<Inverse> factors = reduced->inverses(shifts.values);
    if (std::ranges::any_of(factors, [](const Inverse& factor) { return factor.null.rows() > 0; }))
      return features.samples();
    sums_.is_rank_deficient = shifts.values[0] == 0 && size <= data_.n_features();

    // The same rotated target recurs at every scale.
    const Index k = data_.n_targets();
    const Columns once = columns_for(model_, {}, Vector::Ones(1));
    AnchoredTargets anchored(rows_, features, once, model_.fit_intercept);
    if (once.prior_mean.size()) add_product(-1, anchored.x, once.prior_mean, anchored.y);
    const Matrix y = features.reduce_targets(anchored.y);
    std::vector<Matrix> amounts, by_sample;
    std::vector<Indices> served(factors.size());
    for (size_t f = 0; f < factors.size(); ++f) {
      Inverse& factor = factors[f];
      Indices targets, positions;
      for (Index c = 0; c < columns.size(); ++c) {
        const auto found = std::ranges::lower_bound(factor.columns, shifts.of_column[c]);
        if (found == factor.columns.end() || *found != shifts.of_column[c]) continue;
        served[f].push_back(c);
        targets.push_back(c % k);
        positions.push_back(found - factor.columns.begin());
      }
      amounts.push_back(take_columns(product(factor.root, y), targets)
                            .cwiseProduct(take_columns(factor.variances, positions)));
      by_sample.push_back(features.expand(std::exchange(factor.root, {}).transpose()));
    }
    Indices left;
    for (Index first = 0; first < n; first += kBlockRows) {
      check_interrupt();
      const Index count = std::min(kBlockRows, n - first);
      Matrix units = zeros(count, n), images(count, size), errors(count, columns.size()),
             forms(count, shifts.values.size());
      units.middleCols(first, count).setIdentity();
      features.reduce(units, images);
      for (size_t f = 0; f < factors.size(); ++f) {
        const auto along = by_sample[f].middleRows(first, count);
        put_columns(product(along, amounts[f]), served[f], errors);
        put_columns(product(Matrix(along.cwiseAbs2()), factors[f].variances), factors[f].columns,
                    forms);
      }
      for (Index i = 0; i < count; ++i) {
        // A row that the unpenalised part all but fits has lost its image to rounding.
        const double weight = weights_[first + i];
        const bool is_safe = weight > 0 && images.row(i).squaredNorm() > 1e-10 * weight;
        if (weight > 0 && !is_safe) left.push_back(first + i);
        for (Index c = 0; c < errors.cols(); ++c)
          errors(i, c) = is_safe ? errors(i, c) / forms(i, shifts.of_column[c]) : kNaN;
      }
      record(first, errors, sums_);
    }
    if (errors_.rows() > 0 && !(weights_.array() > 0).all()) predict_dropped_rows();
    return left;
  }

  void predict_dropped_rows() {
    const Solution path = solve(data_, model_, scales_);
    for (Index i = 0; i < weights_.size(); ++i)
      if (weights_[i] == 0) errors_.row(i) = prediction_errors(data_, i, 1, path);
  }

  void record_refit(Index row, const Solution& path) {
    sums_.note(path);
    record_targets(row, prediction_errors(data_, row, 1, path), sums_);
  }

  static Indices without(Indices rows, Index row) {
    std::erase(rows, row);
    return rows;
  }

  void refit_from_rows(const Indices& left) {
    if (!left.empty()) data_.check_all();
    for (const Index row : left) {
      check_interrupt();
      const Indices others = without(index_range(data_.n_samples()), row);
      record_refit(row, solve(Subset::of_rows(data_, others).data, model_, scales_));
    }
  }

  // The other rows are summarised once.
  void refit_from_moments(const Indices& left) {
    if (left.empty()) return;
    const auto moments_of = [&](const Indices& rows) {
      return summarise(DataRows(Subset::of_rows(data_, rows).data), model_.fit_intercept);
    };
    Indices safe;
    std::ranges::set_difference(index_range(data_.n_samples()), left, std::back_inserter(safe));
    if (safe.empty()) return refit_from_rows(left);
    const Moments common = moments_of(safe);
    for (const Index row : left) {
      check_interrupt();
      Moments moments = common;
      if (left.size() > 1) moments.merge(moments_of(without(left, row)));
      const Indices others = without(index_range(data_.n_samples()), row);
      const Subset subset = Subset::of_rows(data_, others);
      const DataRows rows(subset.data);
      record_refit(row, solve(Design(rows, std::move(moments)), model_, scales_));
    }
  }

  const Data& data_;
  const Model& model_;
  const Vector& scales_;
  MatrixRef errors_;
  const DataRows rows_;
  Vector weights_;
  HeldOut sums_;
};

HeldOut leave_out_by_groups(const Data& data, const Model& model, const Vector& scales,
                            MatrixRef errors) {
  const std::vector<Indices> groups = separable_groups(data, model);
  if (groups.size() <= 1) return LeaveOneOut(data, model, scales, errors).run(groups.empty());
  HeldOut sums(scales.size(), data.n_targets());
  for (const Indices& group : groups) {
    const Indices columns = path_columns(group, scales.size(), data.n_targets());
    Matrix part(errors.rows(), std::ssize(columns));
    sums.put(LeaveOneOut(Subset::of_targets(data, group).data, model.pick(group), scales, part)
                 .run(false),
             group);
    put_columns(part, columns, errors);
  }
  return sums;
}

}  // namespace

HeldOut leave_one_out(const Data& data, const Model& model, const Vector& scales,
                      MatrixRef errors) {
  try {
    if (data.n_samples() < 2) throw NoData();
    HeldOut sums = leave_out_by_groups(data, model, scales, errors);
    if (!sums.is_fitted) throw NoData();
    return sums;
  } catch (const NoData&) {
    throw BadInput(
        "leaving one row out gives an empty training fold: a target needs two rows with a "
        "positive weight");
  } catch (const BadInput&) {
    check_whole(data, model);
    throw;
  }
}

}  // namespace ridgekit
