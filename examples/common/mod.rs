//! Runs an example program on every fabric. `KEY=VALUE` arguments override the example's own settings:
//!
//!     cargo run --release --example ping_pong -- pod.ports=4 endpoint.spreading=destination

use std::error::Error;
use std::process::ExitCode;

use flitwise::program::{Fault, Pe};
use flitwise::{Options, Scenario};

/// Runs `program` on each fabric and prints one line for each. `summary` words what the accelerators returned.
pub fn on_every_fabric<R: Send + 'static, F: Future<Output = Result<R, Fault>> + Send + 'static>(
    settings: &str,
    program: impl Fn(Pe) -> F,
    summary: impl Fn(&[R]) -> String,
) -> ExitCode {
    let run_all = || -> Result<ExitCode, Box<dyn Error>> {
        let mut scenario = Scenario::parse(settings)?;
        let mut status = ExitCode::SUCCESS;
        let mut fabrics: Vec<String> = flitwise::fabrics().map(String::from).collect();
        for argument in std::env::args().skip(1) {
            match argument.split_once('=').ok_or("write each argument as KEY=VALUE")? {
                ("pod.fabric", fabric) => fabrics = vec![fabric.into()],
                (key, value) => scenario.set(key, value)?,
            }
        }
        for fabric in fabrics {
            scenario.set("pod.fabric", &fabric)?;
            let execution = flitwise::run_program(&scenario, &Options::default(), &program)?;
            let run = execution.run();
            for warning in run.warnings() {
                eprintln!("warning: {warning}");
            }
            for problem in run.problems() {
                eprintln!("error: {fabric}: {problem}");
            }
            match execution.results().filter(|_| run.problems().is_empty()) {
                Some(results) => println!("{fabric:12}{:10.2} us   {}", run.completion_ns() / 1e3, summary(results)),
                None => status = run.exit_code(),
            }
        }
        Ok(status)
    };
    run_all().unwrap_or_else(|error| {
        eprintln!("error: {error}");
        ExitCode::from(2)
    })
}
