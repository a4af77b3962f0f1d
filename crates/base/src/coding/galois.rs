//! GF(2^10) with x^10 + x^3 + 1, the field of Ethernet's Reed-Solomon codes.

/// Ten bits, the first on the wire the least significant.
pub type Symbol = u16;

pub const SYMBOL_BITS: u32 = 10;
/// Of the multiplicative group.
pub const ORDER: usize = 1023;
const POLYNOMIAL: u16 = 0x409;

/// Stands for the logarithm of zero. Any sum with it lies in the zeros that end `EXP`, so products need no branch.
const NO_LOG: u16 = 2 * ORDER as u16 + 1;

static EXP: [Symbol; 4096] = {
    let (mut table, mut element, mut power) = ([0; 4096], 1, 0);
    while power < 2 * ORDER {
        table[power] = element;
        element = element << 1 ^ ((element >> 9) * POLYNOMIAL);
        power += 1;
    }
    table
};

static LOG: [u16; 1024] = {
    let (mut table, mut power) = ([NO_LOG; 1024], 0);
    while power < ORDER {
        table[EXP[power] as usize] = power as u16;
        power += 1;
    }
    table
};

#[inline(always)]
pub fn log(element: Symbol) -> usize {
    LOG[usize::from(element) % LOG.len()].into()
}

/// Alpha to a sum of two logarithms.
#[inline(always)]
pub fn exp(power: usize) -> Symbol {
    EXP[power % EXP.len()]
}

#[inline(always)]
pub fn times(a: Symbol, b: Symbol) -> Symbol {
    exp(log(a) + log(b))
}

/// `b` must not be zero.
#[inline(always)]
pub fn over(a: Symbol, b: Symbol) -> Symbol {
    exp(log(a) + ORDER - log(b))
}

/// A polynomial at alpha to `power`. Its coefficients come lowest first.
#[inline(always)]
pub fn evaluate(coefficients: impl Iterator<Item = Symbol>, power: usize) -> Symbol {
    let add = |(sum, at): (Symbol, usize), coefficient| {
        (sum ^ exp(log(coefficient) + at), if at + power < ORDER { at + power } else { at + power - ORDER })
    };
    coefficients.fold((0, 0), add).0
}
