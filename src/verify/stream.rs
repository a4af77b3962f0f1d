//! A file of hex text, or a capture, read through monitors.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io::{BufRead, BufReader, Cursor, Read};
use std::path::{Path, PathBuf};

use super::capture::{self, Description, Reader};
use super::hex::{Line, Lines};
use super::layer::{Layer, Shape};
use super::observation::Position;
use super::{Monitor, Observation, Setup, Side, Start, Summary, refusal};
use crate::scenario::Error;
use flitwise_protocol::ethernet::{self, Piece};
use flitwise_protocol::monitor::Given;

/// Reads hex text or a capture, in constant memory.
///
/// ```
/// let hex = "00".repeat(64);
/// let mut stream = flitwise::verify::Stream::new(hex.as_bytes(), "flits.hex", Some("ualink-tl"), &Default::default())?;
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
    /// By link: its number in one of our captures, or else its interface.
    monitors: BTreeMap<(bool, usize), Monitor>,
    describes: bool,
    /// Whether the TL flits of DL flits are wanted one by one; and the latest link, with those of them that are left.
    shows_tl: bool,
    latest: ((bool, usize), std::ops::Range<usize>),
    /// By the interface of another program's capture: the first packet whose FCS was right, and the first whose was not.
    endings: BTreeMap<usize, [Option<u64>; 2]>,
    is_cut_short: bool,
    warnings: Vec<String>,
}

enum Source<'a> {
    Text(Lines<'a>),
    Capture(Box<Reader<'a>>),
}

impl<'a> Stream<'a> {
    /// `name` is for messages. One of our own captures needs no `layer`, and brings its settings.
    pub fn new(
        mut reader: impl Read + 'a,
        name: impl AsRef<Path>,
        layer: Option<&str>,
        setup: &Setup,
    ) -> Result<Self, Error> {
        let (path, mut start) = (name.as_ref().to_owned(), Vec::new());
        let unreadable = |error| {
            refusal(format!("cannot read {}: {error}", path.display()), "give a file of hex text, or a capture")
        };
        reader.by_ref().take(4).read_to_end(&mut start).map_err(unreadable)?;
        let reader: Box<dyn BufRead> =
            Box::new(BufReader::with_capacity(1 << 16, Cursor::new(start.clone()).chain(reader)));
        layer.map(|layer| Layer::find(layer, setup)).transpose()?;
        let (mut monitors, is_capture) = (BTreeMap::new(), capture::is_capture(&start));
        let source = if is_capture {
            let damaged = |why| refusal(format!("{}, at byte 0: {why}", path.display()), "capture it again");
            Source::Capture(Box::new(Reader::new(reader, &start).map_err(damaged)?))
        } else {
            monitors.insert((false, 0), Monitor::new(layer.ok_or_else(|| unnamed(&path))?, setup)?);
            Source::Text(Lines::new(reader, setup.readmemh))
        };
        let mut warnings = Vec::from_iter(monitors.values().flat_map(|monitor| monitor.warnings.clone()));
        warn(&mut warnings, is_capture && setup.readmemh, "a capture is no text, so `$readmemh` order is ignored");
        let (layer, setup, latest) = (layer.map(Into::into), setup.clone(), ((false, 0), 0..0));
        Ok(Self {
            source,
            path,
            layer,
            setup,
            monitors,
            describes: true,
            shows_tl: false,
            latest,
            endings: BTreeMap::new(),
            is_cut_short: false,
            warnings,
        })
    }

    /// The next flit or frame. After an error, nothing more can be read.
    pub fn decode(&mut self) -> Result<Option<Observation<'_>>, Error> {
        while self.latest.1.is_empty() {
            let Some(link) = self.step()? else { return Ok(None) };
            self.latest = (link, 0..if self.shows_tl { self.monitors[&link].notes.tl_flits.len() } else { 1 });
        }
        Ok(Some(Observation::of(&self.monitors[&self.latest.0], self.latest.1.next().filter(|_| self.shows_tl))))
    }

    /// Reads all that is left, for [`summary`](Self::summary) alone, which is quicker.
    pub fn check(&mut self) -> Result<(), Error> {
        self.describes = false;
        while self.step()?.is_some() {}
        Ok(())
    }

    /// Of what has been read, if anything has.
    pub fn summary(&self) -> Option<Summary> {
        let mut summary = self.monitors.values().map(Monitor::summary).reduce(Summary::and)?;
        summary.partial = self.is_cut_short;
        Some(summary).filter(|summary| summary.count > 0)
    }

    /// What the user should know, such as input that was ignored.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Shows the next flit or frame to its link's monitor, and says which link that is.
    fn step(&mut self) -> Result<Option<(bool, usize)>, Error> {
        let link = match self.source {
            Source::Text(_) => self.step_text(),
            Source::Capture(_) => self.step_capture(),
        };
        let link = link.inspect_err(|_| self.is_cut_short = true)?;
        if link.is_none() && self.summary().is_none() {
            return Err(refusal(
                format!("{} holds no flit or frame", self.path.display()),
                "check that the dump was written",
            ));
        }
        Ok(link)
    }

    fn step_text(&mut self) -> Result<Option<(bool, usize)>, Error> {
        let (Source::Text(lines), Some(monitor)) = (&mut self.source, self.monitors.values_mut().next()) else {
            return Ok(None);
        };
        monitor.notes.describes = self.describes;
        loop {
            match lines.next(monitor.layer, &self.path)? {
                None => return Ok(None),
                Some(Line::Reset(side)) => [Side::Near, Side::Far]
                    .into_iter()
                    .filter(|&own| side.is_none_or(|side| side == own))
                    .for_each(|own| monitor.reset(own)),
                Some(Line::Bytes(side, message_bits)) => {
                    monitor.take(
                        Position { place: Some(("line", lines.number)), ..Position::default() },
                        side,
                        &lines.bytes,
                        message_bits,
                    );
                    return Ok(Some((false, 0)));
                }
            }
        }
    }

    fn step_capture(&mut self) -> Result<Option<(bool, usize)>, Error> {
        let Self { source: Source::Capture(reader), path, layer, setup, monitors, endings, warnings, .. } = self else {
            return Ok(None);
        };
        loop {
            let packet = reader.next();
            let place = format!("{}, packet {} at byte {}", path.display(), reader.number, reader.offset);
            let Some(packet) = packet
                .map_err(|why| refusal(format!("{place}: {why}"), "capture it again; all before it has been read"))?
            else {
                return Ok(None);
            };
            let interface = &reader.interfaces[packet.interface];
            let link = interface.description.as_ref().map_or((false, packet.interface), |own| (true, own.link));
            let monitor = match (monitors.entry(link), &interface.description) {
                (Entry::Occupied(entry), _) => entry.into_mut(),
                (Entry::Vacant(entry), None) => {
                    let monitor = Monitor::new(layer.as_deref().ok_or_else(|| unnamed(path))?, setup)?;
                    monitor.warnings.iter().for_each(|warning| warn(warnings, true, warning));
                    entry.insert(monitor)
                }
                (Entry::Vacant(entry), Some(description)) => {
                    let (monitor, shows_tl) = of_ours(description, packet.is_first, layer.as_deref(), setup)?;
                    self.shows_tl = shows_tl;
                    warn(
                        warnings,
                        setup.scenario.has(""),
                        "this capture has its own settings, so the scenario's are ignored",
                    );
                    entry.insert(monitor)
                }
            };
            let (side, bytes) = (packet.side(interface), &mut reader.bytes);
            if packet.follows_gap {
                monitor.inner.on_gap(side);
            }
            match () {
                () if packet.is_reset => monitor.reset(side),
                () if packet.is_lost => monitor.inner.on_loss(side),
                () => {
                    if monitor.layer.shape == Shape::Frame && interface.description.is_none() && !interface.has_fcs {
                        let seen = endings.entry(packet.interface).or_default();
                        let is_sealed =
                            seal_if_bare(bytes, reader.number, seen).map_err(|error| error.within(&place))?;
                        warn(
                            warnings,
                            is_sealed,
                            "frames that do not end with their FCS are taken to be captured without it",
                        );
                    }
                    monitor.layer.check_length(bytes).map_err(|error| error.within(&place))?;
                    let position = Position {
                        place: Some(("packet", reader.number)),
                        link: interface.name.clone(),
                        picos: packet.picos,
                        ..Position::default()
                    };
                    monitor.notes.describes = self.describes;
                    monitor.take(position, side, bytes, 0);
                    return Ok(Some(link));
                }
            }
        }
    }
}

