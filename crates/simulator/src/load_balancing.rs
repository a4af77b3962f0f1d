//! Which of the ports that lead to a target a transaction takes. Every fidelity uses these rules.
//!
//! The caller knows the ports. This module only sees how many there are, and chooses an index among them.

use flitwise_base::support::{PeerMap, mix};
use flitwise_base::transaction::EndpointId;
use flitwise_protocol::{LoadBalancing, Segmentation};

/// Returns the one port that a pair of nodes uses under `LoadBalancing::Destination`, as an index below `ports`.
/// Neighbouring nodes take neighbouring ports, both at the source and at the target.
#[inline(always)]
pub fn pinned_port(source: EndpointId, target: EndpointId, ports: usize) -> usize {
    ((u64::from(source) + u64::from(target)) % ports as u64) as usize
}

/// Chooses ports for the transactions of one source.
///
/// Call `choose` for each transaction, as often as needed. Under `LoadBalancing::Transaction`, call `next_turn` once
/// the transaction has really been issued.
pub struct LoadBalancer {
    source: EndpointId,
    /// The round-robin counter of each target. One counter for all would keep some targets off some ports.
    turns: PeerMap<Option<u64>>,
    /// The number of targets that have a counter. Each new one starts on the next port.
    targets: u64,
}

/// The port that has been chosen for a transaction.
pub struct PortChoice {
    /// The index of the port among those that lead to the target.
    index: u64,
    ports: u64,
    target: EndpointId,
    /// The number of the line of addresses that the transaction is in.
    line: u64,
}

impl LoadBalancer {
    pub fn new(source: EndpointId) -> Self {
        Self { source, turns: PeerMap::default(), targets: 0 }
    }

    /// Chooses one of the `ports` that lead to `target`.
    ///
    /// Under `LoadBalancing::Block`, each stripe of as many lines as there are ports uses all of them. The first port
    /// of a stripe is hashed, so that no stride of addresses keeps to a few ports.
    #[inline(always)]
    pub fn choose(
        &mut self,
        target: EndpointId,
        ports: usize,
        segmentation: &Segmentation,
        address: u64,
    ) -> PortChoice {
        debug_assert!(ports > 0, "no port leads to the target");
        let line = address >> segmentation.line.trailing_zeros();
        let count = ports as u64;
        let index = match segmentation.load_balancing {
            _ if ports == 1 => 0,
            LoadBalancing::Block => {
                let (stripe, offset) = div_rem(line, count);
                div_rem(offset + stripe_hash(target, stripe), count).1
            }
            LoadBalancing::Destination => pinned_port(self.source, target, ports) as u64,
            LoadBalancing::Transaction => self.turn(target) % count,
        };
        PortChoice { index, ports: count, target, line }
    }

    /// Chooses the port for the first of so many `lines` of an operation, and takes the turns of all of them.
    pub fn choose_for_lines(
        &mut self,
        target: EndpointId,
        ports: usize,
        segmentation: &Segmentation,
        address: u64,
        lines: u64,
    ) -> usize {
        let index = self.choose(target, ports, segmentation, address).index();
        if segmentation.load_balancing == LoadBalancing::Transaction
            && let Some(turn) = self.turns.entry(target)
        {
            *turn += lines;
        }
        index
    }

    #[inline(always)]
    fn turn(&mut self, target: EndpointId) -> u64 {
        *self.turns.entry(target).get_or_insert_with(|| {
            let first_turn = self.targets;
            self.targets += 1;
            first_turn
        })
    }

    /// Moves the round robin of `target` on to its next port.
    pub fn next_turn(&mut self, target: EndpointId) {
        if let Some(turn) = self.turns.entry(target) {
            *turn += 1;
        }
    }
}

impl PortChoice {
    #[inline(always)]
    pub fn index(&self) -> usize {
        self.index as usize
    }

    /// Returns whether a later transaction of the same operation takes this port too. The operation has `size` bytes
    /// left at `address`, and this choice was for the first `len` of them. Under round robin the answer is only likely,
    /// because other operations take turns as well.
    #[inline(always)]
    pub fn comes_again(&self, segmentation: &Segmentation, address: u64, len: u64, size: u64) -> bool {
        let line_bits = segmentation.line.trailing_zeros();
        match segmentation.load_balancing {
            LoadBalancing::Block => {
                (address + len) >> line_bits == self.line || self.next_line() << line_bits < address + size
            }
            LoadBalancing::Destination => true,
            LoadBalancing::Transaction => size - len > (self.ports - 1) * segmentation.block,
        }
    }

    /// Returns the next line that takes the same port, which is in the next stripe.
    #[inline(always)]
    fn next_line(&self) -> u64 {
        let stripe = div_rem(self.line, self.ports).0 + 1;
        let first_port = div_rem(stripe_hash(self.target, stripe), self.ports).1;
        stripe * self.ports + div_rem(self.index + self.ports - first_port, self.ports).1
    }
}

#[inline(always)]
fn stripe_hash(target: EndpointId, stripe: u64) -> u64 {
    mix(stripe ^ u64::from(target).rotate_left(54)) >> 32
}

/// Returns the quotient and the remainder. Most pods have a power of two of ports, which needs no division.
#[inline(always)]
fn div_rem(number: u64, divisor: u64) -> (u64, u64) {
    if divisor & (divisor - 1) == 0 {
        (number >> divisor.trailing_zeros(), number & (divisor - 1))
    } else {
        (number / divisor, number % divisor)
    }
}

#[cfg(test)]
mod tests {
    use flitwise_protocol::Order;

    use super::*;

    fn segmentation(load_balancing: LoadBalancing) -> Segmentation {
        Segmentation { load_balancing, ..Segmentation::blocks(256, Order::STRICT) }
    }

    #[test]
    fn the_highest_ids_have_a_pinned_port_like_any_others() {
        let sum = 2 * u64::from(EndpointId::MAX) - 1;
        assert_eq!(pinned_port(EndpointId::MAX, EndpointId::MAX - 1, 7) as u64, sum % 7);
    }

    #[test]
    fn by_block_each_stripe_uses_every_port_and_a_choice_knows_when_its_port_is_next_used() {
        let segmentation = segmentation(LoadBalancing::Block);
        let mut balancer = LoadBalancer::new(0);
        for ports in [2, 3, 8, 18] {
            let choose = |line| balancer.choose(5, ports, &segmentation, line * segmentation.line);
            let choices: Vec<PortChoice> = (0..20 * ports as u64).map(choose).collect();
            for stripe in choices.chunks(ports) {
                assert!((0..ports).all(|port| stripe.iter().any(|choice| choice.index() == port)));
            }
            for (line, choice) in choices.iter().enumerate().take(19 * ports) {
                let next = choices[line + 1..].iter().find(|later| later.index == choice.index).unwrap();
                assert_eq!(choice.next_line(), next.line);
            }
        }
    }

    #[test]
    fn by_transaction_each_target_takes_the_ports_in_turn_from_a_port_of_its_own() {
        let segmentation = segmentation(LoadBalancing::Transaction);
        let mut balancer = LoadBalancer::new(0);
        let ports = [7, 9, 7, 9, 7, 9].map(|target| {
            let choice = balancer.choose(target, 3, &segmentation, 0);
            balancer.next_turn(target);
            choice.index()
        });
        assert_eq!(ports, [0, 1, 1, 2, 2, 0]);
    }
}
