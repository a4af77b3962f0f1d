//! A second, independent TL packer, which makes every legal choice at random and whose streams the monitor must accept.
//! It is written from the specification's tables with plain shifts, and shares no code with the simulator's packer.

use std::collections::{BTreeMap, VecDeque};

use flitwise::verify::{Kind, Monitor, Setup, Side, Start, Transaction};
use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};

use crate::scenario;

/// The bytes of a half-flit, and whether it is a message.
type Half = ([u8; 32], bool);
/// A credit account, which is a class (ReqCmd, RspCmd, ReqData or RspData) and either a VC or `POOL`.
type Account = (usize, u128);
const POOL: u128 = 4;

fn message(kind: u8, payload: u8) -> Half {
    (std::array::from_fn(|at| [kind, payload].get(at).copied().unwrap_or(0)), true)
}

/// A request that has yet to be answered in full.
struct OpenRequest {
    tag: u128,
    vc: u128,
    source: u128,
    /// The beats that remain to be sent, if the response carries data.
    beats: Option<Vec<u128>>,
    is_begun: bool,
    status: u128,
}

/// The state of one end of the link.
#[derive(Default)]
struct End {
    credits: BTreeMap<Account, u128>,
    to_return: BTreeMap<Account, u128>,
    has_released: bool,
    /// The requests and the responses that the rate limit still allows this end to send.
    allowance: [u32; 2],
    /// The address cache, indexed by peer and way.
    cache: BTreeMap<(u128, u128), u128>,
    /// The data and byte-enable half-flits that must follow the fields already sent.
    queued_halves: VecDeque<Half>,
    free_tags: Vec<u128>,
    to_answer: Vec<OpenRequest>,
    /// The requests that the other end may answer once all their data has been sent.
    arriving: Vec<OpenRequest>,
    spent: Vec<(Account, u128)>,
    answered: Vec<u128>,
}

/// A link between accelerator 9 and a switch that has four other accelerators behind it.
struct Link {
    rng: SplitMix64,
    ends: [End; 2],
    authenticated: bool,
    shares_data: bool,
    /// The requests that each side has packed.
    requests: [Vec<PackedRequest>; 2],
}

/// A request as it was packed, for comparison with what the monitor decodes.
struct PackedRequest {
    kind: Kind,
    tag: u32,
    address: u64,
    /// The request's data, if it consists of whole beats.
    data: Option<Vec<u8>>,
}

impl Link {
    fn new(seed: u64) -> Self {
        let end = || {
            let accounts =
                (0..4).flat_map(|class| (0..=POOL).map(move |vc| ((class, vc), if class < 2 { 3 } else { 9 })));
            End {
                to_return: accounts.collect(),
                allowance: [4, 8],
                free_tags: (2000..2048).collect(),
                ..End::default()
            }
        };
        let authenticated = seed % 4 == 3;
        let shares_data = seed % 3 == 1;
        Self {
            rng: SplitMix64::seed_from_u64(seed),
            ends: [end(), end()],
            authenticated,
            shares_data,
            requests: Default::default(),
        }
    }

    fn below(&mut self, bound: u128) -> u128 {
        u128::from(self.rng.next_u64()) % bound
    }

    fn shared(&self, (class, vc): Account) -> Account {
        if self.shares_data && vc == POOL { (class.min(2), vc) } else { (class, vc) }
    }

    /// Spends the credits of one field and returns its POOL bit, or `None` if credits or the allowance are lacking.
    fn spend_credits(&mut self, side: usize, kind: usize, vc: u128, beats: u128) -> Option<u128> {
        let pool = self.below(2);
        let costs =
            [((kind, if pool == 1 { POOL } else { vc }), 1), ((2 + kind, if pool == 1 { POOL } else { vc }), beats)];
        let held = costs.map(|(account, count)| (self.shared(account), count));
        let end = &mut self.ends[side];
        if end.allowance[kind] == 0
            || held.iter().any(|(account, count)| end.credits.get(account).unwrap_or(&0) < count)
        {
            return None;
        }
        for (account, count) in held {
            *end.credits.entry(account).or_default() -= count;
        }
        end.spent.extend(costs);
        end.allowance[kind] -= 1;
        Some(pool)
    }

