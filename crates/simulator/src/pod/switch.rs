//! A switch, which the engine runs as one component for each port and one for each reducer.
//!
//! A unit (a transaction or a frame, depending on the fabric) is charged to the buffer of its ingress port, crosses the
//! crossbar in a fixed time, and waits in a queue at its egress port. Once it has left, its credits take the same time
//! to get back to the ingress port.

pub mod crossbar;
mod egress;
pub mod faults;
pub mod port;
pub mod reducer;
