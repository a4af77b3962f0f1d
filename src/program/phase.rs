//! The phases into which a program's operations are sorted.

/// The phases of a program's statistics, in the order in which [`info`](super::info) names them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Load,
    Store,
    Atomic,
    Copy,
    Fence,
    Flag,
}
