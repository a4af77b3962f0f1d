//! The rules that a monitor checks on an Ethernet link.

use crate::rules;

const TRANSPORT: &str = "SUE 1.0's transport, with details assumed; EthLink's is assumed";
const COMMANDS: &str = "assumed";

rules! {
    LINK:
    FCS "ethernet.fcs", "the FCS must be that of the frame", "IEEE 802.3 §3.2.9";
    HEADER "ethernet.header", "the header must be the agreed one, with a known class and known ends", "assumed in part";
    ORDERED_SET "ethernet.ordered-set", "the control ordered set is of no known kind", "Ultra Ethernet 1.0 §5.1.3";
    LLR_SEQUENCE "llr.sequence", "a frame takes the next number, or one that it had before",
        "Ultra Ethernet 1.0 §5.1.5";
    LLR_ACK "llr.ack", "an ACK or a NACK must name a frame that was sent", "Ultra Ethernet 1.0 §5.1.8";
    CREDIT "cbfc.credit", "the frame was sent without credits", "Ultra Ethernet 1.0 §5.2";
    FREED "cbfc.freed", "more credits are freed than were in use", "Ultra Ethernet 1.0 §5.2";
    CONSUMED "cbfc.consumed", "a CC_Update must give the credits that were consumed", "Ultra Ethernet 1.0 §5.2";
}

rules! {
    IP:
    IP_CHECKSUM "ip.checksum", "the checksum must be that of the IPv4 header", "RFC 791";
}

rules! {
    UDP:
    UDP_CHECKSUM "udp.checksum", "the length and the checksum must be those of the datagram", "RFC 768";
}

rules! {
    RELIABLE:
    RH "transport.header", "the reliability header's version or op is reserved", TRANSPORT;
    CRC "transport.crc", "the end-to-end CRC must be that of the PDU", TRANSPORT;
    PSN "transport.sequence", "a PDU takes the next number of its connection, or one that it had before", TRANSPORT;
    ACK "transport.ack", "an ACK or a NACK must name a PDU that was sent", TRANSPORT;
    RECORD "command.encoding", "the command is of no known kind, or runs past its frame", COMMANDS;
    TAG_IN_USE "command.tag-in-use", "a tag is in use until its response", COMMANDS;
    NO_REQUEST "command.no-request", "a response must answer an open request", COMMANDS;
    MISMATCH "command.response", "a response must bring the data that its request asks for", COMMANDS;
}
