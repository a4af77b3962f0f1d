//! Watches DL flits of either format, and passes the TL flits in them to a TL monitor.

use std::marker::PhantomData;

use super::describe;
use super::parameters::LinkParameters;
use super::sequence::{Delivery, SequenceTracker};
use super::tl::{TlMonitor, pass_over_tl_rules};
use crate::Rule;
use crate::monitor::{Doubt, Findings, Monitor, MonitorOptions, Side, Start, TlFlit, Visibility};
use crate::ualink::dl::{Flit, Format, HeaderFields, Message, Seq, Unpacker};
use crate::ualink::rules;
use crate::ualink::tl::WireFlit;

/// The features of the protocol that the coverage report lists.
#[rustfmt::skip]
const FEATURES: [&str; 11] = [
    "payload-flit", "nop-flit", "carry-over", "ack", "replay-request", "replay", "sequence-wrap", "line-error",
    "containment", "link-message", "uart",
];

pub struct DlMonitor<F> {
    given: MonitorOptions,
    strict: bool,
    visibility: Visibility,
    senders: [Sender; 2],
    tl: TlMonitor,
    format: PhantomData<F>,
}

/// The monitor's state for the flits that one side sends.
struct Sender {
    /// Whether any good flit of this side has been seen.
    is_heard: bool,
    sequence: SequenceTracker,
    /// The number of flits since the last one that carried its whole sequence number.
    implicit: u8,
    /// The CRC of the last flit, if it was inverted.
    contained: Option<u64>,
    /// One unpacker for each carry that the flits so far allow. There is only one once the carry is known.
    unpackers: Vec<Unpacker>,
    /// Whether the TL flit that is being carried over began before the carry was known, and so must be skipped.
    skips_carry: bool,
    /// Whether the next TL flit is only assumed to be the first since reset. If it breaks a rule, the monitor concludes
    /// instead that the stream does not start at reset.
    is_tentative: bool,
    /// The number of data words that the current UART message still has, if that is known.
    uart_words: Option<u8>,
}

impl Sender {
    fn new(max_seq: u16, strict: bool, from_reset: bool) -> Self {
        Self {
            is_heard: false,
            sequence: SequenceTracker::new(max_seq, strict, from_reset),
            implicit: 0,
            contained: None,
            unpackers: vec![Unpacker::default()],
            skips_carry: false,
            is_tentative: false,
            uart_words: Some(0),
        }
    }

    /// Decodes the message words of one DL flit. `has_last_word` says whether its last segment has a word.
    fn read_words(&mut self, words: &[u32], has_last_word: bool, findings: &mut Findings) {
        findings.describe(|fields| _ = fields.list("messages"));
        for &word in words {
            findings.describe(|fields| _ = fields.group("").hex("word", word));
            match (self.uart_words, Message::parse(word)) {
                (None, _) => findings.count_unjudged(rules::WORD.id, Doubt::MidStream),
                (Some(left @ 1..), _) => {
                    self.uart_words = Some(left - 1);
                    findings.describe(|fields| _ = fields.word("kind", "uart-data"));
                }
                (_, Ok(message)) => {
                    if let Message::UartTransport { words, .. } = message {
                        self.uart_words = Some(words);
                    }
                    findings.cover(if self.uart_words == Some(0) { "link-message" } else { "uart" });
                    findings.describe(|fields| describe::message(message, fields));
                }
                (_, Err(violation)) => findings.report(violation),
            }
            findings.describe(|fields| _ = fields.end_group());
        }
        findings.describe(|fields| _ = fields.end_list());
        // A UART message takes every segment until it ends, so a last segment without a word shows that none is under
        // way.
        if self.uart_words.is_none() && !has_last_word {
            self.uart_words = Some(0);
        }
    }
}

impl<F: Format> DlMonitor<F> {
    pub fn new(link_parameters: LinkParameters, given: MonitorOptions) -> Self {
        let strict = link_parameters.strict_sequence;
        let senders = [(); 2].map(|()| Sender::new(F::MAX_SEQ, strict, given.start == Start::Reset));
        Self {
            given,
            strict,
            visibility: Visibility::new(given),
            senders,
            tl: TlMonitor::new(link_parameters, given),
            format: PhantomData,
        }
    }

