//! Checks link-level retry and flow control, from what the wire shows of them.

use crate::CLASSES;
use crate::ethernet::cbfc::{self, Grant};
use crate::ethernet::control::{MacControl, OrderedSet};
use crate::ethernet::frame::Fcs;
use crate::ethernet::llr::{self, HALF_SPACE, SEQ_MASK};
use crate::ethernet::rules;
use crate::monitor::{Doubt, Findings, Side, Start, Visibility};

/// The link-layer features whose coverage the monitor counts.
#[rustfmt::skip]
pub const FEATURES: [&str; 12] = [
    "llr-frame", "llr-ack", "llr-nack", "llr-init", "llr-replay", "llr-wrap", "credits-freed", "credits-consumed",
    "credits-exhausted", "pause", "line-error", "poisoned-frame",
];

/// Follows the link layer of both ends, indexed by [`Side`].
pub struct LinkMonitor([SenderState; 2]);

/// What the monitor knows of one end's transmitter.
struct SenderState {
    /// The state of LLR, which is `None` until the stream has shown a sequence number.
    llr: Option<LlrState>,
    /// Whether the sequence numbers began at 0 and have not wrapped, so that none is higher than the next.
    is_unwrapped: bool,
    /// Whether frames may have passed unseen since the latest new frame.
    may_have_missed: bool,
    /// The sender's credits, or the reason why they cannot be followed. It is `None` without CBFC.
    credits: Option<Result<cbfc::Sender, Doubt>>,
}

struct LlrState {
    /// A model of the link partner's receiver, which says which frames it accepts.
    receiver: llr::Receiver,
    /// The sequence number of the sender's next new frame.
    next: u32,
}

impl LlrState {
    fn starting_at(seq: u32) -> Self {
        let mut receiver = llr::Receiver::default();
        receiver.on_init(seq);
        Self { receiver, next: seq }
    }
}

/// Whether `seq` comes after `other`, in the wrapping sequence space.
fn is_beyond(seq: u32, other: u32) -> bool {
    (1..HALF_SPACE).contains(&(seq.wrapping_sub(other) & SEQ_MASK))
}

impl SenderState {
    /// Returns the sequence number of the next new frame, if `seq` is past it.
    fn next_if_exceeded(&self, seq: u32) -> Option<u32> {
        let next = self.llr.as_ref()?.next;
        (is_beyond(seq, next) || self.is_unwrapped && seq > next).then_some(next)
    }

    /// Stops following the sender's credits. The first reason is the one that is kept.
    fn stop_counting(&mut self, doubt: Doubt) {
        if let Some(Ok(_)) = self.credits {
            self.credits = Some(Err(doubt));
        }
    }

    /// Returns the sender's credits. If they cannot be followed, counts `rule` as not judged.
    fn credits(&mut self, rule: &'static str, findings: &mut Findings) -> Option<&mut cbfc::Sender> {
        match self.credits.as_mut()? {
            Ok(credits) => Some(credits),
            Err(doubt) => {
                findings.count_unjudged(rule, *doubt);
                None
            }
        }
    }
}

impl LinkMonitor {
    pub fn new(grants: Option<[Grant; 2]>, start: Start) -> Self {
        let is_reset = start == Start::Reset;
        Self([0, 1].map(|side| SenderState {
            llr: is_reset.then(|| LlrState::starting_at(0)),
            is_unwrapped: is_reset,
            may_have_missed: false,
            credits:
                grants.map(|grants| if is_reset { Ok(cbfc::Sender::new(grants[side])) } else { Err(Doubt::MidStream) }),
        }))
    }

    /// Notes an unreadable frame. Unless LLR will replay it, the monitor loses track of the sender's credits.
    pub fn on_loss(&mut self, side: Side, expects_replay: bool) {
        let sender = &mut self.0[side as usize];
        let has_llr = sender.llr.as_ref().is_some_and(|llr| llr.next > 0);
        sender.may_have_missed = true;
        if !(expects_replay && has_llr) {
            sender.stop_counting(Doubt::Lossy);
        }
        if !expects_replay {
            sender.llr = None;
        }
    }

    pub fn on_reset(&mut self, side: Side) {
        let sender = &mut self.0[side as usize];
        sender.llr = Some(LlrState::starting_at(0));
        sender.is_unwrapped = false;
        for sender in &mut self.0 {
            sender.stop_counting(Doubt::Reset);
        }
    }

    /// Checks the sequence number of a good frame, and returns whether the frame is the next in order.
    pub fn check_sequence(&mut self, side: Side, seq: u32, visibility: &Visibility, findings: &mut Findings) -> bool {
        // On a lossy link, frames may have been lost before they reached the monitor.
        if visibility.lossy && self.0[side as usize].next_if_exceeded(seq).is_some() {
            self.on_loss(side, true);
        }
        let sender = &mut self.0[side as usize];
        findings.cover("llr-frame");
        if let Some(next) = sender.next_if_exceeded(seq) {
            findings.report_unless(
                rules::LLR_SEQUENCE.violation("seq", seq).expected(next),
                visibility.doubt_of_loss().filter(|_| sender.may_have_missed),
            );
            if !sender.may_have_missed {
                sender.llr = None;
            }
        }
        sender.is_unwrapped &= sender.llr.is_some() && seq < HALF_SPACE;
        let LlrState { receiver, next } = sender.llr.get_or_insert_with(|| LlrState::starting_at(seq));
        if is_beyond(*next, seq) {
            findings.cover("llr-replay");
        } else {
            findings.cover_if(seq == SEQ_MASK, "llr-wrap");
            *next = (seq + 1) & SEQ_MASK;
            sender.may_have_missed = false;
        }
        receiver.receive(seq, Fcs::Good)
    }

