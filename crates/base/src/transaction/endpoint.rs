//! The numbering of a pod's endpoints.

/// The number of an accelerator or a memory node within its pod.
pub type EndpointId = u16;

/// The most accelerators and memory nodes in one pod. UALink's identifiers have ten bits.
pub const MAX_ACCELERATORS: u32 = 1024;
