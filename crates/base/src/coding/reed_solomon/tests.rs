use std::io::Write;
use std::process::{Command, Stdio};

use super::*;
use crate::support::Rng;

fn numbers(text: &str) -> Vec<Symbol> {
    text.split_whitespace().map(|number| number.parse().unwrap()).collect()
}

fn parity(code: &Code, message: impl IntoIterator<Item = Symbol>) -> Vec<Symbol> {
    let mut codeword: Vec<Symbol> = message.into_iter().collect();
    assert_eq!(codeword.len(), code.message_symbols());
    codeword.resize(code.symbols(), 0);
    code.encode(&mut codeword);
    codeword.split_off(code.message_symbols())
}

#[test]
fn parity_matches_the_vectors() {
    let mut generator = numbers(
        "523 834 128 158 185 127 392 193 610 788 361 883 503 942 385 495 720 94 132 593 249 282 565 108 1 552 230 187 \
         552 575",
    );
    generator.reverse();
    let counting = numbers(
        "891 340 52 854 570 330 214 373 389 815 601 552 127 992 898 522 193 5 813 678 205 269 401 216 742 697 415 633 \
         799 563",
    );
    let last_alone = |symbol| std::iter::repeat_n(0, 513).chain([symbol]);
    for code in [&*RS544, &Code::new(544, 30)] {
        assert_eq!(parity(code, last_alone(1)), generator);
        assert_eq!(parity(code, (510..=1023).rev()), counting);
    }
    for code in [&*RS272, &Code::new(272, 14)] {
        assert_eq!(parity(code, (766..=1023).rev()), numbers("991 261 325 943 543 32 444 756 239 222 205 489 318 365"));
    }
    // These vectors are published for RS(528,514) of IEEE 802.3bj, of which RS(272,258) is a shortening.
    let rs528 = &Code::new(528, 14).vectorised();
    assert_eq!(parity(rs528, (510..=1023).rev()), numbers("451 952 674 140 539 287 460 438 559 883 542 885 930 191"));
    assert_eq!(
        parity(rs528, last_alone(0x100)),
        [0x3FB, 0x209, 0x0DE, 0x048, 0x18D, 0x2D6, 0x3E0, 0x258, 0x069, 0x03D, 0x352, 0x285, 0x008, 0x30C]
    );
}

/// Returns a random codeword, and a copy of it in which `errors` symbols are wrong.
fn with_errors(code: &Code, errors: usize, rng: &mut Rng) -> [Vec<Symbol>; 2] {
    let mut sent: Vec<Symbol> = (0..code.symbols()).map(|_| rng.below(1024) as Symbol).collect();
    code.encode(&mut sent);
    let mut received = sent.clone();
    for _ in 0..errors {
        let mut indices = std::iter::repeat_with(|| rng.below(sent.len() as u64) as usize);
        let index = indices.find(|&index| received[index] == sent[index]).unwrap();
        received[index] ^= 1 + rng.below(1023) as Symbol;
    }
    [sent, received]
}

#[test]
fn up_to_half_the_parity_is_corrected_and_more_is_reported() {
    let rng = &mut Rng::new(1, &[]);
    let codes = [(&*RS544, 20_000), (&*RS272, 20_000), (&Code::new(544, 30), 600), (&Code::new(272, 14), 600)];
    for (code, words) in codes {
        let limit = code.parity / 2;
        for errors in (0..=limit + 1).chain([limit, limit + 1, limit + 2, 100]).cycle().take(words) {
            let [sent, received] = with_errors(code, errors, rng);
            let mut word = received.clone();
            assert_eq!(code.decode(&mut word), Some(errors).filter(|_| errors <= limit));
            assert_eq!(word, if errors <= limit { sent } else { received });
        }
    }
}

#[test]
fn a_burst_is_corrected_wherever_it_lies() {
    let [sent, _] = with_errors(&RS544, 0, &mut Rng::new(2, &[]));
    for first in 0..=544 - 15 {
        let mut word = sent.clone();
        for symbol in &mut word[first..][..15] {
            *symbol ^= 0x3FF;
        }
        assert_eq!((RS544.decode(&mut word), &word), (Some(15), &sent));
    }
}

#[test]
#[ignore = "needs a C compiler and libfec"]
fn libfec_agrees() {
    let program = std::env::temp_dir().join(format!("flitwise-libfec-{}", std::process::id()));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/libfec.c");
    assert!(Command::new("cc").args(["-O2", source, "-lfec", "-o"]).arg(&program).status().unwrap().success());
    let rng = &mut Rng::new(3, &[]);
    for (code, errors) in [&*RS544, &*RS272].into_iter().flat_map(|code| (0..20).map(move |errors| (code, errors))) {
        let words: Vec<Vec<Symbol>> = (0..10).map(|_| with_errors(code, errors, rng)[1].clone()).collect();
        let mut libfec = Command::new(&program);
        libfec.args(["answer".into(), code.len.to_string(), code.parity.to_string()]);
        let mut libfec = libfec.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let input: String = words.iter().flatten().map(|symbol| format!("{symbol} ")).collect();
        libfec.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let computed = words.into_iter().flat_map(|mut word| {
            let parity = parity(code, word[..code.message_symbols()].to_vec());
            let corrected = code.decode(&mut word);
            [parity, vec![corrected.map_or(0, |errors| 1 + errors as Symbol)], corrected.map_or(Vec::new(), |_| word)]
        });
        let expected = numbers(&String::from_utf8(libfec.wait_with_output().unwrap().stdout).unwrap());
        assert_eq!(computed.flatten().collect::<Vec<_>>(), expected, "{errors} errors in {}", code.len);
    }
    std::fs::remove_file(program).unwrap();
}
