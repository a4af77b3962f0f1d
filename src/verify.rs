//! A reference model for hardware: the simulator's own codecs and state machines, without the simulator.
//!
//! A [`Monitor`] decodes and checks the flits or frames that it is given, and a [`Stream`] feeds monitors from a file.
//! A [`Partner`] is one end of a link, which a test bench clocks.
//!
//! ```
//! use flitwise::verify::{Monitor, Partner, Setup, Side};
//!
//! let setup = Setup::default();
//! let mut ends = [Partner::new("ualink-dl", 1, &setup)?, Partner::new("ualink-dl", 2, &setup)?];
//! let mut monitor = Monitor::new("ualink-dl", &setup)?;
//! ends[0].write(2, 0x1000, b"hello")?;
//! while ends[0].poll().is_none() {
//!     for (from, side) in [Side::Near, Side::Far].into_iter().enumerate() {
//!         let Some((flit, _)) = ends[from].tick()? else { continue };
//!         assert!(monitor.observe(side, &flit, 0)?.violations().is_empty());
//!         ends[1 - from].receive(&flit, 0)?;
//!     }
//! }
//! assert_eq!(ends[1].peek(0x1000, 5)?, b"hello");
//! # Ok::<(), flitwise::Error>(())
//! ```

mod capture;
mod codewords;
mod hex;
mod layer;
mod monitor;
mod observation;
mod partner;
mod stream;
mod summary;
mod vectors;

use flitwise_base::config::Diagnostic;
pub use flitwise_protocol::Violation;
use flitwise_protocol::monitor::MonitorOptions;
pub use flitwise_protocol::monitor::{Kind, Side, Start, Transaction};

pub use self::codewords::correct_rs544;
pub use self::layer::{layers, seal};
pub use self::monitor::Monitor;
pub use self::observation::Observation;
pub use self::partner::{Fault, Partner};
pub use self::stream::Stream;
pub use self::summary::Summary;
pub use self::vectors::Vectors;
use crate::scenario::{Error, Scenario};

/// The Lua source of a Wireshark dissector for captures of UALink and SUE.
pub const DISSECTOR: &str = include_str!("../assets/flitwise.lua");

/// The settings of a link that its bytes do not show, and the options for reading a stream of them.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    scenario: Scenario,
    given: MonitorOptions,
    readmemh: bool,
}

impl Setup {
    /// Takes the protocol's settings from a scenario. The scenario's protocol variants can then be named as layers. Its
    /// workloads, faults and vendors are not used.
    #[must_use]
    pub fn scenario(self, scenario: Scenario) -> Self {
        Self { scenario, ..self }
    }

    /// Sets where in a link's life the stream begins.
    #[must_use]
    pub fn start(self, start: Start) -> Self {
        Self { given: MonitorOptions { start, ..self.given }, ..self }
    }

    /// Sets whether bit errors and lost transactions are expected, and so break no rule.
    #[must_use]
    pub fn lossy(self, lossy: bool) -> Self {
        Self { given: MonitorOptions { lossy, ..self.given }, ..self }
    }

    /// Sets whether the TL flits in UALink's DL flits may be any bytes, and so are not decoded.
    #[must_use]
    pub fn opaque(self, opaque: bool) -> Self {
        Self { given: MonitorOptions { opaque, ..self.given }, ..self }
    }

    /// Sets whether a line of hex text is one number, with byte 0 last, as Verilog's `$readmemh` reads it.
    #[must_use]
    pub fn readmemh(self, readmemh: bool) -> Self {
        Self { readmemh, ..self }
    }
}

/// Makes an error that refers to no line of a file.
fn input_error(cause: impl Into<String>, remedy: impl Into<String>) -> Error {
    Diagnostic::new(cause, remedy).into()
}
