//! The settings that are not the same for all the fabrics of a comparison.

use serde::Serialize;

use crate::scenario::PROTOCOLS;
use crate::study::Setting;
use crate::study::figures::Parts;
use flitwise_base::units::{BitRate, Picos};

#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    /// A key, or what keys come to.
    pub name: String,
    /// By fabric, where it has one.
    pub values: Vec<Option<Valued>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Valued {
    pub value: String,
    pub basis: &'static str,
}

/// Keys that name the row, or that the rows for the port rate and the FEC stand for.
const NOT_LISTED: [&str; 3] = ["pod.fabric", "link.rate", "link.fec"];

type Row<'a> = (&'a Parts, &'a [Setting]);

impl Difference {
    pub fn all(rows: &[Row]) -> Vec<Self> {
        let basis_of = |settings: &[Setting], is_own: fn(&str) -> bool| {
            let bases = Vec::from_iter(settings.iter().filter(|own| is_own(&own.key)).map(|own| own.basis));
            bases.iter().find(|&&basis| basis == "assumed").or(bases.first()).copied().unwrap_or("assumed")
        };
        let derived = |name: &str, is_own: fn(&str) -> bool, value: fn(&Parts) -> String| {
            let valued =
                |&(parts, settings): &Row| Some(Valued { value: value(parts), basis: basis_of(settings, is_own) });
            Self { name: name.into(), values: rows.iter().map(valued).collect() }
        };
        let mut all = vec![
            derived("port rate", |key| key == "link.rate", |parts| BitRate((parts.port_gbps * 1e9) as u64).to_string()),
            derived("FEC", |key| ["link.fec", "ualink-128g.lanes"].contains(&key), |parts| parts.fec_name().into()),
            derived("delay of a link", is_link_delay, |parts| rounded(parts.link_delay)),
            derived("delay of a stack", is_stack_delay, |parts| rounded(parts.stack_delay)),
        ];
        for Setting { key, .. } in rows.iter().flat_map(|(_, settings)| *settings) {
            let is_listed = !NOT_LISTED.contains(&key.as_str()) && !is_link_delay(key) && !is_stack_delay(key);
            if is_listed && all.iter().all(|known| known.name != *key) {
                let valued = |(_, settings): &Row| {
                    settings
                        .iter()
                        .find(|own| own.key == *key)
                        .map(|own| Valued { value: own.text(), basis: own.basis })
                };
                all.push(Self { name: key.clone(), values: rows.iter().map(valued).collect() });
            }
        }
        let text = |own: &Option<Valued>| own.as_ref().map(|own| own.value.clone());
        all.retain(|Self { values, .. }| values.iter().any(|own| text(own) != text(&values[0])));
        all
    }
}

fn rounded(delay: Picos) -> String {
    Picos((delay.0 + 50) / 100 * 100).to_string()
}

fn is_link_delay(key: &str) -> bool {
    PROTOCOLS.iter().any(|protocol| protocol.delays.0 == key)
}

fn is_stack_delay(key: &str) -> bool {
    PROTOCOLS.iter().any(|protocol| protocol.delays.1.contains(&key))
}
