//! Arithmetic in GF(2^10) with the polynomial x^10 + x^3 + 1, the field of Ethernet's Reed-Solomon codes.

/// A symbol of ten bits. The first bit on the wire is the least significant.
pub type Symbol = u16;

pub const SYMBOL_BITS: u32 = 10;
/// The order of the multiplicative group.
pub const ORDER: usize = 1023;
const POLYNOMIAL: u16 = 0x409;

/// A stand-in for the logarithm of zero. Any sum with it indexes the zeros at the end of `EXP`, so products need no
/// branch.
const NO_LOG: u16 = 2 * ORDER as u16 + 1;

static EXP: [Symbol; 4096] = {
    let mut table = [0; 4096];
    let mut element = 1;
    let mut power = 0;
    while power < 2 * ORDER {
        table[power] = element;
        element = element << 1 ^ ((element >> 9) * POLYNOMIAL);
        power += 1;
    }
    table
};

static LOG: [u16; 1024] = {
    let mut table = [NO_LOG; 1024];
    let mut power = 0;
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

/// Returns alpha raised to `power`, which may be the sum of two logarithms.
#[inline(always)]
pub fn exp(power: usize) -> Symbol {
    EXP[power % EXP.len()]
}

#[inline(always)]
pub fn multiply(a: Symbol, b: Symbol) -> Symbol {
    exp(log(a) + log(b))
}

/// Returns `a` divided by `b`, which must not be zero.
#[inline(always)]
pub fn divide(a: Symbol, b: Symbol) -> Symbol {
    exp(log(a) + ORDER - log(b))
}

/// Evaluates a polynomial at alpha raised to `power`. Its coefficients come lowest first.
#[inline(always)]
pub fn evaluate(coefficients: impl Iterator<Item = Symbol>, power: usize) -> Symbol {
    let mut sum = 0;
    let mut term_power = 0;
    for coefficient in coefficients {
        sum ^= exp(log(coefficient) + term_power);
        term_power += power;
        if term_power >= ORDER {
            term_power -= ORDER;
        }
    }
    sum
}
