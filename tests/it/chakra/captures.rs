//! PyTorch captures, in the form that Chakra's converter gives them.

use rand_xoshiro::SplitMix64;
use rand_xoshiro::rand_core::{Rng, SeedableRng};
use serde_json::Value;

use super::{assert_says, attribute, file, nested, node, number, refused, run_trace, schema};
use crate::{assert_near, at, scratch_file};

const COMPUTE_STREAM: u64 = 7;
const NCCL_STREAM: u64 = 20;
const ALL_REDUCE: u64 = 0;
const ALL_GATHER: u64 = 2;
const SEND: u64 = 5;
const RECEIVE: u64 = 6;

/// Describes a tensor of 64 B that is alone in its storage.
fn tensor(storage: u64) -> String {
    format!("[1, {storage}, 0, 16, 4, 'cuda:0']")
}

/// Encodes the inputs and outputs of an operator, each of which is given as the items of a Python list.
fn arguments(inputs: &str, outputs: &str) -> Vec<u8> {
    let list = |field, items: &str| nested(field, &nested(1, format!("[{items}]").as_bytes()));
    [list(8, inputs), list(9, outputs)].concat()
}

/// One rank's capture. As in the converter's output, each node depends on the latest host operator and nothing else.
#[derive(Clone, Default)]
struct Capture {
    nodes: Vec<Vec<u8>>,
    latest_host: Option<u64>,
}

impl Capture {
    fn add(&mut self, kind: u64, name: &str, fields: &[Vec<u8>]) -> &mut Self {
        let id = self.nodes.len() as u64 + 1;
        let common = [nested(2, name.as_bytes()), attribute("rf_id", number(9, id))];
        self.nodes.push(node(id, kind, self.latest_host.as_slice(), &[&common, fields].concat()));
        self
    }

    /// Adds a field to the latest node.
    fn with(&mut self, field: Vec<u8>) -> &mut Self {
        self.nodes.last_mut().unwrap().extend(field);
        self
    }

    fn host(&mut self, name: &str, inputs: &str, outputs: &str) -> &mut Self {
        self.add(4, name, &[attribute("is_cpu_op", number(27, 1)), arguments(inputs, outputs)]);
        self.latest_host = Some(self.nodes.len() as u64);
        self
    }

    fn kernel(&mut self, kind: u64, name: &str, stream: u64) -> &mut Self {
        self.add(kind, name, &[attribute("stream", number(9, stream))])
    }

    fn lasting(&mut self, micros: u64) -> &mut Self {
        self.with(number(7, micros))
    }

    fn starting_at(&mut self, micros: u64) -> &mut Self {
        self.with(number(6, micros))
    }

    fn in_group(&mut self, name: &str) -> &mut Self {
        self.with(attribute("pg_name", nested(29, name.as_bytes())))
    }

    fn gemm(&mut self, micros: u64, inputs: &str, outputs: &str) -> &mut Self {
        self.host("aten::mm", inputs, outputs).kernel(4, "gemm", COMPUTE_STREAM).lasting(micros)
    }

    fn collective_kernel(&mut self, kind: u64, size: u64) -> &mut Self {
        self.kernel(7, "ncclDevKernel", NCCL_STREAM);
        self.with(attribute("comm_type", number(9, kind))).with(attribute("comm_size", number(9, size)))
    }

    fn message_kernel(&mut self, kind: u64, size: u64, stream: u64) -> &mut Self {
        self.kernel(kind, "ncclDevKernel_SendRecv", stream).with(attribute("comm_size", number(9, size)))
    }

    fn all_reduce(&mut self, size: u64, inputs: &str) -> &mut Self {
        self.host("nccl:all_reduce", inputs, "").collective_kernel(ALL_REDUCE, size)
    }

    /// Adds the record of the call with this sequence number, in the default group of two ranks.
    fn call(&mut self, sequence: u64, operation: &str, input: &str, output: &str) -> &mut Self {
        let inputs = format!("[{input}], [{sequence}, False], ['0', 'default_pg'], 0, '{operation}', [], [], 0, 1, 2");
        self.host("record_param_comms", &inputs, output)
    }

    fn wait(&mut self, sequence: u64) -> &mut Self {
        let inputs = format!("[{sequence}, False], ['0', 'default_pg'], 0, 'wait', [], [], -1, -1, 1");
        self.host("record_param_comms", &inputs, "")
    }

    fn define_groups(&mut self, json: &str) -> &mut Self {
        self.add(1, "## process_group:init ##", &[arguments(&format!("'{json}'"), "")])
    }

