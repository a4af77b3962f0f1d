//! Watches TL flits, through the parser that a receiver has.

use std::collections::VecDeque;

use super::hunt::{Hunt, is_inserted};
use super::ledger::Ledger;
use super::upli::Upli;
use super::{LinkParameters, describe};
use crate::monitor::{Doubt, Given, Monitor, Notes, Side, Start, View};
use crate::ualink::credits::{Account, Amount};
use crate::ualink::rules;
use crate::ualink::tl::{Control, FLIT_BYTES, Field, HALF_BYTES, Kind, Listener, NOP_MESSAGE, POISON, Parser, Train};
use crate::ualink::upli::{Header, Transfer};
use crate::{Checked, Rule, Violation};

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
    /// By side: a parser, or a hunt for the framing.
    streams: [Result<Parser, Hunt>; 2],
    state: State,
    train: Train,
}

struct State {
    view: View,
    /// By the side that spends.
    ledgers: [Ledger; 2],
    upli: Upli,
    /// By side: whether it may yet turn out to be starting up, having sent nothing but credits.
    is_fresh: [bool; 2],
    /// By side, for each request that waits for its data: whether its address is known.
    addresses: [VecDeque<bool>; 2],
}

/// What the parser is given for one flit.
struct Watch<'a> {
    side: Side,
    state: &'a mut State,
    notes: &'a mut Notes,
    kinds: [Option<Kind>; 2],
    has_address: bool,
}

impl TlMonitor {
    pub fn new(LinkParameters { authenticated, encrypted, .. }: LinkParameters, given: Given) -> Self {
        let ((ledgers, addresses), is_fresh) = (Default::default(), [given.start == Start::Auto; 2]);
        let upli = Upli::new(encrypted.then_some(Doubt::Encrypted));
        let streams = [(); 2].map(|()| Ok(Parser::new(None, authenticated)));
        let state = State { view: View::new(given), ledgers, upli, is_fresh, addresses };
        let mut monitor = Self { authenticated, streams, state, train: Train::default() };
        if given.start == Start::MidStream {
            monitor.streams = [Err(Hunt::START), Err(Hunt::START)];
        }
        monitor
    }

    /// Some of a side's flits have been missed.
    pub fn lose(&mut self, side: Side) {
        self.streams[side as usize] = Err(Hunt::START);
        self.state.view.lose(side);
        self.state.is_fresh[side as usize] = false;
        self.state.addresses[side as usize].clear();
    }

    /// Gives the kinds of its halves, as far as they are known.
    fn follow(
        &mut self,
        side: Side,
        flit: &[u8; FLIT_BYTES],
        message_bits: u8,
        notes: &mut Notes,
    ) -> [Option<Kind>; 2] {
        let hunt = match self.streams[side as usize] {
            Ok(_) => return self.parse(side, flit, message_bits, notes),
            Err(hunt) => hunt,
        };
        self.state.view.lose(side);
        match hunt.owed() {
            Some(owed @ (0 | 1)) if owed == 0 || !is_inserted(flit, message_bits, 1) => {
                self.streams[side as usize] = Ok(Parser::new(None, self.authenticated));
                if owed == 0 {
                    return self.parse(side, flit, message_bits, notes);
                }
                // The swapped half belongs to a field that was missed. An inserted message holds its place.
                let mut flit = *flit;
                flit[HALF_BYTES] = NOP_MESSAGE;
                [self.parse(side, &flit, message_bits | 2, notes)[0], None]
            }
            _ => {
                ["tl.*", "upli.*"].into_iter().for_each(|rules| notes.pass_over(rules, Doubt::MidStream));
                let next = hunt.after(flit, message_bits, self.authenticated);
                if next.is_none() {
                    notes.broken(rules::FRAMING.by_bytes("first bytes", flit));
                }
                self.streams[side as usize] = Err(next.unwrap_or(Hunt::START));
                [None; 2]
            }
        }
    }

    fn parse(&mut self, side: Side, flit: &[u8; FLIT_BYTES], message_bits: u8, notes: &mut Notes) -> [Option<Kind>; 2] {
        let Ok(parser) = &mut self.streams[side as usize] else { return [None; 2] };
        if self.state.view.follow(side) {
            self.state.upli = Upli::new(self.state.upli.cipher);
        }
        self.train.clear_flits();
        self.train.push_bytes(flit, message_bits);
        let (was_owed, mut watch) =
            (parser.owed, Watch { side, state: &mut self.state, notes, kinds: [None; 2], has_address: true });
        let (parsed, kinds) = (parser.parse(&mut self.train, &mut watch), watch.kinds);
        if kinds[0] == Some(Kind::Control) {
            notes.saw_if(was_owed == 1, "swap");
            notes.saw_if(parser.allowance.requests == 1 || parser.allowance.responses == 1, "rate-limit-reached");
        }
        if let Err(violation) = parsed {
            notes.broken(violation);
            self.lose(side);
        }
        kinds
    }
}

