//! Shows how far a study has got and how long it will still take, on standard error.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use flitwise::Progress;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::console::print_to_stderr;

/// Without a terminal for a progress bar, a line of progress is printed this often.
const LINE_INTERVAL: Duration = Duration::from_secs(10);

/// The time left is not estimated from less time than this.
const MIN_OBSERVED: Duration = Duration::from_secs(1);
/// The progress is noted this often for the estimate.
const READING_INTERVAL: Duration = Duration::from_millis(250);

/// A command with more time left than this says so at once, with what would be quicker.
const LONG_WAIT: Duration = Duration::from_secs(30 * 60);
/// The start of a run is slower than the rest, so a long wait is announced only once its estimate has held this long.
const TIME_TO_CONFIRM: Duration = Duration::from_secs(2);

const BAR_STEPS: u64 = 1000;

/// A progress bar if standard error is a terminal, and otherwise an occasional line.
pub struct ProgressDisplay {
    bar: ProgressBar,
    start: Instant,
    last_line: Duration,
    estimate: TimeLeft,
    long_wait: LongWait,
}

impl ProgressDisplay {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{prefix:29} {wide_bar} {percent:>3}%  {elapsed}  {msg}")
            .expect("the template is valid");
        Self {
            bar: ProgressBar::new(BAR_STEPS).with_style(style).with_finish(ProgressFinish::AndClear),
            start: Instant::now(),
            last_line: Duration::ZERO,
            estimate: TimeLeft::default(),
            long_wait: LongWait::default(),
        }
    }

    pub fn show(&mut self, progress: &Progress) {
        let now = self.start.elapsed();
        let fraction = progress.overall.unwrap_or(progress.fraction);
        let scope = if progress.overall.is_some() { "" } else { " in this stage" };
        let left = self.estimate.update(now, fraction);
        let words = match left {
            Some(left) => format!("about {} left{scope}", describe(left)),
            None => "time left not yet known".into(),
        };

        if let Some(left) = left
            && self.long_wait.is_due(now, left)
        {
            let advice = progress.quicker.map_or(String::new(), |advice| format!("; {advice}"));
            self.bar.suspend(|| print_to_stderr(&format!("note: this will take about {}{advice}", describe(left))));
        }
        if self.bar.is_hidden() && now > self.last_line + LINE_INTERVAL {
            print_to_stderr(&format!("{}: {:.0}%, {words}", progress.stage, 100.0 * fraction));
            self.last_line = now;
        }
        self.bar.set_position((fraction * BAR_STEPS as f64) as u64);
        self.bar.set_prefix(progress.stage.to_owned());
        self.bar.set_message(words);
    }
}

/// Estimates the time left from the pace in the later half of the time so far. The earlier half may have gone on setting
/// up, or on the quick points of a sweep.
#[derive(Default)]
struct TimeLeft {
    readings: VecDeque<Reading>,
    /// When the work that the readings describe began.
    began: Duration,
}

#[derive(Clone, Copy)]
struct Reading {
    at: Duration,
    fraction: f64,
}

impl TimeLeft {
    /// Notes that `fraction` of the work is done at `now`, and returns the time left if there is a pace to go by.
    fn update(&mut self, now: Duration, fraction: f64) -> Option<Duration> {
        // A fraction that falls belongs to a new stage, or to work that has turned out longer.
        if self.readings.back().is_none_or(|last| fraction < last.fraction) {
            self.readings.clear();
            self.began = now;
        }
        if self.readings.back().is_none_or(|last| now >= last.at + READING_INTERVAL) {
            self.readings.push_back(Reading { at: now, fraction });
        }
        let middle = (self.began + now) / 2;
        // The oldest reading must stay behind the present, or work that advances in rare steps would have no pace.
        while self.readings.get(1).is_some_and(|next| next.at <= middle && next.fraction < fraction) {
            self.readings.pop_front();
        }
        let oldest = self.readings[0];
        if now < self.began + MIN_OBSERVED || fraction <= oldest.fraction {
            return None;
        }
        let seconds = (now - oldest.at).as_secs_f64() * (1.0 - fraction) / (fraction - oldest.fraction);
        Duration::try_from_secs_f64(seconds).ok()
    }
}

/// Decides when to say that a command will take long.
#[derive(Default)]
struct LongWait {
    /// When the time left was first estimated to be long, and that estimate. It is dropped if the estimate halves.
    first: Option<(Duration, Duration)>,
    is_announced: bool,
}

impl LongWait {
    /// Notes an estimate of the time left, and returns true at most once.
    fn is_due(&mut self, now: Duration, left: Duration) -> bool {
        if self.is_announced || left <= LONG_WAIT {
            self.first = None;
            return false;
        }
        self.first.take_if(|&mut (_, first_left)| left < first_left / 2);
        let (since, _) = *self.first.get_or_insert((now, left));
        self.is_announced = now >= since + TIME_TO_CONFIRM;
        self.is_announced
    }
}

/// Writes a time in the largest unit of which it has at least two.
fn describe(time: Duration) -> String {
    let seconds = time.as_secs_f64();
    let units = [(365.25 * 86_400.0, "years"), (86_400.0, "days"), (3600.0, "hours"), (60.0, "min")];
    let (length, name) = units.into_iter().find(|(length, _)| seconds >= 2.0 * length).unwrap_or((1.0, "s"));
    format!("{:.0} {name}", seconds / length)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Feeds the estimate a reading for each second, and returns its last answer in words.
    fn time_left(fractions: impl IntoIterator<Item = f64>) -> Option<String> {
        let mut estimate = TimeLeft::default();
        let answers = (0..).zip(fractions).map(|(second, done)| estimate.update(Duration::from_secs(second), done));
        Vec::from_iter(answers).pop()?.map(describe)
    }

    #[test]
    fn a_run_of_days_is_known_after_seconds() {
        let pace = 1.0 / (3.0 * 86_400.0);
        assert_eq!(time_left([0.0, pace, 2.0 * pace, 3.0 * pace]).unwrap(), "3 days");
    }

    #[test]
    fn a_quick_start_does_not_hide_a_slow_rest() {
        let slow = (0..10).map(|second| 0.5 + f64::from(second) / 36_000.0);
        assert_eq!(time_left([0.0].into_iter().chain(slow)).unwrap(), "5 hours");
    }

    #[test]
    fn a_long_wait_is_announced_once_and_not_while_its_estimate_is_falling_fast() {
        let seconds_with_note = |minutes_left: &[u64]| {
            let mut wait = LongWait::default();
            let is_due = |&second: &u64| {
                wait.is_due(Duration::from_secs(second), Duration::from_secs(60 * minutes_left[second as usize]))
            };
            Vec::from_iter((0..minutes_left.len() as u64).filter(is_due))
        };
        assert_eq!(seconds_with_note(&[200, 190, 180, 180, 180, 180]), [2]);
        assert_eq!(seconds_with_note(&[900, 400, 100, 39, 1, 1]), [0; 0]);
        assert_eq!(seconds_with_note(&[900, 400, 300, 300, 300]), [3]);
    }

    #[test]
    fn a_new_stage_starts_a_new_estimate() {
        assert_eq!(time_left([0.0, 0.5, 0.9, 0.0]), None);
        assert_eq!(time_left([0.0, 0.5, 0.9, 0.0, 0.1, 0.2]).unwrap(), "8 s");
        assert_eq!(time_left([0.0; 5]), None);
    }
}
