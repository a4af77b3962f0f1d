//! The streams of the vectors. A legal one is what two link partners say to each other.

use std::collections::VecDeque;

use crate::scenario::{Error, Scenario};
use crate::verify::layer::{Layer, Shape};
use crate::verify::{Fault, Partner, Setup, Side, codewords, refusal};
use flitwise_base::support::Rng;
use flitwise_protocol::ethernet::negative_vectors::across_the_wrap;
use flitwise_protocol::monitor::Sent;

pub struct Case {
    pub name: String,
    pub about: String,
    /// Keys of a scenario, as `key=value` with spaces between.
    pub settings: String,
    pub lossy: bool,
    pub breaks: Option<&'static str>,
    pub stream: Vec<Sent>,
}

pub fn setup(settings: &str) -> Result<Setup, Error> {
    let mut scenario = Scenario::default();
    settings
        .split_whitespace()
        .filter_map(|own| own.split_once('='))
        .try_for_each(|(key, value)| scenario.set(key, value))?;
    Ok(Setup::default().scenario(scenario))
}

/// A name, what it shows, settings, how many requests each end makes, and what goes wrong early on.
type Recipe = (&'static str, &'static str, &'static str, usize, &'static [Fault]);

const TRAFFIC: Recipe = ("traffic", "Reads, writes and atomics of all sizes, both ways.", "", 40, &[]);
const REPLAY: Recipe = ("replay", "One is corrupted on the line, and must be sent again.", "", 40, &[Fault::Corrupt]);
const POISON: Recipe = ("poison", "A beat of data is poisoned.", "", 10, &[Fault::Poison]);
const TAGS: Recipe =
    ("auth-tags", "Authentication tags, all zero, follow each control half-flit.", "ualink.security=tags", 20, &[]);
const BEATS: Recipe = (
    "single-beat",
    "Reads are answered a beat at a time, on four VCs.",
    "ualink.read_response=single-beat ualink.ordering=non-strict ualink.credit_accounts=mixed",
    40,
    &[],
);
const EXHAUSTION: &str = "The buffers are so small that the credits run out.";
const WRAP: &str = "The sequence numbers pass their highest.";

/// The credits that it leaves make a short start-up, and a short way to their end.
fn buffer(layer: &Layer) -> &'static str {
    if layer.shape == Shape::Frame { "endpoint.buffer=64KiB" } else { "endpoint.buffer=16KiB" }
}

fn recipes(shape: Shape) -> Vec<Recipe> {
    let (starved, long) = (
        |settings, count| ("credit-exhaustion", EXHAUSTION, settings, count, &[][..]),
        |count| ("sequence-wrap", WRAP, "", count, &[][..]),
    );
    match shape {
        Shape::TlFlit => {
            let swap = (
                "swap",
                "The last half of some data goes in the upper half, beside the next control half-flit.",
                "",
                4,
                &[][..],
            );
            vec![TRAFFIC, swap, starved("endpoint.buffer=1KiB", 40), POISON, TAGS, BEATS]
        }
        Shape::DlFlit(bytes) => vec![
            TRAFFIC,
            starved("endpoint.buffer=1KiB", 20),
            long(if bytes == 640 { 2200 } else { 1700 }),
            REPLAY,
            POISON,
        ],
        Shape::Flits => vec![TRAFFIC, starved("endpoint.buffer=2KiB", 40), long(500), REPLAY],
        // The cable is the line that `of` gives the case, so that no timer runs out. The replay has several frames.
        _ => vec![TRAFFIC, starved("link.cable=125m", 600), long(80), (REPLAY.0, REPLAY.1, "", 200, REPLAY.4)],
    }
}

