//! The layers at which a stream can be decoded and checked, and how a scenario configures one.

use std::ops::Deref;
use std::sync::LazyLock;

use flitwise_base::support::text::is_same_name;
use flitwise_protocol::StreamLayer;
use flitwise_protocol::ethernet::{CapturedUnit, MIN_FRAME};
pub use flitwise_protocol::stream_layer::StreamFormat;
use flitwise_simulator::fabrics::{PROTOCOLS, Protocol};

use super::{Setup, codewords, input_error};
use crate::scenario::Error;
use crate::study::Experiment;

/// The most bytes that a frame or a packet can have.
pub const MAX_BYTES: usize = 16_384;
const TL_FLIT_BYTES: usize = 64;
/// The bytes of each flit of a layer whose shape is [`StreamFormat::Flits`].
const SHORT_FLIT_BYTES: usize = 16;

/// A layer, with the fabric whose keys configure it. It dereferences to the layer's description.
pub struct Layer {
    /// The name of the fabric.
    pub fabric: &'static str,
    description: &'static StreamLayer,
}

/// The layer of FEC codewords, which belongs to no one fabric.
static RS544: StreamLayer = StreamLayer {
    name: "rs544",
    format: StreamFormat::Codeword,
    basis: "specified",
    monitor: |_, given| Some(Box::new(codewords::CodewordMonitor(given))),
    negative_vectors: |_| Some(codewords::negative_vectors()),
    seal: |codeword| {
        codewords::seal(codeword);
        true
    },
};

/// The layers of every built-in fabric, and then that of codewords.
pub static LAYERS: LazyLock<Vec<Layer>> = LazyLock::new(|| {
    let mut layers = Vec::new();
    for protocol in PROTOCOLS {
        layers.extend(protocol.layers.iter().map(|description| Layer { fabric: protocol.name, description }));
    }
    layers.push(Layer { fabric: PROTOCOLS[0].name, description: &RS544 });
    layers
});

/// Returns the names of the built-in layers.
///
/// ```
/// assert!(flitwise::verify::layers().any(|name| name == "ualink-tl"));
/// ```
pub fn layers() -> impl Iterator<Item = &'static str> {
    LAYERS.iter().map(|layer| layer.name)
}

/// Fills in the check bytes of a DL flit or an RS(544,514) codeword, or the FCS of a frame.
pub fn seal(layer: &str, bytes: &mut [u8]) -> Result<(), Error> {
    let layer = Layer::find(layer, &Setup::default())?;
    layer.check_length(bytes)?;
    if !(layer.seal)(bytes) {
        let cause = format!("this {} of {} has no check of its own", layer.noun(), layer.name);
        return Err(input_error(cause, "leave it as it is"));
    }
    Ok(())
}

impl Deref for Layer {
    type Target = StreamLayer;

    fn deref(&self) -> &StreamLayer {
        self.description
    }
}

impl Layer {
    /// Returns the layer that crosses a fabric's links, if it has one.
    pub fn of(fabric: &str) -> Option<&'static Self> {
        LAYERS.iter().find(|layer| layer.fabric == fabric && layer.format != StreamFormat::TlFlit)
    }

    /// Finds a layer by its own name, by that of its fabric, or by that of a variant of its fabric.
    pub fn find(name: &str, setup: &Setup) -> Result<&'static Self, Error> {
        if let Some(layer) = LAYERS.iter().find(|layer| is_same_name(layer.name, name)) {
            return Ok(layer);
        }
        let remedy = format!("choose from {}", layers().collect::<Vec<_>>().join(", "));
        let Ok(scenario) = setup.scenario.for_fabric(Some(name)) else {
            return Err(input_error(format!("{name:?} is neither a layer nor a variant of the scenario"), remedy));
        };
        let protocol = scenario.protocol;
        let has_none =
            || input_error(format!("{} has no layer that can be decoded or checked", protocol.title), remedy);
        Self::of(protocol.name).ok_or_else(has_none)
    }

    /// Configures the fabric of this layer, which the user has called `name`.
    ///
    /// If `name` is the layer's own and the scenario's fabric has the layer, that fabric is taken, even if it is a
    /// variant. The scenario's workloads, faults and vendors play no part.
    pub fn configure(&self, name: &str, setup: &Setup) -> Result<Experiment, Error> {
        let mut scenario = setup.scenario.clone();
        for prefix in ["workload.", "mix.", "fault.", "vendor.", "fidelity"] {
            scenario = scenario.without(prefix);
        }
        let scenario = scenario.or(&[("fidelity", "wire"), ("workload.pattern", "pair")]);
        let as_given = scenario.for_fabric(None)?;
        Experiment::new(if !layers().any(|layer| is_same_name(layer, name)) {
            scenario.for_fabric(Some(name))?
        } else if self.is_part_of(as_given.protocol) {
            as_given
        } else {
            scenario.for_fabric(Some(self.fabric))?
        })
    }

    /// Returns whether a protocol has this layer. Every protocol with DL flits has the layer of TL flits above them.
    fn is_part_of(&self, protocol: Protocol) -> bool {
        let has_dl_flits = protocol.layers.iter().any(|layer| matches!(layer.format, StreamFormat::DlFlit(_)));
        protocol.name == self.fabric || self.format == StreamFormat::TlFlit && has_dl_flits
    }

    /// Returns the word for one item of the layer's stream.
    pub fn noun(&self) -> &'static str {
        match self.format {
            StreamFormat::Frame => "frame",
            StreamFormat::Codeword => "codeword",
            StreamFormat::TlFlit | StreamFormat::DlFlit(_) | StreamFormat::Flits => "flit",
        }
    }

    /// Refuses an item of a length that the layer cannot have.
    pub fn check_length(&self, bytes: &[u8]) -> Result<(), Error> {
        let len = bytes.len();
        let fits = match self.format {
            StreamFormat::TlFlit => len == TL_FLIT_BYTES,
            StreamFormat::DlFlit(flit_bytes) => len == flit_bytes,
            StreamFormat::Flits => {
                len.is_multiple_of(SHORT_FLIT_BYTES) && (SHORT_FLIT_BYTES..=MAX_BYTES).contains(&len)
            }
            StreamFormat::Codeword => len == codewords::BYTES,
            StreamFormat::Frame => match CapturedUnit::of(bytes) {
                CapturedUnit::Frame(_, frame) => (MIN_FRAME.into()..=MAX_BYTES).contains(&frame.len()),
                _ => true,
            },
        };
        if fits {
            return Ok(());
        }
        let lengths = match self.format {
            StreamFormat::TlFlit => format!("{TL_FLIT_BYTES} bytes"),
            StreamFormat::DlFlit(flit_bytes) => format!("{flit_bytes} bytes"),
            StreamFormat::Flits => format!("{SHORT_FLIT_BYTES} bytes, and several may come together"),
            StreamFormat::Codeword => "680 bytes, or 544 symbols with spaces between".into(),
            StreamFormat::Frame => "64 to 16,384 bytes with its pad and FCS, and an ordered set has 8".into(),
        };
        Err(input_error(format!("this {} has {len} bytes", self.noun()), format!("one of {} has {lengths}", self.name)))
    }
}
