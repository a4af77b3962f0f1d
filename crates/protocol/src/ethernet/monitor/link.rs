//! LLR and flow control, as the wire shows them.

use crate::CLASSES;
use crate::ethernet::cbfc::{self, Grant};
use crate::ethernet::control::{MacControl, OrderedSet};
use crate::ethernet::frame::Fcs;
use crate::ethernet::llr::{self, HALF_SPACE, SEQ_MASK};
use crate::ethernet::rules;
use crate::monitor::{Doubt, Notes, Side, Start, View};

#[rustfmt::skip]
pub const FEATURES: [&str; 12] = [
    "llr-frame", "llr-ack", "llr-nack", "llr-init", "llr-replay", "llr-wrap", "credits-freed", "credits-consumed",
    "credits-exhausted", "pause", "line-error", "poisoned-frame",
];

pub struct Link([Sender; 2]);

struct Sender {
    /// What its partner makes of its frames, and the number of its next new one. `None` until the stream shows that.
    llr: Option<(llr::Receiver, u32)>,
    /// Its numbers began at 0 and have not wrapped, so none is higher than the next.
    is_young: bool,
    /// Whether frames may have gone by unread since then.
    has_hidden: bool,
    /// Its credits, or why they cannot be followed. `None` without CBFC.
    credits: Option<Result<cbfc::Sender, Doubt>>,
}

fn numbered_from(seq: u32) -> Option<(llr::Receiver, u32)> {
    let mut receiver = llr::Receiver::default();
    receiver.on_init(seq);
    Some((receiver, seq))
}

fn is_beyond(seq: u32, other: u32) -> bool {
    (1..HALF_SPACE).contains(&(seq.wrapping_sub(other) & SEQ_MASK))
}

impl Sender {
    /// The number of its next new frame, if `seq` is past that.
    fn passed_by(&self, seq: u32) -> Option<u32> {
        self.llr.as_ref().map(|&(_, next)| next).filter(|&next| is_beyond(seq, next) || self.is_young && seq > next)
    }

    fn stop_counting(&mut self, doubt: Doubt) {
        self.credits.iter_mut().filter(|credits| credits.is_ok()).for_each(|credits| *credits = Err(doubt));
    }

    fn credits(&mut self, rule: &'static str, notes: &mut Notes) -> Option<&mut cbfc::Sender> {
        self.credits.as_mut()?.as_mut().map_err(|doubt| notes.pass_over(rule, *doubt)).ok()
    }
}

impl Link {
    pub fn new(grants: Option<[Grant; 2]>, start: Start) -> Self {
        let is_reset = start == Start::Reset;
        Self([0, 1].map(|side| Sender {
            llr: numbered_from(0).filter(|_| is_reset),
            is_young: is_reset,
            has_hidden: false,
            credits:
                grants.map(|grants| if is_reset { Ok(cbfc::Sender::new(grants[side])) } else { Err(Doubt::MidStream) }),
        }))
    }

    /// Unless LLR is to send it again, its credits are lost with it.
    pub fn on_loss(&mut self, side: Side, expects_replay: bool) {
        let sender = &mut self.0[side as usize];
        let has_llr = sender.llr.as_ref().is_some_and(|(_, next)| *next > 0);
        sender.has_hidden = true;
        if !(expects_replay && has_llr) {
            sender.stop_counting(Doubt::Lossy);
        }
        sender.llr.take_if(|_| !expects_replay);
    }

    pub fn on_reset(&mut self, side: Side) {
        let sender = &mut self.0[side as usize];
        (sender.llr, sender.is_young) = (numbered_from(0), false);
        self.0.iter_mut().for_each(|sender| sender.stop_counting(Doubt::Reset));
    }

    /// Says whether a sound frame with this number is the next in order.
    pub fn number(&mut self, side: Side, seq: u32, view: &View, notes: &mut Notes) -> bool {
        // Frames may have gone missing before they were shown.
        if view.lossy && self.0[side as usize].passed_by(seq).is_some() {
            self.on_loss(side, true);
        }
        let sender = &mut self.0[side as usize];
        notes.saw("llr-frame");
        if let Some(next) = sender.passed_by(seq) {
            notes.suspect(rules::LLR_SEQUENCE.by("seq", seq).expected(next), view.loss().filter(|_| sender.has_hidden));
            sender.llr.take_if(|_| !sender.has_hidden);
        }
        sender.is_young &= sender.llr.is_some() && seq < HALF_SPACE;
        sender.llr = sender.llr.take().or_else(|| numbered_from(seq));
        let Some((receiver, next)) = &mut sender.llr else { return true };
        if is_beyond(*next, seq) {
            notes.saw("llr-replay");
        } else {
            notes.saw_if(seq == SEQ_MASK, "llr-wrap");
            (*next, sender.has_hidden) = ((seq + 1) & SEQ_MASK, false);
        }
        receiver.receive(seq, Fcs::Good)
    }

