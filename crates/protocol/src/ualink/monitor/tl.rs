//! Watches TL flits, with the same parser that a receiver uses.

use std::collections::VecDeque;

use super::describe;
use super::framing::{FramingSearch, is_inserted};
use super::ledger::CreditLedger;
use super::parameters::LinkParameters;
use super::upli::UpliMonitor;
use crate::monitor::{Doubt, Findings, Monitor, MonitorOptions, Side, Start, Visibility};
use crate::ualink::credits::{Account, Amount};
use crate::ualink::rules;
use crate::ualink::tl::{
    Control, FLIT_BYTES, Field, HALF_BYTES, HalfKind, Listener, NOP_MESSAGE, POISON, Parser, Train,
};
use crate::ualink::upli::{Header, Transfer};
use crate::{Checked, Rule, Violation};

/// The features of the protocol that the coverage report lists.
#[rustfmt::skip]
const FEATURES: [&str; 26] = [
    "read", "write", "write-full", "atomic", "write-message", "vendor-command",
    "uncompressed-request", "compressed-request", "cache-load", "uncompressed-response", "compressed-response",
    "single-beat-response", "multi-beat-response", "error-status", "swap", "byte-enables", "auth-tags", "poison",
    "nop-message", "credit-release", "shared-data-buffers", "flow-control", "pool-credit", "vc-credit",
    "credits-exhausted", "rate-limit-reached",
];

pub struct TlMonitor {
    authenticated: bool,
    /// The framing of what each side sends.
    streams: [Framing; 2],
    state: LinkState,
    /// A buffer in which each flit is handed to the parser.
    train: Train,
}

enum Framing {
    Known(Parser),
    Unknown(FramingSearch),
}

impl Framing {
    /// Returns the framing of a stream whose next half-flit is a control half-flit.
    fn at_control(authenticated: bool) -> Self {
        Self::Known(Parser::new(None, authenticated))
    }
}

/// The monitor's state above the framing. Each array is indexed by side.
struct LinkState {
    visibility: Visibility,
    /// The credits that each side may spend.
    ledgers: [CreditLedger; 2],
    upli: UpliMonitor,
    /// Whether a side has sent nothing but credits, and so may yet turn out to be starting up.
    is_fresh: [bool; 2],
    /// Whether the address is known of each request that waits for its data. It is not if the monitor missed the
    /// load of its cache entry.
    addresses: [VecDeque<bool>; 2],
}

/// The listener that the parser is given for one flit.
struct FlitListener<'a> {
    side: Side,
    state: &'a mut LinkState,
    findings: &'a mut Findings,
    /// The kinds of the flit's lower and upper halves, as the parser reports them.
    kinds: [Option<HalfKind>; 2],
    /// Whether the address of the request that is being decoded is known.
    has_address: bool,
}

/// Notes that no rule of the TL or of UPLI can be judged, and why.
pub fn pass_over_tl_rules(doubt: Doubt, findings: &mut Findings) {
    findings.count_unjudged("tl.*", doubt);
    findings.count_unjudged("upli.*", doubt);
}

impl TlMonitor {
    pub fn new(LinkParameters { authenticated, encrypted, .. }: LinkParameters, given: MonitorOptions) -> Self {
        let streams = std::array::from_fn(|_| match given.start {
            Start::MidStream => Framing::Unknown(FramingSearch::START),
            Start::Auto | Start::Reset => Framing::at_control(authenticated),
        });
        let state = LinkState {
            visibility: Visibility::new(given),
            ledgers: Default::default(),
            upli: UpliMonitor::new(encrypted.then_some(Doubt::Encrypted)),
            is_fresh: [given.start == Start::Auto; 2],
            addresses: Default::default(),
        };
        Self { authenticated, streams, state, train: Train::default() }
    }

    /// Forgets the framing of a side, after some of its flits have been missed.
    pub fn lose(&mut self, side: Side) {
        self.streams[side as usize] = Framing::Unknown(FramingSearch::START);
        self.state.visibility.unlock(side);
        self.state.is_fresh[side as usize] = false;
        self.state.addresses[side as usize].clear();
    }

    /// Parses a flit, or uses it in the search for the framing. Returns the kinds of its halves, as far as they are
    /// known.
    fn follow(
        &mut self,
        side: Side,
        flit: &[u8; FLIT_BYTES],
        message_bits: u8,
        findings: &mut Findings,
    ) -> [Option<HalfKind>; 2] {
        let search = match self.streams[side as usize] {
            Framing::Known(_) => return self.parse(side, flit, message_bits, findings),
            Framing::Unknown(search) => search,
        };
        self.state.visibility.unlock(side);
        match search.owed() {
            Some(owed @ (0 | 1)) if owed == 0 || !is_inserted(flit, message_bits, 1) => {
                self.streams[side as usize] = Framing::at_control(self.authenticated);
                if owed == 0 {
                    return self.parse(side, flit, message_bits, findings);
                }
                // The swapped half belongs to a field that was missed, so the parser is shown a NOP message there.
                let mut flit = *flit;
                flit[HALF_BYTES] = NOP_MESSAGE;
                [self.parse(side, &flit, message_bits | 2, findings)[0], None]
            }
            _ => {
                pass_over_tl_rules(Doubt::MidStream, findings);
                let next = search.after(flit, message_bits, self.authenticated);
                if next.is_none() {
                    findings.report(rules::FRAMING.violation_by_bytes("first bytes", flit));
                }
                self.streams[side as usize] = Framing::Unknown(next.unwrap_or(FramingSearch::START));
                [None; 2]
            }
        }
    }

