//! Describes half-flits, flit headers and message words as named fields, for `decode`. The names are the
//! specification's.

use crate::monitor::Fields;
use crate::ualink::credits::Account;
use crate::ualink::dl::{HeaderFields, Message, Negotiation};
use crate::ualink::tl::{CREDITS_RELEASED, Control, Field, HalfBytes, HalfKind, NOP_MESSAGE, POISON};
use crate::ualink::upli::Command;

pub fn name(field: Field) -> &'static str {
    match field {
        Field::FlowControl(_) => "flow-control",
        Field::Request(_) => "uncompressed-request",
        Field::CompressedRequest(_) => "compressed-request",
        Field::Response(_) => "uncompressed-response",
        Field::CompressedResponse(_) => "compressed-response",
    }
}

fn kind_name(kind: Option<HalfKind>) -> &'static str {
    match kind {
        Some(HalfKind::Control) => "control",
        Some(HalfKind::Nop) => "nop",
        Some(HalfKind::Data) => "data",
        Some(HalfKind::ByteEnable) => "byte-enable",
        Some(HalfKind::AuthTags) => "auth-tags",
        Some(HalfKind::Message) => "message",
        None => "unknown",
    }
}

fn account_name(account: Account) -> &'static str {
    match account.vc() {
        _ if account.is_pool() => "pool",
        0 => "vc0",
        1 => "vc1",
        2 => "vc2",
        _ => "vc3",
    }
}

/// Describes a half-flit as a group called `name`. `kind` is `None` while the framing is unknown.
pub fn half(name: &'static str, kind: Option<HalfKind>, bytes: &HalfBytes, out: &mut Fields) {
    out.group(name).word("kind", kind_name(kind));
    if kind == Some(HalfKind::Control)
        && let Ok(fields) = Control(*bytes).fields()
    {
        out.list("fields");
        for (sector, field) in fields.placed() {
            control_field(sector, field, out);
        }
        out.end_list();
    } else if kind == Some(HalfKind::Message) {
        match bytes[0] {
            NOP_MESSAGE => out.word("message", "nop"),
            CREDITS_RELEASED => out.word("message", "credit-release").flag("shared_data_buffers", bytes[1] & 1 == 1),
            POISON => out.word("message", "poison"),
            _ => out.word("message", "reserved").bytes("bytes", bytes),
        };
    } else if kind != Some(HalfKind::Nop) {
        out.bytes("bytes", bytes);
    }
    out.end_group();
}

fn control_field(sector: usize, field: Field, out: &mut Fields) {
    out.group("").word("kind", name(field)).number("sector", sector as u64);
    match field {
        Field::FlowControl(credits) => {
            for (response, classes) in [(false, ["req_cmd", "req_data"]), (true, ["rsp_cmd", "rsp_data"])] {
                for (class, returned) in classes.into_iter().zip(credits.get(response)) {
                    if returned.count > 0 {
                        out.group(class).word("account", account_name(returned.account));
                        out.number("count", returned.count).end_group();
                    }
                }
            }
        }
        Field::Request(field) => {
            out.word("command", field.command().name()).number("cmd", field.cmd().value());
            out.number("vchan", field.vc().value())
                .number("asi", field.asi().value())
                .number("tag", field.tag().value());
            out.number("pool", field.pool()).number("attr", field.attr()).number("len", field.len().value());
            out.number("metadata", field.metadata()).hex("addr", field.address());
            out.number("srcaccid", field.source().value()).number("dstaccid", field.destination().value());
            out.number("cload", field.cload())
                .number("cway", field.cway().value())
                .number("numbeats", field.num_beats().value());
        }
        Field::CompressedRequest(field) => {
            let command = field.expand(0).map_or(Command(0), |request| request.command());
            out.word("command", command.name()).number("cmd", field.cmd().value());
            out.number("vchan", field.vc().value())
                .number("asi", field.asi().value())
                .number("tag", field.tag().value());
            out.number("pool", field.pool())
                .number("len", field.len().value())
                .number("metadata", field.metadata().value());
            out.hex("addr", u64::from(field.addr().value()) << 6);
            out.number("srcaccid", field.source().value()).number("dstaccid", field.destination().value());
            out.number("cway", field.cway().value());
        }
        Field::Response(field) => {
            out.number("vchan", field.vc().value()).number("tag", field.tag().value()).number("pool", field.pool());
            out.number("len", field.num_beats().value()).number("offset", field.offset().value());
            out.number("status", field.status().value()).number("read", field.read()).number("last", field.last());
            out.number("srcaccid", field.source().value()).number("dstaccid", field.destination().value());
        }
        Field::CompressedResponse(field) => {
            let [number, flag] = if field.whole() { ["len", "read"] } else { ["offset", "last"] };
            out.number("ftype", field.raw_value() >> 28)
                .number("vchan", field.vc().value())
                .number("tag", field.tag().value());
            out.number("pool", field.pool()).number("dstaccid", field.destination().value());
            out.number(number, field.len_or_offset().value()).number(flag, field.read_or_last());
        }
    }
    out.end_group();
}

pub fn header(HeaderFields { payload, number, low, replayed, ack, request, .. }: HeaderFields, out: &mut Fields) {
    out.flag("payload", payload);
    if let Some(replayed) = replayed {
        out.flag("replayed", replayed);
    }
    for (name, seq) in [("seq", number), ("ack", ack), ("replay_request", request)] {
        if let Some(seq) = seq {
            out.number(name, seq.0);
        }
    }
    if let Some(low) = low {
        out.number("seq_low", low);
    }
}

pub fn message(message: Message, out: &mut Fields) {
    let mut basic = |kind, ack, name, value: Option<u16>| {
        out.word("kind", kind).flag("ack", ack);
        if let Some(value) = value {
            out.number(name, value);
        }
    };
    match message {
        Message::NoOp => {
            out.word("kind", "no-op");
        }
        Message::Rate { ack, rate } => basic("rate", ack, "rate", (!ack).then_some(rate)),
        Message::DeviceId { ack, accelerator, id } => {
            basic("device-id", ack, if accelerator { "accelerator" } else { "switch" }, id);
        }
        Message::PortNumber { ack, port } => basic("port-number", ack, "port", port),
        Message::Channel(negotiation) => {
            let (command, state) = match negotiation {
                Negotiation::Request(wanted) => ("request", wanted),
                Negotiation::Ack { received, .. } => ("ack", received),
                Negotiation::Nack { received, .. } => ("nack", received),
                Negotiation::Pending { received } => ("pending", received),
            };
            out.word("kind", "channel")
                .word("command", command)
                .number("channel", state.channel)
                .flag("online", state.online);
        }
        Message::UartTransport { stream, words } => {
            out.word("kind", "uart").number("stream", stream).number("words", words);
        }
        Message::UartCredit { stream, sequence } => {
            out.word("kind", "uart-credit").number("stream", stream).number("sequence", sequence);
        }
        Message::UartResetRequest { stream, all } => {
            out.word("kind", "uart-reset").number("stream", stream).flag("all", all);
        }
        Message::UartResetResponse { stream, all, status } => {
            out.word("kind", "uart-reset-done").number("stream", stream).flag("all", all).number("status", status);
        }
    }
}
