//! The interface between an accelerator and a fabric's protocol stack.

use flitwise_base::transaction::{Access, EndpointId, Op, Request, Response, Sideband};
use flitwise_base::units::Time;

use crate::link::Transmission;
use crate::port_management::PortManagement;

/// The protocol layers between an accelerator and one or more of its ports.
///
/// At each instant the accelerator calls `receive` for every packet that has arrived, then `request` and `respond` for
/// what it has to send, and then `advance`. It calls `advance` again no later than the time that `advance` returned.
///
/// A stack carries each transaction's [`Sideband`] to the far end, and calls [`Sideband::depart`] when the transaction
/// starts to leave its port.
pub trait Stack: PortManagement + Send {
    /// What crosses a link in one piece.
    type Packet;

    /// Takes a packet that has arrived at `port`, which counts from 0 within this stack.
    fn receive(&mut self, now: Time, port: usize, packet: Self::Packet, host: &mut impl Host<Self::Packet>);

    /// Queues a request. The accelerator's limit on outstanding transactions bounds the queue.
    fn request(&mut self, now: Time, request: Request);

    /// Returns whether enough requests are queued to keep the port busy. The accelerator asks only on a fabric that has
    /// no traffic class for copies.
    fn is_backlogged(&self) -> bool {
        false
    }

    /// Queues the response to `access`. The accelerator does not call this for a posted write.
    fn respond(&mut self, now: Time, access: &Access, response: Response);

    /// Tells the stack that the accelerator has failed a transaction. Its response may still arrive, and the stack may
    /// then pass it on.
    fn forget(&mut self, _now: Time, _tag: u16, _target: EndpointId) {}

    /// Signals fabric-manager recovery: the stack may again use the connections and paths that it has given up.
    fn recover(&mut self, _now: Time) {}

    /// Returns the earliest time at which `advance` could act on what the stack has been given since its last call.
    fn ready_at(&self) -> Time;

    /// Does all that is due, and returns the next deadline. That deadline holds until another method is called.
    fn advance(&mut self, now: Time, host: &mut impl Host<Self::Packet>) -> Time;
}

/// The accelerator, as its [`Stack`] sees it.
pub trait Host<P> {
    /// Puts a packet on the link of `port`, which counts from 0 within the stack.
    fn transmit(&mut self, port: usize, transmission: Transmission<P>);

    /// Delivers a request from another accelerator.
    fn request(&mut self, request: Request);

    /// Delivers the response to one of this accelerator's requests.
    fn response(&mut self, response: Response);

    /// Fails every transaction that the stack has outstanding to `target`, and every later one until fabric-manager
    /// recovery.
    fn abandon(&mut self, target: EndpointId);

    /// Returns whether a response, or part of one, is to a transaction that the accelerator has failed. Another
    /// transaction may have taken its tag, so the stack must pass it to `response` without touching that one's state.
    fn is_late(&self, _tag: u16, _sideband: &Sideband) -> bool {
        false
    }

    /// Returns whether a response can belong to the outstanding transaction with this tag. It always can in a run that
    /// loses nothing.
    fn may_answer(&self, _tag: u16, _sideband: &Sideband) -> bool {
        true
    }

    /// Does the work of `is_late` for a stack that knows a response's source but not its tag. Returns the tag and the
    /// operation of the failed transaction.
    fn late_transaction(&self, _source: EndpointId, _sideband: &Sideband) -> Option<(u16, Op)> {
        None
    }
}