    fn bytes(&self) -> Vec<u8> {
        file(&[&[schema("1.1.1-chakra.0.0.4")], &self.nodes[..]].concat())
    }

    /// Runs the capture on two ranks, with a launch cost that makes each small collective take 1 ms.
    fn run(&self, name: &str) -> Value {
        run_trace(name, &[self.bytes(), self.bytes()], "software.launch=1ms")
    }
}

/// Asserts the completion time of a run, and that the reader did not have to guess any dependency.
#[track_caller]
fn assert_known_micros(result: &Value, micros: u64) {
    assert_near(at(result, "completion_ns"), micros as f64 * 1e3, 0.005);
    assert_eq!(result["warnings"].to_string(), "[]");
    assert!(result["fully_overlapped_ns"].is_null());
}

#[test]
fn where_nothing_shows_a_wait_a_collective_blocks_and_the_overlapped_time_is_given_too() {
    // A call that uses the tensor of the one before it does not show what the compute waits for.
    for inputs in [String::new(), tensor(1)] {
        let mut capture = Capture::default();
        for _ in 0..4 {
            capture.gemm(1000, "", "").all_reduce(64 << 10, &inputs);
        }
        let ranks = vec![capture.bytes(); 4];
        let [slow, fast] =
            ["100G", "800G"].map(|rate| run_trace("nothing-waits", &ranks, &format!("link.rate={rate}")));
        for result in [&slow, &fast] {
            let all_reduce = at(result, "collectives.0.time_ns.mean");
            assert_near(at(result, "completion_ns"), 4.0 * (1e6 + all_reduce), 0.0002);
            assert_near(at(result, "fully_overlapped_ns"), 4e6, 0.0002);
            assert_says(&result["warnings"], "does not show what waits for 16 communication kernels");
        }
        assert!(at(&slow, "completion_ns") > at(&fast, "completion_ns") + 4.0 * 65_536.0 * (1.0 / 12.5 - 1.0 / 100.0));
    }
}

#[test]
fn a_kernel_waits_for_the_collective_whose_tensor_it_uses() {
    let first_half = "[1, 1, 0, 16, 4, 'cuda:0']";
    let second_half = "[2, 1, 16, 16, 4, 'cuda:0']";
    let mut capture = Capture::default();
    capture.gemm(1000, "", first_half).all_reduce(64, first_half);
    capture.gemm(300, second_half, &tensor(2)).gemm(200, first_half, &tensor(3));
    assert_known_micros(&capture.run("tensors"), 1000 + 1000 + 200);
}

#[test]
fn gradient_buckets_give_the_times_of_waiting_for_all_at_once_and_for_each() {
    let mut capture = Capture::default();
    for bucket in [1, 2].map(tensor) {
        capture.gemm(2000, "", &bucket).all_reduce(64, &bucket);
    }
    capture.gemm(600, &tensor(1), &tensor(3));
    let mut pipelined = capture.clone();

    let result = capture.gemm(100, &tensor(2), &tensor(4)).run("buckets");
    assert_near(at(&result, "completion_ns"), (4000.0 + 1000.0 + 600.0 + 100.0) * 1e3, 0.005);
    assert_near(at(&result, "fully_overlapped_ns"), (4000.0 + 1000.0 + 100.0) * 1e3, 0.005);
    assert_says(&result["trace_notes"], "the wait for 2 all-reduces");

    // A program that makes another call between the two uses is overlapping them on purpose.
    pipelined.all_reduce(64, &tensor(3)).gemm(100, &format!("{}, {}", tensor(2), tensor(3)), &tensor(4));
    assert_known_micros(&pipelined.run("pipelined"), 4000 + 1000 + 1000 + 100);
}

#[test]
fn a_stream_waits_where_a_functional_collective_is_waited_for() {
    let mut capture = Capture::default();
    capture.gemm(1000, "", "").all_reduce(64, &tensor(1)).gemm(300, "", "");
    capture.host("_c10d_functional::wait_tensor", &tensor(1), &tensor(1)).gemm(200, "", "");
    assert_known_micros(&capture.run("wait-tensor"), 1000 + 1000 + 200);
}

