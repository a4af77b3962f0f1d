//! The `flitwise` command. It uses only what the library exports.

mod console;
mod examples;
mod interrupt;
mod outputs;
mod presets;
mod progress;
mod search;
mod sizes;
mod slurm;
mod study;
mod sweep;
mod verify;

use std::io::{self, Write};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use flitwise::Terms;

use self::console::{CommandError, Output, check_printed, print_to_stderr, print_warnings};
use self::outputs::{ReportArgs, RunFileArgs};
use self::study::{ScenarioArgs, StudyArgs};

/// This allocator asks the system for huge pages. A large pod's state covers more small pages than a TLB holds.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Simulates a workload on scale-up fabrics and says how long it took, with what tail latency, and why.
#[derive(Parser)]
#[command(
    version,
    after_help = "Start with `flitwise scorecard --report scorecard.html`, `flitwise example`, \
                  or `flitwise compare --set workload.kind=moe`."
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
        study: StudyArgs,
        #[command(flatten)]
        files: RunFileArgs,
        #[command(flatten)]
        capture: outputs::CaptureArgs,
    },
    /// Simulate a scenario on several fabrics on equal terms, or a job on several whole systems
    #[command(mut_group("terms", |terms| terms.requires("systems")))]
    Compare {
        #[command(flatten)]
        study: StudyArgs,
        /// The fabrics to compare [default: all built-in fabrics, and the scenario's variants]
        #[arg(long, value_name = "A,B,...", value_delimiter = ',')]
        fabrics: Vec<String>,
        /// Compare whole systems in place of fabrics, each with its best layout; each is a preset or a scenario file
        #[arg(
            long,
            value_name = "A,B,...",
            value_delimiter = ',',
            conflicts_with_all = ["fabrics", "equal_hardware", "telemetry", "timeline"]
        )]
        systems: Vec<String>,
        #[command(flatten)]
        terms: search::TermArgs,
        /// Give every fabric the same delays, FEC and buffers, so that only the protocols differ
        #[arg(long)]
        equal_hardware: bool,
        /// Halve and double each assumed setting, and say which would change the ranking (about 200 more runs); with
        /// --systems, move each price, power and failure rate
        #[arg(long)]
        sensitivity: bool,
        #[command(flatten)]
        files: RunFileArgs,
    },
    /// Find the best parallel layout of a transformer, or the least value of a key that keeps its performance
    #[command(after_help = "Try `--set pod.preset=dgx-h100 --set workload.model=llama3-70b --accelerators 256`.")]
    Search(search::SearchArgs),
    /// Put every fabric through the same trials, and rank them for each kind of work
    Scorecard {
        #[command(flatten)]
        study: StudyArgs,
        /// The fabrics to try [default: all built-in fabrics, and the scenario's variants]
        #[arg(long, value_name = "A,B,...", value_delimiter = ',')]
        fabrics: Vec<String>,
        #[command(flatten)]
        report: ReportArgs,
    },
    /// Simulate every combination of some keys' values, on all cores or on Slurm
    #[command(after_help = "Try `--vary pod.fabric=ualink,sue --vary workload.load=0.2,0.5,0.8 --out loads`.")]
    Sweep(sweep::SweepArgs),
    /// Time one collective over a range of sizes, as nccl-tests does
    #[command(after_help = "Try `--set pod.preset=dgx-h100`, `--set workload.collective=all-gather` \
                      and `--set workload.algorithm=tree`.")]
    Collective {
        #[command(flatten)]
        study: StudyArgs,
        #[command(flatten)]
        sizes: sizes::SizeArgs,
    },
    /// Simulate the points of nccl-tests logs, or of a CSV of them, and print the error by size
    #[command(mut_arg("scenario", |scenario| scenario.long("scenario")))]
    Validate {
        /// The output of nccl-tests or rccl-tests (text, JSON or CSV), or CSV files of times
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        #[command(flatten)]
        study: StudyArgs,
        /// Take only the measurements of these systems, such as H100
        #[arg(long, value_name = "A,B,...", value_delimiter = ',')]
        system: Vec<String>,
        /// Fit a software profile to the measurements, and print it as a scenario file
        #[arg(long)]
        fit: bool,
        #[command(flatten)]
        report: ReportArgs,
    },
    /// Convert a network of ASTRA-sim, SimAI or htsim to a scenario, and list what does not carry over
    Import {
        /// A topology file of SimAI or htsim; or ASTRA-sim's network file (YAML), its system file (JSON), or both
        #[arg(required = true, num_args = 1..=2, value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Run litmus tests of memory ordering, and say what was seen and what each fabric's rules allow
    Litmus {
        #[command(flatten)]
        study: StudyArgs,
        /// The fabrics to test [default: all built-in fabrics, and the scenario's variants]
        #[arg(long, value_name = "A,B,...", value_delimiter = ',')]
        fabrics: Vec<String>,
        /// The number of seeds for each test in each mode
        #[arg(long, value_name = "N", default_value = "30")]
        runs: NonZeroU32,
    },
    /// Follow one load, store or atomic to its target and back, showing its fields, bytes and delays
    #[command(
        after_help = "Try `--set pod.fabric=sue`, `--set workload.op=write` or `atomic`, and `--set workload.size=8B`."
    )]
    Explain {
        #[command(flatten)]
        input: ScenarioArgs,
        /// Corrupt the request on its first link, so that it must be retransmitted
        #[arg(long)]
        replay: bool,
    },
    /// Turn the bytes of flits or frames into named fields and whole transactions
    Decode(verify::StreamArgs),
    /// Check flits or frames against their protocol's rules; exit with 3 if any is broken
    Check(verify::StreamArgs),
    /// Write legal and illegal test vectors for test benches, with their expected output
    Vectors(verify::VectorArgs),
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
    Show(ScenarioArgs),
    /// Print a JSON schema of scenario files, for an editor
    Schema,
    /// Print a script that completes flitwise's commands and flags in a shell
    Completions { shell: clap_complete::Shell },
}