    pub fn charge(&mut self, side: Side, vc: usize, len: u16, view: &View, notes: &mut Notes) {
        let sender = &mut self.0[side as usize];
        let Some(credits) = sender.credits(rules::CREDIT.id, notes) else { return };
        if credits.charge(vc, len) {
            return notes.saw_if(credits.lacks(vc, len), "credits-exhausted");
        }
        let hint = format!("{} of its credits were in use", credits.in_use[vc]);
        notes.suspect(rules::CREDIT.by("VC", vc as u64).hint(hint), view.partner(side));
        sender.stop_counting(view.partner(side).unwrap_or(Doubt::MidStream));
    }

    pub fn control(&mut self, side: Side, control: &MacControl, is_new: bool, view: &View, notes: &mut Notes) {
        let (name, list, values) = match control {
            MacControl::Pause { quanta, enabled } => {
                notes.describe(|fields| _ = fields.hex("enabled", *enabled));
                ("pause", "quanta", quanta.map(u32::from).to_vec())
            }
            MacControl::CreditsConsumed(counts) => ("credits-consumed", "counts", counts.to_vec()),
        };
        notes.saw(name);
        notes.describe(|fields| {
            values
                .iter()
                .fold(fields.word("content", name).list(list), |fields, &value| fields.number("", value))
                .end_list();
        });
        if let (MacControl::CreditsConsumed(counts), true) = (control, is_new)
            && let Some(right) =
                self.0[side as usize].credits(rules::CONSUMED.id, notes).map(|credits| credits.consumed())
            && let Some(vc) = (0..counts.len()).find(|&vc| counts[vc] != right[vc])
        {
            let violation =
                rules::CONSUMED.by("count", counts[vc]).hint(format!("VC {vc} has consumed {:#x}", right[vc]));
            notes.suspect(violation, view.past(side));
        }
    }

    pub fn ordered_set(&mut self, side: Side, bytes: [u8; 8], view: &View, notes: &mut Notes) {
        notes.describe(|fields| _ = fields.word("kind", "ordered-set"));
        let (name, seq) = match OrderedSet::parse(bytes) {
            None => return notes.broken(rules::ORDERED_SET.by_bytes("bytes", &bytes)),
            Some(OrderedSet::CreditsFreed(reports)) => return self.free(side, reports, view, notes),
            Some(OrderedSet::Ack(seq)) => ("llr-ack", seq),
            Some(OrderedSet::Nack(seq)) => ("llr-nack", seq),
            Some(OrderedSet::InitEcho(seq)) => ("llr-init-echo", seq),
            Some(OrderedSet::Init(seq)) => {
                let sender = &mut self.0[side as usize];
                // Frames that it has flushed were charged, and may never have been seen.
                if sender.has_hidden
                    || sender.llr.as_ref().is_some_and(|(receiver, next)| *next > 0 && !receiver.expects(seq))
                {
                    sender.stop_counting(Doubt::Lossy);
                }
                (sender.llr, sender.is_young) = (numbered_from(seq), false);
                ("llr-init", seq)
            }
        };
        notes.saw(name.trim_end_matches("-echo"));
        notes.describe(|fields| _ = fields.word("content", name).number("llr_seq", seq));
        let partner = &self.0[side.other() as usize];
        match partner.llr.as_ref().map(|_| partner.passed_by((seq + 1) & SEQ_MASK)) {
            _ if name.starts_with("llr-init") => {}
            Some(Some(next)) => {
                notes.suspect(
                    rules::LLR_ACK.by("seq", seq).hint(format!("the next new frame is {next:#x}")),
                    view.partner(side),
                );
            }
            Some(None) => {}
            None => notes.pass_over(rules::LLR_ACK.id, view.partner(side).unwrap_or(Doubt::MidStream)),
        }
    }

    fn free(&mut self, side: Side, reports: [(u8, u16); 2], view: &View, notes: &mut Notes) {
        notes.saw("credits-freed");
        notes.describe(|fields| {
            fields.word("content", "credits-freed").list("reports");
            reports
                .iter()
                .for_each(|&(vc, freed)| _ = fields.group("").number("vc", vc).number("freed", freed).end_group());
            fields.end_list();
        });
        let sender = &mut self.0[side.other() as usize];
        // We use no VC beyond these, and so cannot say what they have consumed.
        for (vc, freed) in reports.into_iter().filter(|&(vc, _)| usize::from(vc) < CLASSES) {
            if sender.credits(rules::FREED.id, notes).is_some_and(|credits| !credits.on_freed(vc.into(), freed)) {
                notes.suspect(rules::FREED.by("freed", freed).hint(format!("on VC {vc}")), view.partner(side));
            }
        }
    }
}