    /// Checks a flit's CRC, FEC and header. Returns its header and body, or `None` for a bad flit.
    fn check(&mut self, side: Side, bytes: &[u8], findings: &mut Findings) -> Option<(HeaderFields, Box<Flit>)> {
        let sender = &mut self.senders[side as usize];
        let parsed = F::parse(bytes).map(|(header, flit)| (F::header_fields(header), flit));
        if let Some(crc) = sender.contained.take() {
            let hint = "the flit before had its CRC inverted. Unless that was meant, the final complement is missing";
            findings.report(rules::CONTAINMENT.violation("CRC", crc).hint(hint));
        }
        if let Err(violation) = F::check_flit(bytes) {
            let mut inverted = bytes.to_vec();
            F::invert_crc(&mut inverted);
            match violation.rule {
                _ if F::check_flit(&inverted).is_ok() => {
                    sender.contained = Some(violation.value);
                    findings.cover("containment");
                    findings.describe(|fields| _ = fields.flag("contained", true));
                }
                rule if rule == rules::OP.id => findings.report(violation),
                _ => findings.damaged(violation, self.given.lossy),
            }
        }
        let zero = |header: &HeaderFields| [header.number, header.ack, header.request].contains(&Some(Seq(0)));
        if parsed.as_ref().is_some_and(|(header, _)| zero(header)) {
            findings.report(rules::ZERO.violation("sequence number", 0u8));
        }
        parsed.filter(|(header, _)| !zero(header))
    }

    /// Handles the first good flit of a side. Unless the user has said where the stream starts, the side is assumed to
    /// be just out of reset if this flit is numbered as it would be then.
    fn on_first_flit(&mut self, side: Side, header: HeaderFields) {
        let first = if header.payload { 1 } else { F::MAX_SEQ };
        let is_first = match header.number {
            Some(number) => number.0 == first,
            None => header.low == Some(first as u8 % 8) && header.ack == Some(Seq(F::MAX_SEQ)),
        };
        let is_training = header.low.is_none() && !header.payload && header.ack == Some(Seq(F::MAX_SEQ));
        if self.given.start == Start::Auto && (is_first || is_training) && header.replayed != Some(true) {
            self.senders[side as usize] = Sender { is_tentative: true, ..Sender::new(F::MAX_SEQ, self.strict, true) };
            self.visibility.mark_from_reset(side);
        }
    }

    /// Drops the candidates for the carry that `flit` rules out, and merges those that it makes equal.
    fn narrow_carry(&mut self, side: Side, flit: &Flit, findings: &mut Findings) {
        let sender = &mut self.senders[side as usize];
        let mut last_violation = None;
        sender.unpackers.retain_mut(|unpacker| match unpacker.unpack(F::SEGMENTS, flit) {
            Ok(_) => true,
            Err(violation) => {
                last_violation = Some(violation);
                false
            }
        });
        sender.unpackers.sort_by_key(Unpacker::carry);
        sender.unpackers.dedup_by_key(|unpacker| unpacker.carry());
        sender.skips_carry = sender.unpackers.iter().any(|unpacker| unpacker.carry() > 0);
        findings.count_unjudged(rules::WORD.id, Doubt::MidStream);
        pass_over_tl_rules(Doubt::MidStream, findings);
        if let Some(violation) = last_violation.filter(|_| sender.unpackers.is_empty()) {
            findings.report(violation);
            self.lose(side);
        }
    }

    /// Unpacks a new payload flit, and checks its message words and its TL flits.
    fn unpack(&mut self, side: Side, flit: &Flit, findings: &mut Findings) {
        let sender = &mut self.senders[side as usize];
        let [unpacker] = &mut sender.unpackers[..] else { return self.narrow_carry(side, flit, findings) };
        let (words, flits) = match unpacker.unpack(F::SEGMENTS, flit) {
            Ok(body) => (body.words.clone(), Vec::from_iter(body.train.emit())),
            Err(violation) => {
                findings.report(violation);
                return self.lose(side);
            }
        };
        findings.cover_if(unpacker.carry() > 0, "carry-over");
        sender.read_words(&words, flit.segment_headers[F::SEGMENTS.len() - 1] & 1 == 1, findings);
        let skipped = std::mem::take(&mut sender.skips_carry);
        let violations = findings.violations.len();
        findings.describe(|fields| _ = fields.list("tl_flits"));
        for tl_flit in flits.iter().skip(skipped.into()) {
            self.pass_on(side, tl_flit, findings);
        }
        findings.describe(|fields| _ = fields.end_list());
        // A misplaced word corrupts a TL flit, and the TL rule that then breaks would not point to the word.
        if let Some(first) = findings.violations.get_mut(violations).filter(|_| !words.is_empty()) {
            let hint = "one possible cause is this DL flit's link message, whose word must come first in its segment, \
                        before any carry";
            first.hint.get_or_insert_with(|| hint.into());
        }
    }

