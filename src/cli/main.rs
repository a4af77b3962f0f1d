//! The `flitwise` command. It uses only what the library exports.

mod examples;
mod interrupt;
mod job;
mod outputs;
mod presets;
mod sizes;
mod slurm;
mod sweep;
mod verify;

use std::io::{self, Write};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use flitwise::Terms;
use job::{Input, Job, assignment};
use outputs::{Report, RunFiles};

/// It asks the system for huge pages. A large pod's state is spread over more small ones than a TLB holds.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Simulates a workload on scale-up fabrics and says how long it took, with what tail latency, and why.
#[derive(Parser)]
#[command(
    version,
    after_help = "Start with `flitwise scorecard --report scorecard.html`, `flitwise example`, or `flitwise compare --set workload.kind=moe`."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Simulate a scenario on one fabric
    Run {
        #[command(flatten)]
        job: Job,
        #[command(flatten)]
        files: RunFiles,
        #[command(flatten)]
        capture: outputs::Capture,
    },
    /// Simulate a scenario on several fabrics, on equal terms
    Compare {
        #[command(flatten)]
        job: Job,
        /// The fabrics to compare [default: all six, and the scenario's variants]
        #[arg(long, value_name = "A,B,...", value_delimiter = ',')]
        fabrics: Vec<String>,
        /// Give every fabric the same delays, FEC and buffers, so that only the protocols differ
        #[arg(long)]
        equal_hardware: bool,
        /// Halve and double each assumed setting, and say which would change the ranking (about 200 more runs)
        #[arg(long)]
        sensitivity: bool,
        #[command(flatten)]
        files: RunFiles,
    },
    /// Put every fabric through the same trials, and rank them for each kind of work
    Scorecard {
        #[command(flatten)]
        job: Job,
        /// The fabrics to try [default: all six, and the scenario's variants]
        #[arg(long, value_name = "A,B,...", value_delimiter = ',')]
        fabrics: Vec<String>,
        #[command(flatten)]
        report: Report,
    },
    /// Simulate every combination of some keys' values, on all cores or on Slurm
    #[command(after_help = "Try `--vary pod.fabric=ualink,sue --vary workload.load=0.2,0.5,0.8 --out loads`.")]
    Sweep(sweep::Command),
    /// Time one collective over a range of sizes, as nccl-tests does
    #[command(
        after_help = "Try `--set pod.preset=dgx-h100`, `--set workload.collective=all-gather` and `--set workload.algorithm=tree`."
    )]
    Collective {
        #[command(flatten)]
        job: Job,
        #[command(flatten)]
        sizes: sizes::Sizes,
    },
    /// Simulate the points of nccl-tests logs, or of a CSV of them, and print the error by size
    #[command(mut_arg("scenario", |scenario| scenario.long("scenario")))]
    Validate {
        /// The output of nccl-tests or rccl-tests (text, JSON or CSV), or CSV files of times
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        job: Job,
        /// Take only the measurements of these systems, such as H100
        #[arg(long, value_name = "A,B,...", value_delimiter = ',')]
        system: Vec<String>,
        /// Fit a software profile to the measurements, and print it as a scenario file
        #[arg(long)]
        fit: bool,
        #[command(flatten)]
        report: Report,
    },
    /// Convert ASTRA-sim's network and system files to a scenario, and list what does not carry over
    Import {
        /// The network file (YAML), the system file (JSON), or both
        #[arg(required = true, num_args = 1..=2, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Run litmus tests of memory order, and say what was seen and what each fabric's rules allow
    Litmus {
        #[command(flatten)]
        job: Job,
        /// The fabrics to test [default: all six, and the scenario's variants]
        #[arg(long, value_name = "A,B,...", value_delimiter = ',')]
        fabrics: Vec<String>,
        /// Seeds for each test in each mode
        #[arg(long, value_name = "N", default_value = "30")]
        runs: NonZeroU32,
    },
    /// Follow one load, store or atomic out and back: its fields, its bytes and its nanoseconds
    #[command(
        after_help = "Try `--set pod.fabric=sue`, `--set workload.op=write` or `atomic`, and `--set workload.size=8B`."
    )]
    Explain {
        #[command(flatten)]
        input: Input,
        /// Spoil the request on its first link, so that it must be sent again
        #[arg(long)]
        replay: bool,
    },
    /// Turn the bytes of flits or frames into named fields and whole transactions
    Decode(verify::Reading),
    /// Hold flits or frames to their protocol's rules; exit with 3 if any is broken
    Check(verify::Reading),
    /// Write seeded stimulus and expected output for test benches, legal and illegal
    Vectors(verify::Vectors),
    /// Print a Wireshark dissector, in Lua, for captures of UALink and SUE
    Dissector,
    /// List the bundled scenarios, or print one
    Example {
        /// The scenario to print
        name: Option<String>,
    },
    /// List the presets of whole systems, switch chips and software, or print one with its sources
    Presets {
        /// The preset to print
        name: Option<String>,
    },
    /// Print every setting that a run would use, with its basis
    Show(Input),
    /// Print a JSON schema of scenario files, for an editor
    Schema,
    /// Print a script that completes flitwise's commands and flags in a shell
    Completions { shell: clap_complete::Shell },
}

