#include "select/expansion.hpp"

#include "factor/ladder.hpp"
#include "runtime/memory.hpp"

namespace ridgekit {
namespace {

// Products run at full speed from this width on.
constexpr Index kProductColumns = 256;
// The coefficients that a search holds at once, unless one scale has more.
constexpr Index kPathValues = 1 << 21;
// The rounding that unrefined fits may leave in the residuals, for float64 and for float32 X.
constexpr double kResidualTolerance = 1e-10, kSingleResidualTolerance = 1e-7;
// Rotating for a scaled prior and scaling the rotation's shifts agree within this share.
constexpr double kShiftRounding = 64 * kEpsilon;

}  // namespace

Grid::Grid(const Model& fitted, Vector all_scales, Precision promised)
    : model(fitted),
      scales(std::move(all_scales)),
      precision(promised),
      groups(group_by_shift(model.rotation.shifts)),
      group_of_(n_targets()),
      places_(scales.size() * groups.size()) {
  const Index n_groups = std::ssize(groups);
  Vector all(std::ssize(places_));
  for (Index g = 0; g < n_groups; ++g) {
    for (const Index t : groups[g]) group_of_[t] = g;
    for (Index s = 0; s < scales.size(); ++s)
      all[s * n_groups + g] = model.rotation.shifts[groups[g][0]] * scales[s];
  }
  const std::vector<Indices> equal = group_by_shift(all);
  shifts.resize(std::ssize(equal));
  for (Index position = 0; position < shifts.size(); ++position) {
    shifts[position] = all[equal[position][0]];
    for (const Index entry : equal[position]) places_[entry] = position;
  }
}

void Grid::snap(Vector& others) const {
  for (double& shift : others) {
    if (std::binary_search(shifts.begin(), shifts.end(), shift)) continue;
    const auto near = std::lower_bound(shifts.begin(), shifts.end(), shift * (1 - kShiftRounding));
    if (near != shifts.end() && *near <= shift * (1 + kShiftRounding)) shift = *near;
  }
}

Index Grid::scales_per_product() const { return ceil_div(kProductColumns, n_targets()); }

Index Grid::scales_per_path(Index n_features) const {
  return std::max<Index>(kPathValues / (n_features * n_targets()), 1);
}

void Grid::rotate_back(Matrix& values) const {
  const Matrix& back = model.rotation.back;
  if (back.size() == 0) return;
  auto by_target = Matrix::Map(values.data(), values.size() / back.rows(), back.rows());
  by_target = product(by_target, back);
}

Expansion::Expansion(const Grid& of, std::vector<Inverse> found, const Matrix& right)
    : grid(of), inverses(std::move(found)), served_(grid.shifts.size()) {
  for (Index f = 0; f < std::ssize(inverses); ++f) {
    for (Index c = 0; c < std::ssize(inverses[f].columns); ++c)
      served_[inverses[f].columns[c]] = {f, c};
    if (right.size()) seen_.push_back(product(inverses[f].root, right));
  }
}

Expansion Expansion::of_seen(const Grid& of, std::vector<Inverse> found, std::vector<Matrix> seen) {
  Expansion expansion(of, std::move(found), {});
  expansion.seen_ = std::move(seen);
  return expansion;
}

bool Expansion::serves(Index scale) const {
  return std::ranges::all_of(grid.groups, [&](const Indices& group) {
    return served_[grid.place(scale, group[0])].inverse >= 0;
  });
}

Expansion::Along Expansion::along(const ArrayView& rows) const {
  Along found;
  for (const Inverse& inverse : inverses) found.push_back(product(rows, inverse.root.transpose()));
  return found;
}

Matrix Expansion::forms(const Along& along) const {
  Matrix found(along[0].rows(), grid.shifts.size());
  for (size_t f = 0; f < inverses.size(); ++f)
    put_columns(product(Matrix(along[f].cwiseAbs2()), inverses[f].variances), inverses[f].columns,
                found);
  return found;
}

Matrix Expansion::variances(const Indices& places) const {
  Indices columns;
  for (const Index place : places) columns.push_back(served_[place].column);
  return transpose_of(take_columns(inverses[inverse_at(places[0])].variances, columns));
}

Matrix Expansion::shrunk(const Along& along, Index place) const {
  const auto [f, column] = served_[place];
  const Vector variances = inverses[f].variances.col(column);
  return along[f].array().rowwise() * variances.array();
}

Matrix Expansion::products(const Along& along, Index place) const {
  const auto [f, column] = served_[place];
  const Matrix& rows = along[f];
  const Vector variances = inverses[f].variances.col(column);
  Matrix found = zeros(rows.rows(), rows.rows());
  if (rows.cols() == 0) return found;
  // In stretches that stay in cache.
  const Index step = even_step(rows.cols(), kNarrowDepth);
  Matrix shrunk(rows.rows(), step);
  for (Index first = 0; first < rows.cols(); first += step) {
    const Index count = std::min(step, rows.cols() - first);
    for (Index i = 0; i < rows.rows(); ++i)
      shrunk.row(i).head(count) =
          rows.row(i).segment(first, count).cwiseProduct(variances.segment(first, count));
    add_product(1, shrunk.leftCols(count), rows.middleCols(first, count).transpose(), found,
                Part::upper);
  }
  return found;
}

void Expansion::add_fit_by(size_t f, double sign, const ArrayView& along, Range scales,
                           MatrixRef out) const {
  const Index k = grid.n_targets();
  Indices columns, targets, positions;
  for (Index c = 0; c < out.cols(); ++c) {
    const Served& served = served_[grid.place(scales.first + c / k, c % k)];
    if (served.inverse != Index(f)) continue;
    columns.push_back(c);
    targets.push_back(c % k);
    positions.push_back(served.column);
  }
  const Matrix &seen = seen_[f], &variances = inverses[f].variances;
  Matrix amounts = uninitialised(seen.rows(), std::ssize(columns));
  for (Index i = 0; i < amounts.rows(); ++i)
    for (Index c = 0; c < amounts.cols(); ++c)
      amounts(i, c) = seen(i, targets[c]) * variances(i, positions[c]);
  if (amounts.cols() == out.cols()) return add_product(sign, along, amounts, out);
  Matrix some = take_columns(out, columns);
  add_product(sign, along, amounts, some);
  put_columns(some, columns, out);
}

void Expansion::add_fit(double sign, const Along& along, Range scales, MatrixRef out) const {
  const Index k = grid.n_targets();
  // The variances go to whichever side is the smaller.
  if (grid.groups.size() == 1 && 2 * k >= out.rows()) {
    for (Index s = 0; s < scales.count; ++s) {
      const Index place = grid.place(scales.first + s, 0);
      add_product(sign, shrunk(along, place), seen(place), out.middleCols(s * k, k));
    }
    return;
  }
  for (size_t f = 0; f < inverses.size(); ++f) add_fit_by(f, sign, along[f], scales, out);
}

Matrix Expansion::solutions(Range scales) const {
  Matrix found = zeros(inverses[0].root.cols(), scales.count * grid.n_targets());
  for (size_t f = 0; f < inverses.size(); ++f)
    add_fit_by(f, 1, inverses[f].root.transpose(), scales, found);
  return found;
}

// The rounding of X'Y and that of X'X w reach the fitted values through the root of the inverse.
// Each is judged at the factor's least shift, against the minimum of the objective.
bool Expansion::needs_no_refinement(const Vector& feature_squares,
                                    const Vector& target_squares) const {
  const double tolerance =
      grid.precision == Precision::float32 ? kSingleResidualTolerance : kResidualTolerance;
  for (size_t f = 0; f < inverses.size(); ++f) {
    const Inverse& inverse = inverses[f];
    if (inverse.amplification == kInfinity) return false;
    const Vector variances = inverse.variances.col(0),
                 gains = product(feature_squares, Matrix(inverse.root.cwiseAbs2()).transpose())
                             .cwiseProduct(variances);
    if (std::max(inverse.amplification, gains.maxCoeff()) <= kDirectLimit) continue;
    const Matrix squares = seen_[f].cwiseAbs2();
    const Vector rounding =
        gains.maxCoeff() * target_squares +
        inverse.amplification * product(Vector(gains.cwiseProduct(variances)), squares);
    const Vector minimum = target_squares - product(variances, squares);
    if (!(rounding.array() <= std::pow(tolerance / kEpsilon, 2) * minimum.array()).all())
      return false;
  }
  return true;
}

}  // namespace ridgekit
