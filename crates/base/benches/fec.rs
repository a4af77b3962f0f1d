//! The speed of our RS(544,514) code beside libfec's. The two take turns, and each figure is the median of the rounds.
//!
//!     cargo bench --bench fec
//!
//! It needs a C compiler and libfec (on Debian, libfec-dev).

use std::error::Error;
use std::hint::black_box;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use flitwise_base::coding::reed_solomon::{Code, RS544};
use flitwise_base::support::Rng;

const ROUNDS: usize = 7;
/// The number of codewords, which is the same in `libfec.c`. So few stay in the cache, as a link's codewords do.
const WORDS: usize = 64;
const SYMBOLS: usize = 544;
const MESSAGE_BYTES: f64 = 514.0 * 10.0 / 8.0;

#[derive(Clone, Copy)]
enum Job {
    Encode,
    Decode { errors: usize },
}

/// The jobs with their names, in the order in which `libfec.c` prints its times.
const JOBS: [(&str, Job); 3] = [
    ("encode", Job::Encode),
    ("decode, clean", Job::Decode { errors: 0 }),
    ("decode, 15 errors", Job::Decode { errors: 15 }),
];

/// The seconds that one implementation takes for a codeword, for each job.
type Times = [f64; JOBS.len()];

struct Round {
    libfec: Times,
    /// Our code with vector instructions, and without them.
    vector: Times,
    scalar: Times,
}

fn time_ours(code: &Code, passes: usize) -> Times {
    let rng = &mut Rng::new(1, &[]);
    let mut words: Vec<[u16; SYMBOLS]> = (0..WORDS).map(|_| std::array::from_fn(|_| rng.below(1024) as u16)).collect();
    JOBS.map(|(_, job)| (0..passes).map(|_| time_pass(code, job, &mut words, rng)).sum::<f64>() / passes as f64)
}

/// Does a job on every word, and returns the seconds for one. Adding the errors is not timed.
fn time_pass(code: &Code, job: Job, words: &mut [[u16; SYMBOLS]], rng: &mut Rng) -> f64 {
    if let Job::Decode { errors } = job {
        for (index, word) in words.iter_mut().enumerate() {
            for error in 0..errors {
                word[(index + 37 * error) % SYMBOLS] ^= 1 + rng.below(1023) as u16;
            }
        }
    }
    let start = Instant::now();
    for word in black_box(words) {
        match job {
            Job::Encode => code.encode(word),
            Job::Decode { errors } => assert_eq!(code.decode(word), Some(errors)),
        }
    }
    start.elapsed().as_secs_f64() / WORDS as f64
}

fn time_libfec(program: &Path) -> Result<Times, Box<dyn Error>> {
    let output = String::from_utf8(Command::new(program).args(["time", "544", "30"]).output()?.stdout)?;
    let times = output.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
    Ok(times.try_into().map_err(|_| "libfec failed to decode")?)
}

fn main() -> Result<(), Box<dyn Error>> {
    // `cargo test --all-targets` starts benchmarks too, without this flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("libfec");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/libfec.c");
    if !Command::new("cc").args(["-O2", source, "-lfec", "-o"]).arg(&program).status()?.success() {
        return Err("cannot build the baseline: install libfec-dev".into());
    }
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        let libfec = time_libfec(&program)?;
        rounds.push(Round { libfec, vector: time_ours(&RS544, 2048), scalar: time_ours(&Code::new(544, 30), 64) });
    }

    let median = |figure: &dyn Fn(&Round) -> f64| {
        let mut figures: Vec<f64> = rounds.iter().map(figure).collect();
        figures.sort_by(f64::total_cmp);
        figures[ROUNDS / 2]
    };
    let megabytes_per_second = |seconds: f64| MESSAGE_BYTES / seconds / 1e6;
    println!("{:18}{:>13}{:>13}{:>13}{:>14}", "MB/s", "libfec", "ours, scalar", "ours, vector", "times libfec");
    for (job, (name, _)) in JOBS.into_iter().enumerate() {
        let libfec = median(&|round| megabytes_per_second(round.libfec[job]));
        let scalar = median(&|round| megabytes_per_second(round.scalar[job]));
        let vector = median(&|round| megabytes_per_second(round.vector[job]));
        let ratio = median(&|round| round.libfec[job] / round.vector[job]);
        println!("{name:18}{libfec:13.0}{scalar:13.0}{vector:13.0}{ratio:14.1}");
    }
    Ok(())
}