    /// Queues random data beats. Returns their bytes, or `None` if a beat is poisoned.
    fn queue_data(&mut self, side: usize, beats: u128) -> Option<Vec<u8>> {
        let mut data = Some(Vec::new());
        for _ in 0..beats {
            let is_poisoned = self.below(30) == 0;
            let is_zero = self.below(4) == 0;
            let halves =
                [(); 2].map(|()| (std::array::from_fn(|_| if is_zero { 0 } else { self.below(256) as u8 }), false));
            data = data.filter(|_| !is_poisoned).map(|data| [&data[..], &halves[0].0, &halves[1].0].concat());
            self.ends[side].queued_halves.extend(if is_poisoned { [message(0x20, 7); 2] } else { halves });
        }
        data
    }

    fn request(&mut self, side: usize, is_compressed: bool) -> Option<u128> {
        let peer = 100 + self.below(4);
        let vc = self.below(4);
        let way = self.below(4);
        let asi = self.below(4);
        let tag = *self.ends[side].free_tags.last()?;
        let (source, destination) = if side == 0 { (9, peer) } else { (peer, 9) };
        let cached = self.ends[side].cache.get(&(peer, way)).copied();
        let window = if is_compressed { cached? } else { self.below(1 << 37) };
        let commands = [0x03, 0x28, 0x29, 0x30, 0x32, 0x2A, 0x09, 0x2D, 0x3E];
        let command: u128 = commands[self.below(if is_compressed { 3 } else { 9 }) as usize];
        let grain = match command {
            0x30 | 0x32 => 8,
            0x03 | 0x28 if !is_compressed => 4,
            _ => 64,
        };
        let start = self.below(256 / grain) * grain;
        let size = (1 + self.below(if grain == 8 { 64 - start % 64 } else { 256 - start } / grain)) * grain;
        let address = window << 20 | self.below(1 << 12) << 8 | start;
        let spanned = (start % 64 + size).div_ceil(64);
        let beats = if command & 0x20 == 0 { 0 } else { spanned };
        let pool = self.spend_credits(side, 0, vc, beats)?;
        let data = self.queue_data(side, beats).filter(|_| command == 0x29);
        if beats > 0 && !matches!(command, 0x29 | 0x2A) {
            let bit = |byte: usize| u8::from((start..start + size).contains(&(byte as u128))) << (byte % 8);
            self.ends[side]
                .queued_halves
                .push_back((std::array::from_fn(|at| (8 * at..8 * at + 8).map(bit).sum()), false));
        }
        let (kind, returns) = match command {
            0x03 => (Kind::Read, spanned),
            0x28 | 0x29 => (Kind::Write, 0),
            0x30 => (Kind::Atomic, 1),
            0x32 => (Kind::AtomicNoReturn, 0),
            0x2A => (Kind::Message, self.below(3)),
            0x09 => (Kind::Vendor, 1 + self.below(4)),
            _ => (Kind::Vendor, if command == 0x3E { self.below(2) } else { 0 }),
        };
        let statuses: &[u128] = if kind == Kind::Vendor { &[0, 1, 0xB] } else { &[0, 0, 0, 0, 0, 2, 3, 6, 8] };
        let status = statuses[self.below(statuses.len() as u128) as usize];
        let load = self.below(2);
        let metadata = self.below(8);
        self.requests[side].push(PackedRequest { kind, tag: tag as u32, address: address as u64, data });
        let end = &mut self.ends[side];
        end.free_tags.pop();
        end.arriving.push(OpenRequest {
            tag,
            vc,
            source,
            beats: (returns > 0).then(|| (0..returns).collect()),
            is_begun: false,
            status,
        });
        if is_compressed {
            let command = [0, 4, 6][commands.iter().position(|&known| known == command)?];
            let head = 3 << 60
                | command << 57
                | vc << 55
                | asi << 53
                | tag << 42
                | pool << 41
                | (size / 64 - 1) << 39
                | metadata << 36;
            return Some(head | (address >> 6 & 0x3FFF) << 22 | source << 12 | destination << 2 | way);
        }
        if load == 1 {
            end.cache.insert((peer, way), window);
        }
        let attr = if grain == 8 { 0x04 } else { 0xFF };
        let head = 1 << 124
            | command << 118
            | vc << 116
            | asi << 114
            | tag << 103
            | pool << 102
            | attr << 94
            | (size / 4 - 1) << 88;
        Some(
            head | metadata << 80
                | address >> 2 << 25
                | source << 15
                | destination << 5
                | load << 4
                | way << 2
                | beats.saturating_sub(1),
        )
    }

