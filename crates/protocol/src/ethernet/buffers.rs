//! How a port's receive buffer is shared out among the classes, under CBFC and under PFC.

use super::{cbfc, pfc};
use crate::CLASSES;
use flitwise_base::support::Invalid;
use flitwise_base::units::Bytes;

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

/// The largest credit. Room beyond what the counters cover with those goes unused.
const MAX_CREDIT: u32 = 2048;

/// Credits are 64 B, or larger where the counters could not hold that many.
pub fn grant(
    (key, buffer): (&'static str, Bytes),
    classes: &Classes,
    warnings: &mut Vec<String>,
) -> Result<cbfc::Grant, Invalid> {
    let mut credit_size = 64u32;
    loop {
        let one_frame = |class: &Class| u64::from(class.largest_frame).next_multiple_of(credit_size.into());
        let shares = share(buffer, classes, one_frame).map_err(|least| {
            let cause = "the credits are too few: each VC needs room for its largest frame";
            Invalid::new(key, cause, format!("choose {least} or more"))
        })?;
        let wanted = shares.map(|bytes| (bytes / u64::from(credit_size)) as u32);
        let limits = wanted.map(|limit| limit.min(cbfc::MAX_CREDITS));
        if limits == wanted || credit_size == MAX_CREDIT {
            let warning = format!("of the {buffer} of `{key}`, CBFC's counters cover only 32MiB for each VC");
            warnings.extend(Some(warning).filter(|warning| limits != wanted && !warnings.contains(warning)));
            return Ok(cbfc::Grant { credit_size, limits });
        }
        credit_size *= 2;
    }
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
