//! `[ualink]`, and the configuration of each layer that follows from it.

use serde::{Deserialize, Serialize};

use super::credits::{Amount, Credits};
use super::dl::{Flit640, Format};
use super::line::Line;
use super::tl::Role;
use super::upli::BEAT;
use super::{Ualink, dl, tl};
use crate::{Coding, End, Hardware};
use flitwise_base::coding::Fec;
use flitwise_base::support::Invalid;
use flitwise_base::units::{BitRate, Bytes, Picos};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub lane_rate: Option<BitRate>,
    /// Codewords that are interleaved.
    pub interleave: Option<u64>,
    /// In the TL, the DL and the PHY, at both ends of a link together.
    pub link_latency: Picos,
    pub ordering: Ordering,
    /// VCs over which the originator spreads its requests, by region.
    pub virtual_channels: Option<u8>,
    pub address_cache: bool,
    pub compress_responses: Option<bool>,
    pub read_response: ReadResponse,
    pub credit_accounts: CreditAccounts,
    pub shared_data_buffers: bool,
    /// TL credits for requests, and again for responses. Unset: one for each beat of data buffer.
    pub command_credits: Option<u32>,
    /// On each channel between an accelerator and its TL.
    pub upli_credits: u32,
    /// In DL flits.
    pub replay_buffer: Option<u16>,
    pub strict_sequence: Option<bool>,
    pub security: Security,
    /// To encrypt a transaction, and again to decrypt it.
    pub cipher_latency: Option<Picos>,
}

