//! Whole requests and responses: their own rules, and how they pair.

use std::collections::HashMap;

use crate::Checked;
use crate::monitor::{Doubt, Kind, Notes, Side, Tags, Transaction, View, bound};
use crate::ualink::rules;
use crate::ualink::upli::{BEAT, Command, Request, Response, Transfer};
use flitwise_base::transaction::{Access, EndpointId, Op, Status};

pub struct Upli {
    /// Why little can be judged, if the link is encrypted.
    pub cipher: Option<Doubt>,
    tags: Tags<Open>,
    /// Read responses that come a beat at a time, by their sender, destination and tag.
    gathering: HashMap<(Side, EndpointId, u32), Transaction>,
}

#[derive(Clone, Copy)]
struct Open {
    request: Request,
    /// A bit for each beat that has been answered, and the status that they had.
    seen: u8,
    status: Option<u8>,
}

impl Upli {
    pub fn new(cipher: Option<Doubt>) -> Self {
        let mut tags = Tags::new([&rules::TAG_IN_USE, &rules::NO_REQUEST]);
        tags.doubt = cipher;
        Self { cipher, tags, gathering: HashMap::new() }
    }

    /// Its field has come.
    pub fn open(&mut self, side: Side, request: Request, view: &View, notes: &mut Notes) {
        notes.saw(request.command().name());
        request.check().unwrap_or_else(|violation| notes.suspect(violation, self.cipher));
        let open = Open { request, seen: 0, status: None };
        self.tags.open((side, request.source().value(), request.tag().value().into()), open, view, notes);
    }

    /// Its data has come too.
    pub fn request(&self, request: Request, transfer: Transfer, has_address: bool, notes: &mut Notes) {
        check_enables(request, &transfer).unwrap_or_else(|violation| notes.suspect(violation, self.cipher));
        notes.transaction(|| {
            let whole = as_transaction(request, transfer);
            Transaction { address: whole.address.filter(|_| has_address), ..whole }
        });
    }

    pub fn response(&mut self, side: Side, response: Response, transfer: &Transfer, view: &View, notes: &mut Notes) {
        let key = (side, response.destination().value(), response.tag().value().into());
        let (len, offset, status) =
            (response.num_beats().value(), response.offset().value(), response.status().value());
        let is_part = response.read() && len == 0 && (offset > 0 || !response.last());
        notes.saw_if(is_part, "single-beat-response");
        notes.saw_if(len > 0, "multi-beat-response");
        notes.saw_if(status != 0, "error-status");
        if !response.read() && len > 0 {
            notes.broken(rules::RESPONSE_FIELDS.by("LEN", len));
        } else if offset > 0 && !is_part {
            notes.broken(rules::RESPONSE_FIELDS.by("OFFSET", offset));
        }
        let open = self.tags.close(key, view, notes);
        // A vendor's command may have any status but ISOLATE, which never crosses a link.
        let is_isolate = status == 0xF && !response.read();
        if Status::from_code(status).is_none()
            && (is_isolate || open.is_none_or(|open| !open.request.command().is_vendors()))
        {
            notes.suspect(rules::STATUS.by("STATUS", status), (open.is_none() && !is_isolate).then_some(Doubt::Vendor));
        }
        if let Some(open) = open {
            let beats = (((1 << (len + 1)) - 1) << offset) as u8;
            check_answer(open, response, beats)
                .unwrap_or_else(|violation| notes.suspect(violation, self.cipher.or(view.loss())));
            if !response.is_final() {
                self.tags.reopen(key, Open { seen: open.seen | beats, status: Some(status), ..open });
            }
        } else if let Some(doubt) = view.all(side).or(self.cipher) {
            notes.pass_over(rules::MISMATCH.id, doubt);
        }
        if notes.describes {
            let source =
                open.map(|open| open.request.destination()).or(Some(response.source()).filter(|id| id.value() > 0));
            self.gather(key, source.map(|id| id.value()), response, transfer, notes);
        }
    }

    fn gather(
        &mut self,
        key: (Side, EndpointId, u32),
        source: Option<EndpointId>,
        response: Response,
        transfer: &Transfer,
        notes: &mut Notes,
    ) {
        let fresh = || {
            Transaction::response(
                [source, Some(key.1)],
                key.2,
                response.status().value(),
                response.read().then(Vec::new),
            )
        };
        let mut whole = self.gathering.remove(&key).filter(|_| response.read()).unwrap_or_else(fresh);
        let (start, beats) = (usize::from(response.offset().value()) * BEAT, beats_of(transfer));
        if !beats.is_empty() {
            whole.data.resize(whole.data.len().max(start + beats.len()), 0);
            whole.data[start..][..beats.len()].copy_from_slice(&beats);
        }
        whole.status = whole.status.max(Some(response.status().value()));
        (whole.size, whole.poisoned) = (whole.data.len(), whole.poisoned || transfer.shape.poison() != 0);
        if response.is_final() {
            notes.transactions.push(whole);
        } else {
            bound(&mut self.gathering);
            self.gathering.insert(key, whole);
        }
    }
}