    fn response(&mut self, side: usize, is_compressed: bool) -> Option<u128> {
        let index = self.below(self.ends[side].to_answer.len().max(1) as u128) as usize;
        let &OpenRequest { tag, vc, source, ref beats, is_begun, status } = self.ends[side].to_answer.get(index)?;
        let read = u128::from(beats.is_some());
        let left = beats.as_ref().map_or(0, Vec::len) as u128;
        let is_single = read == 1 && (is_begun || self.below(2) == 0);
        if is_compressed && status != 0 {
            return None;
        }
        let pool = self.spend_credits(side, 1, vc, if is_single { 1 } else { left })?;
        let which = self.below(left.max(1)) as usize;
        self.queue_data(side, if is_single { 1 } else { left });
        let open = &mut self.ends[side].to_answer[index];
        open.is_begun = true;
        let (len, offset) =
            if is_single { (0, open.beats.as_mut()?.swap_remove(which)) } else { (left.saturating_sub(1), 0) };
        let last = u128::from(!is_single || left == 1);
        if last == 1 {
            self.ends[side].to_answer.swap_remove(index);
            self.ends[side].answered.push(tag);
        }
        let spare = self.below(2);
        Some(match (is_compressed, is_single) {
            (true, true) => 4 << 28 | vc << 26 | tag << 15 | pool << 14 | source << 4 | offset << 2 | last << 1 | spare,
            (true, false) => 5 << 28 | vc << 26 | tag << 15 | pool << 14 | source << 4 | len << 2 | read << 1 | spare,
            _ => {
                2 << 60
                    | vc << 58
                    | tag << 47
                    | pool << 46
                    | len << 44
                    | offset << 42
                    | status << 38
                    | read << 37
                    | (read & last) << 36
                    | source << 16
                    | spare
            }
        })
    }

    /// Builds a flow-control field, in which each class names an account of its own.
    fn flow_control(&mut self, side: usize, named: &mut Vec<Account>) -> u128 {
        let mut field = 0;
        for (class, (at, width)) in [(22, 3), (16, 3), (8, 5), (0, 5)].into_iter().enumerate() {
            let account = (class, self.below(5));
            let count = self.below((1 << width).min(1 + *self.ends[side].to_return.get(&account).unwrap_or(&0)));
            if count > 0 && !named.contains(&account) {
                named.push(account);
                *self.ends[side].to_return.entry(account).or_default() -= count;
                let held = self.shared(account);
                *self.ends[1 - side].credits.entry(held).or_default() += count;
                field |= (if account.1 == POOL { self.below(4) } else { 4 | account.1 } << width | count) << at;
            }
        }
        field
    }

    /// Builds a control half-flit, and also returns how many requests and responses it holds.
    fn control(&mut self, side: usize) -> (Half, usize) {
        let max_fields = match self.authenticated {
            _ if !self.ends.iter().all(|end| end.has_released) => 0,
            true => 4 * usize::from(self.ends[side].queued_halves.is_empty()),
            false => 8,
        };
        let mut bytes = Vec::new();
        let mut named = Vec::new();
        let mut count = 0;
        while bytes.len() < 32 {
            let (choice, size) = [(0, 16), (1, 8), (2, 8), (3, 4), (4, 4), (5, 4)][self.below(6) as usize];
            let field = match choice {
                4 => Some(self.flow_control(side, &mut named)),
                _ if choice == 5 || bytes.len() % size != 0 || count == max_fields => None,
                0 | 1 => self.request(side, choice == 1),
                _ => self.response(side, choice == 3),
            };
            count += usize::from(choice < 4 && field.is_some());
            bytes.extend(&field.unwrap_or(0).to_le_bytes()[..if field.is_some() { size } else { 4 }]);
        }
        ((bytes.try_into().unwrap(), false), count)
    }

    fn queued_half_or_message(&mut self, side: usize) -> Half {
        if self.below(20) == 0 {
            message(0, 0xEE)
        } else {
            self.ends[side].queued_halves.pop_front().unwrap_or_default()
        }
    }

    fn next_flit(&mut self) -> (Side, Vec<u8>, u8) {
        let side = self.below(2) as usize;
        let (lower, count) = match &self.ends[side] {
            end if end.queued_halves.len() >= 2 => (self.queued_half_or_message(side), 0),
            end if !end.has_released && end.to_return.values().all(|&count| count == 0) => {
                self.ends[side].has_released = true;
                (message(1, self.shares_data.into()), 0)
            }
            _ => {
                if self.below(20) == 0 {
                    (message(0, 0), 0)
                } else {
                    self.control(side)
                }
            }
        };
        let tags = (std::array::from_fn(|at| if at < 8 * count { self.below(256) as u8 } else { 0 }), false);
        let upper = if self.authenticated && count > 0 { tags } else { self.queued_half_or_message(side) };
        let [sender, receiver] = self.ends.get_disjoint_mut([side, 1 - side]).unwrap();
        sender.allowance = [(sender.allowance[0] + 1).min(4), (sender.allowance[1] + 1).min(8)];
        if sender.queued_halves.is_empty() {
            receiver.to_answer.append(&mut sender.arriving);
            receiver.free_tags.append(&mut sender.answered);
            for (account, count) in sender.spent.drain(..) {
                *receiver.to_return.entry(account).or_default() += count;
            }
        }
        ([Side::Near, Side::Far][side], [lower.0, upper.0].concat(), u8::from(lower.1) | u8::from(upper.1) << 1)
    }
}

