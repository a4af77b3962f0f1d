//! Reads a file of hex text, or a capture, through a monitor for each link in it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::{BufRead, BufReader, Cursor, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};

use flitwise_protocol::ethernet::{self, CapturedUnit};
use flitwise_protocol::monitor::MonitorOptions;

use super::capture::{self, Description, Reader};
use super::hex::{Line, Lines};
use super::layer::{Layer, StreamFormat};
use super::observation::{Origin, Position};
use super::{Monitor, Observation, Setup, Side, Start, Summary, input_error};
use crate::scenario::Error;

/// Decodes and checks hex text or a capture, in constant memory.
///
/// Call [`decode`](Self::decode) until it returns `None`, or [`check`](Self::check) once. Then read the
/// [`summary`](Self::summary) and the [`warnings`](Self::warnings).
///
/// ```
/// let hex = "00".repeat(64);
/// let setup = flitwise::verify::Setup::default();
/// let mut stream = flitwise::verify::Stream::new(hex.as_bytes(), "flits.hex", Some("ualink-tl"), &setup)?;
/// while let Some(flit) = stream.decode()? {
///     println!("{flit}");
/// }
/// assert_eq!(stream.summary().map(|summary| summary.violation_count()), Some(0));
/// # Ok::<(), flitwise::Error>(())
/// ```
pub struct Stream<'a> {
    source: Source<'a>,
    path: PathBuf,
    layer: Option<String>,
    setup: Setup,
    monitors: BTreeMap<LinkKey, Monitor>,
    /// Whether fields and transactions are decoded. `check` clears it.
    describes: bool,
    /// Whether `decode` returns the TL flits in DL flits one by one.
    shows_tl: bool,
    /// The link of the latest flit or frame.
    latest_link: LinkKey,
    /// The observations of the latest flit or frame that `decode` has yet to return: one, or one for each TL flit.
    unreturned: Range<usize>,
    /// What is known about the FCS on each interface of another program's capture.
    fcs_evidence: BTreeMap<usize, FcsEvidence>,
    /// Whether an error has stopped the reading.
    is_cut_short: bool,
    warnings: Vec<String>,
}

/// Identifies a link in a stream.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum LinkKey {
    /// The only link of hex text.
    Text,
    /// An interface of another program's capture, which holds both directions.
    Interface(usize),
    /// A link of one of our captures, by its number.
    Described(usize),
}

/// The packets that show whether an interface was captured with the FCS of its frames.
#[derive(Default)]
struct FcsEvidence {
    /// The number of the first packet that ended with its FCS.
    first_with: Option<u64>,
    /// The number of the first packet that did not.
    first_without: Option<u64>,
}