/// What UALinkSec costs (§9). No cipher is run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Security {
    Off,
    /// The TL's part alone, as in the examples of §5.4.
    Tags,
    Encryption,
    AuthenticatedEncryption,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ordering {
    Strict,
    NonStrict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ReadResponse {
    MultiBeat,
    SingleBeat,
}

/// How a receiver grants its buffer. The value is the halves of it that go to VC accounts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CreditAccounts {
    Pool = 0,
    Mixed = 1,
    Vc = 2,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            lane_rate: None,
            interleave: None,
            link_latency: Picos::from_nanos(80),
            ordering: Ordering::Strict,
            virtual_channels: None,
            address_cache: true,
            compress_responses: None,
            read_response: ReadResponse::MultiBeat,
            credit_accounts: CreditAccounts::Pool,
            shared_data_buffers: false,
            command_credits: None,
            upli_credits: 256,
            replay_buffer: None,
            strict_sequence: None,
            security: Security::Off,
            cipher_latency: None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Resolved {
    pub line: Line,
    pub coding: Coding,
    pub link_latency: Picos,
    pub core_delay: Picos,
    pub dl: dl::Config,
    /// Of an accelerator, and of a switch.
    pub tl: [tl::Config; 2],
    pub upli_credits: Credits,
    pub command_credits: Option<u32>,
    pub ordering: Ordering,
    pub virtual_channels: u8,
    pub read_response: ReadResponse,
    /// Whether reads bring values, to be gathered from their beats.
    pub values: bool,
    pub encrypts: bool,
    pub cipher_delay: Picos,
    pub recovery_delay: Option<Picos>,
}

impl Settings {
    /// Checks the settings for 200G, and fills in their defaults.
    pub fn resolve(&mut self, hardware: &Hardware, warnings: &mut Vec<String>) -> Result<Ualink<Flit640>, Invalid> {
        if hardware.fec.is_some_and(|fec| fec != Fec::Rs544) {
            return Err(Invalid::new("link.fec", "UALink 200G has only RS(544,514)", "choose \"rs544\""));
        }
        let (line, lane) = self.line(hardware)?;
        let port = format!("{} x {}G", hardware.rate.0 / lane.0, lane.0 / 1_000_000_000);
        self.strict_sequence.get_or_insert(true);
        self.above(
            line,
            Coding::ethernet(Fec::Rs544, hardware.rate, line.interleave),
            dl::TOP / 2,
            port,
            hardware,
            warnings,
        )
    }

    /// All that lies above the line. `window` is the most flits that their numbers let go unacknowledged.
    pub(super) fn above<F: Format>(
        &mut self,
        line: Line,
        coding: Coding,
        window: u16,
        port: String,
        hardware: &Hardware,
        warnings: &mut Vec<String>,
    ) -> Result<Ualink<F>, Invalid> {
        if hardware.pod.hops > 1 {
            let cause = "UALink allows one switch tier, and no links between switches";
            return Err(Invalid::new("pod.topology", cause, "choose \"switched\", or another fabric"));
        }
        hardware.warn_if_store_and_forward("UALink", "transaction", warnings);
        hardware.warn_if_sprayed("UALink requires each 256 B block to keep to one port", warnings);
        let cipher_delay = self.cipher()?;
        let default_vcs = if self.ordering == Ordering::Strict { 1 } else { 4 };
        let virtual_channels = *self.virtual_channels.get_or_insert(default_vcs);
        Invalid::unless_within("ualink.virtual_channels", virtual_channels, 1..=4)?;

        let round_trip_flits = line.delay * 2 / line.flit_time + 2;
        let replay = dl::window::Config {
            buffer: Invalid::unless_within(
                "ualink.replay_buffer",
                *self.replay_buffer.get_or_insert(window),
                1..=window,
            )?,
            limit: (2 * round_trip_flits).min(F::MAX_REPLAY_WAIT.into()) as u16,
            watchdog: dl::WATCHDOG / line.flit_time,
            strict: self.strict_sequence == Some(true),
            lossy: false,
        };
        if round_trip_flits > replay.buffer.into() {
            warnings.push(format!(
                "a link's round trip is {round_trip_flits} flits, so UALink's replay buffer of {} limits its rate",
                replay.buffer
            ));
        }
        if round_trip_flits > replay.limit.into() && hardware.is_lossy(coding.fec) {
            warnings.push(format!(
                "a receiver asks for a replay again after at most {} flits, which is less than the round trip, so one \
                 lost flit sets off replays for as long as its link is busy",
                replay.limit
            ));
        }
        let tl = |role, end| self.tl(hardware.pod.wire, role, hardware.buffer(end));
        let upli = Invalid::unless_within("ualink.upli_credits", self.upli_credits, 0..=1 << 20)?;
        let resolved = Resolved {
            line,
            coding,
            link_latency: self.link_latency,
            core_delay: hardware.core_delay(line.delay - hardware.propagation)?,
            dl: dl::Config { wire: hardware.pod.wire, replay },
            tl: [tl(Role::Accelerator, End::Accelerator)?, tl(Role::Switch, End::Switch)?],
            upli_credits: self.credits("ualink.upli_credits", upli, |n| (n, n), |n| n.to_string())?,
            command_credits: self.command_credits,
            ordering: self.ordering,
            virtual_channels,
            read_response: self.read_response,
            encrypts: self.cipher_latency.is_some(),
            values: hardware.pod.wire || hardware.pod.program,
            cipher_delay,
            recovery_delay: hardware.pod.recovery_delay,
        };
        Ok(Ualink::new(resolved, port))
    }

    pub(super) fn link_latency(&self) -> Result<Picos, Invalid> {
        Invalid::unless_within("ualink.link_latency", self.link_latency, Picos(0)..=Picos::from_micros(10))
    }

    /// Both ends count transactions to make the cipher's IV, and choose its key by a response's source.
    fn cipher(&mut self) -> Result<Picos, Invalid> {
        let encrypts = matches!(self.security, Security::Encryption | Security::AuthenticatedEncryption);
        self.cipher_latency = encrypts.then(|| self.cipher_latency.unwrap_or(Picos::from_nanos(20)));
        if *self.compress_responses.get_or_insert(!encrypts) && encrypts {
            let cause = "encryption needs a response's source, which a compressed one lacks";
            return Err(Invalid::new("ualink.compress_responses", cause, "remove the key"));
        }
        if encrypts && self.ordering != Ordering::Strict {
            return Err(Invalid::new("ualink.ordering", "encryption needs strict order", "choose \"strict\""));
        }
        let latency = self.cipher_latency.unwrap_or_default();
        Invalid::unless_within("ualink.cipher_latency", latency, Picos(0)..=Picos::from_micros(10))
    }

    /// Tables 7-1 and 7-2. Also gives the rate of a lane.
    fn line(&mut self, hardware: &Hardware) -> Result<(Line, BitRate), Invalid> {
        let rate = hardware.rate;
        if ![100, 200, 400, 800].map(BitRate::gbps).contains(&rate) {
            let remedy = "choose 100Gb/s, 200Gb/s, 400Gb/s or 800Gb/s, and add ports for more";
            return Err(Invalid::new("link.rate", format!("UALink 200G has no {rate} port"), remedy));
        }
        let lane = *self.lane_rate.get_or_insert(rate.min(BitRate::gbps(200)));
        let gbps = |rate: BitRate| if rate.0.is_multiple_of(1_000_000_000) { rate.0 / 1_000_000_000 } else { 0 };
        // The standard interleave comes first.
        let interleaves: &[u64] = match (gbps(rate), gbps(lane)) {
            (100, 100) => &[1],
            (200 | 400, 100) => &[2],
            (200, 200) => &[4, 2, 1],
            (400, 200) => &[4, 2],
            (800, 200) => &[4],
            _ => {
                let cause = format!("lanes of {lane} do not make a port of {rate}");
                let remedy = "a port is 1, 2 or 4 lanes of 100Gb/s or 200Gb/s";
                return Err(Invalid::new("ualink.lane_rate", cause, remedy));
            }
        };
        let interleave = *self.interleave.get_or_insert(interleaves[0]);
        if !interleaves.contains(&interleave) {
            let cause = format!("{rate} ports of {lane} lanes have no {interleave}-way interleave");
            return Err(Invalid::new(
                "ualink.interleave",
                cause,
                format!("choose {}", interleaves.iter().map(u64::to_string).collect::<Vec<_>>().join(" or ")),
            ));
        }
        let flit_time = rate.time_to_send(Bytes(Flit640::NET_BYTES));
        // The decoder collects a whole group, and the CRC then needs the whole flit.
        let delay = flit_time * (interleave + 1) + self.link_latency()? + hardware.propagation;
        Ok((Line { flit_time, interleave, delay, markers: true, lanes: rate.0 / lane.0, station_lanes: 4 }, lane))
    }

    /// Half of a receive buffer is for request data and half for response data.
    fn tl(&self, wire: bool, role: Role, (key, buffer): (&'static str, Bytes)) -> Result<tl::Config, Invalid> {
        let beats = (buffer.0 / 2 / BEAT as u64) as u32;
        let mut buffers =
            self.credits(key, beats, |n| (n, n), |n| Bytes(u64::from(n) * 2 * BEAT as u64).to_string())?;
        if let Some(commands) = self.command_credits {
            let key = "ualink.command_credits";
            let commands = Invalid::unless_within(key, commands, 0..=1 << 20)?;
            buffers = self.credits(key, commands, |n| (n, beats), |n| n.to_string())?;
        }
        if self.shared_data_buffers && self.credit_accounts == CreditAccounts::Vc {
            let remedy = "set `ualink.credit_accounts` to \"pool\" or \"mixed\"";
            return Err(Invalid::new("ualink.shared_data_buffers", "only pool credits can be shared", remedy));
        }
        let Self { shared_data_buffers, address_cache, .. } = *self;
        let authenticated = matches!(self.security, Security::Tags | Security::AuthenticatedEncryption);
        Ok(tl::Config {
            wire,
            role,
            buffers,
            shared_data_buffers,
            address_cache,
            compress_responses: self.compress_responses == Some(true),
            authenticated,
            ends_tags: authenticated && role == Role::Accelerator,
        })
    }

    /// The accounts that setting `key` to `amount` gives. `grant` turns an amount into command and data
    /// credits, and `written` into the user's terms.
    fn credits(
        &self,
        key: &'static str,
        amount: u32,
        grant: impl Fn(u32) -> (u32, u32),
        written: impl Fn(u32) -> String,
    ) -> Result<Credits, Invalid> {
        let split = |amount| {
            let (commands, beats) = grant(amount);
            Credits::split(
                Amount::new(commands, beats),
                self.virtual_channels.unwrap_or(1),
                self.credit_accounts as u32,
            )
        };
        if split(amount).cover_one_transaction() {
            return Ok(split(amount));
        }
        let least = (amount..).find(|&amount| split(amount).cover_one_transaction()).unwrap_or(amount);
        let cause = "the credits are too few for one 256 B transaction, which needs 1 command and 4 data credits";
        Err(Invalid::new(key, cause, format!("choose {} or more", written(least))))
    }
}
