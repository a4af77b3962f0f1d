//! The register of layers, and how a scenario settles one.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Setup, codewords, refusal};
use crate::scenario::{Error, Protocol};
use crate::study::Experiment;
use flitwise_base::support::text::is_same_name;
use flitwise_protocol::ethernet::{self, Piece};
use flitwise_protocol::monitor::{Given, Monitor, NegativeVector};
use flitwise_protocol::ualink::pcie::Flit256;
use flitwise_protocol::ualink::{Flit640, Format};
use flitwise_protocol::{eth_x, ethlink, nvlink, sue, ualink};

pub struct Layer {
    pub name: &'static str,
    /// Whose settings it has.
    pub fabric: &'static str,
    pub shape: Shape,
    /// Of its layouts.
    pub basis: &'static str,
    /// Each is given what the ends have agreed on, and gives `None` if that makes no sense.
    pub monitor: fn(&Value, Given) -> Option<Box<dyn Monitor>>,
    pub negative_vectors: fn(&Value) -> Option<Vec<NegativeVector>>,
}

/// What one line of hex holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    TlFlit,
    /// Of so many bytes.
    DlFlit(usize),
    /// One or more of 16 B.
    Flits,
    Frame,
    Codeword,
}

/// No frame or packet is longer.
pub const MAX_BYTES: usize = 16_384;

fn read<A: DeserializeOwned>(agreement: &Value) -> Option<A> {
    A::deserialize(agreement).ok()
}

pub static LAYERS: [Layer; 8] = [
    Layer {
        name: "ualink-tl",
        fabric: "ualink",
        shape: Shape::TlFlit,
        basis: "specified, but for byte order",
        monitor: |own, given| Some(read::<ualink::LinkParameters>(own)?.tl_monitor(given)),
        negative_vectors: |_| Some(ualink::negative_vectors::of_tl()),
    },
    Layer {
        name: "ualink-dl",
        fabric: "ualink",
        shape: Shape::DlFlit(640),
        basis: "specified, but for byte order",
        monitor: |own, given| Some(read::<ualink::LinkParameters>(own)?.dl_monitor::<Flit640>(given)),
        negative_vectors: |_| Some(ualink::negative_vectors::of_dl::<Flit640>()),
    },
    Layer {
        name: "ualink-128g",
        fabric: "ualink-128g",
        shape: Shape::DlFlit(256),
        basis: "assumed, but for the TL and PCIe's flit",
        monitor: |own, given| Some(read::<ualink::LinkParameters>(own)?.dl_monitor::<Flit256>(given)),
        negative_vectors: |_| Some(ualink::negative_vectors::of_dl::<Flit256>()),
    },
    Layer {
        name: "nvlink",
        fabric: "nvlink",
        shape: Shape::Flits,
        basis: "assumed",
        monitor: |own, given| read::<nvlink::LinkParameters>(own)?.monitor(given),
        negative_vectors: |own| Some(nvlink::negative_vectors(&read(own)?)),
    },
    Layer {
        name: "sue",
        fabric: "sue",
        shape: Shape::Frame,
        basis: "specified for the link and the reliability header, and otherwise assumed",
        monitor: |own, given| read::<sue::LinkParameters>(own)?.monitor(given),
        negative_vectors: |own| Some(sue::negative_vectors(&read(own)?)),
    },
    Layer {
        name: "eth-x",
        fabric: "eth-x",
        shape: Shape::Frame,
        basis: "specified for the link, and otherwise assumed",
        monitor: |own, given| read::<eth_x::LinkParameters>(own)?.monitor(given),
        negative_vectors: |own| Some(eth_x::negative_vectors(&read(own)?)),
    },
    Layer {
        name: "ethlink",
        fabric: "ethlink",
        shape: Shape::Frame,
        basis: "specified for the link, and otherwise assumed",
        monitor: |own, given| read::<ethlink::LinkParameters>(own)?.monitor(given),
        negative_vectors: |own| Some(ethlink::negative_vectors(&read(own)?)),
    },
    Layer {
        name: "rs544",
        fabric: "ualink",
        shape: Shape::Codeword,
        basis: "specified",
        monitor: |_, given| Some(Box::new(codewords::Codewords(given))),
        negative_vectors: |_| Some(codewords::negative_vectors()),
    },
];

