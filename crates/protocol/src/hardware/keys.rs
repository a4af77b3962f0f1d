//! The keys of `[link]`, `[switch]` and `[endpoint]`, which all fabrics share. The topology declares those that give a
//! link's rate and length, and a chip's size.

pub mod link {
    use flitwise_base::coding::Fec;
    use flitwise_base::config::keys;
    use flitwise_base::units::Picos;

    /// The default of `link.burst_length`, with which bit errors are independent.
    pub(crate) const SINGLE_BITS: f64 = 1.0;

    keys! {
        /// The bit errors of the links, and how they are corrected.
        pub static TABLE = "link";

        /// The bit error rate before forward error correction (FEC).
        pub BER: f64 = "ber" {
            default: 0.0,
            range: 0.0..=0.5,
            basis: Chosen,
            scope: Fabric,
            roles: [KeptWithPreset],
        }

        /// The mean number of wrong bits in a row.
        pub BURST_LENGTH: f64 = "burst_length" {
            default: SINGLE_BITS,
            range: 1.0..=10_000.0,
            basis: Chosen,
            scope: Fabric,
            roles: [KeptWithPreset],
        }

        /// The forward error correction: `rs544` is RS(544,514), and `rs272` is RS(272,258). The default is assumed on
        /// EthLink and NVLink.
        pub FEC: Fec = "fec" {
            derived: "`rs544`; `rs272` on EthLink; `none` on NVLink generations 1 and 2",
            limits: "UALink 200G has only `rs544`, and NVLink `rs544` or `none`. UALink 128G has the FEC of the PCIe \
                     flit, and refuses the key",
            basis: Specified,
            scope: Fabric,
            roles: [DecidesFec],
        }

        /// How long a link is down when a fault changes its width.
        pub RETRAIN_TIME: Picos = "retrain_time" {
            derived: "four link delays, and on Ethernet four replay time-outs more",
            range: Picos::from_nanos(10)..=Picos::from_micros(1_000_000),
            basis: Assumed,
            scope: Fabric,
            roles: [KeptWithPreset, Timer("retrain time")],
        }
    }
}

pub mod switch {
    use flitwise_base::config::keys;
    use flitwise_base::units::{Bytes, Picos};

    pub(crate) const DEFAULT_LATENCY: Picos = Picos::from_nanos(250);

    keys! {
        /// The switches. These keys are ignored in a pod that has none.
        pub static TABLE = "switch";

        /// The latency of a switch from pin to pin, its own PHYs included.
        pub LATENCY: Picos = "latency" {
            default: DEFAULT_LATENCY,
            range: Picos(0)..=Picos::from_micros(100),
            limits: "at least 1 ns more than the fabric's PHYs take",
            basis: Published,
            scope: Fabric,
            roles: [Device],
        }

        /// The ingress buffer of each switch port. It is divided among the fabric's traffic classes, and sets their
        /// credits. Ethernet's credit-based flow control uses at most 32 MiB for each class.
        pub BUFFER: Bytes = "buffer" {
            derived: "`1MiB`, or more on long or fast links",
            range: Bytes(0)..=super::MAX_BUFFER,
            basis: Assumed,
            scope: Fabric,
            roles: [Device],
        }

        /// Whether a switch starts to forward a frame before all of it has arrived. With `false`, it stores each frame
        /// whole. UALink and NVLink switches always forward whole transactions.
        pub CUT_THROUGH: bool = "cut_through" {
            default: true,
            basis: Published,
            scope: Fabric,
            roles: [Device],
        }

        /// Whether the switches can multicast and reduce, for collectives. The default is published for NVLink.
        pub IN_NETWORK: bool = "in_network" {
            derived: "`true` on UALink, and on NVLink from generation 4; otherwise `false`",
            basis: Assumed,
            scope: Fabric,
        }

        /// The bytes of load-reduce operations that each switch port can have in progress. Further ones wait, and
        /// `counters.reduction_waits` counts them.
        pub REDUCTION_BUFFER: Bytes = "reduction_buffer" {
            derived: "what a port carries in two round trips, rounded up to a power of two",
            range: Bytes(256)..=super::MAX_BUFFER,
            basis: Assumed,
            scope: Fabric,
            roles: [Device],
        }

        /// The time that in-network compute adds to a round trip. The stacks of the switch's reduction engines add
        /// their own delays too.
        pub REDUCTION_LATENCY: Picos = "reduction_latency" {
            default: Picos::from_nanos(200),
            range: Picos::from_nanos(20)..=Picos::from_micros(10),
            basis: Assumed,
            scope: Fabric,
            roles: [Device],
        }
    }
}

pub mod endpoint {
    use flitwise_base::config::keys;
    use flitwise_base::transaction::Operator;
    use flitwise_base::units::{BitRate, Bytes, Picos};

    use crate::order::LoadBalancing;

