//! The two ends of a monitored link, and what a monitor is told about its stream.

/// Which end of a link has sent something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Side {
    /// The end that hex text marks with `>`.
    Near,
    /// The end that hex text marks with `<`.
    Far,
}

impl Side {
    #[must_use]
    pub(crate) fn other(self) -> Self {
        if self == Self::Near { Self::Far } else { Self::Near }
    }
}

/// Where in a link's life a stream begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// The stream begins with a whole flit or frame that continues nothing earlier, or at reset if it shows that.
    #[default]
    Auto,
    /// The stream begins with the first thing that each end sent, so every rule can be judged.
    Reset,
    /// The stream may begin anywhere. Nothing is decoded until only one framing is possible.
    MidStream,
}

/// The options of a monitor: what it is told about its stream in advance.
#[derive(Clone, Copy, Debug, Default)]
pub struct MonitorOptions {
    pub start: Start,
    /// Whether bit errors and lost transactions are to be expected.
    pub lossy: bool,
    /// Whether the payload of a data link's flits may be any bytes, and so is not decoded.
    pub opaque: bool,
    /// Whether the monitor infers the network header's format from the first frame.
    pub guesses_header: bool,
}
