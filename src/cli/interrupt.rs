//! Lets Ctrl-C end a study early, so that the command prints the results that it has so far.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use flitwise::Stop;

use crate::console::print_to_stderr;

/// The exit status that a shell reports for a command that SIGINT has ended.
pub const EXIT_INTERRUPTED: u8 = 130;

/// Signals this soon after the first count as the same one, because `timeout` and others can deliver a signal twice.
const REPEAT_WINDOW: Duration = Duration::from_millis(500);

/// Whether the study has reported progress. Before that, as while a trace is read, it has nothing to print.
static HAS_RESULTS: AtomicBool = AtomicBool::new(false);

static STOP: LazyLock<Stop> = LazyLock::new(|| {
    let mut first_signal = None;
    let on_signal = move || {
        // A second Ctrl-C exits without waiting for the results.
        let is_second = first_signal.get_or_insert_with(Instant::now).elapsed() > REPEAT_WINDOW;
        if is_second || !HAS_RESULTS.load(Ordering::Relaxed) {
            print_to_stderr("\nstopped, with no results");
            std::process::exit(EXIT_INTERRUPTED.into());
        }
        STOP.request();
    };
    if let Err(error) = ctrlc::set_handler(on_signal) {
        print_to_stderr(&format!("warning: Ctrl-C will print no results: {error}"));
    }
    Stop::default()
});

/// Returns the stop that Ctrl-C requests. The first call installs the signal handler.
pub fn stop() -> &'static Stop {
    &STOP
}

/// Notes that the study has begun to produce results.
pub fn on_progress() {
    HAS_RESULTS.store(true, Ordering::Relaxed);
}

/// Returns whether Ctrl-C has stopped a study.
pub fn has_happened() -> bool {
    HAS_RESULTS.load(Ordering::Relaxed) && STOP.is_requested()
}
