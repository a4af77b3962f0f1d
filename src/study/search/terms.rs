//! The limits that a user puts on a search.

use std::num::{NonZeroU32, NonZeroUsize};

use flitwise_base::config::{Diagnostic, Location};
use flitwise_base::units::{Picos, Quantity};
use flitwise_workload::Mode;

use crate::scenario::Error;

/// The most layouts of one system that are simulated, unless the user says otherwise. Decode needs several runs of a
/// layout to find its batch, and those runs are short.
const DEFAULT_RUNS: usize = 16;
const DEFAULT_DECODE_RUNS: usize = 32;
/// The default limit of the time for each output token. It gives each reader 20 tokens a second.
const DEFAULT_MAX_TPOT: Picos = Picos::from_micros(50_000);

/// The terms of a [`search`](crate::search), or of a [comparison of systems](crate::compare_systems).
///
/// ```
/// let accelerators = std::num::NonZeroU32::new(144).unwrap();
/// let terms = flitwise::SearchTerms::default().accelerators(accelerators).max_tpot("20ms")?;
/// assert!(terms.max_tpot("20").is_err());
/// # Ok::<(), flitwise::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct SearchTerms {
    pub(crate) accelerators: Option<NonZeroU32>,
    max_tpot: Option<Picos>,
    runs: Option<NonZeroUsize>,
}

impl SearchTerms {
    /// Gives the job this many accelerators, in as many pods as that takes.
    #[must_use]
    pub fn accelerators(self, accelerators: NonZeroU32) -> Self {
        Self { accelerators: Some(accelerators), ..self }
    }

    /// Limits the time for each output token (TPOT) in decode. The time is written as in a scenario, and is `50ms` by
    /// default.
    pub fn max_tpot(self, time: &str) -> Result<Self, Error> {
        let refuse = |cause: &str| {
            let location = Location::Flag(format!("--max-tpot {time}"));
            Diagnostic::new(cause, "give a time such as 50ms").at(location)
        };
        match Quantity::Time.parse(time) {
            Ok(0) => Err(refuse("no token takes no time").into()),
            Ok(picos) => Ok(Self { max_tpot: Some(Picos(picos)), ..self }),
            Err(message) => Err(refuse(message.split("; ").next().unwrap_or_default()).into()),
        }
    }

    /// Limits the number of layouts that are simulated for each system. By default it is 16, and 32 in decode.
    #[must_use]
    pub fn runs(self, runs: NonZeroUsize) -> Self {
        Self { runs: Some(runs), ..self }
    }

    pub(super) fn max_runs(&self, mode: Mode) -> usize {
        self.runs.map_or(if mode == Mode::Decode { DEFAULT_DECODE_RUNS } else { DEFAULT_RUNS }, NonZeroUsize::get)
    }

    pub(super) fn max_tpot_ns(&self) -> f64 {
        self.max_tpot.unwrap_or(DEFAULT_MAX_TPOT).as_nanos()
    }

    /// Refuses the terms that would have no effect on a workload.
    pub(super) fn check(&self, has_layouts: bool, is_decode: bool) -> Result<(), Diagnostic> {
        if self.max_tpot.is_some() && !is_decode {
            let cause = "`--max-tpot` limits the time for each output token, and this workload is no decode";
            return Err(Diagnostic::new(cause, "remove it, or set `workload.mode = \"decode\"` for a transformer"));
        }
        if self.runs.is_some() && !has_layouts {
            let cause = "`--runs` limits the layouts that are simulated, and only a transformer has layouts";
            return Err(Diagnostic::new(cause, "remove it, or set `workload.model`"));
        }
        Ok(())
    }
}
