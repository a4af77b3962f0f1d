//! The arithmetic of collectives, for accelerators and switches alike.

use half::{bf16, f16};
use serde::Serialize;

use super::{EndpointId, Operator};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DataType {
    #[default]
    Fp32,
    Bf16,
    Fp16,
    Int8,
    Int32,
    Int64,
}

/// How values are reduced. The operator is `Add`, `Min` or `Max`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reduction {
    pub data_type: DataType,
    pub operator: Operator,
}

/// What a switch must know of a workload's multicast addresses. An accelerator uses such an address by naming itself
/// as the target: a write then goes to every member, and a read returns their reduction.
pub trait Groups: Send + Sync {
    /// Returns the members of the group at an address, in ascending order, and how their values are reduced.
    fn at(&self, source: EndpointId, address: u64) -> (&[EndpointId], Reduction);
}

impl DataType {
    /// Returns the size of one element in bytes.
    pub fn width(self) -> usize {
        match self {
            Self::Int8 => 1,
            Self::Bf16 | Self::Fp16 => 2,
            Self::Fp32 | Self::Int32 => 4,
            Self::Int64 => 8,
        }
    }

    /// Returns the largest relative error of one rounding (the unit roundoff), or `None` for an integer type.
    pub fn rounding(self) -> Option<f64> {
        let bits = match self {
            Self::Fp32 => 24,
            Self::Fp16 => 11,
            Self::Bf16 => 8,
            _ => return None,
        };
        Some(1.0 / f64::from(1u32 << bits))
    }

    /// Reads one little-endian element of a floating-point type.
    pub fn float(self, element: &[u8]) -> f32 {
        let bits = integer(element);
        match self {
            Self::Bf16 => bf16::from_bits(bits as u16).to_f32(),
            Self::Fp16 => f16::from_bits(bits as u16).to_f32(),
            _ => f32::from_bits(bits as u32),
        }
    }

    /// Returns the bits of the nearest value of a floating-point type.
    pub fn bits(self, value: f32) -> i64 {
        match self {
            Self::Bf16 => bf16::from_f32(value).to_bits().into(),
            Self::Fp16 => f16::from_f32(value).to_bits().into(),
            _ => value.to_bits().into(),
        }
    }
}

/// Reads a little-endian signed integer of up to eight bytes.
pub fn integer(element: &[u8]) -> i64 {
    let padding = 8 - element.len();
    let mut word = [0; 8];
    word[padding..].copy_from_slice(element);
    i64::from_le_bytes(word) >> (8 * padding)
}

impl Reduction {
    /// Reduces parts of one length, element by element and in their order. Floats add up in FP32 and are rounded once.
    pub fn combine(self, parts: &[&[u8]]) -> Box<[u8]> {
        let Self { data_type, operator } = self;
        let on_floats = |a: f32, b: f32| match operator {
            Operator::Min => a.min(b),
            Operator::Max => a.max(b),
            _ => a + b,
        };
        let on_integers = |a: i64, b: i64| match operator {
            Operator::Min => a.min(b),
            Operator::Max => a.max(b),
            _ => a.wrapping_add(b),
        };
        let width = data_type.width();
        let mut result = Box::<[u8]>::from(parts[0]);
        for (start, element) in (0..).step_by(width).zip(result.chunks_exact_mut(width)) {
            let elements = parts.iter().map(|part| &part[start..start + width]);
            let bits = match data_type.rounding() {
                Some(_) => elements.map(|bytes| data_type.float(bytes)).reduce(on_floats).map(|x| data_type.bits(x)),
                None => elements.map(integer).reduce(on_integers),
            };
            element.copy_from_slice(&bits.unwrap_or_default().to_le_bytes()[..width]);
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn combine(data_type: DataType, operator: Operator, parts: &[&[u8]]) -> Vec<u8> {
        Reduction { data_type, operator }.combine(parts).into()
    }

    #[test]
    fn literal_values_of_each_type() {
        // 1.5 + 2.25 = 3.75
        assert_eq!(
            combine(DataType::Fp32, Operator::Add, &[&[0, 0, 0xC0, 0x3F], &[0, 0, 0x10, 0x40]]),
            [0, 0, 0x70, 0x40]
        );
        assert_eq!(combine(DataType::Bf16, Operator::Add, &[&[0xC0, 0x3F], &[0x10, 0x40]]), [0x70, 0x40]);
        assert_eq!(combine(DataType::Fp16, Operator::Add, &[&[0x00, 0x3E], &[0x80, 0x40]]), [0x80, 0x43]);
        assert_eq!(combine(DataType::Int8, Operator::Add, &[&[0x7F, 0xFF], &[1, 1]]), [0x80, 0]);
        assert_eq!(combine(DataType::Int32, Operator::Min, &[&[1, 0, 0, 0], &[0xFF; 4]]), [0xFF; 4]);
        assert_eq!(combine(DataType::Fp16, Operator::Max, &[&[0x00, 0xC0], &[0x00, 0x3C]]), [0x00, 0x3C]);
    }

    #[test]
    fn a_sum_is_rounded_once() {
        // 256 + 1 + 1 is 258. In BF16 alone, each 1 would be lost.
        assert_eq!(
            combine(DataType::Bf16, Operator::Add, &[&[0x80, 0x43], &[0x80, 0x3F], &[0x80, 0x3F]]),
            [0x81, 0x43]
        );
    }
}
