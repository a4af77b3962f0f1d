//! Writes test vectors as files: seeded stimulus, and the output that it must produce.

mod cases;

use std::fmt::Write;
use std::io;
use std::path::{Path, PathBuf};

use flitwise_base::support::files;
use flitwise_protocol::monitor::SentUnit;
use serde_json::{Value, json};

use self::cases::Case;
use super::layer::{LAYERS, Layer, StreamFormat};
use super::observation::push_hex;
use super::{Monitor, Observation, Setup, Side, Start, Transaction, input_error};
use crate::scenario::Error;

// The descriptions of byte order and word layout that the files carry.
const JSON_ORDER: &str = "Hex strings have byte 0 first. Message bit 0 is the lower half's.";
const WORD_ORDER: &str = "One word a line. Bits 8i+7:8i are byte i, and bit 0 of byte 0 is sent first.";
const TL_WORD: &str = "Bits 511:0 are a TL flit, bit 512 is M0 and bit 513 M1.";
const CODEWORD: &str = "Bits 10i+9:10i are symbol i, and symbol 0 is sent first.";
const TRANSACTION_WORD: &str = "Bits 2047:0 are a transaction's data; 2111:2048 its address; 2127:2112 its size; \
2143:2128 its tag; 2155:2144 its destination; 2167:2156 its source; 2171:2168 its status; 2175:2172 its kind: \
0 read, 1 write, 2 atomic, 7 response with data, 8 response without. What is not known is 0.";

/// Seeded stimulus and expected output for test benches, as `flitwise vectors` writes them.
///
/// ```
/// let folder = std::env::temp_dir().join("flitwise-vectors");
/// flitwise::verify::Vectors::new(&["rs544"], &folder)?.write(0)?;
/// assert!(folder.join("rs544/illegal-rs-parity.hex").exists());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Vectors(Vec<(&'static Layer, PathBuf)>);

impl Vectors {
    /// Makes a folder in `folder` for each of `layers`, or for every layer if none is named.
    pub fn new(layers: &[&str], folder: impl AsRef<Path>) -> Result<Self, Error> {
        let named: Vec<_> = layers.iter().map(|name| Layer::find(name, &Setup::default())).collect::<Result<_, _>>()?;
        let prepare = |layer: &'static Layer| {
            let folder = folder.as_ref().join(layer.name);
            match std::fs::create_dir_all(&folder).and_then(|()| files::check_writable(&folder.join("case"))) {
                Ok(()) => Ok((layer, folder)),
                Err(error) => {
                    Err(input_error(format!("cannot write in {}: {error}", folder.display()), "choose another folder"))
                }
            }
        };
        let layers = if named.is_empty() { LAYERS.iter().collect() } else { named };
        layers.into_iter().map(prepare).collect::<Result<_, _>>().map(Self)
    }

    /// Writes the files of every case, and returns the number of cases.
    pub fn write(&self, seed: u64) -> io::Result<usize> {
        let mut count = 0;
        for (layer, folder) in &self.0 {
            for case in cases::of(layer, seed).map_err(io::Error::other)? {
                for File { extension, text } in render(layer, &case, seed).map_err(io::Error::other)? {
                    files::write(&folder.join(format!("{}.{extension}", case.name)), text.as_bytes())?;
                }
                count += 1;
            }
        }
        Ok(count)
    }
}

/// One file of a case.
struct File {
    extension: String,
    text: String,
}

/// The lines of one side's files for `$readmemh`.
#[derive(Default)]
struct Words {
    stimulus: String,
    lengths: String,
    expected: String,
}

fn hex(bytes: &[u8]) -> String {
    let mut text = String::new();
    push_hex(bytes, &mut text);
    text
}

/// Formats `bytes` as one line for `$readmemh`, with byte 0 last and any message bits as a leading digit.
fn word(message_bits: Option<u8>, bytes: &[u8]) -> String {
    let prefix = message_bits.map_or(String::new(), |bits| bits.to_string());
    let reversed = Vec::from_iter(bytes.iter().rev().copied());
    prefix + &hex(&reversed) + "\n"
}

/// Formats a transaction as [`TRANSACTION_WORD`] describes it.
fn transaction_word(transaction: &Transaction) -> String {
    let kind = transaction.kind as u8;
    let status = transaction.status.unwrap_or(0);
    let source = transaction.source.unwrap_or(0);
    let destination = transaction.destination.unwrap_or(0);
    let address = transaction.address.unwrap_or(0);
    let mut data = transaction.data.clone();
    data.resize(256, 0);
    format!(
        "{kind:x}{status:x}{source:03x}{destination:03x}{:04x}{:04x}{address:016x}{}",
        transaction.tag,
        transaction.size,
        word(None, &data)
    )
}

