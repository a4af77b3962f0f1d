//! The configuration of a MAC.

use flitwise_base::coding::pcs::Mode;
use flitwise_base::units::Picos;

use crate::CLASSES;
use crate::ethernet::line::Line;
use crate::ethernet::{cbfc, llr, pfc};

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Whether packets are encoded as bytes, as `wire` fidelity needs.
    pub wire: bool,
    pub line: Line,
    /// The layout of the PCS, if the link has a Reed-Solomon code.
    pub pcs: Option<Mode>,
    /// The time that the FEC takes to gather its interleaved codewords, which is a part of the line's delay.
    pub fec_gather_time: Picos,
    /// How long the link may be without a signal before it counts as down.
    pub link_down_delay: Picos,
    pub llr: Option<llr::Config>,
    pub flow_control: FlowConfig,
    /// The delay from a pause frame arriving to the MAC obeying it.
    pub pfc_reaction: Picos,
    /// Whether a frame is passed on as soon as it begins to arrive.
    pub cut_through: bool,
    /// The scheduler's weight for each class.
    pub weights: [u8; CLASSES],
}

impl Config {
    /// Returns the configuration with the lanes divided by `factor`. A slow port cannot cut through to a fast one.
    pub(super) fn narrowed(self, factor: u64) -> Self {
        let llr = self.llr.map(|llr| llr::Config { replay_timer: llr.replay_timer * factor, ..llr });
        let line = self.line.narrowed(factor, self.fec_gather_time * (factor - 1));
        Self { line, llr, cut_through: self.cut_through && factor == 1, ..self }
    }
}

/// The kind of flow control on a link, and the buffers that it protects.
#[derive(Clone, Copy, Debug)]
pub enum FlowConfig {
    /// Credit-based flow control, with the credits that this end and its partner advertise.
    Cbfc { local: cbfc::Grant, partner: cbfc::Grant },
    /// Priority flow control, with the thresholds of this end's receive buffer.
    Pfc([pfc::Thresholds; CLASSES]),
}
