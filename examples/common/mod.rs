//! What the example programs share: each runs on every fabric, and takes `KEY=VALUE` arguments over its own settings.
//!
//!     cargo run --release --example ping_pong -- pod.ports=4 endpoint.spreading=destination

use std::error::Error;
use std::process::ExitCode;

use flitwise::program::{Fault, Pe};
use flitwise::{Options, Scenario};

/// `summary` makes a line of what the accelerators returned.
pub fn on_every_fabric<R: Send + 'static, F: Future<Output = Result<R, Fault>> + Send + 'static>(
    settings: &str,
    program: impl Fn(Pe) -> F,
    summary: impl Fn(&[R]) -> String,
) -> ExitCode {
    let run_all = || -> Result<ExitCode, Box<dyn Error>> {
        let (mut scenario, mut status) = (Scenario::parse(settings)?, ExitCode::SUCCESS);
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
            run.warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
            run.problems().iter().for_each(|problem| eprintln!("error: {fabric}: {problem}"));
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
