//! The cases of the test vectors. A legal case records what two link partners send to each other.

use std::collections::VecDeque;

use flitwise_base::support::Rng;
use flitwise_protocol::ethernet::negative_vectors::across_the_wrap;
use flitwise_protocol::monitor::{NegativeVector, SentUnit};

use crate::scenario::{Error, Scenario};
use crate::verify::codewords::{self, MAX_CORRECTABLE};
use crate::verify::layer::{Layer, StreamFormat};
use crate::verify::{Fault, Partner, Setup, Side, input_error};

/// The delay of the line between the two partners, in cycles. It keeps several flits in flight.
const LINE_DELAY: usize = 8;
/// The cycles after which the partners count as stalled.
const MAX_CYCLES: usize = 1 << 20;
/// The most requests that a partner has outstanding.
const MAX_OUTSTANDING: usize = 400;

/// One stream of a layer's test vectors.
pub struct Case {
    pub name: String,
    /// A sentence that says what the stream shows.
    pub about: String,
    /// The scenario keys that the stream needs, as `key=value` with spaces between.
    pub settings: String,
    /// Whether the stream has line errors.
    pub lossy: bool,
    /// The id of the rule that the stream breaks.
    pub breaks: Option<&'static str>,
    pub stream: Vec<SentUnit>,
}

/// Makes the setup for the `settings` of a case.
pub fn setup(settings: &str) -> Result<Setup, Error> {
    let mut scenario = Scenario::default();
    for (key, value) in settings.split_whitespace().filter_map(|setting| setting.split_once('=')) {
        scenario.set(key, value)?;
    }
    Ok(Setup::default().scenario(scenario))
}

/// How to make one legal case.
#[derive(Clone, Copy)]
struct Recipe {
    name: &'static str,
    about: &'static str,
    /// The size of each end's receive buffer, if it is not that of [`default_buffer`].
    buffer: Option<&'static str>,
    /// Any other scenario keys.
    settings: &'static str,
    /// The number of requests that each end makes.
    requests: usize,
    /// The fault that the near end injects early in the stream.
    fault: Option<Fault>,
    line_delay: usize,
    /// Whether LLR's sequence numbers are shifted so that they wrap. Reaching the wrap would take a million frames.
    shifts_llr_numbers: bool,
}

const TRAFFIC: Recipe = Recipe {
    name: "traffic",
    about: "Reads, writes and atomics of all sizes, both ways.",
    buffer: None,
    settings: "",
    requests: 40,
    fault: None,
    line_delay: LINE_DELAY,
    shifts_llr_numbers: false,
};
const REPLAY: Recipe = Recipe {
    name: "replay",
    about: "A flit or frame is corrupted on the line, and must be sent again.",
    fault: Some(Fault::Corrupt),
    ..TRAFFIC
};
const POISON: Recipe = Recipe {
    name: "poison",
    about: "A beat of data is poisoned.",
    requests: 10,
    fault: Some(Fault::Poison),
    ..TRAFFIC
};
const SWAP: Recipe = Recipe {
    name: "swap",
    about: "The last half of some data goes in the upper half, beside the next control half-flit.",
    requests: 4,
    ..TRAFFIC
};
const AUTH_TAGS: Recipe = Recipe {
    name: "auth-tags",
    about: "Authentication tags, all zero, follow each control half-flit.",
    settings: "ualink.security=tags",
    requests: 20,
    ..TRAFFIC
};
const SINGLE_BEAT: Recipe = Recipe {
    name: "single-beat",
    about: "Reads are answered a beat at a time, on four VCs.",
    settings: "ualink.read_response=single-beat ualink.ordering=non-strict ualink.credit_accounts=mixed",
    ..TRAFFIC
};
const EXHAUSTION: Recipe =
    Recipe { name: "credit-exhaustion", about: "The buffers are so small that the credits run out.", ..TRAFFIC };
const WRAP: Recipe = Recipe { name: "sequence-wrap", about: "The sequence numbers wrap around.", ..TRAFFIC };

/// Returns the setting for a small receive buffer. Its few credits are soon granted at start-up, and soon used up.
fn default_buffer(shape: StreamFormat) -> &'static str {
    match shape {
        StreamFormat::Codeword => "",
        StreamFormat::Frame => "endpoint.buffer=64KiB",
        _ => "endpoint.buffer=16KiB",
    }
}

fn recipes(shape: StreamFormat) -> Vec<Recipe> {
    match shape {
        StreamFormat::TlFlit => {
            vec![TRAFFIC, SWAP, Recipe { buffer: Some("1KiB"), ..EXHAUSTION }, POISON, AUTH_TAGS, SINGLE_BEAT]
        }
        StreamFormat::DlFlit(bytes) => vec![
            TRAFFIC,
            Recipe { buffer: Some("1KiB"), requests: 20, ..EXHAUSTION },
            Recipe { requests: if bytes == 640 { 2200 } else { 1700 }, ..WRAP },
            REPLAY,
            POISON,
        ],
        StreamFormat::Flits => {
            vec![TRAFFIC, Recipe { buffer: Some("2KiB"), ..EXHAUSTION }, Recipe { requests: 500, ..WRAP }, REPLAY]
        }
        StreamFormat::Frame => vec![
            TRAFFIC,
            // Ethernet's smallest buffer holds many frames, so only a long line exhausts it. The cable is as long as
            // that line, so that no timer expires.
            Recipe { settings: "link.cable=125m", requests: 600, line_delay: 128 * LINE_DELAY, ..EXHAUSTION },
            Recipe { requests: 80, shifts_llr_numbers: true, ..WRAP },
            // With this many requests, the replay has several frames.
            Recipe { requests: 200, ..REPLAY },
        ],
        StreamFormat::Codeword => Vec::new(),
    }
}