fn beats_of(transfer: &Transfer) -> Vec<u8> {
    let len = usize::from(transfer.shape.beats()) * BEAT;
    transfer.beats.as_ref().map_or_else(|| vec![0; len], |beats| beats.bytes[..len].into())
}

/// What none of our accelerators would carry out is given as it is on the wire, in whole beats.
fn as_transaction(request: Request, mut transfer: Transfer) -> Transaction {
    let (poisoned, command) = (transfer.shape.poison() != 0, request.command());
    transfer.shape.set_poison(0);
    if poisoned {
        transfer.beats_mut();
    }
    if let Some(own) = request.check().ok().and_then(|()| transfer.clone().into_request(request).ok()) {
        return Transaction { poisoned, ..Transaction::request(&own.access, own.data) };
    }
    let kind = match command {
        Command::READ => Kind::Read,
        Command::WRITE | Command::WRITE_FULL => Kind::Write,
        Command::WRITE_MESSAGE => Kind::Message,
        Command::ATOMIC_R => Kind::Atomic,
        Command::ATOMIC_NR => Kind::AtomicNoReturn,
        _ => Kind::Vendor,
    };
    let (source, target, tag) = (request.source().value(), request.destination().value(), request.tag().value());
    let access = Access::new(Op::Read, source, target, tag, request.address(), request.size() as u16);
    let (data, enables) = (beats_of(&transfer), transfer.enables());
    let enables = (0..data.len()).map(|lane| enables[lane / BEAT] >> (lane % BEAT) & 1 == 1);
    let enables = command.has_enables().then(|| enables.collect());
    Transaction { kind, poisoned, data, enables, ..Transaction::request(&access, None) }
}

fn check_enables(request: Request, transfer: &Transfer) -> Checked {
    let (lane, size) = (request.address() as usize % BEAT, request.size() as usize);
    let lanes = match request.command() {
        // With two operands, both halves of the beat are enabled whatever the address.
        Command::ATOMIC_R | Command::ATOMIC_NR if size == BEAT => 0..BEAT,
        Command::WRITE | Command::ATOMIC_R | Command::ATOMIC_NR => lane..lane + size,
        _ => return Ok(()),
    };
    let (first, last) = (usize::from(transfer.shape.first()), usize::from(transfer.shape.last()));
    match [first, last].into_iter().find(|lane| first <= last && !lanes.contains(lane)) {
        Some(stray) => {
            let block = request.address() as usize % 256 - lane;
            let (from, to) = (block + lanes.start, block + lanes.end - 1);
            let violation = rules::ENABLES.by("enabled byte", ((block + stray) % 256) as u64);
            Err(violation.hint(format!("the request has bytes {from:#x} to {to:#x} of its block")))
        }
        None => Ok(()),
    }
}

/// `beats` has a bit for each that is answered now.
fn check_answer(Open { request, seen, status }: Open, response: Response, beats: u8) -> Checked {
    let command = request.command();
    let wrong = |field, value: u8, hint| Err(rules::MISMATCH.by(field, value).hint(hint));
    // The reply to a message, or to a vendor's atomic, may take either channel.
    let is_free = command == Command::WRITE_MESSAGE || command.0 >= 0x3C;
    let expected = request.answer(0);
    if response.vc() != request.vc() {
        return wrong("VCHAN", response.vc().value(), format!("the request had {}", request.vc()));
    }
    if response.read() != expected.read() && !is_free {
        return wrong("RD/WR", response.read().into(), format!("the request was a {}", command.name()));
    }
    if let Some(status) = status.filter(|&status| status != response.status().value()) {
        return wrong("STATUS", response.status().value(), format!("its earlier beats had {status}"));
    }
    let all = (1 << (expected.num_beats().value() + 1)) - 1;
    let is_counted = matches!(command, Command::READ | Command::ATOMIC_R) && request.check().is_ok();
    if is_counted && beats.count_ones() > 1 && beats != all {
        return wrong(
            "beats",
            beats,
            format!("a burst must have all the request's, {all:#x}; or else each comes alone"),
        );
    }
    if seen & beats != 0 || is_counted && (beats & !all != 0 || response.is_final() != (seen | beats == all)) {
        let hint =
            format!("as a bit for each beat, the request needs {all:#x} and has had {seen:#x}; the last must say so");
        return wrong("beats", beats, hint);
    }
    Ok(())
}
