//! A parallel discrete-event scheduler, which runs components one window of time after another. It knows no protocol.
//!
//! Every message takes at least one window to arrive (the window is the lookahead). Within a window a component
//! therefore cannot hear from another, and runs alone on its own small state. Messages are read in the order of
//! (time, sender), so neither the length of the window nor the number of threads changes what a component sees.

mod barrier;
mod channel;
mod component;
mod exchange;
mod scheduler;
#[cfg(test)]
mod tests;
mod worker;

pub use self::channel::Channel;
pub use self::component::{Address, Component, Inbox, Progress, Window};
pub use self::scheduler::{MAX_WINDOW, Scheduler};
