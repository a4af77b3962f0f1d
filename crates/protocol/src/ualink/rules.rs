//! The rules against which a receiver or a monitor checks a stream.

use crate::rules;

rules! {
    TL:
    FTYPE "tl.ftype", "the field type is reserved", "UALink 1.0 §5.9";
    ALIGNMENT "tl.alignment", "a field must be naturally aligned", "UALink 1.0 §5.1.1";
    NOP "tl.nop", "a mandatory NOP must be all zeros", "UALink 1.0 §5.1.1";
    FRAMING "tl.framing", "no order of control and data half-flits fits the stream", "UALink 1.0 §5.1.1";
    COMMAND "tl.command", "the command is reserved", "UALink 1.0 §2.7.4.6";
    COMPRESSED_COMMAND "tl.compressed-command", "the compressed command is reserved", "UALink 1.0 §5.9.3";
    MESSAGE "tl.message", "the message type is reserved", "UALink 1.0 §5.1.2";
    STRAY_POISON "tl.stray-poison", "poison may replace only data", "UALink 1.0 §5.3";
    HALF_POISON "tl.half-poison", "poison replaces both halves of a data beat", "UALink 1.0 §5.3";
    TAG_ROOM "tl.auth-room", "there is no room for the field's authentication tag", "UALink 1.0 §5.1.1";
    TAG_DISPLACED "tl.auth-displaced", "no message may displace authentication tags", "UALink 1.0 §5.1.2";
    TAG_UNUSED "tl.auth-unused", "an unused authentication tag must be zero", "UALink 1.0 §5.1.1";
    CACHE "tl.cache", "the way of the address cache was never loaded", "UALink 1.0 §5.6";
    RATE "tl.rate", "the flit holds more fields than the allowance left", "UALink 1.0 §5.7";
    ACCOUNT_TWICE "tl.account-twice", "a half-flit may name an account only once", "UALink 1.0 §5.7";
    START_UP "tl.start-up", "traffic must wait for the partner's Initial Credit Release Complete", "UALink 1.0 §5.8";
    CREDIT "tl.credit", "the field was sent without credits", "UALink 1.0 §5.8";
    CREDIT_RETURN "tl.credit-return", "more credits come back than were spent", "UALink 1.0 §5.8";
    REGION "upli.region", "a request must stay inside one 256 B block", "UALink 1.0 §2.7.4";
    WRITE_FULL "upli.write-full", "WriteFull must cover whole aligned beats", "UALink 1.0 §2.8";
    NUM_BEATS "upli.num-beats", "the data beats must match the command, the address and the length", "UALink 1.0 §2.8";
    ATOMIC "upli.atomic", "an atomic must be whole aligned elements in one beat", "UALink 1.0 §2.8";
    ENABLES "upli.enables", "no byte may be enabled outside the request", "UALink 1.0 §2.8";
    STATUS "upli.status", "the status is reserved", "UALink 1.0 §2.7.5";
    RESPONSE_FIELDS "upli.response-fields", "a write response has no LEN or OFFSET, and a multi-beat one no OFFSET",
        "UALink 1.0 §5.9";
    TAG_IN_USE "upli.tag-in-use", "a tag is in use until its last response", "UALink 1.0 §2.7.4.2";
    NO_REQUEST "upli.no-request", "a response must answer an open request", "UALink 1.0 §2.7.4.2";
    MISMATCH "upli.response", "a response must have its request's VC, channel and beats, each once and with one status",
        "UALink 1.0 §2.7.8";
}

rules! {
    DL:
    CRC "dl.crc", "the CRC must be that of the flit", "UALink 1.0 §6.3.7";
    OP "dl.op", "the flit header's op is reserved", "UALink 1.0 Tables 6-14 and 6-15";
    ZERO "dl.zero", "sequence number 0 is reserved", "UALink 1.0 §6.6.6.1";
    SEQUENCE "dl.sequence", "a payload flit takes the next number, and a NOP repeats the last", "UALink 1.0 §6.6.6.1";
    EXPLICIT "dl.explicit", "one flit in seven, or at 128G in four, must carry its whole number", "UALink 1.0 §6.6.6.7";
    REPLAY_BODY "dl.replay-body", "a replayed flit must have the body that it had before", "UALink 1.0 §6.6.5.3";
    REPLAY_UNASKED "dl.replay-unasked", "a replay must start where the partner has asked", "UALink 1.0 §6.6.6.3";
    ACK "dl.ack", "an Ack or a Replay Request must name a flit that was sent, and no Ack goes back",
        "UALink 1.0 §6.6.6.3";
    WINDOW "dl.window", "at most 255 flits, or at 128G 511, may be unacknowledged",
        "UALink 1.0 §6.6.6.5, read as barring a 256th";
    SEGMENT "dl.segment", "slot 1 is flagged but has no room", "UALink 1.0 §6.3.4";
    WORD "dl.message", "the message class or type is reserved", "UALink 1.0 §6.4";
    NEGOTIATION "dl.negotiation", "the negotiation command is reserved", "UALink 1.0 §6.4.3";
    CONTAINMENT "dl.containment", "nothing may follow a flit whose CRC is inverted", "UALink 1.0 §6.7.4";
}

rules! {
    AT_200G:
    REPLAY_OP "dl.replay-op", "op 001 marks a replayed payload flit, and no other", "UALink 1.0 §6.6.6.7";
}

rules! {
    AT_128G:
    FEC "dl.fec", "the FEC bytes must be those of the flit", "PCIe 6 §4.2.3.4.2";
}

/// This rule applies only between two simulated ends, whose tags are stand-ins. No monitor can judge a real tag.
pub static STAND_IN_TAG: crate::Rule =
    crate::Rule { id: "tl.auth-tag", text: "the tag is not its transaction's", clause: "UALink 1.0 §9.5.13" };
