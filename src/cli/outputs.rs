//! The files that a command writes in addition to its table. Each is checked before anything is simulated.

use std::io;
use std::path::{Path, PathBuf};

use clap::Args;
use flitwise::{Options, OutputFile, Scenario, Telemetry};

use crate::console::CommandError;

#[derive(Args)]
pub struct ReportArgs {
    /// Write a report: one HTML page that works offline
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,
}

#[derive(Args)]
pub struct RunFileArgs {
    #[command(flatten)]
    pub report: ReportArgs,
    /// Write each port's counters by virtual channel, as CSV or JSON
    #[arg(long, value_name = "FILE.csv|FILE.json")]
    telemetry: Option<PathBuf>,
    /// Write a trace for ui.perfetto.dev: operations hop by hop, collectives, links and queues
    #[arg(long, value_name = "FILE")]
    timeline: Option<PathBuf>,
}

#[derive(Args)]
pub struct CaptureArgs {
    /// Capture the bytes on some links, for Wireshark, `decode` and `check`; this runs at the `wire` fidelity
    #[arg(long, value_name = "FILE.pcapng")]
    capture: Option<PathBuf>,
    /// The links to capture: 3 or 0-7 for all links of those accelerators, or 3:1 for one port
    #[arg(
        long = "capture-links",
        value_name = "A,B,...",
        value_delimiter = ',',
        default_value = "0",
        requires = "capture"
    )]
    links: Vec<String>,
}

fn reserve(path: Option<&PathBuf>, scenario: &mut Scenario) -> Result<Option<OutputFile>, CommandError> {
    Ok(path.map(|path| OutputFile::new(path, scenario)).transpose()?)
}

impl CaptureArgs {
    /// Reserves the capture file, if one was asked for, and returns it with the links to capture.
    pub fn reserve(&self, scenario: &mut Scenario) -> Result<Option<(OutputFile, Vec<&str>)>, CommandError> {
        let file = reserve(self.capture.as_ref(), scenario)?;
        Ok(file.map(|file| (file, self.links.iter().map(String::as_str).collect())))
    }
}

/// The outputs that have been reserved in a scenario.
#[derive(Default)]
pub struct OutputFiles {
    report: Option<OutputFile>,
    telemetry: Option<(OutputFile, TableFormat)>,
    timeline: Option<OutputFile>,
}

#[derive(Clone, Copy)]
enum TableFormat {
    Csv,
    Json,
}

impl TableFormat {
    fn of(path: &Path) -> Result<Self, CommandError> {
        match path.extension().map(|ending| ending.to_string_lossy().to_lowercase()).as_deref() {
            Some("csv") => Ok(Self::Csv),
            Some("json") => Ok(Self::Json),
            _ => Err(CommandError::from(format!(
                "--telemetry: the format of {} is not known\nhelp: end its name with .csv or .json",
                path.display()
            ))),
        }
    }
}

impl ReportArgs {
    pub fn reserve(&self, scenario: &mut Scenario) -> Result<OutputFiles, CommandError> {
        Ok(OutputFiles { report: reserve(self.report.as_ref(), scenario)?, ..OutputFiles::default() })
    }

    pub fn reserve_for_sweep(&self, folder: &Path, scenario: &mut Scenario) -> Result<OutputFiles, CommandError> {
        let report = self.report.as_ref().map(|path| OutputFile::of_sweep(path, folder, scenario)).transpose()?;
        Ok(OutputFiles { report, ..OutputFiles::default() })
    }
}

impl RunFileArgs {
    pub fn reserve(&self, scenario: &mut Scenario) -> Result<OutputFiles, CommandError> {
        let mut files = self.report.reserve(scenario)?;
        if let Some(path) = &self.telemetry {
            files.telemetry = Some((OutputFile::new(path, scenario)?, TableFormat::of(path)?));
        }
        files.timeline = reserve(self.timeline.as_ref(), scenario)?;
        Ok(files)
    }
}

impl OutputFiles {
    pub fn has_timeline(&self) -> bool {
        self.timeline.is_some()
    }

    pub fn with_timeline<'a>(&self, options: Options<'a>) -> Options<'a> {
        if self.has_timeline() { options.with_timeline() } else { options }
    }

    pub fn has_telemetry(&self) -> bool {
        self.telemetry.is_some()
    }

    /// Writes the report, if one was asked for, and returns any error.
    pub fn write_report(&self, page: impl FnOnce() -> String) -> Vec<io::Error> {
        Vec::from_iter(self.report.as_ref().and_then(|file| file.write(page()).err()))
    }

    /// Writes every output, and returns the errors. An output that fails does not stop the others.
    pub fn write(
        &self,
        page: impl FnOnce() -> String,
        telemetry: &Telemetry,
        timeline: Option<Vec<u8>>,
    ) -> Vec<io::Error> {
        let mut errors = self.write_report(page);
        if let Some((file, format)) = &self.telemetry {
            let text = match format {
                TableFormat::Csv => telemetry.to_csv(),
                TableFormat::Json => format!("{:#}\n", telemetry.to_json()),
            };
            if let Err(error) = file.write(text) {
                errors.push(error);
            }
        }
        if let Some(file) = &self.timeline
            && let Some(bytes) = timeline
            && let Err(error) = file.write(bytes)
        {
            errors.push(error);
        }
        errors
    }
}
