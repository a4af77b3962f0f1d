//! The keys of `[ualink]`.

use flitwise_base::config::{choices, keys};
use flitwise_base::units::{BitRate, Picos};

/// The most credits that a key can grant.
const MAX_CREDITS: u32 = 1 << 20;

keys! {
    /// UALink 200G, and all of UALink 128G that lies above its physical layer.
    pub static TABLE = "ualink";

    /// The rate of one lane at 200G. `link.rate` is 1, 2 or 4 such lanes.
    pub LANE_RATE: BitRate = "lane_rate" {
        derived: "`200Gb/s`; `100Gb/s` for a 100G port",
        limits: "100 or 200 Gb/s",
        basis: Specified,
        scope: Fabric,
    }

    /// The number of FEC codewords that are interleaved at 200G.
    pub INTERLEAVE: u64 = "interleave" {
        derived: "the standard one: 4 on 200G lanes; on 100G lanes 2, or 1 for a 100G port",
        limits: "on 200G lanes, a 200G port can also have 2 or 1, and a 400G port 2",
        basis: Specified,
        scope: Fabric,
    }

    /// The time in the transaction layer (TL), the data link (DL) and the PHY, at both ends of a link together. The
    /// default is 40 ns to decode, 20 ns in the SerDes and PCS, and 20 ns in the DL and TL. The time to gather
    /// codewords and the cable add to it.
    pub LINK_LATENCY: Picos = "link_latency" {
        default: Picos::from_nanos(80),
        range: Picos(0)..=Picos::from_micros(10),
        basis: Assumed,
        scope: Fabric,
        roles: [LinkDelay],
    }

    /// The ordering mode. With `non-strict`, requests on different virtual channels may pass one another.
    pub ORDERING: Ordering = "ordering" {
        default: Ordering::Strict,
        basis: Specified,
        scope: EndToEnd,
        roles: [Resets(&VIRTUAL_CHANNELS)],
    }

    /// The number of virtual channels (VCs) over which an accelerator spreads its requests, by 256 B block.
    pub VIRTUAL_CHANNELS: u8 = "virtual_channels" {
        derived: "1; 4 with `non-strict` ordering",
        range: 1..=4,
        basis: Assumed,
        scope: Fabric,
    }

    /// Whether the TL keeps a cache of addresses. Without it, no request is compressed.
    pub ADDRESS_CACHE: bool = "address_cache" {
        default: true,
        basis: Assumed,
        scope: Link,
    }

    /// Whether the TL sends compressed responses where it can.
    pub COMPRESS_RESPONSES: bool = "compress_responses" {
        derived: "`true`; `false` with encryption, which does not allow them",
        basis: Assumed,
        scope: Link,
    }

    /// How the data of a read comes back. `multi-beat` sends one response field for all of it, and `single-beat` one
    /// for each 64 B.
    pub READ_RESPONSE: ReadResponse = "read_response" {
        default: ReadResponse::MultiBeat,
        basis: Assumed,
        scope: Accelerator,
    }

    /// How a receiver grants its buffers: all as `pool` credits, all as `vc` credits, which go equally to the VCs in
    /// use, or `mixed`, which is half of each.
    pub CREDIT_ACCOUNTS: CreditAccounts = "credit_accounts" {
        default: CreditAccounts::Pool,
        basis: Assumed,
        scope: Fabric,
    }

    /// Whether requests and responses share one pool of data buffers. A quarter of it is kept for responses.
    pub SHARED_DATA_BUFFERS: bool = "shared_data_buffers" {
        default: false,
        basis: Assumed,
        scope: Link,
    }

    /// The number of TL credits for requests, and again for responses.
    pub COMMAND_CREDITS: u32 = "command_credits" {
        derived: "one for each 64 B of data buffer",
        range: 0..=MAX_CREDITS,
        basis: Assumed,
        scope: Link,
    }

    /// The number of credits on each UPLI channel from an accelerator to its TL. They come back once in each flit time.
    pub UPLI_CREDITS: u32 = "upli_credits" {
        default: 256,
        range: 0..=MAX_CREDITS,
        basis: Assumed,
        scope: Accelerator,
    }

    /// The size of the replay buffer, in DL flits. The default is the specified maximum at 200G, and is assumed at
    /// 128G.
    pub REPLAY_BUFFER: u16 = "replay_buffer" {
        derived: "255; 511 at 128G",
        limits: "from 1 to the default",
        basis: Specified,
        scope: Link,
    }

    /// Whether a receiver at 200G distrusts 3-bit sequence numbers after any bad flit.
    pub STRICT_SEQUENCE: bool = "strict_sequence" {
        default: true,
        basis: Assumed,
        scope: Link,
    }

    /// Which costs of UALinkSec are modelled; no cipher is run. `tags` sends authentication tags, `encryption` adds
    /// `ualink.cipher_latency` and forbids compressed responses, and `authenticated-encryption` does both.
    pub SECURITY: Security = "security" {
        default: Security::Off,
        basis: Chosen,
        scope: EndToEnd,
        roles: [Resets(&COMPRESS_RESPONSES), Resets(&CIPHER_LATENCY)],
    }

    /// The time to encrypt a request or a response, and again to decrypt it.
    pub CIPHER_LATENCY: Picos = "cipher_latency" {
        default: Picos::from_nanos(20),
        range: Picos(0)..=Picos::from_micros(10),
        basis: Assumed,
        scope: Accelerator,
        roles: [CipherDelay],
    }
}

/// Which costs of UALinkSec (§9) are modelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Security {
    Off,
    /// Only the TL's authentication tags are sent, as in the examples of §5.4.
    Tags,
    Encryption,
    AuthenticatedEncryption,
}

choices!(Security {
    Off = "off",
    Tags = "tags",
    Encryption = "encryption",
    AuthenticatedEncryption = "authenticated-encryption",
});

impl Security {
    pub fn encrypts(self) -> bool {
        matches!(self, Self::Encryption | Self::AuthenticatedEncryption)
    }

    pub fn authenticates(self) -> bool {
        matches!(self, Self::Tags | Self::AuthenticatedEncryption)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ordering {
    Strict,
    NonStrict,
}

choices!(Ordering { Strict = "strict", NonStrict = "non-strict" });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadResponse {
    MultiBeat,
    SingleBeat,
}

choices!(ReadResponse { MultiBeat = "multi-beat", SingleBeat = "single-beat" });

/// How a receiver grants its buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CreditAccounts {
    Pool,
    Mixed,
    Vc,
}

choices!(CreditAccounts { Pool = "pool", Mixed = "mixed", Vc = "vc" });

impl CreditAccounts {
    /// Returns how many halves of the buffer go to the accounts of VCs. The rest goes to the pool.
    pub fn vc_halves(self) -> u32 {
        match self {
            Self::Pool => 0,
            Self::Mixed => 1,
            Self::Vc => 2,
        }
    }
}
