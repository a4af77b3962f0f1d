use std::fmt;
use std::panic::Location;

use flitwise_base::transaction;

/// An operation that failed. It prints as the call, its place in the source, and the cause.
///
/// ```
/// # let execution = flitwise::run_program(&Default::default(), &Default::default(), async |pe| {
/// let fault = pe.load(pe.alloc::<u64>(1)?.on(0).at(1)).await.unwrap_err();
/// assert_eq!(fault.status(), flitwise::program::Status::Misuse);
/// # Ok(())
/// # })?;
/// # assert!(execution.run().problems().is_empty());
/// # Ok::<(), flitwise::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    status: Status,
    site: Site,
    cause: String,
}

/// Why an operation failed. It prints as a result names it, such as `decode_error`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// The address is not mapped, at the source or at the target. On ETH-X, AXI's DECERR.
    DecodeError,
    /// The target does not permit this access from this source.
    ProtectionViolation,
    /// The target could not carry it out. On ETH-X, AXI's SLVERR, which also answers what is not permitted.
    TargetAbort,
    /// The fabric gave up.
    Timeout,
    /// The data came back marked as bad.
    Poisoned,
    /// The call makes no sense, and nothing was sent: it is out of bounds or misaligned, say.
    Misuse,
}

/// A call in the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Site {
    call: &'static str,
    origin: Origin,
}

/// A file, and a line of it.
pub(super) type Origin = (&'static str, u32);

impl Site {
    #[track_caller]
    pub fn of(call: &'static str) -> Self {
        Self { call, origin: (Location::caller().file(), Location::caller().line()) }
    }

    pub fn from(self, origin: Option<Origin>) -> Self {
        Self { origin: origin.unwrap_or(self.origin), ..self }
    }

    pub fn fault(self, status: Status, cause: impl Into<String>) -> Fault {
        Fault { status, site: self, cause: cause.into() }
    }

    /// For a response from `target` that is not OKAY. A response may confirm `posted` writes before its own.
    pub fn answered(self, status: transaction::Status, target: transaction::EndpointId, posted: bool) -> Fault {
        let (status, answer) = match status {
            transaction::Status::DecodeError => {
                (Status::DecodeError, "answered with a decode error: it has not mapped the address")
            }
            transaction::Status::ProtectionViolation => {
                (Status::ProtectionViolation, "answered with a protection violation")
            }
            transaction::Status::Timeout | transaction::Status::Unreachable => {
                (Status::Timeout, "could not be reached, and the fabric gave up")
            }
            transaction::Status::Poisoned => (Status::Poisoned, "answered with data that was poisoned"),
            _ => (Status::TargetAbort, "answered with a target abort"),
        };
        let which = if posted { " (this write, or a posted one before it)" } else { "" };
        self.fault(status, format!("accelerator {target} {answer}{which}"))
    }
}

impl Fault {
    /// The kind of failure.
    pub fn status(&self) -> Status {
        self.status
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(
            ["decode_error", "protection_violation", "target_abort", "timeout", "poisoned", "misuse"][*self as usize],
        )
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "`{}` at {}:{}", self.call, self.origin.0, self.origin.1)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} failed: {}", self.site, self.cause)
    }
}

impl std::error::Error for Fault {}
