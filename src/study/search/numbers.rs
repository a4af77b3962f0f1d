//! The arithmetic of dividing accelerators and batches evenly.

pub fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

pub fn least_common_multiple(a: u64, b: u64) -> u64 {
    (a / greatest_common_divisor(a, b)).saturating_mul(b)
}

/// Lists the divisors of a number in ascending order.
pub fn divisors(number: u64) -> Vec<u64> {
    let small = Vec::from_iter((1..=number.isqrt()).filter(|&divisor| number.is_multiple_of(divisor)));
    let large = small.iter().rev().map(|divisor| number / divisor);
    let mut all = Vec::from_iter(small.iter().copied().chain(large));
    all.dedup();
    all
}

/// Lists the powers of two from 1 up to `max`.
pub fn powers_of_two(max: u64) -> impl Iterator<Item = u64> {
    (0..u64::BITS).map(|exponent| 1 << exponent).take_while(move |&power| power <= max)
}