    fn parse(
        &mut self,
        side: Side,
        flit: &[u8; FLIT_BYTES],
        message_bits: u8,
        findings: &mut Findings,
    ) -> [Option<HalfKind>; 2] {
        let Framing::Known(parser) = &mut self.streams[side as usize] else { return [None; 2] };
        if self.state.visibility.lock(side) {
            self.state.upli = UpliMonitor::new(self.state.upli.cipher);
        }
        self.train.clear_flits();
        self.train.push_bytes(flit, message_bits);
        let was_owed = parser.owed;
        let mut listener = FlitListener { side, state: &mut self.state, findings, kinds: [None; 2], has_address: true };
        let parsed = parser.parse(&mut self.train, &mut listener);
        let kinds = listener.kinds;
        if kinds[0] == Some(HalfKind::Control) {
            findings.cover_if(was_owed == 1, "swap");
            findings.cover_if(parser.allowance.requests == 1 || parser.allowance.responses == 1, "rate-limit-reached");
        }
        if let Err(violation) = parsed {
            findings.report(violation);
            self.lose(side);
        }
        kinds
    }
}

/// Records, for the coverage report, the features that a half-flit uses.
fn note_features(kind: HalfKind, half: &[u8; HALF_BYTES], findings: &mut Findings) {
    match (kind, half[0]) {
        (HalfKind::Control, _) => {
            for field in Control(*half).fields().into_iter().flatten() {
                findings.cover_if(matches!(field, Field::Request(request) if request.cload()), "cache-load");
                findings.cover(describe::name(field));
            }
        }
        (HalfKind::ByteEnable, _) => findings.cover("byte-enables"),
        (HalfKind::AuthTags, _) => findings.cover("auth-tags"),
        (HalfKind::Message, NOP_MESSAGE) => findings.cover("nop-message"),
        (HalfKind::Message, POISON) => findings.cover("poison"),
        _ => {}
    }
}

impl Monitor for TlMonitor {
    fn observe(&mut self, side: Side, bytes: &[u8], message_bits: u8, findings: &mut Findings) {
        let Some(flit) = bytes.first_chunk() else { return };
        let kinds = self.follow(side, flit, message_bits, findings);
        for (index, (name, half)) in ["lower", "upper"].into_iter().zip(flit.as_chunks().0).enumerate() {
            let kind = kinds[index].or((message_bits >> index & 1 == 1).then_some(HalfKind::Message));
            if let Some(kind) = kind {
                note_features(kind, half, findings);
            }
            findings.describe(|fields| describe::half(name, kind, half, fields));
        }
    }

    fn on_reset(&mut self, side: Side) {
        self.lose(side);
        self.streams[side as usize] = Framing::at_control(self.authenticated);
        self.state.visibility.on_reset(side);
    }

    fn is_unfinished(&self) -> bool {
        self.streams.iter().any(|framing| matches!(framing, Framing::Known(parser) if parser.owed > 0))
    }

    fn rules(&self) -> Vec<&'static Rule> {
        rules::TL.into()
    }

    fn features(&self) -> Vec<&'static str> {
        FEATURES.into()
    }
}

impl Listener for FlitListener<'_> {
    fn credit(&mut self, account: Account, amount: Amount) {
        let doubt = self.state.visibility.doubt_of_both(self.side);
        self.state.ledgers[self.side.other() as usize].give(account, amount, doubt, self.findings);
    }

    fn released(&mut self, shared_data_buffers: bool) {
        self.findings.cover("credit-release");
        self.findings.cover_if(shared_data_buffers, "shared-data-buffers");
        self.state.ledgers[self.side.other() as usize].release(shared_data_buffers);
        if std::mem::take(&mut self.state.is_fresh[self.side as usize]) {
            self.state.visibility.mark_from_reset(self.side);
        }
    }

    fn admit(&mut self, transfer: &Transfer) -> Checked {
        let LinkState { visibility, ledgers, upli, is_fresh, addresses } = &mut *self.state;
        let side = self.side;
        let account = transfer.shape.account();
        // A side may send as soon as its partner has released credits, even before it has released its own.
        is_fresh[side as usize] &= visibility.doubt_of_history(side.other()).is_none();
        let doubt = visibility.doubt_of_partner(side).or(visibility.doubt_of_history(side.other()));
        ledgers[side as usize].spend(account, transfer.shape.cost(), doubt, self.findings);
        self.findings.cover(if account.is_pool() { "pool-credit" } else { "vc-credit" });
        if let Header::Request(request) = transfer.header() {
            addresses[side as usize].push_back(std::mem::replace(&mut self.has_address, true));
            upli.open(side, request, visibility, self.findings);
        }
        Ok(())
    }

    fn deliver(&mut self, transfer: Transfer) {
        let LinkState { visibility, upli, addresses, .. } = &mut *self.state;
        match transfer.header() {
            Header::Request(request) => {
                upli.request(request, transfer, addresses[self.side as usize].pop_front() == Some(true), self.findings);
            }
            Header::Response(response) => upli.response(self.side, response, &transfer, visibility, self.findings),
        }
    }

    fn on_recoverable_violation(&mut self, violation: Box<Violation>) -> Checked {
        self.findings.report(violation);
        Ok(())
    }

    fn on_empty_way(&mut self, way: u8) -> Checked {
        self.has_address = false;
        self.findings
            .report_unless(rules::CACHE.violation("CWAY", way), self.state.visibility.doubt_of_history(self.side));
        Ok(())
    }

    fn on_half(&mut self, kind: HalfKind) {
        self.kinds[usize::from(self.kinds[0].is_some())] = Some(kind);
    }
}
