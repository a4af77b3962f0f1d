use super::*;
use crate::units::BitRate;

fn noise(gbps: u64, interleave: u64, ber: f64, burst: f64, wire: bool) -> Noise {
    let coding = Coding::ethernet(Fec::Rs544, BitRate::gbps(gbps), interleave);
    Noise::new(coding, ErrorModel::new(Fec::Rs544, ber, burst), wire, 1)
}

fn tally(mut noise: Noise, end: Time) -> CodewordCounts {
    let mut sum = CodewordCounts::default();
    noise.tally(end, &mut sum);
    sum
}

#[test]
fn a_bad_codeword_loses_its_whole_group() {
    let loss = Fec::Rs544.loss(1.5e-3);
    for (gbps, group, wire) in [(800, 4, false), (800, 4, true), (400, 2, false), (400, 2, true)] {
        let mut noise = noise(gbps, 4, 1.5e-3, 1.0, wire);
        let step = 6400 * 800 / gbps;
        let CodewordCounts { sent, corrected, lost } = tally(noise.clone(), Time(step * 200_000));
        assert!(sent == 200_000 && (lost as f64 - loss * 2e5).abs() < 4.0 * (loss * 2e5).sqrt(), "{lost}");
        assert!((sent - lost).abs_diff(corrected) < 200);

        let is_lost: Vec<bool> = (0..sent).map(|i| noise.next_loss(Time(i * step)) == Time(i * step)).collect();
        assert!(is_lost.chunks(group).all(|group| group.iter().all(|&s| s == group[0])));
        let share = is_lost.iter().filter(|&&s| s).count() as f64 / sent as f64;
        assert!((share / (1.0 - (1.0 - loss).powi(group as i32)) - 1.0).abs() < 0.1, "{share}");
    }
}

#[test]
fn bursts_keep_the_error_rate_and_have_their_mean_length() {
    let mut noise = noise(200, 1, 1e-3, 8.0, true);
    let bit_index = |error: BitError| 10 * error.symbol + error.mask.ilog2() as usize;
    let errors = |codeword: u64| {
        noise.errors_at(Time(25_600 * codeword), Time(25_600 * codeword)).unwrap().into_iter().map(bit_index)
    };
    let bits: Vec<usize> = (0..50_000).flat_map(errors).collect();
    assert!((bits.len() as f64 / (50_000.0 * 5440.0) / 1e-3 - 1.0).abs() < 0.03);
    assert!((bits.len() as f64 / bits.chunk_by(|a, b| a + 1 == *b).count() as f64 - 8.0).abs() < 0.2);
}

#[test]
fn interleaving_spreads_a_burst() {
    let lost = |interleave| tally(noise(200, interleave, 1e-4, 100.0, false), Time(25_600 * 1_000_000)).lost;
    assert!(lost(1) > 2 * lost(2) && lost(2) > 2 * lost(4) && lost(4) > 0);
}

#[test]
fn a_line_without_signal_loses_all_and_a_clean_one_nothing() {
    assert_eq!(Noise::default().next_loss(Time(1 << 60)), Time::NEVER);
    let mut noise = noise(800, 4, 0.0, 1.0, true);
    assert_eq!(noise.next_loss(Time(5)), Time::NEVER);
    noise.set_errors(Time(7), None);
    assert_eq!((noise.next_loss(Time(9)), noise.errors_at(Time(9), Time(9))), (Time(9), None));
    noise.stop(Time(10));
    assert_eq!(noise.next_loss(Time(10)), Time::NEVER);
}
