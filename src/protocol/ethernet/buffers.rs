//! How a port's receive buffer is shared out among the classes, under CBFC and under PFC.

use super::{cbfc, pfc};
use crate::protocol::CLASSES;
use crate::support::Invalid;
use crate::units::Bytes;

/// One lossless class of a protocol.
#[derive(Clone, Copy, Debug, Default)]
pub struct Class {
    /// Frames in one round, or 0 to go before the others.
    pub weight: u8,
    /// Its parts of a buffer. A class with none is not used.
    pub parts: u64,
    pub largest_frame: u16,
}

impl Class {
    /// For the bulk of the traffic.
    pub fn data(weight: u8, largest_frame: u16) -> Self {
        Self { weight, parts: 8, largest_frame }
    }

    /// For a few small things.
    pub fn light(weight: u8, largest_frame: u16) -> Self {
        Self { weight, parts: 1, largest_frame }
    }
}

pub type Classes = [Class; CLASSES];

/// Each class gets what it `needs`, and its parts of the rest. The error is the least buffer that would do.
fn share(buffer: Bytes, classes: &Classes, needs: impl Fn(&Class) -> u64) -> Result<[u64; CLASSES], Bytes> {
    let needs = classes.map(|class| if class.parts > 0 { needs(&class) } else { 0 });
    let (least, parts) = (needs.iter().sum::<u64>(), classes.iter().map(|class| class.parts).sum::<u64>());
    let spare = buffer.0.checked_sub(least).ok_or(Bytes(least))?;
    Ok(std::array::from_fn(|class| needs[class] + spare * classes[class].parts / parts))
}

/// Credits are 64 B, or larger where the counters could not hold that many.
pub fn grant((key, buffer): (&'static str, Bytes), classes: &Classes) -> Result<cbfc::Grant, Invalid> {
    for credit_size in (6..=11).map(|bits| 1u32 << bits) {
        let one_frame = |class: &Class| u64::from(class.largest_frame).next_multiple_of(credit_size.into());
        let shares = share(buffer, classes, one_frame).map_err(|least| {
            let cause = "the credits are too few: each VC needs room for its largest frame";
            Invalid::new(key, cause, format!("choose {least} or more"))
        })?;
        let limits = shares.map(|bytes| (bytes / u64::from(credit_size)) as u32);
        if limits.iter().all(|&limit| limit <= cbfc::MOST_CREDITS) {
            return Ok(cbfc::Grant { credit_size, limits });
        }
    }
    Err(Invalid::new(key, format!("{buffer} is more than CBFC's counters can cover"), "choose 32MiB or less, or PFC"))
}

pub fn thresholds(
    (key, buffer): (&'static str, Bytes),
    headroom: Bytes,
    classes: &Classes,
) -> Result<[pfc::Thresholds; CLASSES], Invalid> {
    let shares = share(buffer, classes, |class| headroom.0 + u64::from(class.largest_frame)).map_err(|least| {
        let cause = format!("each priority needs {headroom} of PFC headroom and room for a frame");
        let least = Bytes(least.0.next_multiple_of(1024));
        Invalid::new(key, cause, format!("choose {least} or more, or CBFC, which needs less"))
    })?;
    Ok(std::array::from_fn(|class| {
        let xoff = shares[class].saturating_sub(headroom.0);
        let xon = xoff - (2 * u64::from(classes[class].largest_frame)).min(xoff / 2);
        pfc::Thresholds { capacity: shares[class] as u32, xoff: xoff as u32, xon: xon as u32 }
    }))
}