fn unnamed(path: &Path) -> Error {
    let remedy = format!("name its layer, one of {}", Vec::from_iter(super::layers()).join(", "));
    refusal(format!("{} does not say what it holds", path.display()), remedy)
}

fn warn(warnings: &mut Vec<String>, condition: bool, text: &str) {
    if condition && warnings.iter().all(|known| known != text) {
        warnings.push(text.into());
    }
}

/// An interface has captured every FCS or none. Until a frame shows that it has, each is given one; says whether this was.
fn seal_if_bare(bytes: &mut Vec<u8>, packet: u64, [right, wrong]: &mut [Option<u64>; 2]) -> Result<bool, Error> {
    if right.is_some() || !matches!(Piece::of(bytes), Piece::Frame(None, frame) if frame.len() == bytes.len()) {
        return Ok(false);
    }
    if bytes.split_last_chunk().is_none_or(|(covered, fcs)| crc32fast::hash(covered).to_le_bytes() != *fcs) {
        wrong.get_or_insert(packet);
        ethernet::seal(bytes);
        return Ok(true);
    }
    *right = Some(packet);
    wrong.map_or(Ok(false), |first| {
        let cause = format!("this frame ends with its FCS, so packet {first}, which does not, has a bad one");
        Err(refusal(cause, "to check the rest, start the capture here"))
    })
}

/// The monitor of a link of one of our captures, and whether it is to be shown TL flit by TL flit.
fn of_ours(
    description: &Description,
    is_whole: bool,
    wanted: Option<&str>,
    setup: &Setup,
) -> Result<(Monitor, bool), Error> {
    let layer = Layer::find(&description.layer, &Setup::default())?;
    let wanted = wanted.map_or(Ok(layer), |wanted| Layer::find(wanted, setup))?;
    let shows_tl = wanted.shape == Shape::TlFlit && matches!(layer.shape, Shape::DlFlit(_));
    if wanted.name != layer.name && !shows_tl {
        return Err(refusal(format!("this capture is of {}, not {}", layer.name, wanted.name), "name no layer"));
    }
    let start = match setup.given.start {
        Start::Auto if is_whole => Start::Reset,
        Start::Auto => Start::MidStream,
        start => start,
    };
    let given = Given { start, lossy: setup.given.lossy || description.lossy, ..setup.given };
    Ok((Monitor::agreed(layer, &description.agreement, given)?, shows_tl))
}
