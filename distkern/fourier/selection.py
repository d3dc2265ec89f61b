"""Chooses the terms of a regression, their number and the penalty λ in

    mean (y - p(x))² + λ Σ w_k c_k².

The dimension-incremental pass is Volkmer's: add one attribute at a time, keep the best terms, and reject an attribute
that does not lower the held-out loss. There, attributes still to come act as noise, and a term once dropped never
returns. A sweep has neither fault: it screens every way to change one factor of a leading term, and ranks all anew.
"""

import math
from dataclasses import dataclass

import numpy as np
import scipy.linalg

from distkern.arrays import Array
from distkern.fourier import ridge
from distkern.fourier.bases import Basis
from distkern.fourier.frequencies import distinct, positions
from distkern.fourier.index_sets import IndexSet
from distkern.fourier.passes import Equations, Rows, screen
from distkern.fourier.voting import largest

PENALTIES = ("mixed", "product", "gradient")
# A sweep tries as many new terms as the model has, within these bounds.
_FEWEST_TRIED, _MOST_TRIED = 48, 700
# Parents in a sweep, and the most sums that their screening may take for each row.
_PARENTS, _MOST_SUMS = 400, 2**19
# While sweeps gain, they try degrees up to twice an attribute's highest, plus this. The first and the last try all.
_DEGREE_STEP = 4
# λ times the number of rows starts here, moves in steps of this factor, and stays within these bounds.
_FIRST_PENALTY, _PENALTY_STEP, _PENALTY_RANGE = 0.25, 4.0, (1e-9, 1e4)
# Sweeps end after so many in a row that cut the held-out loss by less than this share.
_PATIENCE, _LITTLE_GAIN = 2, 0.003
# A pilot that has no room for more terms ends after one sweep that gains less than this.
_PILOT_GAIN = 0.02
# Fewer terms, or fewer attributes, win if their held-out loss is within this many standard errors of the best.
_SIZE_ERRORS, _ATTRIBUTE_ERRORS = 0.5, 1.0
# The incremental pass tries a term if it would cut the sum of squares by this many times the residual's variance.
_STANDS_OUT = 6
# Terms that are carried to the next sweep, for each one in the model.
_RESERVE = 1.5
# On more rows, sweeps go on while the model grows by this factor.
_MANY_MORE = 1.25


@dataclass(frozen=True, eq=False)
class Fit:
    """Ranked terms, of which the first `len(coefficients)` are the model, fitted to the training rows."""

    equations: Equations
    coefficients: Array
    alpha: float

    @property
    def terms(self) -> Array:
        return self.equations.terms[: len(self.coefficients)]

    @property
    def loss(self) -> float:
        return self.equations.loss(self.coefficients) + ridge.rounding(self.equations)

    def alone(self) -> Equations:
        """The sums of the model's terms, without those in reserve."""
        return self.equations.subset(np.arange(len(self.coefficients)))


