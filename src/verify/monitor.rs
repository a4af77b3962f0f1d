//! One link under watch.

use serde_json::Value;

use super::layer::{Layer, Shape};
use super::observation::{Observation, Position};
use super::{Setup, Side, Summary, refusal};
use crate::scenario::Error;
use flitwise_protocol::monitor::{self, Given, Notes};

/// Decodes and checks the flits or frames of one link, in one direction or both. Give it both in the order of their time.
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
    pub(super) notes: Notes,
    pub(super) position: Position,
    /// Of the scenario's keys that have no effect.
    pub(super) warnings: Vec<String>,
    /// Without its features and what it has not judged, which the notes have.
    summary: Summary,
}

impl Monitor {
    /// `layer` is one of [`layers`](super::layers), or a variant of the setup's scenario.
    pub fn new(layer: &str, setup: &Setup) -> Result<Self, Error> {
        let (name, layer) = (layer, Layer::find(layer, setup)?);
        let experiment = layer.settle(name, setup)?;
        let is_chosen = |key| experiment.scenario.is_set(&format!("{}.{key}", layer.fabric));
        let guesses_header = !["header", "header_size", "flow_entropy"].into_iter().any(is_chosen);
        let monitor =
            Self::agreed(layer, &experiment.fabric.link_parameters(), Given { guesses_header, ..setup.given })?;
        let ignored = experiment.warnings.into_iter().filter(|warning| warning.contains(" is ignored"));
        let vendors = setup
            .scenario
            .has("vendor.")
            .then(|| "[vendor] is ignored: give the link's own settings as the pod's".into());
        Ok(Self { warnings: ignored.chain(vendors).collect(), ..monitor })
    }

    pub(super) fn agreed(layer: &'static Layer, agreement: &Value, given: Given) -> Result<Self, Error> {
        if given.opaque && !matches!(layer.shape, Shape::DlFlit(_)) {
            return Err(refusal(
                format!("{} holds no TL flits of UALink to leave alone", layer.name),
                "do not ask for it to be opaque",
            ));
        }
        let damaged = || refusal(format!("the settings of this {} link are damaged", layer.name), "capture it again");
        let inner = (layer.monitor)(agreement, given).ok_or_else(damaged)?;
        let (notes, summary) =
            (Notes { describes: true, ..Notes::default() }, Summary::new(layer, &*inner, given.start));
        Ok(Self { layer, inner, notes, position: Position::default(), warnings: Vec::new(), summary })
    }

    /// Takes the next flit or frame that `side` has sent, byte 0 first. `message_bits` is for a TL flit, with the lower half's
    /// as bit 0. A broken rule is no error: the observation has it.
    pub fn observe(&mut self, side: Side, bytes: &[u8], message_bits: u8) -> Result<Observation<'_>, Error> {
        self.layer.check_length(bytes)?;
        check_message_bits(self.layer, message_bits)?;
        self.take(Position::default(), side, bytes, message_bits);
        Ok(self.latest())
    }

    /// What [`observe`](Self::observe) gave last.
    #[doc(hidden)] // For the C library.
    pub fn latest(&self) -> Observation<'_> {
        Observation::of(self, None)
    }

    /// Its length has been checked.
    pub(super) fn take(&mut self, position: Position, side: Side, bytes: &[u8], message_bits: u8) {
        self.position = Position { index: self.summary.count, side, ..position };
        self.notes.clear();
        self.inner.observe(side, bytes, message_bits, &mut self.notes);
        self.summary.add(&self.position, &self.notes.violations);
    }

    /// Tells it that an end starts afresh, as after its link has been down.
    pub fn reset(&mut self, side: Side) {
        self.inner.on_reset(side);
    }

    /// Of all that it has been shown.
    pub fn summary(&self) -> Summary {
        self.summary.clone().with(&self.notes, self.inner.is_unfinished())
    }
}

pub(super) fn check_message_bits(layer: &Layer, message_bits: u8) -> Result<(), Error> {
    match if layer.shape == Shape::TlFlit { 3 } else { 0 } {
        most if message_bits <= most => Ok(()),
        _ => Err(refusal(format!("the message bits are {message_bits}"), "a TL flit has two, and anything else none")),
    }
}
