//! Half-flits, flit headers and message words as named fields. The names are the specification's.

use crate::monitor::Fields;
use crate::ualink::dl::{Message, Negotiation, Reading};
use crate::ualink::tl::{CREDITS_RELEASED, Control, Field, HalfBytes, Kind, NOP_MESSAGE, POISON};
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

pub fn half(name: &'static str, kind: Option<Kind>, bytes: &HalfBytes, out: &mut Fields) {
    let kinds = ["control", "nop", "data", "byte-enable", "auth-tags", "message"];
    out.group(name).word("kind", kind.map_or("unknown", |kind| kinds[kind as usize]));
    let control = Control(*bytes);
    match (kind, (kind == Some(Kind::Control)).then(|| control.fields())) {
        (_, Some(Ok(fields))) => {
            out.list("fields");
            fields.placed().for_each(|(sector, own)| field(sector, own, out));
            out.end_list()
        }
        (Some(Kind::Nop), _) => out,
        (Some(Kind::Message), _) => match bytes[0] {
            NOP_MESSAGE => out.word("message", "nop"),
            CREDITS_RELEASED => out.word("message", "credit-release").flag("shared_data_buffers", bytes[1] & 1 == 1),
            POISON => out.word("message", "poison"),
            _ => out.word("message", "reserved").bytes("bytes", bytes),
        },
        _ => out.bytes("bytes", bytes),
    }
    .end_group();
}

fn field(sector: usize, field: Field, out: &mut Fields) {
    out.group("").word("kind", name(field)).number("sector", sector as u64);
    match field {
        Field::FlowControl(credits) => {
            for (response, classes) in [(false, ["req_cmd", "req_data"]), (true, ["rsp_cmd", "rsp_data"])] {
                for (class, (account, count)) in
                    classes.into_iter().zip(credits.get(response)).filter(|own| own.1.1 > 0)
                {
                    let name = if account.is_pool() {
                        "pool"
                    } else {
                        ["vc0", "vc1", "vc2", "vc3"][usize::from(account.vc())]
                    };
                    out.group(class).word("account", name).number("count", count).end_group();
                }
            }
        }
        Field::Request(own) => {
            out.word("command", own.command().name()).number("cmd", own.cmd().value());
            out.number("vchan", own.vc().value()).number("asi", own.asi().value()).number("tag", own.tag().value());
            out.number("pool", own.pool()).number("attr", own.attr()).number("len", own.len().value());
            out.number("metadata", own.metadata()).hex("addr", own.address());
            out.number("srcaccid", own.source().value()).number("dstaccid", own.destination().value());
            out.number("cload", own.cload())
                .number("cway", own.cway().value())
                .number("numbeats", own.num_beats().value());
        }
        Field::CompressedRequest(own) => {
            let command = own.expand(0).map_or(Command(0), |request| request.command());
            out.word("command", command.name()).number("cmd", own.cmd().value());
            out.number("vchan", own.vc().value()).number("asi", own.asi().value()).number("tag", own.tag().value());
            out.number("pool", own.pool()).number("len", own.len().value()).number("metadata", own.metadata().value());
            out.hex("addr", u64::from(own.addr().value()) << 6);
            out.number("srcaccid", own.source().value()).number("dstaccid", own.destination().value());
            out.number("cway", own.cway().value());
        }
        Field::Response(own) => {
            out.number("vchan", own.vc().value()).number("tag", own.tag().value()).number("pool", own.pool());
            out.number("len", own.num_beats().value()).number("offset", own.offset().value());
            out.number("status", own.status().value()).number("read", own.read()).number("last", own.last());
            out.number("srcaccid", own.source().value()).number("dstaccid", own.destination().value());
        }
        Field::CompressedResponse(own) => {
            let [number, flag] = if own.whole() { ["len", "read"] } else { ["offset", "last"] };
            out.number("ftype", own.raw_value() >> 28)
                .number("vchan", own.vc().value())
                .number("tag", own.tag().value());
            out.number("pool", own.pool()).number("dstaccid", own.destination().value());
            out.number(number, own.len_or_offset().value()).number(flag, own.read_or_last());
        }
    }
    out.end_group();
}

pub fn header(Reading { payload, number, low, replayed, ack, request, .. }: Reading, out: &mut Fields) {
    out.flag("payload", payload);
    replayed.inspect(|&replayed| _ = out.flag("replayed", replayed));
    let numbers =
        [("seq", number), ("ack", ack), ("replay_request", request)].map(|(name, seq)| (name, seq.map(|seq| seq.0)));
    for (name, value) in numbers.into_iter().chain([("seq_low", low.map(u16::from))]) {
        value.inspect(|&value| _ = out.number(name, value));
    }
}

pub fn message(message: Message, out: &mut Fields) {
    let mut optional = |kind, ack, name, value: Option<u16>| {
        out.word("kind", kind).flag("ack", ack);
        value.inspect(|&value| _ = out.number(name, value));
    };
    match message {
        Message::NoOp => _ = out.word("kind", "no-op"),
        Message::Rate { ack, rate } => optional("rate", ack, "rate", (!ack).then_some(rate)),
        Message::DeviceId { ack, accelerator, id } => {
            optional("device-id", ack, if accelerator { "accelerator" } else { "switch" }, id);
        }
        Message::PortNumber { ack, port } => optional("port-number", ack, "port", port),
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
            _ = out.word("kind", "uart").number("stream", stream).number("words", words)
        }
        Message::UartCredit { stream, sequence } => {
            out.word("kind", "uart-credit").number("stream", stream).number("sequence", sequence);
        }
        Message::UartResetRequest { stream, all } => {
            _ = out.word("kind", "uart-reset").number("stream", stream).flag("all", all)
        }
        Message::UartResetResponse { stream, all, status } => {
            out.word("kind", "uart-reset-done").number("stream", stream).flag("all", all).number("status", status);
        }
    }
}
