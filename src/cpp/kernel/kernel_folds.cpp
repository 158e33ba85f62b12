#include "kernel/kernel_folds.hpp"

#include "kernel/kernel_rungs.hpp"
#include "linalg/product.hpp"
#include "linalg/triangular.hpp"
#include "runtime/errors.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "select/leave_one_out.hpp"
#include "select/many_errors.hpp"
#include "select/training.hpp"
#include "system/solve.hpp"

namespace ridgekit {
namespace {

Model plain_model(Index n_targets) {
  const Vector one = Vector::Ones(1);
  return Model({one}, 1, n_targets);
}

Matrix kernel_block(const ArrayView& kernel, std::span<const Index> rows,
                    std::span<const Index> columns) {
  require_memory(double(rows.size()) * columns.size(), "the kernel of a fold", "use fewer rows");
  Matrix block = uninitialised(std::ssize(rows), std::ssize(columns)), whole(1, kernel.cols);
  for (Index i = 0; i < block.rows(); ++i) {
    if (i % 256 == 0) check_interrupt();
    kernel.middle_rows(rows[i], 1).copy_to(whole.data(), kernel.cols);
    block.row(i) = take_columns(whole, columns);
  }
  return block;
}

bool is_partition(const Split& split, Index n) {
  Indices rows(split.train.begin(), split.train.end());
  rows.insert(rows.end(), split.test.begin(), split.test.end());
  std::ranges::sort(rows);
  return rows == index_range(n);
}

// sqrt(M) (Y - mean), and that mean.
std::pair<Matrix, Vector> weighted_targets(const Data& data, const Vector& roots, bool centre) {
  const DataRows rows({data.y.block(0, 0, data.y.rows, 0), data.y, data.weights});
  const Vector mean = summarise(rows, centre, Extent::none).mean().head(data.n_targets());
  Matrix y = data.y.to_matrix();
  for (Index i = 0; i < y.rows(); ++i) y.row(i) = roots[i] * (y.row(i) - mean);
  return {std::move(y), mean};
}

// With u = sqrt(M) 1, an intercept takes C u u'C / u'C u from the inverse C. For each shift, that
// is one more row of the root, with a negative variance at that shift alone.
void subtract_intercept(const Vector& roots, Inverse& inverse) {
  const Index n = inverse.root.rows(), m = inverse.variances.cols();
  const Vector along = product(inverse.root, roots.transpose()).transpose();
  const Matrix amounts = along.asDiagonal() * inverse.variances;
  const Matrix of_ones = product(amounts.transpose(), inverse.root);
  inverse.root.conservativeResize(n + m, Eigen::NoChange);
  inverse.root.bottomRows(m) = of_ones;
  inverse.variances.conservativeResize(n + m, Eigen::NoChange);
  const Vector totals = product(along, amounts);
  inverse.variances.bottomRows(m) = (-totals.cwiseInverse()).asDiagonal();
}

// Where u is an eigenvector, the same is a projection.
void project_out_intercept(const Vector& roots, Inverse& inverse) {
  add_product(-1 / roots.squaredNorm(), product(inverse.root, roots.transpose()), roots,
              inverse.root);
}

bool is_lost_in(const Factor& factor, double shift) {
  return (inverse_spectrum(factor, Vector::Constant(1, shift)).array() == 0).any();
}

class CentreFolds final : public Validator {
 public:
  CentreFolds(const Data& data, Model model, Vector scales, const std::vector<Split>& splits)
      : Validator(data, std::move(model), std::move(scales), false), splits_(splits) {}

  void hold_out(Index split, HeldOut& sums) override {
    const Matrix design =
        kernel_block(data_.x, index_range(data_.n_samples()), splits_[split].train);
    const Vector one = Vector::Ones(1);
    const Model model({.alpha = one, .fit_intercept = model_.fit_intercept}, design.cols(),
                      data_.n_targets());
    const Grid grid(model, grid_.scales);
    const Data own{design, data_.y, data_.weights};
    Training(own, grid, splits_[split], nullptr).hold_out(sums.scales, sums);
  }

  Solution refit(const Model& model) override { return solve(data_, model); }