    keys! {
        /// The accelerators and memory nodes.
        pub static TABLE = "endpoint";

        /// The on-chip and memory time of one access. It is charged at the target, after delivery.
        pub LATENCY: Picos = "latency" {
            default: Picos::from_nanos(100),
            range: Picos(0)..=Picos::from_micros(100),
            basis: Assumed,
            scope: Accelerator,
            roles: [Device],
        }

        /// The most bytes that one load or store of the cores moves. This belongs to the accelerator, so it is the same
        /// on every fabric, and the default is the largest transaction that every fabric can carry. NVIDIA's GPUs from
        /// the V100 on have 128 B, and their presets say so.
        pub STORE_SIZE: Bytes = "store_size" {
            default: Bytes(256),
            limits: "64, 128 or 256 B",
            basis: Assumed,
            scope: Accelerator,
            roles: [Device],
        }

        /// The most transactions that can be in flight on each port. With all other defaults this is 1024, or 2048 for
        /// operations under 226 B.
        pub OUTSTANDING: u32 = "outstanding" {
            derived: "twice the bandwidth-delay product, rounded up to a power of two from 128 to 2048",
            range: 1..=16_384,
            limits: "no more than the fabric has tags: 2048 on UALink, 1024 for each link on NVLink, 4096 for each die \
                     on ETH-X, and on EthLink with faults 65,536 for the ports that fail over together",
            basis: Assumed,
            scope: Accelerator,
            roles: [Resets(&OUTSTANDING_BYTES)],
        }

        /// The most payload that can be in flight on each port. It keeps a fabric with 4 KiB transactions from queueing
        /// 16 times as much as one with 256 B transactions.
        pub OUTSTANDING_BYTES: Bytes = "outstanding_bytes" {
            derived: "256 B for each of the default `endpoint.outstanding`; no limit if that key is set",
            range: Bytes(256)..=super::MAX_BUFFER,
            basis: Assumed,
            scope: Accelerator,
            roles: [Device],
        }

        /// The receive buffer of each accelerator port.
        pub BUFFER: Bytes = "buffer" {
            derived: "`1MiB`, or more on long or fast links",
            range: Bytes(0)..=super::MAX_BUFFER,
            basis: Assumed,
            scope: Link,
            roles: [Device],
        }

        /// The rate at which other accelerators can read and write a node's memory, both together. Each access takes at
        /// least 32 B of it, in order of arrival. An access takes the longer of `endpoint.latency` and its wait for the
        /// memory, and not their sum. Accesses queue at the memory, and never push back on the link. A source's own
        /// memory is not charged.
        pub MEMORY_BANDWIDTH: BitRate = "memory_bandwidth" {
            derived: "`8TB/s`, as a B200's HBM has, or four times the rate of all the node's ports if that is more",
            range: BitRate::gbps(1)..=BitRate::gbps(1_000_000_000),
            basis: Assumed,
            scope: Accelerator,
            roles: [Device],
        }

        /// How an accelerator balances its traffic over its ports. With `destination`, all traffic to one target keeps
        /// to one port. With `block`, each block of addresses does. With `transaction`, transactions take the ports in
        /// turn.
        pub SPREADING: LoadBalancing = "spreading" {
            derived: "`block`; `transaction` for EthLink's copies",
            basis: Assumed,
            scope: Fabric,
        }

        /// The one-way delay from the compute die to each IO die. Each die has an equal share of the ports, with
        /// consecutive numbers. A round trip crosses between dies four times.
        pub DIE_DELAYS: Vec<Picos> = "die_delays" {
            derived: "one die, with no delay",
            range: Picos(0)..=Picos::from_micros(10),
            example: "[0, \"40ns\"]",
            basis: Assumed,
            scope: Accelerator,
            roles: [Device],
        }

        /// Whether copies are kept from delaying loads and stores, in a run that has both.
        pub QOS: bool = "qos" {
            default: true,
            basis: Assumed,
            scope: Fabric,
        }

        /// How long an accelerator waits for a response before it fails the transaction. The timer runs only where
        /// something can be lost: with faults, virtual pods, a noisy link, settings that drop frames, or this key.
        pub TIMEOUT: Picos = "timeout" {
            derived: "10 ms on UALink and otherwise 100 µs, plus twice the time that any go-back-N transport can take \
                      to fail; or four times the wait behind every other node's transactions, if that is longer",
            range: Picos::from_micros(1)..=Picos::MAX,
            basis: Assumed,
            scope: Accelerator,
            roles: [Timer("response time-out")],
        }

        /// The atomic operators that a node's memory can carry out for others. An atomic with any other operator fails
        /// as `target_abort`.
        pub ATOMICS: Vec<Operator> = "atomics" {
            derived: "all operators",
            example: "[\"add\", \"swap\"]",
            basis: Chosen,
            scope: Accelerator,
        }
    }
}

/// The largest buffer or window, which leaves room for sums in the 32 bits that ports count in.
pub const MAX_BUFFER: flitwise_base::units::Bytes = flitwise_base::units::Bytes(1 << 30);
