//! Watches DL flits of either format, and hands the TL flits in them to a monitor of their own.

use std::marker::PhantomData;

use super::numbering::{Numbering, Turn};
use super::tl::TlMonitor;
use super::{LinkParameters, describe};
use crate::Rule;
use crate::monitor::{Doubt, Given, Monitor, Notes, Side, Start, TlFlit, View};
use crate::ualink::dl::{Flit, Format, Message, Reading, Seq, Unpacker};
use crate::ualink::rules;
use crate::ualink::tl::FLIT_BYTES;

#[rustfmt::skip]
const FEATURES: [&str; 11] = [
    "payload-flit", "nop-flit", "carry-over", "ack", "replay-request", "replay", "sequence-wrap", "line-error",
    "containment", "link-message", "uart",
];

pub struct DlMonitor<F> {
    given: Given,
    strict: bool,
    view: View,
    senders: [Sender; 2],
    tl: TlMonitor,
    format: PhantomData<F>,
}

struct Sender {
    is_heard: bool,
    numbering: Numbering,
    /// Flits since the last that had its whole number.
    implicit: u8,
    /// The CRC of its last flit, if that was inverted.
    contained: Option<u64>,
    /// One for each carry that the flits so far allow.
    unpackers: Vec<Unpacker>,
    /// The TL flit that is carried over began before the carry was known.
    skips_carry: bool,
    /// Its next TL flit is only taken to be the first: if it is no control flit, the stream has been joined late.
    is_tentative: bool,
    /// The words of data that a UART message still has, if that is known.
    uart_words: Option<u8>,
}

impl Sender {
    fn new(top: u16, strict: bool, from_reset: bool) -> Self {
        Self {
            is_heard: false,
            numbering: Numbering::new(top, strict, from_reset),
            implicit: 0,
            contained: None,
            unpackers: vec![Unpacker::default()],
            skips_carry: false,
            is_tentative: false,
            uart_words: Some(0),
        }
    }

    fn read_words(&mut self, words: &[u32], has_last_word: bool, notes: &mut Notes) {
        notes.describe(|fields| _ = fields.list("messages"));
        for &word in words {
            notes.describe(|fields| _ = fields.group("").hex("word", word));
            match (self.uart_words, Message::parse(word)) {
                (None, _) => notes.pass_over(rules::WORD.id, Doubt::MidStream),
                (Some(left @ 1..), _) => {
                    self.uart_words = Some(left - 1);
                    notes.describe(|fields| _ = fields.word("kind", "uart-data"));
                }
                (_, Ok(message)) => {
                    if let Message::UartTransport { words, .. } = message {
                        self.uart_words = Some(words);
                    }
                    notes.saw(if self.uart_words == Some(0) { "link-message" } else { "uart" });
                    notes.describe(|fields| describe::message(message, fields));
                }
                (_, Err(violation)) => notes.broken(violation),
            }
            notes.describe(|fields| _ = fields.end_group());
        }
        notes.describe(|fields| _ = fields.end_list());
        // A UART message takes every segment until it ends.
        self.uart_words = self.uart_words.or((!has_last_word).then_some(0));
    }
}

impl<F: Format> DlMonitor<F> {
    pub fn new(link_parameters: LinkParameters, given: Given) -> Self {
        let strict = link_parameters.strict_sequence;
        let senders = [(); 2].map(|()| Sender::new(F::TOP, strict, given.start == Start::Reset));
        Self {
            given,
            strict,
            view: View::new(given),
            senders,
            tl: TlMonitor::new(link_parameters, given),
            format: PhantomData,
        }
    }

