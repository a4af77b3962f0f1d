//! Finds the knee of a curve: the point at which its slope changes most.
//!
//! The knee is the point that lies farthest from the chord between the curve's ends, as in Kneedle (Satopää and others,
//! 2011). That point depends on the axes. The curve is therefore laid on linear and on logarithmic axes, and the axes
//! count on which it is nearer to two straight lines that meet at the knee. If the curve takes a large step after that
//! point and is then level, the knee is where it becomes level.

/// A curve whose values differ by less than this share is flat.
const MIN_CHANGE: f64 = 0.05;
/// A curve is straight if no point is farther from its chord than this share of its height.
const MIN_BEND: f64 = 0.05;
/// A curve that turns back by more than this share of its height has a peak or is noisy.
const MAX_REVERSAL: f64 = 0.1;
/// The slopes on the two sides of a knee differ by at least this factor, on average or at the curve's ends.
const MIN_SLOPE_RATIO: f64 = 2.0;
/// A curve is level once it stays within this factor of its last value, and a step is large from this factor on.
const MAX_LEVEL_FACTOR: f64 = 1.1;
const MIN_STEP_FACTOR: f64 = 1.2;

/// Returns the index of the knee among `points`, which are in ascending order of x. A curve that is flat, is straight
/// on linear or on logarithmic axes, or both rises and falls, has none.
pub fn find(points: &[(f64, f64)]) -> Option<usize> {
    let (xs, ys): (Vec<f64>, Vec<f64>) = points.iter().copied().unzip();
    if points.len() < 3 || xs.windows(2).any(|pair| pair[0] >= pair[1]) {
        return None;
    }
    let (first, last) = (ys[0], ys[ys.len() - 1]);
    if (last - first).abs() <= MIN_CHANGE * first.abs().min(last.abs()) {
        return None;
    }
    let linear = Bend::of(&xs, &ys)?;
    let level = start_of_level(&ys);
    let logarithmic = Bend::of(&logarithms_if_positive(xs), &logarithms_if_positive(ys))?;
    let bend = if linear.misfit < logarithmic.misfit { linear } else { logarithmic };
    (bend.reversal <= MAX_REVERSAL && bend.is_sharp).then_some(bend.knee.max(level.unwrap_or(0)))
}

/// Finds the point that a curve reaches by a large step, and after which it is level.
fn start_of_level(ys: &[f64]) -> Option<usize> {
    let factor = |one: f64, other: f64| one.max(other) / one.min(other);
    let last = ys.len() - 1;
    let start = ys.iter().rposition(|&y| factor(y, ys[last]) > MAX_LEVEL_FACTOR)? + 1;
    (start < last && factor(ys[start - 1], ys[start]) >= MIN_STEP_FACTOR).then_some(start)
}

/// The shape of a curve that has been scaled to run from (0, 0) to (1, 1).
struct Bend {
    /// The index of the point that is farthest from the chord.
    knee: usize,
    is_sharp: bool,
    /// The largest distance from a point to the two lines that join the knee to the ends.
    misfit: f64,
    /// The most by which the curve turns back.
    reversal: f64,
}

impl Bend {
    /// Returns `None` if the curve is straight.
    fn of(xs: &[f64], ys: &[f64]) -> Option<Self> {
        let (xs, ys) = (normalised(xs), normalised(ys));
        let distance = |index: usize| (ys[index] - xs[index]).abs();
        let farthest = (0..xs.len()).max_by(|&a, &b| distance(a).total_cmp(&distance(b)));
        let knee = farthest.filter(|&index| distance(index) >= MIN_BEND)?;
        let before = ys[knee] / xs[knee];
        let after = (1.0 - ys[knee]) / (1.0 - xs[knee]);
        let last = xs.len() - 1;
        let slope_to = |index: usize| (ys[index] - ys[index - 1]) / (xs[index] - xs[index - 1]);
        let differ = |one: f64, other: f64| one.max(other) >= MIN_SLOPE_RATIO * one.min(other);
        let is_sharp = differ(before, after) || differ(slope_to(1), slope_to(last));

        let mut bend = Self { knee, is_sharp, misfit: 0.0, reversal: 0.0 };
        let mut highest = 0.0_f64;
        for (&x, &y) in xs.iter().zip(&ys) {
            let slope = if x < xs[knee] { before } else { after };
            highest = highest.max(y);
            bend.misfit = bend.misfit.max((y - ys[knee] - slope * (x - xs[knee])).abs());
            bend.reversal = bend.reversal.max(highest - y);
        }
        Some(bend)
    }
}

/// Scales the values so that the first is 0 and the last is 1.
fn normalised(values: &[f64]) -> Vec<f64> {
    let span = values[values.len() - 1] - values[0];
    values.iter().map(|value| (value - values[0]) / span).collect()
}

fn logarithms_if_positive(values: Vec<f64>) -> Vec<f64> {
    if values.iter().all(|&value| value > 0.0) { values.into_iter().map(libm::log).collect() } else { values }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DOUBLING: [f64; 7] = [1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0];
    const EVEN: [f64; 7] = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0];

    fn knee(xs: [f64; 7], curve: impl Fn(f64) -> f64) -> Option<f64> {
        find(&xs.map(|x| (x, curve(x)))).map(|index| xs[index])
    }

    #[test]
    fn a_rate_that_saturates_and_its_time_have_the_knee_where_they_saturate() {
        for limit in [2.0, 4.0, 8.0, 16.0, 32.0] {
            assert_eq!(knee(DOUBLING, |x| x.min(limit)), Some(limit));
            assert_eq!(knee(DOUBLING, |x| 1.0 / x.min(limit)), Some(limit));
        }
        assert_eq!(knee(EVEN.map(|x| x + 1.0), |x| 1.0 / x.min(5.0)), Some(5.0));
        assert_eq!(knee(EVEN.map(|x| x + 1.0), |x| 10.0 + (x - 5.0).max(0.0)), Some(5.0));
        assert_eq!(knee(EVEN, |x| 10.0 + 100.0 * (x - 4.0).max(0.0)), Some(4.0));
    }

    #[test]
    fn a_large_step_before_a_level_end_comes_before_the_knee() {
        let rates = [(50.0, 1326.0), (100.0, 2608.0), (200.0, 5047.0), (400.0, 6780.0), (800.0, 7012.0)];
        assert_eq!(find(&rates), Some(3));
        assert_eq!(find(&rates.map(|(x, rate)| (x, 1.0 / rate))), Some(3));
    }

    #[test]
    fn a_fixed_time_and_a_shrinking_time_have_the_knee_where_they_are_equal() {
        assert_eq!(knee(DOUBLING, |x| 1.0 + 8.0 / x), Some(8.0));
    }

    #[test]
    fn flat_straight_and_peaked_curves_have_no_knee() {
        for xs in [DOUBLING, EVEN] {
            assert_eq!(knee(xs, |_| 3.0), None);
            assert_eq!(knee(xs, |x| 100.0 + x.min(4.0)), None);
            assert_eq!(knee(xs, |x| 7.0 + 3.0 * x), None);
            assert_eq!(knee(xs, |x| 200.0 - 3.0 * x), None);
            assert_eq!(knee(xs, |x| 1.0 + 9.0 / (1.0 + (x - 4.0).abs())), None);
        }
        assert_eq!(knee(DOUBLING, |x| 5.0 / x), None);
        assert_eq!(find(&[(1.0, 1.0), (2.0, 9.0)]), None);
    }
}