/// Returns the words that a receiver of this layer passes on for one flit, frame or codeword.
fn expected_words(layer: &Layer, seen: &Observation, json: &Value) -> String {
    match layer.format {
        StreamFormat::DlFlit(_) => seen.tl_flits().map(|(flit, message_bits)| word(Some(message_bits), flit)).collect(),
        StreamFormat::Codeword => json["codeword"].as_str().map_or(String::new(), |digits| {
            digits.as_bytes().rchunks(2).flatten().map(|&digit| char::from(digit)).chain(['\n']).collect()
        }),
        _ => seen.transactions().iter().map(transaction_word).collect(),
    }
}

/// Runs a case through a monitor, and returns its files.
fn render(layer: &Layer, case: &Case, seed: u64) -> Result<Vec<File>, Error> {
    let mut monitor = Monitor::new(layer.name, &cases::setup(&case.settings)?.start(Start::Reset).lossy(case.lossy))?;
    let mut arguments = vec!["--layer", layer.name, "--start", "reset"];
    if case.lossy {
        arguments.push("--lossy");
    }
    for setting in case.settings.split_whitespace() {
        arguments.extend(["--set", setting]);
    }
    let is_tl = layer.format == StreamFormat::TlFlit;
    let mut text =
        format!("# {}\n# Byte 0 first. flitwise check {} {}.hex\n", case.about, arguments.join(" "), case.name);
    let mut words = <[Words; 2]>::default();
    let mut steps = Vec::new();
    for SentUnit { side, bytes, message_bits } in &case.stream {
        let seen = monitor.observe(*side, bytes, *message_bits)?;
        let mut json: Value = serde_json::from_str(&seen.to_json_line()).expect("an observation is JSON");
        let bits = if is_tl { format!(" {message_bits:02b}") } else { String::new() };
        _ = writeln!(text, "{} {}{bits}", if *side == Side::Near { '>' } else { '<' }, hex(bytes));
        let Words { stimulus, lengths, expected } = &mut words[*side as usize];
        *stimulus += &word(is_tl.then_some(*message_bits), bytes);
        *lengths += &format!("{:04x}\n", bytes.len());
        *expected += &expected_words(layer, &seen, &json);
        let mut step = json!({ "side": json["side"], "bytes": hex(bytes), "message_bits": message_bits });
        let tl_flits =
            seen.tl_flits().map(|(flit, message_bits)| json!({ "bytes": hex(flit), "message_bits": message_bits }));
        step["expected"] = match layer.format {
            StreamFormat::Codeword => {
                json!({ "correctable": json["correctable"], "errors": json["errors"], "codeword": json["codeword"] })
            }
            StreamFormat::DlFlit(_) => {
                json!({ "tl_flits": tl_flits.collect::<Value>(), "transactions": json["transactions"].take() })
            }
            _ => json!({ "transactions": json["transactions"].take() }),
        };
        steps.push(step);
    }
    let mut summary = monitor.summary().to_json();
    let json = json!({
        "format": 1, "layer": layer.name, "basis": layer.basis, "name": case.name, "about": case.about, "seed": seed,
        "bit_order": JSON_ORDER, "arguments": arguments, "breaks": case.breaks,
        "violations": summary["violations"].take(), "features": summary["features"].take(), "stream": steps,
    });
    let (input, output) = match layer.format {
        StreamFormat::TlFlit => (TL_WORD, TRANSACTION_WORD),
        StreamFormat::DlFlit(_) => ("", TL_WORD),
        StreamFormat::Codeword => (CODEWORD, "Each is a corrected codeword. One that cannot be corrected has no word."),
        StreamFormat::Flits | StreamFormat::Frame => {
            ("A word has as many bytes as the file of lengths says.", TRANSACTION_WORD)
        }
    };
    let mut files =
        vec![File { extension: "hex".into(), text }, File { extension: "json".into(), text: format!("{json:#}\n") }];
    for (side, Words { stimulus, lengths, expected }) in ["near", "far"].into_iter().zip(words) {
        if stimulus.is_empty() {
            continue;
        }
        let mut add = |extension: &str, layout: &str, words: String| {
            let head = format!("// {}\n// {} words. {WORD_ORDER} {layout}", case.about, words.lines().count());
            files
                .push(File { extension: format!("{side}.{extension}"), text: format!("{}\n{words}", head.trim_end()) });
        };
        add("memh", input, stimulus);
        add("expected.memh", output, expected);
        if matches!(layer.format, StreamFormat::Flits | StreamFormat::Frame) {
            add("lengths.memh", "The bytes of each word of the stimulus.", lengths);
        }
    }
    Ok(files)
}