    /// `None` for a bad flit.
    fn check(&mut self, side: Side, bytes: &[u8], notes: &mut Notes) -> Option<(Reading, Box<Flit>)> {
        let (sender, lossy) = (&mut self.senders[side as usize], self.given.lossy);
        let parsed = F::parse(bytes).map(|(header, flit)| (F::read(header), flit));
        let was_contained = sender.contained.take();
        if let Some(crc) = was_contained {
            let hint = "the flit before had its CRC inverted. Unless that was meant, the final complement is missing";
            notes.broken(rules::CONTAINMENT.by("CRC", crc).hint(hint));
        }
        if let Err(violation) = F::examine(bytes) {
            let mut inverted = bytes.to_vec();
            inverted[F::CRC].iter_mut().for_each(|byte| *byte ^= 0xFF);
            match violation.rule {
                _ if F::examine(&inverted).is_ok() => {
                    sender.contained = Some(violation.value);
                    notes.saw("containment");
                    notes.describe(|fields| _ = fields.flag("contained", true));
                }
                rule if rule == rules::OP.id => notes.broken(violation),
                _ => notes.damaged(violation, lossy),
            }
        }
        let zero = |reading: &Reading| [reading.number, reading.ack, reading.request].contains(&Some(Seq(0)));
        if parsed.as_ref().is_some_and(|(reading, _)| zero(reading)) {
            notes.broken(rules::ZERO.by("sequence number", 0u8));
        }
        parsed.filter(|(reading, _)| !zero(reading))
    }

    /// With nothing said, a side is taken to be just out of reset if its first flit is numbered so.
    fn meet(&mut self, side: Side, reading: Reading) {
        let first = if reading.payload { 1 } else { F::TOP };
        let is_first = reading
            .number
            .map_or(reading.low == Some(first as u8 % 8) && reading.ack == Some(Seq(F::TOP)), |own| own.0 == first);
        let is_training = reading.low.is_none() && !reading.payload && reading.ack == Some(Seq(F::TOP));
        if self.given.start == Start::Auto && (is_first || is_training) && reading.replayed != Some(true) {
            self.senders[side as usize] = Sender { is_tentative: true, ..Sender::new(F::TOP, self.strict, true) };
            self.view.vouch_for(side);
        }
    }

    fn unpack(&mut self, side: Side, flit: &Flit, notes: &mut Notes) {
        let (sender, mut refusal) = (&mut self.senders[side as usize], None);
        let [unpacker] = &mut sender.unpackers[..] else {
            sender
                .unpackers
                .retain_mut(|unpacker| unpacker.unpack(F::SEGMENTS, flit).map_err(|own| refusal = Some(own)).is_ok());
            sender.unpackers.sort_by_key(Unpacker::carry);
            sender.unpackers.dedup_by_key(|unpacker| unpacker.carry());
            sender.skips_carry = sender.unpackers.iter().any(|unpacker| unpacker.carry() > 0);
            ["dl.message", "tl.*", "upli.*"].into_iter().for_each(|rules| notes.pass_over(rules, Doubt::MidStream));
            if let Some(violation) = refusal.filter(|_| sender.unpackers.is_empty()) {
                notes.broken(violation);
                self.lose(side);
            }
            return;
        };
        let (words, flits) = match unpacker.unpack(F::SEGMENTS, flit) {
            Ok(body) => (body.words.clone(), Vec::from_iter(body.train.emit())),
            Err(violation) => {
                notes.broken(violation);
                return self.lose(side);
            }
        };
        notes.saw_if(unpacker.carry() > 0, "carry-over");
        sender.read_words(&words, flit.segment_headers[F::SEGMENTS.len() - 1] & 1 == 1, notes);
        let skipped = std::mem::take(&mut sender.skips_carry);
        let violations = notes.violations.len();
        notes.describe(|fields| _ = fields.list("tl_flits"));
        flits
            .iter()
            .skip(skipped.into())
            .for_each(|(bytes, message_bits)| self.pass_on(side, bytes, *message_bits, notes));
        notes.describe(|fields| _ = fields.end_list());
        // A word in the wrong place spoils a TL flit, and the rule that this breaks would not lead to it.
        if let Some(first) = notes.violations.get_mut(violations).filter(|_| !words.is_empty()) {
            let hint = "one possible cause is this DL flit's link message, whose word must come first in its segment, before any carry";
            first.hint.get_or_insert_with(|| hint.into());
        }
    }