@dataclass(frozen=True, eq=False)
class Selector:
    rows: Rows
    basis: Basis
    domain: IndexSet  # of the terms' degrees
    most: int  # terms
    max_order: int  # attributes in one term
    penalty: str
    alpha: float | None  # λ, if it is given

    def weights(self, degrees: Array) -> Array:
        """w_k, from the degrees of each term."""
        if self.penalty == "gradient":
            weights = 4 * np.pi**2 * (degrees**2.0).sum(axis=-1)
        elif self.penalty == "product":
            weights = 4 * np.pi**2 * np.maximum(degrees, 1.0).prod(axis=-1)
        else:
            weights = ((1.0 + degrees) ** 2).prod(axis=-1)
        return np.where(degrees.any(axis=-1), weights, 0)

    def penalties(self, equations: Equations, alpha: float) -> Array:
        scaled: Array = alpha * equations.counts[0] * self.weights(self.basis.degrees(equations.terms))
        return scaled

    def _solve(self, equations: Equations, alpha: float) -> Array:
        return ridge.solve(equations.grams[0], equations.moments[0], self.penalties(equations, alpha))

    def constant(self) -> Fit:
        equations = Equations.of(self.rows, self.basis, np.zeros((1, self.domain.dim), np.int32))
        alpha = _FIRST_PENALTY / len(self.rows) if self.alpha is None else self.alpha
        return Fit(equations, self._solve(equations, alpha), alpha)

    def _tuned(self, equations: Equations, alpha: float) -> float:
        """λ, moved while that lowers the held-out loss."""
        if self.alpha is not None or len(equations) == 1:
            return alpha
        best, start = self._solve(equations, alpha), alpha
        for factor in (_PENALTY_STEP, 1 / _PENALTY_STEP):
            while _PENALTY_RANGE[0] <= alpha * factor * equations.counts[0] <= _PENALTY_RANGE[1]:
                trial = self._solve(equations, alpha * factor)
                # A weak penalty lets the model swing where rows are few, so it is lowered only on good evidence.
                if ridge.no_worse(equations, best, trial, _SIZE_ERRORS if factor < 1 else 0):
                    break
                best, alpha = trial, alpha * factor
            if alpha != start:
                break
        return alpha

    def choose(self, equations: Equations, alpha: float, keep_all: bool = False) -> Fit:
        """Ranks the terms, and picks their number and λ on the held-out rows."""
        order = ridge.ranking(equations.grams[0], equations.moments[0], self.penalties(equations, alpha), self.most)
        ranked = equations.subset(order)
        fits = ridge.path(ranked, self.penalties(ranked, alpha))
        best = min(fits, key=ranked.loss)
        size = len(next(fit for fit in fits if ridge.no_worse(ranked, fit, best, _SIZE_ERRORS)))
        model = ranked.subset(np.arange(size))
        alpha = self._tuned(model, alpha)
        # The reserve lets terms that help only together wait for each other.
        reserve = min(len(ranked), max(int(_RESERVE * len(best)), len(best) + _FEWEST_TRIED // 2))
        return Fit(ranked if keep_all else ranked.subset(np.arange(reserve)), self._solve(model, alpha), alpha)

    def _parents(self, fit: Fit, thorough: bool) -> Array:
        """The constant, the terms with one factor less or as they are, by rank, and each attribute's first function."""
        terms, dim = fit.equations.terms, self.domain.dim
        most = int(np.clip(_MOST_SUMS // (self.basis.starts[-1] * (self.rows.outputs + 1)), 8, _PARENTS))
        leading = terms[: 4 * most]
        which, axis = np.nonzero(leading)
        shorter = leading[which] * (np.arange(dim) != axis[:, None])
        # A parent of known terms is likelier to have more than a term is to become one.
        ranks = np.concatenate([which, 3 * np.arange(len(leading))])
        known = np.concatenate([shorter, leading])[np.argsort(ranks, kind="stable")]
        # These find two attributes, and in a narrow table three, that have no effect but together.
        varied = np.flatnonzero(np.diff(self.basis.starts))[:most]
        firsts = (varied[:, None] == np.arange(dim)).astype(np.int32)
        if thorough and math.comb(len(firsts), 2) <= most // 4:
            firsts = np.concatenate([firsts, firsts[np.array(np.triu_indices(len(firsts), 1))].sum(axis=0)])
        count = min(max(most // 2, most - len(firsts)), 2 * len(fit.terms) + _FEWEST_TRIED)
        known = distinct(np.concatenate([terms[:1], known]))[:count]
        return self._extensible(distinct(np.concatenate([known, firsts])))[:most]

    def _extensible(self, terms: Array) -> Array:
        short: Array = terms[np.count_nonzero(terms, axis=1) < self.max_order]
        return short

    def _children(self, fit: Fit, parents: Array, wanted: Array, most: int, bar: float = 0.0) -> Array:
        """The new terms, each a parent times a wanted function, that cut the sum of squares most, and by `bar`."""
        basis, equations, functions = self.basis, fit.equations, 1 + np.flatnonzero(wanted)
        coefficients = self._solve(equations, fit.alpha)
        inner, squares = screen(self.rows, basis, equations.terms, coefficients, parents, functions)
        degrees, added = basis.degrees(parents), basis.row_degrees[functions]
        owners = basis.row_attributes[functions - 1]
        allowed = (parents[:, owners] == 0) & (added <= self.domain.reach(degrees)[:, None])
        factors = -np.sort(-degrees, axis=1)[:, : np.count_nonzero(degrees, axis=1).max()]
        steps = np.arange(1, added.max(initial=1) + 1)
        pairs = np.concatenate(
            [np.repeat(factors[:, None], len(steps), axis=1), np.tile(steps[:, None], (len(parents), 1, 1))], axis=2
        )
        penalties = fit.alpha * equations.counts[0] * self.weights(pairs)[:, added - 1]
        gains = np.where(allowed & (squares > 0), inner / (squares + penalties + 1e-30), -1).ravel()
        # A term can have several parents, and may be known already.
        best = largest(gains, 4 * (most + len(equations)))
        best = best[np.argsort(-gains[best], kind="stable")]
        parent, row = np.divmod(best[gains[best] >= bar], max(1, len(owners)))
        children = parents[parent]
        children[np.arange(len(row)), owners[row]] = functions[row] + 1 - basis.starts[owners[row]]
        children = distinct(children)
        new: Array = children[positions(children, equations.terms) < 0][:most]
        return new

    def candidates(self, fit: Fit, thorough: bool = False) -> Array:
        """The terms that a sweep tries."""
        highest = _DEGREE_STEP + 2 * self.basis.degrees(fit.terms).max(axis=0)
        wanted = thorough | (self.basis.row_degrees[1:] <= highest[self.basis.row_attributes])
        tried = int(np.clip(len(fit.terms), _FEWEST_TRIED, _MOST_TRIED))
        return self._children(fit, self._parents(fit, thorough), wanted, tried)

    def _with(self, fit: Fit, terms: Array, keep_all: bool = False) -> Fit:
        return self.choose(fit.equations.extended(self.rows, self.basis, terms), fit.alpha, keep_all)

    def by_attributes(self, fit: Fit) -> Fit:
        """The dimension-incremental pass. It keeps all the terms that it may, since each is a prefix of later ones."""
        for axis in range(self.domain.dim):
            noise = fit.equations.loss(fit.coefficients, part=0) / self.rows.outputs
            parents, wanted = self._extensible(fit.equations.terms), self.basis.row_attributes == axis
            longer = self._with(fit, self._children(fit, parents, wanted, self.most, _STANDS_OUT * noise), True)
            if longer.loss < fit.loss and longer.terms[:, axis].any():
                fit = longer
        return fit

    def sweep(self, fit: Fit, times: int, pilot: bool = False) -> Fit:
        """The best of up to so many sweeps. A `pilot` ends soon after it has filled all its places."""
        best, idle = fit, 0
        for number in range(times):
            fit = self._with(fit, self.candidates(fit, thorough=idle > 0 or number == 0))
            idle = 0 if fit.loss < (1 - _LITTLE_GAIN) * best.loss else idle + 1
            slow = pilot and len(fit.equations) == self.most and fit.loss > (1 - _PILOT_GAIN) * best.loss
            best = fit if fit.loss < best.loss else best
            if idle == _PATIENCE or slow:
                break
        return best

    def carried(self, fit: Fit, sweeps: int) -> Fit:
        """A fit to fewer rows, chosen anew on these, and swept for as long as they show many more terms."""
        terms = np.concatenate([fit.equations.terms, self.candidates(fit)])
        alpha = fit.alpha * fit.equations.counts.sum() / len(self.rows) if self.alpha is None else self.alpha
        size, fit = len(fit.terms), self.choose(Equations.of(self.rows, self.basis, terms), alpha)
        for _ in range(sweeps - 1):
            if len(fit.terms) < _MANY_MORE * size + _FEWEST_TRIED // 4 or len(fit.equations) == self.most:
                break
            size, fit = len(fit.terms), min(fit, self._with(fit, self.candidates(fit)), key=lambda found: found.loss)
        return fit

    def without_idle_attributes(self, fit: Fit) -> Fit:
        """Rejects, the least useful first, each attribute whose terms do nothing for the held-out loss."""
        equations, best = fit.alone(), fit.coefficients
        lower = ridge.factorise(equations.grams[0], self.penalties(equations, fit.alpha))
        inverse = scipy.linalg.cho_solve((lower, True), np.eye(len(lower)), check_finite=False)
        kept = np.ones(len(equations), bool)

        def refitted(used: Array, values: Array) -> Array:
            """The solution, or the inverse, once these terms are held at zero."""
            changed: Array = values - inverse[:, used] @ np.linalg.solve(inverse[np.ix_(used, used)], values[used])
            return changed

        uses = [used for used in equations.terms.T > 0 if used.any()]
        for used in sorted(uses, key=lambda used: equations.loss(refitted(used, best))):
            used = used & kept
            if used.any() and ridge.no_worse(equations, trial := refitted(used, best), best, _ATTRIBUTE_ERRORS):
                best, inverse, kept = trial, refitted(used, inverse), kept & ~used
        equations = equations.subset(np.flatnonzero(kept))
        return Fit(equations, self._solve(equations, fit.alpha), fit.alpha)
