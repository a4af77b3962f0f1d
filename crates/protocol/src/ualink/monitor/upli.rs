//! Checks whole requests and responses: the rules for each, and the rules for how they pair.

use std::collections::HashMap;

use flitwise_base::transaction::{Access, EndpointId, Op, Status};

use crate::Checked;
use crate::monitor::{Doubt, Findings, Kind, Side, TagTable, Transaction, Visibility, clear_if_full};
use crate::ualink::rules;
use crate::ualink::upli::{BEAT, Command, Request, Response, Transfer};

pub struct UpliMonitor {
    /// The reason why most rules cannot be judged, if the link is encrypted.
    pub cipher: Option<Doubt>,
    tags: TagTable<OpenRequest>,
    /// The read responses that are coming one beat at a time, by their sender, destination and tag.
    gathering: HashMap<(Side, EndpointId, u32), Transaction>,
}

/// A request that has not been answered in full.
#[derive(Clone, Copy)]
struct OpenRequest {
    request: Request,
    /// A bit for each beat that has been answered.
    seen: u8,
    /// The status that those beats had.
    status: Option<u8>,
}

impl UpliMonitor {
    pub fn new(cipher: Option<Doubt>) -> Self {
        let mut tags = TagTable::new([&rules::TAG_IN_USE, &rules::NO_REQUEST]);
        tags.doubt = cipher;
        Self { cipher, tags, gathering: HashMap::new() }
    }

    /// Checks a request whose control field has come, and marks its tag as in use.
    pub fn open(&mut self, side: Side, request: Request, visibility: &Visibility, findings: &mut Findings) {
        findings.cover(request.command().name());
        if let Err(violation) = request.check() {
            findings.report_unless(violation, self.cipher);
        }
        let open = OpenRequest { request, seen: 0, status: None };
        self.tags.open((side, request.source().value(), request.tag().value().into()), open, visibility, findings);
    }

    /// Checks the byte enables of a request whose data has come, and reports it as a transaction.
    pub fn request(&self, request: Request, transfer: Transfer, has_address: bool, findings: &mut Findings) {
        if let Err(violation) = check_enables(request, &transfer) {
            findings.report_unless(violation, self.cipher);
        }
        findings.transaction(|| {
            let whole = as_transaction(request, transfer);
            Transaction { address: whole.address.filter(|_| has_address), ..whole }
        });
    }

    /// Checks a response, by itself and against its request.
    pub fn response(
        &mut self,
        side: Side,
        response: Response,
        transfer: &Transfer,
        visibility: &Visibility,
        findings: &mut Findings,
    ) {
        let key = (side, response.destination().value(), response.tag().value().into());
        let len = response.num_beats().value();
        let offset = response.offset().value();
        let status = response.status().value();
        let is_part = response.read() && len == 0 && (offset > 0 || !response.last());
        findings.cover_if(is_part, "single-beat-response");
        findings.cover_if(len > 0, "multi-beat-response");
        findings.cover_if(status != 0, "error-status");
        if !response.read() && len > 0 {
            findings.report(rules::RESPONSE_FIELDS.violation("LEN", len));
        } else if offset > 0 && !is_part {
            findings.report(rules::RESPONSE_FIELDS.violation("OFFSET", offset));
        }
        let open = self.tags.close(key, visibility, findings);
        // A vendor-defined command may have any status but ISOLATE, which never crosses a link.
        let is_isolate = status == 0xF && !response.read();
        if Status::from_code(status).is_none()
            && (is_isolate || open.is_none_or(|open| !open.request.command().is_vendor_defined()))
        {
            findings.report_unless(
                rules::STATUS.violation("STATUS", status),
                (open.is_none() && !is_isolate).then_some(Doubt::Vendor),
            );
        }
        if let Some(open) = open {
            let beats = (((1 << (len + 1)) - 1) << offset) as u8;
            if let Err(violation) = check_answer(open, response, beats) {
                findings.report_unless(violation, self.cipher.or(visibility.doubt_of_loss()));
            }
            if !response.is_final() {
                self.tags.reopen(key, OpenRequest { seen: open.seen | beats, status: Some(status), ..open });
            }
        } else if let Some(doubt) = visibility.doubt_of_both(side).or(self.cipher) {
            findings.count_unjudged(rules::MISMATCH.id, doubt);
        }
        if findings.describes {
            let source =
                open.map(|open| open.request.destination()).or(Some(response.source()).filter(|id| id.value() > 0));
            self.gather(key, source.map(|id| id.value()), response, transfer, findings);
        }
    }

    /// Adds a response's beats to its transaction, and reports the transaction if this response is its last.
    fn gather(
        &mut self,
        key: (Side, EndpointId, u32),
        source: Option<EndpointId>,
        response: Response,
        transfer: &Transfer,
        findings: &mut Findings,
    ) {
        let (_, destination, tag) = key;
        let fresh = || {
            Transaction::response(
                [source, Some(destination)],
                tag,
                response.status().value(),
                response.read().then(Vec::new),
            )
        };
        let mut whole = self.gathering.remove(&key).filter(|_| response.read()).unwrap_or_else(fresh);
        let start = usize::from(response.offset().value()) * BEAT;
        let beats = beats_of(transfer);
        if !beats.is_empty() {
            whole.data.resize(whole.data.len().max(start + beats.len()), 0);
            whole.data[start..][..beats.len()].copy_from_slice(&beats);
        }
        whole.status = whole.status.max(Some(response.status().value()));
        whole.size = whole.data.len();
        whole.poisoned |= transfer.shape.poison() != 0;
        if response.is_final() {
            findings.transactions.push(whole);
        } else {
            clear_if_full(&mut self.gathering);
            self.gathering.insert(key, whole);
        }
    }
}