const EXIT_BAD_INPUT: u8 = 2;
const EXIT_FAILED_CHECK: u8 = 3;

impl Command {
    fn run(self) -> Result<Output, CommandError> {
        match self {
            Self::Run { study, files, capture } => study.run(&files, &capture),
            Self::Compare { study, systems, terms, sensitivity, files, .. } if !systems.is_empty() => {
                study.compare_systems(&systems, &terms, sensitivity, &files.report)
            }
            Self::Search(search) => search.run(),
            Self::Compare { study, fabrics, equal_hardware, sensitivity, files, .. } => study.compare(
                &fabrics,
                Terms::default().equal_hardware(equal_hardware).sensitivity(sensitivity),
                &files,
            ),
            Self::Scorecard { study, fabrics, report } => study.scorecard(&fabrics, &report),
            Self::Sweep(sweep) => sweep.run(),
            Self::Collective { study, sizes } => sizes.list().and_then(|sizes| study.collective(&sizes)),
            Self::Validate { files, study, system, fit, report } => study.validate(&files, &system, fit, &report),
            Self::Import { files } => import(&files),
            Self::Litmus { study, fabrics, runs } => study.litmus(&fabrics, runs),
            Self::Explain { input, replay } => input.explain(replay),
            Self::Decode(stream) => stream.decode(),
            Self::Check(stream) => stream.check(),
            Self::Vectors(vectors) => vectors.write(),
            Self::Dissector => Ok(Output::plain(flitwise::verify::DISSECTOR.into())),
            Self::Schema => Ok(Output::plain(flitwise::SCHEMA.into())),
            Self::Completions { shell } => Ok(Output::plain(completions(shell))),
            Self::Example { name } => examples::show(name.as_deref()).map(Output::plain),
            Self::Presets { name } => presets::show(name.as_deref()).map(Output::plain),
            Self::Show(input) => input.show(),
        }
    }
}

fn main() -> ExitCode {
    let Output { text, passed_checks, mut errors } = match Cli::parse().command.run() {
        Ok(output) => output,
        Err(error) => {
            print_to_stderr(&format!("error: {error}"));
            return if error.is::<io::Error>() { ExitCode::FAILURE } else { ExitCode::from(EXIT_BAD_INPUT) };
        }
    };
    if !text.is_empty()
        && let Err(error) = check_printed(writeln!(io::stdout(), "{}", text.trim_end()))
    {
        errors.push(error);
    }
    for error in &errors {
        print_to_stderr(&format!("error: {error}"));
    }
    if interrupt::has_happened() {
        ExitCode::from(interrupt::EXIT_INTERRUPTED)
    } else if !errors.is_empty() {
        ExitCode::FAILURE
    } else if !passed_checks {
        ExitCode::from(EXIT_FAILED_CHECK)
    } else {
        ExitCode::SUCCESS
    }
}

fn completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "flitwise", &mut script);
    String::from_utf8_lossy(&script).into()
}

fn import(files: &[PathBuf]) -> Result<Output, CommandError> {
    let scenario = flitwise::import(files)?;
    print_warnings(scenario.warnings());
    Ok(Output::plain(scenario.to_string()))
}