    /// Gives a TL flit to the TL monitor, and records which of the notes belong to it.
    fn pass_on(&mut self, side: Side, &WireFlit { bytes, message_bits }: &WireFlit, findings: &mut Findings) {
        findings.describe(|fields| _ = fields.group(""));
        let first_field = findings.fields.items.len();
        let first_transaction = findings.transactions.len();
        let first_violation = findings.violations.len();
        if self.given.opaque {
            pass_over_tl_rules(Doubt::Opaque, findings);
            findings.describe(|fields| _ = fields.bytes("bytes", &bytes).number("message_bits", message_bits));
        } else {
            self.tl.observe(side, &bytes, message_bits, findings);
        }
        if std::mem::take(&mut self.senders[side as usize].is_tentative) && findings.violations.len() > first_violation
        {
            findings.violations.truncate(first_violation);
            findings.transactions.truncate(first_transaction);
            pass_over_tl_rules(Doubt::MidStream, findings);
            self.tl.lose(side);
        }
        if findings.describes {
            findings.tl_flits.push(TlFlit {
                bytes,
                message_bits,
                fields: first_field..findings.fields.items.len(),
                transactions: first_transaction..findings.transactions.len(),
                violations: first_violation..findings.violations.len(),
            });
            findings.fields.end_group();
        }
    }

    /// Forgets the carry and the framing of a side, after some of its payload has been missed.
    fn lose(&mut self, side: Side) {
        let sender = &mut self.senders[side as usize];
        sender.unpackers = Unpacker::of_every_carry();
        sender.uart_words = None;
        sender.is_tentative = false;
        self.tl.lose(side);
    }
}

impl<F: Format> Monitor for DlMonitor<F> {
    fn observe(&mut self, side: Side, bytes: &[u8], _message_bits: u8, findings: &mut Findings) {
        let Some((header, flit)) = self.check(side, bytes, findings) else { return self.on_loss(side) };
        if !self.senders[side as usize].is_heard {
            self.on_first_flit(side, header);
        }
        self.visibility.lock(side);
        findings.cover(if header.payload { "payload-flit" } else { "nop-flit" });
        findings.cover_if(header.ack.is_some(), "ack");
        findings.cover_if(header.request.is_some(), "replay-request");
        findings.describe(|fields| describe::header(header, fields));
        self.senders[side.other() as usize].sequence.on_feedback(header, side, &self.visibility, findings);

        let sender = &mut self.senders[side as usize];
        sender.is_heard = true;
        sender.implicit = if header.number.is_some() { 0 } else { sender.implicit + 1 };
        if sender.implicit == F::EXPLICIT_EVERY {
            findings.report(rules::EXPLICIT.violation("flits without it", std::mem::take(&mut sender.implicit)));
        }
        let digest = crc32fast::hash(&flit.payload) ^ crc32fast::hash(&flit.segment_headers);
        let delivery = sender.sequence.follow(header, digest, side, &self.visibility, findings);
        if header.payload {
            findings.describe(|fields| {
                fields
                    .bytes("segment_headers", &flit.segment_headers[..F::SEGMENTS.len()])
                    .flag("new", delivery != Delivery::Nothing);
            });
        }
        if delivery == Delivery::AfterGap {
            self.lose(side);
        }
        if delivery != Delivery::Nothing {
            self.unpack(side, &flit, findings);
        }
    }

    fn on_loss(&mut self, side: Side) {
        let sender = &mut self.senders[side as usize];
        sender.sequence.miss(self.given.lossy);
        sender.implicit = 0;
    }

    fn on_gap(&mut self, side: Side) {
        self.senders[side as usize].implicit = 0;
    }

    fn on_reset(&mut self, side: Side) {
        self.senders[side as usize] = Sender { is_heard: true, ..Sender::new(F::MAX_SEQ, self.strict, true) };
        self.visibility.on_reset(side);
        self.tl.on_reset(side);
    }

    fn is_unfinished(&self) -> bool {
        self.tl.is_unfinished()
    }

    fn rules(&self) -> Vec<&'static Rule> {
        [rules::DL, F::format_rules(), &self.tl.rules()].concat()
    }

    fn features(&self) -> Vec<&'static str> {
        let mut features = FEATURES.to_vec();
        if !self.given.opaque {
            features.extend(self.tl.features());
        }
        features
    }
}