fn beats_of(transfer: &Transfer) -> Vec<u8> {
    let len = usize::from(transfer.shape.beats()) * BEAT;
    transfer.beats.as_ref().map_or_else(|| vec![0; len], |beats| beats.bytes[..len].into())
}

/// Describes a request as a transaction. A request that no simulated accelerator would carry out is given as it is on
/// the wire, in whole beats.
fn as_transaction(request: Request, mut transfer: Transfer) -> Transaction {
    let poisoned = transfer.shape.poison() != 0;
    let command = request.command();
    transfer.shape.set_poison(0);
    if poisoned {
        // A transfer whose beats were all poisoned has no data yet, so this gives it zeros.
        transfer.beats_mut();
    }
    if request.check().is_ok()
        && let Ok(decoded) = transfer.clone().into_request(request)
    {
        return Transaction { poisoned, ..Transaction::request(&decoded.access, decoded.data) };
    }
    let kind = match command {
        Command::READ => Kind::Read,
        Command::WRITE | Command::WRITE_FULL => Kind::Write,
        Command::WRITE_MESSAGE => Kind::Message,
        Command::ATOMIC_R => Kind::Atomic,
        Command::ATOMIC_NR => Kind::AtomicNoReturn,
        _ => Kind::Vendor,
    };
    let source = request.source().value();
    let target = request.destination().value();
    let tag = request.tag().value();
    let access = Access::new(Op::Read, source, target, tag, request.address(), request.size() as u16);
    let data = beats_of(&transfer);
    let masks = transfer.enables();
    let is_enabled = |byte: usize| masks[byte / BEAT] >> (byte % BEAT) & 1 == 1;
    let enables = command.has_enables().then(|| (0..data.len()).map(is_enabled).collect());
    Transaction { kind, poisoned, data, enables, ..Transaction::request(&access, None) }
}

/// Checks that no byte is enabled outside the bytes that the request covers.
fn check_enables(request: Request, transfer: &Transfer) -> Checked {
    let start = request.address() as usize % BEAT;
    let size = request.size() as usize;
    let covered = match request.command() {
        // An atomic with two operands has both halves of its beat enabled, whatever its address.
        Command::ATOMIC_R | Command::ATOMIC_NR if size == BEAT => 0..BEAT,
        Command::WRITE | Command::ATOMIC_R | Command::ATOMIC_NR => start..start + size,
        _ => return Ok(()),
    };
    let first = usize::from(transfer.shape.first());
    let last = usize::from(transfer.shape.last());
    match [first, last].into_iter().find(|byte| first <= last && !covered.contains(byte)) {
        Some(stray) => {
            let block = request.address() as usize % 256 - start;
            let from = block + covered.start;
            let to = block + covered.end - 1;
            let violation = rules::ENABLES.violation("enabled byte", ((block + stray) % 256) as u64);
            Err(violation.hint(format!("the request has bytes {from:#x} to {to:#x} of its block")))
        }
        None => Ok(()),
    }
}

/// Checks a response against its request. `beats` has a bit for each beat that this response answers.
fn check_answer(OpenRequest { request, seen, status }: OpenRequest, response: Response, beats: u8) -> Checked {
    let command = request.command();
    let wrong = |field, value: u8, hint| Err(rules::MISMATCH.violation(field, value).hint(hint));
    // The response to a message, or to a vendor-defined atomic, may take either channel.
    let may_take_either = command == Command::WRITE_MESSAGE || command.0 >= 0x3C;
    let expected = request.answer(0);
    if response.vc() != request.vc() {
        return wrong("VCHAN", response.vc().value(), format!("the request had {}", request.vc()));
    }
    if response.read() != expected.read() && !may_take_either {
        return wrong("RD/WR", response.read().into(), format!("the request was a {}", command.name()));
    }
    if let Some(status) = status.filter(|&status| status != response.status().value()) {
        return wrong("STATUS", response.status().value(), format!("its earlier beats had {status}"));
    }
    let all = (1 << (expected.num_beats().value() + 1)) - 1;
    let has_known_beats = matches!(command, Command::READ | Command::ATOMIC_R) && request.check().is_ok();
    if has_known_beats && beats.count_ones() > 1 && beats != all {
        let hint = format!("a multi-beat response must hold all the beats of its request, whose mask is {all:#x}");
        return wrong("beats", beats, hint);
    }
    if seen & beats != 0 || has_known_beats && (beats & !all != 0 || response.is_final() != (seen | beats == all)) {
        let hint = format!(
            "the request needs the beats in mask {all:#x} and has had {seen:#x}; only its last response may set LAST"
        );
        return wrong("beats", beats, hint);
    }
    Ok(())
}