fn note_features(kind: Kind, half: &[u8; HALF_BYTES], notes: &mut Notes) {
    match (kind, half[0]) {
        (Kind::Control, _) => {
            for field in Control(*half).fields().into_iter().flatten() {
                notes.saw_if(matches!(field, Field::Request(request) if request.cload()), "cache-load");
                notes.saw(describe::name(field));
            }
        }
        (Kind::ByteEnable, _) => notes.saw("byte-enables"),
        (Kind::AuthTags, _) => notes.saw("auth-tags"),
        (Kind::Message, NOP_MESSAGE) => notes.saw("nop-message"),
        (Kind::Message, POISON) => notes.saw("poison"),
        _ => {}
    }
}

impl Monitor for TlMonitor {
    fn observe(&mut self, side: Side, bytes: &[u8], message_bits: u8, notes: &mut Notes) {
        let Some(flit) = bytes.first_chunk() else { return };
        let kinds = self.follow(side, flit, message_bits, notes);
        for (place, half) in flit.as_chunks().0.iter().enumerate() {
            let kind = kinds[place].or((message_bits >> place & 1 == 1).then_some(Kind::Message));
            kind.inspect(|&kind| note_features(kind, half, notes));
            notes.describe(|fields| describe::half(["lower", "upper"][place], kind, half, fields));
        }
    }

    fn on_reset(&mut self, side: Side) {
        self.lose(side);
        self.streams[side as usize] = Ok(Parser::new(None, self.authenticated));
        self.state.view.on_reset(side);
    }

    fn is_unfinished(&self) -> bool {
        self.streams.iter().flatten().any(|parser| parser.owed > 0)
    }

    fn rules(&self) -> Vec<&'static Rule> {
        rules::TL.into()
    }

    fn features(&self) -> Vec<&'static str> {
        FEATURES.into()
    }
}

impl Listener for Watch<'_> {
    fn credit(&mut self, account: Account, amount: Amount) {
        self.state.ledgers[self.side.other() as usize].give(
            account,
            amount,
            self.state.view.all(self.side),
            self.notes,
        );
    }

    fn released(&mut self, shared_data_buffers: bool) {
        self.notes.saw("credit-release");
        self.notes.saw_if(shared_data_buffers, "shared-data-buffers");
        self.state.ledgers[self.side.other() as usize].release(shared_data_buffers);
        if std::mem::take(&mut self.state.is_fresh[self.side as usize]) {
            self.state.view.vouch_for(self.side);
        }
    }

    fn admit(&mut self, transfer: &Transfer) -> Checked {
        let (State { view, ledgers, upli, is_fresh, addresses }, side) = (&mut *self.state, self.side);
        let account = transfer.shape.account();
        // A side may send once its partner has released its credits, before it has released its own.
        is_fresh[side as usize] &= view.past(side.other()).is_none();
        let doubt = view.partner(side).or(view.past(side.other()));
        ledgers[side as usize].spend(account, transfer.shape.cost(), doubt, self.notes);
        self.notes.saw(if account.is_pool() { "pool-credit" } else { "vc-credit" });
        if let Header::Request(request) = transfer.header() {
            addresses[side as usize].push_back(std::mem::replace(&mut self.has_address, true));
            upli.open(side, request, view, self.notes);
        }
        Ok(())
    }

    fn deliver(&mut self, transfer: Transfer) {
        let State { view, upli, addresses, .. } = &mut *self.state;
        match transfer.header() {
            Header::Request(request) => {
                upli.request(request, transfer, addresses[self.side as usize].pop_front() == Some(true), self.notes);
            }
            Header::Response(response) => upli.response(self.side, response, &transfer, view, self.notes),
        }
    }

    fn bear(&mut self, violation: Box<Violation>) -> Checked {
        self.notes.broken(violation);
        Ok(())
    }

    fn on_empty_way(&mut self, way: u8) -> Checked {
        self.has_address = false;
        self.notes.suspect(rules::CACHE.by("CWAY", way), self.state.view.past(self.side));
        Ok(())
    }

    fn on_half(&mut self, kind: Kind) {
        self.kinds[usize::from(self.kinds[0].is_some())] = Some(kind);
    }
}
