//! The files that a command writes beside its table. Each is checked before anything is simulated.

use std::io;
use std::path::{Path, PathBuf};

use clap::Args;
use flitwise::{Options, OutputFile, Scenario, Telemetry};

use crate::Failure;

#[derive(Args)]
pub struct Report {
    /// Write a report: one HTML page that works offline
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,
}

#[derive(Args)]
pub struct RunFiles {
    #[command(flatten)]
    report: Report,
    /// Write each port's counters by VC, as CSV or JSON
    #[arg(long, value_name = "FILE.csv|FILE.json")]
    telemetry: Option<PathBuf>,
    /// Write a trace for ui.perfetto.dev: operations hop by hop, collectives, links and queues
    #[arg(long, value_name = "FILE")]
    timeline: Option<PathBuf>,
}

#[derive(Args)]
pub struct Capture {
    /// Write what crosses some links, byte for byte, for Wireshark, `decode` and `check`. It runs at `wire`
    #[arg(long, value_name = "FILE.pcapng")]
    capture: Option<PathBuf>,
    /// The links to capture: all of accelerators 3 or 0-7, or one port, as 3:1
    #[arg(
        long = "capture-links",
        value_name = "A,B,...",
        value_delimiter = ',',
        default_value = "0",
        requires = "capture"
    )]
    links: Vec<String>,
}

fn reserve(path: Option<&PathBuf>, scenario: &mut Scenario) -> Result<Option<OutputFile>, Failure> {
    Ok(path.map(|path| OutputFile::new(path, scenario)).transpose()?)
}

impl Capture {
    pub fn reserve(&self, scenario: &mut Scenario) -> Result<Option<(OutputFile, Vec<&str>)>, Failure> {
        let file = reserve(self.capture.as_ref(), scenario)?;
        Ok(file.map(|file| (file, self.links.iter().map(String::as_str).collect())))
    }
}

/// The outputs that have been reserved in a scenario.
#[derive(Default)]
pub struct Files {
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
    fn of(path: &Path) -> Result<Self, Failure> {
        match path.extension().map(|ending| ending.to_string_lossy().to_lowercase()).as_deref() {
            Some("csv") => Ok(Self::Csv),
            Some("json") => Ok(Self::Json),
            _ => Err(Failure::from(format!(
                "--telemetry: the format of {} is not known\nhelp: end its name with .csv or .json",
                path.display()
            ))),
        }
    }
}

impl Report {
    pub fn reserve(&self, scenario: &mut Scenario) -> Result<Files, Failure> {
        Ok(Files { report: reserve(self.report.as_ref(), scenario)?, ..Files::default() })
    }

    pub fn reserve_for_sweep(&self, folder: &Path, scenario: &mut Scenario) -> Result<Files, Failure> {
        let report = self.report.as_ref().map(|path| OutputFile::of_sweep(path, folder, scenario)).transpose()?;
        Ok(Files { report, ..Files::default() })
    }
}

impl RunFiles {
    pub fn reserve(&self, scenario: &mut Scenario) -> Result<Files, Failure> {
        let mut files = self.report.reserve(scenario)?;
        if let Some(path) = &self.telemetry {
            files.telemetry = Some((OutputFile::new(path, scenario)?, TableFormat::of(path)?));
        }
        files.timeline = reserve(self.timeline.as_ref(), scenario)?;
        Ok(files)
    }
}

impl Files {
    pub fn has_timeline(&self) -> bool {
        self.timeline.is_some()
    }

    pub fn with_timeline<'a>(&self, options: Options<'a>) -> Options<'a> {
        if self.has_timeline() { options.with_timeline() } else { options }
    }

    pub fn has_telemetry(&self) -> bool {
        self.telemetry.is_some()
    }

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
            errors.extend(file.write(text).err());
        }
        if let (Some(file), Some(bytes)) = (&self.timeline, timeline) {
            errors.extend(file.write(bytes).err());
        }
        errors
    }
}
