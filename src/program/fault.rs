//! How a call of a program fails.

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
    site: CallSite,
    cause: String,
}

/// Why an operation failed. It prints with the name that it has in a result, such as `decode_error`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// The address is not mapped, at the source or at the target. On ETH-X this is AXI's DECERR.
    DecodeError,
    /// The target does not permit this access from this source.
    ProtectionViolation,
    /// The target could not carry the access out. On ETH-X this is AXI's SLVERR, which also answers an access that is
    /// not permitted.
    TargetAbort,
    /// The target could not be reached, and the fabric gave up.
    Timeout,
    /// The data came back marked as bad.
    Poisoned,
    /// The call is invalid, for example out of bounds or misaligned. Nothing was sent.
    Misuse,
}

/// The name of a call, and where the program makes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct CallSite {
    pub name: &'static str,
    pub line: SourceLine,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct SourceLine {
    pub file: &'static str,
    pub number: u32,
}

impl CallSite {
    /// Makes the site of the nearest caller that is not marked `#[track_caller]`.
    #[track_caller]
    pub fn here(name: &'static str) -> Self {
        let caller = Location::caller();
        Self { name, line: SourceLine { file: caller.file(), number: caller.line() } }
    }

    pub fn fault(self, status: Status, cause: impl Into<String>) -> Fault {
        Fault { status, site: self, cause: cause.into() }
    }

    pub fn misuse(self, cause: impl Into<String>) -> Fault {
        self.fault(Status::Misuse, cause)
    }

    /// Makes the fault for a response from `target` that is not OKAY. If writes are `posted`, the response may be about
    /// an earlier write than this call's.
    pub fn fault_from_response(
        self,
        status: transaction::Status,
        target: transaction::EndpointId,
        posted: bool,
    ) -> Fault {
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
    /// Returns the kind of failure.
    pub fn status(&self) -> Status {
        self.status
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::DecodeError => "decode_error",
            Self::ProtectionViolation => "protection_violation",
            Self::TargetAbort => "target_abort",
            Self::Timeout => "timeout",
            Self::Poisoned => "poisoned",
            Self::Misuse => "misuse",
        })
    }
}

impl fmt::Display for CallSite {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "`{}` at {}:{}", self.name, self.line.file, self.line.number)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} failed: {}", self.site, self.cause)
    }
}

impl std::error::Error for Fault {}