/// The names of the built-in layers.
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
    match (layer.shape, Piece::of(bytes)) {
        (Shape::DlFlit(640), _) => Flit640::seal(bytes),
        (Shape::DlFlit(_), _) => Flit256::seal(bytes),
        (Shape::Codeword, _) => codewords::seal(bytes),
        (Shape::Frame, Piece::Frame(_, frame)) => {
            let (mut frame, start) = (frame[..frame.len() - 4].to_vec(), bytes.len() - frame.len());
            ethernet::seal(&mut frame);
            bytes[start..].copy_from_slice(&frame);
        }
        _ => {
            return Err(refusal(
                format!("this {} of {} has no check of its own", layer.noun(), layer.name),
                "leave it as it is",
            ));
        }
    }
    Ok(())
}

impl Layer {
    /// That of a fabric's links.
    pub fn of(fabric: &str) -> Option<&'static Self> {
        LAYERS.iter().find(|layer| layer.fabric == fabric && layer.shape != Shape::TlFlit)
    }

    /// By its own name, its fabric's, or that of a variant of its fabric.
    pub fn find(name: &str, setup: &Setup) -> Result<&'static Self, Error> {
        let own = LAYERS.iter().find(|layer| is_same_name(layer.name, name));
        own.or_else(|| Self::of(setup.scenario.layered(Some(name)).ok()?.protocol.name)).ok_or_else(|| {
            let remedy = format!("choose from {}", Vec::from_iter(layers()).join(", "));
            refusal(format!("{name:?} is neither a layer nor a variant of the scenario"), remedy)
        })
    }

    /// The fabric for the layer called `name`. A built-in layer has the scenario's own, if that is a variant of it.
    pub fn settle(&self, name: &str, setup: &Setup) -> Result<Experiment, Error> {
        let own = ["workload.", "mix.", "fault.", "vendor.", "fidelity"];
        let scenario = own.iter().fold(setup.scenario.clone(), |scenario, start| scenario.without(start));
        let scenario = scenario.or(&[("fidelity", "wire"), ("workload.pattern", "pair")]);
        let (chosen, is_built_in) = (scenario.layered(None)?, layers().any(|own| is_same_name(own, name)));
        let has_tl = |protocol: &Protocol| self.shape == Shape::TlFlit && protocol.tables.contains(&"ualink");
        Experiment::new(match is_built_in {
            true if chosen.protocol.name == self.fabric || has_tl(chosen.protocol) => chosen,
            true => scenario.layered(Some(self.fabric))?,
            false => scenario.layered(Some(name))?,
        })
    }

    pub fn noun(&self) -> &'static str {
        match self.shape {
            Shape::Frame => "frame",
            Shape::Codeword => "codeword",
            _ => "flit",
        }
    }

    pub fn check_length(&self, bytes: &[u8]) -> Result<(), Error> {
        let len = bytes.len();
        let (fits, wanted) = match self.shape {
            Shape::TlFlit => (len == 64, "64 bytes"),
            Shape::DlFlit(own) => (len == own, if own == 640 { "640 bytes" } else { "256 bytes" }),
            Shape::Flits => {
                (len.is_multiple_of(16) && (16..=MAX_BYTES).contains(&len), "16 bytes, and several may come together")
            }
            Shape::Codeword => (len == codewords::BYTES, "680 bytes, or 544 symbols with spaces between"),
            Shape::Frame => {
                let fits =
                    !matches!(Piece::of(bytes), Piece::Frame(_, frame) if !(64..=MAX_BYTES).contains(&frame.len()));
                (fits, "64 to 16,384 bytes with its pad and FCS, and an ordered set has 8")
            }
        };
        if fits {
            Ok(())
        } else {
            Err(refusal(format!("this {} has {len} bytes", self.noun()), format!("one of {} has {wanted}", self.name)))
        }
    }
}