 private:
  const std::vector<Split>& splits_;
};

}  // namespace

// A split that trains on all the rows that it does not test has a closed form on the factors of the
// whole kernel. Any other is fitted apart.
class KernelFolds::ForTargets final : public Validator {
 public:
  ForTargets(KernelFolds& search, const Data& data, Model model, Vector scales,
             const std::vector<Split>& splits)
      : Validator(data, std::move(model), std::move(scales), false),
        search_(search),
        splits_(splits),
        weights_(DataRows(data).all_weights()) {}

  void hold_out(Index split, HeldOut& sums) override {
    if (splits_.empty()) return leave_each_row_out(sums);
    const Split& rows = splits_[split];
    const Indices used = weighted_places(rows.test, true),
                  scales = places_from(sums.scales.first, sums.scales.count);
    if (weighted_places(rows.train, true).empty()) throw NoData();
    sums.notes.is_fitted = true;
    if (!is_partition(rows, data_.n_samples()) || !keeps_forms() ||
        (sums.keeps_errors() && used.size() < rows.test.size()))
      return fit_apart(rows, index_range(std::ssize(rows.test)), scales, sums);
    if (used.empty()) return;
    const Indices failed = by_forms(sums, [&](const DualForm& form, HeldOut& own) {
      return form.leave_out(picked(rows.test, used), used, own);
    });
    if (!failed.empty()) fit_apart(rows, used, failed, sums);
  }

  Solution refit(const Model&) override { throw std::logic_error("KernelFolds::fit refits"); }

 private:
  // The closed form of held-out errors, at those alphas of a factor that are not lost.
  struct Part {
    Indices scales;
    std::unique_ptr<Grid> grid;
    DualForm form;
  };
  using LeaveOut = FunctionRef<Indices(const DualForm&, HeldOut&)>;

  static Indices picked(std::span<const Index> rows, Indices places) {
    for (Index& place : places) place = rows[place];
    return places;
  }

  Indices weighted_places(std::span<const Index> rows, bool has_weight) const {
    Indices places = index_range(std::ssize(rows));
    std::erase_if(places, [&](Index a) { return (weights_[rows[a]] > 0) != has_weight; });
    return places;
  }

  // Folds need each form again and again. Leaving rows out needs them once, and keeps a lone one.
  bool keeps_forms() const {
    const Ladder::Rules& rules = search_.system().route.rules;
    const double n = data_.n_samples();
    return !parts_.empty() || rules.shares_shifts ||
           (!splits_.empty() && fits_in_memory(2.0 * grid_.scales.size() * n * n));
  }

  Part part_of(const Factor& factor, Indices scales) const {
    const Vector& roots = search_.system().roots;
    const Index n = roots.size();
    require_kernel_memory(n, 2);
    auto grid =
        std::make_unique<Grid>(model_, take_columns(grid_.scales, scales), search_.promised_);
    const Semidefinite identity(n);
    std::vector<Inverse> inverses;
    Inverse& inverse = inverses.emplace_back(factor.inverse(Penalty(identity), grid->shifts));
    inverse.columns = index_range(grid->shifts.size());
    if (search_.intercept_ == Intercept::fitted) subtract_intercept(roots, inverse);
    if (search_.intercept_ == Intercept::centred) project_out_intercept(roots, inverse);
    Expansion expansion(
        *grid, std::move(inverses),
        weighted_targets(data_, roots, search_.intercept_ != Intercept::none).first);
    Expansion::Along by_sample;
    Matrix& rows =
        by_sample.emplace_back(transpose_of(std::exchange(expansion.inverses[0].root, {})));
    rows.array().colwise() *= roots.transpose().array();
    std::vector<bool> is_safe(n);
    for (Index i = 0; i < n; ++i) is_safe[i] = roots[i] > 0;
    return {std::move(scales), std::move(grid),
            DualForm(std::move(expansion), std::move(by_sample), std::move(is_safe))};
  }

