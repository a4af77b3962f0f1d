//! The source rate limit (§5.7).

use crate::ualink::{Checked, rules};

/// The number of requests and of responses that the next flit may hold. The limit protects the receiver's catch
/// buffers, which are 4 and 8 deep and each drain one entry in a flit time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allowance {
    pub requests: u32,
    pub responses: u32,
}

impl Allowance {
    pub const FULL: Self = Self { requests: 4, responses: 8 };

    /// Counts one request or response, and reports a violation if none is allowed.
    #[inline]
    pub fn spend(&mut self, response: bool) -> Checked {
        let (field, left) = if response {
            ("response allowance", &mut self.responses)
        } else {
            ("request allowance", &mut self.requests)
        };
        if *left == 0 {
            return Err(rules::RATE.violation(field, 0u8));
        }
        *left -= 1;
        Ok(())
    }

    /// Replenishes the allowance after `flits` flits of any kind, data flits included.
    #[inline]
    pub fn tick(&mut self, flits: u32) {
        self.requests = (self.requests + flits).min(Self::FULL.requests);
        self.responses = (self.responses + flits).min(Self::FULL.responses);
    }
}