/// Returns all the cases of a layer: the legal ones, and then one that breaks each rule.
pub fn of(layer: &Layer, seed: u64) -> Result<Vec<Case>, Error> {
    let mut cases = Vec::new();
    if layer.format == StreamFormat::Codeword {
        for errors in [0, 1, MAX_CORRECTABLE, MAX_CORRECTABLE + 1] {
            cases.push(codeword_case(errors, seed));
        }
    }
    for (number, recipe) in (0..).zip(recipes(layer.format)) {
        cases.push(legal_case(layer, recipe, &mut Rng::new(seed, &[number]))?);
    }

    let buffer = default_buffer(layer.format);
    let link_parameters = layer.configure(layer.name, &setup(buffer)?)?.pod.main().fabric.link_parameters();
    let vectors = (layer.negative_vectors)(&link_parameters).expect("the parameters are the fabric's own");
    for NegativeVector { rule, settings, stream } in vectors {
        cases.push(Case {
            name: format!("illegal-{}", rule.id.replace('.', "-")),
            about: format!("It breaks {}: {} ({}).", rule.id, rule.text, rule.clause),
            settings: format!("{buffer} {settings}"),
            lossy: false,
            breaks: Some(rule.id),
            stream,
        });
    }
    Ok(cases)
}

fn codeword_case(errors: usize, seed: u64) -> Case {
    let rng = &mut Rng::new(seed, &[errors as u64]);
    Case {
        name: format!("{errors}-errors"),
        about: format!("Codewords with wrong symbols: {errors} in each."),
        settings: String::new(),
        lossy: errors > 0,
        breaks: (errors > MAX_CORRECTABLE).then_some(codewords::UNCORRECTABLE.id),
        stream: (0..8).map(|_| SentUnit::new(Side::Near, codewords::random(errors, rng))).collect(),
    }
}

fn legal_case(layer: &Layer, recipe: Recipe, rng: &mut Rng) -> Result<Case, Error> {
    let settings = match recipe.buffer {
        Some(size) => format!("endpoint.buffer={size} {}", recipe.settings),
        None => format!("{} {}", default_buffer(layer.format), recipe.settings),
    };
    let mut stream = record_link(layer, &setup(&settings)?, recipe, rng)?;
    if recipe.shifts_llr_numbers {
        stream = across_the_wrap(stream);
    }
    let lossy = recipe.fault == Some(Fault::Corrupt);
    Ok(Case { name: recipe.name.into(), about: recipe.about.into(), settings, lossy, breaks: None, stream })
}

/// Records the link between accelerators 1 and 2, while each makes random requests of the other.
fn record_link(layer: &Layer, setup: &Setup, recipe: Recipe, rng: &mut Rng) -> Result<Vec<SentUnit>, Error> {
    let mut ends = [Partner::new(layer.name, 1, setup)?, Partner::new(layer.name, 2, setup)?];
    // What each end has sent in each of the latest cycles, and the other has yet to receive.
    let mut lines = [(); 2].map(|()| VecDeque::from(vec![None; recipe.line_delay]));
    let mut requests_left = [recipe.requests; 2];
    let mut fault = recipe.fault;
    let mut stream = Vec::new();
    // The stream goes on after the last response, to include the last credits and acknowledgements.
    let cycles_to_drain = if matches!(layer.format, StreamFormat::DlFlit(_)) { 2 * LINE_DELAY } else { 4000 };
    let mut idle_cycles = 0;
    for _ in 0..MAX_CYCLES {
        for (index, side) in [Side::Near, Side::Far].into_iter().enumerate() {
            let end = &mut ends[index];
            let target = if side == Side::Near { 2 } else { 1 };
            while requests_left[index] > 0 && end.outstanding() < MAX_OUTSTANDING {
                random_request(end, target, rng)?;
                requests_left[index] -= 1;
            }
            // The fault is injected once the link is up, and while traffic is still to come.
            let is_up = layer.format == StreamFormat::Frame || stream.len() > 4 * LINE_DELAY;
            if side == Side::Near
                && is_up
                && let Some(fault) = fault.take()
            {
                end.inject(fault)?;
            }
            let sent = end.tick()?;
            if let Some((bytes, message_bits)) = sent.clone() {
                stream.push(SentUnit { side, bytes, message_bits });
            }
            lines[index].push_back(sent);
            if let Some((bytes, message_bits)) = lines[1 - index].pop_front().flatten() {
                end.receive(&bytes, message_bits)?;
            }
        }
        let is_idle = requests_left == [0; 2] && ends.iter().all(|end| end.outstanding() == 0);
        idle_cycles = if is_idle { idle_cycles + 1 } else { 0 };
        if idle_cycles == cycles_to_drain {
            return Ok(stream);
        }
    }
    Err(input_error(format!("two partners on {} have stalled", layer.name), "please report it, with the seed"))
}

/// Queues a read, a write or an atomic. Half of the requests are aligned to 64 B.
fn random_request(end: &mut Partner, target: u16, rng: &mut Rng) -> Result<u32, Error> {
    let block = rng.below(3) << 20 | rng.below(16) << 8;
    let is_aligned = rng.below(2) == 0;
    let address = block + if is_aligned { 64 * rng.below(2) } else { rng.below(256) };
    let size = if is_aligned { 64 * (1 + rng.below(4)) } else { 1 + rng.below(256) };
    let size = end.segmentation.first(address, size) as usize;
    match rng.below(8) {
        0 => end.fetch_add(target, address & !7, rng.below(u64::MAX)),
        1..4 => end.read(target, address, size),
        _ => end.write(target, address, &Vec::from_iter((0..size).map(|_| rng.below(256) as u8))),
    }
}
