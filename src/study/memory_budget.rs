//! The memory that the process may use, and how the runs of a study share it.

use std::fmt;
use std::sync::{Arc, Condvar, LazyLock, Mutex, PoisonError};

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// A need below this is taken to fit, so that small runs need not ask the system for its limits.
const MIN_CHECKED_BYTES: u64 = 128 << 20;

/// The share of a limit on address space that data can fill. The rest goes to code, to stacks, and to what the
/// allocator has reserved and does not use.
#[cfg(unix)]
const USABLE_ADDRESS_SPACE: f64 = 0.8;

static LIMIT: LazyLock<Option<Limit>> =
    LazyLock::new(|| system_limits().into_iter().chain(resource_limit()).min_by_key(|limit| limit.bytes));

/// A limit on the memory of the process.
#[derive(Clone, Copy)]
pub struct Limit {
    bytes: u64,
    /// What sets the limit.
    source: &'static str,
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} leaves room for {}", self.source, describe_bytes(self.bytes))
    }
}

/// Returns the lowest limit on the memory of the process, if `bytes` are more than it allows.
pub fn exceeded_limit(bytes: u64) -> Option<Limit> {
    if bytes < MIN_CHECKED_BYTES {
        return None;
    }
    LIMIT.filter(|limit| bytes > limit.bytes)
}

/// Lists the machine's memory and the limit of the process's control group, as far as the system tells them.
fn system_limits() -> Vec<Limit> {
    let Ok(mut system) = System::new() else { return Vec::new() };
    system.refresh_memory();
    let mut limits = vec![Limit { bytes: system.total_memory(), source: "this machine" }];
    if let Ok(pid) = sysinfo::get_current_pid() {
        _ = system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, ProcessRefreshKind::nothing());
        if let Some(group) = system.process(pid).and_then(sysinfo::Process::cgroup_limits) {
            limits.push(Limit { bytes: group.total_memory, source: "the control group of this process" });
        }
    }
    limits.retain(|limit| limit.bytes > 0);
    limits
}

#[cfg(unix)]
fn resource_limit() -> Option<Limit> {
    let soft_limit = |resource: rlimit::Resource| resource.get_soft().ok().filter(|&bytes| bytes != rlimit::INFINITY);
    let bytes = [rlimit::Resource::AS, rlimit::Resource::DATA].into_iter().filter_map(soft_limit).min()?;
    Some(Limit { bytes: (bytes as f64 * USABLE_ADDRESS_SPACE) as u64, source: "the `ulimit` of this process" })
}

#[cfg(not(unix))]
fn resource_limit() -> Option<Limit> {
    None
}

/// Writes an estimate of memory for a sentence.
pub fn describe_bytes(bytes: u64) -> String {
    match bytes as f64 / 1e9 {
        gigabytes @ 100.0.. => format!("{gigabytes:.0} GB"),
        gigabytes @ 1.0.. => format!("{gigabytes:.1} GB"),
        gigabytes => format!("{:.0} MB", 1e3 * gigabytes),
    }
}

/// The memory that the runs of one study have reserved. Its clones share one account.
#[derive(Clone, Default)]
pub struct MemoryBudget(Arc<Account>);

#[derive(Default)]
struct Account {
    reserved: Mutex<u64>,
    released: Condvar,
}

/// The memory of one run. Dropping it lets waiting runs start.
pub struct Reservation {
    account: Arc<Account>,
    bytes: u64,
}

impl MemoryBudget {
    /// Waits until `bytes` fit beside what is reserved, or until nothing else is.
    pub fn reserve(&self, bytes: u64) -> Reservation {
        let must_wait = |reserved: &mut u64| *reserved > 0 && exceeded_limit(reserved.saturating_add(bytes)).is_some();
        let reserved = self.0.reserved.lock().unwrap_or_else(PoisonError::into_inner);
        let mut reserved = self.0.released.wait_while(reserved, must_wait).unwrap_or_else(PoisonError::into_inner);
        *reserved = reserved.saturating_add(bytes);
        Reservation { account: Arc::clone(&self.0), bytes }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut reserved = self.account.reserved.lock().unwrap_or_else(PoisonError::into_inner);
        *reserved = reserved.saturating_sub(self.bytes);
        self.account.released.notify_all();
    }
}
