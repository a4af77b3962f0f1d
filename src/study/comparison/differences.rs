//! The settings that are not the same for all the fabrics of a comparison.

use flitwise_base::config::{Basis, Role};
use flitwise_base::topology::keys as pod;
use flitwise_base::units::{BitRate, Picos};
use flitwise_protocol::hardware::link;
use serde::Serialize;

use crate::study::experiment::Setting;
use crate::study::figures::HardwareFigures;

/// One row of the table of differences. This type and [`ValueWithBasis`] are the JSON format, field for field.
#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    /// The name of a key, or of a figure that follows from several keys.
    pub name: String,
    /// The value for each fabric, or `None` where a fabric has no such key.
    pub values: Vec<Option<ValueWithBasis>>,
}

/// One fabric's value in a [`Difference`].
#[derive(Clone, Debug, Serialize)]
pub struct ValueWithBasis {
    pub value: String,
    pub basis: Basis,
}

/// A row that stands for several keys, so that fabrics with different keys can be set side by side.
struct DerivedRow {
    name: &'static str,
    /// Says whether the row takes its basis from a setting.
    rests_on: fn(&Setting) -> bool,
    value: fn(&HardwareFigures) -> String,
}

const DERIVED_ROWS: [DerivedRow; 4] = [
    DerivedRow {
        name: "port rate",
        rests_on: |setting| setting.is(&pod::LINK_RATE),
        value: |hardware| BitRate((hardware.port_gbps * 1e9) as u64).to_string(),
    },
    DerivedRow {
        name: "FEC",
        rests_on: |setting| setting.has_role(|role| matches!(role, Role::DecidesFec)),
        value: |hardware| hardware.fec_name().into(),
    },
    DerivedRow {
        name: "delay of a link",
        rests_on: |setting| setting.has_role(|role| matches!(role, Role::LinkDelay)),
        value: |hardware| match hardware.has_unequal_link_delays() {
            true => format!("{} to {}", rounded(hardware.min_link_delay), rounded(hardware.link_delay)),
            false => rounded(hardware.link_delay),
        },
    },
    DerivedRow {
        name: "delay of a stack",
        rests_on: |setting| setting.has_role(|role| matches!(role, Role::StackDelay)),
        value: |hardware| rounded(hardware.stack_delay),
    },
];

impl Difference {
    /// Lists the differences among fabrics, each of which is given by its hardware and its settings.
    pub fn all(fabrics: &[(&HardwareFigures, &[Setting])]) -> Vec<Self> {
        let mut all = Vec::new();
        for row in &DERIVED_ROWS {
            let values = fabrics.iter().map(|(hardware, settings)| Some(row.value_with_basis(hardware, settings)));
            all.push(Self { name: row.name.into(), values: values.collect() });
        }
        for setting in fabrics.iter().flat_map(|(_, settings)| *settings) {
            if has_a_row(setting) && all.iter().all(|known| known.name != setting.key) {
                let values = fabrics.iter().map(|(_, settings)| {
                    let same_key = settings.iter().find(|other| other.key == setting.key)?;
                    Some(ValueWithBasis { value: same_key.text(), basis: same_key.basis })
                });
                all.push(Self { name: setting.key.clone(), values: values.collect() });
            }
        }
        all.retain(Self::differs);
        all
    }

    fn differs(&self) -> bool {
        let texts = Vec::from_iter(self.values.iter().map(|cell| cell.as_ref().map(|cell| &cell.value)));
        texts.iter().any(|text| *text != texts[0])
    }
}

impl DerivedRow {
    /// Returns one fabric's value. It is assumed if any key behind it is, or if no key is behind it.
    fn value_with_basis(&self, hardware: &HardwareFigures, settings: &[Setting]) -> ValueWithBasis {
        let bases = settings.iter().filter(|setting| (self.rests_on)(setting)).map(|setting| setting.basis);
        let bases = Vec::from_iter(bases);
        let basis = if bases.is_empty() || bases.contains(&Basis::Assumed) { Basis::Assumed } else { bases[0] };
        ValueWithBasis { value: (self.value)(hardware), basis }
    }
}

/// Returns whether a setting gets a row to itself. The fabric's name heads a column, and a derived row stands for the
/// others that get none.
fn has_a_row(setting: &Setting) -> bool {
    let is_delay = setting.has_role(|role| matches!(role, Role::LinkDelay | Role::StackDelay));
    !(is_delay || setting.is(&pod::FABRIC) || setting.is(&pod::LINK_RATE) || setting.is(&link::FEC))
}

/// Writes a delay to the nearest tenth of a nanosecond.
fn rounded(delay: Picos) -> String {
    Picos((delay.0 + 50) / 100 * 100).to_string()
}