  // Returns the scales that are left, which includes none that is lost.
  Indices by_forms(HeldOut& sums, LeaveOut leave_out) {
    Indices failed;
    const auto use = [&](const Part& part) {
      for (const Index scale : by_form(part, sums, leave_out)) failed.push_back(scale);
    };
    for (const Part& part : parts_) use(part);
    if (const bool keeps = keeps_forms(); parts_.empty())
      search_.system().climb([&](const Factor& factor, Indices scales, const Vector&) {
        std::erase_if(scales, [&](Index s) {
          return is_lost_in(factor, grid_.scales[s]) && (search_.is_lost_[s] = true);
        });
        if (scales.empty()) return;
        search_.fit_ahead(factor, scales);
        Part part = part_of(factor, std::move(scales));
        use(part);
        if (keeps) parts_.push_back(std::move(part));
      });
    for (Index s = sums.scales.first; s < sums.scales.end(); ++s)
      if (search_.is_lost_[s]) sums.add(0, {s, 1}, sums.rows.y.to_matrix());
    return failed;
  }

  Indices by_form(const Part& part, HeldOut& sums, LeaveOut leave_out) const {
    if (std::ssize(part.scales) == grid_.scales.size()) return leave_out(part.form, sums);
    Indices failed;
    for (Index a = 0; a < std::ssize(part.scales); ++a) {
      const Index scale = part.scales[a];
      if (scale < sums.scales.first || scale >= sums.scales.end()) continue;
      Matrix errors = Matrix::Constant(sums.rows.n_samples(), data_.n_targets(), kNaN);
      HeldOut own(sums.rows, {a, 1}, Metric::summed_squares, &errors);
      if (leave_out(part.form, own).empty())
        sums.add(0, {scale, 1}, errors);
      else
        failed.push_back(scale);
    }
    return failed;
  }

  void leave_each_row_out(HeldOut& sums) {
    if (search_.system().n_samples < 2) throw NoData();
    sums.notes.is_fitted = true;
    by_forms(sums, [](const DualForm& form, HeldOut& own) {
      leave_each_out(form, own);
      return Indices();
    });
    const Indices all = index_range(data_.n_samples()), unused = weighted_places(all, false);
    if (sums.keeps_errors() && !unused.empty())
      fit_apart({all, all}, unused, places_from(sums.scales.first, sums.scales.count), sums);
  }

  // Adds the errors at these places among the test rows.
  void fit_apart(const Split& split, const Indices& places, const Indices& scales,
                 HeldOut& sums) const {
    const Indices train = picked(split.train, weighted_places(split.train, true)),
                  test = picked(split.test, places);
    const Matrix among = kernel_block(data_.x, train, train),
                 cross = kernel_block(data_.x, test, train),
                 y = Subset::of_rows(data_, test).data.y.to_matrix();
    const Subset rows = Subset::of_rows(data_, train);
    KernelSystem system({among, rows.data.y, rows.data.weights},
                        search_.intercept_ != Intercept::none, take_columns(grid_.scales, scales),
                        Need::coefficients);
    system.climb([&](const Factor& factor, const Indices& part, const Vector& shifts) {
      for (Index a = 0; a < shifts.size(); ++a) {
        const Index scale = scales[part[a]];
        if (is_lost_in(factor, shifts[a])) search_.is_lost_[scale] = true;
        const auto solved =
            system.solve(factor, Vector::Constant(y.cols(), shifts[a]), system.targets);
        Matrix errors = (y.rowwise() - system.mean).rowwise() - solved.intercepts;
        add_product(-1, cross, Matrix(system.roots.asDiagonal() * solved.of_targets), errors);
        for_each_run(places, [&](Index position, Range run) {
          sums.add(run.first, {scale, 1}, errors.middleRows(position, run.count));
        });
      }
    });
  }

