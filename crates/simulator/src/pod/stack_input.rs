//! What an accelerator or a reducer gives to a stack, in terms that do not depend on the fabric.

use flitwise_base::transaction::{Access, Data, EndpointId, Request, Response};
use flitwise_base::units::Time;
use flitwise_protocol::Stack;

/// A transaction on its way from the compute die to a stack.
pub enum Outbound {
    Request(Access, Data),
    /// A response, with the access that it answers.
    Response(Access, Response),
}

/// The methods of a [`Stack`] that do not involve its packets, as a trait object. Code that uses this trait is compiled
/// once, and not once for each fabric.
pub trait StackInput {
    fn send_request(&mut self, now: Time, request: Request);

    fn send_response(&mut self, now: Time, access: &Access, response: Response);

    /// Tells the stack that the accelerator has failed the request with this tag.
    fn forget_request(&mut self, now: Time, tag: u16, target: EndpointId);

    /// Whether enough requests wait in the stack to keep its port busy.
    fn has_backlog(&self) -> bool;
}

impl<S: Stack> StackInput for S {
    fn send_request(&mut self, now: Time, request: Request) {
        self.request(now, request);
    }

    fn send_response(&mut self, now: Time, access: &Access, response: Response) {
        self.respond(now, access, response);
    }

    fn forget_request(&mut self, now: Time, tag: u16, target: EndpointId) {
        self.forget(now, tag, target);
    }

    fn has_backlog(&self) -> bool {
        self.is_backlogged()
    }
}