enum Source<'a> {
    Text(Lines<'a>),
    Capture(Box<Reader<'a>>),
}

impl<'a> Stream<'a> {
    /// Opens a stream. `name` appears in messages. A capture that flitwise has written needs no `layer`, and holds its
    /// own settings.
    pub fn new(
        mut reader: impl Read + 'a,
        name: impl AsRef<Path>,
        layer: Option<&str>,
        setup: &Setup,
    ) -> Result<Self, Error> {
        let path = name.as_ref().to_owned();
        let mut start = Vec::new();
        let unreadable = |error| {
            input_error(format!("cannot read {}: {error}", path.display()), "give a file of hex text, or a capture")
        };
        reader.by_ref().take(4).read_to_end(&mut start).map_err(unreadable)?;
        let reader: Box<dyn BufRead> =
            Box::new(BufReader::with_capacity(1 << 16, Cursor::new(start.clone()).chain(reader)));
        if let Some(layer) = layer {
            Layer::find(layer, setup)?;
        }
        let mut monitors = BTreeMap::new();
        let mut warnings = Vec::new();
        let source = if capture::is_capture(&start) {
            let reader = Reader::new(reader, &start).map_err(|error| {
                input_error(error.cause, error.remedy).within(&format!("{}, at byte 0", path.display()))
            })?;
            if setup.readmemh {
                warnings.push("a capture is not text, so `$readmemh` order is ignored".into());
            }
            Source::Capture(Box::new(reader))
        } else {
            let monitor = Monitor::new(layer.ok_or_else(|| unnamed(&path))?, setup)?;
            warnings.clone_from(&monitor.warnings);
            monitors.insert(LinkKey::Text, monitor);
            Source::Text(Lines::new(reader, setup.readmemh))
        };
        Ok(Self {
            source,
            path,
            layer: layer.map(Into::into),
            setup: setup.clone(),
            monitors,
            describes: true,
            shows_tl: false,
            latest_link: LinkKey::Text,
            unreturned: 0..0,
            fcs_evidence: BTreeMap::new(),
            is_cut_short: false,
            warnings,
        })
    }

    /// Returns the next flit or frame, or `None` at the end. After an error, nothing more can be read.
    pub fn decode(&mut self) -> Result<Option<Observation<'_>>, Error> {
        let index = loop {
            if let Some(index) = self.unreturned.next() {
                break index;
            }
            let Some(link) = self.step()? else { return Ok(None) };
            self.latest_link = link;
            self.unreturned = 0..if self.shows_tl { self.monitors[&link].findings.tl_flits.len() } else { 1 };
        };
        let observation = self.monitors[&self.latest_link].latest();
        Ok(Some(if self.shows_tl { observation.tl_flit(index) } else { observation }))
    }

    /// Checks the rest of the stream for the [`summary`](Self::summary). This is faster than decoding it.
    pub fn check(&mut self) -> Result<(), Error> {
        self.describes = false;
        while self.step()?.is_some() {}
        Ok(())
    }

    /// Returns the verdict on what has been read, or `None` if nothing has.
    pub fn summary(&self) -> Option<Summary> {
        let mut summary = self.monitors.values().map(Monitor::summary).reduce(Summary::merge)?;
        summary.partial = self.is_cut_short;
        Some(summary).filter(|summary| summary.count > 0)
    }

    /// Returns the warnings for the user, such as those about input that was ignored.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Gives the next flit or frame to its link's monitor, and returns that link.
    fn step(&mut self) -> Result<Option<LinkKey>, Error> {
        let link = match self.source {
            Source::Text(_) => self.step_text(),
            Source::Capture(_) => self.step_capture(),
        };
        self.is_cut_short |= link.is_err();
        let link = link?;
        if link.is_none() && self.summary().is_none() {
            return Err(input_error(
                format!("{} holds no flit or frame", self.path.display()),
                "check that the dump was written",
            ));
        }
        Ok(link)
    }

    fn step_text(&mut self) -> Result<Option<LinkKey>, Error> {
        let (Source::Text(lines), Some(monitor)) = (&mut self.source, self.monitors.values_mut().next()) else {
            return Ok(None);
        };
        monitor.findings.describes = self.describes;
        loop {
            match lines.next(monitor.layer, &self.path)? {
                None => return Ok(None),
                Some(Line::Reset(Some(side))) => monitor.reset(side),
                Some(Line::Reset(None)) => {
                    monitor.reset(Side::Near);
                    monitor.reset(Side::Far);
                }
                Some(Line::Bytes(side, message_bits)) => {
                    let position = Position { origin: Some(Origin::Line(lines.number)), ..Position::default() };
                    monitor.observe_checked(position, side, &lines.bytes, message_bits);
                    return Ok(Some(LinkKey::Text));
                }
            }
        }
    }

    fn step_capture(&mut self) -> Result<Option<LinkKey>, Error> {
        let Self { source: Source::Capture(reader), path, layer, setup, monitors, fcs_evidence, warnings, .. } = self
        else {
            return Ok(None);
        };
        loop {
            let packet = reader.next();
            let place = format!("{}, packet {} at byte {}", path.display(), reader.number, reader.offset);
            let packet = packet.map_err(|error| {
                input_error(error.cause, format!("{}; everything before it has been read", error.remedy)).within(&place)
            })?;
            let Some(packet) = packet else { return Ok(None) };
            let interface = &reader.interfaces[packet.interface];
            let link = match &interface.description {
                Some(description) => LinkKey::Described(description.link),
                None => LinkKey::Interface(packet.interface),
            };
            let monitor = match (monitors.entry(link), &interface.description) {
                (Entry::Occupied(entry), _) => entry.into_mut(),
                (Entry::Vacant(entry), None) => {
                    let monitor = Monitor::new(layer.as_deref().ok_or_else(|| unnamed(path))?, setup)?;
                    for warning in &monitor.warnings {
                        warn_once(warnings, warning);
                    }
                    entry.insert(monitor)
                }
                (Entry::Vacant(entry), Some(description)) => {
                    let captured = Layer::find(&description.layer, &Setup::default())?;
                    self.shows_tl = wants_tl_flits(captured, layer.as_deref(), setup)?;
                    let monitor = described_monitor(captured, description, packet.is_first, setup)?;
                    if setup.scenario.has("") {
                        warn_once(warnings, "this capture has its own settings, so the scenario's are ignored");
                    }
                    entry.insert(monitor)
                }
            };
            let side = packet.side(interface);
            if packet.follows_gap {
                monitor.inner.on_gap(side);
            }
            if packet.is_reset {
                monitor.reset(side);
                continue;
            }
            if packet.is_lost {
                monitor.inner.on_loss(side);
                continue;
            }
            let bytes = &mut reader.bytes;
            if monitor.layer.format == StreamFormat::Frame && interface.description.is_none() && !interface.has_fcs {
                let evidence = fcs_evidence.entry(packet.interface).or_default();
                if evidence.add_missing_fcs(bytes, reader.number).map_err(|error| error.within(&place))? {
                    warn_once(warnings, "frames that do not end with their FCS are taken to be captured without it");
                }
            }
            monitor.layer.check_length(bytes).map_err(|error| error.within(&place))?;
            let position = Position {
                origin: Some(Origin::Packet(reader.number)),
                link: interface.name.clone(),
                picos: packet.picos,
                ..Position::default()
            };
            monitor.findings.describes = self.describes;
            monitor.observe_checked(position, side, bytes, 0);
            return Ok(Some(link));
        }
    }
}

