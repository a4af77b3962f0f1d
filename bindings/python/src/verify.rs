//! Wraps the checker and the link partner. Transactions and observations reach Python as dicts.

use flitwise::verify::{self, Fault, Setup, Side, Start};
use pyo3::prelude::*;

use crate::errors::bad_input;
use crate::studies::Scenario;

#[derive(IntoPyObject)]
struct Transaction {
    kind: &'static str,
    source: Option<u16>,
    destination: Option<u16>,
    tag: u32,
    address: Option<u64>,
    size: usize,
    operator: Option<&'static str>,
    status: Option<u8>,
    poisoned: bool,
    data: Vec<u8>,
    enables: Option<Vec<bool>>,
}

impl From<verify::Transaction> for Transaction {
    fn from(transaction: verify::Transaction) -> Self {
        let verify::Transaction {
            kind,
            source,
            destination,
            tag,
            address,
            size,
            operator,
            status,
            poisoned,
            data,
            enables,
            ..
        } = transaction;
        Self { kind: kind.name(), source, destination, tag, address, size, operator, status, poisoned, data, enables }
    }
}

/// What the checker has made of one flit or frame.
#[derive(IntoPyObject)]
struct Observation {
    json: String,
    text: String,
    /// The transactions that it completes. The JSON has their data only as hex.
    transactions: Vec<Transaction>,
    /// The TL flits that it carries, each with its message bits.
    tl_flits: Vec<(Vec<u8>, u8)>,
}

/// Looks `word` up among `choices`. `name` says what is being chosen, for the error message.
fn choice<T: Copy>(name: &str, word: &str, choices: &[(&str, T)]) -> PyResult<T> {
    if let Some(&(_, value)) = choices.iter().find(|(known, _)| *known == word) {
        return Ok(value);
    }
    let words = Vec::from_iter(choices.iter().map(|(known, _)| *known)).join(", ");
    Err(bad_input(format!("the {name} cannot be {word:?}\nhelp: choose from {words}")))
}

fn side_of(word: &str) -> PyResult<Side> {
    choice("side", word, &[("near", Side::Near), ("far", Side::Far)])
}

#[pyclass(unsendable, module = "flitwise._native")]
pub struct Monitor(verify::Monitor);

#[pymethods]
impl Monitor {
    #[new]
    fn new(layer: &str, scenario: &Scenario, start: &str, lossy: bool, opaque: bool) -> PyResult<Self> {
        let start = choice(
            "start",
            start,
            &[("auto", Start::Auto), ("reset", Start::Reset), ("mid-stream", Start::MidStream)],
        )?;
        let setup = Setup::default().scenario(scenario.0.clone()).start(start).lossy(lossy).opaque(opaque);
        verify::Monitor::new(layer, &setup).map(Self).map_err(bad_input)
    }

    fn observe(&mut self, side: &str, data: &[u8], message_bits: u8) -> PyResult<Observation> {
        let seen = self.0.observe(side_of(side)?, data, message_bits).map_err(bad_input)?;
        let transactions = seen.transactions().iter().cloned().map(Into::into).collect();
        let tl_flits = seen.tl_flits().map(|(flit, bits)| (flit.to_vec(), bits)).collect();
        Ok(Observation { json: seen.to_json_line(), text: seen.to_string(), transactions, tl_flits })
    }

    fn reset(&mut self, side: &str) -> PyResult<()> {
        self.0.reset(side_of(side)?);
        Ok(())
    }

    /// Returns the summary as JSON and as text.
    fn summary(&self) -> (String, String) {
        let summary = self.0.summary();
        (summary.to_json().to_string(), summary.to_string())
    }
}

#[pyclass(unsendable, module = "flitwise._native")]
pub struct Partner(verify::Partner);

#[pymethods]
impl Partner {
    #[new]
    fn new(layer: &str, id: u16, scenario: &Scenario) -> PyResult<Self> {
        verify::Partner::new(layer, id, &Setup::default().scenario(scenario.0.clone())).map(Self).map_err(bad_input)
    }

    fn tick(&mut self) -> PyResult<Option<(Vec<u8>, u8)>> {
        self.0.tick().map_err(bad_input)
    }

    fn receive(&mut self, data: &[u8], message_bits: u8) -> PyResult<()> {
        self.0.receive(data, message_bits).map_err(bad_input)
    }

    fn read(&mut self, target: u16, address: u64, size: usize) -> PyResult<u32> {
        self.0.read(target, address, size).map_err(bad_input)
    }

    fn write(&mut self, target: u16, address: u64, data: &[u8]) -> PyResult<u32> {
        self.0.write(target, address, data).map_err(bad_input)
    }

    fn fetch_add(&mut self, target: u16, address: u64, value: u64) -> PyResult<u32> {
        self.0.fetch_add(target, address, value).map_err(bad_input)
    }

    fn poll(&mut self) -> Option<Transaction> {
        self.0.poll().map(Into::into)
    }

    fn outstanding(&self) -> usize {
        self.0.outstanding()
    }

    fn peek(&self, address: u64, size: usize) -> PyResult<Vec<u8>> {
        self.0.peek(address, size).map_err(bad_input)
    }

    fn poke(&mut self, address: u64, data: &[u8]) -> PyResult<()> {
        self.0.poke(address, data).map_err(bad_input)
    }

    fn inject(&mut self, fault: &str, bit: u32) -> PyResult<()> {
        let faults = [
            ("corrupt", Fault::Corrupt),
            ("flip", Fault::Flip(bit)),
            ("drop", Fault::Drop),
            ("duplicate", Fault::Duplicate),
            ("poison", Fault::Poison),
        ];
        self.0.inject(choice("fault", fault, &faults)?).map_err(bad_input)
    }
}

#[pyfunction]
pub fn seal(layer: &str, data: &[u8]) -> PyResult<Vec<u8>> {
    let mut sealed = data.to_vec();
    verify::seal(layer, &mut sealed).map_err(bad_input)?;
    Ok(sealed)
}
