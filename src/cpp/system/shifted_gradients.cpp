#include "system/shifted_gradients.hpp"

#include "linalg/blocks.hpp"
#include "linalg/cholesky.hpp"
#include "linalg/triangular.hpp"
#include "runtime/memory.hpp"
#include "runtime/parallel.hpp"
#include "system/sparse_system.hpp"

namespace ridgekit {

double ShiftedMatrix::least_eigenvalue(double shift) const {
  const Vector whole = diagonal + shift * penalties;
  return (whole.array() > 0).select(shift * penalties.cwiseQuotient(whole), 1).minCoeff();
}

struct ShiftedGradients::State {
  Matrix residual;
  Matrix x{}, direction{};
  Matrix held{};                 // M times the direction, if M is not diagonal
  std::vector<Matrix> images{};  // of the direction under the runs' part, by thread
  Matrix heavy{};                // the residual's coefficients on H, and then on the ones
};

ShiftedGradients::ShiftedGradients(const ShiftedMatrix& matrix, Vector shifts)
    : matrix_(matrix),
      gram_(*matrix.runs, matrix.factors, matrix.diagonal.size()),
      shifts_(std::move(shifts)) {
  const Index h = matrix.heavy_variances.size(), size = n_heavy();
  for (Index first = 0, next; first < shifts_.size() && size > 0; first = next) {
    for (next = first + 1; next < shifts_.size() && shifts_[next] == shifts_[first];) ++next;
    const Vector whole = matrix.diagonal + shifts_[first] * matrix.penalties,
                 weights = (whole.array() > 0).select(whole.cwiseInverse(), 0);
    Matrix r = zeros(size, size);
    if (h > 0) add_sparse_gram(matrix.heavy, weights, r.topLeftCorner(h, h));
    r.diagonal().head(h) += matrix.heavy_variances.cwiseInverse();
    if (matrix.is_constrained) {
      using One = BlockRow<double, 1>;
      Vector sums = Vector::Zero(size);
      for (Index i = 0; i < weights.size() && h > 0; ++i)
        Run(matrix.heavy, i).scatter(One::all(weights[i]), sums.data(), 1);
      sums[h] = weights.sum();
      r.col(h) = sums;
    }
    is_usable_ &= cholesky(r);
    capacitances_.push_back({first, next - first, std::move(r)});
  }
}

Index ShiftedGradients::n_parts() const {
  return threads_for((kEntryCost + 2 * shifts_.size()) *
                     (matrix_.heavy.size() + 4.0 * matrix_.diagonal.size()));
}

Vector ShiftedGradients::advance(const Vector& lengths, State& state) const {
  const Index width = shifts_.size(), h = matrix_.heavy_variances.size(), count = n_parts();
  std::vector<Matrix> sums(count, Matrix::Zero(h + 2, width));
  parallel_ranges(state.residual.rows(), 8, count, [&](Index part, Index begin, Index end) {
    with_block_row(width, [&]<class Row>(const Row zero) {
      const Row shifts = Row::load(shifts_.data()),
                length = lengths.size() ? Row::load(lengths.data()) : zero;
      Row total = zero, squares = zero;
      for (Index i = begin, at = begin * Row::kWidth; i < end; ++i, at += Row::kWidth) {
        const Row own = Row::all(matrix_.diagonal[i]),
                  prior = shifts * Row::all(matrix_.penalties[i]);
        Row residual = Row::load(state.residual.data() + at);
        if (lengths.size()) {
          const Row direction = Row::load(state.direction.data() + at);
          Row image = state.held.size() ? Row::load(state.held.data() + at) - own * direction
                                        : prior * direction;
          for (Matrix& of_thread : state.images) {
            image = image + Row::load(of_thread.data() + at);
            zero.store(of_thread.data() + at);
          }
          Row::load(state.x.data() + at).plus(length, direction).store(state.x.data() + at);
          (residual = residual - length * image).store(state.residual.data() + at);
        }
        const Row scaled = residual * (own + prior).inverse();
        total = total + scaled;
        squares = squares.plus(scaled, residual);
        if (h > 0) Run(matrix_.heavy, i).scatter(scaled, sums[part].data(), Row::kWidth);
      }
      total.store(&sums[part](h, 0));
      squares.store(&sums[part](h + 1, 0));
    });
  });
  for (Index part = 1; part < count; ++part) sums[0] += sums[part];
  state.heavy = sums[0].topRows(n_heavy());
  for (const auto& [first, n_columns, r] : capacitances_) {
    Matrix columns = state.heavy.middleCols(first, n_columns);
    solve_factored(r, columns);
    state.heavy.middleCols(first, n_columns) = columns;
  }
  return sums[0].row(h + 1) - column_sums(state.heavy.cwiseProduct(sums[0].topRows(n_heavy())));
}

Vector ShiftedGradients::turn(const Vector& ratios, State& state) const {
  const Index width = shifts_.size(), h = matrix_.heavy_variances.size(), count = n_parts();
  Matrix curvatures(count, width), levels(count, width);
  parallel_ranges(state.residual.rows(), 8, count, [&](Index part, Index begin, Index end) {
    with_block_row(width, [&]<class Row>(const Row zero) {
      const Row shifts = Row::load(shifts_.data()), ratio = Row::load(ratios.data()),
                constant = matrix_.is_constrained ? Row::load(&state.heavy(h, 0)) : zero;
      Row curvature = zero, level = zero;
      for (Index i = begin, at = begin * Row::kWidth; i < end; ++i, at += Row::kWidth) {
        const Row own = Row::all(matrix_.diagonal[i]),
                  prior = shifts * Row::all(matrix_.penalties[i]),
                  residual = Row::load(state.residual.data() + at) - constant;
        Row direction = residual;
        if (h > 0)
          direction =
              direction - Run(matrix_.heavy, i).gather<Row>(state.heavy.data(), Row::kWidth);
        direction = (direction * (own + prior).inverse())
                        .plus(ratio, Row::load(state.direction.data() + at));
        direction.store(state.direction.data() + at);
        Row image = prior * direction;
        if (state.held.size()) {
          residual.store(state.residual.data() + at);
          const Row held = residual.plus(ratio, Row::load(state.held.data() + at));
          held.store(state.held.data() + at);
          image = held - own * direction;
        }
        curvature = curvature.plus(direction, image);
        if (matrix_.mean.size()) level = level.plus(Row::all(matrix_.mean[i]), direction);
      }
      curvature.store(&curvatures(part, 0));
      level.store(&levels(part, 0));
    });
  });
  return column_sums(curvatures) +
         gram_.add_product(state.direction, column_sums(levels), state.images).squares;
}

Vector ShiftedGradients::norms(Matrix residuals) const {
  State state{std::move(residuals)};
  // The difference could round to zero.
  return advance({}, state).cwiseAbs().cwiseSqrt();
}

Matrix ShiftedGradients::solve(Matrix right, Krylov::Goals goals, Index& steps_left) const {
  constexpr Index kStepsPerCheckpoint = 4;
  const Index side = right.rows(), width = right.cols();
  // The squares of the residuals must stay in range.
  const Vector scales = (matrix_.diagonal + shifts_[0] * matrix_.penalties).cwiseSqrt();
  Vector units = Vector::Constant(width, std::numeric_limits<double>::min());
  for (Index i = 0; i < side; ++i)
    if (scales[i] > 0) units = units.cwiseMax(right.row(i).cwiseAbs() * (1 / scales[i]));
  const Vector none = Vector::Zero(width);
  combine(units.cwiseInverse(), none, right, right);
  State state{std::move(right), zeros(side, width), zeros(side, width),
              zeros(n_heavy() > 0 ? side : 0, width), gram_.parts_for(width)};
  Vector squares = advance({}, state), energy = none, ratios = none;
  const Vector first = squares.cwiseAbs().cwiseSqrt();
  const Index checkpoint = steps_left - steps_left / kStepsPerCheckpoint;
  Eigen::Array<bool, 1, Eigen::Dynamic> is_open = squares.array() > 0;
  for (; steps_left > 0; --steps_left) {
    const Vector enough = goals(energy.cwiseSqrt().cwiseProduct(units))
                              .cwiseQuotient(units)
                              .cwiseMin(kLeastReduction * first)
                              .cwiseMax(kEpsilon * first),
                 now = squares.cwiseAbs().cwiseSqrt();
    is_open = is_open && squares.array() > 0 && now.array() > enough.array();
    if (!is_open.any()) break;
    // At this rate the steps would not last, even if they sped up a little.
    if (steps_left == checkpoint && steps_left > kStepsPerCheckpoint &&
        (is_open && now.cwiseQuotient(first).array().pow(kStepsPerCheckpoint + 1.0) >
                        enough.cwiseQuotient(first).array())
            .any()) {
      steps_left = 0;
      break;
    }
    check_interrupt();
    const Vector curvatures = turn(is_open.select(ratios, 0), state), before = squares;
    is_open = is_open && curvatures.array() > 0;
    const Vector lengths = is_open.select(squares.cwiseQuotient(curvatures), 0);
    energy += lengths.cwiseProduct(before);
    squares = advance(lengths, state);
    ratios = squares.cwiseQuotient(before);
  }
  combine(units, none, state.x, state.x);
  return std::move(state.x);
}

}  // namespace ridgekit
