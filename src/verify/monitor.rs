//! The public monitor of one link.

use flitwise_protocol::monitor::{self, Findings, MonitorOptions};
use serde_json::Value;

use super::layer::{Layer, StreamFormat};
use super::observation::{Observation, Position};
use super::{Setup, Side, Summary, input_error};
use crate::scenario::Error;

/// Decodes and checks the flits or frames of one link, in one direction or both.
///
/// Call [`observe`](Self::observe) for the flits or frames of both directions in time order, and
/// [`summary`](Self::summary) at the end.
///
/// ```
/// use flitwise::verify::{Monitor, Setup, Side, Start};
///
/// let mut monitor = Monitor::new("ualink-dl", &Setup::default().start(Start::Reset))?;
/// let seen = monitor.observe(Side::Near, &[0xFF; 640], 0)?;
/// assert_eq!(seen.violations()[0].rule, "dl.crc");
/// assert!(!monitor.summary().passed());
/// # Ok::<(), flitwise::Error>(())
/// ```
pub struct Monitor {
    pub(super) layer: &'static Layer,
    pub(super) inner: Box<dyn monitor::Monitor>,
    pub(super) findings: Findings,
    pub(super) position: Position,
    /// Warnings about the scenario's keys that have no effect.
    pub(super) warnings: Vec<String>,
    /// The verdict so far, without the counts that `findings` keeps.
    summary: Summary,
}

impl Monitor {
    /// Makes a monitor. `layer` is one of [`layers`](super::layers), or a variant in the setup's scenario.
    pub fn new(layer: &str, setup: &Setup) -> Result<Self, Error> {
        let name = layer;
        let layer = Layer::find(name, setup)?;
        let experiment = layer.configure(name, setup)?;
        let is_chosen = |key| experiment.scenario.is_set(&format!("{}.{key}", layer.fabric));
        let guesses_header = !["header", "header_size", "flow_entropy"].into_iter().any(is_chosen);
        let given = MonitorOptions { guesses_header, ..setup.given };
        let mut monitor = Self::with_parameters(layer, &experiment.pod.main().fabric.link_parameters(), given)?;
        // The experiment's other warnings are about running a pod, which a monitor does not do.
        monitor.warnings = experiment.ignored_key_warnings();
        if setup.scenario.has("vendor.") {
            monitor.warnings.push("[vendor] is ignored: give the link's own settings as the pod's".into());
        }
        Ok(monitor)
    }

    /// Makes a monitor from a link's parameters, as a capture stores them.
    pub(super) fn with_parameters(
        layer: &'static Layer,
        link_parameters: &Value,
        given: MonitorOptions,
    ) -> Result<Self, Error> {
        if given.opaque && !matches!(layer.format, StreamFormat::DlFlit(_)) {
            return Err(input_error(
                format!("only UALink's DL flits have a payload that can be opaque, and {} has none", layer.name),
                "do not ask for it to be opaque",
            ));
        }
        let damaged =
            || input_error(format!("the settings of this {} link are damaged", layer.name), "capture it again");
        let inner = (layer.monitor)(link_parameters, given).ok_or_else(damaged)?;
        let findings = Findings { describes: true, ..Findings::default() };
        let summary = Summary::new(layer, &*inner, given.start);
        Ok(Self { layer, inner, findings, position: Position::default(), warnings: Vec::new(), summary })
    }

    /// Takes the next flit or frame that `side` has sent, with byte 0 first.
    ///
    /// `message_bits` is for a TL flit, and bit 0 belongs to the lower half-flit. A broken rule is not an error: the
    /// observation reports it.
    pub fn observe(&mut self, side: Side, bytes: &[u8], message_bits: u8) -> Result<Observation<'_>, Error> {
        self.layer.check_length(bytes)?;
        check_message_bits(self.layer, message_bits)?;
        self.observe_checked(Position::default(), side, bytes, message_bits);
        Ok(self.latest())
    }

    /// Returns the observation that [`observe`](Self::observe) returned last. It is empty before the first call.
    pub fn latest(&self) -> Observation<'_> {
        Observation::new(&self.findings, &self.position, self.layer.noun())
    }

    /// Takes a flit or frame whose length the caller has checked.
    pub(super) fn observe_checked(&mut self, position: Position, side: Side, bytes: &[u8], message_bits: u8) {
        self.position = Position { index: self.summary.count, side, ..position };
        self.findings.clear();
        self.inner.observe(side, bytes, message_bits, &mut self.findings);
        self.summary.add(&self.position, &self.findings.violations);
    }

    /// Tells the monitor that an end has been reset, as it is after its link has been down.
    pub fn reset(&mut self, side: Side) {
        self.inner.on_reset(side);
    }

    /// Returns the verdict on everything that the monitor has observed.
    pub fn summary(&self) -> Summary {
        self.summary.clone().with_counts(&self.findings, self.inner.is_unfinished())
    }
}

pub(super) fn check_message_bits(layer: &Layer, message_bits: u8) -> Result<(), Error> {
    let max = if layer.format == StreamFormat::TlFlit { 3 } else { 0 };
    if message_bits > max {
        let remedy = "a TL flit has two message bits, and anything else has none";
        return Err(input_error(format!("the message bits are {message_bits}"), remedy));
    }
    Ok(())
}