/// The expected time comes from a clock for each of the two streams.
#[test]
fn random_programs_with_wait_records_take_the_time_of_two_streams() {
    for seed in 0..12 {
        let mut random = SplitMix64::seed_from_u64(seed);
        let mut capture = Capture::default();
        capture.gemm(100, "", "");
        let mut compute_clock = 100;
        let mut nccl_clock = 0;
        let mut pending = Vec::new();
        for step in 1..=20 {
            match random.next_u64() % 3 {
                0 => {
                    capture.call(step, "allreduce", &tensor(step), &tensor(step)).all_reduce(64, &tensor(step));
                    nccl_clock = compute_clock.max(nccl_clock) + 1000;
                    pending.push((step, nccl_clock));
                }
                1 if !pending.is_empty() => {
                    let (sequence, end) = pending.swap_remove(random.next_u64() as usize % pending.len());
                    capture.wait(sequence);
                    compute_clock = compute_clock.max(end);
                }
                _ => {
                    let micros = 100 + random.next_u64() % 1500;
                    capture.gemm(micros, "", "");
                    compute_clock += micros;
                }
            }
        }
        for (sequence, _) in pending {
            capture.wait(sequence);
        }
        println!("seed {seed}");
        assert_known_micros(&capture.run("random-waits"), compute_clock.max(nccl_clock));
    }
}

#[test]
fn a_kernel_that_overlapped_a_collective_in_the_recording_does_not_wait_for_it() {
    let mut capture = Capture::default();
    capture.gemm(1000, "", "").starting_at(10);
    capture.all_reduce(64, "").starting_at(1010).lasting(490);
    capture.gemm(300, "", "").starting_at(1010);
    capture.gemm(200, "", "").starting_at(1500);
    assert_near(at(&capture.run("times"), "completion_ns"), 2.2e6, 0.005);
}

#[test]
fn fsdp_prefetches_although_it_waits_for_its_all_gather_at_once() {
    let mut capture = Capture::default();
    capture.host("FSDP::all_gather", "", "").call(1, "_allgather_base", &tensor(1), &tensor(2));
    capture.collective_kernel(ALL_GATHER, 64).wait(1);
    capture.gemm(700, &tensor(3), &tensor(4)).gemm(200, &tensor(2), &tensor(5));
    assert_known_micros(&capture.run("fsdp"), 1000 + 200);
}

#[test]
fn the_host_waits_for_a_value_that_it_reads_and_not_for_the_recorded_time() {
    let mut capture = Capture::default();
    capture.gemm(100, "", &tensor(1)).all_reduce(64, &tensor(1));
    capture.host("aten::_local_scalar_dense", &tensor(1), "").lasting(9000);
    capture.kernel(4, "Memcpy DtoH (Device -> Pinned)", COMPUTE_STREAM).lasting(2);
    capture.host("log", "", "").lasting(500);
    assert_known_micros(&capture.run("item"), 100 + 1000 + 2 + 500);
}

#[test]
fn a_size_that_counts_the_output_too_is_taken_from_the_input() {
    let output = "[1, 2, 0, 32, 4, 'cuda:0']";
    let mut capture = Capture::default();
    capture.call(1, "_allgather_base", &tensor(1), output).collective_kernel(ALL_GATHER, 64 + 128).wait(1);
    let result = capture.run("counts-output");
    assert_eq!(at(&result, "collectives.0.size_bytes"), 128.0);
    assert_says(&result["trace_notes"], "for 2 kernels the size is that of the recorded input");
}

#[test]
fn in_a_group_of_two_a_message_needs_no_peer() {
    let ranks = [SEND, RECEIVE].map(|kind| Capture::default().message_kernel(kind, 65_536, NCCL_STREAM).bytes());
    let result = run_trace("pair", &ranks, "");
    assert_eq!([at(&result, "collectives.0.count"), at(&result, "payload_bytes")], [1.0, 65_536.0]);
    assert_eq!(result["warnings"].to_string(), "[]");
}