    /// Checks that `side` had the credits for a new data frame.
    pub fn charge(&mut self, side: Side, vc: usize, len: u16, visibility: &Visibility, findings: &mut Findings) {
        let sender = &mut self.0[side as usize];
        let Some(credits) = sender.credits(rules::CREDIT.id, findings) else { return };
        if credits.charge(vc, len) {
            return findings.cover_if(credits.lacks(vc, len), "credits-exhausted");
        }
        let hint = format!("{} of its credits were in use", credits.in_use[vc]);
        findings.report_unless(rules::CREDIT.violation("VC", vc as u64).hint(hint), visibility.doubt_of_partner(side));
        sender.stop_counting(visibility.doubt_of_partner(side).unwrap_or(Doubt::MidStream));
    }

    /// Records a pause frame or a CC_Update, and checks the counts of a new CC_Update.
    pub fn observe_control_frame(
        &mut self,
        side: Side,
        control: &MacControl,
        is_new: bool,
        visibility: &Visibility,
        findings: &mut Findings,
    ) {
        let (name, list, values) = match control {
            MacControl::Pause { quanta, enabled } => {
                findings.describe(|fields| _ = fields.hex("enabled", *enabled));
                ("pause", "quanta", quanta.map(u32::from).to_vec())
            }
            MacControl::CreditsConsumed(counts) => ("credits-consumed", "counts", counts.to_vec()),
        };
        findings.cover(name);
        findings.describe(|fields| {
            fields.word("content", name).numbers(list, values.into_iter().map(u64::from));
        });
        if is_new
            && let MacControl::CreditsConsumed(counts) = control
            && let Some(consumed) =
                self.0[side as usize].credits(rules::CONSUMED.id, findings).map(|credits| credits.consumed())
            && let Some(vc) = (0..counts.len()).find(|&vc| counts[vc] != consumed[vc])
        {
            let violation = rules::CONSUMED
                .violation("count", counts[vc])
                .hint(format!("VC {vc} has consumed {:#x}", consumed[vc]));
            findings.report_unless(violation, visibility.doubt_of_history(side));
        }
    }

    pub fn observe_ordered_set(
        &mut self,
        side: Side,
        bytes: [u8; 8],
        visibility: &Visibility,
        findings: &mut Findings,
    ) {
        findings.describe(|fields| _ = fields.word("kind", "ordered-set"));
        let mut record = |feature, content, seq: u32| {
            findings.cover(feature);
            findings.describe(|fields| _ = fields.word("content", content).number("llr_seq", seq));
        };
        match OrderedSet::parse(bytes) {
            None => findings.report(rules::ORDERED_SET.violation_by_bytes("bytes", &bytes)),
            Some(OrderedSet::CreditsFreed(reports)) => self.check_freed(side, reports, visibility, findings),
            Some(OrderedSet::Ack(seq)) => {
                record("llr-ack", "llr-ack", seq);
                self.check_acknowledged(side, seq, visibility, findings);
            }
            Some(OrderedSet::Nack(seq)) => {
                record("llr-nack", "llr-nack", seq);
                self.check_acknowledged(side, seq, visibility, findings);
            }
            Some(OrderedSet::Init(seq)) => {
                record("llr-init", "llr-init", seq);
                self.on_init(side, seq);
            }
            Some(OrderedSet::InitEcho(seq)) => record("llr-init", "llr-init-echo", seq),
        }
    }

    fn on_init(&mut self, side: Side, seq: u32) {
        let sender = &mut self.0[side as usize];
        // Frames that the sender has flushed consumed credits, and the monitor may never have seen them.
        let has_flushed = sender.llr.as_ref().is_some_and(|llr| llr.next > 0 && !llr.receiver.expects(seq));
        if sender.may_have_missed || has_flushed {
            sender.stop_counting(Doubt::Lossy);
        }
        sender.llr = Some(LlrState::starting_at(seq));
        sender.is_unwrapped = false;
    }

    /// Checks that an ACK or a NACK from `side` names a frame that its partner has sent.
    fn check_acknowledged(&self, side: Side, seq: u32, visibility: &Visibility, findings: &mut Findings) {
        let partner = &self.0[side.other() as usize];
        if partner.llr.is_none() {
            findings.count_unjudged(rules::LLR_ACK.id, visibility.doubt_of_partner(side).unwrap_or(Doubt::MidStream));
        } else if let Some(next) = partner.next_if_exceeded((seq + 1) & SEQ_MASK) {
            let violation = rules::LLR_ACK.violation("seq", seq).hint(format!("the next new frame is {next:#x}"));
            findings.report_unless(violation, visibility.doubt_of_partner(side));
        }
    }

    /// Checks that a CF_Update from `side` frees only credits that its partner has in use.
    fn check_freed(&mut self, side: Side, reports: [(u8, u16); 2], visibility: &Visibility, findings: &mut Findings) {
        findings.cover("credits-freed");
        findings.describe(|fields| {
            fields.word("content", "credits-freed").list("reports");
            for (vc, freed) in reports {
                fields.group("").number("vc", vc).number("freed", freed).end_group();
            }
            fields.end_list();
        });
        let sender = &mut self.0[side.other() as usize];
        // The model has no VCs beyond `CLASSES`, so it cannot say what those have consumed.
        for (vc, freed) in reports.into_iter().filter(|&(vc, _)| usize::from(vc) < CLASSES) {
            if sender.credits(rules::FREED.id, findings).is_some_and(|credits| !credits.on_freed(vc.into(), freed)) {
                findings.report_unless(
                    rules::FREED.violation("freed", freed).hint(format!("on VC {vc}")),
                    visibility.doubt_of_partner(side),
                );
            }
        }
    }
}