  KernelFolds& search_;
  const std::vector<Split>& splits_;
  const Vector weights_;
  std::vector<Part> parts_;
};

KernelFolds::KernelFolds(const Data& data, Intercept intercept, const Vector& alphas,
                         std::vector<Split> splits, Precision promised)
    : Search(data, plain_model(data.n_targets()), alphas, splits,
             [this](const Data& some, Model model, Vector scales, const std::vector<Split>& all) {
               return std::make_unique<ForTargets>(*this, some, std::move(model), std::move(scales),
                                                   all);
             }),
      rows_(data),
      intercept_(intercept),
      alphas_(alphas),
      promised_(promised),
      need_(splits.empty() ? Need::leverages : Need::variances),
      is_lost_(alphas.size()),
      fits_ahead_(alphas.size()) {}

// Each block of targets brings its own.
KernelSystem& KernelFolds::system() {
  if (!system_)
    system_.emplace(with_targets(rows_, 0, 1), intercept_ == Intercept::fitted, alphas_, need_);
  return *system_;
}

Vector KernelFolds::inverse_norms() {
  need_ = Need::variances;  // which keeps the factors for the scores
  Vector norms(alphas_.size());
  system().climb([&](const Factor& factor, const Indices& part, const Vector& shifts) {
    const auto solve = [&](MatrixRef x) { factor.solve(shifts.head(1), x); };
    const Matrix spectrum = inverse_spectrum(factor, shifts).cwiseAbs();
    for (Index a = 0; a < shifts.size(); ++a)
      norms[part[a]] = factor.method == kCholesky ? inverse_norm(rows_.x.rows, solve)
                       : system_->route.rules.shares_shifts && spectrum.col(a).minCoeff() > 0
                           ? spectrum.col(a).maxCoeff()
                           : kInfinity;
  });
  return norms;
}

bool KernelFolds::holds_factors() const {
  return system_->route.rules.shares_shifts || system_->route.rules.keeps_factors;
}

Solution KernelFolds::fit_on(const Factor& factor, const Indices& targets,
                             const Indices& places) const {
  auto [y, mean] = weighted_targets(Subset::of_targets(rows_, targets).data, system_->roots,
                                    intercept_ != Intercept::none);
  const auto solved = system_->solve(factor, take_columns(alphas_, places), std::move(y));
  Solution fit(0, std::ssize(targets));
  fit.coef = system_->roots.asDiagonal() * solved.of_targets;
  fit.intercept = mean + solved.intercepts;
  fit.methods = factor.method;
  return fit;
}

void KernelFolds::fit_ahead(const Factor& factor, const Indices& places) {
  const Index k = rows_.n_targets();
  // A target's fit costs n^2, and one more factor n^3 / 6.
  if (holds_factors() || 6 * (alphas_.size() - 1) * k > rows_.n_samples()) return;
  for (const Index place : places)
    if (!fits_ahead_[place]) fits_ahead_[place] = fit_on(factor, index_range(k), Indices(k, place));
}

std::optional<Solution> KernelFolds::fit(const Indices& targets, const Indices& places) {
  if (!system_) return {};
  Solution solution(rows_.n_samples(), std::ssize(targets));
  if (holds_factors()) {
    system_->climb([&](const Factor& factor, const Indices& part, const Vector&) {
      Indices columns = index_range(std::ssize(targets)), own_targets, own_places;
      std::erase_if(columns, [&](Index c) { return std::ranges::count(part, places[c]) == 0; });
      if (columns.empty()) return;
      for (const Index c : columns) {
        own_targets.push_back(targets[c]);
        own_places.push_back(places[c]);
      }
      solution.put(fit_on(factor, own_targets, own_places), columns);
    });
  } else {
    for (Index c = 0; c < std::ssize(targets); ++c) {
      const std::optional<Solution>& all = fits_ahead_[places[c]];
      if (!all) return {};
      solution.coef.col(c) = all->coef.col(targets[c]);
      solution.intercept[c] = all->intercept[targets[c]];
      solution.methods |= all->methods;
    }
  }
  solution.n_samples = {system_->n_samples};
  return require_finite(std::move(solution));
}

std::unique_ptr<Search> search_centres(const Data& data, Model model, Vector alphas,
                                       std::vector<Split> splits) {
  return std::make_unique<Search>(
      data, std::move(model), std::move(alphas), std::move(splits),
      [](const Data& some, Model own, Vector scales, const std::vector<Split>& all) {
        return std::make_unique<CentreFolds>(some, std::move(own), std::move(scales), all);
      });
}

}  // namespace ridgekit