pub fn of(layer: &Layer, seed: u64) -> Result<Vec<Case>, Error> {
    let legal = |name: &str, about: &str, settings: String, lossy, stream| Case {
        name: name.into(),
        about: about.into(),
        settings,
        lossy,
        breaks: None,
        stream,
    };
    let (mut cases, base) = (Vec::new(), if layer.shape == Shape::Codeword { "" } else { buffer(layer) });
    if layer.shape == Shape::Codeword {
        for errors in [0, 1, 15, 16] {
            let rng = &mut Rng::new(seed, &[errors as u64]);
            let (name, about) =
                (format!("{errors}-errors"), format!("Codewords with wrong symbols: {errors} in each."));
            let stream = (0..8).map(|_| (Side::Near, codewords::random(errors, rng), 0)).collect();
            cases.push(Case {
                breaks: (errors > 15).then_some(codewords::UNCORRECTABLE.id),
                ..legal(&name, &about, String::new(), errors > 0, stream)
            });
        }
    }
    for (number, (name, about, settings, count, faults)) in
        (0..).zip(recipes(layer.shape)).filter(|_| layer.shape != Shape::Codeword)
    {
        let settings =
            if settings.contains("endpoint.buffer") { settings.into() } else { format!("{base} {settings}") };
        // Ethernet's least buffer holds many frames, so only a long line empties it.
        let delay = if about == EXHAUSTION && layer.shape == Shape::Frame { 128 * DELAY } else { DELAY };
        let stream = converse(layer, &setup(&settings)?, count, delay, faults, &mut Rng::new(seed, &[number]))?;
        let stream = if about == WRAP && layer.shape == Shape::Frame { across_the_wrap(stream) } else { stream };
        cases.push(legal(name, about, settings, faults.contains(&Fault::Corrupt), stream));
    }
    let agreement = layer.settle(layer.name, &setup(base)?)?.fabric.link_parameters();
    for specimen in (layer.negative_vectors)(&agreement).expect("the agreement is the fabric's own") {
        let (rule, settings) = (specimen.rule, format!("{base} {}", specimen.settings));
        let (name, about) = (
            format!("illegal-{}", rule.id.replace('.', "-")),
            format!("It breaks {}: {} ({}).", rule.id, rule.text, rule.clause),
        );
        cases.push(Case { breaks: Some(rule.id), ..legal(&name, &about, settings, false, specimen.stream) });
    }
    Ok(cases)
}

/// In cycles. It keeps several flits on their way.
const DELAY: usize = 8;
const MAX_CYCLES: usize = 1 << 20;

/// Accelerators 1 and 2 each make `count` random requests of the other.
fn converse(
    layer: &Layer,
    setup: &Setup,
    count: usize,
    delay: usize,
    faults: &[Fault],
    rng: &mut Rng,
) -> Result<Vec<Sent>, Error> {
    let mut ends = [Partner::new(layer.name, 1, setup)?, Partner::new(layer.name, 2, setup)?];
    let mut lines = [(); 2].map(|()| VecDeque::from(vec![None; delay]));
    let (mut stream, mut left, mut faults, mut quiet) = (Vec::new(), [count; 2], faults, 0);
    for _ in 0..MAX_CYCLES {
        for (own, side) in [Side::Near, Side::Far].into_iter().enumerate() {
            let end = &mut ends[own];
            while left[own] > 0 && end.outstanding() < 400 {
                request(end, 2 - own as u16, rng)?;
                left[own] -= 1;
            }
            // Once the link is up, and with traffic still to come.
            if own == 0 && (layer.shape == Shape::Frame || stream.len() > 4 * DELAY) {
                std::mem::take(&mut faults).iter().try_for_each(|&fault| end.inject(fault))?;
            }
            let sent = end.tick()?;
            stream.extend(sent.clone().map(|(bytes, message_bits)| (side, bytes, message_bits)));
            lines[own].push_back(sent);
            lines[1 - own]
                .pop_front()
                .flatten()
                .map(|(bytes, message_bits)| end.receive(&bytes, message_bits))
                .transpose()?;
        }
        // The last credits and acknowledgements are part of it.
        quiet = if left == [0; 2] && ends.iter().all(|end| end.outstanding() == 0) { quiet + 1 } else { 0 };
        if quiet == if matches!(layer.shape, Shape::DlFlit(_)) { 2 * DELAY } else { 4000 } {
            return Ok(stream);
        }
    }
    Err(refusal(format!("two partners on {} have stalled", layer.name), "please report it, with the seed"))
}

fn request(end: &mut Partner, target: u16, rng: &mut Rng) -> Result<u32, Error> {
    let block = rng.below(3) << 20 | rng.below(16) << 8;
    let (address, size) = if rng.below(2) == 0 {
        (block + 64 * rng.below(2), 64 * (1 + rng.below(4)))
    } else {
        (block + rng.below(256), 1 + rng.below(256))
    };
    let size = end.segmentation.first(address, size) as usize;
    match rng.below(8) {
        0 => end.fetch_add(target, address & !7, rng.below(u64::MAX)),
        1..4 => end.read(target, address, size),
        _ => end.write(target, address, &Vec::from_iter((0..size).map(|_| rng.below(256) as u8))),
    }
}
