//! The configuration of each of UALink's layers, as it follows from `[ualink]` and the hardware.

use flitwise_base::coding::Fec;
use flitwise_base::config::{AnyKey, Diagnostic, Resolver};
use flitwise_base::topology::keys::TOPOLOGY;
use flitwise_base::units::{BitRate, Bytes, Picos};

use super::credits::{Amount, Credits};
use super::dl::{Flit640, Format};
use super::keys::{self, CreditAccounts, Ordering, ReadResponse, Security};
use super::line::Line;
use super::tl::Role;
use super::upli::BEAT;
use super::{dl, tl};
use crate::hardware::link;
use crate::{Coding, DeviceKind, Hardware};

/// The configuration of every UALink port of one class of link.
#[derive(Clone, Copy, Debug)]
pub struct UalinkConfig {
    pub line: Line,
    pub coding: Coding,
    pub link_latency: Picos,
    pub core_delay: Picos,
    pub dl: dl::Config,
    /// The TL of an accelerator and that of a switch, indexed by [`DeviceKind`].
    pub tl: [tl::Config; 2],
    pub upli_credits: Credits,
    pub command_credits: Option<u32>,
    pub ordering: Ordering,
    pub virtual_channels: u8,
    pub read_response: ReadResponse,
    /// Whether reads return values, which must be gathered from their beats.
    pub values: bool,
    pub encrypts: bool,
    pub cipher_delay: Picos,
    pub recovery_delay: Option<Picos>,
}

/// What differs between UALink 200G and UALink 128G.
pub struct PhysicalLayer {
    pub line: Line,
    pub coding: Coding,
    /// The most flits that the sequence numbers let go unacknowledged.
    pub window: u16,
    pub strict_sequence: bool,
    /// The lanes of a port, in a few characters.
    pub port: String,
}

impl PhysicalLayer {
    /// Configures a port of UALink 200G, by Tables 7-1 and 7-2.
    pub fn at_200g(resolver: &mut Resolver, hardware: &Hardware) -> Result<Self, Diagnostic> {
        if hardware.fec.is_some_and(|fec| fec != Fec::Rs544) {
            return Err(link::FEC.error("UALink 200G has only RS(544,514)", "choose \"rs544\""));
        }
        let rate = hardware.rate;
        if ![100, 200, 400, 800].map(BitRate::gbps).contains(&rate) {
            let remedy = "choose 100Gb/s, 200Gb/s, 400Gb/s or 800Gb/s, and add ports for more";
            return Err(hardware.refuse_rate("UALink 200G", remedy));
        }
        let lane_rate = resolver.get_or(&keys::LANE_RATE, rate.min(BitRate::gbps(200)))?;
        let interleave = interleave(resolver, rate, lane_rate)?;
        let lanes = rate.0 / lane_rate.0;
        let flit_time = rate.time_to_send(Bytes(Flit640::NET_BYTES));
        // The decoder collects a whole group of codewords, and the CRC then needs the whole flit.
        let delay = flit_time * (interleave + 1) + resolver.get(&keys::LINK_LATENCY)? + hardware.propagation;
        Ok(Self {
            line: Line { flit_time, interleave, delay, markers: true, lanes, station_lanes: 4 },
            coding: Coding::ethernet(Fec::Rs544, rate, interleave),
            window: dl::MAX_SEQ / 2,
            strict_sequence: resolver.get(&keys::STRICT_SEQUENCE)?,
            port: format!("{lanes} x {}G", whole_gbps(lane_rate)),
        })
    }
}

/// Returns a rate in Gb/s, or 0 if it is not a whole number of those.
fn whole_gbps(rate: BitRate) -> u64 {
    if rate.0.is_multiple_of(1_000_000_000) { rate.0 / 1_000_000_000 } else { 0 }
}

