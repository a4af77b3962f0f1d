use crate::ualink::{Checked, rules};

/// The source rate limit (§5.7): how many requests and responses the next flit may hold. The
/// receiver drains one of each a flit from catch buffers 4 and 8 deep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allowance {
    pub requests: u32,
    pub responses: u32,
}

impl Allowance {
    pub const FULL: Self = Self { requests: 4, responses: 8 };

    #[inline]
    pub fn spend(&mut self, response: bool) -> Checked {
        let (field, left) = if response {
            ("response allowance", &mut self.responses)
        } else {
            ("request allowance", &mut self.requests)
        };
        if *left == 0 {
            return Err(rules::RATE.by(field, 0u8));
        }
        *left -= 1;
        Ok(())
    }

    /// After every flit, data flits included.
    #[inline]
    pub fn tick(&mut self, flits: u32) {
        self.requests = (self.requests + flits).min(Self::FULL.requests);
        self.responses = (self.responses + flits).min(Self::FULL.responses);
    }
}