    fn pass_on(&mut self, side: Side, bytes: &[u8; FLIT_BYTES], message_bits: u8, notes: &mut Notes) {
        notes.describe(|fields| _ = fields.group(""));
        let (fields, transactions, violations) =
            (notes.fields.items.len(), notes.transactions.len(), notes.violations.len());
        if self.given.opaque {
            ["tl.*", "upli.*"].into_iter().for_each(|rules| notes.pass_over(rules, Doubt::Opaque));
            notes.describe(|fields| _ = fields.bytes("bytes", bytes).number("message_bits", message_bits));
        } else {
            self.tl.observe(side, bytes, message_bits, notes);
        }
        if std::mem::take(&mut self.senders[side as usize].is_tentative) && notes.violations.len() > violations {
            notes.violations.truncate(violations);
            notes.transactions.truncate(transactions);
            ["tl.*", "upli.*"].into_iter().for_each(|rules| notes.pass_over(rules, Doubt::MidStream));
            self.tl.lose(side);
        }
        if notes.describes {
            let (fields, transactions) = (fields..notes.fields.items.len(), transactions..notes.transactions.len());
            let violations = violations..notes.violations.len();
            notes.tl_flits.push(TlFlit { bytes: *bytes, message_bits, fields, transactions, violations });
            notes.fields.end_group();
        }
    }

    fn lose(&mut self, side: Side) {
        let sender = &mut self.senders[side as usize];
        (sender.unpackers, sender.uart_words, sender.is_tentative) = (Unpacker::of_every_carry(), None, false);
        self.tl.lose(side);
    }
}

impl<F: Format> Monitor for DlMonitor<F> {
    fn observe(&mut self, side: Side, bytes: &[u8], _message_bits: u8, notes: &mut Notes) {
        let Some((reading, flit)) = self.check(side, bytes, notes) else { return self.on_loss(side) };
        if !self.senders[side as usize].is_heard {
            self.meet(side, reading);
        }
        self.view.follow(side);
        notes.saw(if reading.payload { "payload-flit" } else { "nop-flit" });
        notes.saw_if(reading.ack.is_some(), "ack");
        notes.saw_if(reading.request.is_some(), "replay-request");
        notes.describe(|fields| describe::header(reading, fields));
        self.senders[side.other() as usize].numbering.on_feedback(reading, side, &self.view, notes);

        let sender = &mut self.senders[side as usize];
        (sender.is_heard, sender.implicit) = (true, if reading.number.is_some() { 0 } else { sender.implicit + 1 });
        if sender.implicit == F::EXPLICIT_EVERY {
            notes.broken(rules::EXPLICIT.by("flits without it", std::mem::take(&mut sender.implicit)));
        }
        let body = crc32fast::hash(&flit.payload) ^ crc32fast::hash(&flit.segment_headers);
        let turn = sender.numbering.follow(reading, body, side, &self.view, notes);
        if reading.payload {
            notes.describe(|fields| {
                fields
                    .bytes("segment_headers", &flit.segment_headers[..F::SEGMENTS.len()])
                    .flag("new", turn != Turn::Other);
            });
        }
        if turn == Turn::AfterHole {
            self.lose(side);
        }
        if turn != Turn::Other {
            self.unpack(side, &flit, notes);
        }
    }

    fn on_loss(&mut self, side: Side) {
        let sender = &mut self.senders[side as usize];
        sender.numbering.miss(self.given.lossy);
        sender.implicit = 0;
    }

    fn on_gap(&mut self, side: Side) {
        self.senders[side as usize].implicit = 0;
    }

    fn on_reset(&mut self, side: Side) {
        self.senders[side as usize] = Sender { is_heard: true, ..Sender::new(F::TOP, self.strict, true) };
        self.view.on_reset(side);
        self.tl.on_reset(side);
    }

    fn is_unfinished(&self) -> bool {
        self.tl.is_unfinished()
    }

    fn rules(&self) -> Vec<&'static Rule> {
        [rules::DL, F::own_rules(), &self.tl.rules()].concat()
    }

    fn features(&self) -> Vec<&'static str> {
        [&FEATURES[..], &if self.given.opaque { Vec::new() } else { self.tl.features() }].concat()
    }
}