fn interleave(resolver: &mut Resolver, rate: BitRate, lane_rate: BitRate) -> Result<u64, Diagnostic> {
    // The standard interleave comes first.
    let allowed: &[u64] = match (whole_gbps(rate), whole_gbps(lane_rate)) {
        (100, 100) => &[1],
        (200 | 400, 100) => &[2],
        (200, 200) => &[4, 2, 1],
        (400, 200) => &[4, 2],
        (800, 200) => &[4],
        _ => {
            let cause = format!("lanes of {lane_rate} do not make a port of {rate}");
            return Err(keys::LANE_RATE.error(cause, "a port is 1, 2 or 4 lanes of 100Gb/s or 200Gb/s"));
        }
    };
    let interleave = resolver.get_or(&keys::INTERLEAVE, allowed[0])?;
    if !allowed.contains(&interleave) {
        let cause = format!("{rate} ports of {lane_rate} lanes have no {interleave}-way interleave");
        let allowed: Vec<String> = allowed.iter().map(u64::to_string).collect();
        return Err(keys::INTERLEAVE.error(cause, format!("choose {}", allowed.join(" or "))));
    }
    Ok(interleave)
}

impl UalinkConfig {
    /// Configures the layers above `physical`, whose DL flits have the format `F`.
    pub fn new<F: Format>(
        resolver: &mut Resolver,
        hardware: &Hardware,
        physical: &PhysicalLayer,
    ) -> Result<Self, Diagnostic> {
        if hardware.pod.hops > 1 {
            let cause = "UALink allows one switch tier, and no links between switches";
            let remedy = "choose \"switched\", or another fabric";
            return Err(TOPOLOGY.error(cause, remedy));
        }
        hardware.warn_if_store_and_forward(resolver, "UALink", "transaction");
        hardware.warn_if_sprayed(resolver, "UALink requires each 256 B block to keep to one port");

        let settings = TransactionSettings::read(resolver)?;
        let replay = replay::<F>(resolver, hardware, physical)?;
        let core_delay = hardware.core_delay(physical.line.delay - hardware.propagation)?;
        let tl = [settings.tl(hardware, DeviceKind::Accelerator)?, settings.tl(hardware, DeviceKind::Switch)?];
        let upli_credits = resolver.get(&keys::UPLI_CREDITS)?;
        let encrypts = settings.security.encrypts();
        Ok(Self {
            line: physical.line,
            coding: physical.coding,
            link_latency: resolver.get(&keys::LINK_LATENCY)?,
            core_delay,
            dl: dl::Config { wire: hardware.pod.wire, replay },
            tl,
            upli_credits: settings.credits(&keys::UPLI_CREDITS, upli_credits, |n| Amount::new(n, n), u32::to_string)?,
            command_credits: settings.command_credits,
            ordering: settings.ordering,
            virtual_channels: settings.virtual_channels,
            read_response: resolver.get(&keys::READ_RESPONSE)?,
            values: hardware.pod.wire || hardware.pod.program,
            encrypts,
            cipher_delay: resolver.get_if(encrypts, &keys::CIPHER_LATENCY)?.unwrap_or_default(),
            recovery_delay: hardware.pod.recovery_delay,
        })
    }
}

/// Configures link-level replay, and warns if the link is too long for it.
fn replay<F: Format>(
    resolver: &mut Resolver,
    hardware: &Hardware,
    physical: &PhysicalLayer,
) -> Result<dl::window::Config, Diagnostic> {
    let line = physical.line;
    let round_trip_flits = line.delay * 2 / line.flit_time + 2;
    let buffer = resolver.get_within(&keys::REPLAY_BUFFER, physical.window, 1..=physical.window)?;
    let limit = (2 * round_trip_flits).min(F::MAX_REPLAY_WAIT.into()) as u16;
    if round_trip_flits > buffer.into() {
        resolver.warn(format!(
            "a link's round trip is {round_trip_flits} flits, so UALink's replay buffer of {buffer} limits its rate"
        ));
    }
    if round_trip_flits > limit.into() && hardware.is_lossy(physical.coding.fec) {
        resolver.warn(format!(
            "a receiver asks for a replay again after at most {limit} flits, which is less than the round trip, so one \
             lost flit sets off replays for as long as its link is busy"
        ));
    }
    let watchdog = dl::ACK_TIMEOUT / line.flit_time;
    Ok(dl::window::Config { buffer, limit, watchdog, strict: physical.strict_sequence, lossy: false })
}

/// The keys that UPLI and the transaction layer (TL) follow.
struct TransactionSettings {
    ordering: Ordering,
    virtual_channels: u8,
    security: Security,
    address_cache: bool,
    compress_responses: bool,
    credit_accounts: CreditAccounts,
    shared_data_buffers: bool,
    command_credits: Option<u32>,
}