/// Shows a stream to a monitor, which must find no violation. Returns each side's requests, and the summary.
fn monitor_stream(
    link: &Link,
    stream: &[(Side, Vec<u8>, u8)],
    start: Start,
) -> ([Vec<Transaction>; 2], serde_json::Value) {
    let settings = if link.authenticated { "ualink.security=tags" } else { "" };
    let mut monitor = Monitor::new("ualink-tl", &Setup::default().scenario(scenario(settings)).start(start)).unwrap();
    let mut requests: [Vec<_>; 2] = Default::default();
    for (side, bytes, message_bits) in stream {
        let seen = monitor.observe(*side, bytes, *message_bits).unwrap();
        assert!(seen.violations().is_empty(), "{seen}");
        requests[*side as usize]
            .extend(seen.transactions().iter().filter(|transaction| transaction.status.is_none()).cloned());
    }
    (requests, monitor.summary().to_json())
}

#[test]
fn any_legal_placement_is_accepted_with_every_rule_checked_and_decodes_to_what_was_packed() {
    let mut features = BTreeMap::<String, u64>::new();
    for seed in 0..24 {
        let mut link = Link::new(seed);
        let stream = Vec::from_iter((0..3000).map(|_| link.next_flit()));
        let (requests, summary) = monitor_stream(&link, &stream, Start::Auto);
        assert_eq!(summary["unjudged"], serde_json::json!([]), "{seed}");
        for (seen, packed) in requests.iter().zip(&link.requests) {
            assert!(seen.len() > 50, "{seed}: {} of {}", seen.len(), packed.len());
            assert!(packed.len() - seen.len() <= 4, "{seed}: {} of {}", seen.len(), packed.len());
            for (seen, PackedRequest { kind, tag, address, data }) in seen.iter().zip(packed) {
                assert_eq!(seen.kind, *kind, "{seed}");
                assert_eq!(seen.tag, *tag, "{seed}");
                assert_eq!(seen.address, Some(*address), "{seed}");
                assert!(data.as_ref().is_none_or(|data| *data == seen.data), "{seed}");
            }
        }
        for (name, count) in summary["features"].as_object().unwrap() {
            *features.entry(name.clone()).or_default() += count.as_u64().unwrap();
        }
    }
    assert!(features.values().all(|&count| count > 0), "{features:?}");
}

#[test]
fn a_stream_that_is_joined_late_or_seen_in_one_direction_decodes_correctly_with_no_violation() {
    for seed in 0..24 {
        let mut link = Link::new(seed);
        let stream = Vec::from_iter((0..2000).map(|_| link.next_flit()));
        let whole = monitor_stream(&link, &stream, Start::Reset).0;
        let (late, summary) = monitor_stream(&link, &stream[400 + 17 * seed as usize..], Start::MidStream);
        for (late, whole) in late.iter().zip(&whole) {
            assert!(late.len() > 20, "{seed}");
            for (late, whole) in late.iter().rev().zip(whole.iter().rev()) {
                assert_eq!(late.tag, whole.tag, "{seed}");
                assert_eq!(late.data, whole.data, "{seed}");
                assert_eq!(late.address.or(whole.address), whole.address, "{seed}");
            }
        }
        assert!(
            ["tl.*", "tl.credit", "tl.cache"]
                .iter()
                .all(|rule| summary["unjudged"].to_string().contains(&format!("\"{rule}\"")))
        );

        let (far, summary) =
            monitor_stream(&link, &Vec::from_iter(stream.into_iter().filter(|flit| flit.0 == Side::Far)), Start::Auto);
        assert!(
            far[1]
                .iter()
                .map(|transaction| transaction.address)
                .eq(whole[1].iter().map(|transaction| transaction.address))
        );
        assert!(summary["unjudged"].to_string().contains("both directions"));
    }
}
