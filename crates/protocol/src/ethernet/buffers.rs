//! How a port's receive buffer is divided among the traffic classes, under CBFC and under PFC.

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::units::Bytes;

use super::{cbfc, pfc};
use crate::CLASSES;
use crate::hardware::Buffer;

/// The smallest and the largest size of one CBFC credit, in bytes.
const MIN_CREDIT: u32 = 64;
const MAX_CREDIT: u32 = 2048;

/// One lossless traffic class of a protocol.
#[derive(Clone, Copy, Debug, Default)]
pub struct Class {
    /// The frames that the class may send in one round of the scheduler. With 0, it has strict priority.
    pub weight: u8,
    /// The class's share of a buffer, relative to the other classes. A class with 0 is not in use.
    pub parts: u64,
    pub largest_frame: u16,
}

impl Class {
    /// Describes a class that carries bulk traffic.
    pub fn data(weight: u8, largest_frame: u16) -> Self {
        Self { weight, parts: 8, largest_frame }
    }

    /// Describes a class that carries little traffic, such as acknowledgements.
    pub fn light(weight: u8, largest_frame: u16) -> Self {
        Self { weight, parts: 1, largest_frame }
    }
}

pub type Classes = [Class; CLASSES];

/// Gives each class in use the bytes that it `needs`, and its share of the rest. The error is the smallest buffer that
/// would do.
fn divide(buffer: Bytes, classes: &Classes, needs: impl Fn(&Class) -> u64) -> Result<[u64; CLASSES], Bytes> {
    let needs = classes.map(|class| if class.parts > 0 { needs(&class) } else { 0 });
    let total_need: u64 = needs.iter().sum();
    let total_parts: u64 = classes.iter().map(|class| class.parts).sum();
    let spare = buffer.0.checked_sub(total_need).ok_or(Bytes(total_need))?;
    Ok(std::array::from_fn(|class| needs[class] + spare * classes[class].parts / total_parts))
}

/// Returns the credits that a receiver grants under CBFC.
///
/// A credit has the smallest size with which the counters can hold every class's credits. Any buffer that they cannot
/// cover even with the largest credits goes unused.
pub fn grant(resolver: &mut Resolver, buffer: Buffer, classes: &Classes) -> Result<cbfc::Grant, Diagnostic> {
    let mut credit_size = MIN_CREDIT;
    loop {
        let one_frame = |class: &Class| u64::from(class.largest_frame).next_multiple_of(credit_size.into());
        let shares = divide(buffer.size, classes, one_frame).map_err(|min_size| {
            let cause = "the credits are too few: each VC needs room for its largest frame";
            buffer.key.error(cause, format!("choose {min_size} or more"))
        })?;
        let wanted = shares.map(|bytes| (bytes / u64::from(credit_size)) as u32);
        let limits = wanted.map(|credits| credits.min(cbfc::MAX_CREDITS));
        if limits != wanted && credit_size < MAX_CREDIT {
            credit_size *= 2;
            continue;
        }
        if limits != wanted {
            let Buffer { key, size } = buffer;
            let warning = format!("of the {size} of `{}`, CBFC's counters cover only 32MiB for each VC", key.name());
            // Without switches, both kinds of end have the same buffer.
            if !resolver.warnings().contains(&warning) {
                resolver.warn(warning);
            }
        }
        return Ok(cbfc::Grant { credit_size, limits });
    }
}

/// Returns the depths at which a receiver pauses and resumes each priority under PFC.
pub fn thresholds(
    buffer: Buffer,
    headroom: Bytes,
    classes: &Classes,
) -> Result<[pfc::Thresholds; CLASSES], Diagnostic> {
    let needs = |class: &Class| headroom.0 + u64::from(class.largest_frame);
    let shares = divide(buffer.size, classes, needs).map_err(|min_size| {
        let cause = format!("each priority needs {headroom} of PFC headroom and room for a frame");
        let rounded = Bytes(min_size.0.next_multiple_of(Bytes::kib(1).0));
        buffer.key.error(cause, format!("choose {rounded} or more, or CBFC, which needs less"))
    })?;
    Ok(std::array::from_fn(|class| {
        let xoff = shares[class].saturating_sub(headroom.0);
        let xon = xoff - (2 * u64::from(classes[class].largest_frame)).min(xoff / 2);
        pfc::Thresholds { capacity: shares[class] as u32, xoff: xoff as u32, xon: xon as u32 }
    }))
}
