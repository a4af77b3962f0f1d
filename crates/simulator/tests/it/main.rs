//! Tests that run real fabrics.
//!
//! They are not unit tests, because the simulator is generic over the fabric. Unit tests would compile it again for
//! each fabric, whereas these tests link the library's copies.

mod fabrics;
mod pod;
mod simulation;
mod testing;