#[test]
fn a_peer_is_the_member_of_its_group_that_the_host_names() {
    let end = |name, kind| {
        Capture::default().host(name, "", "").message_kernel(kind, 4096, NCCL_STREAM).in_group("5").bytes()
    };
    let idle = Capture::default().gemm(1, "", "").bytes();
    scratch_file("chakra/peers/t.json", r#"{"5": [1, 2, 3]}"#);
    let ranks = [idle.clone(), end("nccl:recv 0<-2", RECEIVE), idle, end("nccl:send 2->0", SEND)];
    assert_eq!(at(&run_trace("peers", &ranks, ""), "payload_bytes"), 4096.0);
}

#[test]
fn one_kernel_carries_all_the_messages_of_a_batch() {
    let ranks = [0, 1, 2].map(|rank| {
        let mut capture = Capture::default();
        capture.host(&format!("nccl:recv {rank}<-{}", (rank + 2) % 3), &tensor(1), "");
        capture.host(&format!("nccl:send {rank}->{}", (rank + 1) % 3), &tensor(2), "");
        capture.message_kernel(SEND, 64, NCCL_STREAM).gemm(100, &tensor(1), &tensor(3)).bytes()
    });
    let result = run_trace("batch", &ranks, "");
    assert_eq!([at(&result, "collectives.0.count"), at(&result, "payload_bytes")], [3.0, 3.0 * 64.0]);
    assert!(at(&result, "completion_ns") > 100e3 + at(&result, "collectives.0.time_ns.min") / 2.0);
}

#[test]
fn a_guess_that_would_deadlock_the_ranks_is_left_out() {
    let mut capture = Capture::default();
    capture.message_kernel(RECEIVE, 64, NCCL_STREAM).message_kernel(SEND, 64, NCCL_STREAM + 1);
    let result = capture.run("crossed");
    assert_eq!(at(&result, "payload_bytes"), 128.0);
    assert_says(&result["warnings"], "since the ranks would deadlock");
}

#[test]
fn communication_that_the_converter_lost_is_refused_or_counted() {
    for name in ["ncclDevKernel_AllReduce_Sum_bf16_RING_LL", "ncclKernel_AllGather_RING_LL", "rccl_main_kernel"] {
        let mut capture = Capture::default();
        capture.host("nccl:all_reduce", &tensor(1), "").lasting(5).kernel(4, name, NCCL_STREAM).lasting(900);
        let expected = format!("typed 2 communication kernels as compute, such as {name}");
        assert_says(refused("mistyped", &vec![capture.bytes(); 2]), &expected);
        let warnings = &capture.all_reduce(64, "").run("partly-mistyped")["warnings"];
        assert_says(warnings, "types 2 communication kernels as compute");
        assert!(!warnings.to_string().contains("has no kernel"), "{warnings}");
    }
    let unlinked = Capture::default().host("nccl:all_reduce", &tensor(1), "").lasting(5).bytes();
    assert_says(refused("unlinked", &vec![unlinked; 2]), "2 communication calls, but none has a kernel");
}

#[test]
fn there_must_be_a_file_for_each_rank_that_the_capture_records() {
    let mut capture = Capture::default();
    capture.define_groups(r#"[{"pg_name": "0", "ranks": [], "group_size": 8}]"#);
    let rank = capture.collective_kernel(ALL_GATHER, 64).in_group("0").bytes();
    assert_says(refused("two-of-8", &vec![rank.clone(); 2]), "a job of 8 ranks, and there are 2 files");
    assert_eq!(at(&run_trace("one-of-8", &[rank], ""), "collectives.0.ranks"), 8.0);

    let recorded_by_calls = Capture::default().call(1, "allreduce", &tensor(1), "").all_reduce(64, "").bytes();
    assert_says(refused("three-of-2", &vec![recorded_by_calls; 3]), "a job of 2 ranks, and there are 3 files");
}

#[test]
fn a_group_definition_applies_to_the_rank_that_recorded_it() {
    let ranks = ["0, 1", "0, 1", "2, 3", "2, 3"].map(|members| {
        let groups = format!(r#"[{{"pg_name": "0", "ranks": []}}, {{"pg_name": "1", "ranks": [{members}]}}]"#);
        Capture::default().define_groups(&groups).all_reduce(64, "").in_group("1").bytes()
    });
    let result = run_trace("siblings", &ranks, "");
    assert_eq!([at(&result, "collectives.0.ranks"), at(&result, "collectives.0.count")], [2.0, 2.0]);
}

#[test]
fn a_truncated_list_of_groups_is_used_as_far_as_it_goes() {
    let ranks = |group| {
        let groups = r#"[{"pg_name": "1", "ranks": [0, 1]}, {"pg_name": "2", "ranks": [0, "#;
        vec![Capture::default().define_groups(groups).all_reduce(64, "").in_group(group).bytes(); 2]
    };
    assert_says(&run_trace("cut-after", &ranks("1"), "")["trace_notes"], "cut short in 2 files");
    assert_says(refused("cut-before", &ranks("2")), "PyTorch cut the trace's own list of groups short");
    scratch_file("chakra/cut-with-file/comm_group.json", r#"{"2": [0, 1]}"#);
    assert_eq!(at(&run_trace("cut-with-file", &ranks("2"), ""), "collectives.0.ranks"), 2.0);
}
