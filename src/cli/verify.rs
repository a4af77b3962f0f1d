//! The commands `decode`, `check` and `vectors`.

use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use flitwise::verify::{self, Setup, Start, Stream};

use crate::console::{CommandError, Output, check_printed, print_to_stderr, print_warnings};
use crate::study::{self, as_strs, assignment};

#[derive(Args)]
pub struct StreamArgs {
    /// A capture, or hex text with one flit or frame on each line, byte 0 first [default: standard input]
    file: Option<PathBuf>,
    /// What the bytes are: ualink-tl, ualink-dl, ualink-128g, nvlink, sue, eth-x, ethlink, rs544, or a variant. A
    /// capture that flitwise wrote names its own layer
    #[arg(long)]
    layer: Option<String>,
    /// A TOML file with the protocol's settings, and any variants
    #[arg(long, value_name = "FILE")]
    scenario: Option<PathBuf>,
    /// Set a key, such as ualink.security=tags; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
    /// Where the stream begins
    #[arg(long, value_enum, default_value = "auto")]
    start: StartArg,
    /// Each line is one number, with byte 0 last, as $readmemh reads and %h prints
    #[arg(long)]
    readmemh: bool,
    /// Bit errors and lost transactions are to be expected, and break no rule
    #[arg(long)]
    lossy: bool,
    /// The TL flits in UALink's DL flits may be any bytes
    #[arg(long)]
    opaque: bool,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum StartArg {
    /// At a flit or frame that does not continue an earlier one; at reset, if the stream shows signs of that
    Auto,
    /// At the first flit or frame that each end sent, so that every rule can be checked
    Reset,
    /// Anywhere, so the framing must be found first
    MidStream,
}

impl StreamArgs {
    fn open(&self) -> Result<Stream<'static>, CommandError> {
        let scenario = study::load(self.scenario.as_ref(), &self.set)?;
        let start = match self.start {
            StartArg::Auto => Start::Auto,
            StartArg::Reset => Start::Reset,
            StartArg::MidStream => Start::MidStream,
        };
        let setup = Setup::default()
            .scenario(scenario)
            .start(start)
            .lossy(self.lossy)
            .opaque(self.opaque)
            .readmemh(self.readmemh);
        let (reader, name): (Box<dyn Read>, _) = match self.file.as_ref().filter(|path| path.as_os_str() != "-") {
            Some(path) => {
                let unreadable = |error| format!("cannot read {}: {error}\nhelp: check the path", path.display());
                (Box::new(File::open(path).map_err(unreadable)?), path.clone())
            }
            None if self.file.is_none() && io::stdin().is_terminal() => {
                return Err("there is nothing to read\nhelp: name a file, pipe one in, or give - to type".into());
            }
            None => (Box::new(io::stdin()), "standard input".into()),
        };
        Ok(Stream::new(reader, name, self.layer.as_deref(), &setup)?)
    }

    /// Prints each flit or frame as it is decoded, since a stream may be too long to hold.
    pub fn decode(&self) -> Result<Output, CommandError> {
        let mut stream = self.open()?;
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        let mut read_error = None;
        let mut written = Ok(());
        while written.is_ok() {
            written = match stream.decode() {
                Ok(Some(observation)) if self.json => writeln!(out, "{}", observation.to_json_line()),
                Ok(Some(observation)) => writeln!(out, "{observation}"),
                Ok(None) => break,
                Err(error) => {
                    read_error = Some(error);
                    break;
                }
            };
        }
        let written = written.and_then(|()| out.flush());
        print_warnings(stream.warnings());
        if let Some(count @ 1..) = stream.summary().map(|summary| summary.violation_count()) {
            print_to_stderr(&format!(
                "warning: the stream has violations, {count} in all; `flitwise check` lists them"
            ));
        }
        if let Some(error) = read_error {
            return Err(error.into());
        }
        check_printed(written)?;
        Ok(Output::plain(String::new()))
    }

    pub fn check(&self) -> Result<Output, CommandError> {
        let mut stream = self.open()?;
        let read = stream.check();
        let summary = stream.summary();
        print_warnings(stream.warnings());
        let text = summary
            .as_ref()
            .map(|summary| if self.json { format!("{:#}", summary.to_json()) } else { summary.to_string() });
        if let Err(error) = read {
            // What was found before the input became unreadable is still worth printing.
            if let Some(text) = text {
                let _ = writeln!(io::stdout(), "{text}");
            }
            return Err(error.into());
        }
        Ok(Output {
            passed_checks: summary.is_none_or(|summary| summary.passed()),
            ..Output::plain(text.unwrap_or_default())
        })
    }
}

#[derive(Args)]
pub struct VectorArgs {
    /// The folder to write in; it gets a subfolder for each layer
    #[arg(long, value_name = "DIR", default_value = "vectors")]
    out: PathBuf,
    /// The layers [default: all]
    #[arg(long, value_name = "A,B,...", value_delimiter = ',')]
    layer: Vec<String>,
    /// The seed of the random traffic
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,
}

impl VectorArgs {
    pub fn write(&self) -> Result<Output, CommandError> {
        let count = verify::Vectors::new(&as_strs(&self.layer), &self.out)?.write(self.seed)?;
        Ok(Output::plain(format!("Wrote {count} cases to {}", self.out.display())))
    }
}
