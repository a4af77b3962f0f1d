//! What the reader dropped, guessed or restored, and how often.

use std::collections::BTreeMap;

use flitwise_base::support::text::counted;
use flitwise_base::units::Picos;

/// One kind of thing that the reader found. [`Findings::sentence`] says what each means, and a run reports them in this
/// order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Finding {
    GuessedWait,
    UntimedCompute,
    CommunicationAsCompute,
    CallWithoutKernel,
    MissingDependency,
    RemoteMemory,
    Priority,
    RestoredWait,
    SharedWait,
    HostWait,
    UnprofiledCall,
    SizeFromTensors,
    UnevenAllToAll,
    UnnamedRoot,
    UntypedOperations,
    LoneMember,
    CutDefinitions,
}

impl Finding {
    /// Returns whether the finding may change the result, and so is a warning. The others are routine, and are notes.
    fn is_warning(self) -> bool {
        matches!(
            self,
            Self::GuessedWait
                | Self::UntimedCompute
                | Self::CommunicationAsCompute
                | Self::CallWithoutKernel
                | Self::MissingDependency
                | Self::RemoteMemory
                | Self::Priority
        )
    }
}

/// Counts each kind of finding over all the files that were read.
#[derive(Clone, Default)]
pub struct Findings {
    counts: BTreeMap<Finding, u64>,
    /// The recorded time of the kernels that communicate but are typed as compute.
    mistyped_time: Picos,
    /// The name of one of those kernels.
    pub mistyped_name: String,
}

impl Findings {
    pub fn add(&mut self, finding: Finding, count: u64) {
        if count > 0 {
            *self.counts.entry(finding).or_default() += count;
        }
    }

    pub fn add_mistyped_kernel(&mut self, name: &str, time: Picos) {
        self.add(Finding::CommunicationAsCompute, 1);
        self.mistyped_time = self.mistyped_time + time;
        if self.mistyped_name.is_empty() {
            self.mistyped_name = name.split(['(', '<']).next().unwrap_or(name).chars().take(80).collect();
        }
    }

    pub fn count(&self, finding: Finding) -> u64 {
        self.counts.get(&finding).copied().unwrap_or(0)
    }

    pub fn warnings(&self) -> impl Iterator<Item = String> {
        let warnings = self.counts.iter().filter(|(finding, _)| finding.is_warning());
        warnings.map(|(&finding, &count)| self.sentence(finding, count))
    }

    pub fn notes(&self) -> impl Iterator<Item = String> {
        let notes = self.counts.iter().filter(|(finding, _)| !finding.is_warning());
        notes.map(|(&finding, &count)| self.sentence(finding, count))
    }

    fn sentence(&self, finding: Finding, count: u64) -> String {
        let calls = counted(count, "communication call");
        let collectives = counted(count, "collective");
        let kernels = counted(count, "kernel");
        let nodes = counted(count, "node");
        match finding {
            Finding::GuessedWait => format!(
                "the capture does not show what waits for {}, so each is taken to block the next kernel; the time \
                 \"if fully overlapped\" is the other bound",
                counted(count, "communication kernel")
            ),
            Finding::UntimedCompute => format!(
                "no time is spent on {} with no `duration_micros`, `num_ops` or `tensor_size`",
                counted(count, "compute node")
            ),
            Finding::CommunicationAsCompute => format!(
                "the trace types {} as compute, such as {}; the recorded time of {} is replayed whatever the fabric",
                counted(count, "communication kernel"),
                self.mistyped_name,
                self.mistyped_time
            ),
            Finding::CallWithoutKernel => {
                format!("the capture has no kernel for {calls} of the host, so that traffic is left out")
            }
            Finding::MissingDependency => {
                format!("dependencies on nodes that are not in their file are ignored, {count} in all")
            }
            Finding::RemoteMemory => format!(
                "remote memory, used by {nodes}, takes the time of local memory and puts no traffic on the fabric, \
                 since the trace does not say where it is"
            ),
            Finding::Priority => format!("the `comm_priority` of {nodes} is ignored"),
            Finding::RestoredWait => format!(
                "the waits for {} come from the capture's streams, tensors and wait records",
                counted(count, "communication kernel")
            ),
            Finding::SharedWait => format!(
                "the wait for {} is taken to come with that for an earlier one; the time \"if fully overlapped\" \
                 has it only where the result is used",
                counted(count, "all-reduce")
            ),
            Finding::HostWait => format!(
                "the host waits for {} of the device's memory, in place of the time that was recorded for that",
                counted(count, "read")
            ),
            Finding::UnprofiledCall => {
                format!("the steps that the profiler did not time, with {calls}, are left out")
            }
            Finding::SizeFromTensors => format!(
                "for {kernels} the size is that of the recorded input, since `comm_size` is 0 or counts the output too"
            ),
            Finding::UnevenAllToAll => format!(
                "the ranks' sizes differ in {}; each rank scatters its own input equally among its group",
                counted(count, "all-to-all")
            ),
            Finding::UnnamedRoot => format!("the lowest rank is taken as the root of {collectives}"),
            Finding::UntypedOperations => {
                format!("for {nodes} with no `op_type`, `num_ops` is taken to count multiply-adds")
            }
            Finding::LoneMember => format!("nothing is moved by {collectives} in groups of one rank"),
            Finding::CutDefinitions => {
                format!("the list of groups is cut short in {}, and is used as far as it goes", counted(count, "file"))
            }
        }
    }
}
