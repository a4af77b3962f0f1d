//! The 8 B CRC and the 6 B FEC of the PCIe 6 flit (§4.2.3.4.2). Each works in a different GF(2^8).

pub const FLIT_BYTES: usize = 256;
pub const CRC_AT: usize = 242;
pub const FEC_AT: usize = 250;

// These are the polynomials that define the two fields.
const CRC_FIELD: u16 = 0x12B;
const FEC_FIELD: u16 = 0x11D;
/// The CRC's generator: the product of (x + alpha^j) for j from 1 to 8, without its x^8 term.
const GENERATOR: [u8; 8] = [0xD5, 0x68, 0xFE, 0xD5, 0x33, 0x41, 0x4D, 0x69];
/// The number of data bytes in each of the three FEC groups. Groups 1 and 2 end with a zero that is not sent.
const GROUP_BYTES: usize = 84;

const fn times_alpha(element: u8, field: u16) -> u8 {
    element << 1 ^ ((element >> 7) * field as u8)
}

/// The product of the generator with each element of the field. The coefficient of x^7 is the top byte.
const MULTIPLES: [u64; 256] = {
    let mut table = [0; 256];
    let mut powers = GENERATOR;
    let mut element = 1usize;
    while element < 256 {
        if element.is_power_of_two() {
            table[element] = u64::from_be_bytes(powers);
            let mut index = 0;
            while index < 8 {
                powers[index] = times_alpha(powers[index], CRC_FIELD);
                index += 1;
            }
        } else {
            let lowest = 1 << element.trailing_zeros();
            table[element] = table[lowest] ^ table[element - lowest];
        }
        element += 1;
    }
    table
};

/// Takes one more byte into the CRC's remainder.
const fn divide(remainder: u64, byte: u8) -> u64 {
    remainder << 8 ^ MULTIPLES[((remainder >> 56) as u8 ^ byte) as usize]
}

/// The remainder of each byte when 0 to 7 zero bytes follow it. With these tables, eight bytes take one step.
static SLICES: [[u64; 256]; 8] = {
    let mut tables = [MULTIPLES; 8];
    let mut at = 256;
    while at < 8 * 256 {
        tables[at / 256][at % 256] = divide(tables[at / 256 - 1][at % 256], 0);
        at += 1;
    }
    tables
};

/// Computes a flit's CRC. Byte 0 of the flit is the highest power, and CRC byte k is the coefficient of x^k. That order
/// is assumed.
fn crc(flit: &[u8; FLIT_BYTES]) -> [u8; 8] {
    let (words, rest) = flit[..CRC_AT].as_chunks();
    let step = |remainder: u64, &word| {
        let sum = remainder ^ u64::from_be_bytes(word);
        (0..8).fold(0, |next, index| next ^ SLICES[index][usize::from((sum >> (8 * index)) as u8)])
    };
    rest.iter().copied().fold(words.iter().fold(0, step), divide).to_le_bytes()
}

/// The product of each byte with alpha^8, in the FEC's field.
static SHIFTED: [u8; 256] = {
    let mut table = [0; 256];
    let mut at = 0;
    while at < 8 * 256 {
        table[at % 256] = times_alpha(if at < 256 { at as u8 } else { table[at % 256] }, FEC_FIELD);
        at += 1;
    }
    table
};

/// Computes a flit's FEC: the check bytes of groups 1, 2 and 0, and then their parity bytes.
fn fec(flit: &[u8; FLIT_BYTES]) -> [u8; 6] {
    // Leading zeros pad the data to whole rows. Each row has eight bytes of each group.
    let mut padded = [0; 11 * 24];
    padded[11 * 24 - 3 * GROUP_BYTES..][..FEC_AT].copy_from_slice(&flit[..FEC_AT]);
    let mut check = [0u16; 3];
    let mut columns = [0; 24];
    for row in padded.as_chunks::<24>().0 {
        for (group, check) in check.iter_mut().enumerate() {
            // The row's eight multiplications by alpha are shifts, and share one reduction.
            let sum = (0..8).fold(*check << 8, |sum, index| sum ^ u16::from(row[3 * index + group]) << (8 - index));
            *check = u16::from(SHIFTED[usize::from(sum >> 8)] ^ sum as u8);
        }
        for (column, byte) in columns.iter_mut().zip(row) {
            *column ^= byte;
        }
    }
    let parity = |group: usize| (0..8).fold(0, |sum, index| sum ^ columns[3 * index + group]);
    [check[1] as u8, check[2] as u8, check[0] as u8, parity(1), parity(2), parity(0)]
}

/// Fills in the CRC and the FEC.
pub fn seal(flit: &mut [u8; FLIT_BYTES]) {
    let crc = crc(flit);
    flit[CRC_AT..FEC_AT].copy_from_slice(&crc);
    let fec = fec(flit);
    flit[FEC_AT..].copy_from_slice(&fec);
}

/// Corrects up to one byte in each FEC group. Returns `None` if that fails, or if the CRC is then wrong.
pub fn recover(mut flit: [u8; FLIT_BYTES]) -> Option<[u8; FLIT_BYTES]> {
    let expected = fec(&flit);
    for (index, group) in [1, 2, 0].into_iter().enumerate() {
        let [check, parity] = [index, index + 3].map(|at| expected[at] ^ flit[FEC_AT + at]);
        // If only one of the two differs, that FEC byte itself was hit. Otherwise data byte k of the group is wrong by
        // `parity`, where check = parity × alpha^(84 - k).
        if check != 0 && parity != 0 {
            let multiples = std::iter::successors(Some(parity), |&element| Some(times_alpha(element, FEC_FIELD)));
            let from_end = multiples.skip(1).take(GROUP_BYTES).position(|element| element == check)?;
            *flit[..FEC_AT].get_mut(3 * (GROUP_BYTES - 1 - from_end) + group)? ^= parity;
        }
    }
    (crc(&flit) == flit[CRC_AT..FEC_AT]).then_some(flit)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::support::Rng;

    #[test]
    fn the_codes_match_the_vectors() {
        let mut flit = std::array::from_fn(|index| index as u8);
        assert_eq!(fec(&flit), [0xB2, 0x77, 0x5D, 0x52, 0xAF, 0xFC]);
        seal(&mut flit);
        assert_eq!(flit[242..], [0xBC, 0xE5, 0x2C, 0x43, 0x1B, 0xBA, 0x50, 0x56, 0x15, 0xA0, 0x3D, 0xC7, 0xFF, 0xA8]);
    }

    #[test]
    fn any_burst_of_three_bytes_is_corrected_and_two_bytes_of_one_group_are_caught() {
        let rng = &mut Rng::new(5, &[]);
        for first in (0..FLIT_BYTES - 2).cycle().take(5000) {
            let mut flit = std::array::from_fn(|_| rng.below(256) as u8);
            seal(&mut flit);
            let mut hit = flit;
            for byte in &mut hit[first..][..3] {
                *byte ^= 1 + rng.below(255) as u8;
            }
            assert_eq!(recover(hit).unwrap()[..FEC_AT], flit[..FEC_AT]);
            let mut hit = flit;
            for apart in [0, 3 + 3 * rng.below(20) as usize] {
                hit[first % 180 + apart] ^= 1 + rng.below(255) as u8;
            }
            assert_eq!(recover(hit), None);
        }
    }
}
