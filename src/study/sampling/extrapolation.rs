//! Works out the figures of a whole run from its last two samples, and takes out those that samples cannot give.

use flitwise_base::config::KeyValue;

use super::plan::SamplingPlan;
use super::sample::{Sample, WorkloadSample};
use super::settling::Latencies;
use crate::scenario::Fidelity;
use crate::study::figures::{Figures, Operations, SampleFigures, WireBytes};

/// Returns the figures of the whole run. `latencies` has an entry for each long workload.
pub fn extrapolate(plan: &SamplingPlan, before: &Sample, last: &Sample, latencies: &[Option<Latencies>]) -> Figures {
    let sampled = &last.figures;
    let mut figures = sampled.clone();
    let mut has_all_latencies = true;
    let mut completion_ns: f64 = 0.0;
    let mut operations = 0;
    let mut payload_bytes = 0;
    for (index, (planned, &latencies)) in plan.workloads.iter().zip(latencies).enumerate() {
        let measured = last.workload(index);
        let mut whole = measured.operations.clone();
        let mut end_ns = measured.completion_ns;
        if let (Some(count), Some(latencies)) = (planned.count, latencies) {
            end_ns = whole_time_ns(count as f64, &before.workload(index), &measured);
            scale_counts(&mut whole, count, measured.count as u64);
            let is_known = matches!(latencies, Latencies::Settled | Latencies::Rough(_));
            trim_latencies(&mut whole, is_known);
            has_all_latencies &= is_known;
            if planned.needs_latencies && measured.is_carried() != Some(false) {
                let name = figures.workloads.get(index).map(|workload| workload.name.as_str());
                figures.warnings.extend(latency_warning(name, latencies));
            }
        }
        completion_ns = completion_ns.max(end_ns);
        operations += whole.operations.completed;
        payload_bytes += whole.payload_bytes;
        if let Some(workload) = figures.workloads.get_mut(index) {
            let payload_ratio = whole.payload_bytes as f64 / workload.whole.payload_bytes.max(1) as f64;
            workload.goodput_gbps *= payload_ratio * workload.completion_ns / end_ns.max(f64::MIN_POSITIVE);
            workload.completion_ns = end_ns;
            workload.whole = whole;
        }
    }

    let time_ratio = completion_ns / sampled.completion_ns;
    figures.completion_ns = completion_ns;
    figures.goodput_gbps *= payload_bytes as f64 / sampled.totals.payload_bytes as f64 / time_ratio;
    figures.totals.operations.issued = operations;
    figures.totals.operations.completed = operations;
    figures.totals.payload_bytes = payload_bytes;
    // A short workload has too large a part in the latencies of all operations together.
    trim_latencies(&mut figures.totals, has_all_latencies && !plan.has_short_workloads());
    if figures.totals.latency_ns.is_none() {
        figures.tail.clear();
    }
    figures.wire_bytes = whole_wire_bytes(before, last, payload_bytes, time_ratio);
    figures.sender_completion_ns = None;
    figures.goodput_over_time = None;
    figures.sample = Some(SampleFigures {
        share: sampled.totals.operations.completed as f64 / operations as f64,
        operations: sampled.totals.operations.completed,
        payload_bytes: sampled.totals.payload_bytes,
        completion_ns: sampled.completion_ns,
        counters: std::mem::take(&mut figures.counters),
    });
    // With `flit` in its scenario, the result would run again whole.
    figures.scenario["fidelity"] = Fidelity::Auto.to_value();
    figures
}

/// Returns the time at which a long workload ends, if each sender has `count` operations.
fn whole_time_ns(count: f64, before: &WorkloadSample, last: &WorkloadSample) -> f64 {
    let ratio = count / last.count;
    let nanos = match last.arrival_ns {
        // A load that is carried ends with the last sender's arrivals. Chance delays those by a time that grows with the
        // square root of their number.
        Some(arrival_ns) if last.is_carried() == Some(true) => {
            arrival_ns * ratio + (last.completion_ns - arrival_ns) * ratio.sqrt()
        }
        _ => last.completion_ns + (count - last.count) * last.pace_ns(before),
    };
    nanos.round()
}

/// Turns the counts of a workload with `sampled` operations for each sender into those of one with `whole`.
fn scale_counts(operations: &mut Operations, whole: u64, sampled: u64) {
    let scaled = |total: u64| total / sampled * whole;
    operations.operations.issued = scaled(operations.operations.issued);
    operations.operations.completed = scaled(operations.operations.completed);
    operations.payload_bytes = scaled(operations.payload_bytes);
}

/// Takes out the maxima, which a longer run would exceed, or else all the latencies if they are not known.
fn trim_latencies(operations: &mut Operations, is_known: bool) {
    let Operations { latency_ns, delivery_ns, departure_ns, fabric_latency_ns, latency_split_ns, .. } = operations;
    for latency in [latency_ns, delivery_ns, departure_ns, fabric_latency_ns] {
        match latency {
            Some(latency) if is_known => latency.max = None,
            _ => *latency = None,
        }
    }
    if !is_known {
        *latency_split_ns = None;
    }
}

/// Warns of latencies that have not settled. `name` is that of the workload, if it is part of a mix.
fn latency_warning(name: Option<&str>, latencies: Latencies) -> Option<String> {
    let subject = name.map_or("the latencies".into(), |name| format!("the latencies of `{name}`"));
    let finding = match latencies {
        Latencies::Settled => return None,
        Latencies::Rough(drift) => format!("still moved by {:.0}% from one sample to the next", 100.0 * drift),
        Latencies::Unknown | Latencies::Disturbed => "did not settle in a sample, and are left out".into(),
    };
    Some(format!("{subject} {finding}; `fidelity = \"flit\"` simulates the whole run"))
}

/// Continues each kind of overhead at the rate at which it grew from one sample to the next, for each byte of payload.
fn whole_wire_bytes(before: &Sample, last: &Sample, payload_bytes: u64, time_ratio: f64) -> Option<WireBytes> {
    let [payload_before, payload_last] = [before, last].map(|sample| sample.figures.totals.payload_bytes as f64);
    let steps = (payload_bytes as f64 - payload_last) / (payload_last - payload_before);
    let [before, last] = [before.figures.wire_bytes?, last.figures.wire_bytes?];
    let continued = |read: fn(&WireBytes) -> u128| {
        read(&last) + (read(&last).saturating_sub(read(&before)) as f64 * steps).round() as u128
    };
    let total = (last.total as f64 * time_ratio) as u128;
    let fec = (last.fec as f64 * time_ratio) as u128;

    // On a link that is never idle, the estimates can add up to slightly more than it carries.
    let mut room = total - fec;
    let mut take = |bytes: u128| {
        let taken = bytes.min(room);
        room -= taken;
        taken
    };
    let payload = take(continued(|bytes| bytes.payload));
    let transaction = take(continued(|bytes| bytes.transaction));
    let retransmitted = take(continued(|bytes| bytes.retransmitted));
    let flow_control = take(continued(|bytes| bytes.flow_control));
    let link = take(continued(|bytes| bytes.link));
    Some(WireBytes { payload, transaction, link, flow_control, retransmitted, fec, idle: room, total })
}