impl TransactionSettings {
    fn read(resolver: &mut Resolver) -> Result<Self, Diagnostic> {
        let ordering = resolver.get(&keys::ORDERING)?;
        let security = resolver.get(&keys::SECURITY)?;
        let compress_responses = resolver.get_or(&keys::COMPRESS_RESPONSES, !security.encrypts())?;
        // The receiver chooses the cipher's key by a response's source.
        if security.encrypts() && compress_responses {
            let cause = "encryption needs a response's source, which a compressed one lacks";
            return Err(keys::COMPRESS_RESPONSES.error(cause, "remove the key"));
        }
        // Both ends count transactions to make the cipher's initialisation vector.
        if security.encrypts() && ordering != Ordering::Strict {
            return Err(keys::ORDERING.error("encryption needs strict order", "choose \"strict\""));
        }
        let credit_accounts = resolver.get(&keys::CREDIT_ACCOUNTS)?;
        let shared_data_buffers = resolver.get(&keys::SHARED_DATA_BUFFERS)?;
        if shared_data_buffers && credit_accounts == CreditAccounts::Vc {
            let remedy = "set `ualink.credit_accounts` to \"pool\" or \"mixed\"";
            return Err(keys::SHARED_DATA_BUFFERS.error("only pool credits can be shared", remedy));
        }
        let default_vcs = if ordering == Ordering::Strict { 1 } else { 4 };
        Ok(Self {
            ordering,
            virtual_channels: resolver.get_or(&keys::VIRTUAL_CHANNELS, default_vcs)?,
            security,
            address_cache: resolver.get(&keys::ADDRESS_CACHE)?,
            compress_responses,
            credit_accounts,
            shared_data_buffers,
            command_credits: resolver.get_optional(&keys::COMMAND_CREDITS)?,
        })
    }

    /// Configures the TL at one kind of end. Half of its receive buffer is for request data, and half for response
    /// data.
    fn tl(&self, hardware: &Hardware, end: DeviceKind) -> Result<tl::Config, Diagnostic> {
        let buffer = hardware.buffer(end);
        let bytes_per_credit = 2 * BEAT as u64;
        let beats = (buffer.size.0 / bytes_per_credit) as u32;
        let as_bytes = |beats: &u32| Bytes(u64::from(*beats) * bytes_per_credit).to_string();
        let mut buffers = self.credits(buffer.key, beats, |n| Amount::new(n, n), as_bytes)?;
        if let Some(commands) = self.command_credits {
            buffers = self.credits(&keys::COMMAND_CREDITS, commands, |n| Amount::new(n, beats), u32::to_string)?;
        }
        let authenticated = self.security.authenticates();
        Ok(tl::Config {
            wire: hardware.pod.wire,
            role: match end {
                DeviceKind::Accelerator => Role::Accelerator,
                DeviceKind::Switch => Role::Switch,
            },
            buffers,
            shared_data_buffers: self.shared_data_buffers,
            address_cache: self.address_cache,
            compress_responses: self.compress_responses,
            authenticated,
            terminates_auth_tags: authenticated && end == DeviceKind::Accelerator,
        })
    }

    /// Divides the credits that `key` grants among their accounts, and refuses them if no transaction could be sent.
    ///
    /// `count` is the key's value in credits. `grant` turns such a count into command and data credits, and `written`
    /// turns it into a value of the key.
    fn credits(
        &self,
        key: &dyn AnyKey,
        count: u32,
        grant: impl Fn(u32) -> Amount,
        written: impl Fn(&u32) -> String,
    ) -> Result<Credits, Diagnostic> {
        let split = |count| Credits::split(grant(count), self.virtual_channels, self.credit_accounts.vc_halves());
        if split(count).can_pay_for_one_transaction() {
            return Ok(split(count));
        }
        let min_count = (count..).find(|&count| split(count).can_pay_for_one_transaction()).unwrap_or(count);
        let cause = "the credits are too few for one 256 B transaction, which needs 1 command and 4 data credits";
        Err(key.declaration().error(cause, format!("choose {} or more", written(&min_count))))
    }
}