/// Makes the error for a stream whose layer the user must name, and has not.
fn unnamed(path: &Path) -> Error {
    let remedy = format!("name its layer, one of {}", Vec::from_iter(super::layers()).join(", "));
    input_error(format!("{} does not say what it holds", path.display()), remedy)
}

fn warn_once(warnings: &mut Vec<String>, text: &str) {
    if warnings.iter().all(|known| known != text) {
        warnings.push(text.into());
    }
}

impl FcsEvidence {
    /// Appends an FCS to a frame that was captured without one, and returns whether it did.
    ///
    /// An interface captures the FCS of every frame or of none. Each frame is taken to lack it until one ends with its
    /// FCS. If such a frame follows others, those had bad ones, which is an error.
    fn add_missing_fcs(&mut self, bytes: &mut Vec<u8>, packet: u64) -> Result<bool, Error> {
        let is_bare_frame =
            matches!(CapturedUnit::of(bytes), CapturedUnit::Frame(None, frame) if frame.len() == bytes.len());
        if self.first_with.is_some() || !is_bare_frame {
            return Ok(false);
        }
        if bytes.split_last_chunk().is_none_or(|(covered, fcs)| crc32fast::hash(covered).to_le_bytes() != *fcs) {
            self.first_without.get_or_insert(packet);
            ethernet::seal(bytes);
            return Ok(true);
        }
        self.first_with = Some(packet);
        let Some(first) = self.first_without else { return Ok(false) };
        let cause = format!("this frame ends with its FCS, so packet {first}, which does not, has a bad one");
        Err(input_error(cause, "to check the rest, start the capture here"))
    }
}

/// Returns whether the user has asked for the TL flits inside a capture of DL flits. Fails if the user has named a
/// layer that the capture does not hold.
fn wants_tl_flits(captured: &'static Layer, named: Option<&str>, setup: &Setup) -> Result<bool, Error> {
    let Some(name) = named else { return Ok(false) };
    let wanted = Layer::find(name, setup)?;
    let wants_tl = wanted.format == StreamFormat::TlFlit && matches!(captured.format, StreamFormat::DlFlit(_));
    if wanted.name != captured.name && !wants_tl {
        let cause = format!("this capture is of {}, not {}", captured.name, wanted.name);
        return Err(input_error(cause, "do not name a layer"));
    }
    Ok(wants_tl)
}

/// Makes the monitor for a link of one of our captures. `from_reset` says whether the capture has the link's first
/// packet.
fn described_monitor(
    layer: &'static Layer,
    description: &Description,
    from_reset: bool,
    setup: &Setup,
) -> Result<Monitor, Error> {
    let start = match setup.given.start {
        Start::Auto if from_reset => Start::Reset,
        Start::Auto => Start::MidStream,
        start => start,
    };
    let given = MonitorOptions { start, lossy: setup.given.lossy || description.lossy, ..setup.given };
    Monitor::with_parameters(layer, &description.link_parameters, given)
}