/// What goes to standard output, and whether every run passed its checks.
struct Output {
    text: String,
    sound: bool,
    /// What could not be done, though there is a result to print.
    errors: Vec<io::Error>,
}

impl Output {
    fn plain(text: String) -> Self {
        Self { text, sound: true, errors: Vec::new() }
    }
}

const BAD_INPUT: u8 = 2;
const UNSOUND: u8 = 3;

fn main() -> ExitCode {
    let output = match Cli::parse().command {
        Command::Run { job, files, capture } => job.run(&files, &capture),
        Command::Compare { job, fabrics, equal_hardware, sensitivity, files } => {
            job.compare(&fabrics, Terms::default().equal_hardware(equal_hardware).sensitivity(sensitivity), &files)
        }
        Command::Scorecard { job, fabrics, report } => job.scorecard(&fabrics, &report),
        Command::Sweep(sweep) => sweep.run(),
        Command::Collective { job, sizes } => sizes.list().and_then(|sizes| job.collective(&sizes)),
        Command::Validate { files, job, system, fit, report } => job.validate(&files, &system, fit, &report),
        Command::Import { files } => import(&files),
        Command::Litmus { job, fabrics, runs } => job.litmus(&fabrics, runs),
        Command::Explain { input, replay } => input.explain(replay),
        Command::Decode(reading) => reading.decode(),
        Command::Check(reading) => reading.check(),
        Command::Vectors(vectors) => vectors.write(),
        Command::Dissector => Ok(Output::plain(flitwise::verify::DISSECTOR.into())),
        Command::Schema => Ok(Output::plain(flitwise::SCHEMA.into())),
        Command::Completions { shell } => Ok(Output::plain(completions(shell))),
        Command::Example { name } => examples::show(name.as_deref()).map(Output::plain),
        Command::Presets { name } => presets::show(name.as_deref()).map(Output::plain),
        Command::Show(input) => input.show(),
    };
    let Output { text, sound, mut errors } = match output {
        Ok(output) => output,
        Err(error) => {
            tell(&format!("error: {error}"));
            return if error.is::<io::Error>() { ExitCode::FAILURE } else { ExitCode::from(BAD_INPUT) };
        }
    };
    let printed = if text.is_empty() { Ok(()) } else { writeln!(io::stdout(), "{}", text.trim_end()) };
    let unprinted = printed.err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe);
    errors.extend(unprinted.map(|error| io::Error::other(format!("cannot write the result: {error}"))));
    errors.iter().for_each(|error| tell(&format!("error: {error}")));
    match (errors.is_empty(), sound) {
        _ if interrupt::has_happened() => ExitCode::from(interrupt::STATUS),
        (false, _) => ExitCode::FAILURE,
        (_, false) => ExitCode::from(UNSOUND),
        _ => ExitCode::SUCCESS,
    }
}

/// A closed standard error is no reason to fail.
fn tell(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}

type Failure = Box<dyn std::error::Error>;

fn completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "flitwise", &mut script);
    String::from_utf8_lossy(&script).into()
}

fn import(files: &[PathBuf]) -> Result<Output, Failure> {
    let scenario = flitwise::import(files)?;
    scenario.warnings().iter().for_each(|warning| tell(&format!("warning: {warning}")));
    Ok(Output::plain(scenario.to_string()))
}
