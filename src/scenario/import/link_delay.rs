//! Gives the links of a pod a delay that another simulator states as a time.

use flitwise_base::topology::keys as pod;

use super::output::Import;

/// The default switch's latency, pin to pin.
pub const SWITCH_NANOS: f64 = 250.0;
/// The limit of `link.module_latency`, which carries a delay that is too long for a cable.
pub const MAX_FLIGHT_NANOS: f64 = 250e3;
/// The delay of the default, copper cable.
const NANOS_PER_METRE: f64 = 4.6;
/// The limit of `link.cable`.
const MAX_CABLE_METRES: f64 = 1000.0;

/// Sets the keys that delay each link by `flight_nanos`. Returns the words for what carries that delay.
pub fn set(flight_nanos: f64, import: &mut Import) -> String {
    let metres = (flight_nanos / NANOS_PER_METRE * 1e3).round() / 1e3;
    if metres <= MAX_CABLE_METRES {
        import.set(&pod::LINK_CABLE, format!("{metres}m"));
        return format!("{metres} m of cable");
    }
    import.set(&pod::LINK_CABLE, "0m");
    import.set(&pod::LINK_MEDIUM, "optical");
    import.set(&pod::LINK_MODULE_LATENCY, format!("{}ns", (flight_nanos * 1e3).round() / 1e3));
    "`link.module_latency`, since no cable is that long".into()
}
